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

_ENTRY = "codexlab.distributed.launcher"


def on_devices(
    stage: Callable[..., Result], processes: int | None, *, on_every_rank: bool, zero_stage: int = 0
) -> Callable[..., Result]:
    """Training runs on every rank; a stage that samples runs on rank 0, which hands the others their shares."""
    gpus = usable_gpus()
    count = processes or max(gpus, 1)

    def launched(*inputs: Any, out: Path, **options: Any) -> Result:
        call = functools.partial(stage, *inputs, out=out, **options)
        before = read_manifest(out)
        shared = call if on_every_rank else functools.partial(run_on_rank_zero, call)
        status = _launch(shared, count, not gpus, zero_stage)
        manifest = read_manifest(out)
        if status or manifest is None:
            raise CodexlabError(f"The {count} processes that were writing {out} stopped, for the reason above.")
        return Result(out, manifest["counts"], reused=manifest == before)

    return stage if count == 1 else launched


def run_on_gpu(call: Callable[[], object], index: int) -> None:
    """In a process that sees only this one of our GPUs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    with scratch_folder() as scratch:
        status = _run([], call, scratch, {"CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index)})
    require(not status, f"The process on GPU {index} stopped, for the reason above.")


def _launch(call: Callable[[], object], processes: int, on_cpu: bool, zero_stage: int) -> int:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    back_end = "--multi_gpu"
    if zero_stage:
        back_end = f"--config_file={packaged_configs('accelerate')[f'zero{zero_stage}']}"
    options = [back_end, f"--num_processes={processes}", "--num_machines=1", "--mixed_precision=no"]
    options += ["--dynamo_backend=no", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    with scratch_folder() as scratch:
        options.append(f"--log_dir={scratch}")  # or torch leaves a temporary folder of its own
        launcher = ["-m", "accelerate.commands.launch", *options]
        return _run(launcher, call, scratch, {"ACCELERATE_USE_CPU": "true"} if on_cpu else {})


def _run(launcher: list[str], call: Callable[[], object], scratch: Path, variables: dict[str, str]) -> int:
    (scratch / "call.pickle").write_bytes(pickle.dumps(call))
    command = [sys.executable, *launcher, "-m", _ENTRY, str(scratch / "call.pickle")]
    return subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL).returncode


if __name__ == "__main__":
    sys.exit(exit_status(pickle.loads(Path(sys.argv[1]).read_bytes())))
