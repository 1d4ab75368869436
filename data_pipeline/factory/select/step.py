"""From a draft and its cases to a problem: examples, tests, and a prompt that is trimmed to what they need."""

import ast
import dataclasses
import re

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.docstrings import with_docstring
from codexlab.data_pipeline.factory.extract.layout import stops_in_file, stops_of
from codexlab.data_pipeline.factory.extract.purity import require_no_files
from codexlab.data_pipeline.factory.extract.trimming import trim_program
from codexlab.data_pipeline.factory.fuzz.step import uses_numpy
from codexlab.data_pipeline.factory.records import BY_AUTHOR, BY_EXAMPLES, Case, Cases, Draft, Function, Program
from codexlab.data_pipeline.factory.select import choosing, fairness
from codexlab.data_pipeline.factory.select.fairness import Facts
from codexlab.data_pipeline.factory.select.strength import require_every_step, strength_of
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.problems.problem import MINED, TRACED, Problem, split_prompt
from codexlab.problems.recorded_calls import render_cases, render_project_cases
from codexlab.pysource.doctests import examples_in

_EXAMPLES_OF_A_FORMAT = 2
_EXAMPLES_AS_A_DOCSTRING = 3
_ROOM_FOR_EXAMPLES = 800  # in characters; a prompt with less gets only the examples that it must have


def select(function: Function, draft: Draft, fuzzed: Cases, config: MineConfig) -> Candidate | Dropped:
    """Raise Unsuitable where another draft of the function might do better. A low score drops the function itself."""
    # A test is fair if it relies only on what the prompt says. An added example says more, and so allows more tests.
    definition = draft.program.function()
    unstated = fairness.unstated_facts(definition, draft.program.signature + draft.description)
    examples = _choose_examples(draft, fuzzed, unstated, config)
    fair_cases = fairness.fair_cases(fuzzed.cases, examples, unstated)
    choosing.require_coverage(fuzzed, fair_cases, fairness.raising_lines(definition), unstated)
    tests = choosing.choose_tests(fair_cases, examples, config)
    if not config.weak_tests:
        require_every_step(tests, fuzzed)

    if draft.home:
        test = render_project_cases(tests, draft.entry_point, fuzzed.imports)
    else:
        test = render_cases(tests, draft.entry_point, draft.program.text)
    program = _final_program(draft, test, tests, examples, config)
    if len(program.prompt) > config.max_prompt_characters:
        raise Unsuitable("too_long", f"its prompt has {len(program.prompt):,} characters")
    if not draft.home:
        _require_portable(program, test)

    problem = dataclasses.replace(problem_of(function, draft, program, test), added_examples=len(examples))
    strength = strength_of(tests, fuzzed)
    return strength.weakness(problem, config) or Candidate(
        strength.added_to(problem),
        tests=tuple(case.plain() for case in tests),
        examples=tuple(case.plain() for case in examples),
        added_doctest=_doctest_of(examples),
    )


def problem_of(function: Function, draft: Draft, program: Program, test: str) -> Problem:
    """`program` is the draft's, as the prompt is to show it."""
    signature, docstring = split_prompt(program.prompt, draft.entry_point, is_method=program.is_method)
    problem = Problem(
        task_id=function.task_id,
        prompt=program.prompt,
        canonical_solution=program.body,
        test=test,
        entry_point=draft.entry_point,
        source=function.source,
        license=draft.license,
        signature=signature,
        docstring=docstring,
        stops=stops_in_file(program) if draft.home else stops_of(program),
        split=function.split,
        origin=TRACED if draft.is_traced else MINED,
        kind=_kind(program),
        docstring_origin=draft.docstring_origin,
    )
    if not (home := draft.home):
        return dataclasses.replace(problem, requires=("numpy",) if uses_numpy(program.text + test) else ())
    original = f"{home.module}.{draft.entry_point}"
    return dataclasses.replace(
        problem, original=original, environment=home.environment, path=home.path, archive=home.archive
    )


def _choose_examples(draft: Draft, fuzzed: Cases, unstated: Facts, config: MineConfig) -> list[Case]:
    cases = fuzzed.cases
    if draft.docstring_origin == BY_EXAMPLES:
        count = _EXAMPLES_AS_A_DOCSTRING
        examples = choosing.choose_examples(cases, unstated, most=count, fewest=count, steps=fuzzed.steps)
        if not examples:
            raise Unsuitable("no_docstring", "it has none, and its calls are too long to stand as one")
        return examples

    # A model's words are often vague, and nothing else shows what a replaced constructor is given.
    if draft.docstring_origin != BY_AUTHOR:
        fewest = max(0, _EXAMPLES_OF_A_FORMAT - len(examples_in(draft.description)))
    else:
        needs_examples = draft.constructor_types is not None or choosing.shows_no_format(cases)
        fewest = _EXAMPLES_OF_A_FORMAT if needs_examples else 0
    examples = choosing.choose_examples(cases, unstated, config.max_added_examples, fewest, fuzzed.steps)
    if len(draft.program.prompt) + _ROOM_FOR_EXAMPLES > config.max_prompt_characters:
        return examples
    return fairness.with_other_behaviours(examples, cases, unstated, most=config.max_added_examples)


def _final_program(draft: Draft, test: str, tests: list[Case], examples: list[Case], config: MineConfig) -> Program:
    """Add the examples to the docstring, and leave out the helpers that neither they nor the tests need."""
    program = draft.program
    doctests = _doctest_of(examples)
    if examples:
        paragraphs = filter(None, [draft.description.rstrip(), doctests.rstrip()])
        program = with_docstring(program, "\n\n".join(paragraphs))
    if draft.home:  # its prompt was trimmed to what the function uses, and the tests have the whole project
        return program

    example_lines = [statement.source for statement in examples_in(doctests)]
    members_run: set[str] = set()
    for case in [*tests, *examples]:
        members_run |= case.members
    return trim_program(program, test + "\n".join(example_lines), members_run, config.max_prompt_characters)


def _doctest_of(examples: list[Case]) -> str:
    """Return the examples as one doctest, which begins with all their imports."""
    imports = []
    others = []
    for example in examples:
        for line in example.example.splitlines(keepends=True):
            if not line.startswith((">>> import ", ">>> from ")):
                others.append(line)
            elif line not in imports:
                imports.append(line)
    return "".join([*imports, *others])


def _require_portable(program: Program, test: str) -> None:
    require_no_files(program.text, test)
    # human-eval runs the tests in the solution's namespace.
    if re.search(r"(?m)^(def|class) check\b", program.text):
        raise Unsuitable("name_clash", "check")


def _kind(program: Program) -> str:
    if program.is_method:
        return "method"
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(program.function())):
        return "generator"
    return "function"
