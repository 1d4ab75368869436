"""Markdown for model and dataset cards."""

from collections.abc import Sequence


def code(text: str) -> str:
    """Return the text as inline code, so that a name from outside can neither add markup nor break a table."""
    harmless = text.replace("`", "'").replace("|", "/")
    one_line = " ".join(harmless.split()) or " "
    return f"`{one_line}`"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])
