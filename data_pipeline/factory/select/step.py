"""One shard's task: explore each draft in the sandbox, choose its examples and tests, and measure them."""

import ast
import dataclasses
import re
from pathlib import Path

from codexlab.data_pipeline.datasets.checking import write_candidates
from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.layout import Lifted
from codexlab.data_pipeline.factory.extract.purity import require_no_files
from codexlab.data_pipeline.factory.extract.step import Draft
from codexlab.data_pipeline.factory.extract.trimming import trimmed
from codexlab.data_pipeline.factory.fuzz import step as trials
from codexlab.data_pipeline.factory.select import choosing
from codexlab.data_pipeline.factory.select.cases import Case
from codexlab.data_pipeline.factory.select.docstrings import (
    BY_AUTHOR,
    BY_EXAMPLES,
    with_examples,
    without_own_import,
)
from codexlab.data_pipeline.factory.select.fairness import Stated, describes, refusing_lines, unstated_facts
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.problems.problem import MINED, TRACED, Problem, split_prompt
from codexlab.problems.recorded_calls import render_check
from codexlab.sandbox.pool import Sandbox

_FORMAT_EXAMPLES = 2
_ONLY_EXAMPLES = 3


def make_shard(shard: Path, config: MineConfig, folder: Path) -> None:
    with trials.open_sandbox(config) as sandbox:
        write_candidates(folder, (_make(row, config, sandbox) for _, row in read_jsonl(shard)))


def _make(row: Row, config: MineConfig, sandbox: Sandbox) -> Candidate | Dropped:
    """From the first of its drafts that gives a problem."""
    failures = []
    for draft in map(Draft.from_fields, row["drafts"]):
        try:
            problem, examples_test = _problem(row, draft, config, sandbox)
            problem = trials.measured(problem, sandbox)
        except Unsuitable as unsuitable:
            failures.append(unsuitable.args)
        except (SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:  # no reply is trusted
            failures.append(("unusual_layout", f"{type(error).__name__}: {error}"[:200]))
        else:
            return _if_strong(problem, examples_test, config)
    reason, detail = failures[0]
    return Dropped(row["task_id"], reason, detail, row["source"])


def _if_strong(problem: Problem, examples_test: str, config: MineConfig) -> Candidate | Dropped:
    if (coverage := problem.coverage or 0) < config.min_coverage:
        return Dropped.of(problem, "low_coverage", f"its tests run {coverage:.0%} of its statements")
    if (score := problem.mutation_score or 0) < config.min_mutation_score:
        return Dropped.of(problem, "low_mutation_score", f"its tests catch {score:.0%} of {problem.mutants} faults")
    return Candidate(problem, examples_test=examples_test)


def _problem(row: Row, draft: Draft, config: MineConfig, sandbox: Sandbox) -> tuple[Problem, str]:
    """With the examples that were added to its docstring, as a test."""
    entry_point = draft.name.partition(".")[0]
    if trials.uses_numpy(draft.lifted.program) and not config.numpy:
        raise Unsuitable("needs_other_modules", "numpy")
    draft = dataclasses.replace(draft, lifted=without_own_import(draft.lifted, entry_point))
    function = draft.lifted.function()
    docstring = ast.get_docstring(function) or ""
    origin = row.get("described_by") or (BY_AUTHOR if describes(docstring, function.name) else BY_EXAMPLES)
    docstring = "" if origin == BY_EXAMPLES else docstring

    cases, lines = trials.explore(draft, docstring, config, sandbox)
    facts = unstated_facts(function, Stated(draft.lifted.signature + docstring))
    examples = _examples(cases, facts, origin, draft, config)
    fair = choosing.fair_cases(cases, examples, facts)
    choosing.require_reach(cases, fair, lines - refusing_lines(function), facts)
    tests = choosing.choose_tests(fair, examples, config)

    test = _as_test(tests, entry_point, draft)
    shown = "\n".join(line for each in examples for line in [*each.setup, each.call, each.result])
    ran = {member for each in [*tests, *examples] for member in each.members}
    lifted = trimmed(with_examples(draft.lifted, docstring, examples), test + shown, ran, config.max_prompt_characters)
    _require_usable(lifted, test, config)

    signature, docstring = split_prompt(lifted.prompt, entry_point, is_method=bool(lifted.margin))
    is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
    problem = Problem(
        task_id=row["task_id"],
        prompt=lifted.prompt,
        canonical_solution=lifted.body,
        test=test,
        entry_point=entry_point,
        source=row["source"],
        license=draft.license,
        signature=signature,
        docstring=docstring,
        stops=lifted.stops,
        split=row["split"],
        origin=TRACED if draft.is_traced else MINED,
        kind="method" if lifted.margin else "generator" if is_generator else "function",
        docstring_origin=origin,
        added_examples=len(examples),
        requires=("numpy",) if trials.uses_numpy(lifted.program + test) else (),
    )
    return problem, _as_test(examples, entry_point, draft) if examples else ""


def _as_test(cases: list[Case], entry_point: str, draft: Draft) -> str:
    statements = [line for case in cases for line in case.statements(entry_point)]
    return render_check(statements, defined=re.findall(r"(?m)^class (\w+)", draft.lifted.program))


def _examples(cases: list[Case], facts: choosing.Facts, origin: str, draft: Draft, config: MineConfig) -> list[Case]:
    if origin == BY_EXAMPLES:
        examples = choosing.choose_examples(cases, facts, most=_ONLY_EXAMPLES, fewest=_ONLY_EXAMPLES)
        if not examples:
            raise Unsuitable("no_docstring", "it has none, and its calls are too long to stand as one")
        return examples
    # Nothing else shows what a plain constructor is given, or that a model's words are true.
    are_wanted = origin != BY_AUTHOR or draft.stored is not None or choosing.shows_no_format(cases)
    return choosing.choose_examples(cases, facts, config.max_added_examples, _FORMAT_EXAMPLES if are_wanted else 0)


def _require_usable(lifted: Lifted, test: str, config: MineConfig) -> None:
    require_no_files(lifted.program, test)
    if len(lifted.prompt) > config.max_prompt_characters:
        raise Unsuitable("too_long", f"its prompt has {len(lifted.prompt):,} characters")
    # human-eval runs the tests in the solution's namespace.
    if re.search(r"(?m)^(def|class) check\b", lifted.program):
        raise Unsuitable("name_clash", "check")
