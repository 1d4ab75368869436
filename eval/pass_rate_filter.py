"""`problems filter`: keep the problems that the model can solve, and whose tests give the same verdict every time."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.eval.repeatability import Reruns, first_passes
from codexlab.eval.samples import read_samples
from codexlab.eval.verdicts import GRADING_FILES, RunningConfig, forget_cache, grading_ahead, write_verdicts
from codexlab.io.errors import require
from codexlab.io.files import StrPath, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import say, warn
from codexlab.outputs.folder import Output, Result, Reusable
from codexlab.problems.candidate import Dropped
from codexlab.problems.dataset import DATASET_FILES, made_with, write_dataset
from codexlab.problems.problem import Problem
from codexlab.problems.sample import SAMPLES, VERDICTS
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.asking import for_problems, in_trained_form, settled
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.sources import Source, open_model, same_model
from codexlab.sampling.stage import DRAWN, write_samples
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.checks import require_at_least, require_at_most, require_fraction
from codexlab.verifier.replies.samples import sample_of

PASS_RATES = "pass_rates.jsonl"
_SOLUTIONS = "solutions.jsonl"
_GRADED = Reusable(GRADING_FILES, (*DRAWN.settings, "isolation", "limits", "stop_at_first_pass"))
_WITNESSES = 3  # passing samples to try again: one of them may be flaky where the problem is not
_FEW = 0.1  # of the problems
_FIRST_ROUND = 4
_GROWTH = 3  # each round reads the prompts again, so they are few
_BANDS = {"0": 0.0, "up to 0.01": 0.01, "up to 0.1": 0.1, "up to 0.5": 0.5, "up to 0.9": 0.9, "up to 1": 1.0}
_ADVICE = {
    "no_sample_passed": "A weak model drops just what it has to learn. Filter with a stronger one, here or on a "
    "server, or train on the verified references unfiltered; or raise n and max_new_tokens.",
    "prompt_too_long": "Use a model with a longer context, or problems with shorter prompts.",
    "too_hard": "Lower min_pass_rate and pass --overwrite, which reuses the samples.",
    "too_easy": "Raise max_pass_rate and pass --overwrite, which reuses the samples.",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilterConfig(RunningConfig, SamplingConfig):
    """How problems are sampled, verified and chosen.

    Attributes:
        reruns: Further runs of the reference and of passing samples, each with other random and hash seeds.
        min_pass_rate: Also drop the problems under this. With --overwrite, a new band reuses samples and verdicts.
        max_pass_rate: Also drop the problems over this.
        stop_at_first_pass: Sample in growing rounds, and leave out the solved. It keeps the same problems for less,
            but gives no pass rate for those that it stopped.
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
    """Sample each problem, run the samples, and drop the problems that none solves.

    Args:
        problems: A file in HumanEval's form, or a stage's folder.
        out: The folder for problems.jsonl, dropped.jsonl, pass_rates.jsonl and the dataset, beside the samples.
        config: How to sample, verify and choose.
        model: A model's folder, a training run's folder, a name on the Hub, or its name on the server.
        limit: Take only this many problems, from the start.
        overwrite: Replace output that was made from other settings or inputs. Samples that still apply are kept.
    """
    config = config or FilterConfig()
    chosen = load_problem_set(in_trained_form(problems, [model], config), limit)
    source = open_model(model, for_problems(config, chosen.problems))
    inputs = {"model": source.fingerprint, "problems": chosen.fingerprint()}
    files = [*DATASET_FILES, PASS_RATES, _SOLUTIONS, *DRAWN.files, *GRADING_FILES]
    stage = "problems filter"
    same = same_model(source, out, overwrite)
    with Output(
        out, stage, files, config, inputs, overwrite, [chosen.path], [DRAWN, _GRADED], also_valid=same
    ) as output:
        if output.reused:
            return output.reused
        config = settled(config, source.habits, chosen.problems, output)
        choose_isolation(config.isolation)  # fails now rather than after the sampling
        run = _Filter(chosen.problems, config, output.path)
        drawn = run.sample_and_grade(source)
        rates = run.pass_rates()
        write_jsonl(output.path / PASS_RATES, rates.values())
        decided = list(run.decide(rates))
        counts = write_dataset(output.path, decided, stage, earlier=[*filter(None, [made_with(chosen.path)])])
        if config.export_solutions:
            kept = [each for each in decided if isinstance(each, Problem)]
            write_jsonl(output.path / _SOLUTIONS, (each.to_row() for each in run.solutions(kept)))
        if kept_too_few(counts):
            warn(f"the filter kept only {counts['kept']:,} of {counts['candidates']:,} problems. {_advice(counts)}")
        known = [row["pass_rate"] for row in rates.values() if row["pass_rate"] is not None]
        bands = collections.Counter(next(name for name, top in _BANDS.items() if rate <= top) for rate in known)
        counts["pass_rates"] = None if config.stop_at_first_pass else {name: bands[name] for name in _BANDS}
        counts["samples_saved"] = config.n * len(chosen.problems) - drawn["samples"]
        return output.finish(counts | {key: drawn[key] for key in ("samples", "tokens", "finish_reasons", "sampling")})


def kept_too_few(counts: Row) -> bool:
    return bool(counts["kept"] <= _FEW * counts["candidates"])


def _advice(counts: Row) -> str:
    """By the commonest reason for dropping one."""
    reason = next(iter(counts["dropped"]))
    return _ADVICE.get(reason, f"Most were dropped as {reason}: `codexlab problems show` has each one's detail.")


def with_solutions(problem: Problem, solutions: Sequence[str]) -> Iterator[Problem]:
    """The problem with its reference, and again with each further solution."""
    yield from [problem] if problem.canonical_solution.strip() else []
    for number, text in enumerate(solutions, start=1):
        yield dataclasses.replace(problem, task_id=f"{problem.task_id}/sample{number}", canonical_solution=text)


def round_sizes(n: int) -> list[int]:
    """The samples that an unsolved problem has after each round."""
    sizes = [_FIRST_ROUND]
    while sizes[-1] * _GROWTH * 1.5 <= n:
        sizes.append(sizes[-1] * _GROWTH)
    return sorted({min(n, size) for size in [*sizes, n]})


class _Filter:
    def __init__(self, problems: list[Problem], config: FilterConfig, folder: Path) -> None:
        self._problems = problems
        self._config = config
        self._folder = folder
        self._reruns = Reruns(config, range(1, config.reruns + 1), are_replies=bool(config.chat))

    def sample_and_grade(self, source: Source) -> Row:
        problems = self._problems
        config = self._config
        folder = self._folder
        settled: set[str] = set()
        for size in round_sizes(config.n) if config.stop_at_first_pass else [config.n]:
            if config.stop_at_first_pass:
                say(f"  up to {size} samples for each of {len(problems) - len(settled):,} problems")
            with grading_ahead(problems, config, folder):
                wanted = [0 if problem.task_id in settled else size for problem in problems]
                drawn = write_samples(source, problems, config, folder, wanted)
            write_verdicts(lambda: read_samples(folder / SAMPLES, problems), drawn["samples"], config, folder)
            tried, held = self._passes(problems, _WITNESSES)
            settled = {task_id for task_id in tried if held[task_id] or len(tried[task_id]) == _WITNESSES}
        forget_cache(folder)
        return drawn

    def pass_rates(self) -> dict[str, Row]:
        rates: dict[str, Row] = {p.task_id: {"task_id": p.task_id, "samples": 0, "passed": 0} for p in self._problems}
        for _, verdict in read_jsonl(self._folder / VERDICTS):
            row = rates[verdict["task_id"]]
            row["samples"] += 1
            row["passed"] += verdict["passed"]
            # Samples that end at a pass would overstate the rate.
            row["pass_rate"] = row["passed"] / row["samples"] if row["samples"] >= self._config.n else None
        return rates

    def decide(self, rates: dict[str, Row]) -> Iterator[Problem | Dropped]:
        config = self._config
        verdicts = read_jsonl(self._folder / VERDICTS)
        too_long = {row["task_id"] for _, row in verdicts if row["failure"] == "prompt_too_long"}
        _, held = self._passes(self._problems, _WITNESSES)
        with_reference = (each for each in self._problems if each.task_id in held and each.canonical_solution.strip())
        reruns = Reruns(config, range(config.reruns + 1))
        references = reruns.repeatable((each, [each.canonical_solution]) for each in with_reference)
        for problem in self._problems:
            task_id = problem.task_id
            rate = rates[problem.task_id]["pass_rate"]
            if task_id in too_long and task_id not in held:
                yield Dropped(task_id, "prompt_too_long", f"{len(problem.prompt):,} characters")
            elif task_id not in held:
                yield Dropped(task_id, "no_sample_passed", f"of {rates[task_id]['samples']}")
            elif not references.get(task_id, True):
                yield Dropped(task_id, "reference_fails", f"in one of {config.reruns + 1} runs")
            elif not held[task_id]:
                yield Dropped(task_id, "not_repeatable", f"in {config.reruns} reruns")
            elif rate is not None and not config.min_pass_rate <= rate <= config.max_pass_rate:
                yield Dropped(task_id, "too_hard" if rate < config.min_pass_rate else "too_easy", f"{rate:g}")
            else:
                yield problem

    def solutions(self, kept: list[Problem]) -> Iterator[Problem]:
        most = self._config.export_solutions
        _, held = self._passes(kept, most + _WITNESSES)
        if self._config.chat:  # a reply's body may have leant on the rest of the reply
            bodies = ((each, [self._body(each, reply) for reply in held[each.task_id]]) for each in kept)
            held = Reruns(self._config, [0]).repeatable(bodies)
        for problem in kept:
            texts = dict.fromkeys(text.rstrip() + "\n" for text in held[problem.task_id])
            further = [text for text in texts if text != problem.canonical_solution.rstrip() + "\n"][:most]
            yield from with_solutions(problem, further)

    @staticmethod
    def _body(problem: Problem, reply: str) -> str:
        return sample_of(problem, {"completion": reply}, extract_code=True).body

    def _passes(self, problems: list[Problem], most: int) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """By task id, its first passing completions, and those of them that pass every time."""
        tried = first_passes(self._folder / VERDICTS, self._problems, most)
        return tried, self._reruns.repeatable((each, tried[each.task_id]) for each in problems if each.task_id in tried)
