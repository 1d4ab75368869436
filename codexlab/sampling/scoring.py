"""How likely a model finds given texts."""

import itertools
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

_TOKENS_AT_ONCE = {"cpu": 512, "cuda": 8192}


class Prediction(NamedTuple):
    """For each token of an example's target."""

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
        """Of each target after its context, over the tokens that training would take; None if the pair is too long."""
        examples = [encode_example(self.codec, *pair) for pair in pairs]
        fitting = [each for each in examples if each.tokens_read <= self.context_limit]
        predictions = zip(fitting, self.predictions(fitting), strict=True)
        scores = {example: -statistics.fmean(prediction.losses) for example, prediction in predictions}
        return [scores.get(each) for each in examples]

    @torch.inference_mode()
    def predictions(self, examples: Sequence[Example]) -> list[Prediction]:
        found: dict[Example, Prediction] = {}
        for batch in self._batches(sorted(set(examples), key=lambda each: (each.tokens_read, each.context))):
            found.update(zip(batch, self._predict(batch), strict=True))
        return [found[example] for example in examples]

    def _batches(self, by_length: Sequence[Example]) -> Iterator[list[Example]]:
        batch: list[Example] = []
        for example in by_length:
            if batch and (len(batch) + 1) * example.tokens_read > _TOKENS_AT_ONCE[self._model.device.type]:
                yield batch
                batch = []
            batch.append(example)
        yield from filter(None, [batch])

    def _predict(self, batch: Sequence[Example]) -> Iterator[Prediction]:
        # Padding on the right needs no mask, since no token looks ahead.
        columns = itertools.zip_longest(*((each.context + each.target)[:-1] for each in batch), fillvalue=0)
        ids = torch.tensor(list(columns), device=self._model.device).T.contiguous()
        kept = ids.shape[1] + 1 - min(len(each.context) for each in batch)
        options = {"logits_to_keep": kept} if accepts(self._model, "logits_to_keep") else {}
        for example, logits in zip(batch, self._model(input_ids=ids, use_cache=False, **options).logits, strict=True):
            start = len(example.context) - 1 - (ids.shape[1] - len(logits))
            target = torch.tensor(example.target, device=ids.device)
            own = logits[start : start + len(target)].float()
            losses = torch.nn.functional.cross_entropy(own, target, reduction="none")
            first_choices = own[:, : len(self.codec.token_bytes)].argmax(dim=1)  # a padded matrix has more rows
            yield Prediction(losses.tolist(), first_choices.tolist())
