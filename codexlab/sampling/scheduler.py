"""Keeps the batch full across prompts, and computes samples with the same history once."""

import codecs
import collections
import dataclasses
import math
import operator
import random
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from codexlab.io.errors import require
from codexlab.io.garbage import few_collections
from codexlab.models.kernels.transfer import to_device
from codexlab.problems.prompts import Prompt
from codexlab.problems.sample import PROMPT_TOO_LONG, Completion, FinishReason
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.decoder import Branch, Decoder
from codexlab.sampling.nucleus import draw, log_normalisers
from codexlab.sampling.request import Request
from codexlab.tokenizer.codec import Codec


@dataclasses.dataclass(frozen=True)
class Capacity:
    rows: int  # distinct histories that the decoder takes in one step
    samples: int
    prompt_tokens: int
    context: int  # the most tokens that the model can read


@dataclasses.dataclass(eq=False)
class _Job:
    position: int
    request: Request
    prompt: Prompt
    stops: list[bytes]
    any_stop: re.Pattern[bytes]
    longest_stop: int
    most_tokens: int
    waiting: range  # the numbers of the samples that have not started
    finished: dict[int, Completion] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False, slots=True)
class _Group:
    """Samples that have drawn the same tokens so far."""

    job: _Job
    branch: Branch
    generators: dict[int, random.Random]  # by the sample's number
    text: bytes = b""  # from the prompt's boundary, so it opens with the text that token healing took off
    logprob: float = 0.0


class Scheduler:
    def __init__(
        self, decoder: Decoder, codec: Codec, end_ids: set[int], config: SamplingConfig, capacity: Capacity
    ) -> None:
        self._decoder = decoder
        self._codec = codec
        self._end_ids = end_ids
        self._config = config
        self._capacity = capacity
        (self._temperature,) = temperatures(config)
        self._newest: Branch | None = None
        self._drawing = 0  # samples that have started and not finished

    def run(self, requests: Iterable[Request], on_finish: Callable[[int], None]) -> Iterator[list[Completion]]:
        upcoming = (self._job(position, request) for position, request in enumerate(requests))
        jobs: collections.deque[_Job] = collections.deque()
        groups: list[_Group] = []
        while True:
            admitted = self._admit(jobs, upcoming, groups, on_finish)
            if groups or admitted:
                before = self._drawing
                with few_collections():
                    groups = sorted(self._advance(groups, admitted), key=operator.attrgetter("job.position"))
                on_finish(before - self._drawing)
            elif not jobs:
                return
            while jobs and len(jobs[0].finished) == len(jobs[0].request.numbers):
                yield [completion for _, completion in sorted(jobs.popleft().finished.items())]

    def stream(self, request: Request) -> Iterator[str]:
        """One sample's text, as it grows. What may turn out to be a stop, or half a character, is held back."""
        job = self._job(0, request)
        length = len(job.prompt.ids)
        context = self._capacity.context
        require(length < context, f"The prompt has {length:,} tokens, and this model reads at most {context:,}.")
        groups = self._advance([], self._admit(collections.deque(), iter([job]), [], lambda finished: None))
        shown = 0
        while groups:
            written = groups[0].text[len(job.prompt.healing) :]
            openings = (stop[:size] for stop in job.stops for size in range(len(stop)))
            held = max((len(opening) for opening in openings if written.endswith(opening)), default=0)
            text = codecs.getincrementaldecoder("utf-8")("replace").decode(written[: len(written) - held])
            yield text[shown:]
            shown = max(shown, len(text))
            groups = self._advance(groups, [])
        (finished,) = job.finished.values()
        yield finished.completion[shown:]

    def _job(self, position: int, request: Request) -> _Job:
        stops = list(map(str.encode, request.stops))
        any_stop = re.compile(b"|".join(map(re.escape, stops)) or b"(?!)")
        longest_stop = max(map(len, stops), default=0)
        prompt = request.prompt(self._codec)
        most_tokens = min(self._config.new_tokens, self._capacity.context - len(prompt.ids))
        return _Job(position, request, prompt, stops, any_stop, longest_stop, most_tokens, request.numbers)

    def _admit(
        self,
        jobs: collections.deque[_Job],
        upcoming: Iterator[_Job],
        live: list[_Group],
        on_finish: Callable[[int], None],
    ) -> list[_Group]:
        capacity = self._capacity
        if len(live) >= capacity.rows:
            return []
        prompt_tokens = sum(len(prefix.ids) for prefix in {group.branch.prefix for group in live})
        admitted: list[_Group] = []
        # The new samples may all part at once, and those without a row would be carried through every step.
        enough = self._drawing + capacity.rows - len(live)
        while self._drawing < enough:
            room = capacity.samples - self._drawing
            if not jobs or not jobs[-1].waiting:
                job = next(upcoming, None) if prompt_tokens <= capacity.prompt_tokens else None
                if job is None:
                    break
                jobs.append(job)
            job = jobs[-1]
            if len(job.prompt.ids) >= capacity.context:
                on_finish(len(job.waiting))
                job.finished = dict.fromkeys(job.waiting, PROMPT_TOO_LONG)
                job.waiting = range(0)
                continue
            # Samples share their first tokens only if they start together, so wait for room for a fair number.
            if room < min(len(job.waiting), max(1, capacity.samples // 4)):
                break
            if job.waiting == job.request.numbers:
                self._newest = Branch(self._decoder.prefill(job.prompt.ids), ())
                prompt_tokens += len(job.prompt.ids)
            assert self._newest
            generators = {number: job.request.generator(self._config.seed, number) for number in job.waiting[:room]}
            admitted.append(_Group(job, self._newest, generators))
            job.waiting = job.waiting[room:]
            self._drawing += len(generators)
        return admitted

    def _advance(self, live: list[_Group], admitted: list[_Group]) -> list[_Group]:
        """Draw one token for every sample that the decoder has room for, and return the groups that go on."""
        parts = [group.branch.prefix.logits for group in admitted]
        waiting = {group.branch: group for group in live}
        if live:
            branches, stepped = self._decoder.step(list(waiting))
            live = [waiting.pop(branch) for branch in branches]
            parts = [stepped, *parts]
        groups = live + admitted
        logits = (torch.cat(parts) if admitted else parts[0]).float()
        normalisers = log_normalisers(logits)
        logits = logits[:, : len(self._codec.token_bytes)]  # a padded matrix has rows that are no token
        self._heal_tokens(groups, logits)

        rows = [row for row, group in enumerate(groups) for _ in group.generators]
        generators = [generator for group in groups for generator in group.generators.values()]
        drawn = draw(logits, rows, generators, self._temperature, self._config.top_p)
        row_of = to_device(rows, logits.device)
        # The step's one wait for the device.
        tokens, logprobs = torch.stack(
            [drawn.double(), (logits[row_of, drawn] - normalisers[row_of]).double()]
        ).tolist()
        require(math.isfinite(sum(logprobs)), "The model's output is not finite. Check its weights and --precision.")

        draws = zip(map(int, tokens), logprobs, strict=True)
        children = []
        for group in groups:
            if len(group.generators) == 1:  # as most are
                children.append(self._extend(group, *next(draws), group.generators))
                continue
            choices: dict[tuple[int, float], dict[int, random.Random]] = {}
            for number, generator in group.generators.items():
                choices.setdefault(next(draws), {})[number] = generator
            children += [self._extend(group, *choice, alike) for choice, alike in choices.items()]
        return [*waiting.values(), *filter(None, children)]

    def _heal_tokens(self, groups: list[_Group], logits: torch.Tensor) -> None:
        allowed = {
            row: self._codec.tokens_compatible_with(group.job.prompt.healing[len(group.text) :])
            for row, group in enumerate(groups)
            if len(group.text) < len(group.job.prompt.healing)
        }
        if allowed:
            pairs = [np.repeat(list(allowed), list(map(len, allowed.values()))), np.concatenate(list(allowed.values()))]
            rows, tokens = to_device(pairs, logits.device)
            kept = logits[rows, tokens]
            logits.index_fill_(0, to_device(list(allowed), logits.device), -torch.inf)
            logits[rows, tokens] = kept

    def _extend(self, parent: _Group, token: int, logprob: float, members: dict[int, random.Random]) -> _Group | None:
        job = parent.job
        branch = parent.branch
        tokens = (*branch.tokens, token)
        logprob = parent.logprob + logprob
        text = parent.text if token in self._end_ids else parent.text + self._codec.token_bytes[token]
        start = len(job.prompt.healing)
        stop = job.any_stop.search(text, max(start, len(parent.text) - job.longest_stop))
        reason: FinishReason
        if stop:
            reason = "stop"
        elif token in self._end_ids:
            reason = "eos"
        elif len(tokens) >= job.most_tokens:
            reason = "length"
        else:
            return _Group(job, Branch(branch.prefix, tokens, branch.state), members, text, logprob)
        body = text[start : stop.start() if stop else None].decode(errors="replace")
        job.finished |= dict.fromkeys(members, Completion(body, len(tokens), logprob, logprob / len(tokens), reason))
        self._drawing -= len(members)
        return None
