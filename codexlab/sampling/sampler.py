"""From a model and prompts to completions: picks the decoder, and a batch that fits in memory."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from codexlab.distributed.devices import usable_gpus
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.models.kernels.patches import fuse_gelus, keep_freed_memory, pack_weights, unround_logits
from codexlab.models.loading import context_limit, end_tokens, load_model, resolve_precision
from codexlab.models.settings import Precision
from codexlab.problems.sample import Completion
from codexlab.sampling import shared_prefix
from codexlab.sampling.cache import Cache
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.decoder import Decoder, PlainDecoder
from codexlab.sampling.request import Request
from codexlab.sampling.scheduler import Capacity, Scheduler
from codexlab.tokenizer.chat import ChatTemplate, set_template_defaults
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import find_sentinels
from codexlab.tokenizer.loading import load_tokenizer

_CPU_MEMORY_BYTES = 4 * 2**30
_MOST_ROWS = {"cpu": 200, "cuda": 2048}  # larger batches multiply hardly faster
_BYTES_A_LOGIT = {"cpu": 16, "cuda": 48}  # a GPU sorts them
_ROWS_A_PROMPT = 100  # so that a larger n takes more time, not more memory
_SAMPLES_A_ROW = 8  # enough to fill the batch at low temperature, where most samples share their history


def load_for_inference(name: StrPath, precision: Precision) -> Any:
    gpus = usable_gpus()
    model = load_model(name, "bfloat16" if resolve_precision(precision) == "bf16" else "float32")
    fuse_gelus(model)
    if gpus:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % gpus)
        model.to("cuda")
    else:
        keep_freed_memory()
        pack_weights(model, _MOST_ROWS["cpu"])
    unround_logits(model)
    return model.eval()


class Sampler:
    def __init__(self, model: Any, codec: Codec, config: SamplingConfig) -> None:
        require(
            len(codec.token_bytes) <= len(model.get_input_embeddings().weight),
            f"The tokenizer of '{model.name_or_path}' has more tokens than the model has embeddings. "
            "Train the model with it first.",
        )
        self._model = model.eval()
        self.codec = codec
        self._config = config

    @classmethod
    def load(cls, name: StrPath, config: SamplingConfig) -> "Sampler":
        codec = Codec(load_tokenizer(name))
        set_template_defaults(codec, config.chat_template_kwargs)
        return cls(load_for_inference(name, config.precision), codec, config)

    @torch.inference_mode()
    def complete(
        self, requests: Sequence[Request], on_finish: Callable[[int], None] = lambda finished: None
    ) -> Iterator[list[Completion]]:
        yield from self._scheduler(requests).run(requests, on_finish)

    @torch.inference_mode()
    def stream(self, request: Request) -> Iterator[str]:
        yield from filter(None, self._scheduler([request]).stream(request))

    def _scheduler(self, requests: Sequence[Request]) -> Scheduler:
        model = self._model
        config = self._config
        context = context_limit(model) or sys.maxsize
        longest_prompt = max((len(request.prompt(self.codec).ids) for request in requests), default=0)
        longest = min(context, longest_prompt + config.new_tokens)
        token_bytes = self._bytes_per_token()
        memory = self._memory_bytes()
        logit_bytes = _BYTES_A_LOGIT[model.device.type] * len(self.codec.token_bytes)
        wanted = sum(min(len(request.numbers), _ROWS_A_PROMPT) for request in requests)
        most_rows = min(_MOST_ROWS[model.device.type], wanted)
        decoder: Decoder
        if shared_prefix.fits(model, longest):
            rows = max(1, min(int(0.3 * memory / logit_bytes), most_rows))
            samples = rows * _SAMPLES_A_ROW  # only this decoder can keep a fork waiting
            slots = int((0.8 * memory - rows * logit_bytes) / token_bytes)
            decoder = shared_prefix.SharedPrefixDecoder(model, rows, Cache(slots, min(config.new_tokens, context)))
        else:
            # Each row holds the prompt, and two copies while they are reordered.
            rows = samples = max(1, min(int(0.8 * memory / (2 * longest * token_bytes + logit_bytes)), most_rows))
            decoder = PlainDecoder(model)
        capacity = Capacity(rows, samples, int(0.2 * memory / token_bytes), context)
        return Scheduler(decoder, self.codec, self._end_ids(), config, capacity)

    def _end_ids(self) -> set[int]:
        ids = {*self.codec.ending_tokens(bool(self._config.chat)), *end_tokens(self._model)}
        if self._config.chat:
            ids.add(ChatTemplate(self.codec).end_of_turn)
        if sentinels := find_sentinels(self.codec):
            ids.add(sentinels.end)
        return ids

    def _bytes_per_token(self) -> int:
        config = self._model.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 1)
        features = getattr(config, "head_dim", None) or config.hidden_size // heads
        key_heads = getattr(config, "num_key_value_heads", None) or heads
        return int(2 * config.num_hidden_layers * key_heads * features * self._model.dtype.itemsize)

    def _memory_bytes(self) -> float:
        if self._config.memory_gb is not None:
            return self._config.memory_gb * 2**30
        if self._model.device.type == "cuda":
            torch.cuda.empty_cache()
            return 0.6 * torch.cuda.mem_get_info(self._model.device)[0]
        return _CPU_MEMORY_BYTES
