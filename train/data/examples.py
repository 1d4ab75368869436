"""Reads users' own examples, in the forms that fine-tuning data is published in. They need no tests.

A row becomes a `Pair` of a text and its continuation, or a `Conversation`. Its columns tell which form it has.
"""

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
from codexlab.train.data.chats import parse_flag, read_messages, read_text, read_tools, text_message

Rows = Iterator[tuple[str, Row]]  # each row with its place: its file and line, for messages

_CHATS = ("messages", "conversations", "conversation")
# The columns of a text and of what continues it.
_CONTINUATIONS = [("prompt", "completion"), ("prompt", "canonical_solution")]
# The columns of an instruction and of its answer. These are put to the model as a conversation.
_INSTRUCTIONS = [
    ("instruction", "output"),
    ("instruction", "response"),
    ("instruction", "completion"),
    ("instruction", "answer"),
    ("prompt", "response"),
    ("question", "answer"),
    ("query", "answer"),
    ("query", "response"),
    ("problem", "solution"),
    ("input", "output"),
]
# In preference data: the columns of the better reply, and of the request that it answers.
_CHOSEN = ("chosen", "chosen_messages", "preferred_output")
_REQUESTS = ("prompt", "instruction", "question", "query", "input")

_SPLITS_NOT_FOR_TRAINING = (HELDOUT, "test", "validation", "valid", "val", "dev", "eval")
_QUALITY_FLAGS = ("label", "kto_tag", "weight")  # a row is good unless one is false


@dataclasses.dataclass(frozen=True)
class Pair:
    prompt: str
    completion: str


@dataclasses.dataclass
class Survey:
    """What one pass over all of a set's rows shows."""

    fingerprint: str = ""
    has_conversations: bool = False
    columns_read: set[str] = dataclasses.field(default_factory=set)
    columns_left_out: set[str] = dataclasses.field(default_factory=set)  # not read in some row that has a value there


@dataclasses.dataclass(frozen=True)
class ExampleSet:
    """A file or dataset of examples. Its rows are read anew each time, so that none is held in memory."""

    name: str
    rows: Callable[[], Rows]

    def __iter__(self) -> Iterator[tuple[str, Pair | Conversation | str]]:
        """Yield each row's place and example. A row that is marked as not for training gives the reason instead."""
        for place, row in self.rows():
            if reason := reason_to_skip(row):
                yield place, reason
            else:
                yield place, _RowReader(row, place).read()

    def fingerprint(self) -> str:
        return self.survey.fingerprint

    @functools.cached_property
    def survey(self) -> Survey:
        """This reads every row, so a bad one is reported before any work is done."""
        survey = Survey()
        content_hash = hashlib.sha256()
        for place, row in self.rows():
            if reason_to_skip(row):
                content_hash.update(b"null")
                continue
            reader = _RowReader(row, place)
            example = reader.read()
            content_hash.update(_serialize(example))
            if isinstance(example, Conversation):
                survey.has_conversations = True
            filled_columns = {column for column in row if _is_filled(row, column)}
            survey.columns_read |= reader.columns_read
            survey.columns_left_out |= filled_columns - reader.columns_read
        survey.fingerprint = content_hash.hexdigest()
        return survey


def reason_to_skip(row: Row) -> str | None:
    """Return why the row's own marks say that it is not to be trained on, or None if they do not."""
    split = str(row.get("split")).strip().lower().partition("_")[0]  # test_sft counts as test
    if split in _SPLITS_NOT_FOR_TRAINING:
        return f"{split}_split"

    # Beside a chosen reply, "rejected" holds the other reply, and is not a flag.
    is_rejected = parse_flag(row.get("rejected")) and not _first_filled(row, _CHOSEN)
    is_flagged_bad = any(parse_flag(row.get(column)) is False for column in _QUALITY_FLAGS)
    if is_rejected or is_flagged_bad:
        return "marked_bad"
    return None


def has_chat(row: Row) -> bool:
    return _first_filled(row, _CHATS) is not None


def is_example(row: Row) -> bool:
    return bool(_first_filled(row, _CHATS + _CHOSEN) or _find_column_pair(row))


def _serialize(example: Pair | Conversation) -> bytes:
    fields = vars(example).copy()
    if fields.get("template_kwargs") is None:  # left out while unset, so that stored runs keep their fingerprints
        fields.pop("template_kwargs", None)
    return json.dumps(fields, sort_keys=True, default=str).encode()


def _is_filled(row: Row, column: str) -> bool:
    return row.get(column) not in (None, "", [])


def _first_filled(row: Row, columns: tuple[str, ...]) -> str | None:
    for column in columns:
        if _is_filled(row, column):
            return column
    return None


def _find_column_pair(row: Row) -> tuple[str, str] | None:
    """Return the row's columns for a prompt and an answer, preferring a pair whose answer is not empty.

    A table that mixes forms has null in the columns of the other forms, and a spreadsheet has empty cells there.
    """
    with_empty_answer = None
    for prompt, answer in _CONTINUATIONS + _INSTRUCTIONS:
        if row.get(prompt) is None or row.get(answer) is None:
            continue
        if _is_filled(row, answer):
            return prompt, answer
        if with_empty_answer is None:
            with_empty_answer = prompt, answer
    return with_empty_answer


class _RowReader:
    """Reads one row, and notes which of its columns it used."""

    def __init__(self, row: Row, place: str) -> None:
        self._row = row
        self._place = place
        # `reason_to_skip` has already read these.
        self.columns_read = {column for column in _QUALITY_FLAGS if parse_flag(row.get(column))}
        if "split" in row:
            self.columns_read.add("split")

    def read(self) -> Pair | Conversation:
        row = self._row
        chosen = _first_filled(row, _CHOSEN)
        if chosen and not isinstance(row[chosen], bool):
            return self._read_preference(chosen)
        if chat := _first_filled(row, _CHATS):
            return self._make_conversation(self._read_messages(chat))

        columns = _find_column_pair(row)
        if columns is None:
            keys = [key for key in list(row)[:12] if row[key] is not None]
            raise CodexlabError(
                f"{self._place}: an example needs prompt and completion, or messages, or instruction and output. "
                f"This one has: {', '.join(keys) or 'no keys'}."
            )
        prompt, answer = columns
        if columns in _CONTINUATIONS:
            return self._read_continuation(prompt, answer)
        return self._make_conversation(self._read_instruction(prompt, answer) + self._read_reply(answer))

    def _read_continuation(self, prompt: str, completion: str) -> Pair | Conversation:
        """Two texts make a pair. If either column holds messages, they make a conversation."""
        if isinstance(self._row[prompt], str) and isinstance(self._row[completion], str):
            return Pair(self._take(prompt), self._take(completion))
        replies = self._read_reply(completion)
        request = self._read_messages(prompt, role_of_text="user")
        return self._make_conversation(request + replies, learn_last=len(replies))

    def _read_preference(self, chosen: str) -> Pair | Conversation:
        """Only the chosen reply is learnt. What led up to it is the same for the rejected reply."""
        row = self._row
        replies = self._read_reply(chosen)
        request_column = _first_filled(row, _CHATS + _REQUESTS)
        if replies[0]["role"] != "assistant":  # the chosen column holds the whole conversation
            return self._make_conversation(replies, learn_last=1)
        if request_column is None:
            return _split_off_shared_prompt(replies[0]["content"], text_field(row, "rejected", self._place))
        if request_column == "prompt":
            return self._read_continuation(request_column, chosen)

        if request_column in _CHATS or not isinstance(row[request_column], str):
            request = self._read_messages(request_column)
        else:
            request = self._read_instruction(request_column, chosen)
        return self._make_conversation(request + replies, learn_last=len(replies))

    def _read_instruction(self, request: str, answer: str) -> list[Row]:
        """Return Alpaca's history, and then one user message of the request with its input and context."""
        texts = [self._take_text(request)]
        for column in ("input", "context"):
            if column not in (request, answer) and _is_filled(self._row, column):
                texts.append(self._take_text(column))
        return [*self._read_history(), text_message("user", "\n\n".join(texts))]

    def _read_history(self) -> list[Row]:
        turns = self._take_json("history") or []
        is_paired = isinstance(turns, list) and all(isinstance(turn, list) and len(turn) == 2 for turn in turns)
        require(is_paired, f"{self._place}: 'history' must list pairs of a request and a reply.")
        messages = []
        for request, reply in turns:
            messages.append(text_message("user", read_text(request, self._place)))
            messages.append(text_message("assistant", read_text(reply, self._place)))
        return messages

    def _read_reply(self, column: str) -> list[Row]:
        return self._read_messages(column, role_of_text="assistant")

    def _read_messages(self, column: str, role_of_text: str | None = None) -> list[Row]:
        """Read a column of messages. With `role_of_text`, the column may instead hold the text of one message."""
        value = self._take(column)
        if role_of_text and not isinstance(value, list | dict):
            return [text_message(role_of_text, self._take_text(column))]
        if isinstance(value, dict) and "messages" in value:  # OpenAI's preference data nests the messages and the tools
            self._row = {"tools": value.get("tools")} | self._row
            value = value["messages"]
        return read_messages(value, self._place)

    def _make_conversation(self, messages: list[Row], learn_last: int | None = None) -> Conversation:
        """Add the row's system prompt, tools and template arguments to the messages.

        With `learn_last`, only that many messages at the end are learnt, and the earlier ones are a prompt.
        """
        if _is_filled(self._row, "system") and not any(message["role"] == "system" for message in messages):
            messages = [text_message("system", self._take_text("system")), *messages]
        tools = read_tools(self._take("tools") or self._take("functions"), self._place)
        template_kwargs = self._take_json("chat_template_kwargs")
        return Conversation(
            messages=messages,
            tools=tools or None,
            first_learnt=0 if learn_last is None else len(messages) - learn_last,
            template_kwargs=as_object(template_kwargs, self._place) if template_kwargs else None,
        )

    def _take(self, column: str) -> Any:
        """Return a column's value, and note that it was read."""
        if _is_filled(self._row, column):
            self.columns_read.add(column)
        return self._row.get(column)

    def _take_json(self, column: str) -> Any:
        value = self._take(column)
        if isinstance(value, str):  # a spreadsheet holds a list or an object as JSON text
            with contextlib.suppress(ValueError):
                return parse_json(value)
        return value

    def _take_text(self, column: str) -> str:
        self._take(column)
        return text_field(self._row, column, self._place)


def _split_off_shared_prompt(chosen: str, rejected: str) -> Pair:
    """Both texts begin with the prompt. It is taken to end before the last space or newline that they share."""
    shared = os.path.commonprefix([chosen, rejected])
    prompt_length = max(shared.rfind(" "), shared.rfind("\n"), 0)
    return Pair(chosen[:prompt_length], chosen[prompt_length:])
