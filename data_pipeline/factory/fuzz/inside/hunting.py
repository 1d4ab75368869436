"""Looking for an input that kills one surviving mutant, or that raises one promised exception."""

import ast
from collections.abc import Iterator

from .....pysource.steps import StepMutant
from ...records import BOLD, MILD
from .aiming import Aim
from .clues import ClueFinder
from .trials import Trial, TrialRunner
from .twists import Clues
from .variants import Variant, VariantRunner

_LINE_BUDGET = 800_000  # for both phases of the search together
_MOST_TRIES = 1500  # for all hunts together
_TRIES_AN_EXCEPTION = 80
_TRIES_AFTER_AN_EDGE_CASE = 20  # has killed the mutant, to find an ordinary input that does
_MOST_EDGE_KILLERS = 3
_MOST_EARLIER_TRIALS = 60


class Hunter:
    def __init__(self, runner: TrialRunner, variant_runner: VariantRunner) -> None:
        self._runner = runner
        self._variant_runner = variant_runner
        self._clue_finder = ClueFinder(runner.subject, runner.rng)
        self._tries_left = _MOST_TRIES
        self._killers: list[Trial] = []  # what the hunts have found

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

    def hunt(self, variant: Variant, most_tries: int) -> list[Trial]:
        """Return the best of the trials, old or new, that are found to kill the variant."""
        killers = self._find_killers(variant, most_tries)
        self._killers += killers
        return killers

    def _find_killers(self, variant: Variant, most_tries: int) -> list[Trial]:
        runner = self._runner
        rng = runner.rng
        mutant = variant.mutant
        parents = self._trials_nearest_to(mutant.line)
        earlier = [trial for trial in parents if trial not in variant.tried]
        for trial in sorted(earlier, key=lambda trial: (trial.is_edge, trial.rank))[:_MOST_EARLIER_TRIALS]:
            if self._is_ordinary_killer(variant, trial):
                return [trial]

        clues = self._clue_finder.of_mutant(mutant)
        aim = Aim(mutant, clues, runner.inputs, rng) if isinstance(mutant, StepMutant) else None
        # The best parents take the branch that the mutant does not. Next come the killers of other mutants, and this
        # hunt's own inputs, so that changes add up.
        telling = [trial for trial in parents if takes_omitted_branch(variant, trial)]
        rare = [trial for trial in self._killers if trial in parents]
        found: list[Trial] = []
        tries_with_edge_killer = 0
        for tries in self._tries(most_tries):
            tries_with_edge_killer += bool(variant.killers)
            if tries_with_edge_killer > _TRIES_AFTER_AN_EDGE_CASE:
                break
            pools = [pool for pool in (telling, telling, telling, telling, rare, found, parents) if pool]
            parent = rng.choice(rng.choice(pools))
            trial_count = len(runner.trials)
            with runner.counting_failures():
                if aim:
                    self._try_for_step(aim, parent, tries)
                else:
                    self._try_for_small_change(clues, parent, tries)

            for trial in runner.trials[trial_count:]:
                if self._is_ordinary_killer(variant, trial):
                    return [self._simplified(variant, trial, parent)]
                if takes_omitted_branch(variant, trial):
                    telling.append(trial)
                elif not trial.raises and not trial.is_edge and trial.lines >= parent.lines:
                    found.append(trial)

        # An edge case must be shown as an example before it can be a test, so the plainest ones serve best.
        plainest = sorted(variant.killers, key=lambda trial: (trial.is_odd, len(str(trial.arguments))))[:2]
        return [self._simplified(variant, trial, parents[0]) for trial in plainest]

    def _simplified(self, variant: Variant, killer: Trial, plain: Trial) -> Trial:
        """Return the killer without the options that it does not need, and with the plain input's values if they do."""
        runner = self._runner
        for name in list(killer.arguments):
            simpler = {other: text for other, text in killer.arguments.items() if other != name}
            parameter = runner.inputs.parameters.get(name)
            if name in plain.arguments and not (parameter and parameter.is_optional):
                simpler[name] = plain.arguments[name]
            trial_count = len(runner.trials)
            with runner.counting_failures():
                runner.run(simpler, killer.rank, must_raise=bool(killer.raises), is_odd=killer.is_odd)
            for trial in runner.trials[trial_count:]:
                if trial.is_edge <= killer.is_edge and self._variant_runner.is_killed_by(variant, trial):
                    killer = trial
        return killer

    def _tries(self, most: int) -> Iterator[int]:
        for tries in range(most):
            if self._tries_left <= 0 or self._runner.lines_run > _LINE_BUDGET:
                return
            self._tries_left -= 1
            yield tries

    def _is_ordinary_killer(self, variant: Variant, trial: Trial) -> bool:
        if trial.is_edge and len(variant.killers) >= _MOST_EDGE_KILLERS:
            return False
        return self._variant_runner.is_killed_by(variant, trial) and not trial.is_edge

    def _trials_nearest_to(self, line: int) -> list[Trial]:
        """Return the trials that run the line or, if none does, those that run the last line before it."""
        trials = self._runner.trials
        reached = frozenset[int]().union(*(trial.lines for trial in self._runner.corpus))
        nearest = max((other for other in reached if other <= line), default=0)
        near = [trial for trial in trials if nearest in trial.lines] or trials
        return [trial for trial in near if not trial.raises] or near

    def _try_for_step(self, aim: Aim, parent: Trial, tries: int) -> None:
        """Run one new input. Most are aimed, but the clues may mislead."""
        runner = self._runner
        if tries % 8 == 7:
            runner.run(runner.inputs.generate(), MILD)
        elif tries % 4 == 1:
            runner.run_mutation_of(parent)
        else:
            arguments, is_odd = aim.changed(parent.arguments)
            runner.run(arguments, BOLD, must_raise=bool(parent.raises), is_odd=is_odd or parent.is_odd)

    def _try_for_small_change(self, clues: Clues, parent: Trial, tries: int) -> None:
        """Run one new input. Every third is aimed at a mutant that is off by one."""
        runner = self._runner
        if tries % 3 == 0 and not parent.raises:
            runner.run(runner.inputs.at_boundary(parent.arguments, clues.numbers), BOLD, is_odd=parent.is_odd)
        elif tries % 3 == 1:
            runner.run_mutation_of(parent)
        else:
            runner.run_twist_of(parent, clues)


def takes_omitted_branch(variant: Variant, trial: Trial) -> bool:
    """Return whether the mutant is of an `if`, and the trial goes the way that the mutant does not."""
    mutant = variant.mutant
    if not isinstance(mutant, StepMutant) or not isinstance(mutant.parent, ast.If) or mutant.field != "test":
        return False
    is_entered = mutant.parent.body[0].lineno in trial.lines
    return mutant.outcome is (not is_entered) and mutant.parent.lineno in trial.lines
