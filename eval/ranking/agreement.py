"""What a sample answers on the prompt's own examples. The expected answers, and the hidden tests, are not used."""

import dataclasses
from collections.abc import Sequence

from codexlab.eval.ranking.examples import example_arguments, example_statements
from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import Problem
from codexlab.sandbox.pool import Sandbox
from codexlab.verifier.jobs import call_job, case_job

# Follows the sample in its program. Values that are equal in Python are given as equal text.
_ANSWERING = """

def __answers():
    from builtins import dict, float, frozenset, hex, int, isinstance, list, map, repr, set, sorted, tuple
    from collections.abc import Iterator
    from itertools import islice
    from numbers import Real

    def plain(value):
        if isinstance(value, Real):
            return hex(int(value)) if value % 1 == 0 else f"{{float(value):.9g}}"
        if isinstance(value, (list, tuple)):
            return [isinstance(value, list), *map(plain, value)]
        if isinstance(value, (set, frozenset, dict)):
            items = value.items() if isinstance(value, dict) else value
            return ["unordered", *sorted(map(plain, items), key=repr)]
        if isinstance(value, Iterator):
            return plain(list(islice(value, 1000)))
        if type(value).__repr__ is object.__repr__:
            return [type(value).__name__, plain(getattr(value, "__dict__", None))]
        return None if value is None else repr(value)

    def run(source):
        try:
            code = compile(source, "<example>", "eval")
        except SyntaxError:
            code = compile(source, "<example>", "exec")
        return plain(eval(code, globals()))

    return [{calls}]
"""


@dataclasses.dataclass(frozen=True)
class Examples:
    problem: Problem
    arguments: Sequence[str]
    statements: Sequence[str] = ()

    @classmethod
    def of(cls, problem: Problem) -> "Examples":
        arguments = example_arguments(problem) if problem.cases is None and not problem.method else ()
        return cls(problem, arguments, example_statements(problem) if problem.origin and not arguments else ())

    def __bool__(self) -> bool:
        return bool(self.arguments or self.statements or self.problem.examples)

    def answer(self, sandbox: Sandbox, code: str) -> str | None:
        """A digest of the outputs; None for a program that fails on an example, or gives nothing on all."""
        calls = [f"plain({self.problem.entry_point}({each}))" for each in self.arguments]
        calls += [f"run({each!r})" for each in self.statements]
        if calls:
            jobs = [call_job(code + _ANSWERING.format(calls=", ".join(calls)), "__answers", "[]")]
        else:
            jobs = [case_job(self.problem, code, example) for example in self.problem.examples]
        outputs = []
        for execution in map(sandbox.run, jobs):
            if execution.outcome != "passed":
                return None
            outputs.append(execution.stdout if self.problem.entry_point else " ".join(execution.stdout.split()))
        nothing = ("", "null", f"[{', '.join(['null'] * len(calls))}]" if calls else "")
        return None if all(output in nothing for output in outputs) else digest(outputs)
