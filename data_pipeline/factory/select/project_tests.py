"""A problem that its project's own tests judge, for a function whose calls cannot be written down as tests."""

import ast
import dataclasses
import json

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.fuzz.step import require_finished, run_in_project
from codexlab.data_pipeline.factory.records import (
    BY_EXAMPLES,
    Draft,
    Function,
    SuiteChoice,
    SuiteChoiceRequest,
)
from codexlab.data_pipeline.factory.select.pinned import (
    errors_raised,
    unstated_calls,
    unstated_literals,
    with_pinned_stated,
)
from codexlab.data_pipeline.factory.select.step import problem_of
from codexlab.data_pipeline.factory.select.strength import Strength
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.pool import Sandbox

CHOOSER = InsideModule(
    "data_pipeline.factory.select.inside.suite_choice", also_reads=("data_pipeline.factory", "environments.inside")
)
_TIME_FACTOR = 4  # choosing runs the tests many times


def select_project_tests(function: Function, draft: Draft, config: MineConfig, sandbox: Sandbox) -> Candidate | Dropped:
    """Raise Unsuitable if no choice of the tests that run the function is both fair and strong."""
    home = draft.home
    assert home
    if draft.docstring_origin == BY_EXAMPLES:
        raise Unsuitable("no_docstring", "it has none, and its calls cannot be written down as one")
    definition = draft.program.function()
    promised, unpromised = errors_raised(definition, draft.description)
    literals = unstated_literals(definition, draft)
    request = SuiteChoiceRequest(
        project=None,
        module=home.module,
        path=home.path,
        name=draft.name,
        line=home.line,
        program=draft.program.text,
        tests=home.tests,
        most_tests=config.most_tests,
        promised_errors=promised,
        unpromised_errors=unpromised,
        stops_at_omitted_step=not config.weak_tests,
        literals=[(literal.lineno, literal.col_offset) for literal in literals],
    )
    execution = run_in_project(CHOOSER, request, home, config, sandbox, _TIME_FACTOR)
    if execution.kind == "SystemExit":  # pytest could not start
        raise Unsuitable("tests_fail", execution.message[:200])
    require_finished(execution)
    choice = SuiteChoice(**json.loads(execution.stdout))

    if choice.failure:
        raise Unsuitable("tests_fail", choice.failure[:200])
    if choice.passes_empty_body:
        raise Unsuitable("constant_passes", "its project's tests pass with a body that does nothing")
    if choice.omitted_step:
        raise Unsuitable("weak_tests", f"its project's tests pass a solution that {choice.omitted_step}")

    pinned = [f"raise {error}" for error in choice.pinned_errors]
    pinned += [ast.unparse(literals[number]) for number in choice.pinned_literals]
    pinned += unstated_calls(definition, draft.description, choice.patched_names)
    pinned = list(dict.fromkeys(pinned))
    program = with_pinned_stated(draft, pinned, config)
    problem = dataclasses.replace(
        problem_of(function, draft, program, test=""),
        project_tests=tuple(map(str, choice.tests)),
        added_examples=len(pinned),
    )
    strength = Strength(float(choice.coverage), int(choice.mutants), int(choice.mutants - choice.survived))
    return strength.weakness(problem, config) or Candidate(strength.added_to(problem))
