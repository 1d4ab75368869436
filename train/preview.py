"""One held-out example, which a run ends by showing as the model wrote it before and after."""

import dataclasses

from codexlab.io.jsonl import Row
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.prompts import Example, Prompt
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.tokenizer.codec import Codec
from codexlab.train.plan import Plan

_CANDIDATES = 16
_CODE_PROMPT_TOKENS = 160
_CODE_TARGET_TOKENS = 32
_MOST_NEW_TOKENS = 96
_SPARE_TOKENS = 16  # beyond the reference's, to show whether the model stops
_LARGEST_TO_GATHER = 3e9  # parameters; sampling takes the whole model on each device, which ZeRO-3 is chosen to avoid


@dataclasses.dataclass(frozen=True)
class _TokenRequest(Request):
    """Its prompt is the very ids that training masked."""

    ids: tuple[int, ...] = ()

    def prompt(self, codec: Codec) -> Prompt:
        return Prompt(self.ids, b"")


@dataclasses.dataclass(frozen=True)
class Preview:
    request: Request
    reference: str
    sampling: SamplingConfig

    def as_row(self, before: str, after: str) -> Row:
        return {"prompt": self.request.text, "reference": self.reference, "before": before, "after": after}


def choose_preview(plan: Plan, shards_weights: bool) -> Preview | None:
    """A model with random weights gets none, since what it writes before is noise."""
    heldout = plan.data[0].heldout
    is_too_large = shards_weights and plan.start.shape.parameters > _LARGEST_TO_GATHER
    if plan.lineage.is_untrained or is_too_large or not heldout.size:
        return None
    if isinstance(plan.sources[0], PackedTokens):
        prompt, reference = _split_window(heldout.example(heldout.size // 2))
        new_tokens = len(reference)
    else:
        candidates = map(heldout.example, heldout.spread(_CANDIDATES))
        prompt, reference, *_ = min(candidates, key=lambda example: example.tokens_read).parts()
        new_tokens = min(len(reference) + _SPARE_TOKENS, _MOST_NEW_TOKENS)
    codec = plan.start.codec
    request = _TokenRequest("preview", codec.spell(prompt), (), range(1), ids=prompt)
    sampling = SamplingConfig(n=1, temperature=0, max_new_tokens=new_tokens, chat=plan.start.is_chat)
    return Preview(request, codec.decode_bytes(reference[:new_tokens]).decode(errors="replace"), sampling)


def _split_window(window: Example) -> tuple[tuple[int, ...], tuple[int, ...]]:
    ids = window.context + window.target
    cut = min(_CODE_PROMPT_TOKENS, len(ids) // 2)
    return ids[:cut], ids[cut : cut + _CODE_TARGET_TOKENS]
