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
PAGES_PER_MIB = 256


def time_command(command: list[str], environment: dict[str, str] | None = None) -> float:
    started_at = time.perf_counter()
    finished = subprocess.run(command, capture_output=True, text=True, env=environment)
    if finished.returncode:
        sys.exit(finished.stderr[-2000:])
    return time.perf_counter() - started_at


def bubblewrap_command(writable_folder: str) -> list[str]:
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    command += ["--bind", writable_folder, writable_folder, "--chdir", "/tmp"]
    for path in launch.readable_paths([]):
        command += ["--ro-bind", path, path]
    return command


def quick_samples(copies: int) -> list[Row]:
    rows = []
    for problem in load_problem_set("humaneval").problems:
        for copy in range(copies):
            rows.append({"task_id": problem.task_id, "completion": f"{problem.canonical_solution}\n# {copy}\n"})
    return rows


def compare_graders(rows: list[Row], workers: int, isolations: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples.jsonl")
        write_jsonl(path, rows)
        peer = [*bubblewrap_command(folder), sys.executable, "-c", PEER.format(path=str(path), workers=workers)]
        peer_seconds = time_command(peer, launch.environment(hash_seed=0))
        expected = [row["passed"] for _, row in read_jsonl(Path(f"{path}_results.jsonl"))]
        print(json.dumps({"grader": "human-eval", "samples": len(rows), "seconds": round(peer_seconds, 1)}), flush=True)

        for isolation in isolations:
            out = Path(folder, isolation)
            options = [f"--out={out}", f"--workers={workers}", f"--isolation={isolation}"]
            seconds = time_command([sys.executable, "-m", "codexlab", "grade", str(path), *options])
            passed = [row["passed"] for _, row in read_jsonl(out / "verdicts.jsonl")]
            agreeing = sum(ours == theirs for ours, theirs in zip(passed, expected, strict=True))
            figures = {"seconds": round(seconds, 1), "speedup": round(peer_seconds / seconds, 2), "agreeing": agreeing}
            print(json.dumps({"grader": f"codexlab, {isolation}", **figures}), flush=True)


def resident_mib(pids: list[str]) -> float:
    pages = sum(int(Path("/proc", pid, "statm").read_text().split()[1]) for pid in pids)
    return round(pages / PAGES_PER_MIB, 1)


def descendants(pid: str) -> list[str]:
    pids = []
    for path in Path("/proc", pid, "task").glob("*/children"):
        for child in path.read_text().split():
            pids += [child, *descendants(child)]
    return pids


def distinct_problems(count: int) -> list[codexlab.Problem]:
    """Return copies of HumanEval's quick problems. Each has tests of its own, so nothing that is cached helps."""
    humaneval = codexlab.load_problems("humaneval")
    quick = [problem for problem in humaneval if "import" not in problem.test and len(problem.test) < 800]
    problems = []
    for number in range(count):
        problem = quick[number % len(quick)]
        problems.append(dataclasses.replace(problem, task_id=str(number), test=f"{problem.test}\n# {number}\n"))
    return problems


def measure_latency(verifier: codexlab.Verifier, problems: list[codexlab.Problem]) -> None:
    """Time groups of eight samples of one problem, of which every second one is right."""
    milliseconds = []
    for problem in random.Random(0).sample(problems, 200):
        bodies = ["    pass", problem.canonical_solution] * 4
        samples = [(problem.task_id, f"{body}\n# {number}\n") for number, body in enumerate(bodies)]
        started_at = time.perf_counter()
        verdicts = verifier.check(samples)
        milliseconds.append(1000 * (time.perf_counter() - started_at))
        assert [verdict.passed for verdict in verdicts] == [False, True] * 4, problem.entry_point
    slow = statistics.quantiles(milliseconds, n=20)[-1]
    print(json.dumps({"median_ms_for_8": round(statistics.median(milliseconds)), "95th_percentile": round(slow)}))


def measure_memory(verifier: codexlab.Verifier, problems: list[codexlab.Problem], calls: int) -> None:
    def call(number: int) -> None:
        problem = problems[number * 7919 % len(problems)]  # a prime, so the problems come in a scattered order
        completion = f"{problem.canonical_solution}\n# {number}\n" if number % 8 else ""
        verifier.check([(problem.task_id, completion)])

    with ThreadPoolExecutor(verifier.workers) as threads:
        for start in range(0, calls, 1000):
            end = min(start + 1000, calls)
            list(threads.map(call, range(start, end)))
            if start % 20_000 == 0 or end == calls:
                memory = {"caller_mib": resident_mib(["self"]), "workers_mib": resident_mib(descendants("self"))}
                print(json.dumps({"calls": end, **memory}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("samples", type=Path, nargs="?")
    source.add_argument("--quick", action="store_true")
    source.add_argument("--calls", type=int)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--isolations", nargs="+", default=["bubblewrap", "landlock"])
    args = parser.parse_args()

    if args.calls:
        problems = distinct_problems(50_000)
        with codexlab.Verifier(problems, workers=args.workers) as verifier:
            measure_latency(verifier, problems)
            measure_memory(verifier, problems, args.calls)
    elif args.quick:
        compare_graders(quick_samples(20), args.workers, args.isolations)
    else:
        rows = [row for _, row in read_jsonl(args.samples)]
        compare_graders(rows, args.workers, args.isolations)


if __name__ == "__main__":
    main()
