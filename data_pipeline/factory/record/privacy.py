"""What of a project's files and of its recorded calls may be stored."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.io.batching import batches_by_size
from codexlab.io.jsonl import Row
from codexlab.outputs.manifest import visible_files
from codexlab.pysource.decoding import decode_source
from codexlab.screening.heldout import source_digest
from codexlab.screening.personal import without_personal_values
from codexlab.screening.screen import redacted_text
from codexlab.screening.secrets import find_secrets, random_words, remove_secrets, secrets_in

_LARGEST_FILE = 2**22
_CHARACTERS_AT_ONCE = 2**22
_SHORT_TEXT = 10_000  # characters that are searched in less time than `find_secrets` takes to start
_QUOTED = re.compile(r"""["']([^\s"']{4,200})(?=["'])""")
_UNDER_A_SECRETS_NAME = re.compile(
    r"""(?:passw(?:or)?d|pwd|secret|api_?key|credential|(?:api|auth|access)_token)\w*['"]?[=:] ?b?['"]([^\s'"]{4,})""",
    re.IGNORECASE,
)
_SETTINGS_FILE = re.compile(
    r".*\.(ya?ml|json|toml|ini|cfg|conf|properties|xml|tf|sh|md|rst|txt|example|sample|dist)|(Docker|Make|Proc)file.*"
)
_DATA_FILE = re.compile(r".*\.(jsonl|[ct]sv|sql|har|http|log)")
_WORD = re.compile(r"[A-Za-z0-9+_-]+")
_SECRET_SETTING = re.compile(
    r"""
    ( (?:passw(?:or)?d|passphrase|_pass|pwd|secret|token|(?:api|access|secret|private)[_-]?key)['"]?
      (?:[ ]*[=:][ ]*['"]? | >(?=[^<]{0,200}</)) )       # the setting's name, up to where its value starts
    (?! (?:true|false|null|none|\d+)(?![^\s,}\]]) )      # a switch or a number is no secret,
    (?! (?:\d+\.[\d.*]+|[a-z_][a-z_.]*:[a-z_.]+)(?![^\s'"]) )  # nor is a version or an entry point,
    ( [^\s'"=$%{\[(<>^~*&!|][^\s'"<]{3,200}(?<!,) )      # nor a reference; but a password need not look random
    (?= ['"<] | [ \t]*(?:\#.*|\\)?\r?$ )
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_NAMES_A_CARD = re.compile(r"card|^pan$|^cc", re.IGNORECASE)


class RecordingScreen:
    """Source files are redacted. A call that holds a secret or a personal value is left out whole.

    A key need have no known form, and may come from any file or be worked out. So a recorded text that could be one is
    kept only if the project's Python spells it out, and not as a secret.
    """

    def __init__(self, source: Path, runs_tests: bool) -> None:
        self.file_digests: list[str] = []  # of all the project's Python files, its tests too
        self.calls_left_out = 0
        self._secrets: set[str] = set()
        self._spelt_out: set[str] = set()
        for texts in batches_by_size(_python_texts(source), len, _CHARACTERS_AT_ONCE):
            self.file_digests += map(source_digest, texts)
            self._secrets.update(*find_secrets(texts))
            if runs_tests:
                for text in texts:
                    self._spelt_out.update(random_words(text), _QUOTED.findall(text))

    def rows(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the lines that may be stored. The recorder ran beside the project's code, so one may be anything."""
        for batch in batches_by_size(lines, len, _CHARACTERS_AT_ONCE):
            rows = list(_json_objects(batch))
            texts = [str(row.get("text", "")) for row in rows]
            for row, text, secrets in zip(rows, texts, find_secrets(texts), strict=True):
                with contextlib.suppress(LookupError, TypeError, AttributeError):
                    if screened := self._screen_row(row, text, secrets):
                        yield json.dumps(screened)

    def redacted(self, message: str) -> str:
        return remove_secrets(self._secrets | random_words(message), redacted_text(message))

    def redacted_file(self, name: str, text: str) -> str:
        """Return the text of one of the project's files. A Python file comes out just as it does in the recording."""
        secrets = secrets_in(text) if len(text) < _SHORT_TEXT else find_secrets([text])[0]
        text = self._without(secrets, text)
        if _SETTINGS_FILE.fullmatch(name):
            text = _SECRET_SETTING.sub(self._screen_setting, text)
        if _SETTINGS_FILE.fullmatch(name) or _DATA_FILE.fullmatch(name):  # a session's cookie has no known form or name
            could_be_keys = random_words(text) - self._spelt_out
            text = _WORD.sub(lambda word: "redacted" if word[0] in could_be_keys else word[0], text)
        return text

    def _screen_setting(self, setting: re.Match[str]) -> str:
        name, value = setting.groups()
        return name + (value if value in self._spelt_out else "redacted")

    def _without(self, secrets: set[str], text: str) -> str:
        return without_personal_values(remove_secrets(self._secrets | secrets, text))

    def _screen_row(self, row: Row, text: str, secrets: set[str]) -> Row | None:
        if "error" in row:
            return {"error": self.redacted(str(row["error"]))}

        if "test" in row:  # a parametrized test has its arguments in its id
            return row if self._allows("test", repr(row["test"])) else None

        if "text" in row:  # a source file
            facts = {}
            for name, fact in row["facts"].items():
                facts[name] = fact if self._allows(name, fact.get("value", "")) else fact | {"value": ""}
            return row | {"text": self._without(secrets, text), "facts": facts}

        if all(self._allows(name, value) for name, value in row["arguments"].items()):
            return {"function": row["function"], "arguments": row["arguments"]}
        self.calls_left_out += 1
        return None

    def _allows(self, name: str, value: str) -> bool:
        """Return whether a variable or a parameter may be stored with this value, which is source text."""
        holds_text = "'" in value or '"' in value
        if not holds_text and not _NAMES_A_CARD.search(name):
            return True
        assignment = f"{name}={value}"
        could_be_keys = random_words(value) | set(_UNDER_A_SECRETS_NAME.findall(assignment))
        return (
            could_be_keys <= self._spelt_out
            and not any(secret in value for secret in self._secrets)
            and not secrets_in(assignment)
            and without_personal_values(assignment) == assignment
        )


def _python_texts(source: Path) -> Iterator[str]:
    paths = [source] if source.is_file() else visible_files(source, {"__pycache__", "site-packages", "node_modules"})
    for path in paths:
        with contextlib.suppress(OSError):
            if path.suffix == ".py" and path.is_file() and path.stat().st_size < _LARGEST_FILE:
                yield decode_source(path.read_bytes()) or ""


def _json_objects(lines: Iterable[str]) -> Iterator[Row]:
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict):
                yield row
