"""Packed tokens: flat little-endian arrays of ids, in which each file ends with an end-of-text token."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath
from codexlab.outputs.contents import require_intact
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import read_manifest

STAGE = "corpus pack"


def token_dtype(vocabulary_size: int) -> str:
    return "<u2" if vocabulary_size <= 2**16 else "<u4"


class TokenStream:
    """The shards of one split, read as if they were one array."""

    def __init__(self, shards: list[Path], dtype: str) -> None:
        self._shards = shards
        self._dtype = np.dtype(dtype)
        lengths = [shard.stat().st_size // self._dtype.itemsize for shard in shards]
        self._starts = np.cumsum([0, *lengths])  # where each shard starts in the stream, and then where the last ends

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, start: int, length: int) -> NDArray[np.int64]:
        parts: list[NDArray[Any]] = []
        end = min(start + length, len(self))
        while start < end:
            shard = int(np.searchsorted(self._starts, start, side="right")) - 1
            offset = start - int(self._starts[shard])
            count = min(end, int(self._starts[shard + 1])) - start
            # Mapped for each read: a large corpus has more shards than a process may hold open.
            parts.append(np.memmap(self._shards[shard], self._dtype, "r", offset * self._dtype.itemsize, (count,)))
            start += count
        return np.concatenate(parts, dtype=np.int64)


class PackedTokens:
    """The folder that `corpus pack` writes."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        manifest = read_manifest(self.folder)
        if manifest is None or manifest["stage"] != STAGE:
            raise CodexlabError(
                f"{folder} does not hold packed tokens. Make them with: "
                "codexlab corpus pack CORPUS --tokenizer TOKENIZER --out DIR"
            )
        require_intact(self.folder)
        self.tokenizer = self.folder / "tokenizer"
        self._inputs = manifest["inputs"]
        self._counts = manifest["counts"]

    def fingerprint(self) -> str:
        # What the shards were made from stands for them: reading hundreds of gigabytes would delay every resume.
        return digest([self._inputs, self._counts])

    def split(self, name: str) -> TokenStream:
        stream = TokenStream(sorted((self.folder / name).glob("*.bin")), self._counts["dtype"])
        expected = self._counts[f"{name}_tokens"]
        require(
            len(stream) == expected,
            f"{self.folder / name} holds {len(stream):,} tokens where {expected:,} were packed. Remove what was added.",
        )
        return stream
