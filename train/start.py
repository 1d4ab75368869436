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
from codexlab.io.progress import is_main_process
from codexlab.io.text import read_limited
from codexlab.models.adapters import adapts_head, add_lora
from codexlab.models.companions import Companions, read_companions
from codexlab.models.embeddings import grow_embeddings, has_twin_row
from codexlab.models.loading import end_tokens, fresh_model, load_model, resolve_precision, weightless_model
from codexlab.models.multimodal import freeze_towers
from codexlab.models.weight_files import weights_digest
from codexlab.outputs.token_shards import PackedTokens
from codexlab.tokenizer.chat import PLAIN_TEMPLATE, ChatTemplate, ensure_chat_template, set_template_defaults
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import with_sentinels
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.config import TrainConfig
from codexlab.train.cost import Shape
from codexlab.train.data.examples import ExampleSet
from codexlab.train.data.sources import Source
from codexlab.train.objectives import OBJECTIVES

_LONGEST_TEMPLATE = 10**6


@dataclasses.dataclass(frozen=True)
class Start:
    model: Any
    adapter: Any  # peft's wrapper of the model, under LoRA
    shape: Shape
    codec: Codec
    embeddings_added: int
    is_chat: bool
    chat_tokens: list[int]  # those of the chat template whose embeddings are trained beside the adapters
    base_digest: str  # of the frozen weights, under LoRA
    companions: Companions


def starting_point(
    config: TrainConfig,
    sources: Sequence[Source],
    with_weights: bool,
    spill: Path | None,
    chat_tokens: list[int] | None,
) -> Start:
    """With `spill`, a folder, the weights stay in files until ZeRO-3 takes each process's share of them.

    `chat_tokens` are given for a run that is being resumed.
    """
    own = Codec(load_tokenizer(config.model)) if config.model else None
    codec = _codec(config, own, sources)
    is_chat = config.chat or any(isinstance(each, ExampleSet) and each.survey.has_conversations for each in sources)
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
    freeze_towers(model)
    shape = Shape.of(model)
    if chat_tokens is None:
        has_frozen_head = config.lora and not adapts_head(model, config.lora)
        chat_tokens = _untrained_chat_tokens(model, codec, config) if is_chat and has_frozen_head else []
    trained_tokens = sorted({*new_tokens, *chat_tokens})
    adapter = add_lora(model, config.lora, trained_tokens, config.seed) if config.lora else None
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    shape = dataclasses.replace(shape, trained=trained)

    # What saving needs of the starting model's files is read now, since they may change or go during the run.
    base_digest = ""
    companions = Companions()
    if config.model and with_weights and is_main_process():
        base_digest = weights_digest(config.model) if config.lora else ""
        companions = read_companions(config.model, model.config)
    return Start(model, adapter, shape, codec, len(new_tokens), is_chat, chat_tokens, base_digest, companions)


def _untrained_chat_tokens(model: Any, codec: Codec, config: TrainConfig) -> list[int]:
    """A base model has never written its template's tokens, and no adapter can tell their frozen rows apart.

    An instruction-tuned model's stay frozen where they can, since servers load only adapters that hold no such rows.
    """
    template = ChatTemplate(codec)
    tokens = template.own_tokens()
    is_new_to_the_model = config.chat_template or template.end_of_turn not in end_tokens(model)
    if is_new_to_the_model and tokens != [codec.eos]:
        return tokens
    return tokens if has_twin_row(model, template.end_of_turn) else []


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
    for key in ("chat_template", "chat_template_kwargs"):
        require(is_chat or not getattr(config, key), f"{key} is for conversations. Pass --chat, or leave it out.")
    if template := chat_template_text(config):
        codec.tokenizer.chat_template = template
    elif is_chat:
        ensure_chat_template(codec)
    set_template_defaults(codec, config.chat_template_kwargs)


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
