"""Converting values from YAML or a command line to the types that their annotations state."""

import dataclasses
import math
import os
import re
import types
import typing
from collections.abc import Iterator
from typing import Any, Literal

import yaml

from codexlab.io.errors import CodexlabError, brief, require, suggest
from codexlab.settings.suggestions import UnknownKey
from codexlab.settings.yaml_limits import parse_yaml

NUMBER = r"[\d._]+([eE][+-]?\d+)?"  # as an item of a list
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def union_members(annotation: Any) -> tuple[Any, ...]:
    """Return (X, None) for `X | None`, and (X,) for a plain X."""
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        return typing.get_args(annotation)
    return (annotation,)


def main_type(annotation: Any) -> Any:
    """Return the first type that an annotation allows, such as X for `X | None`."""
    return union_members(annotation)[0]


def is_optional(annotation: Any) -> bool:
    return type(None) in union_members(annotation)


def is_section(annotation: Any) -> bool:
    """Return whether the annotation stands for a nested config."""
    cls = main_type(annotation)
    return isinstance(cls, type) and dataclasses.is_dataclass(cls)


def list_type(annotation: Any) -> Any:
    """Return the `tuple[X, ...]` that an annotation allows, or None."""
    for member in union_members(annotation):
        if typing.get_origin(member) is tuple:
            return member
    return None


def dotted_keys(cls: type) -> Iterator[str]:
    """Yield every key of a config class, such as "optim" and "optim.learning_rate"."""
    for name, annotation in typing.get_type_hints(cls).items():
        yield name
        if is_section(annotation):
            for key in dotted_keys(main_type(annotation)):
                yield f"{name}.{key}"


def convert(annotation: Any, value: Any, key: str, default: Any = None) -> Any:
    """Return `value` as the annotated type, or raise an error that names `key`.

    Text is accepted for any type, since a command line gives nothing else.
    """
    if is_optional(annotation) and (value is None or value == "null"):
        return None
    wanted = main_type(annotation)
    origin = typing.get_origin(wanted)
    if origin is tuple:
        item_type = typing.get_args(wanted)[0]
        return tuple(convert(item_type, item, key) for item in as_list(value, key))
    if several := list_type(annotation):  # `X | tuple[X, ...]` takes one value or several
        items = convert(several, value, key)
        return items[0] if len(items) == 1 else items
    if is_section(annotation):
        return _convert_section(wanted, value, key, default)
    if origin is Literal:
        return _convert_choice(typing.get_args(wanted), value, key)
    if origin is dict:
        return _convert_mapping(value, key)
    converted = _convert_scalar(wanted, value)
    require(converted is not None, f"{key} must be {_TYPE_DESCRIPTIONS[wanted]}, not {brief(value)}.")
    return converted


def as_list(value: Any, key: str) -> list[Any]:
    """Accept a list, a single value, or text such as "1,10" or "[a, b]"."""
    if isinstance(value, str) and re.fullmatch(f"{NUMBER}(, ?{NUMBER})+", value):
        value = f"[{value}]"
    if isinstance(value, str) and value.startswith("["):
        try:
            value = parse_yaml(value, as_text=True)
        except yaml.YAMLError:
            raise CodexlabError(f"{key} must be a list such as [a, b], not {brief(value)}.") from None
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def _convert_choice(choices: tuple[Any, ...], value: Any, key: str) -> Any:
    if value in choices:
        return value
    word = value if isinstance(value, str) else ""
    raise CodexlabError(f"{key} cannot be {brief(value)}. {suggest(word, choices)}")


def _convert_mapping(value: Any, key: str) -> dict[str, Any]:
    mapping = value
    if isinstance(value, str):
        try:
            mapping = parse_yaml(value)
        except yaml.YAMLError:
            mapping = None
    require(isinstance(mapping, dict), f"{key} must be a mapping such as '{{name: false}}', not {brief(value)}.")
    return {str(name): item for name, item in mapping.items()}


def _convert_scalar(wanted: type, value: Any) -> Any:
    """Return None if the value does not fit the type."""
    if wanted is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if isinstance(value, list | tuple | dict | set):
        return None
    if wanted is bool:
        return {"true": True, "false": False}.get(str(value).lower())
    if wanted is int and type(value) is int:  # a float would round a large integer
        return value
    try:
        number = float(str(value))  # YAML reads 3e-4 as text
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    if wanted is int and not number.is_integer():
        return None
    return wanted(number)


def _convert_section(cls: type, values: Any, key: str, default: Any) -> Any:
    """Build a config. A key that is not given keeps its value in `default`, the parent's default for this section."""
    if isinstance(values, cls):
        return values
    if values is None:
        values = {}
    require(isinstance(values, dict), f"{key} is a section of 'key: value' lines, not {brief(values)}.")
    prefix = f"{key}." if key else ""
    annotations = typing.get_type_hints(cls)

    settings = {field.name: getattr(default, field.name, field.default) for field in dataclasses.fields(cls)}
    for name, value in values.items():
        if name not in settings:
            raise UnknownKey(f"{prefix}{name}")
        settings[name] = convert(annotations[name], value, prefix + name, settings[name])
    for name, value in settings.items():
        require(value is not dataclasses.MISSING, f"{prefix}{name} is not set. Pass --{prefix}{name}.")

    try:
        return cls(**settings)
    except CodexlabError as error:
        # The messages of a section's own checks start with the key's name.
        raise CodexlabError(f"{prefix}{error}") from None
