"""Time `codexlab grade` beside openai/human-eval on the same HumanEval samples, with the same number of workers.

    python scripts/bench_grader.py SAMPLES    a samples file, as it is
    python scripts/bench_grader.py --quick    distinct samples that finish quickly: the references, each made unique

human-eval has no containment of its own, so it runs inside one bubblewrap, which costs it nothing for each sample.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.sets import load_problems
from codexlab.sandbox import launch

PEER = "from human_eval.evaluation import evaluate_functional_correctness as run; run({path!r}, [1], {workers}, 3.0)"


def timed(command: list[str], environment: dict[str, str] | None = None) -> float:
    began = time.perf_counter()
    finished = subprocess.run(command, capture_output=True, text=True, env=environment)
    if finished.returncode:
        sys.exit(finished.stderr[-2000:])
    return time.perf_counter() - began


def contained(folder: str) -> list[str]:
    binds = [word for path in launch.readable_paths([]) for word in ("--ro-bind", path, path)]
    system = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", folder, folder, "--chdir", "/tmp"]
    return ["bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", *system, *binds]


def quick_samples(copies: int) -> list[Row]:
    return [
        {"task_id": problem.task_id, "completion": f"{problem.canonical_solution}\n# {copy}\n"}
        for problem in load_problems("humaneval").problems
        for copy in range(copies)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("samples", type=Path, nargs="?")
    source.add_argument("--quick", action="store_true")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--isolations", nargs="+", default=["bubblewrap", "landlock"])
    given = parser.parse_args()
    rows = quick_samples(20) if given.quick else [row for _, row in read_jsonl(given.samples)]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples.jsonl")
        write_jsonl(path, rows)
        peer = [*contained(folder), sys.executable, "-c", PEER.format(path=str(path), workers=given.workers)]
        peer_seconds = timed(peer, launch.environment(hash_seed=0))
        expected = [row["passed"] for _, row in read_jsonl(Path(f"{path}_results.jsonl"))]
        print(json.dumps({"grader": "human-eval", "samples": len(rows), "seconds": round(peer_seconds, 1)}), flush=True)
        for isolation in given.isolations:
            out = Path(folder, isolation)
            options = [f"--out={out}", f"--workers={given.workers}", f"--isolation={isolation}"]
            seconds = timed([sys.executable, "-m", "codexlab", "grade", str(path), *options])
            passed = [row["passed"] for _, row in read_jsonl(out / "verdicts.jsonl")]
            agreeing = sum(ours == theirs for ours, theirs in zip(passed, expected, strict=True))
            figures = {"seconds": round(seconds, 1), "speedup": round(peer_seconds / seconds, 2), "agreeing": agreeing}
            print(json.dumps({"grader": f"codexlab, {isolation}", **figures}), flush=True)


if __name__ == "__main__":
    main()
