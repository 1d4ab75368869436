"""The second phase of the search: running the best inputs on the function's mutants, and hunting the survivors."""

import ast
import contextlib
import dataclasses
import types
from collections.abc import Iterator

from .....pysource.functions import Definition
from .....pysource.mutants import split_mutants
from ...records import BOLD
from .guards import SideEffectError, TooSlow, cpu_limit
from .oracle import Oracle
from .subject import FILE, Subject
from .trials import Trial, TrialRunner

_LINE_BUDGET = 800_000  # for both phases together
_SECONDS_A_MUTANT_CALL = 0.03
# The shortlist is the trials that are run on every mutant.
_SHORTLIST_SIZE = 40
_MOST_DISTINCT_ANSWERS = 20
_FEWEST_BEYOND_CORPUS = 10
# For each mutant that survives the shortlist:
_TRIES_A_SURVIVOR = 40
_MOST_EARLIER_TRIALS = 80


@dataclasses.dataclass(frozen=True)
class _CompiledMutant:
    number: int
    line: int
    code: types.CodeType


def kill_mutants(runner: TrialRunner, oracle: Oracle) -> list[Trial]:
    """Return the trials that are worth choosing tests from, each with the mutants that it kills."""
    subject = runner.subject
    shortlist = _shortlist(runner, oracle)
    mutants = _compile_mutants(subject)
    for mutant in mutants:
        _run_mutant(mutant, shortlist, subject, oracle)

    # A kill by an edge case is not enough, since that case may be unfair as a test.
    killers: list[Trial] = []
    for mutant in mutants:
        _run_mutant(mutant, killers, subject, oracle)
        chosen = shortlist + killers
        if any(mutant.number in trial.kills and not trial.is_edge for trial in chosen):
            continue
        if killer := _find_killer(mutant, chosen, runner, oracle):
            killers.append(killer)
    return shortlist + killers


def _shortlist(runner: TrialRunner, oracle: Oracle) -> list[Trial]:
    """Return the whole corpus, then the plainest trial for each answer, and then other ordinary trials."""
    plainest_by_answer: dict[str, Trial] = {}
    for trial in sorted(runner.trials, key=lambda trial: (trial.is_edge, trial.rank)):
        plainest_by_answer.setdefault(oracle.answer(trial.outcome), trial)
    distinct = list(plainest_by_answer.values())[:_MOST_DISTINCT_ANSWERS]
    ordinary = [trial for trial in runner.trials if not trial.is_edge]

    without_repeats = list(dict.fromkeys([*runner.corpus, *distinct, *ordinary]))
    size = max(_SHORTLIST_SIZE, len(runner.corpus) + _FEWEST_BEYOND_CORPUS)
    return without_repeats[:size]


def _find_killer(mutant: _CompiledMutant, chosen: list[Trial], runner: TrialRunner, oracle: Oracle) -> Trial | None:
    """Return an ordinary trial, old or new, that kills the mutant and is not yet among the chosen."""
    parents = [trial for trial in runner.trials if mutant.line in trial.lines]
    first_new = len(runner.trials)
    boundaries = _numbers_on_line(runner.subject, mutant.line)

    # Make new inputs from those that reach the mutated line. Every third is aimed at an off-by-one mutant.
    if parents and runner.lines_run < _LINE_BUDGET:
        for tries in range(_TRIES_A_SURVIVOR):
            parent = runner.rng.choice(parents)
            with runner.counting_failures():
                if tries % 3 == 0 and not parent.raises:
                    runner.run(runner.inputs.at_boundary(parent.arguments, boundaries), BOLD)
                else:
                    runner.run_mutation_of(parent)

    candidates = [*parents[:_MOST_EARLIER_TRIALS], *runner.trials[first_new:]]
    candidates = [trial for trial in candidates if not trial.is_edge and trial not in chosen]
    candidates.sort(key=lambda trial: trial.rank)
    _run_mutant(mutant, candidates, runner.subject, oracle, stop_at_kill=True)
    for trial in candidates:
        if mutant.number in trial.kills:
            return trial
    return None


def _numbers_on_line(subject: Subject, line: int) -> list[float]:
    """Return the numbers that a line of the function spells out, or names as global constants."""
    values = []
    for node in ast.walk(subject.node):
        if isinstance(node, ast.Constant) and node.lineno == line:
            values.append(node.value)
        elif isinstance(node, ast.Name) and node.lineno == line:
            values.append(subject.namespace.get(node.id))
    return [value for value in values if isinstance(value, int | float) and abs(value) < 1e15]


def _run_mutant(
    mutant: _CompiledMutant, trials: list[Trial], subject: Subject, oracle: Oracle, stop_at_kill: bool = False
) -> None:
    """Run the trials' inputs on the mutant, and add the mutant to the `kills` of each trial that it fails."""
    # Coverage is known only for the first line of a statement.
    if mutant.line in subject.body_lines:
        trials = [trial for trial in trials if mutant.line in trial.lines]

    with _code_replaced(subject.undecorated, mutant.code):
        for trial in trials:
            try:
                with cpu_limit(_SECONDS_A_MUTANT_CALL):
                    values = subject.evaluate(trial.arguments)
                    outcome = subject.call(values)
                    if oracle.watched:
                        outcome.state = subject.state(values, only=oracle.watched)
                survives = oracle.accepts(trial, outcome)
            except TooSlow:  # the mutant may well loop forever on the other inputs too
                trial.kills.add(mutant.number)
                return
            except (Exception, SystemExit, SideEffectError):
                survives = False
            if not survives:
                trial.kills.add(mutant.number)
                if stop_at_kill:
                    return


@contextlib.contextmanager
def _code_replaced(function: types.FunctionType, code: types.CodeType) -> Iterator[None]:
    """Swap the function's code, and not the function, which its decorators hold on to."""
    original = function.__code__
    with contextlib.suppress(ValueError):  # a mutant that no longer uses `super()` does not fit, and so survives
        function.__code__ = code
    try:
        yield
    finally:
        function.__code__ = original


def _compile_mutants(subject: Subject) -> list[_CompiledMutant]:
    """Return the mutants that compile, less those that are held out to score the tests."""
    compiled: list[_CompiledMutant] = []
    for mutant in split_mutants(subject.node).for_choosing:
        with contextlib.suppress(SyntaxError, ValueError), mutant.applied():
            compiled.append(_CompiledMutant(len(compiled), mutant.line, _compile_function(subject)))
    return compiled


def _compile_function(subject: Subject) -> types.CodeType:
    """Compile the function alone, as its tree now stands."""
    definition: Definition | ast.ClassDef = subject.node
    last = subject.tree.body[-1]
    if isinstance(last, ast.ClassDef):  # a method needs its class around it, so that private names and `super()` work
        definition = ast.ClassDef(last.name, [], [], [subject.node], [])  # type: ignore[call-arg, unused-ignore]
        ast.copy_location(definition, last)
    imports = [statement for statement in subject.tree.body if isinstance(statement, ast.Import | ast.ImportFrom)]
    code = compile(ast.Module([*imports, definition], []), FILE, "exec", dont_inherit=True)

    # A definition's code is among the constants of the module or the class that holds it.
    for name in dict.fromkeys([definition.name, subject.name]):
        code = next(constant for constant in code.co_consts if getattr(constant, "co_name", "") == name)
    return code
