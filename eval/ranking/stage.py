"""`rank`."""

import collections
import contextlib
import dataclasses
import functools
import math
import random
import typing
from collections.abc import Sequence

from codexlab.eval.pass_at_k import estimate, paired_difference, usable_ks
from codexlab.eval.ranking.agreement import Examples
from codexlab.eval.ranking.rankers import LOGPROB_KEYS, NEED_CODEX_D, Opinions, Ranker, blinded
from codexlab.eval.ranking.subsets import chance_by_score, chance_by_vote
from codexlab.eval.runs import Run
from codexlab.eval.verdict_cache import CACHE_FILES, open_cache
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic_text, write_json
from codexlab.io.jsonl import Row, to_line
from codexlab.io.progress import Progress
from codexlab.models.loading import model_fingerprint
from codexlab.models.settings import Precision
from codexlab.outputs.folder import Output, Result, Reusable
from codexlab.problems.sample import Sample
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.verifier.judging import Judge

RANKING = "ranking.json"
PICKS = "picks.jsonl"
_OPINIONS = Reusable(CACHE_FILES, ("isolation", "limits", "precision"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankConfig(SandboxConfig):
    """Which rankers are measured, and which one picks.

    Attributes:
        rankers: By default all that the inputs allow, of random, mean_logprob, sum_logprob, back_translation,
            combined, agreement and oracle.
        k: The numbers of samples to pick among. By default 1, 2, 5, 10 and so on, up to all.
        pick: Write this ranker's choice among each problem's samples to picks.jsonl. It needs no verdicts.
        seed: Breaks the ties of pick.
        precision: Of Codex-D. auto is bf16 on a GPU that has it, else fp32.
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
        samples: The folder of a `grade` or `evaluate` run, or a file of verdicts. For --pick alone, ungraded samples.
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
    rankers, notes = _choose_rankers(run, config, codex_d)
    ks = usable_ks(config.k, min(run.sizes.values()))
    inputs = run.inputs | ({"codex_d": model_fingerprint(codex_d)} if codex_d else {})
    files = [RANKING, PICKS, *CACHE_FILES]
    with Output(out, "rank", files, config, inputs, overwrite, run.reads, [_OPINIONS]) as output:
        if output.reused:
            return output.reused
        chances: dict[tuple[Ranker, int], list[float]] = collections.defaultdict(list)
        picks_passed = []
        with contextlib.ExitStack() as stack:
            sandbox = functools.cache(lambda: stack.enter_context(Judge(config, config.limits)).sandbox)
            opinions = Opinions(stack.enter_context(open_cache(output.path)), sandbox, codex_d, config.precision)
            picks = stack.enter_context(atomic_text(output.path / PICKS)) if config.pick else None
            progress = stack.enter_context(Progress("ranking", len(run.sizes), "problems"))
            for group in run.by_problem():
                for ranker in rankers:
                    for k, chance in zip(ks, _chances(opinions, ranker, group, ks), strict=True):
                        chances[ranker, k].append(chance)
                if picks and config.pick:
                    index = _pick(opinions, config.pick, group, config.seed)
                    picks.write(to_line(blinded(group)[index].row))
                    picks_passed.append(float(group[index].row.get("passed", False)))
                progress.advance()
        ranking = {
            "run": run.description(),
            "rankers": {ranker: [_point(chances, ranker, k) for k in ks] for ranker in rankers},
            "pick": config.pick,
            "picks_passed": estimate(picks_passed) if config.pick and run.is_graded else None,
            "notes": notes,
        }
        write_json(output.path / RANKING, ranking)
        return output.finish(ranking)


def _chances(opinions: Opinions, ranker: Ranker, samples: Sequence[Sample], ks: Sequence[int]) -> list[float]:
    passed = [each.row["passed"] for each in samples]
    if len(set(passed)) == 1:  # any pick gives the same, so no model and no program need run
        return [float(passed[0])] * len(ks)
    if ranker == "agreement":
        answers = opinions.answers(blinded(samples))
        return [chance_by_vote(answers, passed, k) for k in ks]
    scores = _scores(opinions, ranker, samples)
    return [chance_by_score(scores, passed, k) for k in ks]


def _scores(opinions: Opinions, ranker: Ranker, samples: Sequence[Sample]) -> list[float]:
    if ranker == "oracle":
        return [float(each.row["passed"]) for each in samples]
    return opinions.scores(ranker, blinded(samples))


def _pick(opinions: Opinions, ranker: Ranker, samples: Sequence[Sample], seed: int) -> int:
    scores = _scores(opinions, ranker, samples)
    best = max(scores)
    tied = [index for index, score in enumerate(scores) if score == best]
    return random.Random(f"{seed} {samples[0].problem.task_id}").choice(tied)


def _point(chances: dict[tuple[Ranker, int], list[float]], ranker: Ranker, k: int) -> Row:
    own = chances[ranker, k]
    return {"k": k, **estimate(own), "over_random": paired_difference(chances["random", k], own)}


def _choose_rankers(run: Run, config: RankConfig, codex_d: StrPath | None) -> tuple[list[Ranker], list[str]]:
    """Those to measure, and what a reader must know about them."""
    problems = [each for each in run.problems.problems if each.task_id in run.sizes]
    with_examples = sum(map(bool, map(Examples.of, problems)))
    with_docstring = sum(bool(p.docstring) for p in problems)
    obstacles: dict[str, str] = {} if with_examples else {"agreement": "no prompt shows an example"}
    if not (codex_d and with_docstring):
        reason = "no prompt is a function with a docstring" if codex_d else "no --codex_d is given"
        obstacles |= dict.fromkeys(NEED_CODEX_D, reason)
    lacking = _lacking_logprobs(run)
    for name, key in LOGPROB_KEYS.items():
        obstacles |= {name: f"{lacking[key]:,} samples have no log-probability"} if lacking[key] else {}
    for name in [*config.rankers, *filter(None, [config.pick])]:
        require(name not in obstacles, f"Cannot rank by {name}: {obstacles.get(name)}.")
    wanted = [name for name in typing.get_args(Ranker) if name in ("random", *config.rankers) or not config.rankers]
    wanted = wanted if run.is_graded else []
    left_out = collections.defaultdict(list)
    for name in (name for name in wanted if name in obstacles):
        left_out[obstacles[name]].append(name)
    notes = [f"Left out, since {reason}: {', '.join(names)}." for reason, names in left_out.items()]
    rankers = [name for name in wanted if name not in obstacles]
    for name, count, what in (
        ("agreement", with_examples, "example"),
        ("back_translation", with_docstring, "docstring"),
    ):
        if name in [*rankers, config.pick] and count < len(problems):
            notes.append(f"In {len(problems) - count:,} prompts no {what} was found; there {name} picks at random.")
    return rankers, notes


def _lacking_logprobs(run: Run) -> collections.Counter[str]:
    lacking: collections.Counter[str] = collections.Counter()
    for sample in run.samples():
        for key in ("mean_logprob", "sum_logprob"):
            value = sample.row.get(key)
            require(
                value is None or (type(value) in (int, float) and not math.isnan(value)),
                f"{sample.place}: '{key}' must be a number or null, not {value!r:.40}.",
            )
            lacking[key] += value is None and sample.row.get("finish_reason") != "prompt_too_long"
    return lacking
