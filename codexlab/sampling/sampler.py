"""Samples from a local model: loads it, chooses a decoder, and sizes the batch to fit in memory."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from codexlab.distributed.devices import usable_gpus
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.models.kernels.patches import fuse_for_sampling, fuse_gelus, keep_freed_memory, use_fp32_logits
from codexlab.models.loading import context_limit, end_tokens, load_model, resolve_precision
from codexlab.models.settings import SamplingPrecision
from codexlab.problems.sample import Completion
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.decoder import Decoder, PlainDecoder
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.request import Request, Rollout
from codexlab.sampling.scheduler import Scheduler, SchedulerLimits
from codexlab.sampling.shared_prefix import SharedPrefixDecoder
from codexlab.sampling.trials import find_fast_path
from codexlab.tokenizer.chat import ChatTemplate, set_template_defaults
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import find_sentinels
from codexlab.tokenizer.loading import load_tokenizer

_CPU_MEMORY_BYTES = 4 * 2**30
# Shares of the memory for sampling.
_PROMPT_SHARE = 0.2  # for the prompts' KV cache
_DECODE_SHARE = 0.8  # for logits and the generated tokens' KV cache
_MAX_LOGITS_SHARE = 0.3

_MAX_ROWS = {"cpu": 200, "cuda": 2048}  # larger batches multiply hardly faster
_BYTES_PER_LOGIT = {"cpu": 16, "cuda": 24}  # a CUDA graph keeps two more copies
# On a GPU, half of such a batch still keeps the matmuls busy. A CPU has nothing to do at the same time.
_FEWEST_ROWS_TO_HALVE = {"cpu": math.inf, "cuda": 1024}
_MAX_ROWS_PER_PROMPT = 100  # so that a larger n takes more time, not more memory
_SAMPLES_PER_ROW = 8  # enough to fill the batch at low temperature, where most samples share a sequence


def load_for_inference(name: StrPath, precision: SamplingPrecision) -> Any:
    gpus = usable_gpus()
    uses_int8 = precision == "int8"
    require(not (uses_int8 and gpus), "precision int8 is for a CPU. On a GPU, leave it out.")
    dtype = "bfloat16" if resolve_precision(precision) == "bf16" else "float32"
    model = load_model(name, dtype)
    fuse_gelus(model)
    if gpus:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % gpus)
        model.to("cuda")
    else:
        keep_freed_memory()
    fuse_for_sampling(model, uses_int8)
    use_fp32_logits(model)
    return model.eval()


class Sampler:
    def __init__(self, model: Any, codec: Codec, config: SamplingConfig, context_length: int | None = None) -> None:
        """`context_length` bounds a prompt and its sample together. By default it is the model's limit."""
        require(
            len(codec.token_bytes) <= len(model.get_input_embeddings().weight),
            f"The tokenizer of '{model.name_or_path}' has more tokens than the model has embeddings. "
            "Train the model with it first.",
        )
        self._model = model.eval()
        self.codec = codec
        self._config = config
        self._context_length = context_length or context_limit(model) or sys.maxsize

    @classmethod
    def load(cls, name: StrPath, config: SamplingConfig) -> "Sampler":
        codec = Codec(load_tokenizer(name))
        set_template_defaults(codec, config.chat_template_kwargs)
        return cls(load_for_inference(name, config.precision), codec, config)

    def with_config(self, config: SamplingConfig) -> "Sampler":
        """Return a sampler of the same loaded model. The precision and the template's arguments stay as they were."""
        return Sampler(self._model, self.codec, config, self._context_length)

    @torch.inference_mode()
    def complete(
        self, requests: Sequence[Request], on_finish: Callable[[int], None] = lambda finished: None
    ) -> Iterator[list[Completion]]:
        yield from self._make_scheduler(requests).run(requests, on_finish)

    @torch.inference_mode()
    def roll_out(self, requests: Sequence[Request]) -> Iterator[Rollout]:
        yield from self._make_scheduler(requests).roll_out(requests)

    @torch.inference_mode()
    def stream(self, request: Request) -> Iterator[str]:
        for piece in self._make_scheduler([request]).stream(request):
            if piece:
                yield piece

    def _make_scheduler(self, requests: Sequence[Request]) -> Scheduler:
        model = self._model
        new_tokens = self._config.new_tokens
        context_length = self._context_length
        longest_prompt = max((len(request.prompt(self.codec).ids) for request in requests), default=0)
        longest_sequence = min(context_length, longest_prompt + new_tokens)

        kv_bytes = self._kv_bytes_per_token()
        memory = self._memory_bytes()
        logit_bytes = _BYTES_PER_LOGIT[model.device.type] * len(self.codec.token_bytes)  # for one row
        useful_rows = sum(min(len(request.numbers), _MAX_ROWS_PER_PROMPT) for request in requests)
        max_rows = min(_MAX_ROWS[model.device.type], useful_rows)

        decoder: Decoder
        fast_path = find_fast_path(model, longest_sequence)
        if fast_path:
            rows_that_fit = int(_MAX_LOGITS_SHARE * memory / logit_bytes)
            rows = max(1, min(rows_that_fit, max_rows))
            samples = rows * _SAMPLES_PER_ROW  # only this decoder can keep a fork waiting for a row
            slots = int((_DECODE_SHARE * memory - rows * logit_bytes) / kv_bytes)
            cache = KVCache(slots, min(new_tokens, context_length))
            decoder = SharedPrefixDecoder(model, rows, cache, fast_path.uses_triton, fast_path.packs_prompts)
            fewest_to_halve = _FEWEST_ROWS_TO_HALVE[model.device.type]
        else:
            # Each row holds its whole sequence, prompt included, and holds it twice while the rows are reordered.
            row_bytes = 2 * longest_sequence * kv_bytes + logit_bytes
            rows_that_fit = int(_DECODE_SHARE * memory / row_bytes)
            rows = max(1, min(rows_that_fit, max_rows))
            samples = rows
            decoder = PlainDecoder(model)
            fewest_to_halve = math.inf

        limits = SchedulerLimits(
            max_sequences=rows,
            max_samples=samples,
            max_prompt_tokens=int(_PROMPT_SHARE * memory / kv_bytes),
            context_length=context_length,
            fewest_to_halve=fewest_to_halve,
        )
        return Scheduler(decoder, self.codec, self._end_ids(), self._config, limits)

    def _end_ids(self) -> set[int]:
        """Return the ids of all the tokens that end a sample."""
        is_chat = bool(self._config.chat)
        ids = {*self.codec.ending_tokens(is_chat), *end_tokens(self._model)}
        if is_chat:
            ids.add(ChatTemplate(self.codec).end_of_turn)
        if sentinels := find_sentinels(self.codec):
            ids.add(sentinels.end)
        return ids

    def _kv_bytes_per_token(self) -> int:
        config = self._model.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 1)
        head_dim = getattr(config, "head_dim", None) or config.hidden_size // heads
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        return int(2 * config.num_hidden_layers * kv_heads * head_dim * self._model.dtype.itemsize)

    def _memory_bytes(self) -> float:
        """Return how much memory sampling may take, beside the model's weights."""
        if self._config.memory_gb is not None:
            return self._config.memory_gb * 2**30
        if self._model.device.type == "cuda":
            torch.cuda.empty_cache()
            free_bytes, _ = torch.cuda.mem_get_info(self._model.device)
            return 0.6 * free_bytes
        return _CPU_MEMORY_BYTES
