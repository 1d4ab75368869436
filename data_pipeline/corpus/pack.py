"""`corpus pack`: a corpus as token shards, one for each of its Parquet shards."""

import itertools
from pathlib import Path

import numpy as np

from codexlab.io.files import StrPath, atomic
from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress
from codexlab.outputs.corpus_files import SPLITS, Corpus, count_files, shard_batches
from codexlab.outputs.fingerprints import pretrained_digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.token_shards import STAGE, TokenStream, token_dtype
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained


def pack_corpus(corpus: StrPath, out: StrPath, *, tokenizer: StrPath, overwrite: bool = False) -> Result:
    """Tokenize a corpus into memory-mapped shards for training.

    Args:
        corpus: A folder written by `corpus build`.
        out: The folder for the shards and a copy of the tokenizer.
        tokenizer: A tokenizer's or model's folder, or its name on the Hub.
        overwrite: Replace output that was made from other inputs.
    """
    texts = Corpus(corpus)
    codec = Codec(load_tokenizer(tokenizer))
    inputs = {"corpus": texts.fingerprint(), "tokenizer": pretrained_digest(locate_pretrained(tokenizer))}
    with Output(out, STAGE, [*SPLITS, "tokenizer"], {}, inputs, overwrite, [tokenizer]) as output:
        if output.reused:
            return output.reused
        with atomic(output.path / "tokenizer") as folder:
            codec.tokenizer.save_pretrained(folder)
        dtype = token_dtype(len(codec.token_bytes))
        counts: Row = {"dtype": dtype}
        for split in SPLITS:
            (output.path / split).mkdir(exist_ok=True)
            shards = {output.path / split / f"{shard.stem}.bin": shard for shard in texts.shards(split)}
            waiting = {packed: shard for packed, shard in shards.items() if not packed.exists()}
            with Progress(f"packing {split}", count_files(waiting.values()), "files") as progress:
                for packed, shard in waiting.items():
                    _pack_shard(shard, packed, codec, dtype, progress)
            counts[f"{split}_tokens"] = len(TokenStream(list(shards), dtype))
        return output.finish(counts)


def _pack_shard(shard: Path, packed: Path, codec: Codec, dtype: str, progress: Progress) -> None:
    with atomic(packed) as partial, partial.open("wb") as file:
        for texts in shard_batches(shard):
            documents = ([*codec.bos, *ids, codec.eos] for ids in codec.encode_batch(texts))
            file.write(np.fromiter(itertools.chain.from_iterable(documents), dtype).tobytes())
            progress.advance(len(texts))
