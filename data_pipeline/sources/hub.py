"""A dataset on the Hub, streamed through `datasets`: one part for each of its files."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.data_pipeline.sources.documents import Document, Part, ReadOptions, Stamper
from codexlab.data_pipeline.sources.rows import row_document
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.retries import with_retries
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import visible_files


def hub_parts(source: str, options: ReadOptions) -> list[Part]:
    """`source` is NAME, NAME:CONFIG or NAME:FOLDER/IN/IT. NAME may also be a local folder."""
    name, _, subset = source.partition(":")
    load_arguments = {"path": name}
    if "/" in subset:
        load_arguments["data_dir"] = subset
    elif subset:
        load_arguments["name"] = subset

    try:
        if Path(name).is_dir():
            load_arguments["path"] = str(Path(name).resolve())
            stamp = _folder_stamp(Path(name))
        else:
            stamp = _latest_revision(name)
            load_arguments["revision"] = stamp
        file_count = with_retries(lambda: _open_dataset(load_arguments)).num_shards
    except Exception as error:  # datasets and the Hub client each raise their own
        raise CodexlabError(f"Cannot open the dataset '{source}': {first_line(error)}") from None

    parts = []
    for index in range(file_count):
        read = functools.partial(_read_file, load_arguments, index)
        parts.append(Part(f"hf:{source}, file {index + 1}", f"{subset} {stamp} {index}", options.part_bytes, read))
    return parts


def _folder_stamp(folder: Path) -> str:
    stamper = Stamper()
    return digest([(path.name, stamper.stamp(path)) for path in visible_files(folder, set())])


def _latest_revision(name: str) -> str:
    from huggingface_hub import dataset_info

    return str(with_retries(lambda: dataset_info(name)).sha)


def _open_dataset(load_arguments: dict[str, str]) -> Any:
    """Return the train split, or the only split."""
    import datasets

    splits = datasets.load_dataset(**load_arguments, streaming=True)
    if "train" in splits:
        return splits["train"]
    require(len(splits) == 1, f"it has no train split, only {', '.join(splits)}.")
    (only_split,) = splits.values()
    return only_split


def _read_file(load_arguments: dict[str, str], index: int) -> Iterator[Document]:
    dataset = with_retries(lambda: _open_dataset(load_arguments))
    name = Path(load_arguments["path"]).name
    for number, row in enumerate(dataset.shard(dataset.num_shards, index), start=1):
        yield row_document(row, f"{name}/{index}:{number}")
