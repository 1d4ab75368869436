"""The last pass over a shard: each file that the scan kept goes to its split, or is listed as a duplicate."""

import contextlib
import enum
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from codexlab.data_pipeline.corpus.funnel import DROPPED, Funnel
from codexlab.data_pipeline.corpus.scan import TEXTS
from codexlab.io.batching import batches_by_size
from codexlab.outputs.corpus_files import SPLITS
from codexlab.outputs.fingerprints import store_digest

_ROW_GROUP_BYTES = 4 * 2**20
_PARQUET_OPTIONS = {"compression": "zstd", "use_dictionary": ["repo"], "write_statistics": False}


class Outcome(enum.IntEnum):
    """What becomes of a scanned file. In lower case, the name is its split or the reason for dropping it."""

    TRAIN = 0
    HELDOUT = 1
    EXACT_DUPLICATE = 2
    NEAR_DUPLICATE = 3


def write_shard(scan: Path, outcomes: bytes, folder: Path) -> None:
    """Write one Parquet file for each split into `folder`. `outcomes` holds an `Outcome` for each file of the scan."""
    import pyarrow.compute
    import pyarrow.parquet as parquet

    funnel = Funnel()
    writers = {}
    with contextlib.ExitStack() as open_files:
        dropped_file = open_files.enter_context((folder / DROPPED).open("w"))
        for outcome, rows in _rows_by_outcome(scan, outcomes):
            sizes = pyarrow.compute.binary_length(rows["content"]).to_pylist()
            if outcome in SPLITS:
                if outcome not in writers:
                    writer = parquet.ParquetWriter(folder / outcome, rows.schema, **_PARQUET_OPTIONS)
                    writers[outcome] = open_files.enter_context(writer)
                writers[outcome].write_table(rows)
                for size in sizes:
                    funnel.add(outcome, size)
            else:
                for repo, path, size in zip(rows["repo"].to_pylist(), rows["path"].to_pylist(), sizes, strict=True):
                    funnel.drop(dropped_file, repo, path, size, outcome)
    for split in writers:
        store_digest(folder / split)
    funnel.save(folder)


def _rows_by_outcome(scan: Path, outcomes: bytes) -> Iterator[tuple[str, Any]]:
    """Read a scan one row group at a time, and yield each outcome's name with a table of its rows in that group."""
    import pyarrow

    start = 0
    with pyarrow.OSFile(str(scan / TEXTS)) as file:
        stream = pyarrow.ipc.open_stream(file, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
        for batches in batches_by_size(stream, lambda batch: batch.nbytes, _ROW_GROUP_BYTES):
            table = pyarrow.Table.from_batches(batches)
            codes = np.frombuffer(outcomes, np.uint8, count=len(table), offset=start)
            start += len(table)
            for code in np.unique(codes).tolist():
                yield Outcome(code).name.lower(), table.filter(pyarrow.array(codes == code))
