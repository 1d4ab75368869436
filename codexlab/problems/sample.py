"""A model's attempt at a problem."""

import contextlib
import dataclasses
from typing import Literal

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.pysource.functions import functions_in
from codexlab.pysource.syntax import parse_quietly

SAMPLES = "samples.jsonl"
VERDICTS = "verdicts.jsonl"
IS_REPLY = "chat"  # a sample with this key is a chat reply, which holds its program
STARTS_IN_REASONING = "starts_in_reasoning"  # and one with this key had its <think> written by the template
FinishReason = Literal["stop", "eos", "length", "prompt_too_long"]


@dataclasses.dataclass(frozen=True)
class Completion:
    """Log-probabilities are at temperature 1, before the nucleus cut, and cover every token drawn."""

    completion: str
    num_tokens: int
    sum_logprob: float | None
    mean_logprob: float | None
    finish_reason: FinishReason


PROMPT_TOO_LONG = Completion("", 0, None, None, "prompt_too_long")


@dataclasses.dataclass(frozen=True)
class Sample:
    problem: Problem
    code: str  # the whole program
    row: Row
    place: str = ""  # in its file
    is_reply: bool = False  # the program was taken from a chat reply

    @property
    def is_empty(self) -> bool:
        """Whether the model was asked, and added nothing to the prompt."""
        was_asked = self.row.get("finish_reason") != "prompt_too_long"
        return was_asked and self.code.split() in ([], self.problem.program("").split())

    @property
    def body(self) -> str:
        """What stands where the reference solution does."""
        problem = self.problem
        if problem.cases is None and self.code.startswith(problem.prompt):
            return self.code.removeprefix(problem.prompt).removesuffix(problem.suffix or "")
        if problem.signature:  # a whole program, which has a signature and perhaps a docstring of its own
            with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError, KeyError):
                functions = {each.name: each for each in functions_in(self.code, parse_quietly(self.code))}
                return functions[".".join(filter(None, [problem.entry_point, problem.method]))].body
        return self.code
