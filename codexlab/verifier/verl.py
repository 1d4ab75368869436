"""The verifier as verl's reward function. verl can load this file by its path."""

import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

from codexlab.io.errors import CodexlabError
from codexlab.io.json_limits import parse_json
from codexlab.problems.archives import ArchiveFinder
from codexlab.problems.index import ProblemIndex
from codexlab.problems.problem import Problem
from codexlab.problems.registry import benchmark_named, problems_from
from codexlab.problems.sets import load_problems, locate_problems
from codexlab.verifier.replies.chat import program_from_reply
from codexlab.verifier.verifier import Verifier, reward_of

_SETUP_LOCK = threading.Lock()


def compute_score(
    data_source: Any = None,
    solution_str: str = "",
    ground_truth: Any = None,
    extra_info: Any = None,
    *,
    problems: str = "humaneval",
    partial_credit: bool = False,
    allow_one_process: bool = False,
    **rest: Any,
) -> float:
    """Return the reward for one reply. Each process keeps one Verifier for all its calls.

    Args:
        data_source: Not used.
        solution_str: The policy's reply.
        ground_truth: The problem as JSON, as `problems export --to rl` writes it; or a task id among `problems`.
        extra_info: Not used.
        problems: What a task id is looked up in, named as for `grade`. For problems that run inside their project,
            the folder that holds environments/: their dataset, or an export that was made with --with_source.
        partial_credit: Give the share of tests passed, and not 1 or 0.
        allow_one_process: Give a reward even if the tests must share a process with the sample, which could rig them.
        rest: Whatever else verl passes.
    """
    with _SETUP_LOCK:
        problem = _find_problem(ground_truth, problems)
        verifier = _shared_verifier(os.getpid(), partial_credit)
    try:
        verdict = verifier.submit(problem, program_from_reply(solution_str, problem)).result()
    except CodexlabError as error:
        if problem.environment and not problem.archive:
            raise CodexlabError(f"{error} The reward's `problems` must name the folder with environments/.") from None
        raise
    return reward_of(problem, verdict, partial_credit, allow_one_process)


def _find_problem(ground_truth: Any, problems: str) -> Problem:
    if isinstance(ground_truth, str) and ground_truth.lstrip().startswith("{"):
        try:
            ground_truth = parse_json(ground_truth)
        except ValueError as error:
            raise CodexlabError(f"ground_truth is not valid JSON ({error}).") from None
    if isinstance(ground_truth, Mapping):
        problem = next(problems_from([("ground_truth", dict(ground_truth))]))
        if problem.environment and not benchmark_named(problems):
            return _archive_finder(problems).attach(problem)
        return problem
    return _load_index(problems).find(ground_truth, "ground_truth")


@functools.cache
def _archive_finder(problems: str) -> ArchiveFinder:
    return ArchiveFinder(locate_problems(problems).path)


@functools.cache
def _load_index(problems: str) -> ProblemIndex:
    return ProblemIndex(load_problems(problems))


@functools.cache
def _shared_verifier(pid: int, partial_credit: bool) -> Verifier:
    """`pid` is part of the cache's key, so that a forked process makes a Verifier of its own."""
    return Verifier(stop_at_first_failure=not partial_credit)
