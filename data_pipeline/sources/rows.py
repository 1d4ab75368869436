"""A dataset's row as a document, with the columns of The Stack, CodeParrot, github-code, datatrove and Dolma."""

import contextlib
import json
import re

from codexlab.data_pipeline.sources.documents import Document, decode_document, storable
from codexlab.io.jsonl import Row
from codexlab.pysource.decoding import normalise_text

# The names that these datasets give to each column, in order of preference.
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
_TWO_LETTER_LANGUAGES = ("py", "go", "c#", "f#", "js", "ts", "sh")
_ONLY_IDS = (
    "The Stack v2's rows hold no text, only each file's blob_id. Download the files from Software Heritage, as its "
    "card describes, into a column named content; or use hf:bigcode/the-stack-dedup:data/python, which has the text"
)


def row_document(row: object, place: str) -> Document:
    """Turn a row into a document. `place` says where the row is, and stands in for a missing path."""
    if not isinstance(row, dict):
        return Document("", place, unusable="unreadable", detail=f"a JSON {type(row).__name__}, not an object")
    row = _flatten_metadata(row)
    repo = storable(str(_first_value(row, _REPO) or ""))
    stated_path = str(_first_value(row, _PATH) or "")
    path = storable(stated_path or place)
    if not any(column in row for column in _TEXT):
        return Document(repo, path, unusable="unreadable", detail=_explain_missing_text(row))

    text = _first_value(row, _TEXT)
    if not _is_python(_first_value(row, _LANGUAGE), stated_path):
        size = len(text) if isinstance(text, str) else 0
        return Document(repo, path, unusable="not_python", size=size)
    if text is None:
        return Document(repo, path, unusable="empty")
    if isinstance(text, bytes):
        return decode_document(repo, path, text, _license(row))
    if not isinstance(text, str):
        return Document(repo, path, unusable="binary")
    text = normalise_text(text)
    if metadata := _METADATA_LINE.match(text):
        text = text[metadata.end() :]
    return Document(repo, path, text, _license(row))


def _flatten_metadata(row: Row) -> Row:
    """Add the keys of the row's metadata, which may be JSON text. The row's own values win, unless they are empty."""
    metadata = _first_value(row, _NESTED)
    if isinstance(metadata, str):
        with contextlib.suppress(ValueError, RecursionError):
            metadata = json.loads(metadata)
    if not isinstance(metadata, dict):
        return row
    flat = {key: value for key, value in metadata.items() if key not in _TEXT and not _SHARD.search(str(value))}
    for key, value in row.items():
        if value not in (None, "") or key not in flat:
            flat[key] = value
    return flat


def _license(row: Row) -> str:
    """Return the row's licences as one SPDX expression."""
    stated = _first_value(row, _LICENSE) or ""
    if isinstance(stated, list):
        return " AND ".join(f"({license})" for license in stated)
    return str(stated)


def _explain_missing_text(row: Row) -> str:
    # The Stack v2 has a row for each file, and its training sets have a row for each repository.
    files = row.get("files")
    lists_ids = isinstance(files, list) and files and "blob_id" in str(files[0])
    if "blob_id" in row or lists_ids:
        return _ONLY_IDS
    keys = ", ".join(map(str, row))[:200]
    return f"none of {', '.join(_TEXT)} is among its keys ({keys})"


def _is_python(language: object, path: str) -> bool:
    """Judge by the row's programming language if it states one, and otherwise by its path."""
    if isinstance(language, list):  # RedPajama lists the languages of the whole repository
        language = None
    name = str(language or "").strip().lower()
    is_natural_language = len(name) == 2 and name not in _TWO_LETTER_LANGUAGES  # such as "en", for the comments
    if name and not is_natural_language:
        return name.startswith("py")
    return not _OTHER_EXTENSION.search(path) or bool(_SHARD.search(path))


def _first_value(row: Row, columns: tuple[str, ...]) -> object:
    """Return the value of the first of the columns that is not empty, or None."""
    for column in columns:
        value = row.get(column)
        if value not in (None, ""):
            return value
    return None
