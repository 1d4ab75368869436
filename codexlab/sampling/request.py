"""What is asked of a sampler, local or served, and what a local one tells a trainer of each sample."""

import dataclasses
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from codexlab.problems.prompts import Prompt, encode_chat, encode_gap, encode_prompt
from codexlab.problems.sample import Completion
from codexlab.tokenizer.codec import Codec


@dataclasses.dataclass(frozen=True)
class Request:
    """A request for samples of one prompt. The name and a sample's number seed that sample's random draws."""

    name: str
    text: str
    stops: Sequence[str]
    numbers: range  # of the samples to draw
    suffix: str | None = None  # for fill-in-the-middle: the text after the gap
    is_chat: bool = False  # the text is a user's message
    reply_start: str = ""  # in a chat with a local model: the reply's first text, which the sample continues

    def prompt(self, codec: Codec) -> Prompt:
        if self.is_chat:
            return encode_chat(codec, self.text, self.reply_start)
        if self.suffix is not None:
            return encode_gap(codec, self.text, self.suffix)
        return encode_prompt(codec, self.text)

    def generator(self, seed: int, number: int) -> random.Random:
        return random.Random(f"{seed} {number} {self.name}")


@dataclasses.dataclass(frozen=True)
class Rollout:
    """A sample with the tokens that were drawn for it, the last being the one that ended it."""

    request: int  # its request's index
    number: int
    completion: Completion
    prompt_ids: tuple[int, ...]
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]  # of each token, at the sampling temperature
    forced: int  # how many of the first tokens were forced by token healing


class Completer(Protocol):
    def complete(self, requests: Sequence[Request], on_finish: Callable[[int], None]) -> Iterator[list[Completion]]:
        """Yield each request's completions, in order. `on_finish` is told how many samples have just finished."""
