"""The paper's three objectives. Each is next-token prediction; they differ in what is read and what is in the loss.

    objective   prompt, masked from the loss    target
    Codex       a window's first token          the rest of the window
    Codex-S     header, signature, docstring    the body
    Codex-D     header, signature, body         the docstring

Codex can also learn to fill in the middle, from windows whose files are rearranged. The prompts' text is in
`problems/prompts.py`, which sampling and ranking share.
"""

import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from codexlab.outputs.token_shards import TokenStream
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import Example, docstring_prompt, docstring_target
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import require_sentinels

ObjectiveName = Literal["codex", "codex-s", "codex-d"]
MASKED = -100  # a label that is left out of the loss


def code_window(stream: TokenStream, index: int, length: int) -> Example:
    """Windows overlap by one token, so that every token but the first is a target once."""
    first, *rest = stream.read(index * length, length + 1).tolist()
    return Example(context=(first,), target=tuple(rest))


def fill_in_the_middle(window: Example, codec: Codec, rate: float, generator: random.Random, length: int) -> Example:
    """Each file in the window, with this probability, is cut at two characters and read as prefix, suffix, middle.

    The loss is on all three (Bavarian et al. 2022). Where the window would overflow, the suffix is cut short.
    """
    sentinels = require_sentinels(codec)
    ids: list[int] = []
    for is_text, run in itertools.groupby(window.context + window.target, lambda token: bool(codec.token_bytes[token])):
        tokens = list(run)
        if is_text and generator.random() < rate:
            text = codec.decode_bytes(tokens).decode(errors="ignore")  # a window's edge may cut a character
            start, end = sorted(generator.randint(0, len(text)) for _ in range(2))
            prefix, middle, suffix = map(codec.encode_inside, (text[:start], text[start:end], text[end:]))
            room = length + 1 - len(ids) - len(middle) - 4  # beside the sentinels
            if room >= 0:
                prefix = prefix[max(0, len(prefix) - room) :]
                tokens = [*sentinels.around(prefix, suffix[: room - len(prefix)]), *middle, sentinels.end]
        elif not is_text and ids[-1:] == tokens[:1]:  # the middle's end has already ended the file
            del tokens[0]
        ids += tokens
    return Example(tuple(ids[:1]), tuple(ids[1 : length + 1]))


def docstring_then_body(problem: Problem) -> tuple[str, str] | None:
    return problem.prompt, problem.canonical_solution


def body_then_docstring(problem: Problem) -> tuple[str, str] | None:
    """The reversed order: the docstring moves behind the body, so that the model can write it from the code."""
    if not problem.docstring:
        return None
    body = problem.canonical_solution
    return docstring_prompt(problem.signature, body), docstring_target(problem.docstring, body)


@dataclasses.dataclass(frozen=True)
class Objective:
    title: str
    purpose: str
    targets: str  # what its held-out loss is measured on
    # A problem's prompt and target, if it has them. Without this function, the data is a corpus's windows.
    prompt_and_target: Callable[[Problem], tuple[str, str] | None] | None = None

    @property
    def is_supervised(self) -> bool:
        """Such a run starts from a Codex, at a tenth of its learning rate, and stops when the held-out loss does."""
        return self.prompt_and_target is not None


OBJECTIVES: dict[ObjectiveName, Objective] = {
    "codex": Objective("Codex", "it continues Python source code.", "files"),
    "codex-s": Objective(
        "Codex-S", "given a function's signature and docstring, it writes the body.", "solutions", docstring_then_body
    ),
    "codex-d": Objective(
        "Codex-D",
        "given a function's signature and body, followed by opening quotes, it writes the docstring.",
        "docstrings",
        body_then_docstring,
    ),
}


def pad_and_mask(examples: Sequence[Example]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Input ids, attention mask and labels. Shorter prompts are padded on the left, so that the targets line up.

        ids      . . p p t t t      p: prompt, t: target, .: padding
                 p p p p t t .
        labels   - - - - t t t      -: MASKED
                 - - - - t t -

    Padding is known by its place, never by its id, which may well be the end-of-text token's.
    """
    prompt_width = max(len(example.context) for example in examples)
    target_width = max(len(example.target) for example in examples)
    ids = np.zeros((len(examples), prompt_width + target_width), np.int64)
    attention_mask = np.ones_like(ids)
    labels = np.full_like(ids, MASKED)  # the prompt mask: only targets are filled in
    for row, example in enumerate(examples):
        left_padding = prompt_width - len(example.context)
        end = prompt_width + len(example.target)
        ids[row, left_padding:end] = example.context + example.target
        attention_mask[row, :left_padding] = 0  # no target looks at the padding on its right
        labels[row, prompt_width:end] = example.target
        for run in example.masked:
            labels[row, prompt_width + run.start : prompt_width + run.stop] = MASKED
    return ids, attention_mask, labels
