"""`doctor`: what this machine can do, and how to get the rest."""

import platform
import shutil
from collections.abc import Iterator

from codexlab.distributed.devices import host_memory_gib, is_launched_with, usable_cores, usable_gpus
from codexlab.io.errors import CodexlabError, first_line
from codexlab.io.jsonl import Row
from codexlab.outputs.version import installed_version
from codexlab.problems.forms.humaneval import humaneval_file
from codexlab.sandbox.selftest import AUTO_ISOLATIONS, fault_of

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
_ISOLATIONS = {
    "bubblewrap": "It needs root or user namespaces; containers may lack both.",
    "landlock": "It needs Linux 5.13 or later with Landlock enabled, on x86-64 or AArch64.",
    "gvisor": "It is optional.",
}
_Check = tuple[str, bool, str]


def doctor() -> Row:
    """Say what this machine can do, and how to get the rest."""
    checks = [*_hardware(), *_packages(), *_sandboxes(), _humaneval()]
    return {name: {"ok": is_ok, "detail": detail} for name, is_ok, detail in checks}


def describe_machine(checks: Row) -> str:
    return "\n".join(f"{'ok' if c['ok'] else 'NO':<3} {name:<13} {c['detail']}" for name, c in checks.items())


def _hardware() -> Iterator[_Check]:
    memory = host_memory_gib()
    disk = shutil.disk_usage(".").free / 2**30
    yield "python", True, f"{platform.python_version()} on {platform.system()} {platform.release()}"
    yield "cpu", True, f"{usable_cores()} cores"
    yield "memory", memory >= 7.5, f"{memory:.0f} GiB; quickstart needs 8"
    yield "disk", disk >= 5, f"{disk:.0f} GiB free here; quickstart needs 5"
    if installed_version("torch"):
        yield "gpu", *_gpus()


def _gpus() -> tuple[bool, str]:
    import torch

    try:
        if count := usable_gpus():
            return True, ", ".join(map(torch.cuda.get_device_name, range(count)))
    except CodexlabError as error:
        return False, str(error)
    except RuntimeError as error:  # a GPU that is busy or broken
        return False, first_line(error)
    if is_launched_with("CPU"):
        return False, "ACCELERATE_USE_CPU is set, so everything runs on the CPU."
    cause = "no NVIDIA GPU and driver were found" if torch.version.cuda else "this torch is built without CUDA"
    return False, f"{cause}. Everything runs on the CPU; real fine-tunes need a GPU and a CUDA build."


def _packages() -> Iterator[_Check]:
    for name, purpose in _PACKAGES.items():
        version = installed_version(name)
        yield name, bool(version), version or f"needed for {purpose}: pip install {name}"


def _sandboxes() -> Iterator[_Check]:
    for isolation, advice in _ISOLATIONS.items():
        fault = fault_of(isolation)
        yield isolation, not fault, f"{fault}. {advice}" if fault else "passed its self-test"
    usable = [isolation for isolation in AUTO_ISOLATIONS if not fault_of(isolation)]
    yield (
        "sandbox",
        bool(usable),
        f"auto uses {usable[0]}" if usable else "auto has none: no code can be graded or traced",
    )


def _humaneval() -> _Check:
    try:
        humaneval_file()
    except CodexlabError as error:
        return "humaneval", False, str(error)
    return "humaneval", True, "the official 164 problems"
