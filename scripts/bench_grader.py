"""Time `codexlab grade` beside openai/human-eval on the same HumanEval samples, with the same number of workers.

    python scripts/bench_grader.py SAMPLES    a samples file, as it is
    python scripts/bench_grader.py --quick    distinct samples that finish quickly: the references, each made unique
    python scripts/bench_grader.py --calls N  N calls of a Verifier that holds 50,000 problems: latency and memory

human-eval has no containment of its own, so it runs inside one bubblewrap, which costs it nothing for each sample.
"""

import argparse
import dataclasses
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import codexlab
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.sets import load_problem_set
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
        for problem in load_problem_set("humaneval").problems
        for copy in range(copies)
    ]


def resident_mib(pids: list[str]) -> float:
    pages = sum(int(Path("/proc", pid, "statm").read_text().split()[1]) for pid in pids)
    return round(pages / 256, 1)


def descendants(pid: str) -> list[str]:
    children = [child for path in Path("/proc", pid, "task").glob("*/children") for child in path.read_text().split()]
    return [each for child in children for each in (child, *descendants(child))]


def time_the_verifier(calls: int, workers: int) -> None:
    """Each call is on a problem drawn afresh, so nothing that is kept for a problem helps."""
    quick = [each for each in codexlab.load_problems("humaneval") if "import" not in each.test and len(each.test) < 800]
    problems = [
        dataclasses.replace(each := quick[n % len(quick)], task_id=str(n), test=f"{each.test}\n# {n}\n")
        for n in range(50_000)
    ]
    chooser = random.Random(0)
    with codexlab.Verifier(problems, workers=workers) as verifier:
        milliseconds = []
        for problem in chooser.sample(problems, 200):
            bodies = [f"{problem.canonical_solution if n % 2 else '    pass'}\n# {n}\n" for n in range(8)]
            began = time.perf_counter()
            verdicts = verifier.check((problem.task_id, body) for body in bodies)
            milliseconds.append(1000 * (time.perf_counter() - began))
            assert [each.passed for each in verdicts] == [False, True] * 4, problem.entry_point
        slow = statistics.quantiles(milliseconds, n=20)[-1]
        print(json.dumps({"median_ms_for_8": round(statistics.median(milliseconds)), "95th_percentile": round(slow)}))

        def call(number: int) -> None:
            problem = problems[number * 7919 % len(problems)]
            verifier.check([(problem.task_id, f"{problem.canonical_solution}\n# {number}\n" if number % 8 else "")])

        with ThreadPoolExecutor(workers) as threads:
            for start in range(0, calls, 1000):
                list(threads.map(call, range(start, min(start + 1000, calls))))
                if start % 20_000 == 0 or start + 1000 >= calls:
                    memory = {"caller_mib": resident_mib(["self"]), "workers_mib": resident_mib(descendants("self"))}
                    print(json.dumps({"calls": min(start + 1000, calls), **memory}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("samples", type=Path, nargs="?")
    source.add_argument("--quick", action="store_true")
    source.add_argument("--calls", type=int)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--isolations", nargs="+", default=["bubblewrap", "landlock"])
    given = parser.parse_args()
    if given.calls:
        time_the_verifier(given.calls, given.workers)
        return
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
