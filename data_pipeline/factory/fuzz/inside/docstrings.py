"""What a docstring says of a function's inputs: which it rules out, which it leaves open, and what it raises."""

import builtins
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from .....pysource.doctests import prose

Rule = Callable[[Any], bool]
_NUMBER = r"(-?\d+(?:\.\d+)?)(?![\w.]*\w)"
_OPENING = r"[:@](?:param|arg|type)\w* (?:\S+ )?(?P<field>\S+?) ?:|[-* ]*(?P<names>[\w*`]+(?:, \w+)*)(?= ?[:(]| --? )"
_ENTRY = re.compile(rf"(?m)^(?=( *)(?P<entry>(?:{_OPENING}).*(?:\n\1 +\S.*)*))")
_GIVEN = re.compile(r"(?i)\b(?:of|given|takes|for|from|in|into|to|on) (?:an?|the|two) ((?:[\w-]+,? ?){1,4})")
_DEMANDS = r"\b(must|should|assum\w*|expect\w*|requir\w*|only|has to|have to|needs? to|valid for|defined for|where)\b"
_ASKS = r"\b(if|whether|when|unless|returns?|yields?|otherwise|raises?)\b"
_PROMISES = r"(?i)\b(rais\w+|throws?|thrown|traceback|exceptions?)\b"
_DENIES = r"(?i)\b(never|not|n't|without|instead of|rather than|no)\s+(\w+\s+)?(rais|throw|exception)"


def _each_number(holds: Callable[[float], bool]) -> Rule:
    def rule(value: Any) -> bool:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple | set):
            return all(map(rule, value))
        return holds(value) if isinstance(value, int | float) else True

    return rule


def _of_items(holds: Callable[[list[Any]], bool]) -> Rule:
    return lambda value: holds(list(value)) if hasattr(value, "__len__") else True


_TRAITS: dict[str, Rule] = {
    r"non-? ?negative|not (be )?negative|natural number|unsigned|zero or (more|greater|positive)": _each_number(
        lambda x: x >= 0
    ),
    r"(?<!non-)positive(?! or)|greater than zero|above zero": _each_number(lambda x: x > 0),
    r"non-? ?zero|not (be )?(zero|0)": _each_number(lambda x: x != 0),
    r"odd": _each_number(lambda x: x % 2 == 1),
    r"even(?= (int|num|pos)|\W*$)": _each_number(lambda x: x % 2 == 0),
    r"prime": _each_number(lambda x: 1 < x < 10**8 and all(x % n for n in range(2, math.isqrt(int(x)) + 1))),
    r"integers?|whole numbers?": _each_number(lambda x: isinstance(x, int)),
    r"non-? ?empty|not (be )?empty|at least one (item|element|value|char)\w*": _of_items(bool),
    r"sorted|ascending|increasing|non-?decreasing": _of_items(lambda items: items == sorted(items)),
    r"descending|(?<!non-)decreasing": _of_items(lambda items: items == sorted(items, reverse=True)),
    r"distinct|unique": _of_items(lambda items: len(set(map(repr, items))) == len(items)),
    r"lower-? ?case": lambda value: not isinstance(value, str) or value == value.lower(),
    r"upper-? ?case": lambda value: not isinstance(value, str) or value == value.upper(),
}
_BOUNDS = {
    r">=|at least|no less than|greater than or equal to": operator.ge,
    r"<=|at most|no more than|less than or equal to|up to": operator.le,
    r">|greater than|larger than|above": operator.gt,
    r"<|less than|smaller than|below": operator.lt,
}
_RANGE = (
    rf"(?:between|from|range|within|in|interval|,|\()\s*(?:of )?([\[(]?){_NUMBER}\s*(?:and|to|,|\.\.+|-)\s*{_NUMBER}"
)


def entry_for(name: str, docstring: str) -> str:
    """What a list of parameters says of this one, in Google's, NumPy's or Sphinx's style."""
    found = _ENTRY.finditer(prose(docstring)) if name in docstring else ()
    named = (each for each in found if name in re.findall(r"\w+", each["field"] or each["names"]))
    return " ; ".join(" ".join(each["entry"].split()) for each in named)


def rules_for(name: str, docstring: str, is_alone: bool) -> list[Rule]:
    return [rule for phrase in _phrases_about(name, docstring, is_alone) for rule in _rules_in(phrase.lower())]


def _phrases_about(name: str, docstring: str, is_alone: bool) -> Iterator[str]:
    """Those that constrain the input. "Return a sorted list" and "whether n is prime" do not."""
    yield re.split(rf"(?i){_ASKS}", entry_for(name, docstring))[0]
    word = "_IT_"  # so that the patterns are the same for every parameter
    if name != "a":
        docstring = re.sub(r"(?<![\w'])\w+", lambda found: word if found[0] == name else found[0], docstring)
    for sentence in re.split(r"(?<=[.;:])\s+|\n\s*\n", re.sub(r"[`*]", "", prose(docstring))):
        sentence = " ".join(sentence.split())
        is_named = re.search(word, sentence)
        if demand := re.search(rf"(?i){_DEMANDS}", sentence):
            for clause in re.split(r",? and (?=\w+ (?:must|should|is|has|[<>]))", sentence):
                if (is_alone or re.search(word, clause)) and not re.search(rf"(?i){_ASKS}", clause[demand.end() :]):
                    yield re.split(rf"(?i){_ASKS}", clause)[-1]
        elif stated := re.match(rf"(?i)(?:the )?{word} (?:is|are|lies|ranges) (.*)", sentence):
            yield re.split(rf"(?i){_ASKS}", stated[1])[0]
        for given in _GIVEN.finditer(sentence):
            is_output = re.match(r"(?i)(in)?to", given[0]) and "insert" not in sentence.lower()
            words = re.split(r"\b(?:and|or|that|as|is|in|into|to|with|of|by)\b", given[1])[0]
            if not is_output and (is_alone or not is_named or re.search(word, given[1])):
                yield re.sub(r"\b(integers?|unique|distinct|prime|odd|even)\b", r"\1" if is_alone else "", words)
        if re.search(rf"(?i)\b(for|with) ({_NUMBER} ?<=? ?{word}|{word} ?[<>])", sentence):
            yield sentence


def _rules_in(phrase: str) -> Iterator[Rule]:
    for pattern, rule in _TRAITS.items():
        if re.search(rf"(?<!not )(?<!or )\b({pattern})\b(?! or )", phrase):
            yield rule
    if found := re.search(_RANGE, phrase) or re.search(rf"(){_NUMBER} ?<=? ?\w+ ?<=? ?{_NUMBER}", phrase):
        low = float(found[2])
        high = float(found[3])
        is_tuple = found[1] == "(" and not re.search("range|interval", phrase)
        if low < high and not is_tuple:
            yield _each_number(lambda x: low <= x <= high)
    for pattern, compare in _BOUNDS.items():
        if found := re.search(rf"(?:{pattern}) ?{_NUMBER}( (?:items|elements|values|points|char))?", phrase):
            yield _bound(compare, float(found[1]), is_length=bool(found[2]))


def _bound(compare: Callable[[float, float], bool], limit: float, is_length: bool) -> Rule:
    return (
        _of_items(lambda items: compare(len(items), limit)) if is_length else _each_number(lambda x: compare(x, limit))
    )


def promised_errors(docstring: str, namespace: dict[str, Any]) -> dict[str, type]:
    """By name. A promise that names no class is one of `Exception`."""
    text = re.sub(rf"{_DENIES}[^.]*".removeprefix("(?i)"), "", docstring, flags=re.I)
    if not re.search(_PROMISES, text) and not re.search(r"\wError\b", text):
        return {}
    named = {word: namespace.get(word, getattr(builtins, word, None)) for word in re.findall(r"\b[A-Z]\w+", text)}
    errors = {name: kind for name, kind in named.items() if inspect.isclass(kind) and issubclass(kind, Exception)}
    errors = {name: kind for name, kind in errors.items() if not issubclass(kind, Warning)}
    is_vague = re.search(
        r"(?is)\b(rais|throw)\w+ .{0,20}\b(error|exception)|(error|exception) .{0,20}(raised|thrown)", text
    )
    return errors or ({"Exception": Exception} if is_vague else {})
