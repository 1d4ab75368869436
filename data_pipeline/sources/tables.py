"""JSON Lines, Parquet and Arrow files. Plain JSON Lines and Parquet are cut into parts; the others are one each."""

import functools
import json
import re
import string
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from codexlab.data_pipeline.sources.documents import Document, Part, ReadOptions, storable
from codexlab.data_pipeline.sources.rows import COLUMNS, row_document
from codexlab.io.errors import first_line
from codexlab.io.json_limits import LONGEST_ROW
from codexlab.io.jsonl import read_values
from codexlab.io.tables import parquet_batch_rows
from codexlab.io.text import is_compressed, open_binary, open_text

TABLE_SUFFIX = re.compile(r"\.(parquet|arrow|feather|(jsonl|ndjson|json(?=\.))(\.(gz|zstd?|bz2|xz))?)$", re.IGNORECASE)
_CHUNK = 2**20
_ROWS_AT_ONCE = 64


class _LineRange(NamedTuple):
    start: int  # in bytes
    end: int
    first_number: int  # of its first line


def table_parts(path: Path, size: int, stamp: str, options: ReadOptions) -> list[Part]:
    """Cut a file into parts. Its suffix gives its format."""

    def make_part(part_size: int, reader: Callable[..., Iterator[Document]], *arguments: object) -> Part:
        read = functools.partial(reader, path, *arguments)
        return Part(str(path), f"{path.name} {stamp} {arguments}", part_size, read)

    suffix = path.suffix.lower()
    if suffix == ".parquet":
        ranges = _row_group_ranges(path, options.part_bytes)
        return [make_part(part_size, _read_parquet, groups) for part_size, groups in ranges]
    if suffix in (".arrow", ".feather"):
        return [make_part(size, _read_arrow)]
    if not _has_byte_lines(path):
        return [make_part(size, _read_other_json)]

    longest_line = min(8 * options.max_file_bytes, LONGEST_ROW)  # a JSON escape takes six bytes
    if is_compressed(path):
        return [make_part(4 * size, _read_json_lines, 0, None, 1, longest_line)]
    parts = []
    for start, end, first_number in _line_ranges(path, options.part_bytes):
        parts.append(make_part(end - start, _read_json_lines, start, end, first_number, longest_line))
    return parts


def _has_byte_lines(path: Path) -> bool:
    """Return whether each row ends with a newline byte. Only such a file can be cut without being decoded."""
    with open_text(path, errors="replace", newline="") as file:
        head = file.read(_CHUNK)
    is_array = head.lstrip().startswith("[")
    has_cr_endings = re.search(r"}\r+[^\r\n]", head)
    return file.encoding.startswith("utf-8") and not is_array and not has_cr_endings


def _line_ranges(path: Path, part_bytes: int) -> Iterator[_LineRange]:
    """Cut a file into ranges of whole lines, of about `part_bytes` each. An empty file is one empty range."""
    start = 0
    first_number = 1
    lines = 0  # since `start`
    position = 0
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK, part_bytes)):
            chunk_start = position
            position += len(chunk)
            lines += chunk.count(b"\n")
            if position - start >= part_bytes and b"\n" in chunk:
                end = chunk_start + chunk.rindex(b"\n") + 1
                yield _LineRange(start, end, first_number)
                start = end
                first_number += lines
                lines = 0
    if position > start or position == 0:
        yield _LineRange(start, position, first_number)


def _read_json_lines(path: Path, start: int, end: int | None, first_number: int, longest: int) -> Iterator[Document]:
    """Read the lines between two byte positions. A bad line costs only its own document."""
    name = storable(path.name)
    position = start
    number = first_number
    with open_binary(path) as file:
        if start:
            file.seek(start)
        while end is None or position < end:
            line = file.readline(longest)
            if not line:
                break
            place = f"{name}:{number}"
            size = len(line)
            if size == longest and not line.endswith(b"\n"):
                size += _skip_rest_of_line(file)
                yield Document("", place, unusable="too_large", size=size)
            # Bytes that are not UTF-8 become lone surrogates, for which the filters drop that one file.
            elif text := line.decode("utf-8-sig", "surrogateescape").strip(string.whitespace):
                try:
                    row = json.loads(text.rstrip(", \t"), strict=False)
                    yield row_document(row, place)
                except (ValueError, RecursionError) as error:
                    yield Document("", place, unusable="unreadable", size=size, detail=f"not JSON: {first_line(error)}")
            position += size
            number += 1


def _skip_rest_of_line(file: IO[bytes]) -> int:
    """Return the number of bytes skipped."""
    skipped = 0
    while rest := file.readline(_CHUNK):
        skipped += len(rest)
        if rest.endswith(b"\n"):
            break
    return skipped


def _read_other_json(path: Path) -> Iterator[Document]:
    rows = (value for _, value in read_values(path))
    return _to_documents(rows, path, first_number=1)


def _row_group_ranges(path: Path, part_bytes: int) -> Iterator[tuple[int, range]]:
    """Cut a Parquet file into ranges of row groups, and yield each range's size with it."""
    import pyarrow.parquet as parquet

    metadata = parquet.read_metadata(path)
    first = 0
    size = 0
    for group in range(metadata.num_row_groups):
        size += metadata.row_group(group).total_byte_size
        if size >= part_bytes or group == metadata.num_row_groups - 1:
            yield size, range(first, group + 1)
            first = group + 1
            size = 0


def _read_parquet(path: Path, groups: range) -> Iterator[Document]:
    import pyarrow.parquet as parquet

    with parquet.ParquetFile(path, buffer_size=_CHUNK, pre_buffer=False) as file:
        rows_before = sum(file.metadata.row_group(group).num_rows for group in range(groups.start))
        batches = file.iter_batches(
            parquet_batch_rows(file, _ROWS_AT_ONCE, path),
            row_groups=list(groups),
            columns=_columns_to_read(file.schema_arrow.names),
            use_threads=False,
        )
        yield from _to_documents(_batch_rows(batches), path, first_number=rows_before + 1)


def _read_arrow(path: Path) -> Iterator[Document]:
    import pyarrow

    with pyarrow.OSFile(str(path)) as file:
        # Arrow has two formats with one suffix: `datasets` writes the stream format, and pandas the file format.
        is_file_format = file.read(6) == b"ARROW1"
        file.seek(0)
        if is_file_format:
            reader = pyarrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pyarrow.ipc.open_stream(file)
            batches = reader
        columns = _columns_to_read(reader.schema.names)
        rows = _batch_rows(batch.select(columns) for batch in batches)
        yield from _to_documents(rows, path, first_number=1)


def _columns_to_read(columns: list[str]) -> list[str]:
    """Return the known columns or, if there is none, all, so that the error can list them."""
    return [column for column in columns if column in COLUMNS] or columns


def _batch_rows(batches: Iterable[Any]) -> Iterator[object]:
    """Yield the rows of Arrow batches, with only a few of them converted to Python objects at a time."""
    for batch in batches:
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            yield from batch.slice(start, _ROWS_AT_ONCE).to_pylist()


def _to_documents(rows: Iterable[object], path: Path, first_number: int) -> Iterator[Document]:
    name = storable(path.name)
    for number, row in enumerate(rows, start=first_number):
        yield row_document(row, f"{name}:{number}")
