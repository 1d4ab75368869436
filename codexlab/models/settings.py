"""Settings about models that can be read without importing torch."""

import dataclasses
from typing import Literal

from codexlab.io.errors import require
from codexlab.settings.checks import require_at_least, require_at_most, require_positive

Precision = Literal["auto", "fp32", "bf16"]
SamplingPrecision = Literal["auto", "fp32", "bf16", "int8"]
AttentionKernel = Literal["auto", "sdpa", "eager", "flex_attention", "flash_attention_2", "flash_attention_3"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FreshModelConfig:
    """A model with random weights.

    Attributes:
        architecture: The Hugging Face architecture.
        layers: The number of transformer blocks.
        width: The hidden size.
        heads: The number of attention heads.
        context_length: The most tokens that the model can read.
        seed: The seed of the initial weights.
    """

    architecture: Literal["gpt2", "llama"] = "gpt2"
    layers: int = 12
    width: int = 768
    heads: int = 12
    context_length: int = 2048
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "layers", "width", "heads", "context_length")
        require_at_most(self, 10**4, "layers")
        require_at_most(self, 10**6, "width")
        require_at_most(self, 10**8, "context_length")
        require_at_most(self, 2**64 - 1, "seed")
        require(self.width % (2 * self.heads) == 0, f"width ({self.width}) must be a multiple of twice the heads.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoraConfig:
    """Low-rank adapters beside frozen weights.

    Attributes:
        rank: Train LoRA adapters of this rank, and leave the model's own weights frozen.
        alpha: An adapter's output is scaled by alpha / rank. By default twice the rank.
        dropout: The dropout probability on an adapter's input.
        modules: The layers to adapt, such as [q_proj, v_proj]. By default every linear layer but the head.
        quantize: nf4 holds the frozen linear layers in 4 bits, which is QLoRA. It needs the extra `qlora`.
    """

    rank: int = 16
    alpha: float | None = None
    dropout: float = 0.0
    modules: tuple[str, ...] = ()
    quantize: Literal["nf4"] | None = None

    def __post_init__(self) -> None:
        require_at_least(self, 1, "rank")
        require_at_most(self, 10**4, "rank")
        require_positive(self, "alpha")
        require(0 <= self.dropout < 1, f"dropout must be at least 0 and below 1, not {self.dropout}.")
        require(self.quantize in (None, "nf4"), f"quantize must be nf4, not {self.quantize!r}.")

    @property
    def scaling_alpha(self) -> float:
        return self.alpha or 2 * self.rank
