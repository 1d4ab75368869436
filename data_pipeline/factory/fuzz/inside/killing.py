"""The second phase of the search: running the best inputs on the function's mutants, and hunting the survivors."""

import ast
import dataclasses

from .....pysource.mutants import split_mutants
from .....pysource.slips import slips
from .....pysource.steps import StepMutant, all_step_mutants
from ...records import Step
from .clues import is_stated
from .hunting import Hunter, takes_omitted_branch
from .oracle import Oracle
from .trials import Trial, TrialRunner
from .variants import Variant, VariantRunner

# The shortlist is the trials that are run on every mutant.
_SHORTLIST_SIZE = 40
_MOST_DISTINCT_ANSWERS = 20
_FEWEST_BEYOND_CORPUS = 10
_TRIALS_A_TWIST = 2
_MOST_STEPS = 150
# How many new inputs are tried on a mutant that survives the shortlist.
_TRIES_A_STEP = 40
_TRIES_A_HARD_STEP = 240
_TRIES_A_SMALL_MUTANT = 24
_MOST_HARD_STEPS = 6
_DIVERTED_IF_EQUIVALENT = 40  # inputs that a check would have turned away, and whose answers stay the same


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
    guides = variant_runner.compiled([*small_mutants.for_choosing, *slips(runner.subject.node)])
    chosen = _shortlist(runner, oracle)
    _hunt_survivors(steps, guides, chosen, hunter, variant_runner, oracle)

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
    return Kills(chosen, [_step_of(variant, oracle, prompt) for variant in steps], len(held_out))


def _hunt_survivors(
    steps: list[Variant],
    guides: list[Variant],
    chosen: list[Trial],
    hunter: Hunter,
    variant_runner: VariantRunner,
    oracle: Oracle,
) -> None:
    """Add killers to `chosen`. Give up once the draft is most likely to be dropped for a step that no test checks."""

    def is_still_missed(variant: Variant, tries: int) -> bool:
        variant_runner.run_enough(variant, chosen)
        if variant.is_killed or _only_raises_unpromised(variant, oracle):
            return False
        chosen.extend([trial for trial in hunter.hunt(variant, tries) if trial not in chosen])
        return variant in steps and not variant.killers and _is_required(variant, oracle)

    # Each step gets a short hunt first, since what kills an easy mutant is often one change from killing a hard one.
    missed = []
    for variant in steps:
        if is_still_missed(variant, _TRIES_A_STEP):
            missed.append(variant)
        if len(missed) > _MOST_HARD_STEPS:
            return
    for variant in missed:
        if is_still_missed(variant, _TRIES_A_HARD_STEP):
            return
    for variant in guides:
        is_still_missed(variant, _TRIES_A_SMALL_MUTANT)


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


def _only_raises_unpromised(variant: Variant, oracle: Oracle) -> bool:
    """No fair test can ask for an exception that the docstring does not promise."""
    return isinstance(variant.mutant, StepMutant) and bool(variant.mutant.raises) and not oracle.promised


def _step_of(variant: Variant, oracle: Oracle, prompt: str) -> Step:
    assert isinstance(variant.mutant, StepMutant)
    return Step(variant.mutant.description, _is_required(variant, oracle), is_stated(variant.mutant, prompt))


def _is_required(variant: Variant, oracle: Oracle) -> bool:
    """Return whether the tests must kill this step mutant. They need not if it seems to be equivalent."""
    mutant = variant.mutant
    assert isinstance(mutant, StepMutant)
    # That a conversion matters for a value of some unforeseen type says nothing against a solution without it.
    if any(not (mutant.may_be_equivalent and trial.is_odd) for trial in variant.killers):
        return True
    # These inputs went another way under the mutant, and still got the same answer.
    diverted = sum(takes_omitted_branch(variant, trial) for trial in variant.tried)
    if mutant.raises:
        is_promised = mutant.raises != "Exception" and not {mutant.raises, "Exception"}.isdisjoint(oracle.promised)
        return is_promised and not mutant.may_be_equivalent and not diverted
    if mutant.may_be_equivalent:  # but a branch cannot pass for a fast path if no input took it
        return isinstance(mutant.parent, ast.If) and mutant.outcome is False and not diverted
    # A solution that always runs a block leaves out no work, if running it is seen to do no harm.
    is_needless_check = isinstance(mutant.parent, ast.If) and mutant.outcome is True and not mutant.parent.orelse
    return not (is_needless_check and diverted >= _DIVERTED_IF_EQUIVALENT)
