"""Check codexlab's results and speed on a GPU, with no downloads, in at most 15 minutes.

    make gpu-check
    python scripts/gpu_check.py --rehearse    the same code at tiny sizes, on the CPU

It needs torch, transformers, accelerate and tokenizers. Each part runs in a process of its own, and is written to
gpu-check.json as it ends. One that fails or overruns does not stop the others. The exit status is 1 if one did;
a missed speed target is only reported.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # codexlab need not be installed

from codexlab.distributed.devices import usable_gpus
from codexlab.io.errors import CodexlabError, first_line
from codexlab.io.files import write_json
from codexlab.io.jsonl import Row

ALL_SECONDS = 880
# The parts of `gpu_parts`, each with the most seconds that it may take. The one that is least needed comes last.
PARTS = {
    "setup": 90,
    "sampler_logits": 120,
    "draws": 60,
    "training_loss": 150,
    "rl_step": 60,
    "kill_and_resume": 90,
    "memory": 90,
    "sampling": 90,
    "sampling_generate": 60,
    "training": 150,
    "training_trainer": 60,
    "several_gpus": 240,
    "sampling_vllm": 180,
}
# Each is a part's figure, or its ratio to another part's.
TARGETS = {
    "sampling_over_generate": ("tokens_a_second", "sampling", "sampling_generate", 10),
    "sampling_over_vllm": ("tokens_a_second", "sampling", "sampling_vllm", None),
    "training_over_trainer": ("tokens_a_second", "training", "training_trainer", None),
    "training_share_of_peak": ("share_of_peak", "training", None, 0.45),
}


def _run_here(name: str, folder: Path, is_rehearsal: bool) -> None:
    os.setsid()  # so that what it starts can be ended with it
    os.dup2(2, 1)
    try:
        import gpu_parts

        result = {"status": "passed"} | getattr(gpu_parts, name)(gpu_parts.Bench(folder, is_rehearsal))
    except Exception as error:
        traceback.print_exc()
        result = {"status": "failed", "error": first_line(error), "traceback": traceback.format_exc()}
    write_json(folder / f"{name}.json", result)


def run_part(context: Any, name: str, folder: Path, is_rehearsal: bool, seconds: float) -> Row:
    began = time.monotonic()
    process = context.Process(target=_run_here, args=(name, folder, is_rehearsal))
    process.start()
    try:
        process.join(seconds)
        cause = f"took over {seconds:.0f} s" if process.is_alive() else f"died with status {process.exitcode}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
    path = folder / f"{name}.json"
    result = json.loads(path.read_text()) if path.exists() else {"status": "failed", "error": f"It {cause}."}
    return result | {"part_seconds": round(time.monotonic() - began, 1)}


def summarise(parts: dict[str, Row]) -> Row:
    summary = {}
    for name, (key, part, peer, target) in TARGETS.items():
        ours = parts.get(part, {}).get(key)
        theirs = parts.get(peer, {}).get(key) if peer else 1
        if ours and theirs:
            value = ours / theirs
            summary[name] = {"value": value, **({"target": target, "is_met": value >= target} if target else {})}
    return summary


def main() -> int:
    deadline = time.monotonic() + ALL_SECONDS
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for gpu-check.json")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if options.rehearse:
        os.environ["ACCELERATE_USE_CPU"] = "true"
    try:
        if not (options.rehearse or usable_gpus()):
            raise CodexlabError("There is no GPU here. --rehearse runs the same code on the CPU.")
    except CodexlabError as error:
        parser.error(str(error))
    # Forking saves the imports, but CUDA does not survive it.
    context = multiprocessing.get_context("forkserver" if options.rehearse else "spawn")
    context.set_forkserver_preload(["__main__", "codexlab.train.run", "transformers.trainer"])
    options.out.mkdir(parents=True, exist_ok=True)
    parts: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in PARTS if name in ("setup", *options.parts)):
            seconds = max(0, min(PARTS[name], deadline - time.monotonic()))
            parts[name] = run_part(context, name, Path(scratch), options.rehearse, seconds)
            report = {"rehearsal": options.rehearse, "parts": parts, "summary": summarise(parts)}
            write_json(options.out / "gpu-check.json", report)
            figures = {key: value for key, value in parts[name].items() if key != "traceback"}
            print(name, json.dumps(figures), flush=True)
    print("summary", json.dumps(summarise(parts)))
    return any(part["status"] == "failed" for part in parts.values())


if __name__ == "__main__":
    sys.exit(main())
