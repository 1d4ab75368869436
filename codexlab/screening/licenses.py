"""Which licence a file is under, and whether a list allows it. Doubt counts against the file."""

import functools
import re
from collections.abc import Iterable, Sequence

from codexlab.io.errors import CodexlabError

LICENSE_BYTES = 2**16
_UNKNOWN = "LicenseRef-unknown"
_FILE_NAME = re.compile(r"((un)?licen[cs]e|copying)([._-][\w.-]*)?|\w+-license(\.txt|\.md)?", re.I)
_PYTHON_SUFFIXES = (".py", ".pyi", ".pyc", ".pyx", ".ipynb")  # license_plates.py is code
_SPDX_TAG = re.compile(r"SPDX-License-Identifier:[ \t]*([\w.+() -]*[\w+)])")
_HEADER_CHARACTERS = 2000  # a source file states its licence within this many
_GNU_NOTICE = re.compile(
    r"under (?:the terms of )?the gnu (lesser |library |affero )?general public license"
    r"(?:.{0,80}?v(?:ersion )?(\d)( 1)?\b)?"
)
_GNU_FAMILIES = {"lesser ": "LGPL", "library ": "LGPL", "affero ": "AGPL", None: "GPL"}
# Words that each licence's text has and the others' lack, in lower case and without punctuation.
_PHRASES = {
    "MIT": "permission is hereby granted free of charge to any person obtaining a copy of this software",
    "ISC": "distribute this software for any purpose with or without fee is hereby granted provided that",
    "Apache-2.0": "apache license version 2 0",
    "BSD-2-Clause": "redistribution and use in source and binary forms",
    "MPL-2.0": "mozilla public license version 2 0",
    "GPL-2.0": "gnu general public license version 2 june 1991",
    "GPL-3.0": "gnu general public license version 3 29 june 2007",
    "LGPL-2.1": "gnu lesser general public license version 2 1 february 1999",
    "LGPL-3.0": "gnu lesser general public license version 3 29 june 2007",
    "AGPL-3.0": "gnu affero general public license version 3 19 november 2007",
    "PSF-2.0": "python software foundation license version 2",
    "Unlicense": "this is free and unencumbered software released into the public domain",
    "CC0-1.0": "cc0 1 0 universal",
}


def is_license_file(name: str) -> bool:
    return bool(_FILE_NAME.fullmatch(name)) and not name.lower().endswith(_PYTHON_SUFFIXES)


def identify(texts: Sequence[bytes]) -> str:
    """Return one SPDX expression for a folder's licence files, in which every licence that is found applies."""
    if not texts:
        return ""
    names: set[str] = set()
    for text in texts:
        names |= _licenses_in(text)
    return " AND ".join(sorted(names)) or _UNKNOWN


def _licenses_in(license_file: bytes) -> set[str]:
    words = _plain_words(license_file.replace(b"\0", b"").decode("latin-1"))  # without its zeros, UTF-16 reads too
    names = {name for name, phrase in _PHRASES.items() if phrase in words}
    # The longer BSD licences are the two-clause text with further clauses.
    if "BSD-2-Clause" in names and "to endorse or promote" in words:
        names.remove("BSD-2-Clause")
        names.add("BSD-4-Clause" if "all advertising materials" in words else "BSD-3-Clause")
    return names


def _plain_words(text: str) -> str:
    return " ".join(re.findall("[a-z0-9]+", text.lower()))


def stated_license(text: str) -> str:
    """Return the licence in a source file's SPDX tag, or in a GNU or Mozilla notice at its top, or else ""."""
    if tag := _SPDX_TAG.search(text, 0, _HEADER_CHARACTERS):
        return tag[1]
    words = _plain_words(text[:_HEADER_CHARACTERS])
    if "subject to the terms of the mozilla public license v 2 0" in words:
        return "MPL-2.0"
    if notice := _GNU_NOTICE.search(words):
        family, major_version, is_point_one = notice.groups()
        minor_version = 1 if is_point_one else 0
        return f"{_GNU_FAMILIES[family]}-{major_version or 3}.{minor_version}"
    return ""


def license_rejection(text: str, inherited: str, allowed: tuple[str, ...]) -> tuple[str, str] | None:
    """Return the reason to drop a file and its licence, or None if the licence is allowed.

    The licence that the file's text states comes before the one that is `inherited` from its repository.
    """
    expression = stated_license(text) or inherited
    if expression in ("", _UNKNOWN):
        return "license_unknown", ""
    if not _allows(allowed, expression):
        return "license", expression
    return None


def all_of(expressions: Iterable[str]) -> str:
    """Return the licence of code that is put together from code under each of these expressions."""
    distinct = list(dict.fromkeys(expressions))
    if len(distinct) == 1:
        return distinct[0]
    return " AND ".join(f"({expression})" if " OR " in expression else expression for expression in distinct)


def check_identifiers(allowed: Sequence[str]) -> None:
    from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

    for name in allowed:
        is_one_word = len(name.split()) == 1
        try:
            canonicalize_license_expression(name if is_one_word else "")  # a compound expression is refused too
        except InvalidLicenseExpression:
            raise CodexlabError(f"licenses lists {name!r}. Use SPDX identifiers, as in [MIT, BSD-3-Clause].") from None


@functools.lru_cache(maxsize=1024)
def _allows(allowed: tuple[str, ...], expression: str) -> bool:
    """Evaluate an SPDX expression, in which a licence is true if it is allowed."""
    true_names = {_license_family(name) for name in allowed} | {"<yes>"}

    def evaluate_brackets(brackets: re.Match[str]) -> str:
        return "<yes>" if _is_satisfied(brackets[1], true_names) else "<no>"

    # Replace the innermost brackets with their value, until none are left.
    text = expression.lower()
    replacements = 1
    while replacements:
        text, replacements = re.subn(r"\(([^()]*)\)", evaluate_brackets, text)
    return _is_satisfied(text, true_names)


def _is_satisfied(expression: str, true_names: set[str]) -> bool:
    """Evaluate an expression without brackets. An exception, as in `gpl-2.0 with classpath-exception`, is ignored."""
    for alternative in re.split(r"\s+or\s+", expression):
        terms = re.split(r"\s+and\s+", alternative.strip())
        if all(_license_family(term.partition(" with ")[0]) in true_names for term in terms):
            return True
    return False


def _license_family(name: str) -> str:
    return re.sub(r"(-only|-or-later|\+)$", "", name.lower())
