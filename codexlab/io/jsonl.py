"""Reading JSON Lines or one JSON array as a stream, and checking the fields of the rows."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.io.json_limits import LONGEST_ROW, JsonLimitError, parse_json, parse_json_start
from codexlab.io.text import open_text

Row = dict[str, Any]
READ_AT_ONCE = 2**16
_KEYED_ROWS = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{')
_AFTER_ITEM = re.compile(r"\s*([,\]])")


def read_jsonl(path: Path) -> Iterator[tuple[str, Row]]:
    """Yield each object with its place ("FILE, line N") for error messages."""
    for place, value in read_values(path):
        yield place, as_object(value, place)


def as_object(value: Any, place: str) -> Row:
    if not isinstance(value, dict):
        raise CodexlabError(f"{place}: found a JSON {type(value).__name__} where an object belongs.")
    return value


def read_values(path: Path) -> Iterator[tuple[str, Any]]:
    """Stream the lines of a JSON Lines file, or the items of a file that is one JSON array."""
    with open_text(path) as file:
        is_array = file.read(READ_AT_ONCE).lstrip().startswith("[")
    with open_text(path) as file:
        if is_array:
            yield from _read_array(file, path)
        else:
            yield from _read_lines(file, path)


def read_keyed_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Read as `read_jsonl` does, but also accept one JSON object that maps task ids to rows."""
    rows_by_id = _read_object_of_rows(path)
    if not rows_by_id:
        yield from read_jsonl(path)
        return
    for task_id, row in rows_by_id.items():
        yield f"{path}, key {brief(task_id)}", {"task_id": task_id} | row


def _read_object_of_rows(path: Path) -> dict[str, Row] | None:
    """Return None if the file has another form."""
    with open_text(path) as file:
        if not _KEYED_ROWS.match(file.read(READ_AT_ONCE)):
            return None
    with open_text(path) as file:
        try:
            rows_by_id: Row = parse_json(file.read(LONGEST_ROW))
        except ValueError:  # JSON Lines whose first column holds an object start in the same way
            return None
    if not all(isinstance(row, dict) for row in rows_by_id.values()):
        return None
    return rows_by_id


def _read_lines(file: TextIO, path: Path) -> Iterator[tuple[str, Any]]:
    lines = iter(lambda: file.readline(LONGEST_ROW + 1), "")
    for number, line in enumerate(lines, start=1):
        place = f"{path}, line {number}"
        if len(line) > LONGEST_ROW:
            raise CodexlabError(f"{place}: it is longer than the limit of {LONGEST_ROW:,} characters.")
        line = line.lstrip("\ufeff").strip()  # files joined with `cat` carry byte-order marks in the middle
        if not line:
            continue
        try:
            value = parse_json(line)
        except JsonLimitError as limit:
            raise CodexlabError(f"{place}: {limit}.") from None
        except json.JSONDecodeError as error:
            raise CodexlabError(
                f"{place}: not valid JSON ({error.msg}, column {error.colno}). Each line must hold one object."
            ) from None
        yield place, value


def _read_array(file: TextIO, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the items of a JSON array one by one, without holding the whole file."""
    buffer = file.read(READ_AT_ONCE).lstrip().removeprefix("[")
    for number in itertools.count(1):
        place = f"{path}, item {number}"

        # Read on until the buffer starts with a whole item and the comma or bracket after it.
        while True:
            buffer = buffer.lstrip()
            if number == 1 and buffer.rstrip() == "]":
                return
            try:
                value, end = parse_json_start(buffer)
                if separator := _AFTER_ITEM.match(buffer, end):
                    break
                cause = "Expecting ',' or ']' after it"
            except JsonLimitError as limit:
                raise CodexlabError(f"{place}: {limit}.") from None
            except json.JSONDecodeError as error:
                cause = error.msg
            # The item may only be cut off by the end of the buffer. Doubling the buffer keeps the time linear.
            size = min(max(READ_AT_ONCE, len(buffer)), LONGEST_ROW - len(buffer))
            more = file.read(size or 1)
            require(more, f"{place}: not valid JSON ({cause}).")
            buffer += more

        yield place, value
        buffer = buffer[separator.end() :]
        if separator[1] == "]":
            rest = buffer + file.read(READ_AT_ONCE)
            require(not rest.strip(), f"{path} goes on after the end of its JSON array.")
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
    """Return the task id as text. Some benchmarks number their tasks: 7, "7" and pandas's 7.0 name the same task."""
    value = row.get("task_id")
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    return text_field(row, "task_id", place)


def object_list(column: Any, place: str) -> list[Row]:
    """Return a column as a list of objects.

    `datasets` may have stored the list as an object of lists, and a spreadsheet as JSON text.
    """
    if isinstance(column, str):
        with contextlib.suppress(ValueError):
            column = parse_json(column)
    if isinstance(column, list):
        return [as_object(item, place) for item in column]
    if isinstance(column, dict) and all(isinstance(values, list) for values in column.values()):
        lengths = {len(values) for values in column.values()}
        require(len(lengths) <= 1, f"{place}: the lists {', '.join(column)} differ in length.")
        return [dict(zip(column, values, strict=True)) for values in zip(*column.values(), strict=True)]
    if not column:
        return []
    return [as_object(column, place)]
