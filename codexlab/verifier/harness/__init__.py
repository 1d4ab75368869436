"""Runs a sample against its tests, inside the sandbox: standard library and relative imports only.

Whatever it imports is copied at every fork, so it imports little. Start with `testing`, which is the tests' process,
and `sample`, which is the sample's; `boundary` carries values and calls between the two. `contests` runs one case of a
contest problem, and `project` runs a sample inside the project that it belongs to. This file holds what the harness and
the host both need to know.
"""

from typing import Any, TypedDict

SOLUTION = "solution"  # the name of the sample's module, which tests may import
USED_THE_ORIGINAL = 86  # the exit status of a sample that called the function which it was asked to write
MAX_SHOWN_CHARACTERS = 200  # of a value or a test, in the description of a failure

# The positions of the counters in the report of the tests' process.
CREDIT = 0  # tests that passed, and that count toward partial credit
BEGUN = 1  # tests that began
LINE = 2  # the latest line that the tests reached
CHANGED_ARGUMENTS = 3  # 1 if the sample changed a value of the tests'
ASSUMED = 4  # tests that a slow reference was not given time for, which count as passed
PASSED_IN_A_ROW = 5  # tests that passed before the first failure


class Project(TypedDict):
    """A built environment, and the function in it that a problem asks for."""

    source: str  # the project's folder
    own_path: list[str]  # the folders in it that its modules are imported from
    installed: list[str]  # the folders of its dependencies
    pytest_options: list[str]  # those that its tests cannot do without
    module: str
    path: str  # the module's file, in the project
    name: str  # the function's name, or `Class.method`


class Placement(TypedDict):
    """Where a sample's function goes. The sandbox has covered these files, and they are given here without it."""

    project: Project
    own_files: dict[str, str]  # the text of the function's file and of any exact copy, by path
    other_files: dict[str, str]  # the text of each other file that held a copy of the function
    tests: list[str]  # the ids of the project's own tests to run, if the problem has no `test`


class FunctionRequest(TypedDict):
    """What the tests' process is asked to run. `verifier.jobs.function_job` describes the options."""

    prompt: str
    entry_point: str
    method: str  # "" unless the problem asks for a method of the class `entry_point`
    test: str
    reference: str  # the reference's whole program, or ""
    code: str  # the sample's whole program
    seed: int
    is_reference: bool
    run_all_tests: bool
    copies_arguments: bool
    reference_seconds: float | None
    original: tuple[Any, ...] | None  # the fields of an `originals.Original`
    placement: Placement | None  # for a problem that runs inside its project


class CaseRequest(TypedDict):
    """One case of a contest problem. The case's input arrives on stdin."""

    code: str
    entry_point: str  # the function to call, or "" for a program that reads stdin itself
    seed: int
    preamble: str  # imports that run before the code
    may_wrap: bool  # run code that does not compile as the body of a function


def truncate(text: str) -> str:
    if len(text) <= MAX_SHOWN_CHARACTERS:
        return text
    return f"{text[: MAX_SHOWN_CHARACTERS - 3]}..."
