"""Rows from a file that may be Parquet, CSV or JSON."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError, first_line, printable, require
from codexlab.io.json_limits import LONGEST_ROW
from codexlab.io.jsonl import Row, read_jsonl, read_keyed_rows
from codexlab.io.spreadsheets import read_csv_texts

_BATCH_BYTES = 2**26


def read_table(path: Path) -> Iterator[tuple[str, Row]]:
    if path.suffix.lower() == ".parquet":
        return _parquet_rows(path)
    if re.search(r"\.[ct]sv(\.(gz|bz2|xz|zst))?$", path.name.lower()):
        return read_csv_texts(path)
    return read_keyed_rows(path) if re.search(r"\.json(\.\w+)?$", path.name.lower()) else read_jsonl(path)


def without_nulls(value: Any) -> Any:
    """Parquet and Arrow give each object every key that any object in its column has, with null for its value."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@contextlib.contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet as parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise CodexlabError(
            f"{path} is cut short, damaged or not Parquet ({printable(first_line(error))}). Fetch or make it again."
        ) from None


def count_parquet_rows(path: Path) -> int:
    with open_parquet(path) as file:
        return int(file.metadata.num_rows)


def parquet_batch_rows(file: Any, most: int, name: object) -> int:
    """How many rows to decode at once, since a small file can hold very long ones."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    require(row_bytes <= LONGEST_ROW, f"{name} has rows of over {LONGEST_ROW:,} bytes, which is the limit.")
    return max(1, min(most, _BATCH_BYTES // max(row_bytes, 1)))


def _parquet_rows(path: Path) -> Iterator[tuple[str, Row]]:
    with open_parquet(path) as file:
        batches = file.iter_batches(batch_size=parquet_batch_rows(file, 128, path))
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))
