"""The sentinel tokens of fill-in-the-middle (Bavarian et al. 2022), in the order prefix, suffix, middle."""

import copy
import dataclasses
from collections.abc import Sequence

from codexlab.io.errors import CodexlabError
from codexlab.tokenizer.codec import Codec

# The tokens before the prefix, the suffix and the middle; and the one after the middle, unless that is end-of-text.
_SPELLINGS = [
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # OpenAI, Qwen and CodeGemma
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite and Stable Code
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    tuple(f"<\uff5cfim\u2581{word}\uff5c>" for word in ("begin", "hole", "end")),  # DeepSeek
    ("\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>", "\u2581<EOT>"),  # Code Llama
]


@dataclasses.dataclass(frozen=True)
class Sentinels:
    prefix: int
    suffix: int
    middle: int
    end: int

    def around(self, prefix: Sequence[int], suffix: Sequence[int]) -> list[int]:
        """Return the ids that the model reads before it writes the middle."""
        return [self.prefix, *prefix, self.suffix, *suffix, self.middle]


def find_sentinels(codec: Codec) -> Sentinels | None:
    for spelling in _SPELLINGS:
        ids = [codec.tokenizer.backend_tokenizer.token_to_id(piece) for piece in spelling]
        if None in ids:
            continue
        prefix, suffix, middle = ids[:3]
        end = ids[3] if len(ids) > 3 else codec.eos
        return Sentinels(prefix, suffix, middle, end)
    return None


def require_sentinels(codec: Codec) -> Sentinels:
    if sentinels := find_sentinels(codec):
        return sentinels
    raise CodexlabError(
        f"'{codec.tokenizer.name_or_path}' cannot fill a gap: its tokenizer has no fill-in-the-middle sentinels. "
        "Train it with `codexlab train codex --fim_rate 0.5`."
    )


def with_sentinels(codec: Codec) -> Codec:
    """Return the codec if it has sentinels, or else a copy with three more tokens. Every other id stays."""
    if find_sentinels(codec):
        return codec
    tokenizer = copy.deepcopy(codec.tokenizer)
    tokenizer.add_tokens(list(_SPELLINGS[0]), special_tokens=True)
    return Codec(tokenizer)
