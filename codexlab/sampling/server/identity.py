"""Tells whether a server still has the weights that a folder's samples came from.

A name proves nothing, so a served model is also known by its likeliest next token after a few prompts, and by that
token's log-probability.
"""

import dataclasses
import json
import statistics
from typing import Self

from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.sampling.server.client import Client
from codexlab.sampling.server.sampler import prompt_field

_PROMPTS = ("import", "def main(", "class", "# This module", "    for i in", "x = [")
# Bounds on the mean difference of the log-probabilities. Batching and caching move one by less than the first.
_ROUNDING_TOLERANCE = 0.05
_EXACT_TOLERANCE = 1e-4


@dataclasses.dataclass(frozen=True)
class Identity:
    listing: str  # a digest of what the server says of the model
    address: str  # a digest of the server's URL
    tokens: list[str]  # a digest of the likeliest token after each prompt
    logprobs: list[float | None]

    @classmethod
    def probe(cls, client: Client, fields: Row, is_chat: bool, listing: str) -> Self:
        greedy = {**fields, "max_tokens": 1, "temperature": 0}
        tokens = []
        logprobs = []
        for prompt in _PROMPTS:
            reply = client.complete({**greedy, **prompt_field(prompt, is_chat)})[0]
            tokens.append(digest(reply.text)[:8])
            logprobs.append(reply.first_logprob)
        return cls(listing, digest(client.url), tokens, logprobs)

    def fingerprint(self) -> str:
        return json.dumps(dataclasses.astuple(self))

    def is_same(self, fingerprint: str, exactly: bool) -> bool:
        try:
            other = Identity(*json.loads(fingerprint))
        except (ValueError, TypeError):
            return False
        if self.listing != other.listing:
            return False

        changed_tokens = sum(ours != theirs for ours, theirs in zip(self.tokens, other.tokens, strict=False))
        distinct_logprobs = set()
        differences = []
        for ours, theirs in zip(self.logprobs, other.logprobs, strict=False):
            if ours is not None and theirs is not None:
                distinct_logprobs.add(ours)
                differences.append(abs(ours - theirs))

        # Log-probabilities that are missing or constant tell nothing, so then all else must agree.
        if len(distinct_logprobs) < len(_PROMPTS) // 2:
            return self.address == other.address and changed_tokens == 0 and not any(differences)
        mean_difference = statistics.fmean(differences)
        if exactly:
            return mean_difference <= _EXACT_TOLERANCE
        return mean_difference <= _ROUNDING_TOLERANCE and changed_tokens <= 1  # one token may be a tie
