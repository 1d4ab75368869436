"""Messages as the text that a chat template makes of them.

A template is a program, and no two agree on where reasoning goes or how a turn ends. So nothing here parses one: its
habits are found by rendering made-up messages.
"""

import contextlib
import functools
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.messages import Conversation, split_reasoning, with_reasoning

MARK = "zqmarkqz"  # it comes through any escaping unchanged
_REQUEST = {"role": "user", "content": "Question"}
_REPLY = {"role": "assistant", "content": MARK}
_CALL: Row = {"id": "call00001", "type": "function", "function": {"name": MARK, "arguments": {"key": "value"}}}
# What opens reasoning, what closes it, and the two as they are written around it. The first are the usual ones.
_REASONING_MARKS = [
    ("<think>", "</think>", "<think>\n", "\n</think>\n\n"),
    ("<|channel>thought", "<channel|>", "<|channel>thought\n", "\n<channel|>"),
    ("[THINK]", "[/THINK]", "[THINK]", "[/THINK]"),
]


class Reply(NamedTuple):
    text: str  # up to the token that ends the turn
    left_out: set[str]  # the kinds of thing that its message holds and the text cannot


class Renderer:
    def __init__(self, codec: Codec) -> None:
        self._tokenizer = codec.tokenizer
        self._source = str(codec.tokenizer.chat_template)
        self._delimiters = sorted(codec.markers.values(), key=len, reverse=True)
        in_use = (marks for marks in _REASONING_MARKS if marks[1] in self._source)
        self._opens, self._closes, self._before_reasoning, self._after_reasoning = next(in_use, _REASONING_MARKS[0])

    def prompt(self, messages: Sequence[Row], conversation: Conversation) -> str:
        """What sampling gives the model after these messages."""
        return self._render(messages, conversation, add_generation_prompt=True)

    def reply(self, context: Sequence[Row], prompt: str, message: Row, conversation: Conversation) -> Reply:
        """What the model must write after `prompt`, which is that of `context`."""
        reasoning, answer = split_reasoning(message)
        is_thinking_open = prompt.rstrip().endswith(self._opens)
        is_thinking_over = prompt.rstrip().endswith(self._closes)
        left_out = set()
        if is_thinking_over and reasoning:
            left_out.add("reasoning")
            reasoning = ""
            message = answer
        text = self._render([*context, message], conversation)
        written = text[len(prompt) :]
        is_complete = reasoning in written and (self._closes in written or not is_thinking_open)
        if not (text.startswith(prompt) and is_complete):
            # The template writes a finished turn otherwise than a model does, so the turn is put together here.
            written = self._answer(context, answer, conversation)
            if is_thinking_open:
                written = reasoning + self._after_reasoning + written
            elif reasoning:
                written = self._before_reasoning + reasoning + self._after_reasoning + written
            elif answer["content"]:
                written = self._gap + written
        if answer.get("tool_calls") and answer["content"].strip() not in written:
            left_out.add("text_beside_calls")
        return Reply(self._ended(written, is_call=bool(answer.get("tool_calls"))), left_out)

    def adapted(self, message: Row) -> Row:
        """The message in the form that this template expects."""
        if message["role"] == "developer" and "developer" not in self._source:
            return message | {"role": "system"}
        if message["role"] != "assistant":
            return message
        if message.get("tool_calls") and self._takes_arguments_as_text:
            message = message | {"tool_calls": list(map(_with_arguments_as_text, message["tool_calls"]))}
        reasoning, answer = split_reasoning(message)
        return with_reasoning(answer, reasoning) if self._reads_reasoning else message

    def cannot_show(self, conversation: Conversation) -> set[str]:
        """The kinds of thing that the conversation holds and the template leaves out: tools, tool_call or a role."""
        marked = []
        marks: dict[str, str] = {}  # the kind that each stands for

        def mark(kind: str) -> str:
            text = f"{MARK}{len(marks)}x"
            marks[text] = kind
            return text

        def marked_function(call: Row, kind: str) -> Row:
            return call | {"function": call["function"] | {"name": mark(kind)}}

        for message in conversation.messages:
            if message.get("tool_calls"):
                calls = [marked_function(call, "tool_call") for call in message["tool_calls"]]
                marked.append(message | {"tool_calls": calls})
            elif message["role"] in ("user", "assistant"):
                marked.append(message)
            else:
                marked.append(message | {"content": mark(f"{message['role']}_message")})
        tools = [marked_function(tool, "tools") if "function" in tool else tool for tool in conversation.tools or ()]
        if not marks:
            return set()
        text = self._render(marked, Conversation(marked, tools or None, template_kwargs=conversation.template_kwargs))
        shown = {f"{MARK}{piece.partition('x')[0]}x" for piece in text.split(MARK)[1:]}
        return {kind for text, kind in marks.items() if text not in shown}

    def _answer(self, context: Sequence[Row], answer: Row, conversation: Conversation) -> str:
        """A reply that has no reasoning, from its first word or tool call on."""
        text = self._render([*context, answer], conversation)
        opening = self._render([*context, _REPLY], conversation).partition(MARK)[0]
        return text[len(os.path.commonprefix([opening, text])) :]

    def _ended(self, written: str, is_call: bool) -> str:
        """Ending with the token that hands the turn back, or the model would never learn to stop."""
        end, trailer = self._closing
        if end:
            return written.removesuffix(trailer) if written.endswith(end + trailer) else written.rstrip()
        # Some templates end a turn only by opening the next one.
        following = self._after_call if is_call else self._after_reply
        openers = [delimiter for delimiter in self._delimiters if following.lstrip().startswith(delimiter)]
        return written.removesuffix(trailer) + (openers[0] if openers else str(self._tokenizer.eos_token))

    @functools.cached_property
    def _closing(self) -> tuple[str, str]:
        """The token that ends a reply, if there is one, and what the template writes after it."""
        _, mark, closing = self._render([_REQUEST, _REPLY]).partition(MARK)
        require(mark, "The chat template leaves the assistant's text out.")
        ends = sorted((delimiter for delimiter in self._delimiters if delimiter in closing), key=closing.index)
        if not ends:
            return "", closing[len(closing.rstrip()) :]
        # A second token may close every turn, or only the whole text, as an end-of-text token does.
        closes_every_turn = closing.rstrip().endswith(ends[-1]) and self._after_reply.startswith(closing.rstrip())
        end = ends[-1] if closes_every_turn else ends[0]
        return end, closing.partition(end)[2]

    @functools.cached_property
    def _after_reply(self) -> str:
        return self._render([_REQUEST, _REPLY, _REQUEST]).partition(MARK)[2]

    @functools.cached_property
    def _after_call(self) -> str:
        messages = [_REQUEST, self.adapted({"role": "assistant", "content": "", "tool_calls": [_CALL]})]
        result = {"role": "tool", "content": "Result", "tool_call_id": _CALL["id"]}
        return self._render([*messages, result]).removeprefix(self._render(messages))

    @functools.cached_property
    def _gap(self) -> str:
        """What stands between the prompt and a reply's first word, such as a space."""
        prompt = self._render([_REQUEST], add_generation_prompt=True)
        opening = self._render([_REQUEST, _REPLY]).partition(MARK)[0]
        return opening.removeprefix(prompt) if opening.startswith(prompt) else ""

    @functools.cached_property
    def _reads_reasoning(self) -> bool:
        if self._opens != _REASONING_MARKS[0][0]:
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
    def _takes_parts(self) -> bool:
        """Some multimodal models' templates read a message only as a list of typed parts."""
        with contextlib.suppress(CodexlabError):
            if MARK in self._apply([{"role": "user", "content": MARK}], {}):
                return False
        with contextlib.suppress(CodexlabError):
            return MARK in self._apply([_in_parts({"role": "user", "content": MARK})], {})
        return False

    def _render(self, messages: Sequence[Row], conversation: Conversation | None = None, **options: bool) -> str:
        arguments: Row = {"tools": conversation.tools, **(conversation.template_kwargs or {})} if conversation else {}
        if self._takes_parts:
            messages = list(map(_in_parts, messages))
        return self._apply(messages, arguments | options)

    def _apply(self, messages: Sequence[Row], arguments: Row) -> str:
        try:
            return str(self._tokenizer.apply_chat_template(list(messages), **arguments, tokenize=False))
        except Exception as error:  # a template can fail in any way
            raise CodexlabError(f"The chat template refuses these messages: {first_line(error)}") from None


def _in_parts(message: Row) -> Row:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_arguments_as_text(call: Row) -> Row:
    arguments = call["function"].get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": text}}
