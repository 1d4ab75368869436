"""Grades the samples of a model in training, as `evaluate` would grade them."""

import dataclasses
from concurrent.futures import Future

from codexlab.distributed.devices import cores_per_process
from codexlab.problems.problem import Problem
from codexlab.problems.sample import IS_REPLY, STARTS_IN_REASONING, Completion
from codexlab.sampling.model_profile import opens_reasoning
from codexlab.sandbox.config import Isolation, Limits
from codexlab.train.start import Start
from codexlab.verifier.replies.samples import sample_from_row
from codexlab.verifier.verdict import Verdict
from codexlab.verifier.verifier import Verifier


class SampleGrader:
    """Has its share of this machine's cores. A program that several samples wrote runs once."""

    def __init__(self, start: Start, isolation: Isolation, limits: Limits | None) -> None:
        self._start = start
        self._starts_in_reasoning = start.is_chat and opens_reasoning(start.codec)
        self._verifier = Verifier(
            workers=cores_per_process(), isolation=isolation, limits=limits, stop_at_first_failure=True
        )
        self._verdicts: dict[tuple[int, str], Future[Verdict]] = {}  # by the problem's identity and the program

    def submit(self, problem: Problem, sample: Completion) -> Future[Verdict]:
        """Start the sample's tests, and return at once."""
        row = dataclasses.asdict(sample)
        if self._start.chats_about(problem):
            row |= {IS_REPLY: True, STARTS_IN_REASONING: self._starts_in_reasoning}
        program = sample_from_row(problem, row).code

        key = (id(problem), program)  # two sources may give one task id to different problems
        if key not in self._verdicts:
            self._verdicts[key] = self._verifier.submit(problem, program)
        return self._verdicts[key]

    def forget(self) -> None:
        """Drop the verdicts so far, and any tests that have not started."""
        for verdict in self._verdicts.values():
            verdict.cancel()
        self._verdicts.clear()

    def close(self) -> None:
        self.forget()
        self._verifier.close()
