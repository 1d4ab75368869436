"""YAML and dotted overrides into frozen dataclasses, with errors that name the key.

Training must start where only torch, transformers and accelerate are installed, which rules out a config library.
"""

import dataclasses
import math
import os
import re
import types
import typing
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml

from codexlab.io.errors import CodexlabError, first_line, require, suggest
from codexlab.io.files import StrPath
from codexlab.io.jsonl import open_text

T = TypeVar("T")
PACKAGED = Path(__file__).parent.parent / "configs"
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # PyYAML would silently keep the last of two equal keys.
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def packaged_configs(kind: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((PACKAGED / kind).glob("*.yaml"))}


def read_config(source: StrPath, kind: str) -> dict[str, Any]:
    """Read a YAML file, or the packaged config of that name."""
    path, packaged = Path(source), packaged_configs(kind)
    if not path.is_file():
        name = str(source)
        require(name in packaged, f"'{name}' is neither a file nor a packaged config. {suggest(name, packaged)}")
        path = packaged[name]
    try:
        with open_text(path) as file:
            values = yaml.load(file, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CodexlabError(f"{path}, line {line}: not valid YAML ({error.problem}).") from None
    except yaml.YAMLError as error:
        raise CodexlabError(f"{path} is not valid YAML ({first_line(error)}).") from None
    require(isinstance(values, dict), f"{path} must hold 'key: value' lines.")
    return dict(values)


def load_config(cls: type[T], source: StrPath | None, kind: str, overrides: Mapping[str, Any] | None = None) -> T:
    """Build `cls` from a config file, if there is one, and from overrides such as {"optim.learning_rate": 3e-4}."""
    values = {} if source is None else read_config(source, kind)
    for key, value in (overrides or {}).items():
        *parents, last = key.split(".")
        section = values
        for parent in parents:
            # A copy, since YAML anchors let sections share one mapping.
            section[parent] = dict(section[parent]) if isinstance(section.get(parent), dict) else {}
            section = section[parent]
        section[last] = value
    return typing.cast(T, convert(cls, values, ""))


def alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def list_type(annotation: Any) -> Any:
    """The annotation's `tuple[X, ...]`, if it allows one."""
    return next((option for option in alternatives(annotation) if typing.get_origin(option) is tuple), None)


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
        require(value in choices, f"{key} cannot be {value!r}. {suggest(str(value), choices)}")
        return value
    if typing.get_origin(wanted) is tuple:
        return tuple(convert(typing.get_args(wanted)[0], item, key) for item in _as_list(value, key))
    converted = _convert_scalar(wanted, value)
    require(converted is not None, f"{key} must be {_WORDS[wanted]}, not {value!r}.")
    return converted


def _as_list(value: Any, key: str) -> list[Any]:
    if isinstance(value, str) and re.fullmatch(r"[\d.]+(, ?[\d.]+)+", value):
        value = f"[{value}]"
    if isinstance(value, str) and value.startswith("["):
        try:
            value = yaml.load(value, yaml.BaseLoader)
        except yaml.YAMLError:
            raise CodexlabError(f"{key} must be a list such as [a, b], not {value!r}.") from None
    return list(value) if isinstance(value, list | tuple) else [value]


def _convert_scalar(wanted: type, value: Any) -> Any:
    if wanted is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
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
    require(values is None or isinstance(values, dict), f"{key} is a section of 'key: value' lines, not {values!r}.")
    prefix = f"{key}." if key else ""
    fields = {field.name: field for field in dataclasses.fields(cls)}
    annotations = typing.get_type_hints(cls)
    settings = {name: getattr(default, name, field.default) for name, field in fields.items()}
    for name, value in (values or {}).items():
        require(name in fields, f"Unknown key '{prefix}{name}'. {suggest(str(name), fields)}")
        settings[name] = convert(annotations[name], value, prefix + name, settings[name])
    for name, value in settings.items():
        require(value is not dataclasses.MISSING, f"{prefix}{name} is not set. Pass --{prefix}{name}.")
    try:
        return cls(**settings)
    except CodexlabError as error:
        # A section's own checks open with the key's name.
        raise CodexlabError(f"{prefix}{error}") from None


def incidental(default: T) -> T:
    """A setting that says how the work is done, not what comes of it, so that changing it leaves output valid."""
    return dataclasses.field(default=default, metadata={"incidental": True})


def result_settings(config: Any) -> dict[str, Any]:
    """The settings that identify an output."""
    fields = (field for field in dataclasses.fields(config) if not field.metadata.get("incidental"))
    values = ((field.name, getattr(config, field.name)) for field in fields)
    return {name: result_settings(value) if dataclasses.is_dataclass(value) else value for name, value in values}


def require_at_least(config: object, minimum: float, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or value >= minimum, f"{name} must be at least {minimum}, not {value}.")


def require_positive(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or value > 0, f"{name} must be above 0, not {value}.")


def require_fraction(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(0 <= value <= 1, f"{name} must be between 0 and 1, not {value}.")
