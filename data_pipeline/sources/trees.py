"""The .py files of an archive or a commit, as documents. A member's path is never trusted."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from codexlab.data_pipeline.sources.documents import Document, ReadOptions, decode_document, is_python, storable
from codexlab.io.archives import Member, archive_members, safe_path
from codexlab.io.errors import CodexlabError
from codexlab.screening.licenses import LICENSE_BYTES, identify, is_license_file


def archive_documents(path: Path, repo: str, options: ReadOptions) -> Iterator[Document]:
    return tree_documents(repo, functools.partial(archive_members, path), options)


def tree_documents(repo: str, members: Callable[[], Iterator[Member]], options: ReadOptions) -> Iterator[Document]:
    """`members` starts a pass over the tree. If licences are wanted, they take a pass of their own."""
    licenses = _licenses_by_folder(members()) if options.wants_license else {}
    repo = storable(repo)
    has_python = False
    for member in members():
        if not is_python(member.name):
            continue
        path = safe_path(member.name)
        if any(part.startswith(".") or part == "__MACOSX" for part in path.parts):
            continue
        has_python = True
        yield _read_member(member, repo, storable(str(path)), _nearest_license(path, licenses), options.max_file_bytes)
    if not has_python:
        yield Document(repo, repo, unusable="not_python", detail="it holds no .py file")


def _read_member(member: Member, repo: str, path: str, license: str, max_bytes: int) -> Document:
    if member.size < max_bytes:
        try:
            data = member.read(max_bytes)
        except CodexlabError as error:
            return Document(repo, path, unusable="unreadable", size=member.size, detail=str(error))
        if len(data) < max_bytes:  # the size that the archive claims may be false
            return decode_document(repo, path, data, license)
    return Document(repo, path, unusable="too_large", size=member.size)


def _licenses_by_folder(members: Iterator[Member]) -> dict[PurePosixPath, str]:
    texts_by_folder: dict[PurePosixPath, list[bytes]] = {}
    for member in members:
        path = safe_path(member.name)
        if is_license_file(path.name):
            texts_by_folder.setdefault(path.parent, []).append(member.read(LICENSE_BYTES))
    return {folder: identify(texts) for folder, texts in texts_by_folder.items()}


def _nearest_license(path: PurePosixPath, licenses: dict[PurePosixPath, str]) -> str:
    for folder in path.parents:
        if folder in licenses:
            return licenses[folder]
    return ""
