"""Conversations as token ids, through the tokenizer's own chat template."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.tokenizer.codec import Codec

# For a model that has none. It needs no new token.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ '### Response:\\n' + message.content + eos_token }}"
    "{% elif message.role == 'system' %}{{ message.content + '\\n\\n' }}"
    "{% else %}{{ '### Instruction:\\n' + message.content + '\\n\\n' }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Response:\\n' }}{% endif %}"
)
# Noncharacters, which Unicode keeps out of texts for uses like these.
_QUOTED = "\ufdd0"
_REPLY = "\ufdd1"


@dataclasses.dataclass(frozen=True)
class Conversation:
    messages: Sequence[Row]
    tools: Sequence[Row] | None = None
    first_learnt: int = 0  # assistant turns before this message belong to the prompt


class ChatTemplate:
    """What looks like a special token inside a message is ordinary text."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._tokenizer = tokenizer = codec.tokenizer
        require(
            tokenizer.chat_template,
            f"'{tokenizer.name_or_path}' has no chat template. Leave out --chat, or use an instruction-tuned model.",
        )
        added = tokenizer.added_tokens_decoder
        self._special = {token: each.content for token, each in added.items() if each.special}
        self._special_text = re.compile("|".join(map(re.escape, self._special.values())) or "(?!)")
        self._delimiters = {token for token, each in added.items() if each.content.strip()}

    def prompt(self, request: str) -> tuple[int, ...]:
        """Up to where the assistant's reply to one user's message starts."""
        text = self._render(self._quoted([{"role": "user", "content": request}]), None, add_generation_prompt=True)
        return tuple(token for token, _, _ in self._tokens(text))

    def encode(self, conversation: Conversation) -> tuple[list[int], list[bool]]:
        """The ids up to the end of the last reply, and whether each is the assistant's to write."""
        messages = self._quoted(conversation.messages)
        text = self._render(messages, conversation.tools)
        tokens = self._tokens(text)
        ids = [token for token, _, _ in tokens]
        is_target = [False] * len(ids)
        last = 0
        for turn, message in enumerate(messages):
            if message["role"] == "assistant" and turn >= conversation.first_learnt:
                start, end = self._span(text, messages, turn, conversation.tools)
                first = sum(token_end <= start for _, _, token_end in tokens)
                last = self._with_end_of_turn(ids, sum(token_start < end for _, token_start, _ in tokens))
                is_target[first:last] = [True] * (last - first)
        if last and ids[last - 1] not in self._delimiters:  # or the model would never learn to stop
            return [*ids[:last], self._codec.eos], [*is_target[:last], True]
        return ids[:last], is_target[:last]

    @functools.cached_property
    def end_of_turn(self) -> int:
        """A base model's end-of-text token is often another one."""
        messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
        return self.encode(Conversation(messages))[0][-1]

    def _span(self, text: str, messages: list[Row], turn: int, tools: Sequence[Row] | None) -> tuple[int, int]:
        """Where a reply stands: what changes when a mark takes its place. So any template will do."""
        marked = [*messages[:turn], {"role": "assistant", "content": _REPLY}, *messages[turn + 1 :]]
        before, mark, after = self._render(marked, tools).partition(_REPLY)
        require(mark, "The chat template leaves the assistant's text out.")
        start = len(os.path.commonprefix([before, text]))
        return start, len(text) - len(os.path.commonprefix([after[::-1], text[start:][::-1]]))

    def _with_end_of_turn(self, ids: list[int], end: int) -> int:
        for position in range(end, len(ids)):
            if ids[position] in self._delimiters:
                return position + 1
            if self._codec.token_bytes[ids[position]].strip():
                break
        return end

    def _quoted(self, value: Any) -> Any:
        """With a mark before each special token's text."""
        if isinstance(value, str):
            return self._special_text.sub(_QUOTED + r"\g<0>", re.sub(f"[{_QUOTED}{_REPLY}]", "\ufffd", value))
        if isinstance(value, dict):
            return {key: self._quoted(each) for key, each in value.items()}
        return list(map(self._quoted, value)) if isinstance(value, list | tuple) else value

    def _render(self, messages: list[Row], tools: Sequence[Row] | None, **options: bool) -> str:
        try:
            return str(self._tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, **options))
        except Exception as error:  # a template is a program, and can fail in any way
            raise CodexlabError(f"The chat template refuses these messages: {first_line(error)}") from None

    def _tokens(self, text: str) -> list[tuple[int, int, int]]:
        """Each id, with its start and end in `text`."""
        places = [place for place, letter in enumerate(text) if letter != _QUOTED] if _QUOTED in text else None
        ids, offsets = self._codec.encode_with_special_tokens(text.replace(_QUOTED, ""))
        if places is None:
            return [(token, *offset) for token, offset in zip(ids, offsets, strict=True)]
        places.append(len(text))
        tokens: list[tuple[int, int, int]] = []
        for token, (start, end) in zip(ids, offsets, strict=True):
            span = (places[start - 1] + 1 if start else 0, places[end - 1] + 1)
            is_quoted = token in self._special and _QUOTED in text[slice(*span)]
            pieces = self._codec.encode_inside(text[slice(*span)].replace(_QUOTED, "")) if is_quoted else [token]
            tokens += zip(pieces, *map(itertools.repeat, span), strict=False)
        return tokens
