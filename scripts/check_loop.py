"""Whether the gain of `reproduce loop` holds by kind of problem, by project, and without its likely confounds."""

import argparse
import collections
import csv
import hashlib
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


def marks(problem: Problem) -> set[object]:
    """What a copy would share: its body but for the names, and runs of its docstring's words."""
    function = last_function(parse_quietly(problem.reference))
    shape = body_shape(function)[0] if function else None
    words = re.findall(r"\w+", (problem.docstring or "").split(">>>")[0].lower())
    runs = {tuple(words[start : start + SHARED_WORDS]) for start in range(len(words) - SHARED_WORDS + 1)}
    return {shape, *runs} - {None}


class Scores:
    """Every model's passes on one set of problems."""

    def __init__(self, folder: Path, problems: Sequence[Problem]) -> None:
        self.problems = problems
        self.models = {each.name: read_scores(each)["per_problem"] for each in sorted(folder.iterdir())}
        verdicts = read_jsonl(folder / "base" / "verdicts.jsonl")
        self.cut_off = {row["task_id"] for _, row in verdicts if row["finish_reason"] == "length"}

    def rates(self, arm: str, problems: Sequence[Problem]) -> np.ndarray:
        seeds = [rows for name, rows in self.models.items() if name.partition("#")[0] == arm]
        rates = [[rows[p.task_id]["passed"] / rows[p.task_id]["samples"] for p in problems] for rows in seeds]
        return np.mean(rates, axis=0)

    def print_gain(self, title: str, arm: str, problems: Sequence[Problem]) -> None:
        gain = paired_difference(self.rates("base", problems).tolist(), self.rates(arm, problems).tolist())
        print(f"  {title}: {len(problems)} problems, {100 * gain['value']:+.1f} {in_points(gain['interval'])}")

    def interval_by_project(self, arm: str) -> np.ndarray:
        projects = collections.defaultdict(list)
        for problem in self.problems:
            projects[problem.source].append(problem)
        gains = np.array([sum(self.rates(arm, own) - self.rates("base", own)) for own in projects.values()])
        sizes = np.array([len(own) for own in projects.values()])
        drawn = np.random.default_rng(0).integers(len(projects), size=(RESAMPLES, len(projects)))
        return np.percentile(gains[drawn].sum(axis=1) / sizes[drawn].sum(axis=1), [2.5, 97.5])


def in_points(interval: Iterable[float]) -> str:
    return "[" + ", ".join(f"{100 * bound:+.1f}" for bound in interval) + "]"


def write_passes(path: Path, sets: Sequence[Scores]) -> None:
    names = list(sets[0].models)
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["task_id", "sha256", *names])
        for scores in sets:
            for problem in scores.problems:
                digest = hashlib.sha256((problem.prompt + problem.test).encode()).hexdigest()[:6]
                passes = [scores.models[name][problem.task_id]["passed"] for name in names]
                table.writerow([problem.task_id, digest, *passes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of `reproduce loop`")
    parser.add_argument("mbpp", help="the file that it was given")
    parser.add_argument("--arm", default="unfiltered", help="the arm to compare with the base model")
    parser.add_argument("--csv", type=Path, help="write each model's passes on each problem here")
    args = parser.parse_args()

    training = load_problem_set(args.run / "rounds" / "unfiltered").problems
    trained = {mark for problem in training for mark in marks(problem)}
    heldout = f"{args.run}/rounds/problems:heldout"
    sets = []
    for name, source in folder_names([heldout, "humaneval", f"{args.mbpp}:test-function"]).items():
        problems = load_problem_set(source).problems
        scores = Scores(args.run / "arms" / "scores" / name, problems)
        sets.append(scores)
        subsets = {
            "all": problems,
            "like no training problem": [each for each in problems if not marks(each) & trained],
            "the base model never cut off": [each for each in problems if each.task_id not in scores.cut_off],
        }
        if source == heldout:
            subsets["methods"] = [each for each in problems if each.kind == "method"]
            subsets["functions and generators"] = [each for each in problems if each.kind != "method"]
        print(name)
        for title, subset in subsets.items():
            scores.print_gain(title, args.arm, subset)
        if source == heldout:
            print(f"  all, resampling whole projects: {in_points(scores.interval_by_project(args.arm))}")
    if args.csv:
        write_passes(args.csv, sets)


if __name__ == "__main__":
    main()
