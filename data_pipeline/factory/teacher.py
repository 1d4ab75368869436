"""The model that the factory puts questions to, and has solve problems."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codexlab.io.progress import Progress
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Completion
from codexlab.sampling.config import FUNCTION_TOKENS, SamplingConfig
from codexlab.sampling.defaults import EXTRA_CHAT_TOKENS, REASONING_TOKENS
from codexlab.sampling.request import Completer, Request
from codexlab.sampling.sources import Source, open_model
from codexlab.sampling.stage import request_for
from codexlab.verifier.replies.chat import program_from_reply
from codexlab.verifier.replies.code_blocks import without_reasoning

_SOLVING_TEMPERATURE = 0.6
OPENING_FENCE = "```python\n"
CLOSING_FENCE = "\n```"
_AFTER_THE_CODE = f"{CLOSING_FENCE}\n\n"  # what follows is the model's explanation


class Teacher:
    """A local or served model. It is loaded when first asked, in whichever process that is, and then stays loaded.

    Attributes:
        name: What a dataset calls the model.
        is_chat: Whether it is asked through its chat template.
        can_start_replies: Whether a request's `reply_start` is used.
        tokens: How many tokens it has written in this process.
    """

    def __init__(self, model: str, config: SamplingConfig) -> None:
        self._model = model
        self._source: Source | None = open_model(model, config)
        self._local_sampler: Any = None
        self.name = _public_name(model)
        self.is_chat = self._source.profile.uses_chat(config)
        self.tokens = 0

        self._config = dataclasses.replace(config, chat=self.is_chat)
        self._reasons = self.is_chat and self._source.profile.is_reasoning_model
        # Starting a reply for the model saves the tokens of its preamble. Few servers allow it.
        self.can_start_replies = self.is_chat and not self._reasons and not config.server

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None, "_local_sampler": None}

    @property
    def source(self) -> Source:
        self._source = self._source or open_model(self._model, self._config)
        return self._source

    def ask(self, requests: Sequence[Request], temperature: float, max_new_tokens: int) -> list[list[Completion]]:
        """Return each request's samples. In a chat, each is a whole reply without its reasoning.

        Where a request's `reply_start` cannot be used, its stops cannot either, and the reply ends after any code.
        """
        if not requests:
            return []
        requests = list(map(self._adapted, requests))
        if self._reasons:
            max_new_tokens = REASONING_TOKENS
        elif self.is_chat and not self.can_start_replies:
            max_new_tokens += EXTRA_CHAT_TOKENS
        sampler = self._sampler(
            dataclasses.replace(self._config, temperature=temperature, max_new_tokens=max_new_tokens)
        )

        answers = []
        with Progress(self.name, sum(len(request.numbers) for request in requests), "samples") as progress:
            for request, samples in zip(requests, sampler.complete(requests, progress.advance), strict=True):
                self.tokens += sum(sample.num_tokens for sample in samples)
                answers.append([self._whole_answer(request, sample) for sample in samples])
        return answers

    def solve(self, problems: Sequence[Problem], n: int) -> list[list[str]]:
        """Return whole programs for each problem, sampled from its prompt alone. One that was cut off is left out."""
        requests = [request_for(problem, self._config, range(n)) for problem in problems]
        if self.is_chat:
            requests = list(map(_continuing_the_prompt, requests, problems))

        programs = []
        for problem, samples in zip(problems, self.ask(requests, _SOLVING_TEMPERATURE, FUNCTION_TOKENS), strict=True):
            texts = [sample.completion for sample in samples if sample.finish_reason in ("stop", "eos")]
            programs.append([self._program(problem, text) for text in texts])
        return programs

    def _program(self, problem: Problem, text: str) -> str:
        if self.can_start_replies:
            return text.removeprefix(OPENING_FENCE)
        return program_from_reply(text, problem) if self.is_chat else problem.program(text)

    def _adapted(self, request: Request) -> Request:
        if self._reasons:  # any stop could cut the reasoning short
            return dataclasses.replace(request, reply_start="", stops=())
        if request.reply_start and not self.can_start_replies:
            return dataclasses.replace(request, reply_start="", stops=(_AFTER_THE_CODE,))
        return request

    def _sampler(self, config: SamplingConfig) -> Completer:
        if config.server:
            return self.source.sampler(config)
        self._local_sampler = self._local_sampler or self.source.sampler(self._config)
        sampler: Completer = self._local_sampler.with_config(config)
        return sampler

    def _whole_answer(self, request: Request, sample: Completion) -> Completion:
        if not self.is_chat:
            return sample
        is_still_reasoning = self._reasons and sample.finish_reason == "length"
        text = "" if is_still_reasoning else request.reply_start + without_reasoning(sample.completion)
        return dataclasses.replace(sample, completion=text)


def _continuing_the_prompt(request: Request, problem: Problem) -> Request:
    return dataclasses.replace(
        request, reply_start=OPENING_FENCE + problem.prompt, stops=(CLOSING_FENCE, *problem.stops)
    )


def _public_name(model: str) -> str:
    """A folder's whole path would tell of the host."""
    return Path(model).resolve().name if Path(model).exists() else model
