"""The two tasks that need the model: listing statements, and making each into a prompt with solutions."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from codexlab.data_pipeline.factory.synthesize.config import SynthesizeConfig
from codexlab.data_pipeline.factory.synthesize.exercise import Exercise, body_from, exercise_from, with_examples
from codexlab.data_pipeline.factory.synthesize.statements import as_description, statements_in
from codexlab.data_pipeline.factory.synthesize.topics import Question
from codexlab.data_pipeline.factory.teacher import CLOSING_FENCE, OPENING_FENCE, Teacher
from codexlab.io.files import read_json, write_json
from codexlab.problems.candidate import Dropped, Unsuitable
from codexlab.problems.prompts import code_block
from codexlab.problems.sample import Completion
from codexlab.sampling.request import Request

_WRITTEN = "written.json"
_LISTING_TEMPERATURE = 1.0  # for variety
_LISTING_TOKENS = 384
_ENDINGS = 6  # of a statement that has been started
_SIGNATURE_QUESTION = "{statement}\n\nGive only its `def` line, with a descriptive name and type hints."
_EXAMPLE_QUESTION = "{prompt}\n\nShow one `>>>` example of a call of this function, and its result. Give no other code."
_EXAMPLES = 8
_TEMPERATURE = 0.8
_TOKENS = 96  # for a signature or an example


def list_statements(teacher: Teacher, questions: Mapping[int, Question], folder: Path) -> None:
    """Fill a task's folder with the statements that the model lists. The questions are by their numbers in the run."""
    tokens_before = teacher.tokens
    requests = [_listing_request(number, question, teacher) for number, question in questions.items()]
    statements = []
    for reply in itertools.chain.from_iterable(teacher.ask(requests, _LISTING_TEMPERATURE, _LISTING_TOKENS)):
        statements += statements_in(reply)
    write_json(folder / _WRITTEN, {"statements": statements, "tokens": teacher.tokens - tokens_before})


def write_exercises(teacher: Teacher, config: SynthesizeConfig, statements: Mapping[str, str], folder: Path) -> None:
    """Fill a task's folder with an exercise for each statement, which are by task id, or with the reason for none."""
    tokens_before = teacher.tokens
    dropped = []

    signed = []
    replies = _ask(teacher, [_signature_request(task_id, statement) for task_id, statement in statements.items()])
    for (task_id, statement), (reply,) in zip(statements.items(), replies, strict=True):
        try:
            signed.append(exercise_from(task_id, as_description(statement), reply))
        except Unsuitable as unsuitable:
            dropped.append(drop(task_id, statement, unsuitable, teacher.name))

    # The model works an example's result out without seeing a solution, so it is a second witness to what is right.
    exercises = []
    for exercise, examples in zip(signed, _ask(teacher, list(map(_example_request, signed))), strict=True):
        try:
            exercises.append(with_examples(exercise, examples))
        except Unsuitable as unsuitable:
            dropped.append(drop(exercise.task_id, exercise.statement, unsuitable, teacher.name))

    solved = []
    all_programs = teacher.solve([exercise.unsolved() for exercise in exercises], config.solutions)
    for exercise, programs in zip(exercises, all_programs, strict=True):
        bodies = filter(None, (body_from(program, exercise.name) for program in programs))
        solved.append(dataclasses.replace(exercise, bodies=tuple(bodies)))

    written = {"exercises": list(map(dataclasses.asdict, solved)), "dropped": list(map(dataclasses.asdict, dropped))}
    write_json(folder / _WRITTEN, written | {"tokens": teacher.tokens - tokens_before})


def _listing_request(number: int, question: Question, teacher: Teacher) -> Request:
    name = f"list {number}"
    if not (question.reply_start and teacher.can_start_replies):
        return Request(name, question.text, (), range(1), is_chat=True)
    stops = ("\n", ". ")
    return Request(name, question.short_text, stops, range(_ENDINGS), is_chat=True, reply_start=question.reply_start)


def _signature_request(task_id: str, statement: str) -> Request:
    question = _SIGNATURE_QUESTION.format(statement=statement)
    stops = (CLOSING_FENCE, '"""', "\n    return", "\n    #")
    return Request(f"signature {task_id}", question, stops, range(1), is_chat=True, reply_start=f"{OPENING_FENCE}def ")


def _example_request(exercise: Exercise) -> Request:
    question = _EXAMPLE_QUESTION.format(prompt=code_block(exercise.unsolved().prompt))
    start = f"{OPENING_FENCE}>>> {exercise.name}("
    stops = (CLOSING_FENCE, "\n>>>", "\n\n")
    return Request(f"example {exercise.task_id}", question, stops, range(_EXAMPLES), is_chat=True, reply_start=start)


def _ask(teacher: Teacher, requests: Sequence[Request]) -> list[list[str]]:
    return [list(map(_whole_lines, replies)) for replies in teacher.ask(requests, _TEMPERATURE, _TOKENS)]


def _whole_lines(reply: Completion) -> str:
    return reply.completion.rpartition("\n")[0] if reply.finish_reason == "length" else reply.completion


def drop(task_id: str, statement: str, why: Unsuitable, model: str) -> Dropped:
    """The detail quotes the statement, since nothing else in the dataset says what a dropped exercise was."""
    return Dropped(task_id, why.reason, f"{why.detail} | {statement}", model)


def read_statements(folder: Path) -> list[str]:
    return list(read_json(folder / _WRITTEN)["statements"])


def read_exercises(folder: Path) -> tuple[list[Exercise], list[Dropped]]:
    written = read_json(folder / _WRITTEN)
    return list(map(Exercise.from_json, written["exercises"])), [Dropped(**row) for row in written["dropped"]]


def read_tokens(folder: Path) -> int:
    return int(read_json(folder / _WRITTEN)["tokens"])
