"""The first pass over a shard: every step that needs only the file itself, and the index for those that need all."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.filters import rejection
from codexlab.data_pipeline.corpus.funnel import DROPPED, Funnel
from codexlab.data_pipeline.corpus.minhash import signatures
from codexlab.data_pipeline.sources.documents import Document, Part
from codexlab.data_pipeline.sources.planning import part_documents
from codexlab.io.batching import batches_by_size
from codexlab.io.files import read_json
from codexlab.screening.heldout import source_digest
from codexlab.screening.index import BenchmarkIndex
from codexlab.screening.licenses import license_rejection
from codexlab.screening.secrets import redact
from codexlab.tokenizer.code_tokens import tokenize

TEXTS = "texts.arrow"
KEYS = "keys.bin"
INDEX = "index"
HELDOUT_PROJECTS = "heldout_projects.json"
SIGNATURES = "signatures.bin"
COLUMNS = ("content", "repo", "path")
KEY = np.dtype([("digest", ">u8", 2), ("repo", ">u8"), ("bytes", ">u4")])
_TOKENIZED_AT_ONCE = 2**18  # characters: few, so that the arrays stay in the cache
_REDACTED_AT_ONCE = 2**22  # many, since each call builds RE2's automaton anew


def scan_shard(parts: list[Part], config: CorpusConfig, kept_out: Path, folder: Path) -> None:
    """`kept_out` is the folder of the benchmarks' index and of the held-out projects' digests."""
    import pyarrow

    index = BenchmarkIndex.load(kept_out / INDEX)
    heldout = read_json(kept_out / HELDOUT_PROJECTS)
    funnel = Funnel()
    schema = pyarrow.schema([(name, pyarrow.string()) for name in COLUMNS])
    options = pyarrow.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with contextlib.ExitStack() as files:
        dropped = files.enter_context((folder / DROPPED).open("w"))
        keys, signed, stored = (files.enter_context((folder / name).open("wb")) for name in (KEYS, SIGNATURES, TEXTS))
        table = files.enter_context(pyarrow.ipc.new_stream(stored, schema, options=options))
        documents = (document for part in parts for document in part_documents(part))
        passing = _passing(documents, config, heldout, funnel, dropped)
        if config.min_secret_length:
            passing = _redacted(passing, config.min_secret_length, funnel)
        for batch in _batches(passing, _TOKENIZED_AT_ONCE):
            encoded = [document.content.encode() for document in batch]
            tokens = tokenize(encoded)
            leaks = index.found_in(tokens, config.contamination_share)
            for row, match in leaks.items():
                funnel.drop(dropped, batch[row].repo, batch[row].path, len(encoded[row]), "benchmark", match.task_id)
            kept = [row for row in range(len(batch)) if row not in leaks]
            keys.writelines(_key(encoded[row], batch[row].repo) for row in kept)
            if config.near_duplicate_jaccard:
                signed.write(signatures(encoded, tokens)[kept].tobytes())
            columns: list[Sequence[object]] = [encoded, [each.repo for each in batch], [each.path for each in batch]]
            table.write_batch(pyarrow.record_batch([[column[row] for row in kept] for column in columns], schema))
    funnel.save(folder)


def _passing(
    documents: Iterable[Document], config: CorpusConfig, heldout: dict[str, str], funnel: Funnel, dropped: TextIO
) -> Iterator[Document]:
    for document in documents:
        reason = document.unusable or rejection(document.content, config)
        detail = document.detail
        if not reason and config.licenses:
            reason, detail = license_rejection(document.content, document.license, config.licenses) or (None, "")
        if not reason and heldout and (project := heldout.get(source_digest(document.content))):
            reason, detail = "heldout_project", project
        if reason:
            size = document.size or len(document.content.encode(errors="replace"))
            funnel.drop(dropped, document.repo, document.path, size, reason, detail)
            if document.is_transient:
                funnel.unreached.append(f"{document.path}: {detail}")
        else:
            yield document


def _redacted(documents: Iterable[Document], min_length: int, funnel: Funnel) -> Iterator[Document]:
    for batch in _batches(documents, _REDACTED_AT_ONCE):
        for document, text in zip(batch, redact([each.content for each in batch], min_length), strict=True):
            if text != document.content:
                funnel.files["redacted"] += 1
                document = dataclasses.replace(document, content=text)
            yield document


def _batches(documents: Iterable[Document], size: int) -> Iterator[list[Document]]:
    return batches_by_size(documents, lambda document: len(document.content), size)


def _key(text: bytes, repo: str) -> bytes:
    """One record of KEY. A file of unknown origin has 0 for its repository."""
    origin = hashlib.sha256(repo.encode()).digest()[:8] if repo else bytes(8)
    return hashlib.sha256(text).digest()[:16] + origin + len(text).to_bytes(4)
