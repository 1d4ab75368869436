"""Digests of inputs by content, so that copying or moving a run does not make it stale."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_WORTH_A_THREAD = 2**20  # bytes
_MOST_KNOWN = 2**17
_known_digests: dict[tuple[int, ...], str] = {}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def unit_hash(*parts: object) -> float:
    """A number in [0, 1) that depends on the parts alone: splits made with it survive reordering."""
    return int(digest(parts)[:13], 16) / 16**13


def file_digest(path: Path) -> str:
    """A file is read once, for as long as it does not change."""
    version = _version_of(path)
    if not (sha256 := _known_digests.get(version)):
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if len(_known_digests) >= _MOST_KNOWN:
            _known_digests.clear()
        _known_digests[version] = sha256
    return sha256


def store_digest(shard: Path, sha256: str | None = None) -> None:
    """By the worker that has just written the shard, so that no one process has to read all the shards again."""
    shard.with_name(f"{shard.name}.sha256").write_text(sha256 or file_digest(shard))


def adopt_digest(shard: Path, copy: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _known_digests[_version_of(copy)] = shard.with_name(f"{shard.name}.sha256").read_text()


def _version_of(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digests(paths: Sequence[Path]) -> dict[Path, str]:
    """Of those that can be read. Large files are hashed on all cores at once."""

    def digest_or_none(path: Path) -> str | None:
        try:
            return file_digest(path)
        except OSError:
            return None

    large = [path for path in paths if os.path.isfile(path) and os.path.getsize(path) >= _WORTH_A_THREAD]
    with ThreadPoolExecutor() as threads:
        list(threads.map(digest_or_none, large))
    return {path: sha256 for path in paths if (sha256 := digest_or_none(path))}


def files_digest(paths: Iterable[Path], root: Path) -> str:
    listed = list(paths)
    digests = file_digests(listed)
    combined = hashlib.sha256()
    for path in listed:
        combined.update(json.dumps([str(path.relative_to(root)), digests.get(path, "unreadable")]).encode())
    return combined.hexdigest()


def pretrained_digest(name: str) -> str:
    """The fingerprint of a model or tokenizer: a folder's files, or a Hub repository's revision."""
    folder = Path(name)
    if folder.is_dir():
        files = [path for path in sorted(folder.iterdir()) if path.is_file() and not _is_bookkeeping(path)]
        return files_digest(files, folder)
    from huggingface_hub import try_to_load_from_cache

    for file in ("config.json", "adapter_config.json", "tokenizer_config.json", "tokenizer.json"):
        cached = try_to_load_from_cache(name, file)
        if isinstance(cached, str):
            return f"{name}@{Path(cached).parent.name}"
    return name


def _is_bookkeeping(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("manifest.json", "README.md")
