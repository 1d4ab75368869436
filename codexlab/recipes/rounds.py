"""Rounds after the first, which go beyond the paper: which problems are sampled again, and what is trained on."""

import collections
import contextlib
import dataclasses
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
from codexlab.problems.dataset import write_problems
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.sample import VERDICTS
from codexlab.problems.sets import DROPPED, PROBLEMS, ProblemSet
from codexlab.pysource.syntax import last_function, parse_quietly
from codexlab.settings.checks import require_at_least, require_fraction, require_positive
from codexlab.settings.identity import ignored_on_reuse

_FILES = [PROBLEMS, DROPPED]
_BEYOND_HELP = ("prompt_too_long", "reference_fails")  # the filter's reasons that no better model changes
_SPARE_SOLUTIONS = 2  # some fail their reruns


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopConfig:
    """What each round after the first samples, and trains on.

    Attributes:
        solutions: The most passing samples to train on beside a problem's reference. It gets this many times its
            failure rate, so that easy problems do not swamp hard ones.
        mastered: A problem that has passed at this rate is not sampled again.
        limit: Sample only this many problems in a round: those that have failed least so far.
        rate_fraction: These rounds' learning rate, as a share of the first one's. They go on from a trained model,
            with data that it mostly knows.
    """

    solutions: int = 4
    mastered: float = 0.75
    limit: int | None = None
    rate_fraction: float = ignored_on_reuse(0.2)  # the training's own settings hold the rate

    def __post_init__(self) -> None:
        require_at_least(self, 0, "solutions")
        require_at_least(self, 1, "limit")
        require_fraction(self, "mastered")
        require_positive(self, "mastered", "rate_fraction")


class History:
    """What the filters of earlier rounds found, by task id."""

    def __init__(self, filters: Sequence[Path]) -> None:
        self.fingerprint = digest([file_digest(each / name) for each in filters for name in (VERDICTS, DROPPED)])
        self.pass_rates: dict[str, float] = {}  # the latest
        self.failures: collections.Counter[str] = collections.Counter()
        self.reasons: dict[str, str] = {}  # for which the latest dropped it; empty if that kept it
        self.kept: set[str] = set()
        for folder in filters:
            for _, row in read_jsonl(folder / PASS_RATES):
                self.pass_rates[row["task_id"]] = row["passed"] / row["samples"]
                self.failures[row["task_id"]] += row["samples"] - row["passed"]
            self.reasons |= {row["task_id"]: row["reason"] for _, row in read_jsonl(folder / DROPPED)}
            kept = [row["task_id"] for _, row in read_jsonl(folder / PROBLEMS)]
            self.reasons |= dict.fromkeys(kept, "")
            self.kept |= set(kept)
        self.kept -= {task_id for task_id, reason in self.reasons.items() if reason == "reference_fails"}


def choose_problems(
    pool: ProblemSet, filters: Sequence[Path], out: Path, config: LoopConfig, *, overwrite: bool
) -> Result:
    """Those on which samples can still teach something. `filters` are the model's own, or its forerunners'."""
    history = History(filters)
    inputs = {"problems": pool.fingerprint(), "earlier rounds": history.fingerprint}
    with Output(out, "round problems", _FILES, config, inputs, overwrite) as output:
        return output.reused or output.finish(write_problems(output.path, _chosen(pool.problems, history, config)))


def _chosen(problems: Sequence[Problem], history: History, config: LoopConfig) -> Iterator[Problem | Dropped]:
    wanted = []
    for problem in problems:
        task_id = problem.task_id
        if problem.split == HELDOUT:
            yield Dropped(task_id, "heldout_split")
        elif history.reasons.get(task_id) in _BEYOND_HELP:
            yield Dropped(task_id, history.reasons[task_id])
        elif history.pass_rates.get(task_id, 0) >= config.mastered and history.reasons.get(task_id) != "not_repeatable":
            yield Dropped(task_id, "mastered", f"{history.pass_rates[task_id]:g}")
        else:
            wanted.append(problem)
    # Among equals by lot: a round on short references alone makes the model worse at long ones.
    least_failed = sorted(wanted, key=lambda each: (history.failures[each.task_id], unit_hash(each.task_id)))
    within = {each.task_id for each in least_failed[: config.limit]}
    yield from (each if each.task_id in within else Dropped(each.task_id, "over_limit") for each in wanted)


def gather_solutions(
    pool: ProblemSet, filters: Sequence[Path], out: Path, config: LoopConfig, *, running: FilterConfig, overwrite: bool
) -> Result:
    """The references of the problems that any filter has kept, and distinct samples that passed them."""
    history = History(filters)
    inputs = {"problems": pool.fingerprint(), "earlier rounds": history.fingerprint}
    with Output(out, "round data", _FILES, config, inputs, overwrite) as output:
        if output.reused:
            return output.reused
        solved = [each for each in pool.problems if each.task_id in history.kept and each.split != HELDOUT]
        quotas = {each.task_id: round(config.solutions * (1 - history.pass_rates[each.task_id])) for each in solved}
        found = _distinct_passes(filters[::-1], pool.problems, quotas)
        # A reply's body may have leant on the rest of the reply, so the first run is repeated too.
        held = Reruns(running, range(running.reruns + 1)).repeatable((each, found[each.task_id]) for each in solved)
        own = {task_id: texts[: quotas[task_id]] for task_id, texts in held.items()}
        write_problems(output.path, (row for each in solved for row in with_solutions(each, own[each.task_id])))
        return output.finish({"references": len(solved), "own_solutions": sum(map(len, own.values()))})


def _distinct_passes(
    filters: Iterable[Path], problems: Sequence[Problem], quotas: dict[str, int]
) -> dict[str, list[str]]:
    """By task id. A sample that was cut off would teach the model to end in the middle."""
    found: dict[str, list[str]] = collections.defaultdict(list)
    shapes: dict[str, set[str | None]] = {}
    for sample in (sample for folder in filters for sample in read_samples(folder / VERDICTS, problems)):
        problem = sample.problem
        quota = quotas.get(problem.task_id, 0)
        is_wanted = quota and len(found[problem.task_id]) < quota + _SPARE_SOLUTIONS
        if is_wanted and sample.row["passed"] and sample.row["finish_reason"] != "length":
            if problem.task_id not in shapes:
                shapes[problem.task_id] = {None, _shape(problem, problem.canonical_solution)}
            body = sample.body.rstrip() + "\n"
            if (shape := _shape(problem, body)) not in shapes[problem.task_id]:
                shapes[problem.task_id].add(shape)
                found[problem.task_id].append(body)
    return found


def _shape(problem: Problem, solution: str) -> str | None:
    """Alike whatever the comments, the layout and the variables' names. None if code follows the function."""
    if not problem.signature:
        return digest(solution.split())
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        function = last_function(parse_quietly(problem.program(solution)))
        if function and function.name == (problem.method or problem.entry_point):
            return digest(body_shape(function)[0])
    return None
