"""pass@k of the model in training. Each process samples and grades its own share of the problems."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from codexlab.distributed.accelerator import all_reduce_sum
from codexlab.distributed.devices import usable_cores
from codexlab.eval.pass_at_k import pass_at_k
from codexlab.eval.preparing import prepare_environments
from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Completion
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.defaults import default_new_tokens
from codexlab.sampling.stage import request_for
from codexlab.sandbox.config import SandboxConfig
from codexlab.train.config import PassAtKConfig
from codexlab.train.engines.engine import Engine
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.start import Start
from codexlab.verifier.verifier import Verifier


class PassAtK:
    def __init__(self, accelerator: Any, config: PassAtKConfig, start: Start, sampler: LiveSampler) -> None:
        self._accelerator = accelerator
        self._config = config
        self._sampler = sampler
        self._problems = load_problem_set(config.problems, config.limit).problems

        first_problem = self._problems[0]
        is_chat = start.is_chat and first_problem.suffix is None  # a gap is never filled through the chat template
        new_tokens = config.max_new_tokens or default_new_tokens(self._problems, is_chat)
        self._sampling = SamplingConfig(
            n=config.n, temperature=config.temperature, max_new_tokens=new_tokens, chat=is_chat
        )

        # If this tokenizer cannot encode the prompts, fail now, before the run replaces any earlier output.
        request_for(first_problem, self._sampling, range(1)).prompt(start.codec)
        prepare_environments(self._problems, SandboxConfig(isolation=config.isolation))

    def measure(self, engine: Engine) -> Row:
        n = self._config.n
        own_problems = self._problems[self._accelerator.process_index :: self._accelerator.num_processes]
        requests = [request_for(problem, self._sampling, range(n)) for problem in own_problems]
        samples = self._sampler.complete(engine, requests, self._sampling)
        correct_counts = self._count_correct(own_problems, samples)

        own_sums = []
        for k in self._config.k:
            own_sums.append(sum(pass_at_k(n, correct, k) for correct in correct_counts))
        sums = all_reduce_sum(self._accelerator, *own_sums)
        return {f"pass@{k}": total / len(self._problems) for k, total in zip(self._config.k, sums, strict=True)}

    def _count_correct(self, problems: Sequence[Problem], samples: Sequence[Sequence[Completion]]) -> list[int]:
        """Return how many of each problem's samples pass its tests."""

        def submissions() -> Iterator[tuple[str, str]]:
            for problem, problem_samples in zip(problems, samples, strict=True):
                for sample in problem_samples:
                    yield problem.task_id, sample.completion

        processes_on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        workers = max(1, usable_cores() // processes_on_this_machine)
        options: Row = {"extract_code": self._sampling.chat, "stop_at_first_failure": True}
        with Verifier(problems, workers=workers, isolation=self._config.isolation, **options) as verifier:
            verdicts = verifier.check(submissions())

        n = self._config.n
        passed = [verdict.passed for verdict in verdicts]
        return [passed[start : start + n].count(True) for start in range(0, len(passed), n)]
