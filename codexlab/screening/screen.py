"""The one screen that problems and examples pass on their way into a dataset, an export or a model."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from codexlab.problems.candidate import Dropped
from codexlab.problems.problem import Case, Problem
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.licenses import license_rejection
from codexlab.screening.personal import without_personal_values
from codexlab.screening.secrets import find_secrets, random_words, secrets_in, without

T = TypeVar("T")
_TEXTS = ("prompt", "canonical_solution", "test", "signature", "docstring", "suffix")


@dataclasses.dataclass(frozen=True)
class Screen:
    """`licenses` lists those that are allowed. If it is empty, all are."""

    benchmarks: Benchmarks
    licenses: tuple[str, ...] = ()

    def rejection(self, problem: Problem) -> Dropped | None:
        """A problem that holds a secret is dropped. Where its tests can be run again, redact it first."""
        if self.licenses and license_rejection("", problem.license, self.licenses):
            return Dropped.of(problem, "license", problem.license)
        if match := self.benchmarks.held_by_problem(problem):
            return Dropped.of(problem, "benchmark", match.task_id)
        if redacted_problem(problem) != problem:
            return Dropped.of(problem, "secret", "it holds a key or a personal value")
        return None


def redacted_text(text: str) -> str:
    """Without keys and personal values."""
    return without_personal_values(without(secrets_in(text), text))


def redacted_problem(problem: Problem) -> Problem:
    """The same secret leaves its prompt, its solution and its tests, so that they may still agree."""
    texts = {name: text for name in _TEXTS if (text := getattr(problem, name))}
    cases = {name: tuple(held) for name in ("cases", "examples") if (held := getattr(problem, name))}
    in_cases = (text for held in cases.values() for case in held for text in (case.input, case.output))
    secrets = {secret for text in [*texts.values(), *in_cases] for secret in secrets_in(text)}
    changes: dict[str, Any] = {name: without_personal_values(without(secrets, text)) for name, text in texts.items()}
    # A contest's cases are full of numbers that only look like a person's, so they lose their keys alone.
    for name, held in cases.items() if secrets else ():
        changes[name] = tuple(Case(without(secrets, case.input), without(secrets, case.output)) for case in held)
    return dataclasses.replace(problem, **changes)


def redacted_drop(dropped: Dropped) -> Dropped:
    """Its detail may quote a program or an exception, and be cut off in the middle of a key."""
    return dataclasses.replace(dropped, detail=without(random_words(dropped.detail), redacted_text(dropped.detail)))


def without_keys(values: Sequence[T]) -> list[T]:
    """Each is a text, or lists and dictionaries of texts, such as a conversation's messages."""
    found = find_secrets([whole_text(value) for value in values])
    return [_without(secrets, value) if secrets else value for value, secrets in zip(values, found, strict=True)]


def whole_text(value: object) -> str:
    return "\n".join(_texts_in(value))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            # With its name, by which a tool call's argument may be known for a key.
            yield from [f'{key}: "{item}"'] if isinstance(item, str) else _texts_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)


def _without(secrets: set[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(secrets, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_without(secrets, item) for item in value)
    return without(secrets, value) if isinstance(value, str) else value
