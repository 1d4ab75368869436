"""Rounds after the first, which go beyond the paper: which problems are sampled again, and what is trained on."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.duplicates import body_shape
from codexlab.eval.pass_rate_filter import PASS_RATES, FilterConfig, with_solutions
from codexlab.eval.repeatability import Reruns
from codexlab.eval.samples import read_samples
from codexlab.io.jsonl import read_jsonl
from codexlab.outputs.fingerprints import digest, file_digest, unit_hash
from codexlab.outputs.folder import Output, Result
from codexlab.problems.candidate import Dropped
from codexlab.problems.dataset import PROBLEM_FILES, write_problems
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.sample import VERDICTS
from codexlab.problems.sets import DROPPED, PROBLEMS, ProblemSet
from codexlab.pysource.syntax import last_function, parse_quietly
from codexlab.settings.checks import require_at_least, require_fraction, require_positive
from codexlab.settings.identity import ignored_on_reuse

_PERMANENT_REASONS = ("prompt_too_long", "reference_fails")  # the filter's reasons that no better model changes
_SPARE_SOLUTIONS = 2  # gathered beyond a problem's quota, since some fail their reruns


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopConfig:
    """What each round after the first samples, and trains on.

    Attributes:
        solutions: The most passing samples to train on beside a problem's reference. A problem gets this number times
            its failure rate, so that easy problems do not swamp hard ones.
        mastered: A problem whose pass rate has reached this is not sampled again.
        limit: Sample only this many problems in a round, taking the problems that have failed least so far.
        rate_fraction: These rounds' learning rate, as a share of the first round's. It is lower because they continue
            from a trained model, with data that the model mostly knows.
    """

    solutions: int = 4
    mastered: float = 0.75
    limit: int | None = None
    rate_fraction: float = ignored_on_reuse(0.2)  # each round's training stores its own learning rate

    def __post_init__(self) -> None:
        require_at_least(self, 0, "solutions")
        require_at_least(self, 1, "limit")
        require_fraction(self, "mastered")
        require_positive(self, "mastered", "rate_fraction")


class History:
    """What the filters of the earlier rounds found about each problem, by task id."""

    def __init__(self, filters: Sequence[Path]) -> None:
        self.pass_rates: dict[str, float] = {}  # in the latest filter that sampled the problem
        self.failures: collections.Counter[str] = collections.Counter()  # failed samples, over all the filters
        self.reasons: dict[str, str] = {}  # why the latest filter dropped the problem; empty if it kept the problem
        self.kept: set[str] = set()  # the problems that any filter kept

        file_digests = []
        for folder in filters:
            file_digests += [file_digest(folder / VERDICTS), file_digest(folder / DROPPED)]
        self.fingerprint = digest(file_digests)

        for folder in filters:
            self._read_filter(folder)
        self.kept -= {task_id for task_id, reason in self.reasons.items() if reason == "reference_fails"}

    def _read_filter(self, folder: Path) -> None:
        for _, row in read_jsonl(folder / PASS_RATES):
            self.pass_rates[row["task_id"]] = row["passed"] / row["samples"]
            self.failures[row["task_id"]] += row["samples"] - row["passed"]
        for _, row in read_jsonl(folder / DROPPED):
            self.reasons[row["task_id"]] = row["reason"]
        for _, row in read_jsonl(folder / PROBLEMS):
            self.reasons[row["task_id"]] = ""
            self.kept.add(row["task_id"])


def choose_problems(
    pool: ProblemSet, filters: Sequence[Path], out: Path, config: LoopConfig, *, overwrite: bool
) -> Result:
    """Write the problems of the pool whose samples can still teach the model something.

    `filters` are the folders of the filters that sampled this model or the models that it was trained from.
    """
    history = History(filters)
    inputs = {"problems": pool.fingerprint(), "earlier rounds": history.fingerprint}
    with Output(out, "round problems", PROBLEM_FILES, config, inputs, overwrite) as output:
        if output.reused:
            return output.reused
        return output.finish(write_problems(output.path, _keep_or_drop(pool.problems, history, config)))


def _keep_or_drop(problems: Sequence[Problem], history: History, config: LoopConfig) -> Iterator[Problem | Dropped]:
    eligible = []
    for problem in problems:
        task_id = problem.task_id
        last_reason = history.reasons.get(task_id)
        pass_rate = history.pass_rates.get(task_id, 0)
        if problem.split == HELDOUT:
            yield Dropped(task_id, "heldout_split")
        elif last_reason in _PERMANENT_REASONS:
            yield Dropped(task_id, history.reasons[task_id])
        elif pass_rate >= config.mastered and last_reason != "not_repeatable":
            yield Dropped(task_id, "mastered", f"{pass_rate:g}")
        else:
            eligible.append(problem)

    # The limit takes the problems that have failed least. Ties are broken at random, and not by length: a round on
    # short references alone makes the model worse at long ones.
    task_ids = [problem.task_id for problem in eligible]
    task_ids.sort(key=lambda task_id: (history.failures[task_id], unit_hash(task_id)))
    within_limit = set(task_ids[: config.limit])
    for problem in eligible:
        if problem.task_id in within_limit:
            yield problem
        else:
            yield Dropped(problem.task_id, "over_limit")


def gather_solutions(
    pool: ProblemSet,
    filters: Sequence[Path],
    out: Path,
    config: LoopConfig,
    *,
    filter_config: FilterConfig,
    overwrite: bool,
) -> Result:
    """Write a round's training data: the reference of each problem that a filter kept, and samples that passed it."""
    history = History(filters)
    inputs = {"problems": pool.fingerprint(), "earlier rounds": history.fingerprint}
    with Output(out, "round data", PROBLEM_FILES, config, inputs, overwrite) as output:
        if output.reused:
            return output.reused

        # The harder a problem still is, the more of the model's own solutions it gets.
        solved = [problem for problem in pool.problems if problem.task_id in history.kept and problem.split != HELDOUT]
        quotas = {}
        for problem in solved:
            failure_rate = 1 - history.pass_rates[problem.task_id]
            quotas[problem.task_id] = round(config.solutions * failure_rate)
        newest_first = filters[::-1]
        passing = _distinct_passing_bodies(newest_first, pool.problems, quotas)

        # A body that was cut out of a chat reply may have relied on the rest of the reply, so even the first run is
        # repeated.
        reruns = Reruns(filter_config, range(filter_config.reruns + 1))
        repeatable = reruns.repeatable((problem, passing[problem.task_id]) for problem in solved)
        solutions = {task_id: bodies[: quotas[task_id]] for task_id, bodies in repeatable.items()}

        rows_by_problem = (with_solutions(problem, solutions[problem.task_id]) for problem in solved)
        write_problems(output.path, itertools.chain.from_iterable(rows_by_problem))
        return output.finish({"references": len(solved), "own_solutions": sum(map(len, solutions.values()))})


def _distinct_passing_bodies(
    filters: Iterable[Path], problems: Sequence[Problem], quotas: dict[str, int]
) -> dict[str, list[str]]:
    """Return, by task id, passing samples that differ from the reference and from one another."""
    bodies: dict[str, list[str]] = collections.defaultdict(list)
    seen_shapes: dict[str, set[str | None]] = {}
    for folder in filters:
        for sample in read_samples(folder / VERDICTS, problems):
            problem = sample.problem
            task_id = problem.task_id
            quota = quotas.get(task_id, 0)
            if not quota or len(bodies[task_id]) >= quota + _SPARE_SOLUTIONS:
                continue
            # A sample that was cut off would teach the model to end in the middle.
            if not sample.row["passed"] or sample.row["finish_reason"] == "length":
                continue

            if task_id not in seen_shapes:
                seen_shapes[task_id] = {_solution_shape(problem, problem.canonical_solution)}
            body = sample.body.rstrip() + "\n"
            shape = _solution_shape(problem, body)
            if shape is not None and shape not in seen_shapes[task_id]:
                seen_shapes[task_id].add(shape)
                bodies[task_id].append(body)
    return bodies


def _solution_shape(problem: Problem, solution: str) -> str | None:
    """Return a digest that ignores comments, layout and variables' names, or None if code follows the function."""
    if not problem.signature:
        return digest(solution.split())
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        function = last_function(parse_quietly(problem.program(solution)))
        if function and function.name == (problem.method or problem.entry_point):
            return digest(body_shape(function)[0])
    return None
