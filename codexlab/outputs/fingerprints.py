"""Digests of inputs by content, so that copying or moving a run does not make it stale."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_WORTH_A_THREAD = 2**20  # bytes
_MAX_CACHED = 2**17
_digest_cache: dict[tuple[int, ...], str] = {}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def unit_hash(*parts: object) -> float:
    """Return a number in [0, 1) that depends on the parts alone, so that splits made with it survive reordering."""
    return int(digest(parts)[:13], 16) / 16**13


def file_digest(path: Path) -> str:
    """Return a file's SHA-256. It is cached for as long as the file does not change."""
    key = _cache_key(path)
    sha256 = _digest_cache.get(key)
    if not sha256:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if len(_digest_cache) >= _MAX_CACHED:
            _digest_cache.clear()
        _digest_cache[key] = sha256
    return sha256


def store_digest(shard: Path, sha256: str | None = None) -> None:
    """Store a digest beside the shard that a worker has just written, so that no one process must hash them all."""
    shard.with_name(f"{shard.name}.sha256").write_text(sha256 or file_digest(shard))


def adopt_digest(shard: Path, copy: Path) -> None:
    """Cache the digest that `store_digest` left beside `shard` as that of its copy."""
    with contextlib.suppress(FileNotFoundError):
        _digest_cache[_cache_key(copy)] = shard.with_name(f"{shard.name}.sha256").read_text()


def _cache_key(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digests(paths: Sequence[Path]) -> dict[Path, str]:
    """Return the digests of those files that can be read."""
    # Large files are hashed on all cores at once, into the cache.
    large = [path for path in paths if os.path.isfile(path) and os.path.getsize(path) >= _WORTH_A_THREAD]
    with ThreadPoolExecutor() as threads:
        list(threads.map(_digest_if_readable, large))

    digests = {}
    for path in paths:
        if sha256 := _digest_if_readable(path):
            digests[path] = sha256
    return digests


def _digest_if_readable(path: Path) -> str | None:
    try:
        return file_digest(path)
    except OSError:
        return None


def files_digest(paths: Iterable[Path], root: Path) -> str:
    """Return one digest of the files' contents and of their paths below `root`."""
    files = list(paths)
    digests = file_digests(files)
    combined = hashlib.sha256()
    for path in files:
        entry = [str(path.relative_to(root)), digests.get(path, "unreadable")]
        combined.update(json.dumps(entry).encode())
    return combined.hexdigest()


def pretrained_digest(name: str) -> str:
    """Return the fingerprint of a model or tokenizer: that of a folder's files, or a Hub repository's revision."""
    folder = Path(name)
    if folder.is_dir():
        files = [path for path in sorted(folder.iterdir()) if path.is_file() and not _is_bookkeeping(path)]
        return files_digest(files, folder)
    from huggingface_hub import try_to_load_from_cache

    for file in ("config.json", "adapter_config.json", "tokenizer_config.json", "tokenizer.json"):
        cached = try_to_load_from_cache(name, file)
        if isinstance(cached, str):
            revision = Path(cached).parent.name
            return f"{name}@{revision}"
    return name


def _is_bookkeeping(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("manifest.json", "README.md")
