"""What a sample answers on the prompt's own examples. The expected answers, and the hidden tests, are not used."""

import dataclasses
from collections.abc import Sequence

from codexlab.eval.ranking.examples import example_arguments
from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import Problem
from codexlab.sandbox.jobs import call_job
from codexlab.sandbox.judging import case_job
from codexlab.sandbox.pool import Sandbox

# Follows the sample in its program. Values that are equal in Python are given as equal text.
_ANSWERING = """

def __answers():
    from builtins import dict, float, frozenset, hex, int, isinstance, list, map, repr, set, sorted, tuple
    from numbers import Real

    def plain(value):
        if isinstance(value, Real):
            return hex(int(value)) if value % 1 == 0 else f"{{float(value):.9g}}"
        if isinstance(value, (list, tuple)):
            return [isinstance(value, list), *map(plain, value)]
        if isinstance(value, (set, frozenset, dict)):
            items = value.items() if isinstance(value, dict) else value
            return ["unordered", *sorted(map(plain, items), key=repr)]
        return None if value is None else repr(value)

    return [{calls}]
"""


@dataclasses.dataclass(frozen=True)
class Examples:
    problem: Problem
    arguments: Sequence[str]

    @classmethod
    def of(cls, problem: Problem) -> "Examples":
        return cls(problem, example_arguments(problem) if problem.cases is None else ())

    def __bool__(self) -> bool:
        return bool(self.arguments or self.problem.examples)

    def answer(self, sandbox: Sandbox, code: str) -> str | None:
        """A digest of the outputs; None for a program that fails on an example, or gives nothing on all."""
        if self.arguments:
            calls = ", ".join(f"plain({self.problem.entry_point}({each}))" for each in self.arguments)
            jobs = [call_job(code + _ANSWERING.format(calls=calls), "__answers", "[]")]
        else:
            jobs = [case_job(self.problem, code, example) for example in self.problem.examples]
        outputs = []
        for execution in map(sandbox.run, jobs):
            if execution.outcome != "passed":
                return None
            outputs.append(execution.stdout if self.problem.entry_point else " ".join(execution.stdout.split()))
        nothing = ("", "null", f"[{', '.join(['null'] * len(self.arguments))}]" if self.arguments else "")
        return None if all(output in nothing for output in outputs) else digest(outputs)
