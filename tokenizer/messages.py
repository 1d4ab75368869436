"""A conversation's messages, in the form that transformers' chat templates take."""

import dataclasses
import re
from collections.abc import Sequence

from codexlab.io.jsonl import Row

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_INLINE_REASONING = re.compile(r"\s*<think>(?P<reasoning>.*?)</think>\s*", re.DOTALL)
_UNOPENED_REASONING = re.compile(r"(?P<reasoning>.*?)^</think>$\s*", re.DOTALL | re.MULTILINE)  # as R1 writes it


@dataclasses.dataclass(frozen=True)
class Conversation:
    messages: Sequence[Row]
    tools: Sequence[Row] | None = None
    first_learnt: int = 0  # assistant turns before this message belong to the prompt
    template_kwargs: Row | None = None

    def learnt_turns(self) -> list[int]:
        """Return the indices of the replies that the loss covers."""
        turns = []
        for turn, message in enumerate(self.messages):
            if message["role"] != "assistant" or turn < max(self.first_learnt, 1):
                continue
            if message.get("weight", 1) and not _is_empty(message):
                turns.append(turn)
        return turns


def _is_empty(reply: Row) -> bool:
    return not reply["content"].strip() and not reply.get("tool_calls")


def split_reasoning(reply: Row) -> tuple[str, Row]:
    """Return a reply's reasoning, from a key of its own or from the start of its text, and the reply without it."""
    reasoning = ""
    for key in REASONING_KEYS:
        if reply.get(key):
            reasoning = reply[key]
            break
    answer = {key: value for key, value in reply.items() if key not in REASONING_KEYS}
    content = reply["content"]
    inline = _INLINE_REASONING.match(content) or _UNOPENED_REASONING.match(content)
    if inline:
        answer["content"] = content[inline.end() :]
        if inline["reasoning"].strip() != reasoning.strip():
            reasoning = f"{reasoning}\n{inline['reasoning']}"
    return reasoning.strip(), answer


def with_reasoning(reply: Row, reasoning: str) -> Row:
    """Return the reply with its reasoning under every key that a template may read."""
    if not reasoning:
        return reply
    return reply | dict.fromkeys(REASONING_KEYS, reasoning)


def with_call_details(messages: Sequence[Row]) -> list[Row]:
    """Give each tool call a type, and each result its call's name. Templates read both; older data has neither."""
    detailed = []
    unanswered: list[Row] = []
    for message in messages:
        if message["role"] != "tool":
            unanswered = [{"type": "function"} | call for call in message.get("tool_calls", ())]
            if unanswered:
                message = message | {"tool_calls": list(unanswered)}
        elif unanswered and "tool_call_id" not in message:
            call = unanswered.pop(0)
            message = {"name": call["function"]["name"]} | message
        detailed.append(message)
    return detailed
