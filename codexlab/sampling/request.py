"""What is asked of a sampler, local or served."""

import dataclasses
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from codexlab.problems.sample import Completion


@dataclasses.dataclass(frozen=True)
class Request:
    """Samples of one prompt. The name and each sample's number seed its draws."""

    name: str
    text: str
    stops: Sequence[str]
    numbers: range

    def generator(self, seed: int, number: int) -> random.Random:
        return random.Random(f"{seed} {number} {self.name}")


class Completer(Protocol):
    def complete(self, requests: Sequence[Request], on_finish: Callable[[int], None]) -> Iterator[list[Completion]]:
        """Yield each request's completions, in order. `on_finish` is told how many samples have just finished."""
