"""The fuzzer's entry point for drafts that stay in their project. It imports their module once, and forks for each."""

import dataclasses
import functools
import gc
import json
import os
import resource
import signal
import types
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from .....environments.inside.project import enter_project, import_own_module
from .....pysource.literals import learn_host
from .....pysource.swapping import loaded_functions
from ...records import Draft, ProjectFuzzRequest
from .forks import results_of_fork
from .main import find_cases
from .project_subject import ProjectSubject


class CannotImport(Exception):
    """The host tells this failure by the class's name."""


def main(request: ProjectFuzzRequest, channel: TextIO) -> None:
    """Write a line for each draft: its `Cases`, or else the `kind` and the `message` of its failure."""
    project = request["project"]
    assert project
    drafts = list(map(Draft.from_json, request["drafts"]))
    homes = [draft.home for draft in drafts if draft.home]
    learn_host(project["source"], *project["installed"])
    enter_project(project["source"], project["own_path"], project["installed"])
    root = os.getcwd()
    learn_host(root)
    warnings.simplefilter("ignore")
    try:
        module = import_own_module(homes[0].module, homes[0].path, project["pytest_options"])
    except BaseException as error:
        raise CannotImport(f"{type(error).__name__}: {error}") from None

    functions = [loaded_functions(home.path, draft.name, home.line) for draft, home in zip(drafts, homes, strict=True)]
    gc.freeze()  # or each fork's first collection would copy every page
    for draft, found in zip(drafts, functions, strict=True):
        replies = results_of_fork(functools.partial(_fuzz, draft, module, found, root, request["seconds_each"]))
        print(json.dumps(replies[0] if replies else {"kind": "TooSlow", "message": ""}), file=channel, flush=True)


def _fuzz(
    draft: Draft, module: types.ModuleType, functions: list[types.FunctionType], root: str, seconds: int
) -> Iterator[dict[str, Any]]:
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(2 * seconds)  # for a call that waits
    try:
        if not functions or draft.entry_point not in vars(module):
            raise CannotImport(f"{module.__name__} does not define it on this platform")
        yield dataclasses.asdict(find_cases(draft, ProjectSubject(draft, module, functions[0], root)))
    except BaseException as error:
        yield {"kind": type(error).__name__, "message": str(error)[:500]}
