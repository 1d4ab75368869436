"""Rows from a file that may be Parquet or JSON."""

from collections.abc import Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError, first_line
from codexlab.io.jsonl import Row, read_jsonl


def read_table(path: Path) -> Iterator[tuple[str, Row]]:
    return _parquet_rows(path) if path.suffix.lower() == ".parquet" else read_jsonl(path)


def _parquet_rows(path: Path) -> Iterator[tuple[str, Row]]:
    import pyarrow
    import pyarrow.parquet as parquet

    try:
        with parquet.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(batch_size=128) for row in batch.to_pylist())
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))
    except pyarrow.ArrowException as error:
        raise CodexlabError(f"{path} is not a readable Parquet file: {first_line(error)}") from None
