"""Users' own examples, in the forms that fine-tuning data is published in. They need no tests."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

from codexlab.io.errors import CodexlabError, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row, as_object, text_field
from codexlab.problems.problem import HELDOUT
from codexlab.tokenizer.messages import Conversation
from codexlab.train.data.chats import read_messages, read_tools, text_message, text_of, truth_of

Rows = Iterator[tuple[str, Row]]
_CHATS = ("messages", "conversations", "conversation")
# The columns of a text and of what continues it, and those of an instruction and of its answer.
_CONTINUATIONS = [("prompt", "completion"), ("prompt", "canonical_solution")]
_INSTRUCTIONS = [
    *(("instruction", answer) for answer in ("output", "response", "completion", "answer")),
    ("prompt", "response"),
    ("question", "answer"),
    ("query", "answer"),
    ("query", "response"),
    ("problem", "solution"),
    ("input", "output"),
]
_CHOSEN = ("chosen", "chosen_messages", "preferred_output")
_REQUESTS = ("prompt", "instruction", "question", "query", "input")  # beside a chosen reply
_SPLITS_NOT_FOR_TRAINING = (HELDOUT, "test", "validation", "valid", "val", "dev", "eval")
_GOOD_UNLESS_FALSE = ("label", "kto_tag", "weight")


@dataclasses.dataclass(frozen=True)
class Pair:
    prompt: str
    completion: str


@dataclasses.dataclass
class Survey:
    fingerprint: str = ""
    has_conversations: bool = False
    columns_read: set[str] = dataclasses.field(default_factory=set)
    columns_left_out: set[str] = dataclasses.field(default_factory=set)  # in some row that has a value there


@dataclasses.dataclass(frozen=True)
class ExampleSet:
    """Read anew each time, so that none is held in memory."""

    name: str
    rows: Callable[[], Rows]

    def __iter__(self) -> Iterator[tuple[str, Pair | Conversation | str]]:
        """Each with its place. For a row that is marked as not for training, the reason stands in its stead."""
        for place, row in self.rows():
            yield place, reason_to_skip(row) or _Reader(row, place).example()

    def fingerprint(self) -> str:
        return self.survey.fingerprint

    @functools.cached_property
    def survey(self) -> Survey:
        """It reads every row, so that a bad one is named before any work."""
        survey = Survey()
        content = hashlib.sha256()
        for place, row in self.rows():
            if reason_to_skip(row):
                content.update(b"null")
                continue
            reader = _Reader(row, place)
            example = reader.example()
            fields = vars(example).copy()
            if fields.get("template_kwargs") is None:  # so that stored runs keep their fingerprints
                fields.pop("template_kwargs", None)
            content.update(json.dumps(fields, sort_keys=True, default=str).encode())
            survey.has_conversations |= isinstance(example, Conversation)
            survey.columns_read |= reader.columns_read
            survey.columns_left_out |= {key for key in row if _has(row, key)} - reader.columns_read
        survey.fingerprint = content.hexdigest()
        return survey


def reason_to_skip(row: Row) -> str | None:
    """Why the row's own marks say that it is not to be trained on."""
    split = str(row.get("split")).strip().lower()
    if split.partition("_")[0] in _SPLITS_NOT_FOR_TRAINING:  # also as in test_sft
        return f"{split.partition('_')[0]}_split"
    is_rejected = truth_of(row.get("rejected")) and not _first_column(row, _CHOSEN)
    if is_rejected or any(truth_of(row.get(key)) is False for key in _GOOD_UNLESS_FALSE):
        return "marked_bad"
    return None


def has_chat(row: Row) -> bool:
    return bool(_first_column(row, _CHATS))


def is_example(row: Row) -> bool:
    return bool(_first_column(row, _CHATS + _CHOSEN) or _column_pair(row, _CONTINUATIONS + _INSTRUCTIONS))


def _has(row: Row, key: str) -> bool:
    return row.get(key) not in (None, "", [])


def _first_column(row: Row, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if _has(row, name)), None)


def _column_pair(row: Row, pairs: list[tuple[str, str]]) -> tuple[str, str] | None:
    """A table that mixes forms has null in the columns of the others, and a spreadsheet has empty cells."""
    present = [pair for pair in pairs if all(row.get(key) is not None for key in pair)]
    filled = [pair for pair in present if _has(row, pair[1])]
    return next(iter(filled or present), None)


class _Reader:
    """Reads one row, and notes which of its columns that took."""

    def __init__(self, row: Row, place: str) -> None:
        self._row = row
        self._place = place
        self.columns_read = {key for key in _GOOD_UNLESS_FALSE if truth_of(row.get(key))} | ({"split"} & row.keys())

    def example(self) -> Pair | Conversation:
        row = self._row
        chosen = _first_column(row, _CHOSEN)
        if chosen and not isinstance(row[chosen], bool):
            return self._preference(chosen)
        if column := _first_column(row, _CHATS):
            return self._conversation(self._messages(column, None))
        columns = _column_pair(row, _CONTINUATIONS + _INSTRUCTIONS)
        if columns in _CONTINUATIONS:
            return self._continuation(*columns)
        if columns:
            return self._conversation([*self._instruction(columns[0], columns[1]), *self._reply(columns[1])])
        raise CodexlabError(
            f"{self._place}: an example needs prompt and completion, or messages, or instruction and output. "
            f"This one has: {', '.join(key for key in list(row)[:12] if row[key] is not None) or 'no keys'}."
        )

    def _continuation(self, prompt: str, completion: str) -> Pair | Conversation:
        if isinstance(self._row[prompt], str) and isinstance(self._row[completion], str):
            return Pair(self._take(prompt), self._take(completion))
        replies = self._reply(completion)
        return self._conversation([*self._messages(prompt, "user"), *replies], learnt=len(replies))

    def _preference(self, chosen: str) -> Pair | Conversation:
        """Only the chosen reply is learnt. What led up to it is the same for the rejected one."""
        row = self._row
        replies = self._reply(chosen)
        request = _first_column(row, _CHATS + _REQUESTS)
        if replies[0]["role"] != "assistant":  # the column holds the whole conversation
            return self._conversation(replies, learnt=1)
        if request is None:  # the two texts share their prompt
            text = replies[0]["content"]
            shared = os.path.commonprefix([text, text_field(row, "rejected", self._place)])
            prompt = shared[: max(shared.rfind(" "), shared.rfind("\n"), 0)]
            return Pair(prompt, text.removeprefix(prompt))
        if request == "prompt":
            return self._continuation(request, chosen)
        if request in _CHATS or not isinstance(row[request], str):
            return self._conversation([*self._messages(request, None), *replies], learnt=len(replies))
        return self._conversation([*self._instruction(request, chosen), *replies], learnt=len(replies))

    def _instruction(self, request: str, answer: str) -> list[Row]:
        """Alpaca's history, and the request with what it is given."""
        given = [key for key in ("input", "context") if key not in (request, answer) and _has(self._row, key)]
        text = "\n\n".join(self._text(key) for key in [request, *given])
        return [*self._history(), text_message("user", text)]

    def _history(self) -> list[Row]:
        turns = self._take_json("history") or []
        is_paired = isinstance(turns, list) and all(isinstance(turn, list) and len(turn) == 2 for turn in turns)
        require(is_paired, f"{self._place}: 'history' must list pairs of a request and a reply.")
        messages = []
        for request, reply in turns:
            messages.append(text_message("user", text_of(request, self._place)))
            messages.append(text_message("assistant", text_of(reply, self._place)))
        return messages

    def _reply(self, column: str) -> list[Row]:
        return self._messages(column, "assistant")

    def _messages(self, column: str, role_of_text: str | None) -> list[Row]:
        """A column of messages or, where a role is given, of one message's text."""
        value = self._take(column)
        if role_of_text and not isinstance(value, list | dict):
            return [text_message(role_of_text, self._text(column))]
        if isinstance(value, dict) and "messages" in value:  # OpenAI's preferences nest the request
            self._row = {"tools": value.get("tools")} | self._row
            value = value["messages"]
        return read_messages(value, self._place)

    def _conversation(self, messages: list[Row], learnt: int | None = None) -> Conversation:
        """`learnt` counts messages from the end, if the earlier ones are only a prompt."""
        if _has(self._row, "system") and not any(message["role"] == "system" for message in messages):
            messages = [text_message("system", self._text("system")), *messages]
        tools = read_tools(self._take("tools") or self._take("functions"), self._place)
        template_kwargs = self._take_json("chat_template_kwargs")
        first_learnt = 0 if learnt is None else len(messages) - learnt
        return Conversation(
            messages, tools or None, first_learnt, as_object(template_kwargs, self._place) if template_kwargs else None
        )

    def _take(self, column: str) -> Any:
        if _has(self._row, column):
            self.columns_read.add(column)
        return self._row.get(column)

    def _take_json(self, column: str) -> Any:
        """A spreadsheet holds a list or an object as JSON."""
        value = self._take(column)
        with contextlib.suppress(ValueError):
            return parse_json(value) if isinstance(value, str) else value
        return value

    def _text(self, column: str) -> str:
        self._take(column)
        return text_field(self._row, column, self._place)
