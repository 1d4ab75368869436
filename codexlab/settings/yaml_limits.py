"""Parsing YAML within limits: a few lines of it can stand for billions of values."""

from collections.abc import Hashable
from typing import Any

import yaml

from codexlab.io.errors import brief

LONGEST_YAML = 4_000_000  # characters
_MAX_VALUES = 100_000
_MAX_DEPTH = 50
_LONGEST_NUMBER = 100


def parse_yaml(text: str, *, as_text: bool = False, allow_repeats: bool = False) -> Any:
    """Parse one YAML document. Every failure is a YAMLError.

    With `as_text`, no value becomes a number, a date or a boolean. With `allow_repeats`, a key may be set twice.
    """
    loader = _Loader(text, as_text, allow_repeats)
    try:
        return loader.get_single_data()
    finally:
        loader.dispose()


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, as_text: bool, allow_repeats: bool) -> None:
        super().__init__(text)
        self._as_text = as_text
        self._allow_repeats = allow_repeats
        self._depth = 0
        self._value_count = 0  # an alias counts for all that it stands for
        self._sizes: dict[int, int] = {}  # the number of values in each finished node, by its id

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if self._depth == _MAX_DEPTH:
            raise _error(f"it is nested deeper than the limit of {_MAX_DEPTH}", event.start_mark)
        count_before = self._value_count
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            # An alias of an unfinished node lies inside that node, which therefore has no end.
            self._value_count += self._sizes.get(id(node), _MAX_VALUES)
        else:
            self._value_count += 1
            self._sizes[id(node)] = self._value_count - count_before
        if self._value_count >= _MAX_VALUES:
            raise _error(f"with its aliases, it has more than the limit of {_MAX_VALUES:,} values", event.start_mark)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        if self._as_text:
            return node.value
        kind = node.tag.rpartition(":")[2]
        if kind in ("int", "float") and len(node.value) > _LONGEST_NUMBER:
            raise _error(f"a number is longer than the limit of {_LONGEST_NUMBER} digits", node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # as PyYAML's constructors raise them
            raise _error(
                f"{brief(node.value)} is not a valid {kind}; if it is text, quote it", node.start_mark
            ) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        if isinstance(node, yaml.MappingNode) and not self._allow_repeats:
            _require_distinct_keys(node)
        return super().construct_mapping(node, deep)


def _require_distinct_keys(mapping: yaml.MappingNode) -> None:
    """PyYAML would silently keep the last of two equal keys."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in seen:
            raise _error(f"the key {brief(key.value)} is set twice", key.start_mark)
        seen.add(key.value)
