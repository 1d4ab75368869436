"""The objectives. The paper's three are next-token prediction, and differ in what is read and what is in the loss.

    objective   prompt, masked from the loss    target
    Codex       a window's first token          the rest of the window
    Codex-S     header, signature, docstring    the body
    Codex-D     header, signature, body         the docstring
    RL          header, signature, docstring    the model's own bodies, weighted by their tests' verdicts: see rl/

`OBJECTIVES`, at the end of this file, holds all that sets one apart from another. Codex can also learn to fill in the
middle, from windows whose files are rearranged. The prompts' text is in `problems/prompts.py`, which sampling and
ranking share.
"""

import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from codexlab.outputs.token_shards import TokenStream
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import Example, docstring_prompt, docstring_target
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import require_sentinels

if TYPE_CHECKING:  # these import torch, which reading a config must not
    from codexlab.train.data.loader import BatchSource
    from codexlab.train.live_sampler import LiveSampler
    from codexlab.train.losses import Loss
    from codexlab.train.plan import Plan
    from codexlab.train.target_head import TargetHead

ObjectiveName = Literal["codex", "codex-s", "codex-d", "rl"]
MASKED = -100  # a label that is left out of the loss
_SENTINELS_PER_FILE = 4  # before the prefix, the suffix and the middle, and after the middle


def code_window(stream: TokenStream, index: int, length: int) -> Example:
    """Return one of Codex's examples. Windows overlap by one token, so every token but the first is a target once."""
    first, *rest = stream.read(index * length, length + 1).tolist()
    return Example(context=(first,), target=tuple(rest))


def fill_in_the_middle(
    window: Example, codec: Codec, probability: float, generator: random.Random, length: int
) -> Example:
    """Rearrange each file in the window, with this probability, to read as prefix, suffix, middle.

    The loss is on all three parts (Bavarian et al. 2022). The result has at most `length` targets.
    """
    sentinels = require_sentinels(codec)

    def is_text_token(token: int) -> bool:
        return bool(codec.token_bytes[token])  # the special tokens between files have no bytes

    ids: list[int] = []
    for is_text, run in itertools.groupby(window.context + window.target, is_text_token):
        tokens = list(run)
        if is_text and generator.random() < probability:
            # Cut the file at two random characters. The window's edge may have cut a character's bytes already.
            text = codec.decode_bytes(tokens).decode(errors="ignore")
            start, end = sorted([generator.randint(0, len(text)), generator.randint(0, len(text))])
            prefix, middle, suffix = map(codec.encode_inside, (text[:start], text[start:end], text[end:]))

            # Where the window would overflow, the suffix loses its end, and then the prefix its beginning.
            room = length + 1 - len(ids) - len(middle) - _SENTINELS_PER_FILE
            if room >= 0:
                prefix = prefix[max(0, len(prefix) - room) :]
                suffix = suffix[: room - len(prefix)]
                tokens = [*sentinels.around(prefix, suffix), *middle, sentinels.end]
        elif not is_text and ids and ids[-1] == tokens[0]:  # the middle's end token has already ended the file
            del tokens[0]
        ids += tokens
    return Example(context=tuple(ids[:1]), target=tuple(ids[1 : length + 1]))


def docstring_then_body(problem: Problem) -> tuple[str, str] | None:
    """Return Codex-S's prompt and target."""
    return problem.prompt, problem.canonical_solution


def body_then_docstring(problem: Problem) -> tuple[str, str] | None:
    """Return Codex-D's prompt and target. The docstring moves behind the body, so the model writes it from the code."""
    if not problem.docstring:
        return None
    body = problem.canonical_solution
    return docstring_prompt(problem.signature, body), docstring_target(problem.docstring, body)


def pad_and_mask(examples: Sequence[Example]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return input ids, attention mask and labels. Shorter prompts are padded on the left, so the targets line up.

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
        for span in example.masked:  # a conversation's later prompts
            labels[row, prompt_width + span.start : prompt_width + span.stop] = MASKED
    return ids, attention_mask, labels


def _dataset_batches(accelerator: Any, plan: "Plan", sampler: "LiveSampler", peak_flops: float) -> "BatchSource":
    from codexlab.train.data.loader import DatasetBatches

    return DatasetBatches(accelerator, plan, peak_flops)


def _next_token_loss(plan: "Plan", model: Any, head: "TargetHead") -> "Loss":
    from codexlab.train.losses import TargetLoss

    return TargetLoss(model, head)


def _rollout_batches(accelerator: Any, plan: "Plan", sampler: "LiveSampler", peak_flops: float) -> "BatchSource":
    from codexlab.train.rl.batches import RolloutBatches

    return RolloutBatches(accelerator, plan, sampler)


def _policy_loss(plan: "Plan", model: Any, head: "TargetHead") -> "Loss":
    from codexlab.train.rl.loss import PolicyLoss

    return PolicyLoss(model, plan.rl.temperature, head)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Objective:
    """What a model is trained to do.

    Attributes:
        title: The model's name, for its card.
        purpose: What the model does, for its card.
        targets: What the held-out loss is measured on, for the report.
        prompt_and_target: Lays a problem out as two texts, or gives None for a problem that lacks them. An objective
            without this function reads a corpus's windows.
        reads_examples: Whether users' own examples and chats can stand in for problems.
        can_chat: Whether its problems can go through a chat template.
        fine_tunes_codex: Whether the run starts from a Codex. If so, as in the paper, its learning rate is at least a
            tenth of that Codex's, and a run that has a held-out loss stops when that stops falling.
        make_batches: Builds the trainer's source of batches, from the accelerator, the plan, a sampler and the devices'
            FLOP/s.
        make_loss: Builds the trainer's loss, from the plan, the model and how to run its head.
    """

    title: str
    purpose: str
    targets: str
    prompt_and_target: Callable[[Problem], tuple[str, str] | None] | None = None
    reads_examples: bool = False
    can_chat: bool = False
    fine_tunes_codex: bool = False
    make_batches: Callable[[Any, "Plan", "LiveSampler", float], "BatchSource"] = _dataset_batches
    make_loss: Callable[["Plan", Any, "TargetHead"], "Loss"] = _next_token_loss


OBJECTIVES: dict[ObjectiveName, Objective] = {
    "codex": Objective(
        title="Codex",
        purpose="it continues Python source code.",
        targets="files",
    ),
    "codex-s": Objective(
        title="Codex-S",
        purpose="given a function's signature and docstring, it writes the body.",
        targets="solutions",
        prompt_and_target=docstring_then_body,
        reads_examples=True,
        can_chat=True,
        fine_tunes_codex=True,
    ),
    "codex-d": Objective(
        title="Codex-D",
        purpose="given a function's signature and body, followed by opening quotes, it writes the docstring.",
        targets="docstrings",
        prompt_and_target=body_then_docstring,
        fine_tunes_codex=True,
    ),
    "rl": Objective(
        title="Codex-RL",
        purpose="it writes code for a problem, and was rewarded whenever that code passed the problem's tests.",
        targets="solutions",
        prompt_and_target=docstring_then_body,  # the references only show how long a solution is
        can_chat=True,
        fine_tunes_codex=True,
        make_batches=_rollout_batches,
        make_loss=_policy_loss,
    ),
}
