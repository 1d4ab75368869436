"""pass@k of the model in training. Each process samples and grades its own share of the problems."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from codexlab.distributed.accelerator import all_reduce_sum
from codexlab.eval.pass_at_k import pass_at_k
from codexlab.eval.preparing import prepare_environments
from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Completion
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.defaults import default_new_tokens
from codexlab.sandbox.config import SandboxConfig
from codexlab.train.config import PassAtKConfig
from codexlab.train.engines.engine import Engine
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.plan import Plan
from codexlab.train.sample_grader import SampleGrader

_VALIDATION_SAMPLES = 8  # of each problem that an RL run holds out


def make_pass_at_k(accelerator: Any, plan: Plan, sampler: LiveSampler) -> "PassAtK | None":
    """Return the measure that the config asks for. Without one, RL is measured on the problems that it holds out."""
    config = plan.config
    if config.pass_at_k:
        problems = load_problem_set(config.pass_at_k.problems, config.pass_at_k.limit).problems
        return PassAtK(accelerator, config.pass_at_k, problems, plan, sampler)
    if not config.rl:
        return None

    problems = []
    problems_per_source = math.ceil(config.validation.max_sequences / _VALIDATION_SAMPLES / len(plan.data))
    for data in plan.data:
        problems += [data.heldout.problems[number] for number in data.heldout.evenly_spaced(problems_per_source)]
    if not problems:
        return None
    settings = PassAtKConfig(
        problems="",
        n=_VALIDATION_SAMPLES,
        k=(1, _VALIDATION_SAMPLES),
        temperature=config.rl.temperature,
        max_new_tokens=config.rl.max_new_tokens,
        isolation=config.rl.isolation,
    )
    return PassAtK(accelerator, settings, problems, plan, sampler)


class PassAtK:
    def __init__(
        self, accelerator: Any, config: PassAtKConfig, problems: Sequence[Problem], plan: Plan, sampler: LiveSampler
    ) -> None:
        start = plan.start
        self._accelerator = accelerator
        self._config = config
        self._sampler = sampler
        self._problems = problems
        self._start = start
        self._limits = plan.config.rl.limits if plan.config.rl else None

        first_problem = self._problems[0]
        is_chat = start.chats_about(first_problem)
        new_tokens = config.max_new_tokens or default_new_tokens(self._problems, is_chat)
        self._sampling = SamplingConfig(
            n=config.n, temperature=config.temperature, max_new_tokens=new_tokens, chat=is_chat
        )

        # If this tokenizer cannot encode the prompts, fail now, before the run replaces any earlier output.
        start.request(first_problem, self._sampling).prompt(start.codec)
        prepare_environments(self._problems, SandboxConfig(isolation=config.isolation))

    def measure(self, engine: Engine) -> Row:
        n = self._config.n
        own_problems = self._problems[self._accelerator.process_index :: self._accelerator.num_processes]
        requests = [self._start.request(problem, self._sampling) for problem in own_problems]
        samples = self._sampler.complete(engine, requests, self._sampling)
        correct_counts = self._count_correct(own_problems, samples)

        own_sums = []
        for k in self._config.k:
            own_sums.append(sum(pass_at_k(n, correct, k) for correct in correct_counts))
        sums = all_reduce_sum(self._accelerator, *own_sums)
        return {f"pass@{k}": total / len(self._problems) for k, total in zip(self._config.k, sums, strict=True)}

    def _count_correct(self, problems: Sequence[Problem], samples: Sequence[Sequence[Completion]]) -> list[int]:
        """Return how many of each problem's samples pass its tests."""
        with contextlib.closing(SampleGrader(self._start, self._config.isolation, self._limits)) as grader:
            verdicts = []
            for problem, problem_samples in zip(problems, samples, strict=True):
                verdicts.append([grader.submit(problem, sample) for sample in problem_samples])
            return [sum(verdict.result().passed for verdict in own_verdicts) for own_verdicts in verdicts]
