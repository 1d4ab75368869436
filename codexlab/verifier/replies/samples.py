"""Turns a row that holds a completion, a whole program or a chat reply into the program that is graded."""

import dataclasses

from codexlab.io.jsonl import Row, text_field
from codexlab.problems.problem import Problem
from codexlab.problems.sample import IS_REPLY, STARTS_IN_REASONING, Completion, Sample
from codexlab.verifier.replies.chat import is_reply, program_from_reply

_COMPLETION_KEYS = {field.name for field in dataclasses.fields(Completion)}


def sample_from_row(problem: Problem, row: Row, place: str = "", extract_code: bool = False) -> Sample:
    """Return the row's sample. `place` names the row in errors, and `extract_code` reads any text as a chat reply."""
    is_whole_program = row.get("solution") is not None
    text = text_field(row, "solution" if is_whole_program else "completion", place)
    repeats_prompt = bool(problem.prompt.strip()) and text.lstrip().startswith(problem.prompt.strip())
    if repeats_prompt and problem.suffix is None:
        is_whole_program = True
    program = text if is_whole_program else problem.program(text)
    if not (extract_code or _holds_reply(row, text, program)):
        return Sample(problem, program, row, place)

    # A server may have taken the reasoning out, so only a reply that was cut off can be known to be still in it.
    if row.get(STARTS_IN_REASONING) and row.get("finish_reason") == "length":
        text = f"<think>{text}"
    return Sample(problem, program_from_reply(text, problem), row, place, is_reply=True)


def _holds_reply(row: Row, text: str, program: str) -> bool:
    if row.get(IS_REPLY) is True:
        return True
    # Our sampler marks its replies, so an unmarked row of its own continues a bare prompt, whatever it looks like.
    is_from_our_sampler = row.keys() >= _COMPLETION_KEYS
    return not is_from_our_sampler and is_reply(text, program)
