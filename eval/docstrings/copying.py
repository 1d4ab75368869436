"""The paper counts a docstring as wrong if it copies the body."""

import re

_NGRAM_TOKENS = 4
_COPIED_SHARE = 0.6
_TOKEN = re.compile(r"\w+|\S")


def copies_body(docstring: str, body: str) -> bool:
    """Return whether the docstring holds most of the body's n-grams of words and symbols, however they are spaced."""
    body_without_comments = re.sub(r"(?m)^\s*#.*", "", body)
    body_tokens = _TOKEN.findall(body_without_comments)
    docstring_tokens = _TOKEN.findall(docstring)
    if len(body_tokens) < _NGRAM_TOKENS:  # "return x" is also how a sentence says it, so only an exact copy counts
        return bool(body_tokens) and body_tokens == docstring_tokens
    body_ngrams = _ngrams(body_tokens)
    copied = body_ngrams & _ngrams(docstring_tokens)
    return len(copied) >= _COPIED_SHARE * len(body_ngrams)


def _ngrams(tokens: list[str]) -> set[tuple[str, ...]]:
    return {tuple(tokens[start : start + _NGRAM_TOKENS]) for start in range(len(tokens) - _NGRAM_TOKENS + 1)}
