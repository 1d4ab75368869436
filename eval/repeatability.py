"""Whether passing samples, and references, pass again under other random and hash seeds."""

import collections
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from codexlab.eval.samples import read_samples
from codexlab.eval.verdicts import RunningConfig
from codexlab.problems.problem import Problem
from codexlab.verifier.replies.samples import sample_from_row
from codexlab.verifier.reruns import verify


def first_passes(verdicts: Path, problems: Sequence[Problem], most: int) -> dict[str, list[str]]:
    """Return, by task id, the first distinct completions that passed."""
    passes: dict[str, list[str]] = collections.defaultdict(list)
    for sample in read_samples(verdicts, problems):
        if sample.row["passed"]:
            known = passes[sample.problem.task_id]
            if len(known) < most and sample.row["completion"] not in known:
                known.append(sample.row["completion"])
    return dict(passes)


class Reruns:
    """Runs completions under each of `seeds`, and remembers the outcomes, so that no completion is run twice."""

    def __init__(self, config: RunningConfig, seeds: Sequence[int], are_replies: bool = False) -> None:
        self._are_replies = are_replies
        self._config = config
        self._seeds = seeds
        self._always_passes: dict[tuple[str, bytes], bool] = {}

    def repeatable(self, completions: Iterable[tuple[Problem, Sequence[str]]]) -> dict[str, list[str]]:
        """Return, by task id, those of the problem's completions that pass every time."""
        completions = list(completions)
        new_keys = []
        programs = []
        for problem, texts in completions:
            for text in texts:
                if _key(problem, text) not in self._always_passes:
                    sample = sample_from_row(problem, {"completion": text}, extract_code=self._are_replies)
                    new_keys.append(_key(problem, text))
                    programs.append((sample.problem, sample.code))

        failures = verify(programs, self._seeds, self._config, self._config.limits)
        for key, failure in zip(new_keys, failures, strict=True):
            self._always_passes[key] = not failure

        repeatable = {}
        for problem, texts in completions:
            repeatable[problem.task_id] = [text for text in texts if self._always_passes[_key(problem, text)]]
        return repeatable


def _key(problem: Problem, completion: str) -> tuple[str, bytes]:
    return problem.task_id, hashlib.sha256(completion.encode(errors="replace")).digest()
