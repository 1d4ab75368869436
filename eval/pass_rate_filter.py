"""`problems filter`: keep the problems that the model can solve, and whose tests give the same verdict every time."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codexlab.eval.preparing import prepare_environments
from codexlab.eval.repeatability import Reruns, first_passes
from codexlab.eval.samples import read_samples
from codexlab.eval.verdicts import GRADING_FILES, RunningConfig, grading_in_background, remove_cache, write_verdicts
from codexlab.io.errors import require
from codexlab.io.files import StrPath, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import say, warn
from codexlab.outputs.folder import Output, Result, Reusable
from codexlab.problems.candidate import Dropped
from codexlab.problems.dataset import DATASET_FILES, Provenance, write_dataset
from codexlab.problems.problem import Problem
from codexlab.problems.sample import SAMPLES, VERDICTS
from codexlab.problems.sets import ProblemSet, load_problem_set
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.defaults import choose_problem_form, disable_chat_for_infilling, resolve_defaults
from codexlab.sampling.sources import Source, open_model, same_model
from codexlab.sampling.stage import DRAWN, write_samples
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.checks import require_at_least, require_at_most, require_fraction
from codexlab.verifier.replies.samples import sample_from_row

PASS_RATES = "pass_rates.jsonl"
_STAGE = "problems filter"
_SOLUTIONS = "solutions.jsonl"
_GRADED = Reusable(GRADING_FILES, (*DRAWN.settings, "isolation", "limits", "stop_at_first_pass"))
_PASSES_TO_RERUN = 3  # passing samples for each problem: one sample may be flaky where the problem is not
_FEW_KEPT = 0.1  # the share of the problems at or under which the user is warned
_FIRST_ROUND_SAMPLES = 4
_ROUND_GROWTH = 3  # each round reads the prompts again, so the rounds are few
# The histogram of pass rates: each bin's label and its upper bound.
_BINS = {"0": 0.0, "up to 0.01": 0.01, "up to 0.1": 0.1, "up to 0.5": 0.5, "up to 0.9": 0.9, "up to 1": 1.0}
_ADVICE = {
    "no_sample_passed": "A weak model drops the very problems that it has to learn. Filter with a stronger model, "
    "here or on a server, or train on the verified references unfiltered; or raise n and max_new_tokens.",
    "prompt_too_long": "Use a model with a longer context, or problems with shorter prompts.",
    "too_hard": "Lower min_pass_rate and pass --overwrite, which reuses the samples.",
    "too_easy": "Raise max_pass_rate and pass --overwrite, which reuses the samples.",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilterConfig(RunningConfig, SamplingConfig):
    """How problems are sampled, verified and chosen.

    Attributes:
        reruns: Further runs of the reference and of passing samples, each with other random and hash seeds.
        min_pass_rate: Also drop the problems with a lower pass rate. With --overwrite, new bounds reuse the samples
            and verdicts.
        max_pass_rate: Also drop the problems with a higher pass rate.
        stop_at_first_pass: Sample in growing rounds, and stop sampling a problem once it is solved. This keeps the
            same problems with fewer samples, but gives no pass rate for the problems that stopped early.
        export_solutions: Write solutions.jsonl: the kept problems, each also with up to this many passing samples.
    """

    reruns: int = 3
    min_pass_rate: float = 0.0
    max_pass_rate: float = 1.0
    stop_at_first_pass: bool = False
    export_solutions: int = 0

    def __post_init__(self) -> None:
        SamplingConfig.__post_init__(self)
        RunningConfig.__post_init__(self)
        require_at_least(self, 0, "reruns", "export_solutions")
        require_at_most(self, 1000, "reruns")
        require_fraction(self, "min_pass_rate", "max_pass_rate")
        require_at_least(self, self.min_pass_rate, "max_pass_rate")
        require(len(temperatures(self)) == 1, "temperature must be a single number for the filter.")
        require(
            not self.stop_at_first_pass or (self.min_pass_rate, self.max_pass_rate) == (0, 1),
            "stop_at_first_pass measures no pass rates, so it cannot go with min_pass_rate or max_pass_rate.",
        )


def filter_problems(
    problems: StrPath,
    out: StrPath,
    config: FilterConfig | None = None,
    *,
    model: StrPath,
    limit: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Sample each problem, run the samples, and drop the problems that no sample solves.

    Args:
        problems: A file in HumanEval's form, or a stage's folder.
        out: The folder for problems.jsonl, dropped.jsonl, pass_rates.jsonl and the dataset, beside the samples.
        config: How to sample, verify and choose.
        model: A model's folder, a training run's folder, a name on the Hub, or its name on the server.
        limit: Take only this many problems, from the start.
        overwrite: Replace output that was made from other settings or inputs. Samples that still apply are kept.
    """
    config = config or FilterConfig()
    problem_set = load_problem_set(choose_problem_form(problems, [model], config), limit)
    source = open_model(model, disable_chat_for_infilling(config, problem_set.problems))
    inputs = {"model": source.fingerprint, "problems": problem_set.fingerprint()}
    files = [*DATASET_FILES, PASS_RATES, _SOLUTIONS, *DRAWN.files, *GRADING_FILES]
    reads = [problem_set.path]
    also_valid = same_model(source, out, overwrite)
    with Output(
        out, _STAGE, files, config, inputs, overwrite, reads, [DRAWN, _GRADED], also_valid=also_valid
    ) as output:
        if output.reused:
            return output.reused
        config = resolve_defaults(config, source.profile, problem_set.problems, output)
        choose_isolation(config.isolation)  # a broken sandbox fails now rather than after the sampling
        prepare_environments(problem_set.problems, config)
        return output.finish(_run_filter(source, problem_set, config, output.path))


def _run_filter(source: Source, problem_set: ProblemSet, config: FilterConfig, folder: Path) -> Row:
    """Write all of the filter's files, and return the counts for its manifest."""
    run = _Filter(problem_set.problems, config, folder)
    drawn = run.sample_and_grade(source)
    pass_rates = run.pass_rates()
    write_jsonl(folder / PASS_RATES, pass_rates.values())

    decisions = list(run.decide(pass_rates))
    counts = write_dataset(folder, decisions, Provenance(_STAGE, inputs=[problem_set.path]))
    if config.export_solutions:
        kept = [decision for decision in decisions if isinstance(decision, Problem)]
        write_jsonl(folder / _SOLUTIONS, (problem.to_row() for problem in run.solutions(kept)))
    if kept_too_few(counts):
        warn(f"the filter kept only {counts['kept']:,} of {counts['candidates']:,} problems. {_advice(counts)}")

    counts["pass_rates"] = None if config.stop_at_first_pass else _histogram(pass_rates.values())
    counts["samples_saved"] = config.n * len(problem_set.problems) - drawn["samples"]
    for key in ("samples", "tokens", "finish_reasons", "sampling"):
        counts[key] = drawn[key]
    return counts


def kept_too_few(counts: Row) -> bool:
    return bool(counts["kept"] <= _FEW_KEPT * counts["candidates"])


def _advice(counts: Row) -> str:
    """Say what to do about the commonest reason for dropping a problem, which `counts` lists first."""
    reason = next(iter(counts["dropped"]))
    return _ADVICE.get(reason, f"Most were dropped as {reason}: `codexlab problems show` has each one's detail.")


def _histogram(pass_rates: Iterable[Row]) -> dict[str, int]:
    histogram = dict.fromkeys(_BINS, 0)
    for row in pass_rates:
        if row["pass_rate"] is None:
            continue
        for label, upper_bound in _BINS.items():
            if row["pass_rate"] <= upper_bound:
                histogram[label] += 1
                break
    return histogram


def with_solutions(problem: Problem, solutions: Sequence[str]) -> Iterator[Problem]:
    """Yield the problem with its reference, if it has one, and then a copy of the problem for each further solution."""
    if problem.canonical_solution.strip():
        yield problem
    for number, solution in enumerate(solutions, start=1):
        yield dataclasses.replace(problem, task_id=f"{problem.task_id}/sample{number}", canonical_solution=solution)


def _round_sizes(n: int) -> list[int]:
    """Return how many samples an unsolved problem has after each round: 4, 12, 36 and 100 for an n of 100."""
    if n <= _FIRST_ROUND_SAMPLES:
        return [n]
    sizes = [_FIRST_ROUND_SAMPLES]
    while sizes[-1] * _ROUND_GROWTH * 1.5 <= n:  # a round that would come close to n goes straight to n
        sizes.append(sizes[-1] * _ROUND_GROWTH)
    return [*sizes, n]


class _Passes(NamedTuple):
    """Passing completions by task id. A problem that no sample passed is in neither dictionary."""

    rerun: dict[str, list[str]]  # the first distinct completions that passed
    repeatable: dict[str, list[str]]  # those of `rerun` that passed every rerun too


class _Filter:
    """The filter's steps, which share one output folder and the results of the reruns."""

    def __init__(self, problems: list[Problem], config: FilterConfig, folder: Path) -> None:
        self._problems = problems
        self._config = config
        self._folder = folder
        self._reruns = Reruns(config, range(1, config.reruns + 1), are_replies=bool(config.chat))

    def sample_and_grade(self, source: Source) -> Row:
        """Write samples.jsonl and verdicts.jsonl, and return the sampler's counts."""
        problems = self._problems
        config = self._config
        folder = self._folder
        round_sizes = _round_sizes(config.n) if config.stop_at_first_pass else [config.n]
        finished: set[str] = set()
        for size in round_sizes:
            if config.stop_at_first_pass:
                say(f"  up to {size} samples for each of {len(problems) - len(finished):,} problems")
            samples_wanted = [0 if problem.task_id in finished else size for problem in problems]
            with grading_in_background(problems, config, folder):
                drawn = write_samples(source, problems, config, folder, samples_wanted)
            write_verdicts(lambda: read_samples(folder / SAMPLES, problems), drawn["samples"], config, folder)

            # More samples cannot change a problem's fate once a pass is repeatable, or enough passes have proved flaky.
            passes = self._rerun_passes(problems, _PASSES_TO_RERUN)
            finished = set()
            for task_id, completions in passes.rerun.items():
                if passes.repeatable[task_id] or len(completions) == _PASSES_TO_RERUN:
                    finished.add(task_id)
        remove_cache(folder)
        return drawn

    def pass_rates(self) -> dict[str, Row]:
        """Return the rows of pass_rates.jsonl, by task id."""
        rows: dict[str, Row] = {}
        for problem in self._problems:
            rows[problem.task_id] = {"task_id": problem.task_id, "samples": 0, "passed": 0, "pass_rate": None}
        for _, verdict in read_jsonl(self._folder / VERDICTS):
            row = rows[verdict["task_id"]]
            row["samples"] += 1
            if verdict["passed"]:
                row["passed"] += 1
        for row in rows.values():
            if row["samples"] >= self._config.n:  # sampling that stopped at a pass would overstate the pass rate
                row["pass_rate"] = row["passed"] / row["samples"]
        return rows

    def decide(self, pass_rates: dict[str, Row]) -> Iterator[Problem | Dropped]:
        """Yield each problem if it is kept, or else the reason why it is dropped."""
        config = self._config
        verdicts = read_jsonl(self._folder / VERDICTS)
        too_long = {row["task_id"] for _, row in verdicts if row["failure"] == "prompt_too_long"}
        repeatable = self._rerun_passes(self._problems, _PASSES_TO_RERUN).repeatable
        solved = [problem for problem in self._problems if problem.task_id in repeatable]
        failing_references = self._failing_references(solved)

        for problem in self._problems:
            task_id = problem.task_id
            pass_rate = pass_rates[task_id]["pass_rate"]
            is_solved = task_id in repeatable
            if not is_solved and task_id in too_long:
                yield Dropped.of(problem, "prompt_too_long", f"{len(problem.prompt):,} characters")
            elif not is_solved:
                yield Dropped.of(problem, "no_sample_passed", f"of {pass_rates[task_id]['samples']}")
            elif task_id in failing_references:
                yield Dropped.of(problem, "reference_fails", f"in one of {config.reruns + 1} runs")
            elif not repeatable[task_id]:
                yield Dropped.of(problem, "not_repeatable", f"in {config.reruns} reruns")
            elif pass_rate is not None and pass_rate < config.min_pass_rate:
                yield Dropped.of(problem, "too_hard", f"{pass_rate:g}")
            elif pass_rate is not None and pass_rate > config.max_pass_rate:
                yield Dropped.of(problem, "too_easy", f"{pass_rate:g}")
            else:
                yield problem

    def solutions(self, kept: list[Problem]) -> Iterator[Problem]:
        """Yield the problems of solutions.jsonl: each kept problem, and its copies with the model's solutions."""
        limit = self._config.export_solutions
        repeatable = self._rerun_passes(kept, limit + _PASSES_TO_RERUN).repeatable
        if self._config.chat:
            repeatable = self._passing_bodies(kept, repeatable)
        for problem in kept:
            reference = problem.canonical_solution.rstrip() + "\n"
            distinct = dict.fromkeys(text.rstrip() + "\n" for text in repeatable[problem.task_id])
            new_solutions = [text for text in distinct if text != reference]
            yield from with_solutions(problem, new_solutions[:limit])

    def _rerun_passes(self, problems: list[Problem], limit: int) -> _Passes:
        """Run up to `limit` passing completions of each problem again, under other seeds."""
        passes = first_passes(self._folder / VERDICTS, self._problems, limit)
        to_rerun = [(problem, passes[problem.task_id]) for problem in problems if problem.task_id in passes]
        return _Passes(passes, self._reruns.repeatable(to_rerun))

    def _failing_references(self, problems: list[Problem]) -> set[str]:
        """Return the task ids of the problems that have a reference solution which fails under some seed."""
        references = []
        for problem in problems:
            if problem.canonical_solution.strip():
                references.append((problem, [problem.canonical_solution]))
        passing = Reruns(self._config, range(self._config.reruns + 1)).repeatable(references)
        return {task_id for task_id, solutions in passing.items() if not solutions}

    def _passing_bodies(self, problems: list[Problem], replies: dict[str, list[str]]) -> dict[str, list[str]]:
        """Take the function's body from each chat reply, and keep the bodies that pass alone.

        A body may have relied on other code in its reply.
        """
        bodies = []
        for problem in problems:
            rows = [{"completion": reply} for reply in replies[problem.task_id]]
            bodies.append((problem, [sample_from_row(problem, row, extract_code=True).body for row in rows]))
        return Reruns(self._config, [0]).repeatable(bodies)
