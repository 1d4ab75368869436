"""Scores given texts under a model, by teacher forcing."""

import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from codexlab.io.files import StrPath
from codexlab.models.loading import accepts, context_limit
from codexlab.models.settings import Precision
from codexlab.problems.prompts import Example, encode_example
from codexlab.sampling.sampler import load_for_inference
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

_TOKENS_PER_BATCH = {"cpu": 512, "cuda": 8192}


class Prediction(NamedTuple):
    """The loss and the likeliest token, at each token of an example's target."""

    losses: list[float]
    first_choices: list[int]


class Scorer:
    def __init__(self, model: Any, codec: Codec) -> None:
        self._model = model
        self.codec = codec
        self.context_limit = context_limit(model) or sys.maxsize

    @classmethod
    def load(cls, name: StrPath, precision: Precision) -> "Scorer":
        return cls(load_for_inference(name, precision), Codec(load_tokenizer(name)))

    def mean_logprobs(self, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        """Return each target's mean log-probability after its context, or None where the pair is too long.

        The mean is over the tokens that training would take the loss on.
        """
        examples = [encode_example(self.codec, context, target) for context, target in pairs]
        fitting = [example for example in examples if example.tokens_read <= self.context_limit]
        scores = {}
        for example, prediction in zip(fitting, self.predictions(fitting), strict=True):
            scores[example] = -statistics.fmean(prediction.losses)
        return [scores.get(example) for example in examples]

    @torch.inference_mode()
    def predictions(self, examples: Sequence[Example]) -> list[Prediction]:
        by_length = sorted(set(examples), key=lambda example: (example.tokens_read, example.context))
        by_example: dict[Example, Prediction] = {}
        for batch in self._batches(by_length):
            by_example.update(zip(batch, self._predict(batch), strict=True))
        return [by_example[example] for example in examples]

    def _batches(self, by_length: Sequence[Example]) -> Iterator[list[Example]]:
        batch: list[Example] = []
        for example in by_length:
            padded_tokens = (len(batch) + 1) * example.tokens_read
            if batch and padded_tokens > _TOKENS_PER_BATCH[self._model.device.type]:
                yield batch
                batch = []
            batch.append(example)
        if batch:
            yield batch

    def _predict(self, batch: Sequence[Example]) -> Iterator[Prediction]:
        # Padding on the right needs no mask, since no token looks ahead.
        inputs = [(example.context + example.target)[:-1] for example in batch]
        width = max(map(len, inputs))
        padded = [row + (0,) * (width - len(row)) for row in inputs]
        ids = torch.tensor(padded, device=self._model.device)

        # Logits are needed only from the last token of the shortest context on.
        options = {}
        if accepts(self._model, "logits_to_keep"):
            shortest_context = min(len(example.context) for example in batch)
            options["logits_to_keep"] = width + 1 - shortest_context
        batch_logits = self._model(input_ids=ids, use_cache=False, **options).logits
        skipped_positions = width - batch_logits.shape[1]

        for example, logits in zip(batch, batch_logits, strict=True):
            start = len(example.context) - 1 - skipped_positions
            target = torch.tensor(example.target, device=ids.device)
            target_logits = logits[start : start + len(target)].float()
            losses = torch.nn.functional.cross_entropy(target_logits, target, reduction="none")
            # The model's vocabulary may be padded beyond the tokenizer's.
            first_choices = target_logits[:, : len(self.codec.token_bytes)].argmax(dim=1)
            yield Prediction(losses.tolist(), first_choices.tolist())
