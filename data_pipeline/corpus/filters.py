"""The paper's filters: generated files, long lines, few letters and digits, and size."""

import dataclasses
import re

from codexlab.settings.checks import require_at_least, require_fraction

_HEADER_LINES = 15
_GENERATED = re.compile(
    r"""
    (?:^|[.:!-]\s+)(?:this\ (?:file|code|module|script|source|class|package)\ (?:is|was|has\ been)\ )?
        (?:auto(?:matically)?|machine)[- ]?generated
        (?:\ (?:by|from|with|using|on|via|file|code|module)\b|\s*(?:[.,:!-]|$))
    | \bthis\ (?:file|code|module|script|source|class|package)\ (?:is|was|has\ been)
        \ (?:auto(?:matically)?[- ]?|machine[- ])?generated\b
    | ^(?:code\ |file\ )?generated\ (?:by|from|automatically)\b
    | ^form\ implementation\ generated\ from\b
    | ^created\ by:\ (?:the\ resource\ compiler|.*\bui\ code\ generator)\b
    | \bgenerated\b.*\bdo\ not\ (?:edit|modify)\b | \bdo\ not\ (?:edit|modify)\b.*\bgenerated\b
    | ^@generated\b | ^\$antlr\ \d
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CODE = re.compile(r"(?:def|class|async|import|from)\s.*[:(]\s*$|[\w.]+\s*=|@\w+[.(]")
_ASCII_ALPHANUMERIC = bytes(byte for byte in range(128) if chr(byte).isalnum())


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilterRules:
    """Which files are kept.

    Attributes:
        max_bytes: Files of this size or more are dropped.
        max_mean_line_length: The highest mean line length, in characters.
        max_line_length: The longest line, in characters.
        min_alphanumeric: The lowest share of letters and digits. The paper gives no value.
        drop_generated: Whether to drop files whose header says that a tool wrote them.
    """

    max_bytes: int = 1_000_000
    max_mean_line_length: float = 100
    max_line_length: int = 1000
    min_alphanumeric: float = 0.25
    drop_generated: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, 1, "max_bytes", "max_mean_line_length", "max_line_length")
        require_fraction(self, "min_alphanumeric")


def rejection(text: str, rules: FilterRules) -> str | None:
    """Return the reason for dropping a file, or None to keep it. `text` has "\\n" line endings."""
    if not text or text.isspace():
        return "empty"
    if "\0" in text:
        return "binary"
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        return "undecodable"
    if len(encoded) >= rules.max_bytes:
        return "too_large"
    lines = text.removesuffix("\n").split("\n")
    if rules.drop_generated and _is_generated(lines[:_HEADER_LINES]):
        return "auto_generated"
    if max(map(len, lines)) > rules.max_line_length:
        return "longest_line"
    if sum(map(len, lines)) / len(lines) > rules.max_mean_line_length:
        return "mean_line_length"
    if _alphanumeric_count(text, encoded) / len(text) < rules.min_alphanumeric:
        return "low_alphanumeric"
    return None


def _is_generated(header: list[str]) -> bool:
    """Only the lines above the first definition count: further down, a file may merely talk about generating."""
    lowered = "\n".join(header).lower()
    if not any(word in lowered for word in ("generat", "created by", "$antlr")):  # far quicker than the pattern
        return False
    for line in header:
        if _CODE.match(line):
            break
        if _GENERATED.search(line.strip("#\"' \t*!")):
            return True
    return False


def _alphanumeric_count(text: str, encoded: bytes) -> int:
    """Count the letters and digits: the ASCII ones in one quick pass over the bytes, and the others one by one."""
    others = encoded.translate(None, _ASCII_ALPHANUMERIC)
    count = len(encoded) - len(others)
    if not text.isascii():
        non_ascii = re.findall("[^\0-\x7f]", others.decode())
        count += sum(map(str.isalnum, non_ascii))
    return count
