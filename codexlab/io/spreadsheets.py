"""CSV that is safe to open in a spreadsheet, and CSV as spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from codexlab.io.errors import CodexlabError, require
from codexlab.io.text import open_text, read_limited

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r']")
_LONGEST_CELL = 2**24
_LONGEST_FILE = 100_000_000  # characters

Cells = Iterator[tuple[str, dict[str, str]]]


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    csv.writer(file).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in itertools.chain([header], rows)
    )


def read_csv(path: Path, required: Sequence[str]) -> Cells:
    """Each row that is not blank, with its place, for a sheet of numbers and marks."""
    # Excel's plain CSV is in the system's code page. The cells that are read hold numbers and marks, alike in all.
    text = read_limited(path, _LONGEST_FILE, errors="surrogateescape", newline="")
    for place, row in _rows(io.StringIO(text, newline=""), path, required, skips_spaces=True):
        yield place, {name: cell.removeprefix("'").strip() for name, cell in row.items()}


def read_csv_texts(path: Path) -> Cells:
    """The same for cells that hold texts, which stay as they are, with their indentation. The file is streamed."""
    with open_text(path) as file:
        yield from _rows(iter(lambda: file.readline(_LONGEST_CELL + 1), ""), path, (), skips_spaces=False)


def _rows(lines: Iterator[str], path: Path, required: Sequence[str], skips_spaces: bool) -> Cells:
    """`Task ID` names the column task_id."""
    lines = itertools.dropwhile(lambda line: not line.strip(" \r\n,;\t"), lines)
    first = next(lines, "")
    if re.fullmatch(r"sep=.\s*", first):
        first = next(lines, "")
    delimiter = max(",;\t", key=first.count)
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    skips_spaces = skips_spaces or first.count(f"{delimiter} ") == first.count(delimiter)
    reader = csv.reader(
        itertools.chain([first], lines), delimiter=delimiter, skipinitialspace=skips_spaces, strict=True
    )
    try:
        header = ["_".join(name.lower().split()) for name in next(reader, [])]
        for name in required:
            require(
                name in header,
                f"{path} has no column '{name}'. Its first line has: {', '.join(header)[:400] or 'nothing'}.",
            )
        named = [name for name in header if name]
        require(len(set(named)) == len(named), f"{path} names a column twice.")
        for number, cells in enumerate(reader, start=2):
            place = f"{path}, row {number}"
            require(not "".join(cells[len(header) :]).strip(), f"{place} has more cells than there are columns.")
            if "".join(cells).strip():
                yield place, dict(zip(header, cells + [""] * len(header), strict=False))
    except csv.Error as error:
        raise CodexlabError(f"{path}, line {reader.line_num}: not valid CSV ({error}).") from None
