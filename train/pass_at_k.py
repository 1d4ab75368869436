"""pass@k of the model in training. Each process samples and grades its own share of the problems."""

import os
from typing import Any

from codexlab.distributed.accelerator import all_reduce_sum
from codexlab.distributed.devices import usable_cores
from codexlab.eval.pass_at_k import pass_at_k
from codexlab.io.jsonl import Row
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.asking import default_new_tokens
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.stage import request_for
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
        is_chat = start.is_chat and self._problems[0].suffix is None
        new_tokens = config.max_new_tokens or default_new_tokens(self._problems, is_chat)
        self._sampling = SamplingConfig(
            n=config.n, temperature=config.temperature, max_new_tokens=new_tokens, chat=is_chat
        )
        first_request = request_for(self._problems[0], self._sampling, range(1))
        first_request.prompt(start.codec)  # fails before anything is replaced

    def measure(self, engine: Engine) -> Row:
        config = self._config
        own = self._problems[self._accelerator.process_index :: self._accelerator.num_processes]
        requests = [request_for(problem, self._sampling, range(config.n)) for problem in own]
        drawn = self._sampler.complete(engine, requests, self._sampling)
        workers = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
        options: Row = {"extract_code": self._sampling.chat, "stop_at_first_failure": True}
        with Verifier(own, workers=workers, isolation=config.isolation, **options) as verifier:
            verdicts = verifier.check(
                (problem.task_id, each.completion)
                for problem, samples in zip(own, drawn, strict=True)
                for each in samples
            )
        starts = range(0, len(verdicts), config.n)
        passed = [sum(verdict.passed for verdict in verdicts[start : start + config.n]) for start in starts]
        sums = all_reduce_sum(self._accelerator, *(sum(pass_at_k(config.n, c, k) for c in passed) for k in config.k))
        return {f"pass@{k}": total / len(self._problems) for k, total in zip(config.k, sums, strict=True)}
