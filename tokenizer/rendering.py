"""Messages as the text that a chat template makes of them.

A template is a program, and no two agree on where reasoning goes or how a turn ends. So nothing here parses one: its
behaviour is found by rendering probe messages, and looking for a mark in the result.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.messages import Conversation, split_reasoning, with_reasoning

MARK = "zqmarkqz"  # a text that comes through any escaping unchanged
_NUMBERED_MARK = re.compile(rf"{MARK}\d+x")
_REQUEST = {"role": "user", "content": "Question"}
_REPLY = {"role": "assistant", "content": MARK}
_CALL: Row = {"id": "call00001", "type": "function", "function": {"name": MARK, "arguments": {"key": "value"}}}


class _ReasoningTags(NamedTuple):
    open: str
    close: str
    before: str  # `open` with its whitespace, as it is written before the reasoning
    after: str  # likewise for `close`


_THINK_TAGS = _ReasoningTags("<think>", "</think>", "<think>\n", "\n</think>\n\n")
_KNOWN_TAGS = [
    _THINK_TAGS,
    _ReasoningTags("<|channel>thought", "<channel|>", "<|channel>thought\n", "\n<channel|>"),
    _ReasoningTags("[THINK]", "[/THINK]", "[THINK]", "[/THINK]"),
]


class Reply(NamedTuple):
    text: str  # up to and including the token that ends the turn
    left_out: set[str]  # the kinds of thing that its message holds and the text cannot


class Renderer:
    def __init__(self, codec: Codec) -> None:
        self._tokenizer = codec.tokenizer
        self._source = str(codec.tokenizer.chat_template)
        self._delimiters = sorted(codec.markers.values(), key=len, reverse=True)
        self._tags = _find_reasoning_tags(self._source)

    def prompt(self, messages: Sequence[Row], conversation: Conversation) -> str:
        """Return the text that sampling gives the model after these messages."""
        return self._render(messages, conversation, add_generation_prompt=True)

    def reply(self, context: Sequence[Row], prompt: str, message: Row, conversation: Conversation) -> Reply:
        """Return what the model must write for `message`. `prompt` is the prompt of the messages in `context`."""
        reasoning, answer = split_reasoning(message)
        prompt_opens_reasoning = prompt.rstrip().endswith(self._tags.open)
        prompt_closes_reasoning = prompt.rstrip().endswith(self._tags.close)
        left_out = set()
        if prompt_closes_reasoning and reasoning:
            left_out.add("reasoning")
            reasoning = ""
            message = answer

        whole_text = self._render([*context, message], conversation)
        text = whole_text[len(prompt) :]
        leaves_reasoning_open = prompt_opens_reasoning and self._tags.close not in text
        if not whole_text.startswith(prompt) or reasoning not in text or leaves_reasoning_open:
            # The template writes a finished turn otherwise than a model does, so the turn is put together here.
            text = self._render_answer(context, answer, conversation)
            if prompt_opens_reasoning:
                text = reasoning + self._tags.after + text
            elif reasoning:
                text = self._tags.before + reasoning + self._tags.after + text
            elif answer["content"]:
                text = self._text_before_reply + text

        is_call = bool(answer.get("tool_calls"))
        if is_call and answer["content"].strip() not in text:
            left_out.add("text_beside_calls")
        return Reply(self._end_turn(text, is_call), left_out)

    def adapt(self, message: Row) -> Row:
        """Return the message in the form that this template expects."""
        if message["role"] == "developer" and "developer" not in self._source:
            return message | {"role": "system"}
        if message["role"] != "assistant":
            return message
        if message.get("tool_calls") and self._takes_arguments_as_text:
            message = message | {"tool_calls": list(map(_with_arguments_as_text, message["tool_calls"]))}
        reasoning, answer = split_reasoning(message)
        return with_reasoning(answer, reasoning) if self._reads_reasoning_key else message

    def find_omitted_kinds(self, conversation: Conversation) -> set[str]:
        """Return the kinds of thing that the template drops from this conversation: tools, tool_call or a role."""
        # Put a numbered mark into each thing that may be dropped, and see which marks come out.
        kind_of_mark: dict[str, str] = {}

        def new_mark(kind: str) -> str:
            mark = f"{MARK}{len(kind_of_mark)}x"
            kind_of_mark[mark] = kind
            return mark

        def mark_function(call: Row, kind: str) -> Row:
            return call | {"function": call["function"] | {"name": new_mark(kind)}}

        messages = []
        for message in conversation.messages:
            if message.get("tool_calls"):
                calls = [mark_function(call, "tool_call") for call in message["tool_calls"]]
                messages.append(message | {"tool_calls": calls})
            elif message["role"] in ("user", "assistant"):
                messages.append(message)
            else:
                messages.append(message | {"content": new_mark(f"{message['role']}_message")})
        tools = []
        for tool in conversation.tools or ():
            tools.append(mark_function(tool, "tools") if "function" in tool else tool)
        if not kind_of_mark:
            return set()

        marked = Conversation(messages, tools or None, template_kwargs=conversation.template_kwargs)
        rendered_marks = set(_NUMBERED_MARK.findall(self._render(messages, marked)))
        return {kind for mark, kind in kind_of_mark.items() if mark not in rendered_marks}

    def _render_answer(self, context: Sequence[Row], answer: Row, conversation: Conversation) -> str:
        """Render a reply that has no reasoning, from its first word or tool call on."""
        text = self._render([*context, answer], conversation)
        before_any_reply = self._render([*context, _REPLY], conversation).partition(MARK)[0]
        return text[len(os.path.commonprefix([before_any_reply, text])) :]

    def _end_turn(self, text: str, is_call: bool) -> str:
        """Make the text end with the token that hands the turn back, or the model would never learn to stop."""
        end_token, trailer = self._end_token_and_trailer
        if end_token:
            if text.endswith(end_token + trailer):
                return text.removesuffix(trailer)
            return text.rstrip()

        # Some templates end a turn only by opening the next one.
        text = text.removesuffix(trailer)
        following = self._text_after_call if is_call else self._text_after_reply
        for delimiter in self._delimiters:
            if following.lstrip().startswith(delimiter):
                return text + delimiter
        return text + str(self._tokenizer.eos_token)

    @functools.cached_property
    def _end_token_and_trailer(self) -> tuple[str, str]:
        """The token that ends a reply, or "" if there is none, and what the template writes after it."""
        _, mark, closing = self._render([_REQUEST, _REPLY]).partition(MARK)
        require(mark, "The chat template leaves the assistant's text out.")
        stripped = closing.rstrip()
        candidates = [delimiter for delimiter in self._delimiters if delimiter in closing]
        if not candidates:
            return "", closing[len(stripped) :]
        candidates.sort(key=closing.index)
        # A second token may close every turn, or only the whole text, as an end-of-text token does.
        last_closes_every_turn = stripped.endswith(candidates[-1]) and self._text_after_reply.startswith(stripped)
        end_token = candidates[-1] if last_closes_every_turn else candidates[0]
        return end_token, closing.partition(end_token)[2]

    @functools.cached_property
    def _text_after_reply(self) -> str:
        return self._render([_REQUEST, _REPLY, _REQUEST]).partition(MARK)[2]

    @functools.cached_property
    def _text_after_call(self) -> str:
        messages = [_REQUEST, self.adapt({"role": "assistant", "content": "", "tool_calls": [_CALL]})]
        result = {"role": "tool", "content": "Result", "tool_call_id": _CALL["id"]}
        return self._render([*messages, result]).removeprefix(self._render(messages))

    @functools.cached_property
    def _text_before_reply(self) -> str:
        """What stands between the prompt and a reply's first word, such as a space."""
        prompt = self._render([_REQUEST], add_generation_prompt=True)
        before_reply = self._render([_REQUEST, _REPLY]).partition(MARK)[0]
        return before_reply.removeprefix(prompt) if before_reply.startswith(prompt) else ""

    @functools.cached_property
    def _reads_reasoning_key(self) -> bool:
        """Whether the template takes reasoning from a key of the message, rather than from <think> in its text."""
        if self._tags != _THINK_TAGS:
            return True
        reply = with_reasoning({"role": "assistant", "content": ""}, MARK)
        call = _CALL | {"function": {"name": "name", "arguments": {}}}
        return self._shows_mark(reply | {"content": "Answer"}) or self._shows_mark(reply | {"tool_calls": [call]})

    @functools.cached_property
    def _takes_arguments_as_text(self) -> bool:
        reply = {"role": "assistant", "content": ""}
        takes_object = self._shows_mark(reply | {"tool_calls": [_CALL]})
        return not takes_object and self._shows_mark(reply | {"tool_calls": [_with_arguments_as_text(_CALL)]})

    def _shows_mark(self, reply: Row) -> bool:
        try:
            return MARK in self._render([_REQUEST, reply])
        except CodexlabError:
            return False

    @functools.cached_property
    def _takes_content_parts(self) -> bool:
        """Whether the template reads a message only as a list of typed parts, as some multimodal models' do."""
        with contextlib.suppress(CodexlabError):
            if MARK in self._apply_template([{"role": "user", "content": MARK}], {}):
                return False
        with contextlib.suppress(CodexlabError):
            return MARK in self._apply_template([_with_content_parts({"role": "user", "content": MARK})], {})
        return False

    def _render(self, messages: Sequence[Row], conversation: Conversation | None = None, **options: bool) -> str:
        arguments: Row = {}
        if conversation:
            arguments = {"tools": conversation.tools, **(conversation.template_kwargs or {})}
        if self._takes_content_parts:
            messages = list(map(_with_content_parts, messages))
        return self._apply_template(messages, arguments | options)

    def _apply_template(self, messages: Sequence[Row], arguments: Row) -> str:
        try:
            return str(self._tokenizer.apply_chat_template(list(messages), **arguments, tokenize=False))
        except Exception as error:  # a template can fail in any way
            raise CodexlabError(f"The chat template refuses these messages: {first_line(error)}") from None


def _find_reasoning_tags(template_source: str) -> _ReasoningTags:
    for tags in _KNOWN_TAGS:
        if tags.close in template_source:
            return tags
    return _THINK_TAGS


def _with_content_parts(message: Row) -> Row:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_arguments_as_text(call: Row) -> Row:
    arguments = call["function"].get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": text}}
