"""Conversations as token ids, through the tokenizer's own chat template.

The loss covers exactly what the model must write after the prompt that sampling gives it. So each reply is rendered
after its own prompt. Replies share a sequence as long as the next prompt continues the text so far; where the
template rewrites earlier turns, as those that strip reasoning do, a new sequence starts.
"""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.tokenizer.codec import NEVER_MERGED, Codec
from codexlab.tokenizer.messages import Conversation, split_reasoning, with_call_details, with_reasoning
from codexlab.tokenizer.rendering import Renderer

# For a model that has none. It needs no new token.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ '### Response:\\n' + message.content + eos_token }}"
    "{% elif message.role == 'system' %}{{ message.content + '\\n\\n' }}"
    "{% else %}{{ '### Instruction:\\n' + message.content + '\\n\\n' }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Response:\\n' }}{% endif %}"
)
# Marks the text of a special token inside a message as ordinary text. Unicode reserves noncharacters for such uses.
_ESCAPE = "\ufdd0"
_PROBE = Conversation([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])
_TURNS_RENDERED_WHOLE = 8


class CannotShow(Exception):
    """The template leaves out something without which the conversation makes no sense."""

    def __init__(self, kind: str) -> None:
        self.kind = kind


@dataclasses.dataclass
class ChatSequence:
    parts: list[tuple[int, ...]]  # prompts and replies in turn, a prompt first; the loss covers the replies
    left_out: set[str]  # the kinds of thing that the conversation holds and this sequence does not


@dataclasses.dataclass
class _RenderedSequence:
    """A `ChatSequence` before it is tokenized."""

    parts: list[str]
    left_out: set[str]
    last_turn: int  # the index of the message that its last reply is from


class ChatTemplate:
    """Encodes conversations. What looks like a special token inside a message is ordinary text."""

    def __init__(self, codec: Codec) -> None:
        _require_template(codec)
        self._codec = codec
        self._renderer = Renderer(codec)
        self._special_text = re.compile("|".join(map(re.escape, codec.special_tokens.values())) or "(?!)")

    def prompt(self, request: str) -> tuple[int, ...]:
        """Return the ids of one user's message, up to where the assistant's reply starts."""
        messages = self._escape([{"role": "user", "content": request}])
        return self._encode_text(self._renderer.prompt(messages, Conversation(messages)))

    def encode(self, conversation: Conversation) -> Iterator[ChatSequence]:
        """Yield the sequences to train on. Each reply that is learnt is in the loss of exactly one."""
        turns = conversation.learnt_turns()
        if not turns:
            return
        messages = with_call_details(conversation.messages[: turns[-1] + 1])
        messages = [self._renderer.adapt(self._escape_message(message)) for message in messages]
        conversation = dataclasses.replace(conversation, messages=messages, tools=self._escape(conversation.tools))

        # A conversation makes sense without its list of tools, but not without its calls or messages.
        omitted = self._renderer.find_omitted_kinds(conversation)
        essential = sorted(omitted - {"tools"})
        if essential:
            raise CannotShow("tool_call" if "tool_call" in essential else essential[0])

        while turns:
            rendered = self._render_sequence(conversation, turns)
            yield ChatSequence(self._encode_parts(rendered.parts), rendered.left_out | omitted)
            turns = turns[turns.index(rendered.last_turn) + 1 :]

    @functools.cached_property
    def end_of_turn(self) -> int:
        """The token that ends a reply. In a base model this is often not the end-of-text token."""
        return self._probe_sequence().parts[-1][-1]

    def own_tokens(self) -> list[int]:
        """Return the ids of the added tokens that the template writes."""
        written: set[int] = set()
        for part in self._probe_sequence().parts:
            written.update(part)
        source = str(self._codec.tokenizer.chat_template)
        return sorted(token for token, text in self._codec.markers.items() if token in written or text in source)

    def _probe_sequence(self) -> ChatSequence:
        return next(self.encode(_PROBE))

    def _render_sequence(self, conversation: Conversation, turns: Sequence[int]) -> _RenderedSequence:
        """Render the first of these replies, and as many more as the template writes straight after it.

        To render every reply after all that went before takes quadratic time. So in a long conversation each is
        rendered after its nearest messages alone, and the result is checked against one whole rendering.
        """
        if len(turns) > _TURNS_RENDERED_WHOLE:
            rendered = self._join_replies(conversation, turns, abridge=True)
            whole_prompt = self._renderer.prompt(conversation.messages[: rendered.last_turn], conversation)
            if "".join(rendered.parts[:-1]) == whole_prompt:
                return rendered
        return self._join_replies(conversation, turns, abridge=False)

    def _join_replies(self, conversation: Conversation, turns: Sequence[int], abridge: bool) -> _RenderedSequence:
        messages = conversation.messages
        prompt = self._renderer.prompt(messages[: turns[0]], conversation)
        rendered = _RenderedSequence(parts=[prompt], left_out=set(), last_turn=turns[0])
        contexts = _abridged_contexts(messages, turns) if abridge else _whole_contexts(messages, turns)
        next_turns = [*turns[1:], None]
        for turn, next_turn, context in zip(turns, next_turns, contexts, strict=True):
            if abridge:
                prompt = self._renderer.prompt(context, conversation)
            reply = self._renderer.reply(context, prompt, messages[turn], conversation)
            rendered.parts.append(reply.text)
            rendered.last_turn = turn
            rendered.left_out |= reply.left_out
            if next_turn is None:
                break

            # The next reply joins this sequence only if its prompt continues the text so far.
            text_so_far = prompt + reply.text
            prompt = self._renderer.prompt([*context, *messages[turn:next_turn]], conversation)
            if not prompt.startswith(text_so_far):
                break
            rendered.parts.append(prompt[len(text_so_far) :])
        return rendered

    def _encode_parts(self, parts: Sequence[str]) -> list[tuple[int, ...]]:
        """Encode each part as it follows the one before, without ever changing that earlier part's tokens.

        So a prompt gets the tokens that sampling gives it, even where the reply's first letters would join its last.
        """
        encoded = [self._encode_text(parts[0])]
        for previous, part in itertools.pairwise(parts):
            previous_ids = encoded[0] if len(encoded) == 1 else self._encode_text(previous)
            joined_ids = self._encode_text(previous + part)
            if joined_ids[: len(previous_ids)] != previous_ids:  # a token spans the boundary
                previous_ids = self._encode_text(NEVER_MERGED)
                joined_ids = self._encode_text(NEVER_MERGED + part)
            encoded.append(joined_ids[len(previous_ids) :])
        return encoded

    def _escape_message(self, message: Row) -> Row:
        if message["role"] != "assistant":
            return dict(self._escape(message))
        reasoning, answer = split_reasoning(message)
        if not self._special_text.search(message["content"]) and "</think>" not in answer["content"]:
            return dict(self._escape(message))
        # The tags around the reasoning stay tags. One in the answer is text, at which a template would cut it.
        escaped: Row = self._escape(with_reasoning(answer, reasoning))
        escaped["content"] = escaped["content"].replace("</think>", f"</{_ESCAPE}think>")
        return escaped

    def _escape(self, value: Any) -> Any:
        """Put `_ESCAPE` before each special token's text, in all the strings of a JSON value."""
        if isinstance(value, str):
            return self._special_text.sub(_ESCAPE + r"\g<0>", value.replace(_ESCAPE, "\ufffd"))
        if isinstance(value, dict):
            return {key: self._escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape(item) for item in value]
        return value

    def _encode_text(self, text: str) -> tuple[int, ...]:
        """Encode rendered text: the template's special tokens as themselves, and escaped ones as ordinary text."""
        ids, offsets = self._codec.encode_with_special_tokens(text.replace(_ESCAPE, ""))
        if _ESCAPE not in text:
            return tuple(ids)
        # The offsets count characters without the escapes. This list leads back to indices in `text`.
        index_in_text = [index for index, character in enumerate(text) if character != _ESCAPE]
        result: list[int] = []
        for token, (start, end) in zip(ids, offsets, strict=True):
            after_previous_token = index_in_text[start - 1] + 1 if start else 0
            span = text[after_previous_token : index_in_text[end - 1] + 1]
            if token in self._codec.special_tokens and _ESCAPE in span:
                result += self._codec.encode_inside(span.replace(_ESCAPE, ""))
            else:
                result.append(token)
        return tuple(result)


def _whole_contexts(messages: Sequence[Row], turns: Sequence[int]) -> Iterator[Sequence[Row]]:
    for turn in turns:
        yield messages[:turn]


def _abridged_contexts(messages: Sequence[Row], turns: Sequence[int]) -> Iterator[Sequence[Row]]:
    """Yield for each turn the system messages, the latest request, and the messages from the previous reply on."""
    roles = [message["role"] for message in messages]
    first_request = roles.index("user") if "user" in roles else 0
    wanted = set(turns)
    latest_request: list[Row] = []
    recent: list[Row] = []
    for index, message in enumerate(messages):
        if index in wanted:
            if index > first_request:
                yield [*messages[:first_request], *latest_request, *recent]
            else:
                yield messages[:index]
        if message["role"] == "user":
            latest_request = [message]
            recent = []
        elif message["role"] == "assistant":
            recent = [message]
        else:
            recent.append(message)


def ensure_chat_template(codec: Codec) -> None:
    if not codec.tokenizer.chat_template:
        say("  this model has no chat template, so it gets a plain one. Ask it with --chat afterwards")
        bos = "{{ bos_token }}" if codec.bos else ""
        codec.tokenizer.chat_template = bos + PLAIN_TEMPLATE


def set_template_defaults(codec: Codec, arguments: Row | None) -> None:
    """Write the arguments into the template itself, so that they are saved with it and hold in any other tool."""
    if not arguments:
        return
    _require_template(codec)
    template = codec.tokenizer.chat_template
    preamble = ""
    for name, value in arguments.items():
        is_read = name.isidentifier() and re.search(rf"\b{name}\b", str(template))
        require(is_read, f"chat_template_kwargs sets '{name}', which this chat template never reads.")
        if not isinstance(value, str | int | float | list):
            raise CodexlabError(f"chat_template_kwargs: {name} must be text, a number, a list, true or false.")
        literal = json.dumps(value, ensure_ascii=False)
        preamble += f"{{%- if {name} is not defined %}}{{%- set {name} = {literal} %}}{{%- endif %}}"
    if isinstance(template, dict):  # one for each use, such as with tools
        codec.tokenizer.chat_template = {use: preamble + text for use, text in template.items()}
    else:
        codec.tokenizer.chat_template = preamble + template


def _require_template(codec: Codec) -> None:
    require(
        codec.tokenizer.chat_template,
        f"'{codec.tokenizer.name_or_path}' has no chat template. Leave out --chat, or use an instruction-tuned model.",
    )
