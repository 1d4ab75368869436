"""One held-out example, which a run ends by showing as the model completed it before and after training."""

import dataclasses

from codexlab.io.errors import first_line
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.prompts import Example, Prompt
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.tokenizer.codec import Codec
from codexlab.train.engines.engine import Engine
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.plan import Plan

_CANDIDATES = 16
_CODE_PROMPT_TOKENS = 160
_CODE_TARGET_TOKENS = 32
_MAX_NEW_TOKENS = 96
_SPARE_TOKENS = 16  # beyond the reference's length, to show whether the model stops
_MAX_PARAMETERS_TO_GATHER = 3e9  # sampling takes the whole model on each device, which ZeRO-3 is chosen to avoid


@dataclasses.dataclass(frozen=True)
class _TokenRequest(Request):
    """A request whose prompt is the very ids that training masked."""

    ids: tuple[int, ...] = ()

    def prompt(self, codec: Codec) -> Prompt:
        return Prompt(self.ids, b"")


@dataclasses.dataclass(frozen=True)
class _ChosenExample:
    request: Request
    reference: str
    sampling: SamplingConfig


class Preview:
    """Completes the example greedily. If the run has no example to show, every method gives None."""

    def __init__(self, plan: Plan, sampler: LiveSampler, shards_weights: bool) -> None:
        self._sampler = sampler
        self._example = _choose_example(plan, shards_weights)
        self.before: str | None = None  # the starting model's completion

    def record_before(self, engine: Engine) -> None:
        self.before = self.complete(engine)

    def complete(self, engine: Engine) -> str | None:
        """Return what the model writes with its present weights."""
        if self._example is None:
            return None
        try:
            (samples,) = self._sampler.complete(engine, [self._example.request], self._example.sampling)
        except Exception as error:  # a model that trains may still fail to sample, in any way
            warn(f"no example will be shown at the end, since sampling failed: {first_line(error)}")
            return None
        return samples[0].completion

    def to_row(self, after: str | None) -> Row | None:
        example = self._example
        if example is None or self.before is None or after is None:
            return None
        return {"prompt": example.request.text, "reference": example.reference, "before": self.before, "after": after}


def _choose_example(plan: Plan, shards_weights: bool) -> _ChosenExample | None:
    heldout = plan.data[0].heldout
    writes_noise_before = plan.lineage.is_untrained
    is_too_large = shards_weights and plan.start.shape.parameters > _MAX_PARAMETERS_TO_GATHER
    if writes_noise_before or is_too_large or not heldout.size:
        return None

    if isinstance(plan.sources[0], PackedTokens):
        prompt, reference = _split_window(heldout.example(heldout.size // 2))
        new_tokens = len(reference)
    else:
        candidates = map(heldout.example, heldout.evenly_spaced(_CANDIDATES))
        shortest = min(candidates, key=lambda example: example.tokens_read)
        prompt, reference, *_later_turns = shortest.parts()
        new_tokens = min(len(reference) + _SPARE_TOKENS, _MAX_NEW_TOKENS)

    codec = plan.start.codec
    return _ChosenExample(
        request=_TokenRequest("preview", codec.spell(prompt), (), range(1), ids=prompt),
        reference=codec.decode_bytes(reference[:new_tokens]).decode(errors="replace"),
        sampling=SamplingConfig(n=1, temperature=0, max_new_tokens=new_tokens, chat=plan.start.is_chat),
    )


def _split_window(window: Example) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Cut a window of code into a prompt and the tokens that follow it."""
    ids = window.context + window.target
    cut = min(_CODE_PROMPT_TOKENS, len(ids) // 2)
    return ids[:cut], ids[cut : cut + _CODE_TARGET_TOKENS]
