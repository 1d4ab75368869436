"""What a test checks after a call, and so whether it could tell two outcomes apart."""

import contextlib
import dataclasses
import re
from typing import Any

from .subject import RECEIVER, Outcome
from .trials import Trial

_FLOAT = re.compile(r"-?\d+\.\d+(e[-+]\d+)?|-?\de[-+]\d+")
_MAY_BE_SPELT_OTHERWISE = re.compile(r"\{.*:|Decimal|Fraction|bytearray|frozenset|timezone")
_PROMISE_NOT_TO_CHANGE = re.compile(
    r"(?i)\bcopy of|(not|never|n't|without)( be(ing)?)? (modif|mutat|alter)"
    r"|\b(left|leav\w+ .{0,30}) (unchanged|untouched)"
)


@dataclasses.dataclass(frozen=True)
class Oracle:
    """Judges an outcome as a test would.

    Attributes:
        promised: The exceptions that the docstring promises, by name.
        watched: What a test checks besides the result, such as `items` or `self.count`.
        scope: The names with which the text of a value is evaluated.
    """

    promised: dict[str, type]
    watched: list[str]
    scope: dict[str, Any]

    def accepts(self, trial: Trial, outcome: Outcome) -> bool:
        """Return whether a test that is made from the trial would pass with this outcome."""
        if trial.raises:
            return isinstance(outcome.error, self.promised[trial.raises])
        if outcome.error:
            return False
        actual = self.answer(outcome)
        expected = self.answer(trial.outcome)
        if actual == expected or normalize(actual) == normalize(expected):
            return True
        return self._are_equal_values(trial.outcome, outcome)

    def _are_equal_values(self, expected: Outcome, actual: Outcome) -> bool:
        """Texts may differ where values do not: in a dictionary's order, or in what a test passes through `list()`."""
        is_listed = expected.template == "list({})" and actual.template == "{}"
        if not is_listed and not _MAY_BE_SPELT_OTHERWISE.search(self.answer(expected) + self.answer(actual)):
            return False
        pairs = [(expected.result, f"list({actual.result})" if is_listed else actual.result)]
        pairs += [(expected.state.get(name, ""), actual.state.get(name, "")) for name in self.watched]
        with contextlib.suppress(Exception):  # such as an object, whose text cannot be evaluated
            return all(first == second or eval(f"({first}) == ({second})", self.scope) for first, second in pairs)
        return False

    def answer(self, outcome: Outcome) -> str:
        """Return the result and the watched state as one text."""
        watched_values = [outcome.state.get(expression, "") for expression in self.watched]
        return " ".join([outcome.result, *watched_values])


def normalize(answer: str) -> str:
    """Round the floats and write truth values as numbers, so that answers that no test can tell apart are equal."""

    def round_float(match: re.Match[str]) -> str:
        number = round(float(match[0]), 12) + 0  # adding zero turns -0.0 into 0.0
        return f"{number:.8g}"

    return _FLOAT.sub(round_float, answer).replace("True", "1").replace("False", "0")


def changed_state(trials: list[Trial], prompt: str) -> list[str]:
    """Return the arguments and the attributes that some call changes, and that a test can fairly check."""
    prompt_words = {word.removeprefix("__") for word in re.findall(r"\w+", prompt)}
    changed: list[str] = []
    for trial in trials:
        if trial.raises:
            continue
        for expression, value_after in trial.outcome.state.items():
            if expression in changed or value_after == trial.state_before.get(expression):
                continue
            if not _is_unmentioned_attribute(expression, prompt_words) and not _is_cache(expression, trial):
                changed.append(expression)
    return changed


def preserved_arguments(trials: list[Trial], docstring: str) -> list[str]:
    """Return the containers among the arguments, if the docstring promises to leave them as they are."""
    if not _PROMISE_NOT_TO_CHANGE.search(docstring):
        return []
    names = []
    for trial in trials:
        names += [name for name, text in trial.state_before.items() if name in trial.arguments and text[0] in "[{"]
    return [name for name in dict.fromkeys(names) if name != RECEIVER]


def _is_unmentioned_attribute(expression: str, prompt_words: set[str]) -> bool:
    if not expression.startswith(f"{RECEIVER}."):
        return False
    attribute = expression.removeprefix(f"{RECEIVER}.")
    unmangled = attribute.rpartition("__")[2]  # `self.__size` is stored as `_Stack__size`
    return unmangled not in prompt_words


def _is_cache(expression: str, trial: Trial) -> bool:
    """A cache is the reference's own affair. It is named as one, or is private and filled by a call with a result."""
    if re.search("cache|memo", expression):
        return True
    is_private = expression.removeprefix(f"{RECEIVER}.").startswith("_")
    was_unset = trial.state_before.get(expression, "None") == "None"
    return is_private and was_unset and trial.outcome.result != "None"
