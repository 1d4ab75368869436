"""A parameter's type, from its annotation, its docstring, its default, its use or its name."""

import builtins
import collections.abc
import contextlib
import datetime
import decimal
import fractions
import inspect
import pathlib
import re
import typing
from typing import Any

from .....pysource.doctests import prose
from .docstrings import entry_for
from .usage import ARRAY, Usage

_WORDS = {
    "int|integer|long|index": "int",
    "float|real|double|number|numeric|scalar": "float",
    "str|string|unicode|text|char|character|basestring": "str",
    "bool|boolean": "bool",
    "bytes|bytestring|bytearray": "bytes",
    r"(np\.|numpy\.)?(nd)?array([-_ ]?like)?|matrix|vector": "ndarray",
    "list|sequence|iterable|iterator|collection": "list",
    "dict|dictionary|mapping": "dict",
    "callable|function|func": "Callable",
    **{name: name for name in ("tuple", "set", "complex", "date", "timedelta")},
    "datetime": "moment",
}
_NAMES: dict[str, Any] = {
    r"(is|has|use|allow|include|ignore|keep|with)_.*|reverse|strict|verbose|flag|inclusive|normali[sz]e": bool,
    r"(.*_)?(s|text|txt|str|string|name|word|line|url|uri|path|filename|prefix|suffix|sep|char)\d?": str,
    r"(.*_)?(label|title|owner|sentence|message)\d?": str,
    r"(.*_)?(n|k|i|j|m|num|count|size|length|index|idx|year|month|day|digits|bits|width|depth)\d?|n(um)?_.*": int,
    r"(.*_)?(words|names|lines|strings|tokens|labels|parts)\d?": list[str],
    r"(.*_)?(seq|sequence|iterable|items|lst|list|values|numbers|nums|xs|arr|array|data)\d?": list[int],
    r"(.*_)?(matrix|grid|rows|board|table)\d?": list[list[int]],
    r"(.*_)?(d|dict|mapping|dictionary)\d?": dict,
    r"(.*_)?(func|fn|f|function|predicate|pred)": collections.abc.Callable,
    r"(.*_)?date\d?": datetime.date,
    r"dt\d?": datetime.datetime,
}
_NOUN = re.compile(r"\b((?:list|string|integer|number|dict\w*|tuple|set)(?: of \w+)?) [`*]*(\w+)")
_KNOWN = {"ndarray": ARRAY, "NDArray": ARRAY, "ArrayLike": ARRAY, "Path": pathlib.Path, "Decimal": decimal.Decimal}
_KNOWN |= {"Fraction": fractions.Fraction, "date": datetime.date, "timedelta": datetime.timedelta}
_KNOWN["moment"] = datetime.datetime


class Unknown:
    """Stands for a name in an annotation that the program does not define."""

    def __class_getitem__(cls, item: Any) -> type:
        return cls


class _Names(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return _KNOWN.get(name) or getattr(builtins, name, None) or getattr(typing, name, Unknown)


def evaluated(annotation: Any, namespace: dict[str, Any]) -> Any:
    """None if it says nothing."""
    for _ in range(2):  # a quoted annotation is quoted again where annotations are postponed
        annotation = getattr(annotation, "__forward_arg__", annotation)
        if isinstance(annotation, str):
            text = re.sub(
                r"\b(?:np|numpy|npt)\.(?:typing\.)?(ndarray|NDArray|ArrayLike)(\[[\w., ]*\])?", r"\1", annotation
            )
            try:
                annotation = eval(re.sub(r"\b(t|typing)\.", "", text), {}, _Names(namespace))
            except Exception:
                return Unknown
    is_blank = annotation in (inspect.Parameter.empty, Any, object) or isinstance(annotation, typing.TypeVar)
    return None if is_blank else annotation


def stated_type(name: str, docstring: str, classes: dict[str, type]) -> Any:
    entry = re.sub(r"[`~]|:(class|obj|py:\w+):|\boptional\b,?", "", entry_for(name, docstring))
    word = r"[*\w]+(?:, \w+)*"
    forms = [
        rf"[:@]type {word} ?: ([^;]*)",
        rf"[:@]param (\S+) {word} ?:",
        rf"^[-* ]*{word} ?\((.*?)\)",
        rf"{word} ?(?::|--?) (.*)",
    ]
    for found in filter(None, (re.search(form, entry) for form in forms)):
        if kind := _type_in_words(re.sub(r"(?i)^(an?|the) ", "", found[1].strip()), classes):
            return kind
    return None


def _type_in_words(text: str, classes: dict[str, type]) -> Any:
    first = re.match(r"[\w.]+([-_ ]like)?", text)
    if not first:
        return None
    word = first[0]
    if (short := word.rpartition(".")[2]) in classes:
        return classes[short]
    for pattern, kind in _WORDS.items():
        if re.fullmatch(f"({pattern})s?", word, re.I):
            inner = re.match(r" of | ?[\[(]", text[first.end() :])
            item = (
                inner
                and kind in ("list", "tuple", "set")
                and _type_in_words(text[first.end() + inner.end() :], classes)
            )
            outer = evaluated(kind, {})
            return outer[(item, ...) if outer is tuple else item] if item else outer
    return None


def likely_type(parameter: inspect.Parameter, docstring: str, usage: Usage, namespace: dict[str, Any]) -> Any:
    """None if nothing tells; `Unknown` if it is of a class that the program lacks."""
    classes = {name: each for name, each in namespace.items() if getattr(each, "__module__", "") == "solution"}
    classes = {name: each for name, each in classes.items() if inspect.isclass(each)}
    default = type(parameter.default) if parameter.default not in (parameter.empty, None) else None
    asked = (evaluated(each, namespace) for each in usage.checked)
    checked = [kind for each in asked for kind in (each if isinstance(each, tuple) else [each])]
    checked = [each for each in checked if inspect.isclass(each) and each is not Unknown]
    named = next((kind for pattern, kind in _NAMES.items() if re.fullmatch(pattern, parameter.name)), None)
    named = named or _type_in_prose(parameter.name, docstring, classes)
    # Taking a length or an item says little.
    is_sequence = usage.kind is list and not usage.attributes and named not in (int, bool, float)
    signs = [
        evaluated(parameter.annotation, namespace),
        stated_type(parameter.name, docstring, classes),
        default if default is not object and not callable(parameter.default) else None,
        typing.Union[tuple(checked)] if checked else None,  # noqa: UP007
        _class_with(usage.attributes, parameter.name, classes) if not usage.kind else None,
        *([named, usage.kind] if is_sequence else [usage.kind, named]),
    ]
    known = [each for each in signs if each and each is not Unknown]
    if not known:
        return Unknown if usage.attributes or Unknown in signs else None
    # A later sign may say what the first one's items are, or that its numbers are whole.
    closer = (each for each in known if typing.get_origin(each) is known[0] or (known[0] is float and each is int))
    return next(closer, known[0]) if known[0] is not signs[0] or known[0] in (list, tuple) else known[0]


def _type_in_prose(name: str, docstring: str, classes: dict[str, type]) -> Any:
    """As in "the list of strings `name`"."""
    before = _NOUN.finditer(prose(docstring))
    return next((_type_in_words(each[1], classes) for each in before if each[2] == name), None)


def _class_with(attributes: set[str], name: str, classes: dict[str, type]) -> type | None:
    for kind in reversed(classes.values()):
        if name == "other" or name.replace("_", "") == kind.__name__.lower():
            return kind
        with contextlib.suppress(ValueError, TypeError):
            if attributes and attributes <= {*dir(kind), *inspect.signature(kind).parameters}:
                return kind
    return None
