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
        """The places of the replies that are trained on."""
        turns = []
        for turn, message in enumerate(self.messages):
            is_reply = message["role"] == "assistant" and turn >= max(self.first_learnt, 1)
            if is_reply and message.get("weight", 1) and (message["content"].strip() or message.get("tool_calls")):
                turns.append(turn)
        return turns


def split_reasoning(reply: Row) -> tuple[str, Row]:
    """A reply's reasoning, from a key of its own or from the start of its text, and the reply without it."""
    reasoning = next((reply[key] for key in REASONING_KEYS if reply.get(key)), "")
    rest = {key: value for key, value in reply.items() if key not in REASONING_KEYS}
    if inline := _INLINE_REASONING.match(reply["content"]) or _UNOPENED_REASONING.match(reply["content"]):
        rest["content"] = reply["content"][inline.end() :]
        if inline["reasoning"].strip() != reasoning.strip():
            reasoning = f"{reasoning}\n{inline['reasoning']}"
    return reasoning.strip(), rest


def with_reasoning(reply: Row, reasoning: str) -> Row:
    """Under every name that a template reads it by."""
    return reply | dict.fromkeys(REASONING_KEYS, reasoning) if reasoning else reply


def with_call_details(messages: Sequence[Row]) -> list[Row]:
    """Templates read a call's type, and the name of the call that a result answers. Older forms state neither."""
    detailed = []
    waiting: list[Row] = []
    for message in messages:
        if message["role"] != "tool":
            waiting = [{"type": "function"} | call for call in message.get("tool_calls", ())]
            message = message | {"tool_calls": list(waiting)} if waiting else message
        elif waiting and "tool_call_id" not in message:
            message = {"name": waiting.pop(0)["function"]["name"]} | message
        detailed.append(message)
    return detailed
