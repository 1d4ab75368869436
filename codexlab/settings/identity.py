"""Which settings identify an output."""

import dataclasses
from typing import Any, TypeVar

T = TypeVar("T")


def ignored_on_reuse(default: T) -> T:
    """A setting that says how the work is done, not what comes of it, so that changing it leaves output valid."""
    return dataclasses.field(default=default, metadata={"ignored_on_reuse": True})


def result_settings(config: Any) -> dict[str, Any]:
    """The settings that identify an output."""
    fields = (field for field in dataclasses.fields(config) if not field.metadata.get("ignored_on_reuse"))
    values = ((field.name, getattr(config, field.name)) for field in fields)
    return {name: result_settings(value) if dataclasses.is_dataclass(value) else value for name, value in values}
