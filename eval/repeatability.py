"""Whether passing samples, and references, pass again under other random and hash seeds."""

import collections
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from codexlab.eval.samples import read_samples
from codexlab.eval.verdicts import RunningConfig
from codexlab.problems.problem import Problem
from codexlab.verifier.replies.samples import sample_of
from codexlab.verifier.reruns import verify


def first_passes(verdicts: Path, problems: Sequence[Problem], most: int) -> dict[str, list[str]]:
    """By task id, its first distinct completions that passed."""
    passes: dict[str, list[str]] = collections.defaultdict(list)
    for sample in read_samples(verdicts, problems):
        if sample.row["passed"]:
            known = passes[sample.problem.task_id]
            if len(known) < most and sample.row["completion"] not in known:
                known.append(sample.row["completion"])
    return dict(passes)


class Reruns:
    def __init__(self, config: RunningConfig, seeds: Sequence[int], are_replies: bool = False) -> None:
        self._are_replies = are_replies
        self._config = config
        self._seeds = seeds
        self._holds: dict[tuple[str, bytes], bool] = {}

    def repeatable(self, completions: Iterable[tuple[Problem, Sequence[str]]]) -> dict[str, list[str]]:
        """By task id, those of its completions that pass every time. None is run twice."""

        def key(problem: Problem, text: str) -> tuple[str, bytes]:
            return problem.task_id, hashlib.sha256(text.encode(errors="replace")).digest()

        given = list(completions)
        new = [(problem, text) for problem, texts in given for text in texts if key(problem, text) not in self._holds]
        samples = (sample_of(problem, {"completion": text}, extract_code=self._are_replies) for problem, text in new)
        programs = [(sample.problem, sample.code) for sample in samples]
        failures = verify(programs, self._seeds, self._config, self._config.limits)
        self._holds |= {key(*each): not failure for each, failure in zip(new, failures, strict=True)}
        return {
            problem.task_id: [text for text in texts if self._holds[key(problem, text)]] for problem, texts in given
        }
