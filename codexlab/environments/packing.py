"""Packing a project into an environment's archive, with the secrets in its files removed."""

import codecs
import dataclasses
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from codexlab.environments.archive import Description, write_archive
from codexlab.environments.contents import Contents, is_for_tests
from codexlab.environments.inside.workspace import DOTENV, without_dotenv_secrets
from codexlab.pysource.decoding import declared_encoding, decode_source

Redact = Callable[[str, str], str]  # takes a file's name and its text, and returns the text that may be stored

_DATA_SUFFIXES = r"csv|tsv|jsonl|ndjson|sql|parquet|feather|avro|xlsx?|pkl|pickle|np[yz]|h5|zip|tar|t?gz|bz2|xz|7z|whl"
_DATA_FILE = re.compile(rf"[\w.-]{{1,100}}\.(?:{_DATA_SUFFIXES})\b", re.IGNORECASE)
_DATA_SUFFIX = re.compile(rf"\.({_DATA_SUFFIXES})", re.IGNORECASE)
_DATABASE = re.compile(rb"SQLite format 3\0|PGDMP|(--.*\n)*?-- (PostgreSQL database|MySQL|MariaDB) dump")
_PRIVATE_KEY = re.compile(rb"(?m)^-----BEGIN [A-Z ]*PRIVATE KEY")
_DOCUMENT = re.compile(r"README.*|PKG-INFO|.*\.(md|rst)")  # a build may need one, so its sample key is only redacted
_WORDS_IN_BINARY = re.compile(rb"[ -~]{8,}")
_PLAIN_SETTING = re.compile(r"""(?i)["']?(\d{1,5}(\.\d+)?|[a-z_/]{0,16})["']?""")


def pack(source: Path, description: Description, redact: Redact, folder: Path, asks_git: bool = True) -> str:
    """Write the archive of a project's folder, or of its one file, in `folder`. Return the environment's name.

    Without `asks_git`, as for a download, no file counts as ignored.
    """
    contents = Contents(source, asks_git)
    if PurePosixPath("__init__.py") in contents.files and source.is_dir():  # it is imported by its folder's name
        description = dataclasses.replace(description, folder=source.name)
    return write_archive(description, _screened_files(contents, redact), folder)


def _screened_files(contents: Contents, redact: Redact) -> Iterator[tuple[str, bytes]]:
    named_data = _data_named_in_code(contents)
    for path, file in sorted(contents.files.items()):
        is_needed = path.name in named_data or is_for_tests(path) or _is_in_package(path, contents)
        if _DATA_SUFFIX.fullmatch(path.suffix) and not is_needed:
            continue
        content = file.read_bytes()
        if _DATABASE.match(content[:1000]) and not is_for_tests(path):
            continue
        if path in contents.private_settings:
            content = _only_plain_settings(content)
        # A link is screened as the file that it leads to.
        screened = _screen(file.name, content, redact)
        if screened is not None:
            yield str(path), screened


def _data_named_in_code(contents: Contents) -> set[str]:
    names: set[str] = set()
    for path, file in contents.files.items():
        if path.suffix == ".py":
            text = file.read_text(encoding="utf-8", errors="replace")
            if _DATA_SUFFIX.search(text):  # far quicker than the next search
                names.update(_DATA_FILE.findall(text))
    return names


def _is_in_package(path: PurePosixPath, contents: Contents) -> bool:
    return any(folder / "__init__.py" in contents.files for folder in path.parents)


def _screen(name: str, content: bytes, redact: Redact) -> bytes | None:
    """Return the content without its secrets, or None if the file must be left out."""
    if name.endswith(".py") and (code := decode_source(content)) is not None:
        redacted = redact(name, code)
        return content if redacted == code else redacted.encode(declared_encoding(content))
    if _PRIVATE_KEY.search(content) and not _DOCUMENT.fullmatch(name):
        return None

    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
        redacted = _redact_text(name, text, redact)
        return content if redacted == text else redacted.encode("utf-16")
    if b"\0" in content:  # a change would break a binary file
        words = b"\n".join(_WORDS_IN_BINARY.findall(content)).decode()
        return content if _redact_text(name, words, redact) == words else None
    text = content.decode(errors="surrogateescape")
    return _redact_text(name, text, redact).encode(errors="surrogateescape")


def _redact_text(name: str, text: str, redact: Redact) -> str:
    return redact(name, without_dotenv_secrets(text) if DOTENV.fullmatch(name) else text)


def _only_plain_settings(dotenv: bytes) -> bytes:
    """Of a `.env` that its owner keeps out of git, keep the names, and the values that are a small number or a word."""
    lines = []
    for line in dotenv.decode("utf-8-sig", errors="replace").splitlines():
        if setting := re.fullmatch(r"\s*(?:export +)?(\w{1,48}) *= *([^=].*?)\s*(?: #.*)?", line):
            name, value = setting.groups()
            lines.append(f"{name}={value if _PLAIN_SETTING.fullmatch(value) else 'redacted'}\n")
    return "".join(lines).encode()
