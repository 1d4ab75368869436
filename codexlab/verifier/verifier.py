"""Grading in memory, for a training loop. `grade` is built on it."""

import os
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Self, get_args

from codexlab.io.errors import brief, require
from codexlab.io.files import StrPath
from codexlab.problems.index import ProblemIndex
from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problems
from codexlab.sandbox.config import Isolation, Limits, SandboxConfig
from codexlab.verifier.answers import Rule
from codexlab.verifier.judge import Judge
from codexlab.verifier.replies.rollouts import program_from_rollout
from codexlab.verifier.replies.samples import sample_from_row
from codexlab.verifier.trl import add_stops
from codexlab.verifier.verdict import Verdict


class Verifier:
    """Runs samples against their problems' tests in the sandbox. Its workers stay warm, and threads may share it.

    Args:
        problems: Problems from `load_problems`, or a name or a path to give to `load_problems`.
        workers: Programs that run at once. By default, one for each core.
        isolation: As for `grade`.
        limits: What one sample may use; in a problem with cases, on each case.
        rule: How a contest problem's answers are compared: strict, any_case or lenient.
        extract_code: Treat every text as a chat reply, and take the program from it.
        partial_credit: The reward is the share of tests passed, and not 1 or 0.
        stop_at_first_failure: Run no test after the first that fails. Verdicts are the same, and tests_passed lower.
        allow_one_process: Give a reward even on problems whose tests must share a process with the sample, where it
            could rig them.
    """

    def __init__(
        self,
        problems: Iterable[Problem] | StrPath = (),
        *,
        workers: int | None = None,
        isolation: Isolation = "auto",
        limits: Limits | None = None,
        rule: Rule = "strict",
        extract_code: bool = False,
        partial_credit: bool = False,
        stop_at_first_failure: bool = False,
        allow_one_process: bool = False,
    ) -> None:
        for name, value, kind in (("isolation", isolation, Isolation), ("rule", rule, Rule)):
            require(value in get_args(kind), f"{name} must be one of {', '.join(get_args(kind))}, not {brief(value)}.")
        require(not (partial_credit and stop_at_first_failure), "partial_credit needs the tests after a failure.")
        if isinstance(problems, str | os.PathLike):
            problems = load_problems(problems)
        self._index = ProblemIndex(problems)
        self._rule = rule
        self._extract_code = extract_code
        self._partial_credit = partial_credit
        self._run_all_tests = not stop_at_first_failure
        self._allow_one_process = allow_one_process
        self._owner_pid = os.getpid()
        self._judge = Judge(SandboxConfig(isolation=isolation, workers=workers), limits or Limits())
        self._sandbox = self._judge.sandbox
        self._close = weakref.finalize(self, self._sandbox.close)

    @property
    def workers(self) -> int:
        return self._sandbox.workers

    def __enter__(self) -> Self:
        self._require_open()
        self._sandbox.warm_up()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers."""
        self._close()

    def check(self, samples: Iterable[tuple[str | int, str]]) -> list[Verdict]:
        """Return a verdict for each task id and completion, in order. A completion is the text after the prompt."""
        programs = []
        for number, sample in enumerate(samples, start=1):
            is_pair = isinstance(sample, tuple | list) and len(sample) == 2 and isinstance(sample[1], str)
            require(is_pair, f"Sample {number} must be a task id and a text, not {brief(sample)}.")
            task_id, text = sample
            problem = self._index.find(task_id, f"Sample {number}")
            code = sample_from_row(problem, {"completion": text}, extract_code=self._extract_code).code
            programs.append((problem, code))
        return self._grade_all(programs, self._run_all_tests)

    def reward(
        self, prompts: Sequence[Any] | None = None, completions: Sequence[Any] = (), task_id: Any = None, **rest: Any
    ) -> list[float]:
        """Return a reward for each completion, as TRL's `reward_funcs` expect.

        The dataset needs a column `task_id`, as `problems export --to rl` writes it. A text is cut at the problem's
        stops, as the sampler would have cut it. In a chat, the last reply is graded.
        """
        is_listed = task_id is not None and not isinstance(task_id, str) and len(task_id) == len(completions)
        require(is_listed, "The reward needs a task_id for each completion. Give the dataset a column of that name.")
        programs = []
        for position, completion in enumerate(completions):
            problem = self._index.find(task_id[position], f"Completion {position + 1}")
            prompt = prompts[position] if prompts is not None and position < len(prompts) else None
            programs.append((problem, program_from_rollout(problem, prompt, completion, self._extract_code)))
        verdicts = self._grade_all(programs, run_all_tests=self._partial_credit)
        return [
            reward_of(problem, verdict, self._partial_credit, self._allow_one_process)
            for (problem, _), verdict in zip(programs, verdicts, strict=True)
        ]

    def add_stops(self, trainer: Any) -> None:
        """Make a TRL trainer end each sample at its problem's stops, where `reward` would cut it in any case."""
        add_stops(trainer, self._index)

    def submit(self, problem: Problem, program: str) -> Future[Verdict]:
        """Start one whole program, on any problem, and return at once."""
        return self._submit(problem, program, self._run_all_tests)

    def _grade_all(self, programs: list[tuple[Problem, str]], run_all_tests: bool) -> list[Verdict]:
        # A program that occurs several times runs once.
        futures: dict[tuple[str, str], Future[Verdict]] = {}
        for problem, code in programs:
            if (problem.task_id, code) not in futures:
                futures[problem.task_id, code] = self._submit(problem, code, run_all_tests)
        try:
            return [futures[problem.task_id, code].result() for problem, code in programs]
        finally:
            for future in futures.values():  # after an error, the rest need not run
                future.cancel()

    def _submit(self, problem: Problem, code: str, run_all_tests: bool) -> Future[Verdict]:
        self._require_open()
        return self._sandbox.submit(lambda code: self._grade(problem, code, run_all_tests), code)

    def _require_open(self) -> None:
        require(self._close.alive, "This Verifier is closed.")
        require(os.getpid() == self._owner_pid, "A Verifier works only in the process that made it. Make one in each.")

    def _grade(self, problem: Problem, code: str, run_all_tests: bool) -> Verdict:
        judgement = self._judge.judge(problem, code, self._rule, run_all_tests)

        # The total is the reference's and not the sample's own, or a sample would gain by ending early.
        total = self._judge.baseline(problem).total if problem.cases is None else len(problem.cases)
        total = max(total or judgement.tests_begun, 1)
        tests_passed = total
        if judgement.outcome != "passed":  # a sample that fails never has full credit
            tests_passed = max(0, min(judgement.tests_passed, total - 1))
        return Verdict(
            outcome=judgement.outcome,
            failure=judgement.kind or None,
            message=judgement.message,
            tests_passed=tests_passed,
            tests_total=total,
            first_failure=judgement.first_failure,
            passed_examples=judgement.passed_examples,
            one_process=judgement.one_process,
        )


def reward_of(problem: Problem, verdict: Verdict, partial_credit: bool, allow_one_process: bool) -> float:
    require(
        allow_one_process or not verdict.one_process,
        f"{problem.task_id} gives no reward: its tests must share a process with the sample, which could rig them. "
        "Leave it out, as `codexlab problems export --to rl` does, or pass allow_one_process=True.",
    )
    return verdict.tests_passed / verdict.tests_total if partial_credit else float(verdict.passed)
