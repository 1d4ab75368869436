"""Continuous batching: keeps the batch full across prompts, and decodes identical samples only once.

A request asks for n samples of one prompt. The prompt is prefilled once, and its samples start as a single sequence,
which takes one row of the batch. Every sample draws tokens with its own random generator. When the samples of a
sequence draw different tokens, the sequence forks:

    prompt -+- "return" -+- " x"    samples 0 and 2
            |            +- " 1"    sample 3
            +- "if" ------- " x"    sample 1

Each step prefills new requests while the batch has room, decodes the running sequences, and draws one token for each
of their samples. Nothing is ever preempted: a sequence that gets no row keeps its KV cache and waits for a later step.

On a GPU, a large batch is cut in two halves that take turns. While the device decodes one, which is then in flight, the
host appends the other's tokens and plans its next step.
"""

import codecs
import collections
import dataclasses
import functools
import itertools
import math
import operator
import random
import re
from collections.abc import Callable, Iterable, Iterator

import torch

from codexlab.io.errors import require
from codexlab.io.garbage import rare_garbage_collection
from codexlab.problems.prompts import Prompt
from codexlab.problems.sample import PROMPT_TOO_LONG, Completion, FinishReason
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.decoder import Branch, Decoder, Prefix
from codexlab.sampling.drawing import Draw, Drawer
from codexlab.sampling.request import Request, Rollout
from codexlab.tokenizer.codec import Codec

_Generators = dict[int, random.Random]  # each sample's generator, by the sample's number
_MATCHES_NOTHING = b"(?!)"


@dataclasses.dataclass(frozen=True)
class SchedulerLimits:
    max_sequences: int  # no new sample starts while this many are running
    max_samples: int  # running at one time; several can share a sequence
    max_prompt_tokens: int  # no new request starts while the KV cache holds more
    context_length: int
    fewest_to_halve: float = math.inf  # so many running sequences are decoded in two halves


@dataclasses.dataclass(eq=False)
class _RequestState:
    """A tokenized request, and the progress of its samples."""

    arrival: int  # its index among the requests; earlier requests are decoded first
    request: Request
    prompt: Prompt
    stops: list[bytes]
    stop_pattern: re.Pattern[bytes]
    longest_stop: int
    max_new_tokens: int
    waiting: range  # the numbers of the samples that have not started
    finished: dict[int, Completion] = dataclasses.field(default_factory=dict)

    def is_finished(self) -> bool:
        return len(self.finished) == len(self.request.numbers)

    def completions(self) -> list[Completion]:
        return [self.finished[number] for number in sorted(self.finished)]


@dataclasses.dataclass(eq=False, slots=True)
class _Sequence:
    """One row of the batch, shared by all the samples that have drawn the same tokens so far."""

    owner: _RequestState
    branch: Branch  # the tokens, and their place in the KV cache
    generators: _Generators
    text: bytes = b""  # starts with the text that token healing took off the prompt's end
    logprobs: tuple[float, ...] = ()  # of each token


class Scheduler:
    """Serves one call of `run`, `roll_out` or `stream`."""

    def __init__(
        self, decoder: Decoder, codec: Codec, end_ids: set[int], config: SamplingConfig, limits: SchedulerLimits
    ) -> None:
        self._decoder = decoder
        self._codec = codec
        self._end_ids = end_ids
        self._config = config
        self._limits = limits
        (temperature,) = temperatures(config)
        self._drawer = Drawer(codec, temperature, config.top_p, is_policy=False)
        self._waiting: Iterator[_RequestState] = iter(())
        self._prefixes: Iterator[Prefix] = iter(())  # of the waiting requests whose prompts fit in the context
        self._started: collections.deque[_RequestState] = collections.deque()  # until their completions are yielded
        self._running: list[_Sequence] = []  # without those in flight
        self._in_flight: list[_Sequence] = []
        self._logits_in_flight = torch.empty(0)
        self._running_samples = 0
        self._last_prefill: Branch | None = None  # kept for the request's samples that start in a later step
        self._rollouts: list[Rollout] | None = None  # in `roll_out`, those that have finished since it last yielded

    def run(self, requests: Iterable[Request], on_finish: Callable[[int], None]) -> Iterator[list[Completion]]:
        """Yield each request's completions, in order. `on_finish` is told how many samples have just finished."""
        self._queue(requests)
        while True:
            admitted = self._admit(on_finish)
            if self._running_samples:
                samples_before = self._running_samples
                with rare_garbage_collection():
                    self._step(admitted)
                on_finish(samples_before - self._running_samples)
            elif not self._started:
                return
            while self._started and self._started[0].is_finished():
                yield self._started.popleft().completions()

    def roll_out(self, requests: Iterable[Request]) -> Iterator[Rollout]:
        """Yield each sample with its tokens as soon as it ends. Every prompt must leave room for one token."""
        self._queue(requests)
        self._rollouts = []
        self._drawer = self._drawer._replace(is_policy=True)
        while (admitted := self._admit(on_finish=lambda count: None)) or self._running_samples:
            with rare_garbage_collection():
                self._step(admitted)
            yield from self._rollouts
            self._rollouts.clear()

    def stream(self, request: Request) -> Iterator[str]:
        """Yield a single sample's text, piece by piece."""
        self._queue([request])
        length = len(request.prompt(self._codec).ids)
        context = self._limits.context_length
        require(length < context, f"The prompt has {length:,} tokens, and this model reads at most {context:,}.")

        self._step(self._admit(on_finish=lambda count: None))
        yielded = 0  # characters
        while self._running:
            text = _final_text(self._running[0])
            yield text[yielded:]
            yielded = max(yielded, len(text))
            self._step(admitted=[])
        (finished,) = self._started[0].completions()
        yield finished.completion[yielded:]

    def _queue(self, requests: Iterable[Request]) -> None:
        # These iterators must not refer to the scheduler: such a cycle would keep the KV cache after the last sample.
        tokenize = functools.partial(_new_state, self._codec, self._config.new_tokens, self._limits.context_length)
        self._waiting, ahead = itertools.tee(itertools.starmap(tokenize, enumerate(requests)))
        self._prefixes = self._decoder.prefill_all(state.prompt.ids for state in ahead if state.max_new_tokens > 0)

    def _admit(self, on_finish: Callable[[int], None]) -> list[_Sequence]:
        """Start waiting samples while the batch has free rows, and return their sequences, prefilled."""
        limits = self._limits
        free_rows = limits.max_sequences - len(self._running) - len(self._in_flight)
        if free_rows <= 0:
            return []
        cached_prompts = {sequence.branch.prefix for sequence in (*self._running, *self._in_flight)}
        prompt_tokens = sum(len(prefix.ids) for prefix in cached_prompts)

        # Count a row for each new sample: they may all fork at once, and a sequence with no row slows every step.
        target_samples = self._running_samples + free_rows
        admitted = []
        while self._running_samples < target_samples:
            state = self._next_request(can_prefill=prompt_tokens <= limits.max_prompt_tokens)
            if state is None:
                break
            if state.max_new_tokens <= 0:
                on_finish(len(state.waiting))
                state.finished = dict.fromkeys(state.waiting, PROMPT_TOO_LONG)
                state.waiting = range(0)
                continue

            # Samples share a sequence only if they start together, so wait until there is room for a fair number.
            room = limits.max_samples - self._running_samples
            fewest_to_start = min(len(state.waiting), max(1, limits.max_samples // 4))
            if room < fewest_to_start:
                break
            needs_prefill = state.waiting == state.request.numbers
            if needs_prefill:
                self._last_prefill = Branch(next(self._prefixes), tokens=())
                prompt_tokens += len(state.prompt.ids)
            admitted.append(self._start_samples(state, room))
        return admitted

    def _next_request(self, can_prefill: bool) -> _RequestState | None:
        """Return the request whose samples start next. A new one starts once the last has no waiting samples."""
        if self._started and self._started[-1].waiting:
            return self._started[-1]
        if not can_prefill:
            return None
        upcoming = next(self._waiting, None)
        if upcoming:
            self._started.append(upcoming)
        return upcoming

    def _start_samples(self, state: _RequestState, max_samples: int) -> _Sequence:
        assert self._last_prefill
        numbers = state.waiting[:max_samples]
        state.waiting = state.waiting[max_samples:]
        self._running_samples += len(numbers)
        generators = {number: state.request.generator(self._config.seed, number) for number in numbers}
        return _Sequence(state, self._last_prefill, generators)

    def _step(self, admitted: list[_Sequence]) -> None:
        """Add a token to each sequence that is admitted or in flight, and decode the others that there is room for."""
        count = len(self._running) + len(self._in_flight)
        is_halved = count >= self._limits.fewest_to_halve
        waiting = {sequence.branch: sequence for sequence in self._running}
        planned = None
        if waiting:
            in_flight = [sequence.branch for sequence in self._in_flight]
            planned = self._decoder.plan(list(waiting), math.ceil(count / 2) if is_halved else count, in_flight)

        # Drawing waits for the device, so it comes before the device gets more work.
        drawn = [*self._in_flight, *admitted]
        draws = self._draw_tokens(self._in_flight, self._logits_in_flight)
        if admitted:  # their first logits came from their prefills
            first_logits = torch.cat([sequence.branch.prefix.logits for sequence in admitted])
            draws = itertools.chain(draws, self._draw_tokens(admitted, first_logits))

        self._in_flight = []
        if planned:
            self._in_flight = [waiting.pop(branch) for branch in planned.branches]
            self._logits_in_flight = planned.run()
        if not is_halved:
            drawn += self._in_flight
            draws = itertools.chain(draws, self._draw_tokens(self._in_flight, self._logits_in_flight))
            self._in_flight = []
            self._logits_in_flight = torch.empty(0)

        self._running = [*waiting.values(), *self._append_tokens(drawn, draws)]
        self._running.sort(key=operator.attrgetter("owner.arrival"))

    def _draw_tokens(self, batch: list[_Sequence], logits: torch.Tensor) -> Iterator[Draw]:
        """Draw a token for each sample of each sequence, in that order."""
        if not batch:
            return iter(())
        unhealed = {}
        for row, sequence in enumerate(batch):
            healing = sequence.owner.prompt.healing
            if len(sequence.text) < len(healing):
                unhealed[row] = healing[len(sequence.text) :]
        return self._drawer.draw(logits, [sequence.generators.values() for sequence in batch], unhealed)

    def _append_tokens(self, batch: list[_Sequence], draws: Iterator[Draw]) -> Iterator[_Sequence]:
        """Extend the sequences by the drawn tokens, forking where samples differ. Return the unfinished ones."""
        extended = []
        for sequence in batch:
            if len(sequence.generators) == 1:  # the usual case, which cannot fork
                token, logprob = next(draws)
                extended.append(self._append_token(sequence, token, logprob, sequence.generators))
                continue
            forks: dict[Draw, _Generators] = {}
            for number, generator in sequence.generators.items():
                forks.setdefault(next(draws), {})[number] = generator
            for (token, logprob), generators in forks.items():
                extended.append(self._append_token(sequence, token, logprob, generators))
        return filter(None, extended)

    def _append_token(self, parent: _Sequence, token: int, logprob: float, generators: _Generators) -> _Sequence | None:
        """Return `parent` with one more token, or record its samples' completion and return None if that ends them."""
        state = parent.owner
        branch = parent.branch
        tokens = (*branch.tokens, token)
        logprobs = (*parent.logprobs, logprob)
        text = parent.text
        if token not in self._end_ids:
            text += self._codec.token_bytes[token]

        # A stop string may span several tokens, but never counts inside the prompt's own text.
        start = len(state.prompt.healing)
        stop = state.stop_pattern.search(text, max(start, len(parent.text) - state.longest_stop))
        reason: FinishReason
        if stop:
            reason = "stop"
            text = text[: stop.start()]
        elif token in self._end_ids:
            reason = "eos"
        elif len(tokens) >= state.max_new_tokens:
            reason = "length"
        else:
            return _Sequence(state, Branch(branch.prefix, tokens, branch.state), generators, text, logprobs)

        body = text[start:].decode(errors="replace")
        sum_logprob = sum(logprobs)
        completion = Completion(body, len(tokens), sum_logprob, sum_logprob / len(tokens), reason)
        state.finished |= dict.fromkeys(generators, completion)
        self._running_samples -= len(generators)
        if self._rollouts is not None:
            forced = self._count_forced(state.prompt, tokens)
            for number in generators:
                self._rollouts.append(
                    Rollout(state.arrival, number, completion, state.prompt.ids, tokens, logprobs, forced)
                )
        return None

    def _count_forced(self, prompt: Prompt, tokens: tuple[int, ...]) -> int:
        """Return how many of the first tokens were drawn while token healing allowed only some."""
        written = 0  # bytes
        for count, token in enumerate(tokens):
            if written >= len(prompt.healing):
                return count
            written += len(self._codec.token_bytes[token])
        return len(tokens)


def _new_state(codec: Codec, new_tokens: int, context_length: int, arrival: int, request: Request) -> _RequestState:
    stops = [stop.encode() for stop in request.stops]
    prompt = request.prompt(codec)
    return _RequestState(
        arrival=arrival,
        request=request,
        prompt=prompt,
        stops=stops,
        stop_pattern=re.compile(b"|".join(map(re.escape, stops)) or _MATCHES_NOTHING),
        longest_stop=max(map(len, stops), default=0),
        max_new_tokens=min(new_tokens, context_length - len(prompt.ids)),
        waiting=request.numbers,
    )


def _final_text(sequence: _Sequence) -> str:
    """Return the text that no later token can change: all but a possible start of a stop, or half a character."""
    generated = sequence.text[len(sequence.owner.prompt.healing) :]
    held_back = 0
    for stop in sequence.owner.stops:
        for length in range(1, len(stop)):
            if generated.endswith(stop[:length]):
                held_back = max(held_back, length)
    utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return utf8.decode(generated[: len(generated) - held_back])
