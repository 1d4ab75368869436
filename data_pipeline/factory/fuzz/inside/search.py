"""Trying cases on the reference, guided first by the lines that they reach and then by the faults that they catch."""

import ast
import collections
import contextlib
import dataclasses
import random
import re
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any, TypeGuard

from .....pysource.literals import NotSerializable
from .....pysource.mutants import Mutant, split_mutants
from ...records import BOLD, MILD, RECORDED, Arguments
from .docstrings import promised_errors
from .guards import SideEffectError
from .inputs import Inputs
from .subject import FILE, RECEIVER, Outcome, Subject, TooSlow, cpu_limit

# Work is counted in lines run, not in seconds, so that the same function gets the same tests on any machine.
_LINES_A_CASE = 20_000
_LINES_IN_ALL = 400_000
_TRIES = 120
_TRIES_FOR_LINES = 500
_TRIES_A_GUESS = 8
_TRIES_A_MUTANT = 40
_MOST_COMPARED = 40
_LONGEST_CASE = 500
_FLOAT = re.compile(r"-?\d+\.\d+(e[-+]\d+)?|-?\de[-+]\d+")


@dataclasses.dataclass(eq=False)
class Trial:
    case: Arguments
    rank: int
    is_edge: bool
    outcome: Outcome
    before: dict[str, str]
    lines: set[int]
    members: set[str]  # the program's functions and methods that ran
    raises: str = ""
    kills: set[int] = dataclasses.field(default_factory=set)


class Search:
    def __init__(self, subject: Subject, inputs: Inputs, docstring: str, draws: random.Random) -> None:
        self._subject = subject
        self._inputs = inputs
        self._draws = draws
        self._promised = promised_errors(docstring, subject.namespace)
        self._first_line = subject.node.lineno
        self._lines_run = 0
        self._tried: set[str] = set()
        self._features: set[Any] = set()
        self._frontier: list[Trial] = []
        self.body_lines = {node.lineno for node in ast.walk(subject.node) if _is_code(node)} - {self._first_line}
        self.trials: list[Trial] = []
        self.failures: collections.Counter[str] = collections.Counter()
        self.watched: list[str] = []

    def cover(self, seeds: list[Arguments]) -> None:
        for seed in seeds:
            with self._drawing():
                self._attempt(self._inputs.completed(seed), RECORDED)
        for number in range(_TRIES_FOR_LINES):
            parents = [each for each in self._frontier if not each.raises]
            is_done = not parents or self.body_lines <= {line for each in self._frontier for line in each.lines}
            is_settled = len(self.trials) >= _MOST_COMPARED or not (parents or self._inputs.has_guesses)
            if (is_done and number >= _TRIES // (3 if is_settled else 1)) or self._lines_run > _LINES_IN_ALL:
                break
            if not parents:
                self._inputs.guess = number // _TRIES_A_GUESS
            with self._drawing():
                if not parents or self._draws.random() < (0.15 if seeds else 0.4):
                    self._attempt(self._inputs.fresh(), MILD)
                else:
                    self._attempt_near(self._draws.choice(parents if number % 3 else self.trials))

    def catch_faults(self) -> list[Trial]:
        """The trials worth choosing from, each with the mutants that it kills."""
        by_result: dict[str, Trial] = {}
        for each in sorted(self.trials, key=lambda each: (each.is_edge, each.rank)):
            by_result.setdefault(self._answer(each.outcome), each)
        plain = [each for each in self.trials if not each.is_edge]
        turns = [*self._frontier, *list(by_result.values())[: _MOST_COMPARED // 2], *plain]
        compared = list(dict.fromkeys(turns))[: max(_MOST_COMPARED, len(self._frontier) + 10)]
        mutants = [
            (code, each.line) for each in split_mutants(self._subject.node).for_choosing if (code := self._code(each))
        ]
        for number, (code, line) in enumerate(mutants):
            self._compare(number, code, line, compared)
        first_added = len(compared)
        for number, (code, line) in enumerate(mutants):
            self._compare(number, code, line, compared[first_added:])
            if not any(number in each.kills and not each.is_edge for each in compared):
                compared += self._killer(number, code, line, compared)
        return compared

    def _killer(self, number: int, code: types.CodeType, line: int, compared: list[Trial]) -> list[Trial]:
        reaching = [each for each in self.trials if line in each.lines]
        known = len(self.trials)
        on_line = (each for each in ast.walk(self._subject.node) if isinstance(each, ast.expr) and each.lineno == line)
        named = (self._subject.namespace.get(getattr(each, "id", ""), getattr(each, "value", None)) for each in on_line)
        marks = [each for each in named if isinstance(each, int | float) and abs(each) < 1e15]
        for attempt in range(_TRIES_A_MUTANT if reaching and self._lines_run < 2 * _LINES_IN_ALL else 0):
            parent = self._draws.choice(reaching)
            with self._drawing():
                if attempt % 3 or parent.raises:
                    self._attempt_near(parent)
                else:
                    self._attempt(self._inputs.at_boundary(parent.case, marks), BOLD)
        others = [each for each in [*reaching[:80], *self.trials[known:]] if not each.is_edge and each not in compared]
        self._compare(number, code, line, sorted(others, key=lambda each: each.rank), only_first=True)
        return [each for each in others if number in each.kills][:1]

    def _compare(
        self, number: int, code: types.CodeType, line: int, trials: list[Trial], only_first: bool = False
    ) -> None:
        reaching = [each for each in trials if line in each.lines or line not in self.body_lines]
        with self._replaced(code):
            for trial in reaching:
                try:
                    with cpu_limit(0.03):
                        values = self._subject.prepare(trial.case)
                        outcome = self._subject.call(values)
                        outcome.state = self._subject.state(values, self.watched) if self.watched else {}
                    is_same = self._is_same(trial, outcome)
                except TooSlow:
                    trial.kills.add(number)
                    return
                except (Exception, SystemExit, SideEffectError):
                    is_same = False
                if not is_same:
                    trial.kills.add(number)
                    if only_first:
                        return

    def _is_same(self, trial: Trial, outcome: Outcome) -> bool:
        if trial.raises or outcome.error:
            return bool(trial.raises) and isinstance(outcome.error, self._promised[trial.raises])
        found = self._answer(outcome)
        expected = self._answer(trial.outcome)
        return found == expected or rounded(found) == rounded(expected)

    def _answer(self, outcome: Outcome) -> str:
        return " ".join([outcome.result, *(outcome.state.get(slot, "") for slot in self.watched)])

    def _attempt_near(self, parent: Trial) -> None:
        chance = self._draws.random()
        if self._promised and chance < 0.12:
            self._attempt(self._inputs.wild(parent.case), BOLD, must_raise=True)
        else:
            is_bold = chance > 0.55
            case = self._inputs.varied(parent.case, is_bold)
            # A case that raises may hold a value of any type.
            self._attempt(case, max(parent.rank, BOLD if is_bold else MILD), must_raise=bool(parent.raises))

    def _attempt(self, case: Arguments, rank: int, must_raise: bool = False) -> None:
        key = repr(sorted(case.items()))
        if key in self._tried or sum(map(len, case.values())) > _LONGEST_CASE or not (case or self._inputs.slots):
            return
        self._tried.add(key)
        arcs: set[tuple[int, int]] = set()
        members: set[str] = set()
        self._subject.guards.reached = ""
        with self._subject.guards.no_clock(), cpu_limit(0.3):
            with self._tracing(set(), members):
                values = self._subject.prepare(case)
            is_ruled_out = rank != RECORDED and self._inputs.is_ruled_out(values)
            is_edge = self._inputs.is_edge(values)
            before = self._subject.state(values)
            with self._tracing(arcs, members):
                outcome = self._subject.call(values)
            outcome.state = self._subject.state(values)
        if self._subject.guards.reached:
            raise SideEffectError(self._subject.guards.reached)
        raises = self._promise_kept(outcome.error) if outcome.error else ""
        if outcome.error and not raises:
            raise outcome.error
        if raises or not (is_ruled_out or must_raise):
            trial = Trial(
                case, rank, is_edge and not raises, outcome, before, {line for _, line in arcs}, members, raises
            )
            self.trials.append(trial)
            kind = outcome.result if outcome.result in ("True", "False", "None") else ""
            features = {(each, trial.is_edge) for each in [*arcs, raises, kind]}
            if not features <= self._features:
                self._features |= features
                self._frontier.append(trial)

    def _promise_kept(self, error: BaseException) -> str:
        """An error from deep in some other call may be of the promised class by chance."""
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        program = self._subject.program
        is_deliberate = frame.f_code.co_filename == FILE and re.search(
            r"\b(raise|assert)\b", program.split("\n")[line - 1]
        )
        for kind in type(error).__mro__:
            name = kind.__name__
            if self._promised.get(name) is kind and (
                is_deliberate or not (name == "Exception" or f"raise {name}" in program)
            ):
                return name
        return ""

    @contextlib.contextmanager
    def _drawing(self) -> Iterator[None]:
        try:
            yield
        except NotSerializable as error:
            self.failures[f"unwritable: {error}"] += 1
        except TooSlow:
            self._lines_run += _LINES_A_CASE
            self.failures["too slow"] += 1
        except SideEffectError as error:
            self.failures[f"outside: {error}"] += 1
        except SystemExit as error:
            self.failures[f"needs {error}"] += 1
        except Exception as error:
            self.failures[f"{type(error).__name__}: {str(error)[:100]}"] += 1

    @contextlib.contextmanager
    def _tracing(self, arcs: set[tuple[int, int]], members: set[str]) -> Iterator[None]:
        limit = self._lines_run + _LINES_A_CASE
        previous = 0

        def on_line(frame: types.FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            self._lines_run += 1
            if self._lines_run > limit:
                raise TooSlow
            if event == "line" and frame.f_lineno >= self._first_line:
                arcs.add((previous, frame.f_lineno))
                previous = frame.f_lineno
            return on_line

        def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
            if frame.f_code.co_filename != FILE:
                return None
            members.add(frame.f_code.co_qualname)
            return on_line

        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def watch_changes(self, stated: str) -> None:
        """Tests check what some call changes. A private cache is the reference's own affair."""
        words = {each.removeprefix("__") for each in re.findall(r"\w+", stated)}
        for trial in self.trials:
            for slot, after in trial.outcome.state.items() if not trial.raises else ():
                attribute = slot.removeprefix(f"{RECEIVER}.")
                is_hidden = attribute != slot and attribute.rpartition("__")[2] not in words
                is_filled = attribute.startswith("_") and trial.before.get(slot, "None") == "None"
                is_cache = re.search("cache|memo", slot) or (is_filled and trial.outcome.result != "None")
                if after != trial.before.get(slot) and not (is_hidden or is_cache or slot in self.watched):
                    self.watched.append(slot)

    def is_repeatable(self, trial: Trial) -> bool:
        with self._drawing(), cpu_limit(0.3):
            values = self._subject.prepare(trial.case)
            outcome = self._subject.call(values)
            outcome.state = self._subject.state(values)
            return self._is_same(trial, outcome)
        return False

    def _code(self, mutant: Mutant | None = None) -> types.CodeType | None:
        """The function alone is compiled; within its class, so that private names and `super()` work."""
        node = self._subject.node
        last = self._subject.tree.body[-1]
        shell = ast.ClassDef(last.name, [], [], [node], []) if isinstance(last, ast.ClassDef) else node  # type: ignore[call-arg, unused-ignore]
        imports = [each for each in self._subject.tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
        with contextlib.suppress(SyntaxError, ValueError), mutant.applied() if mutant else contextlib.nullcontext():
            code = compile(ast.Module([*imports, ast.copy_location(shell, last)], []), FILE, "exec", dont_inherit=True)
            for name in dict.fromkeys([shell.name, node.name]):
                code = next(each for each in code.co_consts if getattr(each, "co_name", "") == name)
            return code
        return None

    @contextlib.contextmanager
    def _replaced(self, code: types.CodeType) -> Iterator[None]:
        """Decorators hold the function itself, so its code is what is replaced."""
        original = self._subject.undecorated.__code__
        with contextlib.suppress(ValueError):  # it no longer uses `super()`, and is left as it was
            self._subject.undecorated.__code__ = code
        try:
            yield
        finally:
            self._subject.undecorated.__code__ = original


def _is_code(node: ast.AST) -> TypeGuard[ast.stmt]:
    is_remark = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return isinstance(node, ast.stmt) and not is_remark and not isinstance(node, ast.Global | ast.Nonlocal)


def rounded(text: str) -> str:
    """Texts that the tests cannot tell apart become equal."""
    text = _FLOAT.sub(lambda found: f"{round(float(found[0]), 12) + 0:.8g}", text)
    return text.replace("True", "1").replace("False", "0")
