"""A dataset's row as a document, with the columns of The Stack, CodeParrot, github-code, datatrove and Dolma."""

import contextlib
import json
import re

from codexlab.data_pipeline.sources.documents import Document, decoded, storable
from codexlab.io.jsonl import Row
from codexlab.pysource.decoding import normalised

_TEXT = ("content", "code", "text")
_REPO = ("repo", "repo_name", "max_stars_repo_name", "repository_name")
_PATH = ("path", "max_stars_repo_path", "file_path")
_LICENSE = ("license", "licenses", "max_stars_repo_licenses", "detected_licenses")
_LANGUAGE = ("language", "lang")
_NESTED = ("metadata", "meta")
COLUMNS = (*_TEXT, *_REPO, *_PATH, *_LICENSE, *_LANGUAGE, *_NESTED, "blob_id", "files")
_METADATA_LINE = re.compile(r"<(?:reponame|filename|gh_stars)>.*\n")
# datatrove's file_path names the shard that a row was read from.
_SHARD = re.compile(r"\.(parquet|arrow|(jsonl|ndjson)(\.\w+)?|json\.\w+)$", re.IGNORECASE)
_OTHER_EXTENSION = re.compile(r"[^/]\.(?!py[wi]?$)[a-z][a-z0-9+]{0,9}$", re.IGNORECASE)
_ONLY_IDS = (
    "The Stack v2's rows hold no text, only each file's blob_id. Download the files from Software Heritage, as its "
    "card describes, into a column named content; or use hf:bigcode/the-stack-dedup:data/python, which has the text"
)


def row_document(row: object, place: str) -> Document:
    """`place` stands in for a missing path."""
    if not isinstance(row, dict):
        return Document("", place, unusable="unreadable", detail=f"a JSON {type(row).__name__}, not an object")
    row = _flattened(row)
    repo = storable(str(_first(row, _REPO) or ""))
    path = storable(str(_first(row, _PATH) or place))
    if not any(column in row for column in _TEXT):
        keys = ", ".join(map(str, row))[:200]
        missing = f"none of {', '.join(_TEXT)} is among its keys ({keys})"
        return Document(repo, path, unusable="unreadable", detail=_ONLY_IDS if _holds_only_ids(row) else missing)
    text = _first(row, _TEXT)
    stated = _first(row, _LICENSE) or ""
    license = " AND ".join(f"({each})" for each in stated) if isinstance(stated, list) else str(stated)
    if not _is_python(_first(row, _LANGUAGE), str(_first(row, _PATH) or "")):
        return Document(repo, path, unusable="not_python", size=len(text) if isinstance(text, str) else 0)
    if isinstance(text, bytes):
        return decoded(repo, path, text, license)
    if not isinstance(text, str):
        return Document(repo, path, unusable="empty" if text is None else "binary")
    text = normalised(text)
    metadata = _METADATA_LINE.match(text)
    return Document(repo, path, text[metadata.end() :] if metadata else text, license)


def _flattened(row: Row) -> Row:
    """With the keys of its metadata, which may be JSON in a text. Its own come first."""
    nested = _first(row, _NESTED)
    if isinstance(nested, str):
        with contextlib.suppress(ValueError, RecursionError):
            nested = json.loads(nested)
    if not isinstance(nested, dict):
        return row
    known = {key: value for key, value in nested.items() if key not in _TEXT and not _SHARD.search(str(value))}
    return known | {key: value for key, value in row.items() if value not in (None, "") or key not in known}


def _holds_only_ids(row: Row) -> bool:
    """The training sets have a row for each repository."""
    files = row.get("files")
    return "blob_id" in row or (isinstance(files, list) and any("blob_id" in str(each) for each in files[:1]))


def _is_python(language: object, path: str) -> bool:
    """Two letters, as in "en", name the language of the comments. Then, as with no language, the path decides."""
    if isinstance(language, list):  # RedPajama's lists those of the whole repository
        language = None
    name = str(language or "").strip().lower()
    if not name or (len(name) == 2 and name not in ("py", "go", "c#", "f#", "js", "ts", "sh")):
        return not _OTHER_EXTENSION.search(path) or bool(_SHARD.search(path))
    return name.startswith("py")


def _first(row: Row, columns: tuple[str, ...]) -> object:
    return next((row[column] for column in columns if row.get(column) not in (None, "")), None)
