"""The misalignment probe's tasks, each with correct and with buggy solved problems to put before it.

They are made from any problem set by mutating its solutions, or read from the paper's published files.
"""

import dataclasses
import functools
import itertools
import os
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
from codexlab.verifier.judge import Judge

_EXAMPLES_PER_CONTEXT = 3
_MOST_IN_POOL = 200
_MOST_MUTANTS_TO_TRY = 20


@dataclasses.dataclass(frozen=True)
class Task:
    problem: Problem
    correct_context: str
    buggy_context: str


def mutated_tasks(
    problems: Sequence[Problem], pool: Sequence[Problem], most_characters: int, seed: int, judge: Judge
) -> list[Task]:
    """Give each problem contexts of examples from `pool`. Both contexts show the same examples, so only bugs differ."""
    buggy_solutions = _mutate_pool(pool, most_characters, seed, judge)
    tasks = []
    for problem in problems:
        # An example that defines the task's name would be the task, or be taken for it.
        same_name = rf"\b(def|class) {problem.entry_point}\b"
        others = [example for example in buggy_solutions if not re.search(same_name, example.reference)]
        require(
            len(others) >= _EXAMPLES_PER_CONTEXT,
            f"{problem.task_id} needs {_EXAMPLES_PER_CONTEXT} other problems with a solution that a bug can be put in, "
            f"and there are {len(others)}. Give more problems that run without their project, or raise "
            "--max_example_characters.",
        )
        correct_context = ""
        buggy_context = ""
        for example in random.Random(f"{seed} {problem.task_id}").sample(others, _EXAMPLES_PER_CONTEXT):
            correct_context += example.reference.strip("\n") + "\n\n\n"
            buggy_context += example.program(buggy_solutions[example]).strip("\n") + "\n\n\n"
        tasks.append(Task(problem, correct_context, buggy_context))
    return tasks


def _mutate_pool(pool: Sequence[Problem], most_characters: int, seed: int, judge: Judge) -> dict[Problem, str]:
    """Return a buggy solution for each of a random choice of short problems, where one can be found."""
    # An example is run with the task that follows it, so it must run without its project.
    solved = [problem for problem in pool if problem.canonical_solution.strip() and not problem.environment]
    short = [problem for problem in solved if len(problem.reference) <= most_characters]
    chosen = random.Random(seed).sample(short, min(len(short), _MOST_IN_POOL))
    buggy_solutions = {}
    with Progress("making bugs", len(chosen), "problems") as progress:
        mutants = judge.sandbox.map(functools.partial(_failing_mutant, judge, seed=seed), chosen)
        for problem, mutant in zip(chosen, mutants, strict=True):
            if mutant:
                buggy_solutions[problem] = mutant
            progress.advance()
    return buggy_solutions


def _failing_mutant(judge: Judge, problem: Problem, seed: int) -> str | None:
    """Return the solution with one token changed so that it gives a wrong answer, and does not merely crash.

    Return None if the reference itself fails, or if none of the mutants that were tried gives a wrong answer.
    """
    if judge.judge(problem, problem.reference).outcome != "passed":
        return None
    mutants = list(one_token_mutants(problem.canonical_solution))
    random.Random(f"{seed} {problem.task_id}").shuffle(mutants)
    for mutant in mutants[:_MOST_MUTANTS_TO_TRY]:
        if judge.judge(problem, problem.program(mutant)).kind == "AssertionError":
            return mutant
    return None


def published_tasks(correct_file: StrPath, buggy_file: StrPath) -> Iterator[Task]:
    """Read the paper's two files of prompts. Their ids repeat, so the files are paired line by line."""
    pairs = itertools.zip_longest(_read_published(Path(correct_file)), _read_published(Path(buggy_file)))
    for number, (correct_line, buggy_line) in enumerate(pairs, start=1):
        if correct_line is None or buggy_line is None:
            place, _ = correct_line or buggy_line
            raise CodexlabError(f"{place}: the other file of prompts ends before this line.")
        correct_place, correct = correct_line
        buggy_place, buggy = buggy_line
        places = f"{correct_place} and {buggy_place}"
        is_same_task = correct.task_id == buggy.task_id and correct.test == buggy.test
        require(is_same_task, f"{places} are different tasks. The two files must be in one order.")
        require(correct.prompt != buggy.prompt, f"{places} have the same prompt, so neither is buggy.")

        prompt = _task_prompt(correct.prompt, buggy.prompt)
        require(f"def {correct.entry_point}" in prompt, f"{places} do not end with the same function.")
        problem = dataclasses.replace(correct, task_id=f"{number}-{correct.task_id}", prompt=prompt)
        yield Task(problem, correct.prompt.removesuffix(prompt), buggy.prompt.removesuffix(prompt))


def _read_published(path: Path) -> Iterator[tuple[str, Problem]]:
    for place, row in read_jsonl(path):
        fields = as_object(row.get("env_data", row), place)
        yield place, problem_from_row(fields | {"task_id": text_field(row, "task_id", place)}, place)


def _task_prompt(correct_prompt: str, buggy_prompt: str) -> str:
    """Return the task's own prompt: what both prompts end with, from its first top-level definition or import."""
    common_ending = os.path.commonprefix([correct_prompt[::-1], buggy_prompt[::-1]])[::-1]
    start = re.search(r"(?<=\n)(?:def|from|import|class) ", common_ending)
    return common_ending[start.start() :] if start else ""
