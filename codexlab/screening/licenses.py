"""Which licence a file is under, and whether a list allows it. Doubt counts against the file."""

import functools
import re
from collections.abc import Iterable, Sequence

from codexlab.io.errors import CodexlabError

LICENSE_BYTES = 2**16
_UNKNOWN = "LicenseRef-unknown"
_FILE_NAME = re.compile(
    r"(un)?licen[cs]e([._-](?!pyi?$|pyc$)[\w.-]*)?|copying([._-][\w.-]*)?|\w+-license(\.txt|\.md)?", re.I
)
_TAG = re.compile(r"SPDX-License-Identifier:[ \t]*([\w.+() -]*[\w+)])")
_TAG_WITHIN = 2000
_GNU_NOTICE = re.compile(
    r"under (?:the terms of )?the gnu (lesser |library |affero )?general public license"
    r"(?:.{0,80}?v(?:ersion )?(\d)( 1)?\b)?"
)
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
    return bool(_FILE_NAME.fullmatch(name))


def identify(texts: Sequence[bytes]) -> str:
    """A folder's licence files as one expression, in which every licence found applies."""
    found: set[str] = set()
    for text in texts:
        words = " ".join(re.findall("[a-z0-9]+", text.replace(b"\0", b"").decode("latin-1").lower()))
        names = {name for name, phrase in _PHRASES.items() if phrase in words}
        if "BSD-2-Clause" in names and "to endorse or promote" in words:
            names ^= {"BSD-2-Clause", "BSD-4-Clause" if "all advertising materials" in words else "BSD-3-Clause"}
        found |= names
    return " AND ".join(sorted(found)) or (_UNKNOWN if texts else "")


def stated_license(text: str) -> str:
    """By a source file's SPDX tag, or by the notice that the GNU licences and Mozilla's ask for at its top."""
    if tag := _TAG.search(text, 0, _TAG_WITHIN):
        return tag[1]
    words = " ".join(re.findall("[a-z0-9]+", text[:_TAG_WITHIN].lower()))
    if "subject to the terms of the mozilla public license v 2 0" in words:
        return "MPL-2.0"
    if notice := _GNU_NOTICE.search(words):
        name = {"lesser ": "LGPL", "library ": "LGPL", "affero ": "AGPL"}.get(notice[1], "GPL")
        return f"{name}-{notice[2] or 3}.{1 if notice[3] else 0}"
    return ""


def license_rejection(text: str, inherited: str, allowed: tuple[str, ...]) -> tuple[str, str] | None:
    """The reason and the licence. A file's own comes before its repository's."""
    expression = stated_license(text) or inherited
    if expression in ("", _UNKNOWN):
        return "license_unknown", ""
    return None if _allows(allowed, expression) else ("license", expression)


def all_of(expressions: Iterable[str]) -> str:
    """The licence of code that is put together from code under each of these."""
    distinct = list(dict.fromkeys(expressions))
    return " AND ".join(f"({text})" if " OR " in text and distinct[1:] else text for text in distinct)


def check_identifiers(allowed: Sequence[str]) -> None:
    from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

    for name in allowed:
        try:
            canonicalize_license_expression(name if len(name.split()) == 1 else "")
        except InvalidLicenseExpression:
            raise CodexlabError(f"licenses lists {name!r}. Use SPDX identifiers, as in [MIT, BSD-3-Clause].") from None


@functools.lru_cache(maxsize=1024)
def _allows(allowed: tuple[str, ...], expression: str) -> bool:
    def family(name: str) -> str:
        return re.sub(r"(-only|-or-later|\+)$", "", name.lower())

    def holds(flat: str) -> bool:
        options = (re.split(r"\s+and\s+", option.strip()) for option in re.split(r"\s+or\s+", flat))
        return any(all(family(name.partition(" with ")[0]) in names for name in option) for option in options)

    names = {*map(family, allowed), "<yes>"}
    text = expression.lower()
    count = 1
    while count:
        text, count = re.subn(r"\(([^()]*)\)", lambda inner: "<yes>" if holds(inner[1]) else "<no>", text)
    return holds(text)
