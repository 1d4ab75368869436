"""A parameter's likely type, from its annotation, its docstring, its default, its use or its name."""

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
from .subject import Subject
from .usage import ARRAY, Usage

# From a docstring's word for a type to an annotation.
_ANNOTATIONS_BY_WORD = {
    "int|integer|long|index": "int",
    "float|real|double|number|numeric|scalar": "float",
    "str|string|unicode|text|char|character|basestring": "str",
    "bool|boolean": "bool",
    "bytes|bytestring|bytearray": "bytes",
    r"(np\.|numpy\.)?(nd)?array([-_ ]?like)?|matrix|vector": "ndarray",
    "list|sequence|iterable|iterator|collection": "list",
    "dict|dictionary|mapping": "dict",
    "callable|function|func": "Callable",
    "tuple": "tuple",
    "set": "set",
    "complex": "complex",
    "date": "date",
    "timedelta": "timedelta",
    "datetime": "moment",  # in an annotation, `datetime` may be the module
}
_TYPES_BY_PARAMETER_NAME: dict[str, Any] = {
    r"(is|has|use|allow|include|ignore|keep|with)_.*|reverse|strict|verbose|flag|inclusive|normali[sz]e": bool,
    r"(.*_)?(s|text|txt|str|string|name|word|line|url|uri|path|filename|prefix|suffix|sep|char)\d?": str,
    r"(.*_)?(label|title|owner|sentence|message)\d?": str,
    r"(.*_)?(n|k|i|j|m|num|count|size|length|index|idx|year|month|day|digits|bits|width|depth)\d?|n(um)?_.*": int,
    r"(.*_)?(words|names|lines|strings|tokens|labels|parts)\d?": list[str],
    r"(.*_)?(seq|sequence|iterable|items|lst|list|values|numbers|nums|xs|arr|array|data)\d?": list[int],
    r"(.*_)?(matrix|grid|rows|board|table)\d?": list[list[int]],
    r"(.*_)?(d|dict|mapping|dictionary)\d?": dict,
    r"(.*_)?(func|fn|f|function|predicate|pred)|key_?(func|fn)": collections.abc.Callable,
    r"(.*_)?date\d?": datetime.date,
    r"dt\d?": datetime.datetime,
}
# An annotation may use these names even though the program does not import them.
_WELL_KNOWN_TYPES = {
    "ndarray": ARRAY,
    "NDArray": ARRAY,
    "ArrayLike": ARRAY,
    "Path": pathlib.Path,
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
    "date": datetime.date,
    "timedelta": datetime.timedelta,
    "moment": datetime.datetime,
}
_NUMPY_ARRAY = re.compile(r"\b(?:np|numpy|npt)\.(?:typing\.)?(ndarray|NDArray|ArrayLike)(\[[\w., ]*\])?")
_TYPING_PREFIX = re.compile(r"\b(t|typing|collections\.abc|decimal|fractions)\.")
_MARKUP = re.compile(r"[`~]|:(class|obj|py:\w+):|\boptional\b,?")
_NAMES = r"[*\w]+(?:, \w+)*"
# Where a parameter's entry in a docstring gives its type.
_TYPE_IN_ENTRY = [
    re.compile(rf"[:@]type {_NAMES} ?: ([^;]*)"),  # :type size: int
    re.compile(rf"[:@]param (\S+) {_NAMES} ?:"),  # :param int size:
    re.compile(rf"^[-* ]*{_NAMES} ?\((.*?)\)"),  # size (int)
    re.compile(rf"{_NAMES} ?(?::|--?) (.*)"),  # size : int
]
_TYPE_BEFORE_NAME = re.compile(r"\b((?:list|string|integer|number|dict\w*|tuple|set)(?: of \w+)?) [`*]*(\w+)")

Classes = dict[str, type]  # the program's own, by name


class Unknown:
    """Stands for a name in an annotation that the program does not define."""

    def __class_getitem__(cls, item: Any) -> type:
        return cls


def likely_type(parameter: inspect.Parameter, docstring: str, usage: Usage, subject: Subject) -> Any:
    """Return a type hint. It is None if nothing tells the type, and `Unknown` for a class that the program lacks."""
    namespace = subject.namespace
    classes = {name: value for name, value in subject.classes.items() if inspect.isclass(value)}

    # Gather the evidence, with the most reliable first.
    annotated = resolve_annotation(parameter.annotation, namespace)
    evidence = [
        annotated,
        _type_from_entry(parameter.name, docstring, classes),
        _type_from_default(parameter),
        _type_from_isinstance(usage, namespace),
    ]
    by_use = usage.likely_type
    by_name = type_from_name(parameter.name) or _type_from_prose(parameter.name, docstring, classes)
    if not by_use:
        evidence += [_class_that_fits(parameter.name, usage.attributes, classes), by_name]
    elif by_use is list and not usage.attributes and by_name not in (int, bool, float):
        evidence += [by_name, by_use]  # taking a length or an item says little
    else:
        evidence += [by_use, by_name]

    hints = [hint for hint in evidence if hint and hint is not Unknown]
    if not hints:
        return Unknown if usage.attributes or Unknown in evidence else None
    best = hints[0]
    if best is annotated and best not in (list, tuple):
        return best
    # Weaker evidence may add what the items are, or that the number is whole.
    for hint in hints:
        if typing.get_origin(hint) is best or (best is float and hint is int):
            return hint
    return best


def resolve_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Return the annotation as a type hint, evaluated if it is a string, or None if it allows any type."""
    for _ in range(2):  # a quoted annotation is quoted again where annotations are postponed
        annotation = getattr(annotation, "__forward_arg__", annotation)
        if isinstance(annotation, str):
            source = _TYPING_PREFIX.sub("", _NUMPY_ARRAY.sub(r"\1", annotation))
            if "datetime" not in namespace:  # it may be imported only for type checkers
                source = re.sub(r"\bdatetime\b", "moment", re.sub(r"\b(datetime|dt)\.", "", source))
            try:
                annotation = eval(source, {}, _AnnotationNames(namespace))
            except Exception:
                return Unknown
    if annotation in (inspect.Parameter.empty, Any, object) or isinstance(annotation, typing.TypeVar):
        return None
    return annotation


class _AnnotationNames(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return _WELL_KNOWN_TYPES.get(name) or getattr(builtins, name, None) or getattr(typing, name, Unknown)


def _type_from_entry(name: str, docstring: str, classes: Classes) -> Any:
    """Return the type that the docstring's list of parameters gives."""
    entry = _MARKUP.sub("", entry_for(name, docstring))
    for form in _TYPE_IN_ENTRY:
        if match := form.search(entry):
            words = re.sub(r"(?i)^(an?|the) ", "", match[1].strip())
            if hint := _type_from_words(words, classes):
                return hint
    return None


def _type_from_prose(name: str, docstring: str, classes: Classes) -> Any:
    """Return the type that stands before the name in a sentence, as in "the list of strings `name`"."""
    for words, following_name in _TYPE_BEFORE_NAME.findall(prose(docstring)):
        if following_name == name:
            return _type_from_words(words, classes)
    return None


def _type_from_words(text: str, classes: Classes) -> Any:
    """Return the type that a text such as "list of integers" starts with, or None."""
    match = re.match(r"[\w.]+([-_ ]like)?", text)
    if not match:
        return None
    word = match[0]
    class_name = word.rpartition(".")[2]
    if class_name in classes:
        return classes[class_name]
    hint = _type_from_word(word)

    # A container may go on with the type of its items.
    rest = text[match.end() :]
    opening = re.match(r" of | ?[\[(]", rest)
    if opening and hint in (list, tuple, set):
        item = _type_from_words(rest[opening.end() :], classes)
        if item:
            return hint[item, ...] if hint is tuple else hint[item]
    return hint


def _type_from_word(word: str) -> Any:
    for pattern, annotation in _ANNOTATIONS_BY_WORD.items():
        if re.fullmatch(f"({pattern})s?", word, re.IGNORECASE):
            return resolve_annotation(annotation, {})
    return None


def _type_from_default(parameter: inspect.Parameter) -> type | None:
    default = parameter.default
    is_sentinel = type(default) is object
    if default is parameter.empty or default is None or is_sentinel or callable(default):
        return None
    return ARRAY if type(default).__name__ == "ndarray" else type(default)


def _type_from_isinstance(usage: Usage, namespace: dict[str, Any]) -> Any:
    """Return the union of the classes that the code tests the parameter for, or None."""
    candidates: list[Any] = []
    for source in usage.checked_types:
        resolved = resolve_annotation(source, namespace)
        candidates += resolved if isinstance(resolved, tuple) else [resolved]
    classes = tuple(candidate for candidate in candidates if inspect.isclass(candidate) and candidate is not Unknown)
    return typing.Union[classes] if classes else None  # noqa: UP007


def type_from_name(name: str) -> Any:
    for pattern, hint in _TYPES_BY_PARAMETER_NAME.items():
        if re.fullmatch(pattern, name):
            return hint
    return None


def _class_that_fits(name: str, attributes: set[str], classes: Classes) -> type | None:
    """Return the last class that the parameter is named after, or that has all the attributes that are read from it."""
    for own_class in reversed(classes.values()):
        if name == "other" or name.replace("_", "") == own_class.__name__.lower():
            return own_class
        # A constructor's parameters stand in for the instance's attributes.
        with contextlib.suppress(ValueError, TypeError):
            if attributes and attributes <= {*dir(own_class), *inspect.signature(own_class).parameters}:
                return own_class
    return None
