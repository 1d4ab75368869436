"""The model that a run starts from, and the tokenizer that it will be saved with."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from codexlab.io.errors import require
from codexlab.io.progress import is_main_process, say
from codexlab.io.text import read_limited
from codexlab.models.adapters import add_lora
from codexlab.models.embeddings import grow_embeddings
from codexlab.models.loading import fresh_model, load_model, resolve_precision, weightless_model
from codexlab.outputs.token_shards import PackedTokens
from codexlab.tokenizer.chat import PLAIN_TEMPLATE
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import with_sentinels
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.config import TrainConfig
from codexlab.train.cost import Shape
from codexlab.train.examples import ExampleSet
from codexlab.train.objectives import OBJECTIVES
from codexlab.train.sources import Source

_LONGEST_TEMPLATE = 10**6


@dataclasses.dataclass(frozen=True)
class Start:
    model: Any
    adapter: Any  # peft's wrapper of the model, under LoRA
    shape: Shape
    codec: Codec
    embeddings_added: int
    is_chat: bool


def starting_point(config: TrainConfig, sources: Sequence[Source], with_weights: bool, spill: Path | None) -> Start:
    """With `spill`, a folder, the weights stay in files until ZeRO-3 takes each process's share of them."""
    own = Codec(load_tokenizer(config.model)) if config.model else None
    codec = _codec(config, own, sources)
    is_chat = config.chat or any(isinstance(each, ExampleSet) and each.has_conversations for each in sources)
    _set_chat_template(codec, config, is_chat)
    new_tokens: list[int] = []
    if config.fresh:
        with _parameters_in_files(spill) if spill else contextlib.nullcontext():
            model = fresh_model(config.fresh, codec, "cpu" if with_weights else "meta")
        model.tie_weights()
    else:
        assert config.model and own
        is_halved = config.lora and resolve_precision(config.precision) == "bf16"
        dtype = "auto" if spill else "bfloat16" if is_halved else "float32"
        model = load_model(config.model, dtype) if with_weights else weightless_model(config.model)
        new_tokens = grow_embeddings(model, own, codec, in_fp32=bool(spill))
    shape = Shape.of(model)
    adapter = add_lora(model, config.lora, new_tokens, config.seed) if config.lora else None
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    return Start(model, adapter, dataclasses.replace(shape, trained=trained), codec, len(new_tokens), is_chat)


def _codec(config: TrainConfig, own: Codec | None, sources: Sequence[Source]) -> Codec:
    packed = [Codec(load_tokenizer(source.tokenizer)) for source in sources if isinstance(source, PackedTokens)]
    require(
        all(_is_alike(packed[0], other) for other in packed[1:]),
        "The corpora in data were packed with different tokenizers. Pack them all with one.",
    )
    codec = packed[0] if packed else own
    assert codec
    if own and _is_alike(own, codec):
        has_more = len(own.token_bytes) > len(codec.token_bytes)  # such as the sentinels of an earlier run
        codec = own if has_more or OBJECTIVES[config.objective].is_supervised else codec
    return with_sentinels(codec) if config.fim_rate else codec


def _is_alike(first: Codec, second: Codec) -> bool:
    """Whether every id of the second means the same to the first, which has at most some special tokens more."""
    size = len(second.token_bytes)
    return first.token_bytes[:size] == second.token_bytes and not any(first.token_bytes[size:])


def chat_template_text(config: TrainConfig) -> str | None:
    if config.chat_template in (None, "plain"):
        return config.chat_template and PLAIN_TEMPLATE
    return read_limited(Path(config.chat_template or ""), _LONGEST_TEMPLATE)


def _set_chat_template(codec: Codec, config: TrainConfig, is_chat: bool) -> None:
    require(is_chat or not config.chat_template, "chat_template is for conversations. Pass --chat, or leave it out.")
    if template := chat_template_text(config):
        codec.tokenizer.chat_template = template
    elif is_chat and not codec.tokenizer.chat_template:
        say("  this model has no chat template, so it gets a plain one. Ask it with --chat afterwards")
        codec.tokenizer.chat_template = "{{ bos_token }}" * len(codec.bos) + PLAIN_TEMPLATE


@contextlib.contextmanager
def _parameters_in_files(folder: Path) -> Iterator[None]:
    """ZeRO-3 hands out the main process's weights, so the others' are never written, and take no memory."""
    from transformers.initialization import no_init_weights

    hook = torch.nn.modules.module.register_module_parameter_registration_hook
    with hook(functools.partial(_move_to_file, folder)) if is_main_process() else no_init_weights():
        yield


def _move_to_file(folder: Path, module: Any, name: str, parameter: torch.Tensor) -> None:
    if parameter.untyped_storage().filename is None:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as file:
            os.posix_fallocate(file.fileno(), 0, parameter.nbytes)  # or a full disk would be a bus error
            mapped = torch.from_file(file.name, shared=True, size=parameter.numel(), dtype=parameter.dtype)
        parameter.data = mapped.view(parameter.shape).copy_(parameter.data)
