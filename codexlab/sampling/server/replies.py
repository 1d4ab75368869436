"""Parses completions, in the forms in which different servers send them."""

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
    num_tokens: int
    finish_reason: str | None
    stop: object  # the stop string, or None for the end of text; `...` if the server does not say
    prompt_tokens: int = 0
    system_fingerprint: object = None
    has_reasoning: bool = False  # the server has moved reasoning out of the text, into a field of its own

    @property
    def first_logprob(self) -> float | None:
        return self.tokens[0].logprob if self.tokens else None


def read_replies(body: Row) -> list[Reply]:
    try:
        first, *others = body["choices"]
        return [_parse_choice(choice, body, is_only_choice=not others) for choice in (first, *others)]
    except (LookupError, TypeError, AttributeError, ValueError):
        raise CodexlabError(f"The server's answer is not a completion: {ascii(body)[:300]}. Check --server.") from None


def _parse_choice(choice: Row, body: Row, is_only_choice: bool) -> Reply:
    usage = body.get("usage") or {}
    tokens = _parse_tokens(choice.get("logprobs") or {})
    num_tokens = len(tokens)
    if not tokens and is_only_choice:  # the usage is a total over all choices
        num_tokens = _parse_count(usage.get("completion_tokens"))
    text = choice["message"].get("content") if "message" in choice else choice["text"]
    stop = choice.get("stop_reason", choice.get("matched_stop", ...))  # vLLM's name, and SGLang's
    if isinstance(stop, int):  # the id of a token that ends the text
        stop = None
    message = choice.get("message", {})
    return Reply(
        text="" if text is None else _require_text(text),
        tokens=tokens,
        num_tokens=num_tokens,
        finish_reason=choice.get("finish_reason"),
        stop=stop,
        prompt_tokens=_parse_count(usage.get("prompt_tokens")),
        system_fingerprint=body.get("system_fingerprint"),
        has_reasoning=any(message.get(key) for key in REASONING_KEYS),
    )


def _parse_tokens(logprobs: dict[str, Any]) -> list[Token]:
    if "content" in logprobs:  # the chat endpoint's form, which llama.cpp uses for both endpoints
        pairs = [(entry["token"], entry["logprob"]) for entry in logprobs["content"] or []]
    else:
        pairs = list(zip(logprobs.get("tokens") or [], logprobs.get("token_logprobs") or [], strict=True))
    return [Token(_require_text(text), _parse_logprob(logprob)) for text, logprob in pairs]


def _require_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def _parse_logprob(value: Any) -> float | None:
    """Return None for anything but a finite number. Servers also send NaN, infinities, null, and these as text."""
    if type(value) in (int, float) and abs(value) < 1e30:
        return float(value)
    return None


def _parse_count(value: Any) -> int:
    return value if type(value) is int and value > 0 else 0
