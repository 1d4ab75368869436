"""A completion as servers report it."""

import dataclasses
from typing import Any

from codexlab.io.errors import CodexlabError
from codexlab.io.jsonl import Row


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
    stop: object  # vLLM names the stop string, or gives null for the end of text; others do not say


def read_reply(body: Row) -> Reply:
    try:
        choice = body["choices"][0]
        tokens = _tokens(choice.get("logprobs") or {})
        count = len(tokens) or (body.get("usage") or {}).get("completion_tokens") or 0
        text = (choice["message"].get("content") or "") if "message" in choice else choice["text"]
        return Reply(text + "", tokens, count, choice.get("finish_reason"), choice.get("stop_reason", ...))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise CodexlabError(f"The server's answer is not a completion: {ascii(body)[:300]}. Check --server.") from None


def _tokens(logprobs: dict[str, Any]) -> list[Token]:
    if "content" in logprobs:  # the chat endpoint's form, which llama.cpp uses for both
        return [Token(each["token"], each["logprob"]) for each in logprobs["content"] or []]
    pairs = zip(logprobs.get("tokens") or [], logprobs.get("token_logprobs") or [], strict=True)
    return [Token(text, logprob) for text, logprob in pairs]
