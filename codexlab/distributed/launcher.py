"""Running a stage on every GPU, through `accelerate launch`."""

import functools
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from codexlab.distributed.devices import usable_gpus
from codexlab.distributed.ranks import run_on_rank_zero
from codexlab.io.errors import CodexlabError, exit_status, require
from codexlab.io.scratch import scratch_folder
from codexlab.outputs.folder import Result
from codexlab.outputs.manifest import read_manifest
from codexlab.settings.loading import packaged_configs


def on_devices(
    stage: Callable[..., Result], processes: int | None, *, on_every_rank: bool, zero_stage: int = 0
) -> Callable[..., Result]:
    """Return a function that runs `stage` in several processes, by default one for each GPU.

    Training runs on every rank. A stage that samples runs on rank 0, which hands the other ranks their shares.
    """
    gpus = usable_gpus()
    count = processes or max(gpus, 1)
    if count == 1:
        return stage

    def launch_stage(*inputs: Any, out: Path, **options: Any) -> Result:
        call: Callable[[], object] = functools.partial(stage, *inputs, out=out, **options)
        if not on_every_rank:
            call = functools.partial(run_on_rank_zero, call)
        manifest_before = read_manifest(out)
        status = _accelerate_launch(call, count, on_cpu=not gpus, zero_stage=zero_stage)
        manifest = read_manifest(out)
        if status or manifest is None:
            raise CodexlabError(f"The {count} processes that were writing {out} stopped, for the reason above.")
        return Result(out, manifest["counts"], reused=manifest == manifest_before)

    return launch_stage


def run_on_gpu(call: Callable[[], object], index: int) -> None:
    """Run `call` in a new process that sees only one of this process's GPUs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    device = visible.split(",")[index] if visible else str(index)
    with scratch_folder() as scratch:
        status = _run_pickled(call, [], scratch, {"CUDA_VISIBLE_DEVICES": device})
    require(not status, f"The process on GPU {index} stopped, for the reason above.")


def _accelerate_launch(call: Callable[[], object], processes: int, on_cpu: bool, zero_stage: int) -> int:
    """Run `call` in each process of a launch on this machine, and return the exit status."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        free_port = placeholder.getsockname()[1]
    back_end = "--multi_gpu"
    if zero_stage:
        config_file = packaged_configs("accelerate")[f"zero{zero_stage}"]
        back_end = f"--config_file={config_file}"
    variables = {"ACCELERATE_USE_CPU": "true"} if on_cpu else {}
    with scratch_folder() as scratch:
        options = [
            back_end,
            f"--num_processes={processes}",
            "--num_machines=1",
            "--mixed_precision=no",
            "--dynamo_backend=no",
            "--main_process_ip=127.0.0.1",
            f"--main_process_port={free_port}",
            f"--log_dir={scratch}",  # or torch leaves a temporary folder of its own
        ]
        return _run_pickled(call, ["-m", "accelerate.commands.launch", *options], scratch, variables)


def _run_pickled(call: Callable[[], object], launcher: list[str], scratch: Path, variables: dict[str, str]) -> int:
    """Run this module as a program, which loads `call` and makes it. Return the exit status."""
    pickled = scratch / "call.pickle"
    pickled.write_bytes(pickle.dumps(call))
    command = [sys.executable, *launcher, "-m", "codexlab.distributed.launcher", str(pickled)]
    return subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL).returncode


if __name__ == "__main__":
    pickled_call = Path(sys.argv[1]).read_bytes()
    sys.exit(exit_status(pickle.loads(pickled_call)))
