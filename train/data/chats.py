"""A row's messages, as OpenAI, ShareGPT, LLaMA-Factory and others write them, in the one form that templates take."""

import contextlib
import json
from typing import Any

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row, as_object, object_list
from codexlab.tokenizer.messages import REASONING_KEYS, split_reasoning, with_reasoning

_CALLING_ROLES = ("function_call", "tool_call")  # their text is the call, as JSON
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    **dict.fromkeys(("gpt", "model", "bot", *_CALLING_ROLES), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}
_LEARNS_UNLESS_FALSE = ("weight", "loss_weight", "loss", "train", "training")
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


def truth_of(value: Any) -> bool | None:
    """A mark as JSON or a spreadsheet holds it; None if the value is no such mark."""
    return _TRUTHS.get(str(value).strip().lower()) if isinstance(value, str | int | float) else None


def text_message(role: str, content: str) -> Row:
    return {"role": role, "content": content}


def read_messages(column: Any, place: str) -> list[Row]:
    messages: list[Row] = []
    for given in object_list(column, place):
        message, is_call = _read_message(given, place)
        previous = messages[-1] if messages else {}
        if is_call and previous.get("role") == "assistant" and previous.get("weight") == message.get("weight"):
            # These forms give a reply's text and each of its calls a message of its own.
            previous["tool_calls"] = [*previous.get("tool_calls", []), *message["tool_calls"]]
        else:
            messages.append(message)
    return messages


def read_tools(column: Any, place: str) -> list[Row]:
    """OpenAI's older form and LLaMA-Factory's give the function without its wrapper."""
    tools = object_list(column, place)
    return [{"type": "function", "function": tool} if "name" in tool else tool for tool in tools]


def text_of(content: Any, place: str) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [_part_text(part) if isinstance(part, dict) else part for part in parts]
    require(all(isinstance(text, str) for text in texts), f"{place}: a message must hold text, not {brief(content)}.")
    return "".join(texts)


def _part_text(part: Row) -> Any:
    is_text = part.get("type", "text") in ("text", "input_text", "output_text")
    return part.get("text", part.get("value")) if is_text else None


def _read_message(given: Row, place: str) -> tuple[Row, bool]:
    """The message, and whether its role was that of a tool call."""
    message = {key: value for key, value in given.items() if value is not None}
    named = message.pop("role", None) or message.pop("from", None)
    name = str(named).strip().lower()
    require(name in _ROLES, f"{place}: a message's role must be system, user, assistant or tool, not {brief(named)}.")
    calls = object_list(message.pop("tool_calls", None), place)
    calls += object_list(message.pop("function_call", None), place)
    has_more = calls or any(key in message for key in REASONING_KEYS)
    content = message.pop("content", message.pop("value", "" if has_more else None))
    if isinstance(content, list):
        content = _without_typed_parts(content, message, calls, place)
    elif isinstance(content, dict) and (name in _CALLING_ROLES or _ROLES[name] == "tool"):
        content = json.dumps(content, ensure_ascii=False)
    message |= text_message(_ROLES[name], text_of(content, place))
    for key in message.keys() & REASONING_KEYS:
        message[key] = text_of(message[key], place)
    if name in _CALLING_ROLES and not calls:
        reasoning, answer = split_reasoning(message)
        calls = _calls_in(answer["content"], place)
        message = with_reasoning(answer | {"content": ""}, reasoning)
    if calls:
        message["tool_calls"] = [_read_call(call, place) for call in calls]
    if not _is_learnt(message, place):
        message["weight"] = 0
    return message, name in _CALLING_ROLES


def _without_typed_parts(parts: list[Any], message: Row, calls: list[Row], place: str) -> list[Any]:
    """Move parts that are reasoning into the message, and those that are tool calls into `calls`."""
    rest = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("reasoning", "thinking"):
            text = text_of(part.get(kind, part.get("text", part.get("value"))), place)
            message["reasoning_content"] = message.get("reasoning_content", "") + text
        elif kind == "tool_call":
            calls += _calls_in(part.get("value"), place)
        else:
            rest.append(part)
    return rest


def _calls_in(text: Any, place: str) -> list[Row]:
    if isinstance(text, str):
        try:
            text = parse_json(text.strip().removeprefix("<tool_call>").removesuffix("</tool_call>"))
        except ValueError:
            raise CodexlabError(f"{place}: a tool call must be JSON with a name, not {brief(text)}.") from None
    return [as_object(call, place) for call in (text if isinstance(text, list) else [text])]


def _read_call(call: Row, place: str) -> Row:
    if "function" not in call:
        identity = {"id": call["id"]} if call.get("id") else {}
        call = {**identity, "function": {key: call[key] for key in ("name", "arguments") if key in call}}
    function = dict(as_object(call["function"], place))
    require(isinstance(function.get("name"), str), f"{place}: a tool call needs a name, and {brief(call)} has none.")
    function["arguments"] = function.get("arguments") or {}
    if isinstance(function["arguments"], str):  # OpenAI stores them as JSON, and templates expect an object
        with contextlib.suppress(ValueError):
            function["arguments"] = parse_json(function["arguments"])
    return call | {"function": function}


def _is_learnt(message: Row, place: str) -> bool:
    marks = {key: truth_of(message[key]) for key in (*_LEARNS_UNLESS_FALSE, "masked") if key in message}
    for key, truth in marks.items():
        require(truth is not None, f"{place}: a message's {key} must be 0 or 1, not {brief(message[key])}.")
    is_masked = marks.pop("masked", False)
    return all(marks.values()) and not is_masked
