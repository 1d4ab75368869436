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
    """Yield each row with its place, for error messages. The file's suffix gives its format."""
    name = path.name.lower()
    if path.suffix.lower() == ".parquet":
        return _read_parquet_rows(path)
    if re.search(r"\.[ct]sv(\.(gz|bz2|xz|zst))?$", name):
        return read_csv_texts(path)
    if re.search(r"\.json(\.\w+)?$", name):
        return read_keyed_rows(path)
    return read_jsonl(path)


def without_nulls(value: Any) -> Any:
    """Remove the keys whose value is null. Parquet and Arrow give each object the keys of all others in its column."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value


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


def parquet_batch_rows(file: Any, max_rows: int, path: Path) -> int:
    """Return how many rows to decode at once, since a small file can hold very long rows."""
    row_bytes = 1  # the mean in the row group whose rows are longest
    for index in range(file.metadata.num_row_groups):
        group = file.metadata.row_group(index)
        row_bytes = max(row_bytes, group.total_byte_size // max(group.num_rows, 1))
    require(row_bytes <= LONGEST_ROW, f"{path} has rows of over {LONGEST_ROW:,} bytes, which is the limit.")
    return max(1, min(max_rows, _BATCH_BYTES // row_bytes))


def _read_parquet_rows(path: Path) -> Iterator[tuple[str, Row]]:
    with open_parquet(path) as file:
        number = 0
        for batch in file.iter_batches(batch_size=parquet_batch_rows(file, 128, path)):
            for row in batch.to_pylist():
                number += 1
                yield f"{path}, row {number}", row
