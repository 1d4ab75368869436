"""Writing CSV that is safe to open in a spreadsheet, and reading CSV as spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from codexlab.io.errors import CodexlabError, require
from codexlab.io.text import open_text, read_limited

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r']")
_DELIMITER_LINE = re.compile(r"sep=([,;|\t])\s*")  # Excel's way to state the delimiter, above the header
_LONGEST_CELL = 2**24
_LONGEST_FILE = 100_000_000  # characters
_MOST_TITLE_LINES = 30

# Each row as its place ("FILE, row N") and its cells by column.
CsvRows = Iterator[tuple[str, dict[str, str]]]
IsHeader = Callable[[Sequence[str]], bool]  # takes a line's cells as keys


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file)
    for row in itertools.chain([header], rows):
        writer.writerow(map(_escape_formula, row))


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell):
        return f"'{cell}"
    return cell


def read_csv(path: Path, required: Sequence[str], is_header: IsHeader | None = None) -> CsvRows:
    """Read a sheet of numbers and marks, which must have the `required` columns. Cells are stripped.

    A title may stand above the header, which is the first line that has those columns, or that `is_header` accepts.
    """
    # Excel's plain CSV is in the system's code page. The cells that are read hold numbers and marks, alike in all.
    text = read_limited(path, _LONGEST_FILE, errors="surrogateescape", newline="")
    lines = io.StringIO(text, newline="")
    first_lines = list(itertools.islice(lines, _MOST_TITLE_LINES))
    title_lines = _count_title_lines(first_lines, is_header or set(required).issubset)
    table = itertools.chain(first_lines[title_lines:], lines)
    for place, row in _read_rows(table, path, required, skip_spaces=True, header_row=title_lines + 1):
        yield place, {name: cell.removeprefix("'").strip() for name, cell in row.items()}


def _count_title_lines(lines: Sequence[str], is_header: IsHeader) -> int:
    """Return 0 if no line is the header, so that the error is about the first."""
    for number, line in enumerate(lines):
        if is_header([_key(cell.strip(' "')) for cell in re.split(r"[,;|\t]", line.strip())]):
            follows_delimiter = number > 0 and _DELIMITER_LINE.fullmatch(lines[number - 1])
            return number - 1 if follows_delimiter else number
    return 0


def read_csv_texts(path: Path) -> CsvRows:
    """Stream a sheet whose cells hold texts. The texts stay as they are, with their indentation."""
    with open_text(path) as file:
        lines = iter(lambda: file.readline(_LONGEST_CELL + 1), "")
        yield from _read_rows(lines, path, required=(), skip_spaces=False)


def _read_rows(
    lines: Iterator[str], path: Path, required: Sequence[str], skip_spaces: bool, header_row: int = 1
) -> CsvRows:
    """Yield the rows that are not blank."""
    reader = _csv_reader(lines, skip_spaces)
    try:
        header = _column_names(next(reader, []), path, required)
        for number, cells in enumerate(reader, start=header_row + 1):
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
    """Turn a header's cells into keys, and check them."""
    names = list(map(_key, cells))
    listing = ", ".join(names)[:400] or "nothing"
    for name in required:
        require(name in names, f"{path} has no column '{name}'. Its first line has: {listing}.")
    named = [name for name in names if name]
    require(len(set(named)) == len(named), f"{path} names a column twice.")
    return names


def _key(cell: str) -> str:
    """Turn `Task ID` into task_id."""
    return "_".join(cell.lower().split())


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()
