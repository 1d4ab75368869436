"""What a worker can be asked to run."""

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem


def function_job(problem: Problem, code: str, seed: int = 0, goes_on: bool = False) -> Row:
    """Run the problem's tests on `code`, a whole module that defines its entry point.

    `seed` seeds `random`. With `goes_on`, the tests after the first failure run too, so that they are counted.
    """
    return {
        "kind": "tests",
        "code": code,
        "prompt": problem.prompt,
        "test": problem.test,
        "entry_point": problem.entry_point,
        "method": problem.method,
        "original": problem.original,
        "goes_on": goes_on,
        "time_factor": problem.time_factor,
        "seed": seed,
    }


def script_job(code: str, stdin: str = "", seed: int = 0) -> Row:
    """Run `code` as a program, and keep what it prints."""
    return {"kind": "script", "code": code, "stdin": stdin, "seed": seed}


def call_job(code: str, function: str, arguments: str, seed: int = 0) -> Row:
    """Call a function, or that method of a class `Solution`. `arguments` is a JSON list; the output is JSON too."""
    return {"kind": "call", "code": code, "entry_point": function, "stdin": arguments, "seed": seed}
