"""Which settings identify an output, and which of them differ from those that a folder has stored."""

import dataclasses
import inspect
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from codexlab.io.jsonl import Row
from codexlab.io.secrets import without_stored_secrets

T = TypeVar("T")
_IGNORED = "ignored_on_reuse"


def ignored_on_reuse(default: T) -> T:
    """A setting that says how the work is done, not what comes of it, so that changing it leaves output valid."""
    return dataclasses.field(default=default, metadata={_IGNORED: True})


def input_path(default: Any = dataclasses.MISSING) -> Any:
    """A setting that names an input. What it names is compared by content, so that it can be moved."""
    return ignored_on_reuse(default)


def result_settings(config: Any) -> Row:
    """The settings that identify an output."""
    fields = (field for field in dataclasses.fields(config) if not field.metadata.get(_IGNORED))
    return {field.name: _plain(getattr(config, field.name)) for field in fields}


def arguments_as_config(function: Callable[..., object], **values: object) -> Any:
    """For a stage whose settings are its function's own arguments."""
    parameters = inspect.signature(function).parameters
    fields = [(name, object, parameters[name].default) for name in values]
    return dataclasses.make_dataclass("Arguments", fields)(**values)


def shared_settings(config: object, cls: type) -> Row:
    """The config's values for the fields of `cls`, to make one of those from."""
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(cls)}


def with_settings(config: T, settings: Row) -> T:
    """A copy of the config with these values, by dotted key."""
    for key, value in settings.items():
        name, _, rest = key.partition(".")
        replacement = with_settings(getattr(config, name), {rest: value}) if rest else value
        config = dataclasses.replace(config, **{name: replacement})  # type: ignore[type-var]
    return config


def changed_settings(stored: Row, resolved: Row, config: Any) -> dict[str, tuple[Any, Any]]:
    """The old and the new value by dotted key.

    A setting that `stored` does not mention had its default. `resolved` holds what the unset ones came to, and to
    spell out such a value is no change.
    """
    old, new = (as_stored(each) for each in (_with_defaults(stored, config, None), result_settings(config)))
    changed = {}
    for key, (old_value, new_value) in _differences(old, new, ""):
        came_to = resolved.get(key) if old_value is None else None
        if came_to is None:
            changed[key] = (old_value, new_value)
        elif not math.isclose(came_to, new_value):
            changed[key] = (came_to, new_value)
    return changed


def as_stored(value: Any) -> Any:
    """As it is read back from a manifest."""
    return without_stored_secrets(json.loads(json.dumps(value)))


def _plain(value: Any) -> Any:
    return result_settings(value) if dataclasses.is_dataclass(value) else value


def _with_defaults(stored: Row, config: Any, default_section: Any) -> Row:
    """A section's defaults are those that its parent gives it, if it gives any."""
    filled = dict(stored)
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        default = getattr(default_section, field.name, field.default)
        if field.metadata.get(_IGNORED):
            filled.pop(field.name, None)
        elif field.name not in stored and default is not dataclasses.MISSING:
            filled[field.name] = _plain(default)
        elif dataclasses.is_dataclass(value) and isinstance(stored.get(field.name), dict):
            filled[field.name] = _with_defaults(stored[field.name], value, default)
    return filled


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, tuple[Any, Any]]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, (old, new)
