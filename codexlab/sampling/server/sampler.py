"""Samples from a server. By default each is a request, so that it has its own seed and can be retried alone."""

import collections
import contextlib
import dataclasses
import itertools
import math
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
from codexlab.sampling.server.client import Client, StatusError
from codexlab.sampling.server.replies import Reply, Token
from codexlab.tokenizer.codec import UNMISTAKABLE_SEPARATOR, Codec

_MAX_STOPS = 4  # OpenAI's limit; further stops are applied to the reply
_MAX_BIASED_TOKENS = 1024  # vLLM's limit
_QUEUED_PER_THREAD = 8
_OLLAMA_PROMPT_TOKENS = 4096  # Ollama sets memory aside for the whole context that is asked for
# llama.cpp and Ollama run a few at once, and the rest would time out in their queue.
_SAMPLES_IN_FLIGHT = {"vllm": 512, "sglang": 512, "llamacpp": 64, "ollama": 64, None: 256}
_TOO_LONG = re.compile(r"context (length|size|window)|max(imum)?.model.len|too long", re.IGNORECASE)
_STATED_CONTEXT = re.compile(r"context length (?:is|of) (\d{1,12})")


@dataclasses.dataclass(frozen=True)
class ServerInfo:
    """What probing has found out about a server."""

    kind: str | None  # such as "vllm"
    fields: Row  # that every request carries
    codec: Codec | None  # set if the server takes token ids
    context_length: int | None
    scales_logprobs: bool  # its log-probabilities are taken after the temperature


@dataclasses.dataclass(frozen=True)
class _HealedPrompt:
    """A prompt with the tokens that token healing has drawn for its end, and how many samples drew those."""

    prompt: list[int] | str
    samples: int
    tokens: tuple[Token, ...] = ()
    overshoot: str = ""  # what the last of those tokens adds beyond the prompt's text


class ServerSampler:
    def __init__(self, server: ServerInfo, config: SamplingConfig) -> None:
        (self._temperature,) = temperatures(config)
        self._client = Client(config)
        if server.kind == "ollama":
            context = min(config.new_tokens + _OLLAMA_PROMPT_TOKENS, server.context_length or sys.maxsize)
            self._client.use_ollama_api(context)
        self._server = server
        self._codec = server.codec
        self._config = config
        self._fields = {**server.fields, "temperature": self._temperature, "top_p": config.top_p}

    def complete(self, requests: Sequence[Request], on_finish: Callable[[int], None]) -> Iterator[list[Completion]]:
        threads = self._count_threads(requests)
        # Unlike an executor's, these threads are daemons, so Ctrl-C does not wait for the requests in flight.
        with ThreadPool(threads) as pool, contextlib.closing(self._client):
            # Taking from `submissions` submits a batch. One is submitted for each that is collected.
            submissions = self._submit_batches(pool, requests)
            pending = collections.deque(itertools.islice(submissions, threads * _QUEUED_PER_THREAD))
            for request in requests:
                completions = []
                for _ in self._batches(request):
                    pending.extend(itertools.islice(submissions, 1))
                    batch = pending.popleft().get()
                    completions += batch
                    on_finish(len(batch))
                yield completions

    def _count_threads(self, requests: Sequence[Request]) -> int:
        concurrency = self._config.concurrency
        if concurrency is None:
            concurrency = math.ceil(_SAMPLES_IN_FLIGHT[self._server.kind] / self._config.samples_per_request)
        batches = sum(len(self._batches(request)) for request in requests)
        return max(1, min(concurrency, batches))

    def _batches(self, request: Request) -> list[range]:
        """Split a request's sample numbers into those that are asked for together."""
        size = self._config.samples_per_request
        if self._temperature == 0:  # greedy samples are all the same
            size = max(1, len(request.numbers))
        return [request.numbers[start : start + size] for start in range(0, len(request.numbers), size)]

    def _submit_batches(
        self, pool: ThreadPool, requests: Sequence[Request]
    ) -> "Iterator[AsyncResult[list[Completion]]]":
        for request in requests:
            require(self._codec or request.suffix is None, "A gap goes to a server as token ids. Pass --tokenizer.")
            prompt = request.prompt(self._codec) if self._codec else None
            for numbers in self._batches(request):
                yield pool.apply_async(self._sample_batch, (request, prompt, numbers))

    def _sample_batch(self, request: Request, prompt: Prompt | None, numbers: range) -> list[Completion]:
        """Draw the samples with these numbers. Without `prompt`, the request's text is sent as it is."""
        generator = request.generator(self._config.seed, numbers.start)
        count = 1 if self._temperature == 0 else len(numbers)
        completions = []
        try:
            if prompt:
                healed_prompts = self._heal_tokens(list(prompt.ids), prompt.healing, count, generator)
            else:
                healed_prompts = [_HealedPrompt(request.text, count)]
            for healed in healed_prompts:
                for reply in self._continue_prompt(healed, request.stops, generator):
                    completions.append(_to_completion(healed.overshoot, list(healed.tokens), reply, request.stops))
        except StatusError as refusal:
            if _is_too_long(refusal):
                return [PROMPT_TOO_LONG] * len(numbers)
            raise

        if self._server.scales_logprobs and self._temperature not in (0, 1):
            completions = [_without_logprobs(completion) for completion in completions]
        generator.shuffle(completions)  # or the first few would all start with the same tokens
        return completions * (len(numbers) // count)

    def _heal_tokens(
        self, ids: list[int], unhealed: bytes, count: int, generator: random.Random, drawn: tuple[Token, ...] = ()
    ) -> list[_HealedPrompt]:
        """Draw the tokens that rewrite `unhealed`, the text that was taken off the prompt's end, for `count` samples.

        Each token takes a request, in which a logit bias allows only the tokens that fit that text.
        """
        assert self._codec
        if not unhealed:
            return [_HealedPrompt(ids, count, drawn)]
        allowed = {self._codec.token_bytes[token]: token for token in self._codec.tokens_compatible_with(unhealed)}
        # Where the limit bites, the text to heal is a letter or two, and low ids are the commonest tokens.
        bias = {str(token): 100 for token in sorted(allowed.values())[:_MAX_BIASED_TOKENS]}

        replies_by_piece: dict[bytes, list[Reply]] = {}
        for reply in self._request_replies({"prompt": ids, "max_tokens": 1, "logit_bias": bias}, count, generator):
            piece = reply.text.encode(errors="replace")
            if piece not in allowed:  # part of a character, which JSON cannot carry
                piece = max(filter(unhealed.startswith, allowed), key=len)
            replies_by_piece.setdefault(piece, []).append(reply)

        healed_prompts = []
        for piece, replies in replies_by_piece.items():
            longer_ids = [*ids, allowed[piece]]
            tokens = (*drawn, Token(replies[0].text, replies[0].first_logprob))
            if len(piece) < len(unhealed):
                healed_prompts += self._heal_tokens(longer_ids, unhealed[len(piece) :], len(replies), generator, tokens)
            else:
                overshoot = piece[len(unhealed) :].decode(errors="replace")
                healed_prompts.append(_HealedPrompt(longer_ids, len(replies), tokens, overshoot))
        return healed_prompts

    def _continue_prompt(self, healed: _HealedPrompt, stops: Sequence[str], generator: random.Random) -> list[Reply]:
        budget = self._config.new_tokens - len(healed.tokens)
        if budget <= 0:
            return [Reply(text="", tokens=[], num_tokens=0, finish_reason="length", stop=None)] * healed.samples
        body = prompt_field(healed.prompt, bool(self._config.chat))
        if stops:
            body["stop"] = list(stops[:_MAX_STOPS])

        # vLLM and SGLang refuse a budget that the context cannot hold. Smaller budgets are then tried in turn.
        budgets: list[int | None] = [budget]
        while True:
            max_tokens = budgets.pop(0)
            try:
                return self._request_replies({**body, "max_tokens": max_tokens}, healed.samples, generator)
            except StatusError as refusal:
                if not _is_too_long(refusal):
                    raise
                if max_tokens == budget:
                    budgets = self._smaller_budgets(body, budget, refusal)
                if not budgets:
                    raise

    def _smaller_budgets(self, body: Row, budget: int, refusal: StatusError) -> list[int | None]:
        """Return the values of max_tokens that may fit in what the prompt leaves of the context."""
        stated = _STATED_CONTEXT.search(str(refusal))
        context_length = int(stated[1]) if stated else self._server.context_length
        if isinstance(body.get("prompt"), list):
            prompt_tokens = len(body["prompt"])
        else:  # only the server can count the tokens of a text
            prompt_tokens = self._client.complete({**self._fields, **body, "max_tokens": 1})[0].prompt_tokens
        if not context_length or not prompt_tokens:
            return [None]  # to vLLM this means all that is left. SGLang refuses it, but states its context length
        room = context_length - prompt_tokens
        candidates = (room, room - 1)  # some versions of SGLang keep the last position free
        return [tokens for tokens in candidates if 0 < tokens < budget]

    def _request_replies(self, body: Row, count: int, generator: random.Random) -> list[Reply]:
        replies: list[Reply] = []
        while len(replies) < count:  # a server may ignore n
            missing = count - len(replies)
            seed = generator.getrandbits(31)
            request = {**self._fields, **body}
            if missing > 1:
                request["n"] = missing
            # vLLM derives a seed for each choice. SGLang would give all choices one seed, and so the same text.
            if missing == 1 or self._server.kind == "vllm":
                request["seed"] = seed
            replies += self._client.complete(request)[:missing]
        return replies


def prompt_field(prompt: list[int] | str, is_chat: bool) -> Row:
    if is_chat:
        return {"messages": [{"role": "user", "content": prompt}]}
    return {"prompt": prompt}


def _is_too_long(refusal: StatusError) -> bool:
    return refusal.status in (400, 413, 422) and bool(_TOO_LONG.search(str(refusal)))


def _without_logprobs(completion: Completion) -> Completion:
    return dataclasses.replace(completion, sum_logprob=None, mean_logprob=None)


def _to_completion(overshoot: str, healing_tokens: list[Token], reply: Reply, stops: Sequence[str]) -> Completion:
    """Cut the reply at the first stop, which the server may have missed or not known, and count no token after it."""
    text = overshoot + reply.text
    separator = UNMISTAKABLE_SEPARATOR.search(text)  # sent as text where it is not marked as special
    if separator:
        stops = [*stops, separator[0]]
    end = min((text.index(stop) for stop in stops if stop in text), default=None)

    tokens = reply.tokens
    reason: FinishReason = "stop"
    if end is not None:
        tokens = _tokens_through_stop(overshoot, tokens, stops)
        if separator and end == separator.start():
            reason = "eos"
    elif reply.finish_reason == "length":
        reason = "length"
    elif reply.stop is None:
        reason = "eos"

    reply_tokens = len(tokens) if reply.tokens else reply.num_tokens
    num_tokens = len(healing_tokens) + reply_tokens
    logprobs = [token.logprob for token in healing_tokens + tokens if token.logprob is not None]
    if not logprobs or len(logprobs) < num_tokens:
        return Completion(text[:end], num_tokens, None, None, reason)
    return Completion(text[:end], num_tokens, sum(logprobs), sum(logprobs) / num_tokens, reason)


def _tokens_through_stop(text: str, tokens: list[Token], stops: Sequence[str]) -> list[Token]:
    """Return the tokens up to and including the one that completes a stop, when they are written after `text`."""
    for count, token in enumerate(tokens):
        if any(stop in text for stop in stops):
            return tokens[:count]
        text += token.text
    return tokens
