"""The .py files of an archive or a commit. A member's path is never taken as it stands."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from codexlab.data_pipeline.sources.documents import Document, Reading, decoded, is_python, storable
from codexlab.io.errors import CodexlabError
from codexlab.screening.licenses import LICENSE_BYTES, identify, is_license_file


@dataclasses.dataclass(frozen=True)
class Member:
    """A regular file, or a link whose content is its target.

    `read` takes a limit, and works only until the next member is asked for.
    """

    name: str
    size: int  # as the archive claims it
    read: Callable[[int], bytes]
    is_link: bool = False


def tree_documents(repo: str, members: Callable[[], Iterator[Member]], reading: Reading) -> Iterator[Document]:
    licenses = _licenses(members()) if reading.wants_license else {}
    repo = storable(repo)
    found = False
    for member in members():
        if not is_python(member.name):
            continue
        path = safe_path(member.name)
        if any(part.startswith(".") or part == "__MACOSX" for part in path.parts):
            continue
        name = storable(str(path))
        found = True
        try:
            data = member.read(reading.most_bytes) if member.size < reading.most_bytes else None
        except CodexlabError as error:
            yield Document(repo, name, unusable="unreadable", size=member.size, detail=str(error))
            continue
        if data is None or len(data) >= reading.most_bytes:
            yield Document(repo, name, unusable="too_large", size=member.size)
        else:
            yield decoded(repo, name, data, next((licenses[each] for each in path.parents if each in licenses), ""))
    if not found:
        yield Document(repo, repo, unusable="not_python", detail="it holds no .py file")


def safe_path(name: str) -> PurePosixPath:
    return PurePosixPath(*(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")))


def _licenses(members: Iterator[Member]) -> dict[PurePosixPath, str]:
    texts: dict[PurePosixPath, list[bytes]] = {}
    for member in members:
        if is_license_file((path := safe_path(member.name)).name):
            texts.setdefault(path.parent, []).append(member.read(LICENSE_BYTES))
    return {folder: identify(each) for folder, each in texts.items()}
