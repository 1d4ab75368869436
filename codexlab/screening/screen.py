"""The one screen that problems and examples pass on their way into a dataset, an export or a model."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from codexlab.problems.candidate import Dropped
from codexlab.problems.problem import Case, Problem
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.licenses import license_rejection
from codexlab.screening.personal import without_personal_values
from codexlab.screening.secrets import find_secrets, random_words, remove_secrets, secrets_in

T = TypeVar("T")
_TEXT_FIELDS = ("prompt", "canonical_solution", "test", "signature", "docstring", "suffix")


@dataclasses.dataclass(frozen=True)
class Screen:
    """`licenses` lists the allowed licences. If it is empty, every licence is allowed."""

    benchmarks: Benchmarks
    licenses: tuple[str, ...] = ()

    def rejection(self, problem: Problem) -> Dropped | None:
        """Return why the problem must be dropped, or None if it may stay.

        A problem that holds a secret is dropped. Where its tests can be run again, redact the problem first.
        """
        if self.licenses and license_rejection("", problem.license, self.licenses):
            return Dropped.of(problem, "license", problem.license)
        if match := self.benchmarks.match_in_problem(problem):
            return Dropped.of(problem, "benchmark", match.task_id)
        if redacted_problem(problem) != problem:
            return Dropped.of(problem, "secret", "it holds a key or a personal value")
        return None


def redacted_text(text: str) -> str:
    """Return the text without keys and personal values."""
    return _redact(secrets_in(text), text)


def redacted_problem(problem: Problem) -> Problem:
    """Return the problem without keys and personal values.

    A secret that is found in one field is removed from all, so that the prompt, solution and tests may still agree.
    """
    texts = {name: getattr(problem, name) for name in _TEXT_FIELDS if getattr(problem, name)}
    case_lists = {name: tuple(getattr(problem, name)) for name in ("cases", "examples") if getattr(problem, name)}
    secrets: set[str] = set()
    for text in texts.values():
        secrets |= secrets_in(text)
    for test_id in problem.project_tests:  # it may hold the test's parameters
        secrets |= secrets_in(test_id)
    for case in itertools.chain(*case_lists.values()):
        secrets |= secrets_in(case.input) | secrets_in(case.output)

    changes: dict[str, Any] = {name: _redact(secrets, text) for name, text in texts.items()}
    changes["project_tests"] = tuple(_redact(secrets, test_id) for test_id in problem.project_tests)
    # A contest's cases are full of numbers that only look like a person's, so only keys are removed from them.
    if secrets:
        for name, cases in case_lists.items():
            changes[name] = tuple(
                Case(remove_secrets(secrets, case.input), remove_secrets(secrets, case.output)) for case in cases
            )
    return dataclasses.replace(problem, **changes)


def redacted_drop(dropped: Dropped) -> Dropped:
    """Redact a dropped problem's detail, which may quote a program or an exception.

    The quote may be cut off in the middle of a key, so every word that looks random is removed too.
    """
    detail = remove_secrets(random_words(dropped.detail), redacted_text(dropped.detail))
    return dataclasses.replace(dropped, detail=detail)


def without_keys(values: Sequence[T]) -> list[T]:
    """Remove the keys from each value: a text, or lists and dictionaries of texts such as a conversation's messages."""
    secrets_by_value = find_secrets([whole_text(value) for value in values])
    cleaned = []
    for value, secrets in zip(values, secrets_by_value, strict=True):
        cleaned.append(_remove_nested(secrets, value) if secrets else value)
    return cleaned


def whole_text(value: object) -> str:
    """Join all the texts in nested lists and dictionaries."""
    return "\n".join(_texts_in(value))


def _redact(secrets: set[str], text: str) -> str:
    return without_personal_values(remove_secrets(secrets, text))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str):
                yield f'{name}: "{item}"'  # its name may be what shows that a tool call's argument is a key
            else:
                yield from _texts_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)


def _remove_nested(secrets: set[str], value: Any) -> Any:
    if isinstance(value, str):
        return remove_secrets(secrets, value)
    if isinstance(value, dict):
        return {name: _remove_nested(secrets, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_remove_nested(secrets, item) for item in value)
    return value
