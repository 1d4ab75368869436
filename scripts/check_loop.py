"""Check that the gain of `reproduce loop` holds by kind of problem, by project, and without its likely confounds."""

import argparse
import collections
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from codexlab.data_pipeline.datasets.duplicates import body_shape
from codexlab.eval.pass_at_k import paired_difference
from codexlab.eval.scores import read_scores
from codexlab.io.jsonl import read_jsonl
from codexlab.problems.problem import Problem
from codexlab.problems.sets import folder_names, load_problem_set
from codexlab.pysource.syntax import last_function, parse_quietly

SHARED_WORDS = 13
RESAMPLES = 10_000


def copy_marks(problem: Problem) -> set[object]:
    """Return what a copy of the problem would share with it: its body's shape, and runs of its docstring's words."""
    marks: set[object] = set()
    function = last_function(parse_quietly(problem.reference))
    if function:
        marks.add(body_shape(function)[0])
    description = (problem.docstring or "").split(">>>")[0]
    words = re.findall(r"\w+", description.lower())
    for start in range(len(words) - SHARED_WORDS + 1):
        marks.add(tuple(words[start : start + SHARED_WORDS]))
    return marks


class Scores:
    """Every model's passes on one set of problems."""

    def __init__(self, folder: Path, problems: Sequence[Problem]) -> None:
        self.problems = problems
        self.models = {path.name: read_scores(path)["per_problem"] for path in sorted(folder.iterdir())}
        verdicts = read_jsonl(folder / "base" / "verdicts.jsonl")
        self.cut_off = {row["task_id"] for _, row in verdicts if row["finish_reason"] == "length"}

    def pass_rates(self, arm: str, problems: Sequence[Problem]) -> np.ndarray:
        """Return each problem's pass rate, averaged over the arm's seeds, whose folders are named ARM#NUMBER."""
        by_seed = []
        for name, per_problem in self.models.items():
            if name.partition("#")[0] == arm:
                tallies = [per_problem[problem.task_id] for problem in problems]
                by_seed.append([tally["passed"] / tally["samples"] for tally in tallies])
        return np.mean(by_seed, axis=0)

    def print_gain(self, title: str, arm: str, problems: Sequence[Problem]) -> None:
        gain = paired_difference(self.pass_rates("base", problems).tolist(), self.pass_rates(arm, problems).tolist())
        print(f"  {title}: {len(problems)} problems, {100 * gain['value']:+.1f} {in_points(gain['interval'])}")

    def interval_by_project(self, arm: str) -> np.ndarray:
        """Return a bootstrap interval of the arm's gain, which resamples whole projects instead of problems."""
        projects = collections.defaultdict(list)
        for problem in self.problems:
            projects[problem.source].append(problem)
        gains = []
        sizes = []
        for problems in projects.values():
            gains.append(sum(self.pass_rates(arm, problems) - self.pass_rates("base", problems)))
            sizes.append(len(problems))
        resamples = np.random.default_rng(0).integers(len(projects), size=(RESAMPLES, len(projects)))
        mean_gains = np.array(gains)[resamples].sum(axis=1) / np.array(sizes)[resamples].sum(axis=1)
        return np.percentile(mean_gains, [2.5, 97.5])


def in_points(interval: Iterable[float]) -> str:
    low, high = interval
    return f"[{100 * low:+.1f}, {100 * high:+.1f}]"


def subsets_of(scores: Scores, training_marks: set[object], by_kind: bool) -> dict[str, Sequence[Problem]]:
    """Return the subsets on which the gain is measured, by title."""
    problems = scores.problems
    subsets = {
        "all": problems,
        "like no training problem": [problem for problem in problems if not copy_marks(problem) & training_marks],
        "the base model never cut off": [problem for problem in problems if problem.task_id not in scores.cut_off],
    }
    if by_kind:
        subsets["methods"] = [problem for problem in problems if problem.kind == "method"]
        subsets["functions and generators"] = [problem for problem in problems if problem.kind != "method"]
    return subsets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of `reproduce loop`")
    parser.add_argument("mbpp", help="the file that `reproduce loop` was given as --mbpp")
    parser.add_argument("--arm", default="unfiltered", help="the arm to compare with the base model")
    args = parser.parse_args()

    training_marks: set[object] = set()
    for problem in load_problem_set(args.run / "rounds" / "unfiltered").problems:
        training_marks |= copy_marks(problem)

    heldout = f"{args.run}/rounds/problems:heldout"
    for name, source in folder_names([heldout, "humaneval", f"{args.mbpp}:test-function"]).items():
        scores = Scores(args.run / "arms" / "scores" / name, load_problem_set(source).problems)
        print(name)
        for title, subset in subsets_of(scores, training_marks, by_kind=source == heldout).items():
            scores.print_gain(title, args.arm, subset)
        if source == heldout:
            print(f"  all, resampling whole projects: {in_points(scores.interval_by_project(args.arm))}")


if __name__ == "__main__":
    main()
