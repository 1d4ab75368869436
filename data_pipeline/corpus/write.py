"""The last pass over a shard: each file that the scan kept goes to its split, or is listed as a duplicate."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from codexlab.data_pipeline.corpus.funnel import DROPPED, Funnel
from codexlab.data_pipeline.corpus.scan import TEXTS
from codexlab.io.batching import batches_by_size
from codexlab.outputs.corpus_files import SPLITS
from codexlab.outputs.fingerprints import store_digest

FATES = (*SPLITS, "exact_duplicate", "near_duplicate")
_ROW_GROUP_BYTES = 4 * 2**20


def write_shard(scanned: Path, fates: bytes, folder: Path) -> None:
    """`fates` holds an index into FATES for each file."""
    import pyarrow.compute
    import pyarrow.parquet as parquet

    funnel = Funnel()
    writers = {}
    start = 0
    with contextlib.ExitStack() as files:
        dropped = files.enter_context((folder / DROPPED).open("w"))
        for table in _tables(scanned / TEXTS):
            own = np.frombuffer(fates, np.uint8, len(table), start)
            start = start + len(table)
            for code in np.unique(own).tolist():
                fate = FATES[code]
                rows = table.filter(pyarrow.array(own == code))
                sizes = pyarrow.compute.binary_length(rows["content"]).to_pylist()
                if fate not in SPLITS:
                    for repo, path, size in zip(rows["repo"].to_pylist(), rows["path"].to_pylist(), sizes, strict=True):
                        funnel.drop(dropped, repo, path, size, fate)
                    continue
                if fate not in writers:
                    options = {"compression": "zstd", "use_dictionary": ["repo"], "write_statistics": False}
                    writers[fate] = files.enter_context(parquet.ParquetWriter(folder / fate, rows.schema, **options))
                writers[fate].write_table(rows)
                for size in sizes:
                    funnel.add(fate, size)
    for split in writers:
        store_digest(folder / split)
    funnel.save(folder)


def _tables(path: Path) -> Iterator[Any]:
    import pyarrow

    with pyarrow.OSFile(str(path)) as file:
        stream = pyarrow.ipc.open_stream(file, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
        for batches in batches_by_size(stream, lambda batch: batch.nbytes, _ROW_GROUP_BYTES):
            yield pyarrow.Table.from_batches(batches)
