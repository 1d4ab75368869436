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
    """Declare a setting that says how the work is done, not what comes of it. Changing it leaves output valid."""
    return dataclasses.field(default=default, metadata={_IGNORED: True})


def input_path(default: Any = dataclasses.MISSING) -> Any:
    """Declare a setting that names an input. The input is compared by its content, so it can be moved."""
    return ignored_on_reuse(default)


def result_settings(config: Any) -> Row:
    """Return the settings that identify an output, as nested dicts."""
    settings = {}
    for field in dataclasses.fields(config):
        if not field.metadata.get(_IGNORED):
            settings[field.name] = _to_plain(getattr(config, field.name))
    return settings


def arguments_as_config(function: Callable[..., object], **values: object) -> Any:
    """Wrap `values` in a dataclass, for a stage whose settings are its function's own arguments."""
    parameters = inspect.signature(function).parameters
    fields = [(name, object, parameters[name].default) for name in values]
    return dataclasses.make_dataclass("Arguments", fields)(**values)


def shared_settings(config: object, cls: type) -> Row:
    """Return the config's values for the fields of `cls`, from which a `cls` can be built."""
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(cls)}


def with_settings(config: T, settings: Row) -> T:
    """Return a copy of the config with these values, which are given by dotted key."""
    for key, value in settings.items():
        name, _, rest = key.partition(".")
        if rest:
            value = with_settings(getattr(config, name), {rest: value})
        config = dataclasses.replace(config, **{name: value})  # type: ignore[type-var]
    return config


def changed_settings(stored: Row, resolved: Row, config: Any) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each setting that differs from `stored`, by dotted key.

    A setting that `stored` does not mention had its default. `resolved` holds the values that were worked out for the
    unset settings. To give such a value explicitly is no change.
    """
    old = as_stored(_with_defaults(stored, config, None))
    new = as_stored(result_settings(config))
    changed = {}
    for key, old_value, new_value in _differences(old, new, ""):
        if old_value is None and resolved.get(key) is not None:
            old_value = resolved[key]
            if math.isclose(old_value, new_value):
                continue
        changed[key] = (old_value, new_value)
    return changed


def as_stored(value: Any) -> Any:
    """Return the value as it would be read back from a manifest."""
    return without_stored_secrets(json.loads(json.dumps(value)))


def _to_plain(value: Any) -> Any:
    return result_settings(value) if dataclasses.is_dataclass(value) else value


def _with_defaults(stored: Row, config: Any, default_section: Any) -> Row:
    """Fill in the settings that `stored` does not mention, and drop those that are ignored on reuse.

    A section's defaults are those of `default_section`, which its parent gives it, or else those of its class.
    """
    filled = dict(stored)
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        default = getattr(default_section, field.name, field.default)
        if field.metadata.get(_IGNORED):
            filled.pop(field.name, None)
        elif field.name not in stored and default is not dataclasses.MISSING:
            filled[field.name] = _to_plain(default)
        elif dataclasses.is_dataclass(value) and isinstance(stored.get(field.name), dict):
            filled[field.name] = _with_defaults(stored[field.name], value, default)
    return filled


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted key, the old value and the new value wherever two nested dicts differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new
