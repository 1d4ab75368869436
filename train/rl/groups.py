"""Groups of samples: drawing them, grading them, and each sample's advantage."""

import dataclasses
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from codexlab.distributed.accelerator import all_gather_objects
from codexlab.problems.problem import Problem
from codexlab.sampling.request import Request, Rollout
from codexlab.sampling.sampler import Sampler
from codexlab.train.rl.config import Advantage
from codexlab.train.sample_grader import SampleGrader
from codexlab.verifier.verdict import Verdict

_DEVIATION_EPSILON = 1e-4  # as in TRL


@dataclasses.dataclass(frozen=True)
class Group:
    """One problem's samples in one step."""

    problem: int  # its number in the run's pool
    samples: Sequence[Rollout]
    rewards: Sequence[float]
    one_process: bool = False  # the tests had to share a process with the samples

    @property
    def passes(self) -> int:
        return sum(reward == 1 for reward in self.rewards)

    @property
    def is_useful(self) -> bool:
        """Where all rewards are equal, every advantage is zero."""
        return min(self.rewards) != max(self.rewards)


def advantages(rewards: Sequence[float], kind: Advantage) -> list[float]:
    """Return how much better than its group each sample did."""
    mean = statistics.fmean(rewards)
    divisor = 1.0
    if kind == "grpo":
        divisor = statistics.stdev(rewards) + _DEVIATION_EPSILON
    elif kind == "maxrl" and mean:  # a rare pass counts for more, which is the gradient of the log of the pass rate
        divisor = mean
    return [(reward - mean) / divisor for reward in rewards]


class Assignment(NamedTuple):
    """A group that is to be drawn."""

    number: int  # the problem's, in the run's pool
    problem: Problem
    request: Request


class DrawnGroups(NamedTuple):
    groups: list[Group]
    sampling_seconds: float
    verifying_seconds: float  # spent waiting for verdicts after the last sample was drawn


def draw_groups(
    accelerator: Any, assignments: Sequence[Assignment], sampler: Sampler, grader: SampleGrader
) -> DrawnGroups:
    """Each process draws and grades a share of the groups. Then every process gets them all, in order."""
    own_assignments = assignments[accelerator.process_index :: accelerator.num_processes]
    start_time = time.perf_counter()

    # A sample goes to the sandbox as soon as it ends, while the longer ones are still being drawn.
    submitted: list[list[tuple[Rollout, Future[Verdict]]]] = [[] for _ in own_assignments]
    if own_assignments:
        for sample in sampler.roll_out([assignment.request for assignment in own_assignments]):
            verdict = grader.submit(own_assignments[sample.request].problem, sample.completion)
            submitted[sample.request].append((sample, verdict))
    sampled_time = time.perf_counter()

    own_groups = []
    for assignment, pairs in zip(own_assignments, submitted, strict=True):
        own_groups.append(_wait_for_group(assignment.number, pairs))
    grader.forget()
    verified_time = time.perf_counter()

    by_problem: dict[int, Group] = {}
    for groups in all_gather_objects(accelerator, own_groups):
        by_problem |= {group.problem: group for group in groups}
    in_order = [by_problem[assignment.number] for assignment in assignments]
    return DrawnGroups(in_order, sampled_time - start_time, verified_time - sampled_time)


def _wait_for_group(problem: int, pairs: list[tuple[Rollout, Future[Verdict]]]) -> Group:
    pairs.sort(key=lambda pair: pair[0].number)
    verdicts = [verdict.result() for _, verdict in pairs]
    return Group(
        problem=problem,
        samples=[sample for sample, _ in pairs],
        rewards=[float(verdict.passed) for verdict in verdicts],
        one_process=any(verdict.one_process for verdict in verdicts),
    )
