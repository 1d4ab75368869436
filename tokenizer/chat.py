"""Conversations as token ids, through the tokenizer's own chat template.

The loss covers exactly what the model must write after the prompt that sampling gives it. So each reply is rendered
after its own prompt. Replies share a sequence as long as the next prompt goes on from the text so far; where the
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
from codexlab.tokenizer.codec import UNMERGED, Codec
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
_QUOTED = "\ufdd0"  # a noncharacter, which Unicode keeps out of texts for uses like this
_PROBE = Conversation([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])
_TURNS_RENDERED_WHOLE = 8


class CannotShow(Exception):
    """The template leaves out something without which the conversation makes no sense."""

    def __init__(self, kind: str) -> None:
        self.kind = kind


@dataclasses.dataclass
class ChatSequence:
    parts: list[tuple[int, ...]]  # masked and learnt in turn, a prompt first
    left_out: set[str]  # the kinds of thing that the conversation holds and this sequence does not


@dataclasses.dataclass
class _Texts:
    """A `ChatSequence` before it is tokenized."""

    parts: list[str]
    left_out: set[str]
    last_turn: int


class ChatTemplate:
    """What looks like a special token inside a message is ordinary text."""

    def __init__(self, codec: Codec) -> None:
        _require_template(codec)
        self._codec = codec
        self._renderer = Renderer(codec)
        self._special_text = re.compile("|".join(map(re.escape, codec.special_tokens.values())) or "(?!)")

    def prompt(self, request: str) -> tuple[int, ...]:
        """Up to where the assistant's reply to one user's message starts."""
        messages = self._quoted([{"role": "user", "content": request}])
        return self._ids(self._renderer.prompt(messages, Conversation(messages)))

    def encode(self, conversation: Conversation) -> Iterator[ChatSequence]:
        """Each reply that is learnt stands in the loss of one of these."""
        turns = conversation.learnt_turns()
        if not turns:
            return
        messages = list(map(self._prepared, with_call_details(conversation.messages[: turns[-1] + 1])))
        conversation = dataclasses.replace(conversation, messages=messages, tools=self._quoted(conversation.tools))
        not_shown = self._renderer.cannot_show(conversation)
        if needed := sorted(not_shown - {"tools"}, key=lambda kind: kind != "tool_call"):
            raise CannotShow(needed[0])
        while turns:
            texts = self._sequence(conversation, turns)
            yield ChatSequence(self._tokenized(texts.parts), texts.left_out | not_shown)
            turns = turns[turns.index(texts.last_turn) + 1 :]

    @functools.cached_property
    def end_of_turn(self) -> int:
        """A base model's end-of-text token is often another one."""
        return next(self.encode(_PROBE)).parts[-1][-1]

    def own_tokens(self) -> list[int]:
        """The added tokens that the template writes."""
        probed = {token for part in next(self.encode(_PROBE)).parts for token in part}
        source = str(self._codec.tokenizer.chat_template)
        return sorted(token for token, text in self._codec.markers.items() if token in probed or text in source)

    def _sequence(self, conversation: Conversation, turns: Sequence[int]) -> _Texts:
        """The first of these replies, and as many more as the template writes straight after it.

        To render every reply after all that went before takes quadratic time. So in a long conversation each is
        rendered after its nearest messages alone, and the result is checked against one whole rendering.
        """
        if len(turns) > _TURNS_RENDERED_WHOLE:
            texts = self._joined_replies(conversation, turns, abridge=True)
            whole_prompt = self._renderer.prompt(conversation.messages[: texts.last_turn], conversation)
            if "".join(texts.parts[:-1]) == whole_prompt:
                return texts
        return self._joined_replies(conversation, turns, abridge=False)

    def _joined_replies(self, conversation: Conversation, turns: Sequence[int], abridge: bool) -> _Texts:
        messages = conversation.messages
        renderer = self._renderer
        prompt = renderer.prompt(messages[: turns[0]], conversation)
        texts = _Texts([prompt], set(), turns[0])
        contexts = _abridged_contexts(messages, turns) if abridge else (messages[:turn] for turn in turns)
        for number, (turn, context) in enumerate(zip(turns, contexts, strict=True), start=1):
            if abridge:
                prompt = renderer.prompt(context, conversation)
            reply, left_out = renderer.reply(context, prompt, messages[turn], conversation)
            texts.parts.append(reply)
            texts.last_turn = turn
            texts.left_out |= left_out
            if number == len(turns):
                break
            so_far = prompt + reply
            prompt = renderer.prompt([*context, *messages[turn : turns[number]]], conversation)
            if not prompt.startswith(so_far):
                break
            texts.parts.append(prompt[len(so_far) :])
        return texts

    def _tokenized(self, parts: Sequence[str]) -> list[tuple[int, ...]]:
        """A prompt gets the tokens that sampling gives it, even where the reply's first letters would join its last."""
        tokenized = [self._ids(parts[0])]
        for before, part in itertools.pairwise(parts):
            alone = self._ids(before) if len(tokenized) > 1 else tokenized[0]
            joined = self._ids(before + part)
            if joined[: len(alone)] != alone:
                alone = self._ids(UNMERGED)
                joined = self._ids(UNMERGED + part)
            tokenized.append(joined[len(alone) :])
        return tokenized

    def _prepared(self, message: Row) -> Row:
        if message["role"] != "assistant":
            return self._renderer.adapted(self._quoted(message))
        reasoning, answer = split_reasoning(message)
        if not (self._special_text.search(message["content"]) or "</think>" in answer["content"]):
            return self._renderer.adapted(self._quoted(message))
        # The marks around its reasoning stay marks. One in its answer is text, at which a template would cut it.
        quoted = self._quoted(with_reasoning(answer, reasoning))
        quoted["content"] = quoted["content"].replace("</think>", f"</{_QUOTED}think>")
        return self._renderer.adapted(quoted)

    def _quoted(self, value: Any) -> Any:
        """With a mark before each special token's text."""
        if isinstance(value, str):
            return self._special_text.sub(_QUOTED + r"\g<0>", value.replace(_QUOTED, "\ufffd"))
        if isinstance(value, dict):
            return {key: self._quoted(each) for key, each in value.items()}
        return list(map(self._quoted, value)) if isinstance(value, list | tuple) else value

    def _ids(self, text: str) -> tuple[int, ...]:
        ids, offsets = self._codec.encode_with_special_tokens(text.replace(_QUOTED, ""))
        if _QUOTED not in text:
            return tuple(ids)
        places = [place for place, letter in enumerate(text) if letter != _QUOTED]
        unquoted: list[int] = []
        for token, (start, end) in zip(ids, offsets, strict=True):
            marked = text[places[start - 1] + 1 if start else 0 : places[end - 1] + 1]
            if token in self._codec.special_tokens and _QUOTED in marked:
                unquoted += self._codec.encode_inside(marked.replace(_QUOTED, ""))
            else:
                unquoted.append(token)
        return tuple(unquoted)


def _abridged_contexts(messages: Sequence[Row], turns: Sequence[int]) -> Iterator[list[Row]]:
    """For each turn: the system messages, the latest request, and what has happened since the previous reply."""
    opening = next((place for place, message in enumerate(messages) if message["role"] == "user"), 0)
    wanted = set(turns)
    request: list[Row] = []
    since: list[Row] = []
    for place, message in enumerate(messages):
        if place in wanted:
            yield [*messages[:opening], *request, *since] if place > opening else list(messages[:place])
        if message["role"] == "user":
            request = [message]
            since = []
        elif message["role"] == "assistant":
            since = [message]
        else:
            since = [*since, message]


def ensure_chat_template(codec: Codec) -> None:
    if not codec.tokenizer.chat_template:
        say("  this model has no chat template, so it gets a plain one. Ask it with --chat afterwards")
        codec.tokenizer.chat_template = "{{ bos_token }}" * len(codec.bos) + PLAIN_TEMPLATE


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
