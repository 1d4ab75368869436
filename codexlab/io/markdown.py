"""Markdown for cards, in which names from outside stay text."""

from collections.abc import Sequence


def code(text: str) -> str:
    return "`" + (" ".join(text.replace("`", "'").replace("|", "/").split()) or " ") + "`"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])
