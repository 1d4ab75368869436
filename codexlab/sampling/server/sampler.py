"""Samples from a server, one request each, so that each has its own seed and can be retried alone."""

import collections
import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.problems.prompts import Prompt
from codexlab.problems.sample import PROMPT_TOO_LONG, Completion, FinishReason
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.request import Request
from codexlab.sampling.server.client import Client, Refused
from codexlab.sampling.server.replies import Reply, Token, read_reply
from codexlab.tokenizer.codec import Codec

_MOST_STOPS = 4  # OpenAI's limit; the others are found here
_MOST_BIASED_TOKENS = 1024  # vLLM's limit
_QUEUED_FOR_EACH_THREAD = 8
_TOO_LONG = re.compile(r"context (length|size|window)|max(imum)?.model.len|too long", re.IGNORECASE)


class ServerSampler:
    def __init__(self, client: Client, fields: Row, codec: Codec | None, config: SamplingConfig) -> None:
        (self._temperature,) = temperatures(config)
        self._client = client
        self._codec = codec
        self._config = config
        self._fields = {**fields, "temperature": self._temperature, "top_p": config.top_p}

    def complete(self, requests: Sequence[Request], on_finish: Callable[[int], None]) -> Iterator[list[Completion]]:
        threads = ThreadPoolExecutor(self._config.concurrency)
        upcoming = (future for request in requests for future in self._submit(threads, request))
        try:
            queued = collections.deque(itertools.islice(upcoming, self._config.concurrency * _QUEUED_FOR_EACH_THREAD))
            for request in requests:
                completions = []
                for _ in request.numbers:
                    queued.extend(itertools.islice(upcoming, 1))
                    completions.append(queued.popleft().result())
                    on_finish(1)
                yield completions
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _submit(self, threads: ThreadPoolExecutor, request: Request) -> Iterator[Future[Completion]]:
        require(self._codec or request.suffix is None, "A gap goes to a server as token ids. Pass --tokenizer.")
        prompt = request.prompt(self._codec) if self._codec else None
        future = None
        for number in request.numbers:
            if future is None or self._temperature:  # greedy samples are all the same
                future = threads.submit(self._sample, request, prompt, request.generator(self._config.seed, number))
            yield future

    def _sample(self, request: Request, prompt: Prompt | None, generator: random.Random) -> Completion:
        try:
            ids, opening = self._heal_tokens(prompt, generator) if prompt else (None, [])
            budget = self._config.max_new_tokens - len(opening)
            reply = Reply("", [], 0, "length", None)
            if budget > 0:
                reply = self._continue(ids or request.text, budget, request.stops, generator)
        except Refused as refusal:
            if _is_too_long(refusal):
                return PROMPT_TOO_LONG
            raise
        return _completion(self._overshoot(prompt, ids), opening, reply, request.stops)

    def _heal_tokens(self, prompt: Prompt, generator: random.Random) -> tuple[list[int], list[Token]]:
        """Token healing: draw the tokens that redo the prompt's end, one request each, held to that text by a bias."""
        assert self._codec
        ids = list(prompt.ids)
        unhealed = prompt.healing
        drawn = list[Token]()
        while unhealed:
            allowed = {self._codec.token_bytes[token]: token for token in self._codec.tokens_compatible_with(unhealed)}
            # Where the limit bites, the text to heal is a letter or two, and low ids are the commonest tokens.
            bias = {str(token): 100 for token in sorted(allowed.values())[:_MOST_BIASED_TOKENS]}
            reply = self._ask({"prompt": ids, "max_tokens": 1, "logit_bias": bias}, generator)
            piece = reply.text.encode(errors="replace")
            if piece not in allowed:  # part of a character, which JSON cannot carry
                piece = max((each for each in allowed if unhealed.startswith(each)), key=len)
            drawn.append(Token(reply.text, reply.tokens[0].logprob if reply.tokens else None))
            ids = [*ids, allowed[piece]]
            unhealed = unhealed[len(piece) :]
        return ids, drawn

    def _overshoot(self, prompt: Prompt | None, ids: list[int] | None) -> str:
        """What the last of those tokens adds beyond the prompt."""
        if not (self._codec and prompt and ids):
            return ""
        return self._codec.decode_bytes(ids[len(prompt.ids) :])[len(prompt.healing) :].decode(errors="replace")

    def _continue(self, prompt: list[int] | str, budget: int, stops: Sequence[str], generator: random.Random) -> Reply:
        body = prompt_field(prompt, self._config.chat) | ({"stop": list(stops[:_MOST_STOPS])} if stops else {})
        try:
            return self._ask({**body, "max_tokens": budget}, generator)
        except Refused as refusal:
            if not _is_too_long(refusal):
                raise
        # vLLM refuses a budget that the context cannot hold, and takes null for what is left of it.
        return self._ask({**body, "max_tokens": None}, generator)

    def _ask(self, body: Row, generator: random.Random) -> Reply:
        return read_reply(self._client.complete({**self._fields, **body, "seed": generator.getrandbits(31)}))


def prompt_field(prompt: list[int] | str, is_chat: bool) -> Row:
    return {"messages": [{"role": "user", "content": prompt}]} if is_chat else {"prompt": prompt}


def _is_too_long(refusal: Refused) -> bool:
    return refusal.status in (400, 413, 422) and bool(_TOO_LONG.search(str(refusal)))


def _completion(start: str, opening: list[Token], reply: Reply, stops: Sequence[str]) -> Completion:
    """Cut at the first stop, which the server may have missed or not known, and count no token after it."""
    text = start + reply.text
    tokens = reply.tokens
    end = min((text.index(stop) for stop in stops if stop in text), default=None)
    reason: FinishReason = "stop"
    if end is None and reply.finish_reason == "length":
        reason = "length"
    elif end is None and reply.stop is None:
        reason = "eos"
    if end is not None:
        written = itertools.accumulate((token.text for token in tokens), initial=start)
        tokens = tokens[: next((n for n, each in enumerate(written) if any(stop in each for stop in stops)), None)]
    count = len(opening) + (len(tokens) if reply.tokens else reply.count)
    logprobs = [token.logprob for token in opening + tokens if token.logprob is not None]
    if len(logprobs) < max(count, 1):
        return Completion(text[:end], count, None, None, reason)
    return Completion(text[:end], count, sum(logprobs), sum(logprobs) / count, reason)
