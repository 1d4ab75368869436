"""A problem that its project's own tests judge, for a function whose calls cannot be written down as tests."""

import ast
import dataclasses
import json
import re

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.docstrings import with_docstring
from codexlab.data_pipeline.factory.fuzz.step import require_finished, run_in_project
from codexlab.data_pipeline.factory.records import (
    BY_EXAMPLES,
    Draft,
    Function,
    Program,
    SuiteChoice,
    SuiteChoiceRequest,
)
from codexlab.data_pipeline.factory.select import fairness
from codexlab.data_pipeline.factory.select.step import problem_of
from codexlab.data_pipeline.factory.select.strength import Strength
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import body_without_docstring, callee, is_message
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.pool import Sandbox

CHOOSER = InsideModule(
    "data_pipeline.factory.select.inside.suite_choice", also_reads=("data_pipeline.factory", "environments.inside")
)
_TIME_FACTOR = 4  # choosing runs the tests many times
_MOST_LITERALS_TRIED = 16
_MOST_STATED_LITERALS = 6
_MOST_STATED_CHARACTERS = 400


def select_project_tests(function: Function, draft: Draft, config: MineConfig, sandbox: Sandbox) -> Candidate | Dropped:
    """Raise Unsuitable if no choice of the tests that run the function is both fair and strong."""
    home = draft.home
    assert home
    if draft.docstring_origin == BY_EXAMPLES:
        raise Unsuitable("no_docstring", "it has none, and its calls cannot be written down as one")
    definition = draft.program.function()
    promised, unpromised = _raises(definition, draft.description)
    literals = _unstated_literals(definition, draft.program.signature + draft.description)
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
    pinned += dict.fromkeys(ast.unparse(literals[number]) for number in choice.pinned_literals)
    program = _with_literals_stated(draft, pinned, config)
    problem = dataclasses.replace(
        problem_of(function, draft, program, test=""),
        project_tests=tuple(map(str, choice.tests)),
        added_examples=len(pinned),
    )
    strength = Strength(float(choice.coverage), int(choice.mutants), int(choice.mutants - choice.survived))
    return strength.weakness(problem, config) or Candidate(strength.added_to(problem))


def _raises(function: Definition, docstring: str) -> tuple[list[str], list[tuple[int, str]]]:
    """Return the exceptions that the function raises and its docstring names, and each other with its line."""
    promised = []
    unpromised = []
    for node in ast.walk(function):
        if isinstance(node, ast.Raise) and node.exc and not _raises_a_variable(node.exc):
            error = node.exc
            name = callee(error) if isinstance(error, ast.Call) else ast.unparse(error).rpartition(".")[2]
            if re.search(rf"\b{re.escape(name)}\b", docstring):
                promised.append(name)
            else:
                unpromised.append((node.lineno, name))
    return promised, unpromised


def _raises_a_variable(error: ast.expr) -> bool:
    """As `raise error` does, which only passes on an exception from elsewhere."""
    return isinstance(error, ast.Name) and error.id.islower()


def _unstated_literals(function: Definition, prompt: str) -> list[ast.Constant | ast.JoinedStr]:
    """Return the body's texts and numbers that the prompt does not give. A project's tests may even pin a message."""
    facts = set().union(*fairness.unstated_facts(function, prompt).values())
    words = [fact for fact in facts if isinstance(fact, str)]
    literals: list[ast.Constant | ast.JoinedStr] = []

    def visit(node: ast.AST, is_in_message: bool) -> None:
        is_in_message = is_in_message or is_message(node) or isinstance(node, ast.Raise)
        if isinstance(node, ast.Constant) and not isinstance(node.value, str | bytes):
            if node.value in facts and not isinstance(node.value, bool):
                literals.append(node)
        elif isinstance(node, ast.Constant | ast.JoinedStr):
            text = ast.unparse(node)
            is_unstated_message = is_in_message and text[1:-1] not in prompt
            if is_unstated_message or any(word in text or word == getattr(node, "value", None) for word in words):
                literals.append(node)
        else:
            for child in ast.iter_child_nodes(node):
                visit(child, is_in_message)

    for statement in body_without_docstring(function):
        visit(statement, is_in_message=False)
    if len(literals) > _MOST_LITERALS_TRIED:
        raise Unsuitable("unstated_details", f"its body has {len(literals)} texts and numbers that no prompt gives")
    return literals


def _with_literals_stated(draft: Draft, literals: list[str], config: MineConfig) -> Program:
    """End the docstring with the literals that the tests pin, as an added example would show them."""
    if not literals:
        return draft.program
    listed = "\n".join(f"    {literal}" for literal in literals)
    is_short = len(literals) <= _MOST_STATED_LITERALS and len(listed) <= _MOST_STATED_CHARACTERS
    if not is_short or not config.max_added_examples:
        raise Unsuitable("unstated_details", ", ".join(literal[:40] for literal in literals[:5]))
    program = with_docstring(draft.program, f"{draft.description.rstrip()}\n\nIts code includes:\n{listed}")
    if len(program.prompt) > config.max_prompt_characters:
        raise Unsuitable("too_long", f"its prompt has {len(program.prompt):,} characters")
    return program
