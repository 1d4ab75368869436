"""`corpus pack`: a corpus as token shards, one for each of its Parquet shards."""

import dataclasses
import functools
import hashlib
import itertools
from pathlib import Path

import numpy as np

from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, forget_tasks, task_folder
from codexlab.io.files import StrPath, atomic, link_or_copy, write_json
from codexlab.io.jsonl import Row
from codexlab.outputs.corpus_files import SPLITS, Corpus, shard_batches
from codexlab.outputs.fingerprints import adopt_digest, pretrained_digest, store_digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.token_shards import STAGE, TokenStream, token_dtype
from codexlab.tokenizer.codec import Codec, Encoder
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained, tokenizer_files_in

_WORK = ".shards"
_BYTES_WORTH_WORKERS = 2**22  # below that, the tokenizer's own threads are done before processes would pay off
_TOKENS = "tokens.bin"
_FILES = ("train/*.bin", "heldout/*.bin", *tokenizer_files_in("tokenizer"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackConfig(ExecutorConfig):
    """Where shards are packed."""


def pack_corpus(
    corpus: StrPath, out: StrPath, config: PackConfig | None = None, *, tokenizer: StrPath, overwrite: bool = False
) -> Result:
    """Tokenize a corpus into memory-mapped shards for training.

    Args:
        corpus: A folder written by `corpus build`.
        out: The folder for the shards and a copy of the tokenizer.
        config: Where shards are packed.
        tokenizer: A tokenizer's or model's folder, or its name on the Hub.
        overwrite: Replace output that was made from other inputs.
    """
    config = config or PackConfig()
    source = Corpus(corpus)
    codec = Codec(load_tokenizer(tokenizer))
    inputs = {"corpus": source.fingerprint(), "tokenizer": pretrained_digest(locate_pretrained(tokenizer))}
    with Output(out, STAGE, _FILES, config, inputs, overwrite, [corpus, tokenizer]) as output:
        if output.reused:
            return output.reused
        folder = output.path.resolve()
        dtype = token_dtype(len(codec.token_bytes))
        shard_by_target = {}
        for split in SPLITS:
            for shard in source.shards(split):
                shard_by_target[folder / split / f"{shard.stem}.bin"] = shard.resolve()
        waiting = {target: shard for target, shard in shard_by_target.items() if not target.exists()}
        _pack_all(waiting, codec, dtype, config, folder / _WORK, inputs)
        with atomic(folder / "tokenizer") as partial:
            codec.tokenizer.save_pretrained(partial)

        counts: Row = {"dtype": dtype}
        for split in SPLITS:
            (folder / split).mkdir(exist_ok=True)
            targets = [target for target in shard_by_target if target.parent.name == split]
            counts[f"{split}_tokens"] = len(TokenStream(targets, dtype))
        result = output.finish(counts)
        forget_tasks(folder / _WORK)
        return result


def _pack_all(
    shard_by_target: dict[Path, Path], codec: Codec, dtype: str, config: PackConfig, work: Path, inputs: Row
) -> None:
    """Tokenize each Parquet shard into its target file."""

    def save_tokenizer(folder: Path) -> None:
        write_json(folder / "tokenizer.json", codec.specification())

    # The workers load the tokenizer from a file, which needs no transformers.
    tokenizer_task = Task(task_folder(work, "tokenizer", inputs), save_tokenizer)
    tokenizer_file = tokenizer_task.folder / "tokenizer.json"
    task_by_target = {}
    for target, shard in shard_by_target.items():
        pack = functools.partial(_pack_shard, tokenizer_file, codec.bos, codec.eos, dtype, shard)
        task_by_target[target] = Task(task_folder(work, "pack", inputs, [target.parent.name, target.name]), pack)

    is_small = sum(shard.stat().st_size for shard in shard_by_target.values()) < _BYTES_WORTH_WORKERS
    if is_small and config.executor == "local" and config.workers is None:
        config = dataclasses.replace(config, workers=1)
    with Runner(config, work) as runner:
        tokenizer_task.run()
        runner.run("packing", list(task_by_target.values()))

    for target, task in task_by_target.items():
        target.parent.mkdir(exist_ok=True)
        with atomic(target) as partial:
            link_or_copy(task.folder / _TOKENS, partial)
        adopt_digest(task.folder / _TOKENS, target)


def _pack_shard(tokenizer: Path, bos: list[int], eos: int, dtype: str, shard: Path, folder: Path) -> None:
    encoder = _load_encoder(tokenizer)
    sha256 = hashlib.sha256()
    with (folder / _TOKENS).open("wb") as file:
        for texts in shard_batches(shard):
            documents = ([*bos, *ids, eos] for ids in encoder.encode_batch(texts))
            data = np.fromiter(itertools.chain.from_iterable(documents), dtype).tobytes()
            file.write(data)
            sha256.update(data)
    store_digest(folder / _TOKENS, sha256.hexdigest())


@functools.lru_cache(maxsize=1)
def _load_encoder(tokenizer: Path) -> Encoder:
    return Encoder(tokenizer.read_text(encoding="utf-8"))
