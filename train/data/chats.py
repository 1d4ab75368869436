"""Converts messages, as OpenAI, ShareGPT, LLaMA-Factory and others write them, to the form that chat templates take.

That form is {"role": ..., "content": TEXT}, perhaps with reasoning and with "tool_calls". A reply that is not to be
learnt has "weight": 0. Every `place` here is the row's file and line, for error messages.
"""

import contextlib
import json
from typing import Any

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row, as_object, object_list
from codexlab.tokenizer.messages import REASONING_KEYS, split_reasoning, with_reasoning

_TOOL_CALL_ROLES = ("function_call", "tool_call")  # such a message's text is the call, as JSON
# Each name that datasets give a role, and the name that templates know.
_ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", *_TOOL_CALL_ROLES), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}
_LEARN_FLAGS = ("weight", "loss_weight", "loss", "train", "training")  # a message is learnt unless one is false
_FLAG_VALUES = {
    **dict.fromkeys(("true", "yes", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "0", "0.0"), False),
}


def parse_flag(value: Any) -> bool | None:
    """Read a yes or no as JSON or a spreadsheet holds it. Return None for any other value."""
    if not isinstance(value, str | int | float):
        return None
    return _FLAG_VALUES.get(str(value).strip().lower())


def text_message(role: str, content: str) -> Row:
    return {"role": role, "content": content}


def read_messages(column: Any, place: str) -> list[Row]:
    messages: list[Row] = []
    for raw_message in object_list(column, place):
        message, has_tool_call_role = _read_message(raw_message, place)
        # Some forms give a reply's text and each of its tool calls a message of its own. They are joined into one.
        if has_tool_call_role and messages and _can_take_calls_of(messages[-1], message):
            reply = messages[-1]
            reply["tool_calls"] = [*reply.get("tool_calls", []), *message["tool_calls"]]
        else:
            messages.append(message)
    return messages


def read_tools(column: Any, place: str) -> list[Row]:
    tools = []
    for tool in object_list(column, place):
        if "name" in tool:  # OpenAI's older form and LLaMA-Factory's give the function without its wrapper
            tools.append({"type": "function", "function": tool})
        else:
            tools.append(tool)
    return tools


def read_text(content: Any, place: str) -> str:
    """Return a message's content as one string. It may come as a list of typed parts."""
    parts = content if isinstance(content, list) else [content]
    texts = [_part_text(part) for part in parts]
    require(all(isinstance(text, str) for text in texts), f"{place}: a message must hold text, not {brief(content)}.")
    return "".join(texts)


def _part_text(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if part.get("type", "text") in ("text", "input_text", "output_text"):
        return part.get("text", part.get("value"))
    return None


def _can_take_calls_of(previous: Row, message: Row) -> bool:
    return previous["role"] == "assistant" and previous.get("weight") == message.get("weight")


def _read_message(raw_message: Row, place: str) -> tuple[Row, bool]:
    """Return the message, and whether its role was that of a tool call. Keys that are not known here are kept."""
    message = {key: value for key, value in raw_message.items() if value is not None}

    # The role.
    raw_role = message.pop("role", None) or message.pop("from", None)
    role_name = str(raw_role).strip().lower()
    require(
        role_name in _ROLES,
        f"{place}: a message's role must be system, user, assistant or tool, not {brief(raw_role)}.",
    )
    role = _ROLES[role_name]
    has_tool_call_role = role_name in _TOOL_CALL_ROLES

    # The text and the reasoning. A message with tool calls or reasoning needs no text.
    calls = object_list(message.pop("tool_calls", None), place)
    calls += object_list(message.pop("function_call", None), place)
    may_lack_text = calls or any(key in message for key in REASONING_KEYS)
    sharegpt_content = message.pop("value", "" if may_lack_text else None)
    content = message.pop("content", sharegpt_content)
    if isinstance(content, list):
        content = _extract_reasoning_and_calls(content, message, calls, place)
    elif isinstance(content, dict) and (has_tool_call_role or role == "tool"):
        content = json.dumps(content, ensure_ascii=False)
    message |= text_message(role, read_text(content, place))
    for key in message.keys() & REASONING_KEYS:
        message[key] = read_text(message[key], place)

    # The tool calls.
    if has_tool_call_role and not calls:
        reasoning, answer = split_reasoning(message)
        calls = _parse_calls(answer["content"], place)
        message = with_reasoning(answer | {"content": ""}, reasoning)
    if calls:
        message["tool_calls"] = [_read_call(call, place) for call in calls]

    if not _is_learnt(message, place):
        message["weight"] = 0
    return message, has_tool_call_role


def _extract_reasoning_and_calls(parts: list[Any], message: Row, calls: list[Row], place: str) -> list[Any]:
    """Move the parts that are reasoning into `message`, and those that are tool calls into `calls`. Return the rest."""
    other_parts = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("reasoning", "thinking"):
            reasoning = part.get(kind, part.get("text", part.get("value")))
            message["reasoning_content"] = message.get("reasoning_content", "") + read_text(reasoning, place)
        elif kind == "tool_call":
            calls += _parse_calls(part.get("value"), place)
        else:
            other_parts.append(part)
    return other_parts


def _parse_calls(value: Any, place: str) -> list[Row]:
    """Read one tool call or a list of them, which may still be JSON text."""
    if isinstance(value, str):
        try:
            value = parse_json(value.strip().removeprefix("<tool_call>").removesuffix("</tool_call>"))
        except ValueError:
            raise CodexlabError(f"{place}: a tool call must be JSON with a name, not {brief(value)}.") from None
    calls = value if isinstance(value, list) else [value]
    return [as_object(call, place) for call in calls]


def _read_call(call: Row, place: str) -> Row:
    """Return the call as {"function": {"name": ..., "arguments": {...}}}, with its id if it has one."""
    if "function" not in call:
        call = _wrap_bare_call(call)
    function = dict(as_object(call["function"], place))
    require(isinstance(function.get("name"), str), f"{place}: a tool call needs a name, and {brief(call)} has none.")
    function["arguments"] = function.get("arguments") or {}
    if isinstance(function["arguments"], str):  # OpenAI stores them as JSON, and templates expect an object
        with contextlib.suppress(ValueError):
            function["arguments"] = parse_json(function["arguments"])
    return call | {"function": function}


def _wrap_bare_call(call: Row) -> Row:
    function = {key: call[key] for key in ("name", "arguments") if key in call}
    if call.get("id"):
        return {"id": call["id"], "function": function}
    return {"function": function}


def _is_learnt(message: Row, place: str) -> bool:
    flags = {}
    for key in (*_LEARN_FLAGS, "masked"):
        if key in message:
            flags[key] = parse_flag(message[key])
            require(flags[key] is not None, f"{place}: a message's {key} must be 0 or 1, not {brief(message[key])}.")
    is_masked = flags.pop("masked", False)
    return all(flags.values()) and not is_masked
