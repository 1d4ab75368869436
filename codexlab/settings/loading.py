"""YAML and dotted overrides into frozen dataclasses, with errors that name the key.

Training must start where only torch, transformers and accelerate are installed, which rules out a config library.
"""

import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from codexlab.io.errors import CodexlabError, first_line, require, suggest
from codexlab.io.files import StrPath
from codexlab.io.text import read_limited
from codexlab.settings.conversion import convert, dotted_keys
from codexlab.settings.suggestions import UnknownKey, likeliest_key, names_in_section
from codexlab.settings.yaml_limits import LONGEST_YAML, parse_yaml

T = TypeVar("T")
PACKAGED = Path(__file__).parent.parent / "configs"


def packaged_configs(kind: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((PACKAGED / kind).glob("*.yaml"))}


def read_config(source: StrPath, kind: str) -> dict[str, Any]:
    """Read a YAML file, or the packaged config of that name."""
    path = Path(source)
    packaged = packaged_configs(kind)
    if not path.is_file():
        name = str(source)
        require(name in packaged, f"'{name}' is neither a file nor a packaged config. {suggest(name, packaged)}")
        path = packaged[name]
    try:
        values = parse_yaml(read_limited(path, LONGEST_YAML))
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
        _set_dotted_key(values, key, value)
    try:
        return typing.cast(T, convert(cls, values, ""))
    except UnknownKey as unknown:
        advice = _advice_for_unknown_key(unknown.key, list(dotted_keys(cls)))
        raise CodexlabError(f"{unknown} {advice}") from None


def _set_dotted_key(values: dict[str, Any], key: str, value: Any) -> None:
    *parents, name = key.split(".")
    section = values
    for parent in parents:
        child = section.get(parent)
        # A copy, since YAML anchors let sections share one mapping.
        section[parent] = dict(child) if isinstance(child, dict) else {}
        section = section[parent]
    section[name] = value


def _advice_for_unknown_key(key: str, keys: list[str]) -> str:
    meant = likeliest_key(key, [*keys, "out"])
    if meant == "out":
        return "Give the output folder as --out."
    if meant == key:  # the key exists, but the YAML file spells it with dots
        nested = key.replace(".", ": {") + ": ..." + "}" * key.count(".")
        return f"Write it as a section: {nested}"
    if meant:
        return f"Did you mean '{meant}'?"
    siblings = names_in_section(key.rpartition(".")[0], keys)
    return f"Choose from: {', '.join(sorted(siblings))}."
