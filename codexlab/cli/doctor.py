"""`doctor`: what this machine can do, and how to get the rest."""

import platform
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from codexlab.distributed.devices import host_memory_gib, is_launched_with, usable_cores, usable_gpus
from codexlab.io.errors import CodexlabError, first_line
from codexlab.io.jsonl import Row
from codexlab.outputs.version import installed_version
from codexlab.problems.forms.humaneval import humaneval_file
from codexlab.sandbox.selftest import AUTO_ISOLATIONS, why_unusable

# What each package is needed for.
_PACKAGES = {
    **dict.fromkeys(["torch", "transformers", "accelerate", "tokenizers"], "training and sampling"),
    "pyarrow": "corpora",
    "datasets": "datasets on the Hub",
    "pytest": "tracing",
    "jinja2": "reports",
    "wandb": "Weights & Biases",
    "datatrove": "--executor ray and slurm",
    "ray": "--executor ray",
}
# What to say when an isolation fails its self-test.
_ISOLATION_ADVICE = {
    "bubblewrap": "It needs root or user namespaces; containers may lack both.",
    "landlock": "It needs Linux 5.13 or later with Landlock enabled, on x86-64 or AArch64.",
    "gvisor": "It is optional.",
}


class _Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def doctor() -> Row:
    """Say what this machine can do, and how to get the rest."""
    checks = [*_check_hardware(), *_check_packages(), *_check_sandboxes(), _check_humaneval()]
    return {check.name: {"ok": check.ok, "detail": check.detail} for check in checks}


def describe_machine(checks: Row) -> str:
    failed = [name for name, check in checks.items() if not check["ok"]]
    headline = f"{len(checks) - len(failed)} of {len(checks)} checks pass."
    if failed:
        headline += f" This machine lacks: {', '.join(failed)}."

    lines = [headline, ""]
    for name, check in checks.items():
        mark = "ok" if check["ok"] else "NO"
        lines.append(f"{mark:<3} {name:<13} {check['detail']}")
    return "\n".join(lines)


def _check_hardware() -> Iterator[_Check]:
    memory_gib = host_memory_gib()
    disk_gib = shutil.disk_usage(".").free / 2**30
    yield _Check("python", True, f"{platform.python_version()} on {platform.system()} {platform.release()}")
    yield _Check("cpu", True, f"{usable_cores()} cores")
    yield _Check("memory", memory_gib >= 7.5, f"{memory_gib:.0f} GiB; quickstart needs 8")
    yield _Check("disk", disk_gib >= 5, f"{disk_gib:.0f} GiB free here; quickstart needs 5")
    if installed_version("torch"):
        yield _check_gpus()


def _check_gpus() -> _Check:
    import torch

    try:
        names = [torch.cuda.get_device_name(index) for index in range(usable_gpus())]
    except CodexlabError as error:
        return _Check("gpu", False, str(error))
    except RuntimeError as error:  # a GPU that is busy or broken
        return _Check("gpu", False, first_line(error))
    if names:
        return _Check("gpu", True, ", ".join(names))
    if is_launched_with("CPU"):
        return _Check("gpu", False, "ACCELERATE_USE_CPU is set, so everything runs on the CPU.")
    cause = "no NVIDIA GPU and driver were found" if torch.version.cuda else "this torch is built without CUDA"
    return _Check("gpu", False, f"{cause}. Everything runs on the CPU; real fine-tunes need a GPU and a CUDA build.")


def _check_packages() -> Iterator[_Check]:
    for name, purpose in _PACKAGES.items():
        version = installed_version(name)
        if version:
            yield _Check(name, True, version)
        else:
            yield _Check(name, False, f"needed for {purpose}: pip install {name}")


def _check_sandboxes() -> Iterator[_Check]:
    for isolation, advice in _ISOLATION_ADVICE.items():
        fault = why_unusable(isolation)
        if fault:
            yield _Check(isolation, False, f"{fault}. {advice}")
        else:
            yield _Check(isolation, True, "passed its self-test")

    usable = [isolation for isolation in AUTO_ISOLATIONS if not why_unusable(isolation)]
    if usable:
        yield _Check("sandbox", True, f"auto uses {usable[0]}")
    else:
        yield _Check("sandbox", False, "auto has none: no code can be graded or traced")


def _check_humaneval() -> _Check:
    try:
        humaneval_file()
    except CodexlabError as error:
        return _Check("humaneval", False, str(error))
    return _Check("humaneval", True, "the official 164 problems")
