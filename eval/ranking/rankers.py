"""Each ranker's opinion of a problem's samples. It is shown neither their verdicts nor the tests nor the reference."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from codexlab.eval.ranking.agreement import Examples
from codexlab.eval.verdict_cache import VerdictCache, program_key, without_verdict
from codexlab.io.files import StrPath
from codexlab.models.settings import Precision
from codexlab.problems.prompts import docstring_prompt, docstring_target
from codexlab.problems.sample import Sample
from codexlab.sandbox.pool import Sandbox

Ranker = Literal["random", "mean_logprob", "sum_logprob", "back_translation", "combined", "agreement", "oracle"]
LOGPROB_KEYS: dict[Ranker, str] = {
    "mean_logprob": "mean_logprob",
    "sum_logprob": "sum_logprob",
    "combined": "mean_logprob",
}
NEED_CODEX_D = ("back_translation", "combined")


def blinded(samples: Sequence[Sample]) -> list[Sample]:
    known = samples[0].problem
    problem = dataclasses.replace(known, test="", canonical_solution="", cases=None if known.cases is None else ())
    return [Sample(problem, each.code, without_verdict(each.row)) for each in samples]


class Opinions:
    """What takes a model or the sandbox is kept in `cache`, so that each distinct program costs once."""

    def __init__(
        self, cache: VerdictCache, sandbox: Callable[[], Sandbox], codex_d: StrPath | None, precision: Precision
    ) -> None:
        self._cache = cache
        self._sandbox = sandbox
        self._codex_d = codex_d
        self._precision = precision

    def scores(self, ranker: Ranker, samples: Sequence[Sample]) -> list[float]:
        """Higher is better. A sample that cannot be scored comes last."""
        if ranker == "random":
            return [0.0] * len(samples)
        if ranker == "agreement":
            answers = self.answers(samples)
            votes = collections.Counter(filter(None, answers))
            return [float(votes[each]) if each else 0.0 for each in answers]
        parts = []
        if ranker in LOGPROB_KEYS:
            parts.append([each.row.get(LOGPROB_KEYS[ranker]) for each in samples])
        if ranker in NEED_CODEX_D:
            parts.append(self._remembered(b"docstring", samples, self._back_translate))
        return [-math.inf if None in terms else sum(terms) for terms in zip(*parts, strict=True)]

    def answers(self, samples: Sequence[Sample]) -> list[str | None]:
        examples = Examples.of(samples[0].problem)
        if not examples:
            return [None] * len(samples)

        def run(new: Sequence[Sample]) -> Iterable[str | None]:
            sandbox = self._sandbox()
            return sandbox.map(functools.partial(examples.answer, sandbox), [each.code for each in new])

        return self._remembered(b"answer", samples, run)

    def _back_translate(self, samples: Sequence[Sample]) -> Iterable[float | None]:
        """The mean log-probability of the true docstring, given the sample as the body."""
        problem = samples[0].problem
        bodies = [each.body for each in samples]
        usable = [body for body in bodies if body.strip() and problem.docstring]
        pairs = [
            (docstring_prompt(problem.signature, body), docstring_target(problem.docstring, body)) for body in usable
        ]
        scores = dict(zip(usable, self._scorer.mean_logprobs(pairs), strict=True))
        return [scores.get(body) for body in bodies]

    @functools.cached_property
    def _scorer(self) -> Any:
        from codexlab.sampling.scoring import Scorer

        return Scorer.load(self._codex_d or "", self._precision)

    def _remembered(
        self, kind: bytes, samples: Sequence[Sample], compute: Callable[[Sequence[Sample]], Iterable[Any]]
    ) -> list[Any]:
        keys = [kind + program_key(each) for each in samples]
        known = {key: self._cache.get(key) for key in keys}
        if new := {key: each for key, each in zip(keys, samples, strict=True) if known[key] is None}:
            for key, value in zip(new, compute(list(new.values())), strict=True):
                known[key] = {"value": value}
                self._cache.put(key, {"value": value})
        return [(known[key] or {})["value"] for key in keys]
