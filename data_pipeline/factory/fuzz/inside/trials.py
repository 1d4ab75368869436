"""Running one input on the reference, and keeping it in the corpus if it takes a new path."""

import ast
import collections
import contextlib
import dataclasses
import gc
import random
import re
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

from .....pysource.branches import Arc, arc_tracer, branches_of
from .....pysource.functions import opening_line
from .....pysource.literals import NotSerializable
from .....pysource.step_kinds import error_raised_by
from ...records import BOLD, MILD, RECORDED, Arguments, Failure, FailureKind
from .guards import SideEffectError, TooSlow, cpu_limit
from .inputs import Inputs
from .subject import FILE, Outcome, Subject
from .twists import Clues

# Work is counted in lines run, so that the same function gets the same tests on any machine. The limit in seconds is
# for time that is spent outside the program's own lines.
_LINES_A_TRIAL = 20_000
SECONDS_A_TRIAL = 0.3
_LONGEST_INPUT = 500  # in characters
# One random number decides how an input is mutated. Between these two bounds the mutation is mild.
_INVALID_BELOW = 0.12
_BOLD_ABOVE = 0.55


@dataclasses.dataclass(eq=False)
class Trial:
    """A valid input, and what the reference did with it. The fields that `Case` also has are explained there.

    Attributes:
        is_odd: It was made an edge case in a way that its values do not show, and so is all that is made from it.
        lines_run: How many lines of the program it ran.
    """

    arguments: Arguments
    rank: int
    is_edge: bool
    state_before: dict[str, str]
    outcome: Outcome
    raises: str  # the name of the promised exception that it raised, if any
    lines: frozenset[int]
    branches: frozenset[int]
    members: set[str]
    twist: str
    is_odd: bool
    lines_run: int
    steps: frozenset[int] = frozenset()
    kills: frozenset[int] = frozenset()
    held_out_kills: frozenset[int] = frozenset()


class TrialRunner:
    """Runs inputs on the reference, and holds all that the search has found.

    Attributes:
        branches: The function's branches.
        trials: Every valid input so far.
        corpus: The trials that were the first to show some behaviour, such as a jump from one line to another.
        lines_run: The work done so far, which each phase of the search holds against its budget.
    """

    def __init__(self, subject: Subject, inputs: Inputs, promised: dict[str, type], rng: random.Random) -> None:
        self.subject = subject
        self.inputs = inputs
        self.rng = rng
        self.branches = branches_of(subject.node)
        self.trials: list[Trial] = []
        self.corpus: list[Trial] = []
        self.lines_run = 0
        self._promised = promised
        self._inputs_tried: set[str] = set()
        self._features_seen: set[tuple[Arc | str, bool]] = set()
        self._branches_by_path: dict[frozenset[Arc], frozenset[int]] = {}
        self._failures: collections.Counter[Failure] = collections.Counter()

    def run(
        self, arguments: Arguments, rank: int, must_raise: bool = False, twist: str = "", is_odd: bool = False
    ) -> None:
        """Run an input, and keep it as a trial if it is valid. Call this within `counting_failures`.

        With `must_raise`, the input is valid only if it raises an exception that the docstring promises.
        """
        key = repr(sorted(arguments.items()))
        is_too_long = sum(map(len, arguments.values())) > _LONGEST_INPUT
        takes_no_input = not arguments and not self.inputs.parameters
        if key in self._inputs_tried or is_too_long or takes_no_input:
            return
        self._inputs_tried.add(key)
        if "@" in key and self.inputs.has_made_up_address(arguments):
            return

        subject = self.subject
        arcs: set[Arc] = set()
        members: set[str] = set()
        lines_before = self.lines_run
        subject.guards.reached = ""
        with subject.guards.no_clock(), cpu_limit(SECONDS_A_TRIAL):
            with self._tracing(set(), members):  # lines that run while an object is built are not coverage
                values = subject.evaluate(arguments)
            is_ruled_out = rank != RECORDED and self.inputs.is_ruled_out(values)
            is_edge = is_odd or self.inputs.is_edge(values)
            state_before = subject.state(values)
            with self._tracing(arcs, members):
                outcome = subject.call(values)
            outcome.state = subject.state(values)
        if subject.guards.reached:
            raise SideEffectError(subject.guards.reached)

        raises = ""
        if outcome.error:
            raises = self._promised_name(outcome.error)
            if not raises:
                raise outcome.error
            is_edge = False  # the docstring has foreseen this input
        elif is_ruled_out or must_raise:
            return
        trial = Trial(
            arguments,
            rank,
            is_edge,
            state_before,
            outcome,
            raises,
            lines=frozenset(line for _, line in arcs if line),
            branches=self._branches_among(frozenset(arcs)),
            members=members,
            twist=twist,
            is_odd=is_odd,
            lines_run=self.lines_run - lines_before,
        )
        self._keep(trial, arcs)

    def run_mutation_of(self, parent: Trial) -> None:
        chance = self.rng.random()
        if self._promised and chance < _INVALID_BELOW:
            self.run(self.inputs.with_invalid_value(parent.arguments), BOLD, must_raise=True)
            return
        is_bold = chance > _BOLD_ABOVE
        rank = max(parent.rank, BOLD if is_bold else MILD)
        # An input that raises may hold a value of any type, so its mutation is valid only if it raises too.
        arguments = self.inputs.mutate(parent.arguments, is_bold)
        self.run(arguments, rank, must_raise=bool(parent.raises), is_odd=parent.is_odd)

    def run_twist_of(self, parent: Trial, clues: Clues, ordinary_twist: str = "") -> None:
        """Run the parent with a twist that the clues suggest, or else with this one, which the trial is marked with."""
        arguments, _, oddity = self.inputs.twisted(parent.arguments, clues, ordinary_twist)
        is_odd = parent.is_odd or not self.inputs.is_foreseen(oddity)
        rank = max(parent.rank, MILD if ordinary_twist else BOLD)
        self.run(arguments, rank, bool(parent.raises), ordinary_twist, is_odd)

    def errors_to_test(self) -> tuple[str, ...]:
        """Return the promised exceptions that some input has raised, or that the function has a `raise` for."""
        statements = [node for node in ast.walk(self.subject.node) if isinstance(node, ast.Raise)]
        raised = {error_raised_by([statement]) for statement in statements} - {"Exception"}  # which stands for any
        raised |= {trial.raises for trial in self.trials}
        return tuple(name for name in self._promised if name in raised)

    @contextlib.contextmanager
    def counting_failures(self) -> Iterator[None]:
        """Count and swallow whatever goes wrong in making or running one input."""
        try:
            yield
        except NotSerializable as error:
            self._failures[Failure(FailureKind.NOT_SERIALIZABLE, str(error))] += 1
        except TooSlow:
            self.lines_run += _LINES_A_TRIAL
            self._failures[Failure(FailureKind.ERROR, "too slow")] += 1
        except SideEffectError as error:
            self._failures[Failure(FailureKind.SIDE_EFFECT, str(error))] += 1
        except SystemExit as error:  # the extract step puts an exit in place of what it could not copy
            self._failures[Failure(FailureKind.ERROR, f"needs {error}")] += 1
        except Exception as error:
            self._failures[Failure(FailureKind.ERROR, f"{type(error).__name__}: {str(error)[:100]}")] += 1

    def commonest_failure(self) -> Failure | None:
        if not self._failures:
            return None
        failure, _ = self._failures.most_common(1)[0]
        return failure

    def _branches_among(self, arcs: frozenset[Arc]) -> frozenset[int]:
        if arcs not in self._branches_by_path:
            taken = [number for number, branch in enumerate(self.branches) if branch.is_among(arcs)]
            self._branches_by_path[arcs] = frozenset(taken)
        return self._branches_by_path[arcs]

    def _keep(self, trial: Trial, arcs: set[Arc]) -> None:
        self.trials.append(trial)

        # One path may give both True and False, so such a result counts as a behaviour, as an arc or an exception does.
        result = trial.outcome.result
        constant_result = result if result in ("True", "False", "None") else ""
        behaviours: list[Arc | str] = [*arcs, trial.raises, constant_result]
        # What only an edge case has shown is still new when an ordinary input shows it.
        features = {(behaviour, trial.is_edge) for behaviour in behaviours}
        if not features <= self._features_seen:
            self._features_seen |= features
            self.corpus.append(trial)

    def _promised_name(self, error: BaseException) -> str:
        """Return the name under which the docstring promises this exception, or "" if it does not."""
        program = self.subject.program
        *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
        is_deliberate = False
        if frame.f_code.co_filename == FILE:
            line = program.split("\n")[line_number - 1]
            is_deliberate = bool(re.search(r"\b(raise|assert)\b", line))

        for error_class in type(error).__mro__:
            name = error_class.__name__
            if self._promised.get(name) is not error_class:
                continue
            # An error from deep in some other call may be of the promised class by chance. That is likely if any class
            # will do, or if the program has a `raise` of its own for this class.
            may_be_chance = name == "Exception" or f"raise {name}" in program
            if is_deliberate or not may_be_chance:
                return name
        return ""

    @contextlib.contextmanager
    def _tracing(self, arcs: set[Arc], members: set[str]) -> Iterator[None]:
        """Collect the function's arcs and the names of the program's functions that run. Stop a call that runs long."""
        limit = self.lines_run + _LINES_A_TRIAL
        first_line = opening_line(self.subject.node)  # the function comes last, so all lines from here on are its own

        def count_line() -> None:
            self.lines_run += 1
            if self.lines_run > limit:
                raise TooSlow

        def on_helper_line(frame: types.FrameType, event: str, argument: Any) -> Any:
            count_line()
            return on_helper_line

        def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
            if frame.f_code.co_filename != FILE:
                return None
            members.add(frame.f_code.co_qualname)
            if frame.f_code.co_firstlineno < first_line:
                return on_helper_line
            return arc_tracer(frame, arcs, count_line)

        # The collector would close the generators of earlier trials at some moment, and they would count for this one.
        gc.disable()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(None)
            gc.enable()
