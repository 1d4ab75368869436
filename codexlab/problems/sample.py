"""A model's attempt at a problem."""

import dataclasses
from typing import Literal

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.pysource.functions import functions_in
from codexlab.pysource.syntax import parse_quietly

SAMPLES = "samples.jsonl"
VERDICTS = "verdicts.jsonl"
IS_REPLY = "chat"  # a sample with this key is a chat reply, which holds its program
STARTS_IN_REASONING = "starts_in_reasoning"  # a sample with this key had its <think> written by the template
FinishReason = Literal["stop", "eos", "length", "prompt_too_long"]


@dataclasses.dataclass(frozen=True)
class Completion:
    """The text that a model wrote after a prompt.

    Log-probabilities are at temperature 1, before the nucleus cut, and cover every token drawn.
    """

    completion: str
    num_tokens: int
    sum_logprob: float | None
    mean_logprob: float | None
    finish_reason: FinishReason


PROMPT_TOO_LONG = Completion("", 0, None, None, "prompt_too_long")


@dataclasses.dataclass(frozen=True)
class Sample:
    """A row of samples.jsonl or verdicts.jsonl, joined to its problem."""

    problem: Problem
    code: str  # the whole program
    row: Row
    place: str = ""  # the row's file and line, for messages
    is_reply: bool = False  # the program was taken from a chat reply

    @property
    def is_empty(self) -> bool:
        """Whether the model was asked, and added nothing to the prompt."""
        if self.row.get("finish_reason") == "prompt_too_long":
            return False
        words = self.code.split()
        return not words or words == self.problem.program("").split()

    @property
    def body(self) -> str:
        """The part of the program that stands where the reference solution does."""
        problem = self.problem
        if problem.cases is None and self.code.startswith(problem.prompt):
            return self.code.removeprefix(problem.prompt).removesuffix(problem.suffix or "")
        if not problem.signature:
            return self.code

        # The sample is a whole program, which has a signature and perhaps a docstring of its own.
        name = ".".join(filter(None, [problem.entry_point, problem.method]))
        try:
            functions = {function.name: function for function in functions_in(self.code, parse_quietly(self.code))}
            return functions[name].body
        except (SyntaxError, ValueError, RecursionError, MemoryError, KeyError):
            return self.code
