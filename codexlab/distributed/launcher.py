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
from codexlab.io.errors import CodexlabError
from codexlab.io.scratch import scratch_folder
from codexlab.outputs.folder import Result
from codexlab.outputs.manifest import read_manifest

_ENTRY = "codexlab.distributed.launched"


def on_devices(stage: Callable[..., Result], processes: int | None, *, on_every_rank: bool) -> Callable[..., Result]:
    """Training runs on every rank; a stage that samples runs on rank 0, which hands the others their shares."""
    gpus = usable_gpus()
    count = processes or max(gpus, 1)

    def launched(*inputs: Any, out: Path, **options: Any) -> Result:
        call = functools.partial(stage, *inputs, out=out, **options)
        before = read_manifest(out)
        status = _launch(call if on_every_rank else functools.partial(run_on_rank_zero, call), count, not gpus)
        manifest = read_manifest(out)
        if status or manifest is None:
            raise CodexlabError(f"The {count} processes that were writing {out} stopped, for the reason above.")
        return Result(out, manifest["counts"], reused=manifest == before)

    return stage if count == 1 else launched


def _launch(call: Callable[[], object], processes: int, on_cpu: bool) -> int:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    options = ["--multi_gpu", f"--num_processes={processes}", "--num_machines=1", "--mixed_precision=no"]
    options += ["--dynamo_backend=no", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    with scratch_folder() as scratch:
        (scratch / "call.pickle").write_bytes(pickle.dumps(call))
        options.append(f"--log_dir={scratch}")  # or torch leaves a temporary folder of its own
        return subprocess.run(
            [sys.executable, "-m", "accelerate.commands.launch", *options, "-m", _ENTRY, scratch / "call.pickle"],
            env=os.environ | ({"ACCELERATE_USE_CPU": "true"} if on_cpu else {}),
            stdout=subprocess.DEVNULL,
        ).returncode
