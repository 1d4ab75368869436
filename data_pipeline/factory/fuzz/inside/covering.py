"""The first phase of the search: generating and mutating inputs until they run every line of the function."""

from ...records import MILD, RECORDED, Arguments
from .clues import ClueFinder
from .trials import Trial, TrialRunner
from .twists import ORDINARY_TWISTS

_LINE_BUDGET = 400_000
_MOST_TRIES = 400
# The search goes on after every line is run, so that there are varied inputs to choose tests from.
_FEWEST_TRIES = 120
_FEWEST_TRIES_IF_SETTLED = 40
_ENOUGH_TRIALS = 40
_TRIES_A_GUESS = 8  # at the type of a parameter about which nothing is known
# The chance that an input is generated from scratch, and is not a mutation.
_GENERATE_CHANCE_WITH_SEEDS = 0.15
_GENERATE_CHANCE_WITHOUT_SEEDS = 0.4


def cover_lines(runner: TrialRunner, seeds: list[Arguments]) -> None:
    """Run the seeds, and then new inputs. The runner keeps the trials."""
    inputs = runner.inputs
    rng = runner.rng
    for seed in seeds:
        with runner.counting_failures():
            runner.run(inputs.complete(seed), RECORDED)

    generate_chance = _GENERATE_CHANCE_WITH_SEEDS if seeds else _GENERATE_CHANCE_WITHOUT_SEEDS
    for tries in range(_MOST_TRIES):
        parents = [trial for trial in runner.corpus if not trial.raises]
        if _is_finished(runner, parents, tries):
            break
        if not parents:  # no input has worked yet, perhaps because a type was guessed wrong
            inputs.type_guess = tries // _TRIES_A_GUESS

        with runner.counting_failures():
            if not parents or rng.random() < generate_chance:
                runner.run(inputs.generate(), MILD)
            elif tries % 3 == 0:  # for variety, now and then a parent comes from outside the corpus
                runner.run_mutation_of(rng.choice(runner.trials))
            else:
                runner.run_mutation_of(rng.choice(parents))
    _twist_inputs(runner)


def _twist_inputs(runner: TrialRunner) -> None:
    """Make nested and already populated inputs. A wrong solution may fail on those, even if no mutant does."""
    parents = [trial for trial in runner.trials if trial.rank <= MILD and not trial.raises and not trial.is_edge]
    clues = ClueFinder(runner.subject, runner.rng).of([runner.subject.node])
    for twist in ORDINARY_TWISTS:
        # Nested inputs are twisted again, so that their depth meets duplicates and shared keys.
        nested = [trial for trial in runner.trials if trial.twist == "nested" and not trial.raises]
        for pool in [nested or parents, nested or parents, parents]:
            if pool and runner.lines_run < _LINE_BUDGET:
                with runner.counting_failures():
                    runner.run_twist_of(runner.rng.choice(pool), clues, twist)


def _is_finished(runner: TrialRunner, parents: list[Trial], tries: int) -> bool:
    if runner.lines_run > _LINE_BUDGET:
        return True

    covered_lines: set[int] = set()
    for trial in runner.corpus:
        covered_lines |= trial.lines
    if parents and not runner.subject.body_lines <= covered_lines:
        return False

    # Either every line is covered, or no input has worked at all.
    is_hopeless = not parents and not runner.inputs.has_guessed_types
    if is_hopeless or len(runner.trials) >= _ENOUGH_TRIALS:
        return tries >= _FEWEST_TRIES_IF_SETTLED
    return tries >= _FEWEST_TRIES
