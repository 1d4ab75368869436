"""What a docstring says of a function: which inputs it rules out, and which exceptions it promises."""

import builtins
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from .....pysource.doctests import prose

Rule = Callable[[Any], bool]  # whether the docstring allows a value
_NUMBER = r"(-?\d+(?:\.\d+)?)(?![\w.]*\w)"


def rules_for(name: str, docstring: str, is_only_parameter: bool, code: str = "") -> list[Rule]:
    """Return the rules that the docstring sets for a parameter. An only parameter need not be named in them.

    `code` is the function's body. If it sorts, "a list of the sorted words" is what it gives, and not what it takes.
    """
    rules: list[Rule] = []
    for phrase in _phrases_about(name, docstring, is_only_parameter, code):
        rules += _rules_in(phrase.lower())
    return rules


# Finding the phrases that constrain a parameter

_SPHINX_OPENING = r"[:@](?:param|arg|type)\w* (?:\S+ )?(?P<field>\S+?) ?:"  # :param int size:
_PLAIN_OPENING = r"[-* ]*(?P<names>[\w*`]+(?:, \w+)*)(?= ?[:(]| --? )"  # width, height (int):
# An entry goes on over the lines that are indented further. Entries can be nested, so the pattern only looks ahead.
_ENTRY = re.compile(rf"(?m)^(?=( *)(?P<entry>(?:{_SPHINX_OPENING}|{_PLAIN_OPENING}).*(?:\n\1 +\S.*)*))")

_IT = "_IT_"  # replaces the parameter's name, so that the patterns are the same for every parameter
_DEMAND = re.compile(
    r"(?i)\b(must|should|assum\w*|expect\w*|requir\w*|only|has to|have to|needs? to|valid for|defined for|where)\b"
)
# What follows one of these words tells what the function does, and not what it may be given.
_BEHAVIOUR = re.compile(r"(?i)\b(if|whether|when|unless|returns?|yields?|otherwise|raises?)\b")
_SENTENCE_END = re.compile(r"(?<=[.;:])\s+|\n\s*\n")
_CLAUSE_END = re.compile(r",? and (?=\w+ (?:must|should|is|has|[<>]))")
_STATEMENT = re.compile(rf"(?i)(?:the )?{_IT} (?:is|are|lies|ranges) (.*)")
_INEQUALITY = re.compile(rf"(?i)\b(for|with) ({_NUMBER} ?<=? ?{_IT}|{_IT} ?[<>])")
_NOUN_PHRASE = re.compile(r"(?i)\b(?:of|given|takes|for|from|in|into|to|on) (?:an?|the|two) ((?:[\w-]+,? ?){1,4})")
_NOUN_PHRASE_END = re.compile(r"\b(?:and|or|that|as|is|in|into|to|with|of|by)\b")
_NARROW_WORDS = re.compile(r"\b(integers?|unique|distinct|prime|odd|even)\b")
_WORDS_BY_WORK = {
    r"\bsort(ed)?\(": r"(?i)sorted|(a|de)scending|(in|de)creasing",
    r"set\(|fromkeys|seen| not in |\{[^:{}]* for ": r"(?i)distinct|unique",
    r"\.(lower|upper|casefold)\(": r"(?i)(lower|upper)-? ?case",
}


def entry_for(name: str, docstring: str) -> str:
    """Return, on one line, what a list of parameters in Google's, NumPy's or Sphinx's style says of this one."""
    if name not in docstring:
        return ""
    entries = []
    for match in _ENTRY.finditer(prose(docstring)):
        described_names = re.findall(r"\w+", match["field"] or match["names"])
        if name in described_names:
            entries.append(" ".join(match["entry"].split()))
    return " ; ".join(entries)


def _phrases_about(name: str, docstring: str, is_only_parameter: bool, code: str) -> Iterator[str]:
    """Yield the phrases that constrain the parameter. "Return a sorted list" and "whether n is prime" do not."""
    yield _before_behaviour(entry_for(name, docstring))

    if name != "a":  # which cannot be told from the article
        docstring = re.sub(r"(?<![\w'])\w+", lambda word: _IT if word[0] == name else word[0], docstring)
    without_markup = re.sub(r"[`*]", "", prose(docstring))
    for sentence in _SENTENCE_END.split(without_markup):
        sentence = " ".join(sentence.split())
        if demand := _DEMAND.search(sentence):  # "n must be positive"
            yield from _demanding_clauses(sentence, demand.end(), is_only_parameter)
        elif statement := _STATEMENT.match(sentence):  # "n is a positive integer"
            yield _before_behaviour(statement[1])
        for phrase in _noun_phrases(sentence, is_only_parameter):  # "the factorial of a positive number"
            yield _without_own_work(phrase, code)
        if _INEQUALITY.search(sentence):  # "for 1 <= n <= 9"
            yield sentence


def _without_own_work(phrase: str, code: str) -> str:
    for work, words in _WORDS_BY_WORK.items():
        if re.search(work, code):
            phrase = re.sub(words, "", phrase)
    return phrase


def _before_behaviour(text: str) -> str:
    return str(_BEHAVIOUR.split(text)[0])


def _demanding_clauses(sentence: str, demand_end: int, is_only_parameter: bool) -> Iterator[str]:
    for clause in _CLAUSE_END.split(sentence):
        is_about_parameter = is_only_parameter or _IT in clause
        demands_behaviour = _BEHAVIOUR.search(clause[demand_end:])  # as in "it should return a sorted list"
        if is_about_parameter and not demands_behaviour:
            yield _BEHAVIOUR.split(clause)[-1]


def _noun_phrases(sentence: str, is_only_parameter: bool) -> Iterator[str]:
    for match in _NOUN_PHRASE.finditer(sentence):
        # "Convert it to a sorted list" describes the result, but "insert it into a sorted list" describes an input.
        describes_result = re.match(r"(?i)(in)?to", match[0]) and "insert" not in sentence.lower()
        is_named_elsewhere = _IT in sentence and _IT not in match[1]
        if describes_result or (is_named_elsewhere and not is_only_parameter):
            continue
        phrase = _NOUN_PHRASE_END.split(match[1])[0]
        if not is_only_parameter:  # the phrase may be about another parameter, so its strictest words do not count
            phrase = _NARROW_WORDS.sub("", phrase)
        yield phrase


# Turning a phrase into rules


def _number_rule(holds: Callable[[float], bool]) -> Rule:
    """Return a rule for a number, or for every number in a container. It allows any other value."""

    def rule(value: Any) -> bool:
        if hasattr(value, "tolist"):  # NumPy's arrays and scalars
            value = value.tolist()
        if isinstance(value, list | tuple | set):
            return all(map(rule, value))
        return holds(value) if isinstance(value, int | float) else True

    return rule


def _items_rule(holds: Callable[[list[Any]], bool]) -> Rule:
    """Return a rule for the list of a container's items. It allows any other value."""

    def rule(value: Any) -> bool:
        return holds(list(value)) if hasattr(value, "__len__") else True

    return rule


def _is_small_prime(number: float) -> bool:
    return 1 < number < 10**8 and all(number % divisor for divisor in range(2, math.isqrt(int(number)) + 1))


_NON_NEGATIVE = r"non-? ?negative|not (be )?negative|natural number|unsigned|zero or (more|greater|positive)"
_RULES_BY_WORDS: dict[str, Rule] = {
    _NON_NEGATIVE: _number_rule(lambda x: x >= 0),
    r"(?<!non-)positive(?! or)|greater than zero|above zero": _number_rule(lambda x: x > 0),
    r"non-? ?zero|not (be )?(zero|0)": _number_rule(lambda x: x != 0),
    r"odd": _number_rule(lambda x: x % 2 == 1),
    r"even(?= (int|num|pos)|\W*$)": _number_rule(lambda x: x % 2 == 0),
    r"prime": _number_rule(_is_small_prime),
    r"integers?|whole numbers?": _number_rule(lambda x: isinstance(x, int)),
    r"non-? ?empty|not (be )?empty|at least one (item|element|value|char)\w*": _items_rule(bool),
    r"sorted|ascending|increasing|non-?decreasing": _items_rule(lambda items: items == sorted(items)),
    r"descending|(?<!non-)decreasing": _items_rule(lambda items: items == sorted(items, reverse=True)),
    r"distinct|unique": _items_rule(lambda items: len(set(map(repr, items))) == len(items)),
    r"lower-? ?case": lambda value: not isinstance(value, str) or value == value.lower(),
    r"upper-? ?case": lambda value: not isinstance(value, str) or value == value.upper(),
}
_COMPARISONS_BY_WORDS = {
    r">=|at least|no less than|greater than or equal to": operator.ge,
    r"<=|at most|no more than|less than or equal to|up to": operator.le,
    r">|greater than|larger than|above": operator.gt,
    r"<|less than|smaller than|below": operator.lt,
}
_RANGE_IN_WORDS = re.compile(  # "between 1 and 12", "in [0, 1]"
    rf"(between|from|range|within|in|interval|,|\()\s*(?:of )?([\[(]?){_NUMBER}\s*(and|to|,|\.\.+|-)\s*{_NUMBER}"
)
_INSTANCES = re.compile(r"\b(such as|e\.g\.|for (example|instance)|like)\W.*?(\. |;|$)")
_RANGE_IN_SYMBOLS = re.compile(rf"{_NUMBER} ?<=? ?\w+ ?<=? ?{_NUMBER}")  # "1 <= n <= 12"


def _rules_in(phrase: str) -> Iterator[Rule]:
    for words, rule in _RULES_BY_WORDS.items():
        # Neither "not sorted" nor "sorted or empty" demands a sorted value.
        if re.search(rf"(?<!not )(?<!or )\b({words})\b(?! or )", phrase):
            yield rule
    if range_rule := _range_rule(phrase):
        yield range_rule
    for words, compare in _COMPARISONS_BY_WORDS.items():
        if match := re.search(rf"(?:{words}) ?{_NUMBER}( (?:items|elements|values|points|char))?", phrase):
            limit, unit = match.groups()
            yield _limit_rule(compare, float(limit), is_of_length=bool(unit))


def _range_rule(phrase: str) -> Rule | None:
    phrase = _INSTANCES.sub(" ", phrase)
    if match := _RANGE_IN_WORDS.search(phrase):
        opening, bracket, first, separator, second = match.groups()
        bounds = [first, second]
        # "(3, 4)" more likely names a tuple, and "1, 2 and 3" a list.
        may_be_items = separator in (",", "and") and opening != "between" and (opening in ",(" or bracket != "[")
        if may_be_items and not re.search("range|interval", phrase):
            return None
    elif match := _RANGE_IN_SYMBOLS.search(phrase):
        bounds = list(match.groups())
    else:
        return None
    low, high = map(float, bounds)
    if low >= high:
        return None
    return _number_rule(lambda x: low <= x <= high)


def _limit_rule(compare: Callable[[float, float], bool], limit: float, is_of_length: bool) -> Rule:
    if is_of_length:
        return _items_rule(lambda items: compare(len(items), limit))
    return _number_rule(lambda x: compare(x, limit))


# Promised exceptions

_DENIAL = re.compile(r"(?i)\b(never|not|n't|without|instead of|rather than|no)\s+(\w+\s+)?(rais|throw|exception)[^.]*")
_PROMISE = re.compile(r"(?i)\b(rais\w+|throws?|thrown|traceback|exceptions?)\b")
_ERROR_NAME = re.compile(r"\wError\b")
_VAGUE_PROMISE = re.compile(
    r"(?is)\b(rais|throw)\w+ .{0,20}\b(error|exception)|(error|exception) .{0,20}(raised|thrown)"
)


def promised_errors(docstring: str, namespace: dict[str, Any]) -> dict[str, type]:
    """Return the exceptions that the docstring promises, by name. A promise that names no class is of `Exception`."""
    text = _DENIAL.sub("", docstring)
    if not _PROMISE.search(text) and not _ERROR_NAME.search(text):
        return {}

    errors: dict[str, type] = {}
    for name in re.findall(r"\b[A-Z]\w+", text):
        value = namespace.get(name, getattr(builtins, name, None))
        if inspect.isclass(value) and issubclass(value, Exception) and not issubclass(value, Warning):
            errors[name] = value
    if not errors and _VAGUE_PROMISE.search(text):
        return {"Exception": Exception}
    return errors
