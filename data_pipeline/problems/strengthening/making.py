"""One shard's task: explore each draft in the sandbox, choose its examples and tests, and measure them."""

import ast
import dataclasses
import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from codexlab.data_pipeline.problems.checking import write_candidates
from codexlab.data_pipeline.problems.config import MineConfig
from codexlab.data_pipeline.problems.lifting.drafts import Draft
from codexlab.data_pipeline.problems.lifting.layout import Lifted, split, trimmed, without_remarks
from codexlab.data_pipeline.problems.lifting.purity import require_no_files
from codexlab.data_pipeline.problems.steps import IN_SANDBOX, LOAD, step_job
from codexlab.data_pipeline.problems.strengthening import choosing
from codexlab.data_pipeline.problems.strengthening.cases import Case
from codexlab.data_pipeline.problems.strengthening.fairness import Stated, describes, unstated_facts
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.problems.problem import (
    MINED,
    TRACED,
    Problem,
    escape_docstring,
    last_function,
    parse_quietly,
    split_prompt,
)
from codexlab.problems.prompts import body_indent
from codexlab.problems.recorded_calls import render_check
from codexlab.sandbox.config import Limits
from codexlab.sandbox.pool import Sandbox

BY_AUTHOR = "author"
BY_EXAMPLES = "examples"
_LIMITS = Limits(cpu_seconds=6, memory_mb=512)
_SETUP = (
    f"{LOAD}\nimport in_sandbox.explore, in_sandbox.measure\nin_sandbox.explore.warm_up()\nin_sandbox.measure.warm_up()"
)
_NUMPY = re.compile(r"^\s*(import|from) numpy\b|\bnumpy\.array\(", re.M)
_LEAST_REACH = 0.75  # of the statements, but for those that only refuse an input
_REASONS = {"unwritable": "unwritable_values", "outside": "depends_on_environment"}
_FORMAT_EXAMPLES = 2
_ONLY_EXAMPLES = 3


def make_shard(shard: Path, config: MineConfig, folder: Path) -> None:
    with Sandbox(config, _LIMITS, [IN_SANDBOX], setup=_SETUP) as sandbox:
        write_candidates(folder, (_make(row, config, sandbox) for _, row in read_jsonl(shard)))


def with_docstring(lifted: Lifted, docstring: str) -> Lifted:
    is_raw = "\\" in docstring and '"""' not in docstring and "\0" not in docstring
    text = f'r"""{docstring}\n"""\n' if is_raw else f'"""{escape_docstring(docstring)}\n"""\n'
    text = re.sub(r'^(r?""")(?=>>>)', r"\1\n", text)
    return dataclasses.replace(lifted, docstring=textwrap.indent(text, body_indent(lifted.body)))


def _make(row: Row, config: MineConfig, sandbox: Sandbox) -> Candidate | Dropped:
    failures = []
    for draft in map(Draft.from_fields, row["drafts"]):
        try:
            return Candidate(_problem(row, draft, config, sandbox), project=row["source"].partition(" ")[0])
        except Unsuitable as unsuitable:
            failures.append(unsuitable.args)
        except (SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:  # no reply is trusted
            failures.append(("unusual_layout", f"{type(error).__name__}: {error}"[:200]))
    reason, detail = failures[0]
    return Dropped(row["task_id"], reason, detail, row["source"])


def _problem(row: Row, draft: Draft, config: MineConfig, sandbox: Sandbox) -> Problem:
    entry_point = draft.name.partition(".")[0]
    own_import = rf"(?m)^[ \t]*>>> from [\w.]+ import {entry_point}\n"  # it has left its package
    lifted = dataclasses.replace(draft.lifted, docstring=re.sub(own_import, "", draft.lifted.docstring))
    function = last_function(parse_quietly(lifted.program))
    assert function
    docstring = ast.get_docstring(function) or ""
    origin = row.get("described_by") or (BY_AUTHOR if describes(docstring, function.name) else BY_EXAMPLES)
    cases, lines = _explore(dataclasses.replace(draft, lifted=lifted), docstring, config, sandbox)
    lines -= _refusing_lines(function)
    facts = unstated_facts(function, Stated(lifted.signature + docstring))
    most = _ONLY_EXAMPLES if origin == BY_EXAMPLES else config.max_added_examples
    fewest = (
        most
        if origin == BY_EXAMPLES
        else _FORMAT_EXAMPLES * (origin != BY_AUTHOR or draft.stored is not None or choosing.shows_no_format(cases))
    )
    examples = choosing.choose_examples(cases, facts, most, fewest)
    fair = choosing.fair_cases(cases, examples, facts)
    _require_reach(cases, fair, lines, facts)
    tests = choosing.choose_tests(fair, examples, config)
    if origin == BY_EXAMPLES and not examples:
        raise Unsuitable("no_docstring", "it has none, and its calls are too long to stand as one")
    if examples:
        parts = [docstring.rstrip() * (origin != BY_EXAMPLES), "".join(each.example for each in examples).rstrip()]
        lifted = with_docstring(lifted, "\n\n".join(filter(None, parts)))
    test = _test(tests, entry_point, lifted.program)
    shown = "\n".join(line for each in examples for line in [*each.setup, each.call, each.result])
    ran = {member for each in [*tests, *examples] for member in each.members}
    lifted = split(trimmed(lifted.program, test + shown, ran))
    if len(lifted.signature + lifted.docstring) > config.max_prompt_characters:
        lifted = without_remarks(split(trimmed(lifted.program, test + shown, ran, is_strict=True)))
    _require_usable(lifted, test, config)
    prompt = lifted.signature + lifted.docstring
    is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
    problem = Problem(
        *(row["task_id"], prompt, lifted.body, test, entry_point, row["source"], row["license"]),
        *split_prompt(prompt, entry_point, is_method=bool(lifted.margin)),
        stops=lifted.stops,
        split=row["split"],
        origin=TRACED if draft.is_traced else MINED,
        kind="method" if lifted.margin else "generator" if is_generator else "function",
        docstring_origin=origin,
        added_examples=len(examples),
        requires=("numpy",) if _NUMPY.search(lifted.program + test) else (),
    )
    return _measured(problem, config, sandbox)


def _explore(draft: Draft, docstring: str, config: MineConfig, sandbox: Sandbox) -> tuple[list[Case], set[int]]:
    """The cases, and the lines of the body's statements."""
    program = draft.lifted.program
    request = vars(draft) | {"step": "explore", "lifted": None, "program": program, "docstring": docstring}
    request["stated"] = draft.lifted.signature + docstring
    # Without NumPy a call that was given an array fails, and a list is drawn in its place.
    needs_numpy = bool(
        _NUMPY.search(program) or re.search(r"\.(shape|ndim|reshape|T|astype|dtype)\b", draft.lifted.body)
    )
    if needs_numpy and not config.numpy:
        raise Unsuitable("needs_other_modules", "numpy")
    reply = _run(request, needs_numpy, sandbox)
    cases = [Case.from_reply(each) for each in reply["cases"]]
    if all(each.raises for each in cases):
        failure = str(reply["failure"]) or "every input that was tried raises an exception"
        kind, _, detail = failure.partition(": ")
        raise Unsuitable(_REASONS[kind], detail) if kind in _REASONS else Unsuitable("no_valid_input", failure)
    if not reply["is_repeatable"]:
        raise Unsuitable("not_deterministic", "the same call gave another answer when it was made again")
    return cases, set(reply["lines"])


def _refusing_lines(function: ast.FunctionDef) -> set[int]:
    """Those of the blocks that end by raising. No fair test runs them, unless the docstring promises it."""
    blocks = (getattr(node, name, None) for node in ast.walk(function) for name in ("body", "orelse"))
    refusals = [each for each in blocks if isinstance(each, list) and each and isinstance(each[-1], ast.Raise)]
    plain = (each for each in refusals if not any(hasattr(statement, "body") for statement in each))
    return {statement.lineno for block in plain for statement in block}


def _require_reach(cases: list[Case], fair: list[Case], lines: set[int], facts: choosing.Facts) -> None:
    def share(chosen: list[Case]) -> float:
        return len(lines & {line for each in chosen for line in each.lines}) / max(1, len(lines))

    if share(cases) < _LEAST_REACH:
        raise Unsuitable("low_coverage", f"the inputs that were found run {share(cases):.0%} of its statements")
    if share(fair) < _LEAST_REACH or all(each.raises for each in fair):
        unstated = sorted({repr(fact)[:40] for needed in facts.values() for fact in needed})
        raise Unsuitable("unstated_details", ", ".join(unstated[:5]) or "what it does with an empty or unusual input")


def _test(tests: Sequence[Case], entry_point: str, program: str) -> str:
    statements = [line for each in tests for line in each.statements(entry_point)]
    return render_check(statements, defined=re.findall(r"(?m)^class (\w+)", program))


def _require_usable(lifted: Lifted, test: str, config: MineConfig) -> None:
    require_no_files(lifted.program, test)
    if (length := len(lifted.signature + lifted.docstring)) > config.max_prompt_characters:
        raise Unsuitable("too_long", f"its prompt has {length:,} characters")
    # human-eval runs the tests in the solution's namespace.
    if re.search(r"(?m)^(def|class) check\b", lifted.program):
        raise Unsuitable("name_clash", "check")


def _measured(problem: Problem, config: MineConfig, sandbox: Sandbox) -> Problem:
    request = {
        "step": "measure",
        "program": problem.reference,
        "test": problem.test,
        "entry_point": problem.entry_point,
    }
    reply = _run(request | {"first_line": problem.prompt.count("\n") + 1}, bool(problem.requires), sandbox)
    mutants = int(reply["mutants"])
    coverage = round(float(reply["coverage"]), 4)
    score = round(1 - int(reply["survived"]) / mutants, 4)
    if coverage < config.min_coverage:
        raise Unsuitable("low_coverage", f"its tests run {coverage:.0%} of its statements")
    if score < config.min_mutation_score:
        raise Unsuitable("low_mutation_score", f"its tests catch {score:.0%} of {mutants} faults")
    return dataclasses.replace(problem, coverage=coverage, mutation_score=score, mutants=mutants)


def _run(request: Row, needs_numpy: bool, sandbox: Sandbox) -> Row:
    execution = sandbox.run(step_job(request, needs_numpy))
    if execution.outcome == "timeout" or execution.kind == "TooSlow":
        raise Unsuitable("too_slow", f"over {_LIMITS.cpu_seconds:g} seconds of CPU time")
    if execution.kind == "Outside":
        raise Unsuitable("depends_on_environment", execution.message)
    if execution.failure:
        raise Unsuitable("reference_fails", execution.failure[:200])
    return dict(json.loads(execution.stdout))
