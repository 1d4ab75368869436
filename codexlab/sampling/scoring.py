"""How likely a model finds given texts."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from codexlab.io.files import StrPath
from codexlab.models.loading import accepts, context_limit
from codexlab.models.settings import Precision
from codexlab.problems.prompts import Example, encode_example
from codexlab.sampling.sampler import load_for_inference
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

_TOKENS_AT_ONCE = {"cpu": 512, "cuda": 8192}


class Scorer:
    def __init__(self, model: Any, codec: Codec) -> None:
        self._model = model
        self._codec = codec

    @classmethod
    def load(cls, name: StrPath, precision: Precision) -> "Scorer":
        return cls(load_for_inference(name, precision), Codec(load_tokenizer(name)))

    @torch.inference_mode()
    def mean_logprobs(self, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        """Of each target after its context, over the tokens that training would take; None if the pair is too long."""
        limit = context_limit(self._model) or sys.maxsize
        examples = [encode_example(self._codec, *pair) for pair in pairs]
        fitting = {each for each in examples if each.tokens_read <= limit}
        scores: dict[Example, float] = {}
        for batch in self._batches(sorted(fitting, key=lambda each: (each.tokens_read, each.context))):
            scores.update(zip(batch, self._score(batch), strict=True))
        return [scores.get(each) for each in examples]

    def _batches(self, by_length: Sequence[Example]) -> Iterator[list[Example]]:
        batch: list[Example] = []
        for example in by_length:
            if batch and (len(batch) + 1) * example.tokens_read > _TOKENS_AT_ONCE[self._model.device.type]:
                yield batch
                batch = []
            batch.append(example)
        yield from filter(None, [batch])

    def _score(self, batch: Sequence[Example]) -> Iterator[float]:
        # Padding on the right needs no mask, since no token looks ahead.
        columns = itertools.zip_longest(*((each.context + each.target)[:-1] for each in batch), fillvalue=0)
        ids = torch.tensor(list(columns), device=self._model.device).T.contiguous()
        kept = ids.shape[1] + 1 - min(len(each.context) for each in batch)
        options = {"logits_to_keep": kept} if accepts(self._model, "logits_to_keep") else {}
        for example, logits in zip(batch, self._model(input_ids=ids, use_cache=False, **options).logits, strict=True):
            start = len(example.context) - 1 - (ids.shape[1] - len(logits))
            target = torch.tensor(example.target, device=ids.device)
            yield -float(torch.nn.functional.cross_entropy(logits[start : start + len(target)].float(), target))
