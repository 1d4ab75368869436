"""Digests of inputs by content, so that copying or moving a run does not make it stale."""

import functools
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def unit_hash(*parts: object) -> float:
    """A number in [0, 1) that depends on the parts alone: splits made with it survive reordering."""
    return int(digest(parts)[:13], 16) / 16**13


def file_digest(path: Path) -> str:
    status = path.stat()
    return _file_digest(os.path.realpath(path), status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _file_digest(path: str, size: int, changed_ns: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_digest(paths: Iterable[Path], root: Path) -> str:
    combined = hashlib.sha256()
    for path in paths:
        try:
            content = file_digest(path)
        except OSError:
            content = "unreadable"
        combined.update(json.dumps([str(path.relative_to(root)), content]).encode())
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
