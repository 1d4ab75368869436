"""Compiling the function's mutants, and running inputs on them in place of the function."""

import collections
import contextlib
import dataclasses
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .....pysource.mutants import Mutant
from .....pysource.swapping import compile_last_function
from ...records import RECORDED
from .guards import SideEffectError, TooSlow, cpu_limit
from .oracle import Oracle
from .subject import FILE, Subject
from .trials import Trial

_SECONDS_A_CALL = 0.03
_MOST_TIMEOUTS = 3  # of one mutant
_SLOWDOWN = 10  # a mutant that runs so many times as many lines as the reference is taken to loop forever
_ENOUGH_KILLS_A_PATH = 3


@dataclasses.dataclass(eq=False)
class Variant:
    """A compiled mutant.

    Attributes:
        killers: The trials that it has failed.
        tried: The trials that it has been run on.
        timeouts: How often it has run out of time.
    """

    mutant: Mutant
    code: types.CodeType
    killers: list[Trial] = dataclasses.field(default_factory=list)
    tried: set[Trial] = dataclasses.field(default_factory=set)
    timeouts: int = 0

    @property
    def is_killed(self) -> bool:
        """A kill by an edge case is not enough, since that case may be unfair as a test."""
        return any(not trial.is_edge for trial in self.killers)


class VariantRunner:
    def __init__(self, subject: Subject, oracle: Oracle) -> None:
        self._subject = subject
        self._oracle = oracle

    def compiled(self, mutants: Iterable[Mutant]) -> list[Variant]:
        """Return the mutants that compile, and that fit in the function's closure."""
        variants = []
        for mutant in mutants:
            with contextlib.suppress(SyntaxError, ValueError), mutant.applied():
                code = compile_last_function(self._subject.tree, FILE)
                with _code_replaced(self._subject.undecorated, code):
                    variants.append(Variant(mutant, code))
        return variants

    def run_all(self, variant: Variant, trials: Iterable[Trial]) -> None:
        """Run every trial on the variant."""
        for trial in trials:
            self.is_killed_by(variant, trial)

    def run_enough(self, variant: Variant, trials: Iterable[Trial]) -> None:
        """Run the trials until each kind has given a few killers. Trials of one kind are all fair, or all unfair."""
        kills = collections.Counter(map(_kind_of, variant.killers))
        for trial in trials:
            kind = _kind_of(trial)
            if kills[kind] < _ENOUGH_KILLS_A_PATH and trial not in variant.tried:
                kills[kind] += self.is_killed_by(variant, trial)

    def is_killed_by(self, variant: Variant, trial: Trial) -> bool:
        if trial in variant.tried:
            return trial in variant.killers
        variant.tried.add(trial)
        # Coverage is known only for the first line of a statement.
        line = variant.mutant.line
        misses_change = line in self._subject.body_lines and line not in trial.lines
        if misses_change or variant.timeouts >= _MOST_TIMEOUTS or self._passes(variant, trial):
            return False
        variant.killers.append(trial)
        return True

    def _passes(self, variant: Variant, trial: Trial) -> bool:
        subject = self._subject
        # A mutant that has looped forever once is likely to again, and counting its lines ends that sooner.
        line_limit = _line_limit(_SLOWDOWN * trial.lines_run) if variant.timeouts else contextlib.nullcontext()
        try:
            with cpu_limit(_SECONDS_A_CALL), _code_replaced(subject.undecorated, variant.code):
                with line_limit:
                    values = subject.evaluate(trial.arguments)
                    outcome = subject.call(values)
                if self._oracle.watched:
                    outcome.state = subject.state(values, only=self._oracle.watched)
            return self._oracle.accepts(trial, outcome)
        except _TooManyLines:
            return False
        except TooSlow:
            variant.timeouts += 1
            return False
        except (Exception, SystemExit, SideEffectError):
            return False


class _TooManyLines(TooSlow):
    pass


def _kind_of(trial: Trial) -> tuple[frozenset[int], bool, bool]:
    return trial.lines, trial.is_edge, trial.rank == RECORDED


@contextlib.contextmanager
def _line_limit(lines: int) -> Iterator[None]:
    def count(frame: types.FrameType, event: str, argument: Any) -> Any:
        nonlocal lines
        if frame.f_code.co_filename != FILE:
            return None
        lines -= 1
        if lines < 0:
            raise _TooManyLines
        return count

    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(None)


@contextlib.contextmanager
def _code_replaced(function: types.FunctionType, code: types.CodeType) -> Iterator[None]:
    """Swap the function's code, and not the function, which its decorators hold on to."""
    original = function.__code__
    function.__code__ = code
    try:
        yield
    finally:
        function.__code__ = original
