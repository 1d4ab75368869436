"""Chooses among ways to compute the same thing, by timing them once on each kind of processor.

The ways round differently, and timings are noisy. So the choice is kept in the cache, and a repeated or resumed run
gets the same numbers.
"""

import contextlib
import math
import platform
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch.utils._python_dispatch import _disable_current_modes

from codexlab.io.cache import cache_folder
from codexlab.outputs.fingerprints import digest

Ways = Mapping[str, Callable[[], object]]  # by name
_ROUNDS = 4  # the first also warms up


def fastest(question: object, make_ways: Callable[[], Ways]) -> str:
    """Return the name of the fastest way. `question` is any JSON that tells this choice from the others."""
    # The choice is a link's target. A link is made in one step, so of several processes the first decides for all.
    link = cache_folder() / "choices" / digest([question, _processor(), torch.__version__])
    with contextlib.suppress(OSError):
        return link.readlink().name

    with _disable_current_modes():  # the caller may be working with fake tensors
        name = _time(make_ways())
    with contextlib.suppress(OSError):  # the cache may be read-only
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(name)
        return link.readlink().name
    return name


def _time(ways: Ways) -> str:
    best_seconds = dict.fromkeys(ways, math.inf)
    for _ in range(_ROUNDS):
        for name, run in ways.items():
            start_time = time.perf_counter()
            run()
            best_seconds[name] = min(best_seconds[name], time.perf_counter() - start_time)
    return min(best_seconds, key=best_seconds.__getitem__)


def _processor() -> list[str]:
    """The machines of a cluster may share one cache."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    return sorted({line for line in lines if line.startswith(("model", "cpu family", "CPU part"))})
