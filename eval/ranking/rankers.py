"""How each ranker scores a problem's samples. A ranker sees neither their verdicts, the tests nor the reference."""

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
# The column of a sample that each ranker reads.
LOGPROB_KEYS: dict[Ranker, str] = {
    "mean_logprob": "mean_logprob",
    "sum_logprob": "sum_logprob",
    "combined": "mean_logprob",
}
NEED_CODEX_D = ("back_translation", "combined")


def hide_answers(samples: Sequence[Sample]) -> list[Sample]:
    """Return one problem's samples without their verdicts, and without the problem's tests and reference."""
    problem = dataclasses.replace(samples[0].problem, test="", project_tests=(), canonical_solution="")
    if problem.cases is not None:
        problem = dataclasses.replace(problem, cases=())
    return [Sample(problem, sample.code, without_verdict(sample.row)) for sample in samples]


class Rankers:
    """Scores samples. Results that need a model or the sandbox are cached, so that each distinct program costs once."""

    def __init__(
        self, cache: VerdictCache, get_sandbox: Callable[[], Sandbox], codex_d: StrPath | None, precision: Precision
    ) -> None:
        self._cache = cache
        self._get_sandbox = get_sandbox
        self._codex_d = codex_d
        self._precision = precision

    def scores(self, ranker: Ranker, samples: Sequence[Sample]) -> list[float]:
        """Return each sample's score. Higher is better, and a sample that cannot be scored comes last."""
        if ranker == "random":
            return [0.0] * len(samples)
        if ranker == "agreement":
            answers = self.answers(samples)
            votes = collections.Counter(answers)
            votes[None] = 0  # having no answer is not agreement
            return [float(votes[answer]) for answer in answers]

        # The other rankers use one log-probability, or the sum of two.
        columns = []
        if ranker in LOGPROB_KEYS:
            columns.append([sample.row.get(LOGPROB_KEYS[ranker]) for sample in samples])
        if ranker in NEED_CODEX_D:
            columns.append(self._cached(b"docstring", samples, self._back_translate))
        return [-math.inf if None in logprobs else sum(logprobs) for logprobs in zip(*columns, strict=True)]

    def answers(self, samples: Sequence[Sample]) -> list[str | None]:
        """Return a digest of each sample's outputs on the prompt's examples, or None where it has no answer."""
        examples = Examples.of(samples[0].problem)
        if not examples:
            return [None] * len(samples)

        def run_examples(uncached: Sequence[Sample]) -> Iterable[str | None]:
            sandbox = self._get_sandbox()
            return sandbox.map(functools.partial(examples.answer, sandbox), [sample.code for sample in uncached])

        return self._cached(b"answer", samples, run_examples)

    def _back_translate(self, samples: Sequence[Sample]) -> Iterable[float | None]:
        """Return Codex-D's mean log-probability of the true docstring, given each sample as the body."""
        problem = samples[0].problem
        bodies = [sample.body for sample in samples]
        scorable = [body for body in bodies if body.strip() and problem.docstring]
        pairs = [
            (docstring_prompt(problem.signature, body), docstring_target(problem.docstring, body)) for body in scorable
        ]
        logprob_by_body = dict(zip(scorable, self._scorer.mean_logprobs(pairs), strict=True))
        return [logprob_by_body.get(body) for body in bodies]

    @functools.cached_property
    def _scorer(self) -> Any:
        from codexlab.sampling.scoring import Scorer

        return Scorer.load(self._codex_d or "", self._precision)

    def _cached(
        self, kind: bytes, samples: Sequence[Sample], compute: Callable[[Sequence[Sample]], Iterable[Any]]
    ) -> list[Any]:
        """Return a value for each sample. `compute` gets only the distinct programs that the cache has no value for."""
        keys = [kind + program_key(sample) for sample in samples]
        values = {}
        uncached = {}
        for key, sample in zip(keys, samples, strict=True):
            stored = self._cache.get(key)
            if stored is None:
                uncached[key] = sample
            else:
                values[key] = stored["value"]
        if uncached:
            for key, value in zip(uncached, compute(list(uncached.values())), strict=True):
                values[key] = value
                self._cache.put(key, {"value": value})
        return [values[key] for key in keys]
