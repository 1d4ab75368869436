"""The `>>>` examples in a docstring.

`doctest`'s own parser refuses a whole docstring for one badly indented line, and real docstrings have many.
"""

import dataclasses
import re

_EXAMPLE = re.compile(r">>> (.*(?:\n[ \t]*\.\.\. .*)*)")
_CONTINUATION = re.compile(r"\n\s*\.\.\. ")
_TRACEBACK = re.compile(r"\n\s*Traceback")


@dataclasses.dataclass(frozen=True)
class Example:
    source: str  # without its prompts
    raises: bool  # a traceback is shown as its output


def examples_in(docstring: str) -> list[Example]:
    examples = []
    for match in _EXAMPLE.finditer(docstring):
        source = _CONTINUATION.sub("\n", match[1])
        examples.append(Example(source, raises=bool(_TRACEBACK.match(docstring, match.end()))))
    return examples


def without_example_code(docstring: str) -> str:
    """Return the docstring without its examples' code. Their outputs stay."""
    return _EXAMPLE.sub("", docstring)


def prose(docstring: str) -> str:
    """Return the docstring without its examples and their outputs."""
    return re.sub(r"(?m)^\s*>>>.*(\n.*\S.*)*", "", docstring)
