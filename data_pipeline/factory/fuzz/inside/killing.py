"""The second phase of the search: running the best inputs on the function's mutants, and hunting the survivors."""

import ast
import dataclasses

from .....pysource.mutants import split_mutants
from .....pysource.steps import StepMutant, all_step_mutants
from ...records import Step
from .clues import is_stated
from .hunting import Hunter
from .oracle import Oracle
from .trials import Trial, TrialRunner
from .variants import Variant, VariantRunner

# The shortlist is the trials that are run on every mutant.
_SHORTLIST_SIZE = 40
_MOST_DISTINCT_ANSWERS = 20
_FEWEST_BEYOND_CORPUS = 10
_TRIALS_A_TWIST = 2
_MOST_STEPS = 150


@dataclasses.dataclass(frozen=True)
class Kills:
    """The trials that are worth choosing tests from, each with the mutants that it kills; and what those are."""

    trials: list[Trial]
    steps: list[Step]
    held_out_mutants: int


def kill_mutants(runner: TrialRunner, oracle: Oracle, prompt: str) -> Kills:
    """`prompt` is the function's name and docstring."""
    if all(trial.raises for trial in runner.trials):
        return Kills(runner.trials[:_SHORTLIST_SIZE], [], 0)
    variant_runner = VariantRunner(runner.subject, oracle)
    hunter = Hunter(runner, variant_runner)
    for error in oracle.promised:
        hunter.provoke(error)

    # A step that is left out is the graver fault, so those mutants are the first to get the search's budget.
    small_mutants = split_mutants(runner.subject.node)
    steps = variant_runner.compiled(all_step_mutants(runner.subject.node)[:_MOST_STEPS])
    guides = variant_runner.compiled(small_mutants.for_choosing)
    chosen = _shortlist(runner, oracle)
    for variant in [*sorted(steps, key=_is_doubtful), *guides]:
        variant_runner.run_enough(variant, chosen)
        if not variant.is_killed and not _only_raises_unpromised(variant, oracle):
            chosen += [trial for trial in hunter.hunt(variant) if trial not in chosen]

    # What was found for one mutant may kill an earlier one, or take a new branch.
    chosen += [trial for trial in runner.corpus if trial not in chosen]
    for variant in [*steps, *guides]:
        variant_runner.run_enough(variant, chosen)

    # The held-out mutants are run only now, when they can no longer steer the search.
    held_out = variant_runner.compiled(small_mutants.for_scoring)
    for variant in held_out:
        variant_runner.run_all(variant, chosen)

    for trial in chosen:
        trial.steps = _killed_by(trial, steps)
        trial.kills = _killed_by(trial, guides)
        trial.held_out_kills = _killed_by(trial, held_out)
    lines_run = frozenset[int]().union(*(trial.lines for trial in chosen))
    return Kills(chosen, [_step_of(variant, lines_run, oracle, prompt) for variant in steps], len(held_out))


def _shortlist(runner: TrialRunner, oracle: Oracle) -> list[Trial]:
    """Return the whole corpus, some twisted inputs, the plainest trial for each answer, and then ordinary trials."""
    plainest_by_answer: dict[str, Trial] = {}
    by_twist: dict[str, list[Trial]] = {}
    for trial in sorted(runner.trials, key=lambda trial: (trial.is_edge, trial.rank)):
        plainest_by_answer.setdefault(oracle.answer(trial.outcome), trial)
        if trial.twist and not trial.is_edge and not trial.raises:
            by_twist.setdefault(trial.twist, []).append(trial)
    twisted = []
    for trials in by_twist.values():
        twisted += trials[-_TRIALS_A_TWIST:]
    distinct = list(plainest_by_answer.values())[:_MOST_DISTINCT_ANSWERS]
    ordinary = [trial for trial in runner.trials if not trial.is_edge]

    without_repeats = list(dict.fromkeys([*runner.corpus, *twisted, *distinct, *ordinary]))
    size = max(_SHORTLIST_SIZE, len(runner.corpus) + len(twisted) + _FEWEST_BEYOND_CORPUS)
    return without_repeats[:size]


def _killed_by(trial: Trial, variants: list[Variant]) -> frozenset[int]:
    return frozenset(number for number, variant in enumerate(variants) if trial in variant.killers)


def _is_doubtful(variant: Variant) -> bool:
    return isinstance(variant.mutant, StepMutant) and variant.mutant.may_be_equivalent


def _only_raises_unpromised(variant: Variant, oracle: Oracle) -> bool:
    """No fair test can ask for an exception that the docstring does not promise."""
    return isinstance(variant.mutant, StepMutant) and bool(variant.mutant.raises) and not oracle.promised


def _step_of(variant: Variant, lines_run: frozenset[int], oracle: Oracle, prompt: str) -> Step:
    mutant = variant.mutant
    assert isinstance(mutant, StepMutant)
    if variant.killers:  # which shows that the step changes an answer
        is_required = True
    elif mutant.raises:
        is_promised = mutant.raises != "Exception" and not {mutant.raises, "Exception"}.isdisjoint(oracle.promised)
        # If the guard is seen to raise, the code after it raises the same without it.
        is_required = is_promised and not mutant.may_be_equivalent and not _is_taken_branch(mutant, lines_run)
    elif mutant.may_be_equivalent:  # but a branch cannot pass for a fast path if no input took it
        is_required = _is_branch(mutant) and not _is_taken_branch(mutant, lines_run)
    else:
        is_required = True
    return Step(mutant.description, is_required, is_stated(mutant, prompt))


def _is_branch(mutant: StepMutant) -> bool:
    return isinstance(mutant.parent, ast.If) and mutant.field == "test"


def _is_taken_branch(mutant: StepMutant, lines_run: frozenset[int]) -> bool:
    return isinstance(mutant.parent, ast.If) and _is_branch(mutant) and mutant.parent.body[0].lineno in lines_run
