"""The command `rank`: how well each ranker picks one sample of k, and one ranker's picks."""

import collections
import contextlib
import dataclasses
import functools
import math
import random
import typing
from collections.abc import Sequence
from pathlib import Path

from codexlab.eval.pass_at_k import estimate, paired_difference, usable_ks
from codexlab.eval.ranking.agreement import Examples
from codexlab.eval.ranking.rankers import LOGPROB_KEYS, NEED_CODEX_D, Ranker, Rankers, hide_answers
from codexlab.eval.ranking.subsets import chance_by_score, chance_by_vote
from codexlab.eval.runs import Run
from codexlab.eval.verdict_cache import CACHE_FILES, open_cache, without_verdict
from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath, atomic_text, write_json
from codexlab.io.jsonl import Row, to_line
from codexlab.io.progress import Progress
from codexlab.models.loading import model_fingerprint
from codexlab.models.settings import Precision
from codexlab.outputs.folder import Output, Result, Reusable
from codexlab.problems.sample import Sample
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.judge import Judge

RANKING = "ranking.json"
PICKS = "picks.jsonl"
_CACHED_SCORES = Reusable(CACHE_FILES, ("isolation", "limits", "precision"))
_Chances = dict[tuple[Ranker, int], list[float]]  # by ranker and k, each problem's chance that the pick passes


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankConfig(SandboxConfig):
    """Which rankers are measured, and which one picks.

    Attributes:
        rankers: By default all that the inputs allow, of random, mean_logprob, sum_logprob, back_translation,
            combined, agreement and oracle.
        k: The numbers of samples to pick among. By default 1, 2, 5, 10 and so on, up to all.
        pick: Write this ranker's choice among each problem's samples to picks.jsonl. It needs no verdicts.
        seed: The seed for breaking ties in pick.
        precision: Codex-D's precision. auto is bf16 on a GPU that has it, else fp32.
        limits: What one sample may use on the prompt's examples.
    """

    rankers: tuple[Ranker, ...] = ()
    k: tuple[int, ...] = ()
    pick: Ranker | None = None
    seed: int = 0
    precision: Precision = "auto"
    limits: Limits = Limits()


def rank(
    samples: StrPath,
    out: StrPath,
    config: RankConfig | None = None,
    *,
    problems: StrPath | None = None,
    codex_d: StrPath | None = None,
    overwrite: bool = False,
) -> Result:
    """Give the chance that one pick among k samples passes, for each way of picking, exactly over all subsets.

    Args:
        samples: The folder of a `grade` or `evaluate` run, or a file of verdicts; with --pick, also ungraded samples.
        out: The folder for ranking.json and picks.jsonl.
        config: Which rankers are measured, and which one picks.
        problems: By default those that the folder was made on, or else humaneval.
        codex_d: The model for back_translation and combined.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or RankConfig()
    run = Run(samples, problems)
    if config.pick in (None, "oracle"):
        run.require_verdicts()
    measured, notes = _choose_rankers(run, config, codex_d)
    ks = usable_ks(config.k, min(run.sizes.values()))
    inputs = dict(run.inputs)
    if codex_d:
        inputs["codex_d"] = model_fingerprint(codex_d)
    files = [RANKING, PICKS, *CACHE_FILES]
    with Output(out, "rank", files, config, inputs, overwrite, run.reads, [_CACHED_SCORES]) as output:
        if output.reused:
            return output.reused
        chances, picks_passed = _rank_problems(run, measured, ks, config, codex_d, output.path)
        ranking = {
            "run": run.description(),
            "rankers": {ranker: _curve(chances, ranker, ks) for ranker in measured},
            "pick": config.pick,
            "picks_passed": estimate(picks_passed) if config.pick and run.is_graded else None,
            "notes": notes,
        }
        write_json(output.path / RANKING, ranking)
        return output.finish(ranking)


def _rank_problems(
    run: Run, measured: list[Ranker], ks: list[int], config: RankConfig, codex_d: StrPath | None, folder: Path
) -> tuple[_Chances, list[float]]:
    """Measure the rankers on each problem and write picks.jsonl. Return the chances, and whether each pick passed."""
    chances: _Chances = collections.defaultdict(list)
    picks_passed = []
    with contextlib.ExitStack() as stack:

        @functools.cache
        def get_sandbox() -> Sandbox:  # only the agreement ranker needs one, so it starts on first use
            return stack.enter_context(Judge(config, config.limits)).sandbox

        cache = stack.enter_context(open_cache(folder))
        rankers = Rankers(cache, get_sandbox, codex_d, config.precision)
        picks_file = stack.enter_context(atomic_text(folder / PICKS)) if config.pick else None
        progress = stack.enter_context(Progress("ranking", len(run.sizes), "problems"))
        for samples in run.by_problem():
            for ranker in measured:
                for k, chance in zip(ks, _chance_at_each_k(rankers, ranker, samples, ks), strict=True):
                    chances[ranker, k].append(chance)
            if picks_file and config.pick:
                pick = _pick(rankers, config.pick, samples, config.seed)
                picks_file.write(to_line(without_verdict(pick.row)))
                picks_passed.append(float(pick.row.get("passed", False)))
            progress.advance()
    return chances, picks_passed


def _chance_at_each_k(rankers: Rankers, ranker: Ranker, samples: Sequence[Sample], ks: Sequence[int]) -> list[float]:
    """Return the chance that the ranker's pick among k of one problem's samples passes."""
    passed = [sample.row["passed"] for sample in samples]
    if len(set(passed)) == 1:  # any pick gives the same, so no model and no program need run
        return [float(passed[0])] * len(ks)
    if ranker == "agreement":
        answers = rankers.answers(hide_answers(samples))
        return [chance_by_vote(answers, passed, k) for k in ks]
    scores = _scores(rankers, ranker, samples)
    return [chance_by_score(scores, passed, k) for k in ks]


def _scores(rankers: Rankers, ranker: Ranker, samples: Sequence[Sample]) -> list[float]:
    if ranker == "oracle":
        return [float(sample.row["passed"]) for sample in samples]
    return rankers.scores(ranker, hide_answers(samples))


def _pick(rankers: Rankers, ranker: Ranker, samples: Sequence[Sample], seed: int) -> Sample:
    """Return the sample with the highest score. Ties are broken at random."""
    scores = _scores(rankers, ranker, samples)
    best_score = max(scores)
    tied = [sample for sample, score in zip(samples, scores, strict=True) if score == best_score]
    return random.Random(f"{seed} {samples[0].problem.task_id}").choice(tied)


def _curve(chances: _Chances, ranker: Ranker, ks: list[int]) -> list[Row]:
    points = []
    for k in ks:
        over_random = paired_difference(chances["random", k], chances[ranker, k])
        points.append({"k": k, **estimate(chances[ranker, k]), "over_random": over_random})
    return points


def _choose_rankers(run: Run, config: RankConfig, codex_d: StrPath | None) -> tuple[list[Ranker], list[str]]:
    """Return the rankers to measure, and notes on what a reader must know about them."""
    problems = [problem for problem in run.problems.problems if problem.task_id in run.sizes]
    with_example = sum(1 for problem in problems if Examples.of(problem))
    with_docstring = sum(1 for problem in problems if problem.docstring)
    in_project = sum(1 for problem in problems if problem.environment)
    obstacles = _find_obstacles(run, codex_d, has_examples=with_example > 0, has_docstrings=with_docstring > 0)
    if in_project and not with_example:
        obstacles["agreement"] = "no prompt that runs without its project shows an example"
    for name in [*config.rankers, config.pick]:
        if name in obstacles:
            raise CodexlabError(f"Cannot rank by {name}: {obstacles[name]}.")

    measured = []
    left_out = collections.defaultdict(list)
    for name in _wanted_rankers(run, config):
        if name in obstacles:
            left_out[obstacles[name]].append(name)
        else:
            measured.append(name)

    notes = [f"Left out, since {reason}: {', '.join(names)}." for reason, names in left_out.items()]
    if in_project and "agreement" in [*measured, config.pick]:
        notes.append(f"{in_project:,} problems run only inside their project; there agreement picks at random.")
    needs = [("agreement", "example", with_example + in_project), ("back_translation", "docstring", with_docstring)]
    for ranker, needed, count in needs:
        if ranker in [*measured, config.pick] and count < len(problems):
            notes.append(f"In {len(problems) - count:,} prompts no {needed} was found; there {ranker} picks at random.")
    return measured, notes


def _wanted_rankers(run: Run, config: RankConfig) -> list[Ranker]:
    if not run.is_graded:
        return []
    all_rankers = list(typing.get_args(Ranker))
    if not config.rankers:
        return all_rankers
    return [name for name in all_rankers if name == "random" or name in config.rankers]  # random is the baseline


def _find_obstacles(run: Run, codex_d: StrPath | None, has_examples: bool, has_docstrings: bool) -> dict[str, str]:
    """Return the rankers that cannot be used on this run, each with the reason."""
    obstacles = {}
    if not has_examples:
        obstacles["agreement"] = "no prompt shows an example"
    for name in NEED_CODEX_D:
        if not codex_d:
            obstacles[name] = "no --codex_d is given"
        elif not has_docstrings:
            obstacles[name] = "no prompt is a function with a docstring"
    missing = _count_missing_logprobs(run)
    for name, key in LOGPROB_KEYS.items():
        if missing[key]:
            obstacles[name] = f"{missing[key]:,} samples have no log-probability"
    return obstacles


def _count_missing_logprobs(run: Run) -> collections.Counter[str]:
    """Count the samples that lack each log-probability. A sample whose prompt was too long never has one."""
    missing: collections.Counter[str] = collections.Counter()
    for sample in run.samples():
        for key in ("mean_logprob", "sum_logprob"):
            value = sample.row.get(key)
            if value is not None:
                is_number = type(value) in (int, float) and not math.isnan(value)
                require(is_number, f"{sample.place}: '{key}' must be a number or null, not {value!r:.40}.")
            elif sample.row.get("finish_reason") != "prompt_too_long":
                missing[key] += 1
    return missing
