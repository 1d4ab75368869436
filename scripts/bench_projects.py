"""For a folder from `problems trace`: each project's yield, its disk, and the time of a warm verdict.

    python scripts/bench_projects.py runs/traced

A verdict is warm once the problem's reference has run. The timed sample is the reference with a comment added, so that
it runs every test and is not recognised. One program runs at a time.
"""

import argparse
import collections
import statistics
import time
from pathlib import Path

import codexlab
from codexlab.environments.cache import prepare
from codexlab.io.jsonl import read_jsonl
from codexlab.io.markdown import table
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import SandboxConfig


def kind_of(problem: Problem) -> str:
    if problem.project_tests:
        return "own tests"
    return "calls" if problem.environment else "standalone"


def warm_seconds(verifier: codexlab.Verifier, problem: Problem) -> float:
    verifier.submit(problem, problem.reference).result()
    began = time.perf_counter()
    verdict = verifier.submit(problem, problem.reference + "\n# a sample\n").result()
    seconds = time.perf_counter() - began
    assert verdict.passed, f"{problem.task_id}: {verdict.detail}"
    return seconds


def megabytes_of(problem: Problem) -> tuple[float, float]:
    """Return the size of the archive, and of the built environment as if it shared no file with another."""
    root = prepare(problem.environment, problem.archive, SandboxConfig()).root
    built = sum(path.lstat().st_size for path in root.rglob("*"))
    return Path(problem.archive).stat().st_size / 1e6, built / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    dataset = parser.parse_args().dataset
    problems = codexlab.load_problems(dataset)

    rows = []
    seconds_by_kind = collections.defaultdict(list)
    with codexlab.Verifier(workers=1) as verifier:
        for _, project in read_jsonl(dataset / "projects.jsonl"):
            own = [problem for problem in problems if problem.source in project["sources"]]
            kinds = collections.Counter(map(kind_of, own))
            row = [project["project"], project["tested"], project["tested_kept"]]
            row += [kinds["standalone"], kinds["calls"], kinds["own tests"]]
            if in_project := [problem for problem in own if problem.environment]:
                seconds = [warm_seconds(verifier, problem) for problem in in_project]
                for problem, taken in zip(in_project, seconds, strict=True):
                    seconds_by_kind[kind_of(problem)].append(taken)
                    seconds_by_kind["either"].append(taken)
                row += [*(f"{size:.2f}" for size in megabytes_of(in_project[0])), f"{statistics.median(seconds):.2f}"]
            else:
                row += ["", "", ""]
            rows.append(list(map(str, row)))

    header = ["project", "tested", "of those, kept", "standalone", "calls", "own tests", "archive MB", "built MB"]
    print(table([*header, "verdict s"], rows))
    for kind, seconds in sorted(seconds_by_kind.items()):
        print(f"A warm verdict, {kind}: {statistics.median(seconds):.2f} s at the median of {len(seconds)} problems")


if __name__ == "__main__":
    main()
