"""From an exercise to a problem: a solution becomes the reference if enough of the others give its answers."""

import ast
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from codexlab.data_pipeline.datasets.checking import write_candidates
from codexlab.data_pipeline.factory.extract.screening import require_callable, screen_function
from codexlab.data_pipeline.factory.fuzz.step import fuzz
from codexlab.data_pipeline.factory.records import Cases, Draft, Function
from codexlab.data_pipeline.factory.select.step import select
from codexlab.data_pipeline.factory.shards import Sandboxes
from codexlab.data_pipeline.factory.synthesize.config import SynthesizeConfig
from codexlab.data_pipeline.factory.synthesize.exercise import Exercise
from codexlab.data_pipeline.factory.synthesize.writing import drop
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.problems.problem import SYNTHESIZED, Problem
from codexlab.problems.recorded_calls import render_cases
from codexlab.pysource.cases import CallCase
from codexlab.pysource.functions import Definition
from codexlab.sandbox.config import Limits
from codexlab.verifier.judge import Judge

_LIMITS = Limits(cpu_seconds=0.25)  # the fuzzer keeps only inputs that take the reference a few milliseconds
_IN_PLACE = re.compile(r"(?i)in[- ]place|without (creating|returning)")


def find_references(exercises: Sequence[Exercise], config: SynthesizeConfig, model: str, folder: Path) -> None:
    """Fill a task's folder with a candidate for each exercise, or with the reason for none."""
    with Sandboxes(config.mining()) as sandboxes, Judge(config.mining(), _LIMITS, has_fixed_limits=True) as judge:
        vote = _Vote(config, model, sandboxes, judge)
        write_candidates(folder, map(vote.outcome, exercises))


@dataclasses.dataclass(frozen=True)
class _Vote:
    config: SynthesizeConfig
    model: str
    sandboxes: Sandboxes
    judge: Judge

    def outcome(self, exercise: Exercise) -> Candidate | Dropped:
        try:
            return self._agreed_candidate(exercise)
        except Unsuitable as unsuitable:
            failure = unsuitable
        except (SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:
            failure = Unsuitable.unexpected(error)  # neither the model's text nor the sandbox's reply is trusted
        return drop(exercise.task_id, exercise.statement, failure, self.model)

    def _agreed_candidate(self, exercise: Exercise) -> Candidate:
        self._require_enough(exercise.bodies, "are whole functions")
        example, bodies = self._confirmed_example(exercise)

        # The shortest solution is tried first: a longer one more often has a branch that changes nothing.
        failure = Unsuitable("no_agreement", "")
        for reference in sorted(set(bodies), key=lambda body: (len(body), body)):
            if reference not in bodies:
                continue
            try:
                draft, fuzzed = self._fuzz(exercise, reference, example)
            except Unsuitable as unsuitable:
                failure = unsuitable
                continue

            # Where the statement is silent, such as on an empty list, solutions may differ.
            agreeing = self._passing(exercise, bodies, [case for case in fuzzed.cases if not case.is_edge])
            if len(agreeing) < self.config.majority:
                bodies = [body for body in bodies if body not in agreeing]
                if len(bodies) < self.config.majority:
                    self._require_enough(agreeing, "give the same answers")
                continue

            # But they must agree on any such input that has become a test or an example.
            try:
                candidate = self._select(exercise, draft, fuzzed)
                agreeing = self._passing(exercise, agreeing, [*candidate.tests, *candidate.examples])
                self._require_enough(agreeing, "give the same answers to unusual inputs")
            except Unsuitable as unsuitable:
                failure = unsuitable
            else:
                return candidate
        raise failure

    def _confirmed_example(self, exercise: Exercise) -> tuple[CallCase, list[str]]:
        """Return one of the model's examples whose result enough solutions give, and those solutions."""
        for example in exercise.examples:
            bodies = self._passing(exercise, exercise.bodies, [example])
            if len(bodies) >= self.config.majority:
                return example, bodies
        raise Unsuitable("wrong_example", f"none of the model's {len(exercise.examples)} examples is confirmed")

    def _require_enough(self, bodies: Sequence[str], what_they_do: str) -> None:
        if len(bodies) < self.config.majority:
            raise Unsuitable("no_agreement", f"{len(bodies)} of {self.config.solutions} solutions {what_they_do}")

    def _fuzz(self, exercise: Exercise, body: str, example: CallCase) -> tuple[Draft, Cases]:
        mining = self.config.mining()
        program = exercise.program(body, example)
        screen_function(program.function(), exercise.name, mining)
        require_callable(program.function())
        if unused := _unused_parameters(program.function()):
            raise Unsuitable("unused_parameter", min(unused))
        if len(body) > mining.max_solution_characters:
            raise Unsuitable("too_long", f"its body has {len(body):,} characters")

        # Even an example with a wrong result has a natural input, which the fuzzer takes as a seed.
        seeds = {"examples": "".join(other.doctest for other in exercise.examples)}
        description = exercise.description(example)
        draft = Draft(exercise.name, program, description, self.model, self.config.license, other_docstrings=seeds)
        fuzzed = fuzz(draft, mining, self.sandboxes.alone)
        if _changes_an_argument(fuzzed) and not _IN_PLACE.search(exercise.statement):
            raise Unsuitable("unstated_details", "it changes an argument, which the tests would then demand")
        return draft, fuzzed

    def _select(self, exercise: Exercise, draft: Draft, fuzzed: Cases) -> Candidate:
        function = Function(exercise.task_id, self.model, in_project=True, split="")
        candidate = select(function, draft, fuzzed, self.config.mining())
        if isinstance(candidate, Dropped):
            raise Unsuitable(candidate.reason, candidate.detail)
        return dataclasses.replace(candidate, problem=dataclasses.replace(candidate.problem, origin=SYNTHESIZED))

    def _passing(self, exercise: Exercise, bodies: Sequence[str], cases: Sequence[CallCase]) -> list[str]:
        """Return the bodies that give these cases' answers."""
        if not cases:
            return list(bodies)
        prompt = exercise.unsolved().prompt
        problem = Problem(exercise.task_id, prompt, "", render_cases(cases, exercise.name, prompt), exercise.name)
        passing = {body for body in set(bodies) if not self.judge.judge(problem, problem.program(body)).failure}
        return [body for body in bodies if body in passing]


def _unused_parameters(function: Definition) -> set[str]:
    """A solution that ignores a parameter has nearly always left out a part of its task."""
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return parameters - {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}


def _changes_an_argument(fuzzed: Cases) -> bool:
    return any(case.after for case in fuzzed.cases)
