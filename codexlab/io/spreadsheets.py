"""Writing CSV that is safe to open in a spreadsheet, and reading CSV as spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from codexlab.io.errors import CodexlabError, require
from codexlab.io.text import open_text, read_limited

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r']")
_DELIMITER_LINE = re.compile(r"sep=([,;|\t])\s*")  # Excel's way to state the delimiter, above the header
_LONGEST_CELL = 2**24
_LONGEST_FILE = 100_000_000  # characters

# Each row as its place ("FILE, row N") and its cells by column.
CsvRows = Iterator[tuple[str, dict[str, str]]]


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file)
    for row in itertools.chain([header], rows):
        writer.writerow(map(_escape_formula, row))


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell):
        return f"'{cell}"
    return cell


def read_csv(path: Path, required: Sequence[str]) -> CsvRows:
    """Read a sheet of numbers and marks, which must have the `required` columns. Cells are stripped."""
    # Excel's plain CSV is in the system's code page. The cells that are read hold numbers and marks, alike in all.
    text = read_limited(path, _LONGEST_FILE, errors="surrogateescape", newline="")
    for place, row in _read_rows(io.StringIO(text, newline=""), path, required, skip_spaces=True):
        yield place, {name: cell.removeprefix("'").strip() for name, cell in row.items()}


def read_csv_texts(path: Path) -> CsvRows:
    """Stream a sheet whose cells hold texts. The texts stay as they are, with their indentation."""
    with open_text(path) as file:
        lines = iter(lambda: file.readline(_LONGEST_CELL + 1), "")
        yield from _read_rows(lines, path, required=(), skip_spaces=False)


def _read_rows(lines: Iterator[str], path: Path, required: Sequence[str], skip_spaces: bool) -> CsvRows:
    """Yield the rows that are not blank."""
    reader = _csv_reader(lines, skip_spaces)
    try:
        header = _column_names(next(reader, []), path, required)
        for number, cells in enumerate(reader, start=2):
            place = f"{path}, row {number}"
            require(_is_blank(cells[len(header) :]), f"{place} has more cells than there are columns.")
            if not _is_blank(cells):
                padded = cells + [""] * len(header)
                yield place, dict(zip(header, padded, strict=False))
    except csv.Error as error:
        raise CodexlabError(f"{path}, line {reader.line_num}: not valid CSV ({error}).") from None


def _csv_reader(lines: Iterator[str], skip_spaces: bool) -> Any:
    """Return a `csv.reader` that starts at the header. Excel separates cells by semicolons in many countries."""
    lines = itertools.dropwhile(lambda line: not line.strip(" \r\n,;\t"), lines)
    header = next(lines, "")
    if stated := _DELIMITER_LINE.fullmatch(header):
        delimiter = stated[1]
        header = next(lines, "")
    else:
        delimiter = max(",;\t", key=header.count)

    # A file that was typed by hand may have a space after every delimiter.
    if delimiter in header and header.count(f"{delimiter} ") == header.count(delimiter):
        skip_spaces = True
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    return csv.reader(itertools.chain([header], lines), delimiter=delimiter, skipinitialspace=skip_spaces, strict=True)


def _column_names(cells: list[str], path: Path, required: Sequence[str]) -> list[str]:
    """Turn a header's cells into keys, such as `Task ID` into task_id, and check them."""
    names = ["_".join(cell.lower().split()) for cell in cells]
    listing = ", ".join(names)[:400] or "nothing"
    for name in required:
        require(name in names, f"{path} has no column '{name}'. Its first line has: {listing}.")
    named = [name for name in names if name]
    require(len(set(named)) == len(named), f"{path} names a column twice.")
    return names


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()
