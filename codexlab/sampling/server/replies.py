"""A completion as servers report it."""

import dataclasses
from typing import Any

from codexlab.io.errors import CodexlabError
from codexlab.io.jsonl import Row
from codexlab.tokenizer.messages import REASONING_KEYS


@dataclasses.dataclass(frozen=True)
class Token:
    text: str
    logprob: float | None


@dataclasses.dataclass(frozen=True)
class Reply:
    text: str
    tokens: list[Token]  # empty if the server lists none
    count: int
    finish_reason: str | None
    stop: object  # the stop string, or None for the end of text; `...` if the server does not say
    prompt_tokens: int = 0
    system_fingerprint: object = None
    has_reasoning: bool = False  # which the server has taken out of the text


def read_replies(body: Row) -> list[Reply]:
    try:
        first, *others = body["choices"]
        return [_reply(choice, body, is_alone=not others) for choice in (first, *others)]
    except (LookupError, TypeError, AttributeError, ValueError):
        raise CodexlabError(f"The server's answer is not a completion: {ascii(body)[:300]}. Check --server.") from None


def _reply(choice: Row, body: Row, is_alone: bool) -> Reply:
    usage = body.get("usage") or {}
    tokens = _tokens(choice.get("logprobs") or {})
    count = len(tokens) or (_count(usage.get("completion_tokens")) if is_alone else 0)
    reason = choice.get("finish_reason")
    text = choice["message"].get("content") if "message" in choice else choice["text"]
    stop = choice.get("stop_reason", choice.get("matched_stop", ...))  # vLLM's name, and SGLang's
    return Reply(
        ("" if text is None else text) + "",
        tokens,
        count,
        reason,
        None if isinstance(stop, int) else stop,
        _count(usage.get("prompt_tokens")),
        body.get("system_fingerprint"),
        any(map(choice.get("message", {}).get, REASONING_KEYS)),
    )


def _tokens(logprobs: dict[str, Any]) -> list[Token]:
    if "content" in logprobs:  # the chat endpoint's form, which llama.cpp uses for both
        pairs = [(each["token"], each["logprob"]) for each in logprobs["content"] or []]
    else:
        pairs = list(zip(logprobs.get("tokens") or [], logprobs.get("token_logprobs") or [], strict=True))
    return [Token(text + "", _logprob(logprob)) for text, logprob in pairs]


def _logprob(value: Any) -> float | None:
    """Servers also send NaN, infinities, null, and any of these as text."""
    return float(value) if type(value) in (int, float) and abs(value) < 1e30 else None


def _count(value: Any) -> int:
    return value if type(value) is int and value > 0 else 0
