"""Reading the folder that `corpus build` writes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.tables import count_parquet_rows, open_parquet
from codexlab.outputs.contents import require_intact
from codexlab.outputs.fingerprints import files_digest
from codexlab.outputs.manifest import is_unfinished

SPLITS = ("train", "heldout")
_SHARD_NAME = "[0-9][0-9][0-9][0-9][0-9]*.parquet"
CORPUS_FILES = (f"train/{_SHARD_NAME}", f"heldout/{_SHARD_NAME}")


class Corpus:
    """A finished corpus: Parquet shards with one row for each source file."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        for split in SPLITS:
            require_intact(self.folder / split)
        require(
            self.shards("train") and not is_unfinished(self.folder),
            f"{folder} is not a finished corpus. Make one with: codexlab corpus build SOURCE --out DIR",
        )

    def shards(self, split: str) -> list[Path]:
        return sorted((self.folder / split).glob("*.parquet"))

    def fingerprint(self) -> str:
        return files_digest(self.shards("train") + self.shards("heldout"), self.folder)

    def batches(self, split: str) -> Iterator[list[str]]:
        for shard in self.shards(split):
            yield from shard_batches(shard)


def count_files(shards: Iterable[Path]) -> int:
    """Return the number of source files in these shards."""
    return sum(map(count_parquet_rows, shards))


def shard_batches(shard: Path) -> Iterator[list[str]]:
    """Yield the texts of one shard, a few at a time."""
    for batch in shard_columns(shard, ["content"]):
        yield batch["content"]


def shard_columns(shard: Path, columns: list[str]) -> Iterator[dict[str, list[str]]]:
    with open_parquet(shard) as file:
        missing = [column for column in columns if column not in file.schema_arrow.names]
        require(not missing, f"{shard} has no column {missing}. Make a corpus of it with `codexlab corpus build`.")
        for batch in file.iter_batches(batch_size=128, columns=columns):
            yield batch.to_pydict()
