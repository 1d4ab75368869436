"""The first pass over a shard: it filters, redacts and decontaminates, and prepares the search for duplicates."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from codexlab.data_pipeline.corpus import minhash
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.filters import rejection
from codexlab.data_pipeline.corpus.funnel import DROPPED, Funnel
from codexlab.data_pipeline.sources.documents import Document, Part
from codexlab.data_pipeline.sources.own_code import documented_functions
from codexlab.data_pipeline.sources.planning import part_documents
from codexlab.io.batching import batches_by_size
from codexlab.io.files import read_json
from codexlab.screening.heldout import source_digest
from codexlab.screening.index import BenchmarkIndex
from codexlab.screening.licenses import license_rejection
from codexlab.screening.secrets import redact
from codexlab.tokenizer.code_tokens import tokenize

# What all scans read, from one folder.
INDEX = "index"
HELDOUT_PROJECTS = "heldout_projects.json"

# What each scan writes. The three files have one record for each source file that it keeps, in the same order.
TEXTS = "texts.arrow"
KEYS = "keys.bin"
SIGNATURES = "signatures.bin"

COLUMNS = ("content", "repo", "path")
KEY = np.dtype([("digest", ">u8", 2), ("repo", ">u8"), ("bytes", ">u4")])
_TOKENIZED_AT_ONCE = 2**18  # characters: few, so that the arrays stay in the cache
_REDACTED_AT_ONCE = 2**22  # many, since each call builds RE2's automaton anew


def scan_shard(parts: list[Part], config: CorpusConfig, exclusions: Path, folder: Path) -> None:
    """Scan the parts into `folder`. The folder `exclusions` holds INDEX and HELDOUT_PROJECTS."""
    import pyarrow

    benchmark_index = BenchmarkIndex.load(exclusions / INDEX)
    heldout_projects = read_json(exclusions / HELDOUT_PROJECTS)
    funnel = Funnel()
    schema = pyarrow.schema([(name, pyarrow.string()) for name in COLUMNS])
    options = pyarrow.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        (folder / DROPPED).open("w") as dropped_file,
        (folder / KEYS).open("wb") as keys_file,
        (folder / SIGNATURES).open("wb") as signatures_file,
        (folder / TEXTS).open("wb") as texts_file,
        pyarrow.ipc.new_stream(texts_file, schema, options=options) as texts_writer,
    ):
        documents = _filter(_read(parts), config, heldout_projects, funnel, dropped_file)
        if config.min_secret_length:
            documents = _redact(documents, config.min_secret_length, funnel)

        for batch in batches_by_size(documents, _length, _TOKENIZED_AT_ONCE):
            # Decontamination and MinHash share one tokenization.
            texts = [document.content.encode() for document in batch]
            tokens = tokenize(texts)
            leaks = benchmark_index.search(tokens, config.contamination_share)
            for row, match in leaks.items():
                funnel.drop(dropped_file, batch[row].repo, batch[row].path, len(texts[row]), "benchmark", match.task_id)

            kept = [row for row in range(len(batch)) if row not in leaks]
            for row in kept:
                keys_file.write(_key(texts[row], batch[row].repo))
            if config.near_duplicate_jaccard:
                signatures_file.write(minhash.signatures(texts, tokens)[kept].tobytes())
            texts_writer.write_batch(pyarrow.record_batch(_columns(batch, texts, kept), schema))
    funnel.save(folder)


def count_documented_functions(scan: Path) -> Iterator[int]:
    """Yield the number for each file that the scan kept."""
    import pyarrow

    with pyarrow.OSFile(str(scan / TEXTS)) as file:
        for batch in pyarrow.ipc.open_stream(file):
            for row in batch.to_pylist():
                yield len(documented_functions(row["path"], row["content"]))


def _read(parts: list[Part]) -> Iterator[Document]:
    for part in parts:
        yield from part_documents(part)


def _filter(
    documents: Iterable[Document],
    config: CorpusConfig,
    heldout_projects: dict[str, str],
    funnel: Funnel,
    dropped_file: TextIO,
) -> Iterator[Document]:
    """Yield the documents that pass the paper's filters and the licence check, and are in no held-out project."""
    for document in documents:
        reason = document.unusable or rejection(document.content, config)
        detail = document.detail
        if not reason and config.licenses:
            refusal = license_rejection(document.content, document.license, config.licenses)
            if refusal:
                reason, detail = refusal
        if not reason and heldout_projects:
            project = heldout_projects.get(source_digest(document.content))
            if project:
                reason, detail = "heldout_project", project

        if not reason:
            yield document
            continue
        size = document.size or len(document.content.encode(errors="replace"))
        funnel.drop(dropped_file, document.repo, document.path, size, reason, detail)
        if document.is_transient:
            funnel.unreached.append(f"{document.path}: {detail}")


def _redact(documents: Iterable[Document], min_length: int, funnel: Funnel) -> Iterator[Document]:
    for batch in batches_by_size(documents, _length, _REDACTED_AT_ONCE):
        texts = redact([document.content for document in batch], min_length)
        for document, text in zip(batch, texts, strict=True):
            if text != document.content:
                funnel.files["redacted"] += 1
                document = dataclasses.replace(document, content=text)
            yield document


def _length(document: Document) -> int:
    return len(document.content)


def _key(text: bytes, repo: str) -> bytes:
    """Return one record of KEY. A file of unknown origin has 0 for its repository."""
    repo_hash = hashlib.sha256(repo.encode()).digest()[:8] if repo else bytes(8)
    return hashlib.sha256(text).digest()[:16] + repo_hash + len(text).to_bytes(4)


def _columns(batch: list[Document], texts: list[bytes], rows: list[int]) -> list[list[Any]]:
    """Return the COLUMNS of these rows of a batch."""
    contents = [texts[row] for row in rows]
    repos = [batch[row].repo for row in rows]
    paths = [batch[row].path for row in rows]
    return [contents, repos, paths]
