"""Values from YAML or a command line, checked against their annotations."""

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
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def list_type(annotation: Any) -> Any:
    """The annotation's `tuple[X, ...]`, if it allows one."""
    return next((option for option in alternatives(annotation) if typing.get_origin(option) is tuple), None)


def dotted_keys(cls: type) -> Iterator[str]:
    for name, annotation in typing.get_type_hints(cls).items():
        yield name
        wanted = alternatives(annotation)[0]
        if isinstance(wanted, type) and dataclasses.is_dataclass(wanted):
            yield from (f"{name}.{key}" for key in dotted_keys(wanted))


def convert(annotation: Any, value: Any, key: str, default: Any = None) -> Any:
    """Check `value` against its annotation. Text is accepted for any type, as a command line gives nothing else."""
    options = alternatives(annotation)
    if type(None) in options and (value is None or value == "null"):
        return None
    wanted = options[0]
    if (listed := list_type(annotation)) and listed is not wanted:  # one value or several
        items = convert(listed, value, key)
        return items[0] if len(items) == 1 else items
    if isinstance(wanted, type) and dataclasses.is_dataclass(wanted):
        return _convert_section(wanted, value, key, default)
    if typing.get_origin(wanted) is Literal:
        choices = typing.get_args(wanted)
        require(
            value in choices,
            f"{key} cannot be {brief(value)}. {suggest(value if isinstance(value, str) else '', choices)}",
        )
        return value
    if typing.get_origin(wanted) is tuple:
        return tuple(convert(typing.get_args(wanted)[0], item, key) for item in as_list(value, key))
    if typing.get_origin(wanted) is dict:
        return _as_mapping(value, key)
    converted = _convert_scalar(wanted, value)
    require(converted is not None, f"{key} must be {_WORDS[wanted]}, not {brief(value)}.")
    return converted


def as_list(value: Any, key: str) -> list[Any]:
    if isinstance(value, str) and re.fullmatch(f"{NUMBER}(, ?{NUMBER})+", value):
        value = f"[{value}]"
    if isinstance(value, str) and value.startswith("["):
        try:
            value = parse_yaml(value, as_text=True)
        except yaml.YAMLError:
            raise CodexlabError(f"{key} must be a list such as [a, b], not {brief(value)}.") from None
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_mapping(value: Any, key: str) -> dict[str, Any]:
    refusal = CodexlabError(f"{key} must be a mapping such as '{{name: false}}', not {brief(value)}.")
    try:
        mapping = parse_yaml(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise refusal from None
    if not isinstance(mapping, dict):
        raise refusal
    return {str(name): item for name, item in mapping.items()}


def _convert_scalar(wanted: type, value: Any) -> Any:
    if wanted is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if isinstance(value, list | tuple | dict | set):
        return None
    if wanted is bool:
        return {"true": True, "false": False}.get(str(value).lower())
    if type(value) is wanted is int:
        return value
    try:
        number = float(str(value))  # YAML reads 3e-4 as text
    except ValueError:
        return None
    if not math.isfinite(number) or (wanted is int and not number.is_integer()):
        return None
    return wanted(number)


def _convert_section(cls: type, values: Any, key: str, default: Any) -> Any:
    """Keys that are not given keep their value in `default`, the section that the parent would have had."""
    if isinstance(values, cls):
        return values
    require(
        values is None or isinstance(values, dict), f"{key} is a section of 'key: value' lines, not {brief(values)}."
    )
    prefix = f"{key}." if key else ""
    fields = {field.name: field for field in dataclasses.fields(cls)}
    annotations = typing.get_type_hints(cls)
    settings = {name: getattr(default, name, field.default) for name, field in fields.items()}
    for name, value in (values or {}).items():
        if name not in fields:
            raise UnknownKey(f"{prefix}{name}")
        settings[name] = convert(annotations[name], value, prefix + name, settings[name])
    for name, value in settings.items():
        require(value is not dataclasses.MISSING, f"{prefix}{name} is not set. Pass --{prefix}{name}.")
    try:
        return cls(**settings)
    except CodexlabError as error:
        # A section's own checks open with the key's name.
        raise CodexlabError(f"{prefix}{error}") from None
