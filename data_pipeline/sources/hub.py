"""A dataset on the Hub, streamed through `datasets`: one part for each of its files."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.data_pipeline.sources.documents import Document, Part, Reading, Stamper
from codexlab.data_pipeline.sources.rows import row_document
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.retries import with_retries
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import visible_files


def hub_parts(source: str, reading: Reading) -> list[Part]:
    """`source` is NAME, NAME:CONFIG or NAME:FOLDER/IN/IT."""
    name, _, subset = source.partition(":")
    options = {"path": name, **({"data_dir" if "/" in subset else "name": subset} if subset else {})}
    try:
        if Path(name).is_dir():
            options["path"] = str(Path(name).resolve())
            stamper = Stamper()
            stamp = digest([(path.name, stamper.stamp(path)) for path in visible_files(Path(name), set())])
        else:
            from huggingface_hub import dataset_info

            options["revision"] = stamp = str(with_retries(lambda: dataset_info(name)).sha)
        count = with_retries(lambda: _open(options)).num_shards
    except Exception as error:  # datasets and the Hub client each raise their own
        raise CodexlabError(f"Cannot open the dataset '{source}': {first_line(error)}") from None
    return [
        Part(
            f"hf:{source}, file {n + 1}",
            f"{subset} {stamp} {n}",
            reading.part_bytes,
            functools.partial(_read, options, n),
        )
        for n in range(count)
    ]


def _open(options: dict[str, str]) -> Any:
    import datasets

    splits = datasets.load_dataset(**options, streaming=True)
    require("train" in splits or len(splits) == 1, f"it has no train split, only {', '.join(splits)}.")
    return splits["train"] if "train" in splits else next(iter(splits.values()))


def _read(options: dict[str, str], index: int) -> Iterator[Document]:
    rows = with_retries(lambda: _open(options))
    for number, row in enumerate(rows.shard(rows.num_shards, index), start=1):
        yield row_document(row, f"{Path(options['path']).name}/{index}:{number}")
