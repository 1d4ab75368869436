"""CSV that is safe to open in a spreadsheet, and CSV as spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from codexlab.io.errors import CodexlabError, require
from codexlab.io.text import read_limited

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r']")
_LONGEST_CELL = 2**24
_LONGEST_FILE = 100_000_000  # characters


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    csv.writer(file).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in itertools.chain([header], rows)
    )


def read_csv(path: Path, required: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row that is not blank, with its place. `Task ID` names the column task_id."""
    # Excel's plain CSV is in the system's code page. The cells that are read hold numbers and marks, alike in all.
    text = read_limited(path, _LONGEST_FILE, errors="surrogateescape", newline="").lstrip("\r\n")
    if hint := re.match(r"sep=.\r?\n", text):
        text = text[hint.end() :]
    delimiter = max(",;\t", key=re.split("[\r\n]", text, maxsplit=1)[0].count)
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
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
                padded = [cell.removeprefix("'").strip() for cell in cells] + [""] * len(header)
                yield place, dict(zip(header, padded, strict=False))
    except csv.Error as error:
        raise CodexlabError(f"{path}, line {reader.line_num}: not valid CSV ({error}).") from None
