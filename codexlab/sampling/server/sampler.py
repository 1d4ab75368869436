"""Samples from a server. By default each is a request, so that it has its own seed and can be retried alone."""

import collections
import contextlib
import dataclasses
import itertools
import random
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import AsyncResult, ThreadPool

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.problems.prompts import Prompt
from codexlab.problems.sample import PROMPT_TOO_LONG, Completion, FinishReason
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.request import Request
from codexlab.sampling.server.client import Client, Refused
from codexlab.sampling.server.replies import Reply, Token
from codexlab.tokenizer.codec import UNMISTAKABLE_SEPARATOR, Codec

_MOST_STOPS = 4  # OpenAI's limit; the others are found here
_MOST_BIASED_TOKENS = 1024  # vLLM's limit
_QUEUED_FOR_EACH_THREAD = 8
_OLLAMA_PROMPT_TOKENS = 4096  # it sets memory aside for the whole context that is asked for
# llama.cpp and Ollama run a few at once, and the rest would time out in their queue.
_SAMPLES_IN_FLIGHT = {"vllm": 512, "sglang": 512, "llamacpp": 64, "ollama": 64, None: 256}
_TOO_LONG = re.compile(r"context (length|size|window)|max(imum)?.model.len|too long", re.IGNORECASE)
_STATED_CONTEXT = re.compile(r"context length (?:is|of) (\d{1,12})")


@dataclasses.dataclass(frozen=True)
class Traits:
    """What is known of a server."""

    kind: str | None
    fields: Row  # that every request carries
    codec: Codec | None  # if it takes token ids
    context: int | None
    tempers_logprobs: bool


@dataclasses.dataclass(frozen=True)
class _Opening:
    """Samples that have drawn the same tokens to redo the prompt's end."""

    prompt: list[int] | str
    samples: int
    tokens: tuple[Token, ...] = ()
    overshoot: str = ""  # what the last of those tokens adds beyond the prompt


class ServerSampler:
    def __init__(self, traits: Traits, config: SamplingConfig) -> None:
        (self._temperature,) = temperatures(config)
        self._client = Client(config)
        if traits.kind == "ollama":
            self._client.speak_ollama(min(config.new_tokens + _OLLAMA_PROMPT_TOKENS, traits.context or sys.maxsize))
        self._traits = traits
        self._codec = traits.codec
        self._config = config
        self._fields = {**traits.fields, "temperature": self._temperature, "top_p": config.top_p}

    def complete(self, requests: Sequence[Request], on_finish: Callable[[int], None]) -> Iterator[list[Completion]]:
        config = self._config
        wanted = config.concurrency or -(-_SAMPLES_IN_FLIGHT[self._traits.kind] // config.samples_per_request)
        size = max(1, min(wanted, sum(len(self._shares(request)) for request in requests)))
        # Unlike an executor's, these threads are daemons, so Ctrl-C does not wait for the requests that are out.
        with ThreadPool(size) as threads, contextlib.closing(self._client):
            upcoming = (result for request in requests for result in self._submit(threads, request))
            queued = collections.deque(itertools.islice(upcoming, size * _QUEUED_FOR_EACH_THREAD))
            for request in requests:
                completions = []
                for _ in self._shares(request):
                    queued.extend(itertools.islice(upcoming, 1))
                    drawn = queued.popleft().get()
                    completions += drawn
                    on_finish(len(drawn))
                yield completions

    def _shares(self, request: Request) -> list[range]:
        """The samples that are asked for together. Greedy ones are all the same."""
        size = self._config.samples_per_request if self._temperature else max(1, len(request.numbers))
        return [request.numbers[start : start + size] for start in range(0, len(request.numbers), size)]

    def _submit(self, threads: ThreadPool, request: Request) -> "Iterator[AsyncResult[list[Completion]]]":
        require(self._codec or request.suffix is None, "A gap goes to a server as token ids. Pass --tokenizer.")
        prompt = request.prompt(self._codec) if self._codec else None
        for numbers in self._shares(request):
            yield threads.apply_async(self._sample, (request, prompt, numbers))

    def _sample(self, request: Request, prompt: Prompt | None, numbers: range) -> list[Completion]:
        generator = request.generator(self._config.seed, numbers.start)
        count = len(numbers) if self._temperature else 1
        try:
            openings = [_Opening(request.text, count)]
            if prompt:
                openings = self._heal_tokens(list(prompt.ids), prompt.healing, count, generator)
            completions = [
                _completion(opening.overshoot, list(opening.tokens), reply, request.stops)
                for opening in openings
                for reply in self._continue(opening, request.stops, generator)
            ]
        except Refused as refusal:
            if _is_too_long(refusal):
                return [PROMPT_TOO_LONG] * len(numbers)
            raise
        if self._traits.tempers_logprobs and self._temperature not in (0, 1):
            completions = [dataclasses.replace(each, sum_logprob=None, mean_logprob=None) for each in completions]
        generator.shuffle(completions)  # or the first few would be those that open alike
        return completions * (len(numbers) // count)

    def _heal_tokens(
        self, ids: list[int], unhealed: bytes, count: int, generator: random.Random, drawn: tuple[Token, ...] = ()
    ) -> list[_Opening]:
        """Token healing: draw the tokens that redo the prompt's end, one request each, held to that text by a bias."""
        assert self._codec
        if not unhealed:
            return [_Opening(ids, count, drawn)]
        allowed = {self._codec.token_bytes[token]: token for token in self._codec.tokens_compatible_with(unhealed)}
        # Where the limit bites, the text to heal is a letter or two, and low ids are the commonest tokens.
        bias = {str(token): 100 for token in sorted(allowed.values())[:_MOST_BIASED_TOKENS]}
        alike: dict[bytes, list[Reply]] = {}
        for reply in self._ask({"prompt": ids, "max_tokens": 1, "logit_bias": bias}, count, generator):
            piece = reply.text.encode(errors="replace")
            if piece not in allowed:  # part of a character, which JSON cannot carry
                piece = max((each for each in allowed if unhealed.startswith(each)), key=len)
            alike.setdefault(piece, []).append(reply)
        openings = []
        for piece, (reply, *others) in alike.items():
            longer = [*ids, allowed[piece]]
            tokens = (*drawn, Token(reply.text, reply.tokens[0].logprob if reply.tokens else None))
            if rest := unhealed[len(piece) :]:
                openings += self._heal_tokens(longer, rest, 1 + len(others), generator, tokens)
            else:
                openings += [_Opening(longer, 1 + len(others), tokens, piece[len(unhealed) :].decode(errors="replace"))]
        return openings

    def _continue(self, opening: _Opening, stops: Sequence[str], generator: random.Random) -> list[Reply]:
        budget = self._config.new_tokens - len(opening.tokens)
        if budget <= 0:
            return [Reply("", [], 0, "length", None)] * opening.samples
        body = prompt_field(opening.prompt, bool(self._config.chat)) | (
            {"stop": list(stops[:_MOST_STOPS])} if stops else {}
        )
        budgets: list[int | None] = [budget]
        while True:
            tried = budgets.pop(0)
            try:
                return self._ask({**body, "max_tokens": tried}, opening.samples, generator)
            except Refused as refusal:
                if tried == budget and _is_too_long(refusal):
                    budgets = self._smaller_budgets(body, budget, refusal)
                if not (budgets and _is_too_long(refusal)):
                    raise

    def _smaller_budgets(self, body: Row, budget: int, refusal: Refused) -> list[int | None]:
        """vLLM and SGLang refuse a budget that the context cannot hold."""
        stated = _STATED_CONTEXT.search(str(refusal))
        context = int(stated[1]) if stated else self._traits.context
        ids = body.get("prompt")
        shortest = {**self._fields, **body, "max_tokens": 1}
        length = len(ids) if isinstance(ids, list) else self._client.complete(shortest)[0].prompt_tokens
        if not (context and length):
            return [None]  # to vLLM, what is left. SGLang refuses it, but states its context
        # Some versions of SGLang keep the last position free.
        return [room for room in (context - length, context - length - 1) if 0 < room < budget]

    def _ask(self, body: Row, count: int, generator: random.Random) -> list[Reply]:
        replies: list[Reply] = []
        while missing := count - len(replies):  # a server may ignore n
            seed = {"seed": generator.getrandbits(31)}
            # vLLM derives a seed for each choice. SGLang would give them all one, and so the same text.
            choices = {"n": missing, **(seed if self._traits.kind == "vllm" else {})} if missing > 1 else seed
            replies += self._client.complete({**self._fields, **body, **choices})[:missing]
        return replies


def prompt_field(prompt: list[int] | str, is_chat: bool) -> Row:
    return {"messages": [{"role": "user", "content": prompt}]} if is_chat else {"prompt": prompt}


def _is_too_long(refusal: Refused) -> bool:
    return refusal.status in (400, 413, 422) and bool(_TOO_LONG.search(str(refusal)))


def _completion(start: str, opening: list[Token], reply: Reply, stops: Sequence[str]) -> Completion:
    """Cut at the first stop, which the server may have missed or not known, and count no token after it."""
    text = start + reply.text
    tokens = reply.tokens
    if separator := UNMISTAKABLE_SEPARATOR.search(text):  # sent as text where it is not marked as special
        stops = [*stops, separator[0]]
    end = min((text.index(stop) for stop in stops if stop in text), default=None)
    reason: FinishReason = "stop"
    if end is None and reply.finish_reason == "length":
        reason = "length"
    elif (end is None and reply.stop is None) or (separator and end == separator.start()):
        reason = "eos"
    if end is not None:
        written = itertools.accumulate((token.text for token in tokens), initial=start)
        tokens = tokens[: next((n for n, each in enumerate(written) if any(stop in each for stop in stops)), None)]
    count = len(opening) + (len(tokens) if reply.tokens else reply.count)
    logprobs = [token.logprob for token in opening + tokens if token.logprob is not None]
    if len(logprobs) < max(count, 1):
        return Completion(text[:end], count, None, None, reason)
    return Completion(text[:end], count, sum(logprobs), sum(logprobs) / count, reason)
