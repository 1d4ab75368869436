"""The paper counts a docstring as wrong if it copies the body."""

import re

_RUN_LENGTH = 4
_COPIED_SHARE = 0.6


def copies_body(docstring: str, body: str) -> bool:
    """Whether the docstring holds most of the body's runs of words and signs, however they are spaced."""
    code, text = (re.findall(r"\w+|\S", each) for each in (re.sub(r"(?m)^\s*#.*", "", body), docstring))
    if len(code) < _RUN_LENGTH:  # "return x" is also how a sentence says it
        return bool(code) and code == text
    wanted, found = (
        {tuple(each[i : i + _RUN_LENGTH]) for i in range(len(each) - _RUN_LENGTH + 1)} for each in (code, text)
    )
    return len(wanted & found) >= _COPIED_SHARE * len(wanted)
