"""Users' own examples, in the forms that fine-tuning data is published in. They need no tests."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row, as_object, object_list, text_field
from codexlab.problems.problem import HELDOUT
from codexlab.tokenizer.chat import Conversation

Rows = Iterator[tuple[str, Row]]
_CHATS = ("messages", "conversations", "conversation")
# The columns of a text and of what continues it, and those of an instruction and of its answer.
_CONTINUATIONS = [("prompt", "completion"), ("prompt", "canonical_solution")]
_INSTRUCTIONS = [
    *(("instruction", answer) for answer in ("output", "response", "completion", "answer")),
    ("prompt", "response"),
    ("question", "answer"),
    ("query", "answer"),
    ("problem", "solution"),
    ("input", "output"),
]
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "observation": "tool"}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")


@dataclasses.dataclass(frozen=True)
class Pair:
    prompt: str
    completion: str


@dataclasses.dataclass(frozen=True)
class ExampleSet:
    """Read anew each time, so that none is held in memory."""

    name: str
    rows: Callable[[], Rows]

    def __iter__(self) -> Iterator[tuple[str, Pair | Conversation | None]]:
        """Each with its place. None stands for a row of the held-out split."""
        for place, row in self.rows():
            yield place, None if row.get("split") == HELDOUT else example_from_row(row, place)

    def fingerprint(self) -> str:
        return self._survey[0]

    @property
    def has_conversations(self) -> bool:
        return self._survey[1]

    @functools.cached_property
    def _survey(self) -> tuple[str, bool]:
        """It reads every row, so that a bad one is named before any work."""
        content = hashlib.sha256()
        has_conversations = False
        for _, example in self:
            content.update(json.dumps(example and vars(example), sort_keys=True, default=str).encode())
            has_conversations |= isinstance(example, Conversation)
        return content.hexdigest(), has_conversations


def is_example(row: Row) -> bool:
    return bool(_chat_column(row) or _columns(row, _CONTINUATIONS + _INSTRUCTIONS))


def example_from_row(row: Row, place: str) -> Pair | Conversation:
    if column := _chat_column(row):
        return _conversation(row, _messages(row[column], place), place)
    if columns := _columns(row, _CONTINUATIONS):
        if all(isinstance(row[key], str) for key in columns):
            return Pair(*(row[key] for key in columns))
        prompt, completion = (
            _messages(row[key], place) if isinstance(row[key], list) else [_message(role, text_field(row, key, place))]
            for key, role in zip(columns, ("user", "assistant"), strict=True)
        )
        return _conversation(row, prompt + completion, place, len(completion))
    if columns := _columns(row, _INSTRUCTIONS):
        request, answer = (text_field(row, key, place) for key in columns)
        given = (text_field(row, key, place) for key in ("input", "context") if key not in columns and row.get(key))
        turn = [_message("user", "\n\n".join([request, *given])), _message("assistant", answer)]
        return _conversation(row, _history(row, place) + turn, place)
    raise CodexlabError(
        f"{place}: an example needs prompt and completion, or messages, or instruction and output. "
        f"This one has: {', '.join(key for key in list(row)[:12] if row[key] is not None) or 'no keys'}."
    )


def _chat_column(row: Row) -> str | None:
    return next((key for key in _CHATS if row.get(key) is not None), None)


def _columns(row: Row, pairs: list[tuple[str, str]]) -> tuple[str, str] | None:
    """A table that mixes forms has null in the columns of the others."""
    return next((pair for pair in pairs if all(row.get(key) is not None for key in pair)), None)


def _conversation(row: Row, messages: list[Row], place: str, learnt: int | None = None) -> Conversation:
    """`learnt` counts messages from the end, if the earlier ones are only a prompt."""
    if row.get("system") and not any(message["role"] == "system" for message in messages):
        messages = [_message("system", text_field(row, "system", place)), *messages]
    tools = object_list(row.get("tools"), place) or None
    return Conversation(messages, tools, 0 if learnt is None else len(messages) - learnt)


def _history(row: Row, place: str) -> list[Row]:
    turns = row.get("history") or []
    is_paired = isinstance(turns, list) and all(isinstance(turn, list) and len(turn) == 2 for turn in turns)
    require(is_paired, f"{place}: 'history' must list pairs of a request and a reply.")
    roles = ("user", "assistant")
    return [_message(role, _text(text, place)) for turn in turns for role, text in zip(roles, turn, strict=True)]


def _message(role: str, content: str) -> Row:
    return {"role": role, "content": content}


def _messages(column: Any, place: str) -> list[Row]:
    return [_normalised(message, place) for message in object_list(column, place)]


def _normalised(given: Row, place: str) -> Row:
    """ShareGPT says `from` and `value`. Parquet gives each message every key that any has."""
    message = {key: value for key, value in given.items() if value is not None}
    named = message.pop("role", None) or message.pop("from", None)
    role = _ROLES.get(str(named).lower(), str(named).lower())
    require(role in _KNOWN_ROLES, f"{place}: a message's role must be system, user or assistant, not {brief(named)}.")
    content = message.pop("content", message.pop("value", "" if "tool_calls" in message else None))
    for call in object_list(message.get("tool_calls"), place):
        function = as_object(call.get("function", call), place)
        with contextlib.suppress(ValueError):  # OpenAI stores them as JSON, and templates expect an object
            if isinstance(function.get("arguments"), str):
                function["arguments"] = parse_json(function["arguments"])
    return message | _message(role, _text(content, place))


def _text(content: Any, place: str) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    require(all(isinstance(text, str) for text in texts), f"{place}: a message must hold text, not {brief(content)}.")
    return "".join(map(str, texts))
