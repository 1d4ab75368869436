"""From a batch's logits to its samples' next tokens: token healing, the nucleus, and the log-probabilities."""

import math
import random
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from codexlab.io.errors import require
from codexlab.models.kernels.softmax_sums import log_normalisers
from codexlab.models.kernels.transfer import to_device
from codexlab.sampling.nucleus import draw
from codexlab.tokenizer.codec import Codec

Draw = tuple[int, float]  # a token and its log-probability


class Drawer(NamedTuple):
    """Log-probabilities are the model's own: from before token healing, the temperature and the nucleus.

    With `is_policy` they are at the temperature, since a policy that is being trained is the model at its temperature.
    """

    codec: Codec
    temperature: float
    top_p: float
    is_policy: bool

    def draw(
        self, logits: torch.Tensor, generators: Sequence[Collection[random.Random]], unhealed: dict[int, bytes]
    ) -> Iterator[Draw]:
        """Draw a token with each of each row's generators, in that order. The logits may be overwritten.

        `unhealed` holds, by row, what is still to be rewritten of the text that token healing took off the prompt.
        """
        logits = logits.float()
        temperature = self.temperature
        if self.is_policy and temperature != 1:
            logits = logits / temperature
            temperature = 1
        normalisers = log_normalisers(logits)
        logits = logits[:, : len(self.codec.token_bytes)]  # the model's vocabulary may be padded
        if unhealed:
            self._allow_only_what_fits(logits, unhealed)

        rows: list[int] = []  # each sample's
        all_generators: list[random.Random] = []
        for row, row_generators in enumerate(generators):
            for generator in row_generators:
                rows.append(row)
                all_generators.append(generator)
        tokens = draw(logits, rows, all_generators, temperature, self.top_p)
        device_rows = to_device(rows, logits.device)
        logprobs = logits[device_rows, tokens] - normalisers[device_rows]

        host_tokens, host_logprobs = torch.stack([tokens.double(), logprobs.double()]).tolist()  # in one copy
        is_finite = math.isfinite(sum(host_logprobs))
        require(is_finite, "The model's output is not finite. Check its weights and --precision.")
        return zip(map(int, host_tokens), host_logprobs, strict=True)

    def _allow_only_what_fits(self, logits: torch.Tensor, unhealed: dict[int, bytes]) -> None:
        allowed = [self.codec.tokens_compatible_with(text) for text in unhealed.values()]
        host_rows = np.repeat(list(unhealed), [len(tokens) for tokens in allowed])
        rows, tokens = to_device([host_rows, np.concatenate(allowed)], logits.device)
        allowed_logits = logits[rows, tokens]
        logits.index_fill_(0, to_device(list(unhealed), logits.device), -torch.inf)
        logits[rows, tokens] = allowed_logits
