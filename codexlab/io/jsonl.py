"""JSON Lines, or one JSON array, as people really save it: compressed or not, in any line ending, with a BOM or not."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.io.json_limits import LONGEST_ROW, PastLimit, parse_json, parse_json_start
from codexlab.io.text import open_text

Row = dict[str, Any]
READ_AT_ONCE = 2**16
_KEYED_ROWS = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{')
_AFTER_ITEM = re.compile(r"\s*([,\]])")


def read_jsonl(path: Path) -> Iterator[tuple[str, Row]]:
    """Yield each object with its place ("FILE, line N") for error messages."""
    return ((place, as_object(value, place)) for place, value in read_values(path))


def as_object(value: Any, place: str) -> Row:
    if not isinstance(value, dict):
        raise CodexlabError(f"{place}: found a JSON {type(value).__name__} where an object belongs.")
    return value


def read_values(path: Path) -> Iterator[tuple[str, Any]]:
    """Stream the lines of a JSON Lines file, or the items of a file that is one JSON array."""
    with open_text(path) as file:
        is_array = file.read(READ_AT_ONCE).lstrip().startswith("[")
    with open_text(path) as file:
        yield from _array_items(file, path) if is_array else _lines(file, path)


def read_keyed_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """As `read_jsonl`, but the file may also be one object of rows, whose keys are then their task ids."""
    with open_text(path) as file:
        is_keyed = _KEYED_ROWS.match(file.read(READ_AT_ONCE))
    whole = None
    if is_keyed:
        with open_text(path) as file, contextlib.suppress(ValueError):  # or its first column holds an object
            whole = parse_json(file.read(LONGEST_ROW))
    if not (whole and all(isinstance(row, dict) for row in whole.values())):
        yield from read_jsonl(path)
        return
    yield from ((f"{path}, key {brief(key)}", {"task_id": key} | row) for key, row in whole.items())


def _lines(file: TextIO, path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_ROW + 1), ""), start=1):
        place = f"{path}, line {number}"
        if len(line) > LONGEST_ROW:
            raise CodexlabError(f"{place}: it is longer than the limit of {LONGEST_ROW:,} characters.")
        # Files joined with `cat` carry byte-order marks in the middle.
        if line := line.lstrip("\ufeff").strip():
            try:
                value = parse_json(line)
            except PastLimit as limit:
                raise CodexlabError(f"{place}: {limit}.") from None
            except json.JSONDecodeError as error:
                raise CodexlabError(
                    f"{place}: not valid JSON ({error.msg}, column {error.colno}). Each line must hold one object."
                ) from None
            yield place, value


def _array_items(file: TextIO, path: Path) -> Iterator[tuple[str, Any]]:
    buffer = file.read(READ_AT_ONCE).lstrip()[1:]
    for number in itertools.count(1):
        while True:
            buffer = buffer.lstrip()
            if number == 1 and buffer.rstrip() == "]":
                return
            try:
                value, end = parse_json_start(buffer)
                if separator := _AFTER_ITEM.match(buffer, end):
                    break
                fault = "Expecting ',' or ']' after it"
            except PastLimit as limit:
                raise CodexlabError(f"{path}, item {number}: {limit}.") from None
            except json.JSONDecodeError as error:
                fault = error.msg
            # The item may only be cut off by the end of what has been read.
            more = file.read(min(max(READ_AT_ONCE, len(buffer)), LONGEST_ROW - len(buffer)) or 1)
            require(more, f"{path}, item {number}: not valid JSON ({fault}).")
            buffer += more
        yield f"{path}, item {number}", value
        buffer = buffer[separator.end() :]
        if separator[1] == "]":
            require(not (buffer + file.read(READ_AT_ONCE)).strip(), f"{path} goes on after the end of its JSON array.")
            return


def to_line(row: Mapping[str, Any]) -> str:
    # ASCII escapes keep lone surrogates writable and Unicode line separators off the line.
    return json.dumps(row) + "\n"


def text_field(row: Row, key: str, place: str) -> str:
    value = row.get(key)
    if isinstance(value, str):
        return value
    if key in row:
        raise CodexlabError(f"{place}: '{key}' must be text, not {brief(value)}.")
    raise CodexlabError(f"{place}: the key '{key}' is missing. This line has: {', '.join(row) or 'no keys'}.")


def list_field(row: Row, key: str, place: str) -> list[Any]:
    value = row.get(key)
    if not isinstance(value, list):
        raise CodexlabError(f"{place}: '{key}' must be a list.")
    return value


def task_id_field(row: Row, place: str) -> str:
    """Some benchmarks number their tasks; 7, "7" and pandas's 7.0 name the same one."""
    value = row.get("task_id")
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    return text_field(row, "task_id", place)


def object_list(column: Any, place: str) -> list[Row]:
    """A list of objects, which `datasets` may have stored as an object of lists, or a spreadsheet as JSON."""
    if isinstance(column, str):
        with contextlib.suppress(ValueError):
            column = parse_json(column)
    if isinstance(column, dict) and all(isinstance(each, list) for each in column.values()):
        require(len({*map(len, column.values())}) <= 1, f"{place}: the lists {', '.join(column)} differ in length.")
        return [dict(zip(column, values, strict=True)) for values in zip(*column.values(), strict=True)]
    return [as_object(each, place) for each in (column if isinstance(column, list) else filter(None, [column]))]
