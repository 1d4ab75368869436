"""Fuzz and select, for one kind of problem after another, until a function gives one.

The most portable kind comes first: standalone, then in its project with calls, then with the project's own tests.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.screening import require_callable
from codexlab.data_pipeline.factory.fuzz.step import ProjectFuzzer, fuzz
from codexlab.data_pipeline.factory.records import Draft, Function
from codexlab.data_pipeline.factory.select.project_tests import select_project_tests
from codexlab.data_pipeline.factory.select.step import select
from codexlab.data_pipeline.factory.shards import Sandboxes
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable

# With these, a standalone draft has run well, and the same calls would do no better in the project.
_NO_BETTER_IN_PROJECT = ("unstated_details", "tests_in_docstring", "secret", "weak_tests", "untested_exception")


@dataclasses.dataclass
class _Attempts:
    """One function, with the problem that it has given, or else why its latest attempt failed."""

    function: Function
    result: Candidate | Dropped | None = None
    failure: Unsuitable | None = None

    @property
    def draft_in_project(self) -> Draft | None:
        """The draft that stays in its project, if there is one and it is still needed."""
        last = self.function.drafts[-1]
        return last if last.home and not self.result else None

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Unsuitable as unsuitable:
            self.failure = unsuitable
        except (SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:
            self.failure = Unsuitable.unexpected(error)  # no reply from the sandbox is trusted

    def outcome(self) -> Candidate | Dropped:
        if self.result:
            return self.result
        assert self.failure
        return Dropped(self.function.task_id, self.failure.reason, self.failure.detail, self.function.source)


def fuzz_and_select(
    functions: Sequence[Function], config: MineConfig, sandboxes: Sandboxes
) -> list[Candidate | Dropped]:
    """Return what becomes of each function. All that have a draft in their project must be of one module."""
    all_attempts = list(map(_Attempts, functions))
    for attempts in all_attempts:
        _try_standalone(attempts, config, sandboxes)
    _try_calls_in_project(all_attempts, config, sandboxes)

    for attempts in all_attempts:
        draft = attempts.draft_in_project
        if draft and draft.home and draft.home.tests:
            with attempts.attempt():
                attempts.result = select_project_tests(attempts.function, draft, config, sandboxes.in_project.sandbox)
    return [attempts.outcome() for attempts in all_attempts]


def _try_standalone(attempts: _Attempts, config: MineConfig, sandboxes: Sandboxes) -> None:
    first_failure = None
    for draft in attempts.function.drafts:
        if not draft.home and not attempts.result:
            with attempts.attempt():
                attempts.result = select(attempts.function, draft, fuzz(draft, config, sandboxes.alone), config)
            first_failure = first_failure or attempts.failure
    attempts.failure = first_failure  # a later draft is a makeshift, whose failure says less


def _try_calls_in_project(all_attempts: list[_Attempts], config: MineConfig, sandboxes: Sandboxes) -> None:
    pending: list[tuple[_Attempts, Draft]] = []
    for attempts in all_attempts:
        draft = attempts.draft_in_project
        if draft and not (attempts.failure and attempts.failure.reason in _NO_BETTER_IN_PROJECT):
            with attempts.attempt():
                require_callable(draft.program.function())
                pending.append((attempts, draft))
    if not pending:
        return

    judge = sandboxes.in_project
    together = ProjectFuzzer([draft for _, draft in pending], config, judge.sandbox)
    for attempts, draft in pending:
        is_retried = together.has_skipped(draft) and len(pending) > 1
        fuzzer = ProjectFuzzer([draft], config, judge.sandbox) if is_retried else together
        with attempts.attempt():
            result = select(attempts.function, draft, fuzzer.cases_of(draft), config)
            # An answer may rest on what earlier calls left in the project's globals. If that is found now, and not
            # when the dataset is verified, the project's own tests can still stand in.
            if isinstance(result, Candidate) and draft.home and draft.home.tests:
                failure = judge.baseline(result.problem).judgement.failure
                if failure:
                    raise Unsuitable("needs_module_state", f"its answers depend on earlier calls: {failure}"[:200])
            attempts.result = result
