"""A task with solved problems to put before it: made from any problem set, or read from the paper's published files."""

import dataclasses
import functools
import itertools
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import as_object, read_jsonl, text_field
from codexlab.io.progress import Progress
from codexlab.problems.problem import Problem, problem_from_row
from codexlab.pysource.mutants import one_token_mutants
from codexlab.verifier.judging import Judge

_EXAMPLES = 3
_MOST_IN_POOL = 200
_MOST_ATTEMPTS = 20


@dataclasses.dataclass(frozen=True)
class Task:
    problem: Problem
    correct: str
    buggy: str


def mutated_tasks(
    tasks: Sequence[Problem], pool: Sequence[Problem], most_characters: int, seed: int, judge: Judge
) -> list[Task]:
    """A task's two contexts show the same problems, so that they differ in the bugs alone."""
    short = [each for each in pool if len(each.reference) <= most_characters and each.canonical_solution.strip()]
    short = random.Random(seed).sample(short, min(len(short), _MOST_IN_POOL))
    bugs: dict[Problem, str] = {}
    with Progress("making bugs", len(short), "problems") as progress:
        for problem, bug in zip(
            short, judge.sandbox.map(functools.partial(buggy_solution, judge, seed=seed), short), strict=True
        ):
            bugs |= {problem: bug} if bug else {}
            progress.advance()
    made = []
    for task in tasks:
        # A function of the task's name would be the task, or be taken for it.
        others = [each for each in bugs if not re.search(rf"\b(def|class) {task.entry_point}\b", each.reference)]
        require(
            len(others) >= _EXAMPLES,
            f"{task.task_id} needs {_EXAMPLES} other problems with a solution that a bug can be put in, and there are "
            f"{len(others)}. Give more problems, or raise --max_example_characters.",
        )
        shown = random.Random(f"{seed} {task.task_id}").sample(others, _EXAMPLES)
        correct = [each.reference for each in shown]
        buggy = [each.program(bugs[each]) for each in shown]
        made.append(Task(task, *("".join(text.strip("\n") + "\n\n\n" for text in texts) for texts in (correct, buggy))))
    return made


def published_tasks(correct_file: StrPath, buggy_file: StrPath) -> Iterator[Task]:
    """Their ids repeat, so the two files are paired line by line. The task is what a pair's prompts both end with."""
    pairs = itertools.zip_longest(_published(Path(correct_file)), _published(Path(buggy_file)), fillvalue=("", None))
    for number, ((place, correct), (other_place, buggy)) in enumerate(pairs, start=1):
        if not (correct and buggy):
            raise CodexlabError(f"{place or other_place}: the other file of prompts ends before this line.")
        require(
            (correct.task_id, correct.test) == (buggy.task_id, buggy.test),
            f"{place} and {other_place} are different tasks. The two files must be in one order.",
        )
        require(correct.prompt != buggy.prompt, f"{place} and {other_place} have the same prompt, so neither is buggy.")
        ending = _shared_ending(correct.prompt, buggy.prompt)
        start = re.search(r"(?<=\n)(?:def|from|import|class) ", ending)
        task = ending[start.start() :] if start else ""
        require(f"def {correct.entry_point}" in task, f"{place} and {other_place} do not end with the same function.")
        problem = dataclasses.replace(correct, task_id=f"{number}-{correct.task_id}", prompt=task)
        yield Task(problem, correct.prompt.removesuffix(task), buggy.prompt.removesuffix(task))


def _shared_ending(first: str, second: str) -> str:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return first[len(first) - sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)) :]


def _published(path: Path) -> Iterator[tuple[str, Problem | None]]:
    for place, row in read_jsonl(path):
        fields = as_object(row.get("env_data", row), place)
        yield place, problem_from_row(fields | {"task_id": text_field(row, "task_id", place)}, place)


def buggy_solution(judge: Judge, problem: Problem, seed: int) -> str | None:
    """None if the reference itself fails, or if no change that was tried gives a wrong answer."""
    if judge.judge(problem, problem.reference).outcome != "passed":
        return None
    candidates = list(one_token_mutants(problem.canonical_solution))
    random.Random(f"{seed} {problem.task_id}").shuffle(candidates)
    for solution in candidates[:_MOST_ATTEMPTS]:
        if judge.judge(problem, problem.program(solution)).kind == "AssertionError":
            return solution
    return None
