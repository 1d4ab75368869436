"""Whether a server still has the weights that a folder's samples came from.

A name proves nothing, so a served model is also known by its likeliest next token after a few texts, and by that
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

_TEXTS = ("import", "def main(", "class", "# This module", "    for i in", "x = [")
# Of the mean difference. Batches and caches move a log-probability by less.
_ROUNDING = 0.05
_EXACT = 1e-4


@dataclasses.dataclass(frozen=True)
class Identity:
    listing: str  # a digest of what the server says of the model
    address: str  # a digest of the server's URL
    tokens: list[str]
    logprobs: list[float | None]

    @classmethod
    def probed(cls, client: Client, fields: Row, is_chat: bool, listing: str) -> Self:
        greedy = {**fields, "max_tokens": 1, "temperature": 0}
        replies = [client.complete({**greedy, **prompt_field(text, is_chat)})[0] for text in _TEXTS]
        logprobs = [reply.tokens[0].logprob if reply.tokens else None for reply in replies]
        return cls(listing, digest(client.url), [digest(reply.text)[:8] for reply in replies], logprobs)

    def fingerprint(self) -> str:
        return json.dumps(dataclasses.astuple(self))

    def is_same(self, fingerprint: str, exactly: bool) -> bool:
        try:
            other = Identity(*json.loads(fingerprint))
        except (ValueError, TypeError):
            return False
        pairs = zip(self.logprobs, other.logprobs, strict=False)
        known = [(own, theirs) for own, theirs in pairs if own is not None and theirs is not None]
        other_tokens = sum(own != theirs for own, theirs in zip(self.tokens, other.tokens, strict=False))
        if self.listing != other.listing:
            return False
        if len({own for own, _ in known}) < len(_TEXTS) // 2:  # they tell nothing, so all else must agree
            return self.address == other.address and not other_tokens and all(a == b for a, b in known)
        difference = statistics.fmean(abs(own - theirs) for own, theirs in known)
        return difference <= _EXACT if exactly else difference <= _ROUNDING and other_tokens <= 1  # one may be a tie
