"""A dataset's row as a document, with the columns of The Stack, CodeParrot and github-code."""

import re

from codexlab.data_pipeline.corpus.sources.documents import Document, decoded, storable
from codexlab.io.jsonl import Row
from codexlab.io.python_source import normalised

_TEXT = ("content", "code", "text")
_REPO = ("repo", "repo_name", "max_stars_repo_name", "repository_name")
_PATH = ("path", "max_stars_repo_path", "file_path")
_LICENSE = ("license", "licenses", "max_stars_repo_licenses", "detected_licenses")
_LANGUAGE = ("language", "lang")
COLUMNS = (*_TEXT, *_REPO, *_PATH, *_LICENSE, *_LANGUAGE)
_METADATA_LINE = re.compile(r"<(?:reponame|filename|gh_stars)>.*\n")


def row_document(row: object, place: str) -> Document:
    """`place` stands in for a missing path."""
    if not isinstance(row, dict):
        return Document("", place, unusable="unreadable", detail=f"a JSON {type(row).__name__}, not an object")
    repo = storable(str(_first(row, _REPO) or ""))
    path = storable(str(_first(row, _PATH) or place))
    if not any(column in row for column in _TEXT):
        keys = ", ".join(map(str, row))[:200]
        return Document(
            repo, path, unusable="unreadable", detail=f"none of {', '.join(_TEXT)} is among its keys ({keys})"
        )
    text = _first(row, _TEXT)
    stated = _first(row, _LICENSE) or ""
    license = " AND ".join(f"({each})" for each in stated) if isinstance(stated, list) else str(stated)
    if not _is_python(_first(row, _LANGUAGE)):
        return Document(repo, path, unusable="not_python", size=len(text) if isinstance(text, str) else 0)
    if isinstance(text, bytes):
        return decoded(repo, path, text, license)
    if not isinstance(text, str):
        return Document(repo, path, unusable="empty" if text is None else "binary")
    text = normalised(text)
    metadata = _METADATA_LINE.match(text)
    return Document(repo, path, text[metadata.end() :] if metadata else text, license)


def _is_python(language: object) -> bool:
    """Two letters, as in "en", name the language of the comments, which says nothing against it."""
    name = str(language or "").strip().lower()
    return not name or name.startswith("py") or (len(name) == 2 and name not in ("go", "c#", "f#", "js", "ts", "sh"))


def _first(row: Row, columns: tuple[str, ...]) -> object:
    return next((row[column] for column in columns if row.get(column) not in (None, "")), None)
