"""JSON Lines, Parquet and Arrow files. Plain JSON Lines and Parquet are cut into parts; the others are one each."""

import functools
import json
import re
import string
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from codexlab.data_pipeline.sources.documents import Document, Part, Reading, storable
from codexlab.data_pipeline.sources.rows import COLUMNS, row_document
from codexlab.io.errors import first_line
from codexlab.io.json_limits import LONGEST_ROW
from codexlab.io.jsonl import read_values
from codexlab.io.tables import parquet_batch_rows
from codexlab.io.text import is_compressed, open_binary, open_text

TABLE_SUFFIX = re.compile(r"\.(parquet|arrow|feather|(jsonl|ndjson|json(?=\.))(\.(gz|zstd?|bz2|xz))?)$", re.IGNORECASE)
_CHUNK = 2**20


def table_parts(path: Path, size: int, stamp: str, reading: Reading) -> list[Part]:
    def part(share: int, read: Any, *where: object) -> Part:
        return Part(str(path), f"{path.name} {stamp} {where}", share, functools.partial(read, path, *where))

    with path.open("rb") as file:
        magic = file.read(6)
    if magic.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        return [part(share, _parquet, groups) for share, groups in _row_groups(path, reading.part_bytes)]
    if magic == b"ARROW1" or path.suffix.lower() in (".arrow", ".feather"):
        return [part(size, _arrow)]
    with open_text(path, errors="replace", newline="") as text:
        head = text.read(_CHUNK)
    # Only where a line ends with the byte \n can a file be cut without being read.
    if not text.encoding.startswith("utf-8") or head.lstrip().startswith("[") or re.search(r"}\r+[^\r\n]", head):
        return [part(size, _other_json)]
    longest = min(8 * reading.most_bytes, LONGEST_ROW)  # an escape takes six bytes
    if is_compressed(magic):
        return [part(4 * size, _json_lines, 0, None, 1, longest)]
    ranges = _line_ranges(path, reading.part_bytes)
    return [part(end - start, _json_lines, start, end, number, longest) for start, end, number in ranges]


def _line_ranges(path: Path, part_bytes: int) -> Iterator[tuple[int, int, int]]:
    """Whole lines: where they start and end, and the number of the first."""
    start = 0
    number = 1
    lines = 0
    position = 0
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK, part_bytes)):
            lines = lines + chunk.count(b"\n")
            position = position + len(chunk)
            if position - start >= part_bytes and b"\n" in chunk:
                end = position - len(chunk) + chunk.rindex(b"\n") + 1
                yield start, end, number
                start = end
                number = number + lines
                lines = 0
    if position > start or not position:
        yield start, position, number


def _json_lines(path: Path, start: int, end: int | None, number: int, longest: int) -> Iterator[Document]:
    name = storable(path.name)
    with open_binary(path) as file:
        if start:
            file.seek(start)
        while (end is None or start < end) and (line := file.readline(longest)):
            place = f"{name}:{number}"
            size = len(line)
            if size == longest and not line.endswith(b"\n"):
                size += _skip_line(file)
                yield Document("", place, unusable="too_large", size=size)
            # Bytes that are not UTF-8 become lone surrogates, which cost that one file.
            elif text := line.decode("utf-8-sig", "surrogateescape").strip(string.whitespace):
                try:
                    yield row_document(json.loads(text.rstrip(", \t"), strict=False), place)
                except (ValueError, RecursionError) as error:
                    yield Document("", place, unusable="unreadable", size=size, detail=f"not JSON: {first_line(error)}")
            start = start + size
            number = number + 1


def _skip_line(file: IO[bytes]) -> int:
    skipped = 0
    while rest := file.readline(_CHUNK):
        skipped += len(rest)
        if rest.endswith(b"\n"):
            break
    return skipped


def _other_json(path: Path) -> Iterator[Document]:
    return _documents((value for _, value in read_values(path)), path, 1)


def _row_groups(path: Path, part_bytes: int) -> Iterator[tuple[int, range]]:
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


def _parquet(path: Path, groups: range) -> Iterator[Document]:
    import pyarrow.parquet as parquet

    with parquet.ParquetFile(path, buffer_size=_CHUNK, pre_buffer=False) as file:
        first = 1 + sum(file.metadata.row_group(group).num_rows for group in range(groups.start))
        columns = _wanted(file.schema_arrow.names)
        batches = file.iter_batches(
            parquet_batch_rows(file, 64, path), row_groups=list(groups), columns=columns, use_threads=False
        )
        yield from _documents((row for batch in batches for row in batch.to_pylist()), path, first)


def _arrow(path: Path) -> Iterator[Document]:
    import pyarrow

    with pyarrow.OSFile(str(path)) as file:
        is_file_form = file.read(6) == b"ARROW1"  # `datasets` writes the stream form
        file.seek(0)
        reader = pyarrow.ipc.open_file(file) if is_file_form else pyarrow.ipc.open_stream(file)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file_form else reader
        columns = _wanted(reader.schema.names)
        slices = (batch.select(columns).slice(start, 64) for batch in batches for start in range(0, len(batch), 64))
        yield from _documents((row for each in slices for row in each.to_pylist()), path, 1)


def _wanted(columns: list[str]) -> list[str]:
    return [column for column in columns if column in COLUMNS] or columns


def _documents(rows: Iterable[object], path: Path, first: int) -> Iterator[Document]:
    name = storable(path.name)
    return (row_document(row, f"{name}:{number}") for number, row in enumerate(rows, start=first))
