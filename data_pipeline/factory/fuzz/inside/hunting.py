"""Making inputs that are aimed at one surviving mutant, or at one promised exception."""

import ast
from collections.abc import Iterator

from .....pysource.steps import StepMutant
from ...records import BOLD, MILD, Arguments
from .clues import ClueFinder
from .trials import Trial, TrialRunner
from .twists import Clues
from .variants import Variant, VariantRunner

_LINE_BUDGET = 800_000  # for both phases of the search together
_MOST_TRIES = 1500  # for all hunts together
_TRIES_A_STEP = 120
_TRIES_A_DOUBTFUL_STEP = 30
_TRIES_A_SMALL_CHANGE = 30
_TRIES_AN_EXCEPTION = 80
_TRIES_AFTER_AN_EDGE_CASE = 20  # has killed the mutant, to find an ordinary input that does
_MOST_EARLIER_TRIALS = 60
_NEW_PARENT_CHANCE = 0.4  # that an input of this hunt is changed again, so that changes add up
_PARAMETER_CHANCE = 0.5  # that a parameter which the step depends on is given a new value


class Hunter:
    def __init__(self, runner: TrialRunner, variant_runner: VariantRunner) -> None:
        self._runner = runner
        self._variant_runner = variant_runner
        self._clue_finder = ClueFinder(runner.subject, runner.rng)
        self._tries_left = _MOST_TRIES

    def provoke(self, error: str) -> None:
        """Look for an input that raises this promised exception, unless one is known."""
        runner = self._runner
        parents = [trial for trial in runner.trials if not trial.raises]
        clues = self._clue_finder.of([runner.subject.node])
        for tries in self._tries(_TRIES_AN_EXCEPTION):
            if any(trial.raises == error for trial in runner.corpus):
                return
            parent = runner.rng.choice(parents).arguments
            with runner.counting_failures():
                if tries % 2:
                    runner.run(runner.inputs.with_invalid_value(parent), BOLD, must_raise=True)
                else:
                    runner.run(runner.inputs.twisted(parent, clues).arguments, BOLD, must_raise=True)

    def hunt(self, variant: Variant) -> list[Trial]:
        """Return the trials, old or new, that were found to kill the variant: an edge case, an ordinary one or both."""
        runner = self._runner
        parents = self._trials_nearest_to(variant.mutant.line)
        earlier = [trial for trial in parents if trial not in variant.tried]
        for trial in sorted(earlier, key=lambda trial: (trial.is_edge, trial.rank))[:_MOST_EARLIER_TRIALS]:
            if self._is_done(variant, trial):
                return _best_killers(variant)

        clues = self._clue_finder.of_mutant(variant.mutant)
        found: list[Trial] = []
        tries_with_edge_killer = 0
        for tries in self._tries(_tries_for(variant)):
            tries_with_edge_killer += bool(variant.killers)
            if tries_with_edge_killer > _TRIES_AFTER_AN_EDGE_CASE:
                break
            parent = runner.rng.choice(found if found and runner.rng.random() < _NEW_PARENT_CHANCE else parents)
            trial_count = len(runner.trials)
            with runner.counting_failures():
                self._run_aimed(variant, parent, clues, tries)
            for trial in runner.trials[trial_count:]:
                if self._is_done(variant, trial):
                    return _best_killers(variant)
                if not trial.raises and not trial.is_edge and trial.lines >= parent.lines:
                    found.append(trial)
        return _best_killers(variant)

    def _tries(self, most: int) -> Iterator[int]:
        for tries in range(most):
            if self._tries_left <= 0 or self._runner.lines_run > _LINE_BUDGET:
                return
            self._tries_left -= 1
            yield tries

    def _is_done(self, variant: Variant, trial: Trial) -> bool:
        if trial.is_edge and len(variant.killers) > 2:
            return False
        return self._variant_runner.is_killed_by(variant, trial) and not trial.is_edge

    def _trials_nearest_to(self, line: int) -> list[Trial]:
        """Return the trials that run the line or, if none does, those that run the last line before it."""
        trials = self._runner.trials
        reached = frozenset[int]().union(*(trial.lines for trial in self._runner.corpus))
        nearest = max((other for other in reached if other <= line), default=0)
        near = [trial for trial in trials if nearest in trial.lines] or trials
        return [trial for trial in near if not trial.raises] or near

    def _run_aimed(self, variant: Variant, parent: Trial, clues: Clues, tries: int) -> None:
        """Run one change of the parent. The kinds of change take turns."""
        runner = self._runner
        inputs = runner.inputs
        mutant = variant.mutant
        if not isinstance(mutant, StepMutant):
            if tries % 3 == 0 and not parent.raises:  # for a mutant that is off by one
                runner.run(inputs.at_boundary(parent.arguments, clues.numbers), BOLD)
            elif tries % 3 == 1:
                runner.run_mutation_of(parent)
            else:
                runner.run_twist_of(parent, clues)
        elif mutant.raises and tries % 3 == 0:
            runner.run(inputs.with_invalid_value(parent.arguments), BOLD, must_raise=True)
        elif tries % 8 == 7:
            runner.run(inputs.generate(), MILD)
        elif tries % 4 == 1:
            runner.run_mutation_of(parent)
        elif changed := self._with_new_parameter(mutant, parent.arguments, clues):
            arguments, is_guess = changed
            runner.run(arguments, BOLD, must_raise=bool(parent.raises), is_odd=parent.is_odd or is_guess)
        else:
            runner.run_twist_of(parent, clues)

    def _with_new_parameter(self, mutant: StepMutant, parent: Arguments, clues: Clues) -> tuple[Arguments, bool] | None:
        """Now and then, return the input with another value for a parameter that the step depends on."""
        rng = self._runner.rng
        inputs = self._runner.inputs
        if isinstance(mutant.step, ast.arg) and mutant.step.arg in inputs.parameters:
            if mutant.step.arg not in parent or rng.random() < _PARAMETER_CHANCE:
                return inputs.with_another_value(parent, mutant.step.arg, clues)
        elif (names := [name for name in inputs.parameters if name in clues.names]) and rng.random() < 0.3:
            return inputs.with_another_value(parent, rng.choice(names), clues)
        return None


def _tries_for(variant: Variant) -> int:
    if not isinstance(variant.mutant, StepMutant):
        return _TRIES_A_SMALL_CHANGE
    return _TRIES_A_DOUBTFUL_STEP if variant.mutant.may_be_equivalent else _TRIES_A_STEP


def _best_killers(variant: Variant) -> list[Trial]:
    """An edge case must be shown as an example before it can be a test, so the shortest ones serve best."""
    if variant.is_killed:
        return [trial for trial in variant.killers if not trial.is_edge]
    return sorted(variant.killers, key=lambda trial: (trial.is_odd, len(str(trial.arguments))))[:2]
