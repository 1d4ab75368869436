"""The model that a run starts from, and the tokenizer that it will be saved with."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from codexlab.distributed.devices import usable_gpus
from codexlab.io.errors import require
from codexlab.io.progress import is_main_process
from codexlab.io.text import read_limited
from codexlab.models.adapters import adapts_head, add_lora
from codexlab.models.companions import Companions, read_companions
from codexlab.models.embeddings import grow_embeddings, has_twin_row
from codexlab.models.loading import end_tokens, fresh_model, load_model, resolve_precision, weightless_model
from codexlab.models.multimodal import freeze_towers
from codexlab.models.quantizing import quantizable_layers, quantize
from codexlab.models.settings import FreshModelConfig
from codexlab.models.weight_files import weights_digest
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.problem import Problem
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.sampling.stage import request_for
from codexlab.tokenizer.chat import PLAIN_TEMPLATE, ChatTemplate, ensure_chat_template, set_template_defaults
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import with_sentinels
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.config import TrainConfig
from codexlab.train.cost import Shape
from codexlab.train.data.sources import Source, has_conversations

_MAX_TEMPLATE_SIZE = 10**6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Start:
    model: Any
    adapter: Any  # under LoRA, peft's wrapper of the model; else None
    shape: Shape
    codec: Codec
    embeddings_added: int
    is_chat: bool
    chat_tokens: list[int]  # the chat template's tokens whose embeddings are trained beside the adapters

    # What saving will need.
    base_digest: str  # under LoRA, of the frozen weights
    companions: Companions
    tower_weights: dict[str, torch.Tensor]  # a multimodal model's, as they came: an engine may shard or round them

    def chats_about(self, problem: Problem) -> bool:
        """Return whether the problem is put to the model as a message. A gap is never filled in a chat."""
        return self.is_chat and problem.suffix is None

    def request(self, problem: Problem, sampling: SamplingConfig) -> Request:
        """Return the request for the problem's samples, as a message or as a bare prompt."""
        sampling = dataclasses.replace(sampling, chat=self.chats_about(problem))
        return request_for(problem, sampling, range(sampling.n))


def load_start(
    config: TrainConfig,
    sources: Sequence[Source],
    with_weights: bool,
    spill_folder: Path | None,
    chat_tokens: list[int] | None,
) -> Start:
    """Load or create the model, and fit it to the data's tokenizer.

    With a `spill_folder`, the weights stay in files until the engine shards them. `chat_tokens` are those that a
    resumed run began with, or None for a new run.
    """
    model_codec = Codec(load_tokenizer(config.model)) if config.model else None
    codec = _choose_codec(model_codec, sources)
    if config.fim_rate:
        codec = with_sentinels(codec)
    is_chat = bool(config.chat) or any(map(has_conversations, sources))
    _set_chat_template(codec, config, is_chat)

    new_tokens: list[int] = []
    if config.fresh:
        model = _create_model(config.fresh, codec, with_weights, spill_folder)
    else:
        assert config.model and model_codec
        stays_in_files = spill_folder is not None
        if with_weights:
            model = load_model(config.model, _loading_dtype(config, stays_in_files))
        else:
            model = weightless_model(config.model)
        new_tokens = grow_embeddings(model, model_codec, codec, in_fp32=stays_in_files)
    freeze_towers(model)
    shape = Shape.of(model)  # without the adapters

    # LoRA freezes the embeddings, apart from those of tokens that the model has yet to learn.
    if chat_tokens is None:
        chat_tokens = _untrained_chat_tokens(model, codec, config) if is_chat else []
    adapter = None
    if config.lora:
        if config.lora.quantize:
            _quantize(model, config, with_weights)
        adapter = add_lora(model, config.lora, sorted({*new_tokens, *chat_tokens}), config.seed)
    trained_parameters = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)

    base_digest, companions = _read_model_files(config, model) if with_weights else ("", Companions())
    return Start(
        model=model,
        adapter=adapter,
        shape=dataclasses.replace(shape, trained_parameters=trained_parameters),
        codec=codec,
        embeddings_added=len(new_tokens),
        is_chat=is_chat,
        chat_tokens=chat_tokens,
        base_digest=base_digest,
        companions=companions,
        tower_weights={} if config.lora else _frozen_weights(model),
    )


def chat_template_text(config: TrainConfig) -> str | None:
    """Return the template that the user asked for, or None to use the model's own."""
    if config.chat_template is None:
        return None
    if config.chat_template == "plain":
        return PLAIN_TEMPLATE
    return read_limited(Path(config.chat_template), _MAX_TEMPLATE_SIZE)


def _choose_codec(model_codec: Codec | None, sources: Sequence[Source]) -> Codec:
    """Return the tokenizer that the corpora were packed with, or the model's own if that serves as well."""
    corpus_codecs = [Codec(load_tokenizer(source.tokenizer)) for source in sources if isinstance(source, PackedTokens)]
    if not corpus_codecs:
        assert model_codec
        return model_codec

    corpus_codec, *others = corpus_codecs
    require(
        all(_is_compatible(corpus_codec, other) for other in others),
        "The corpora in data were packed with different tokenizers. Pack them all with one.",
    )
    if model_codec and _is_compatible(model_codec, corpus_codec):
        has_more_tokens = len(model_codec.token_bytes) > len(corpus_codec.token_bytes)  # an earlier run's sentinels
        has_text_to_tokenize = len(corpus_codecs) < len(sources)
        if has_more_tokens or has_text_to_tokenize:
            return model_codec
    return corpus_codec


def _is_compatible(codec: Codec, other: Codec) -> bool:
    """Return whether every id of `other` means the same to `codec`, which has at most some special tokens more."""
    size = len(other.token_bytes)
    return codec.token_bytes[:size] == other.token_bytes and not any(codec.token_bytes[size:])


def _set_chat_template(codec: Codec, config: TrainConfig, is_chat: bool) -> None:
    if not is_chat:
        for key in ("chat_template", "chat_template_kwargs"):
            require(not getattr(config, key), f"{key} is for conversations. Pass --chat, or leave it out.")
    if template := chat_template_text(config):
        codec.tokenizer.chat_template = template
    elif is_chat:
        ensure_chat_template(codec)
    set_template_defaults(codec, config.chat_template_kwargs)


def _untrained_chat_tokens(model: Any, codec: Codec, config: TrainConfig) -> list[int]:
    """Return the chat template's tokens whose embeddings LoRA must train.

    A base model has never written these tokens, and no adapter can tell their frozen rows apart. An instruction-tuned
    model's rows stay frozen where they can, since servers load only adapters that hold no such rows.
    """
    if not config.lora or adapts_head(model, config.lora):
        return []
    template = ChatTemplate(codec)
    tokens = template.own_tokens()
    is_new_to_the_model = config.chat_template or template.end_of_turn not in end_tokens(model)
    if is_new_to_the_model and tokens != [codec.eos]:
        return tokens
    if has_twin_row(model, template.end_of_turn):
        return tokens
    return []


def _quantize(model: Any, config: TrainConfig, with_weights: bool) -> None:
    layers = quantizable_layers(model)
    if with_weights:
        device = torch.device("cuda", torch.cuda.current_device()) if usable_gpus() else torch.device("cpu")
        quantize(model, layers, getattr(torch, _loading_dtype(config, stays_in_files=False)), device)


def _loading_dtype(config: TrainConfig, stays_in_files: bool) -> str:
    if stays_in_files:
        return "auto"  # the files' own, since converting would read them into memory
    if config.lora and resolve_precision(config.precision) == "bf16":
        return "bfloat16"  # frozen weights need no fp32 copy
    return "float32"


def _read_model_files(config: TrainConfig, model: Any) -> tuple[str, Companions]:
    """Read now what saving needs from the starting model's files, since they may change or go during the run."""
    if not (config.model and is_main_process()):
        return "", Companions()
    base_digest = weights_digest(config.model) if config.lora else ""
    return base_digest, read_companions(config.model, model.config)


def _frozen_weights(model: Any) -> dict[str, torch.Tensor]:
    return {name: parameter.data for name, parameter in model.named_parameters() if not parameter.requires_grad}


def _create_model(fresh: FreshModelConfig, codec: Codec, with_weights: bool, spill_folder: Path | None) -> Any:
    with _parameters_in_files(spill_folder) if spill_folder else contextlib.nullcontext():
        model = fresh_model(fresh, codec, "cpu" if with_weights else "meta")
    model.tie_weights()
    return model


def _parameters_in_files(folder: Path) -> Any:
    """Return a context in which a new model's parameters take no memory.

    The main process backs them with temporary files. The engine hands those out, so the others never write theirs.
    """
    from transformers.initialization import no_init_weights

    if not is_main_process():
        return no_init_weights()
    hook = functools.partial(_move_to_file, folder)
    return torch.nn.modules.module.register_module_parameter_registration_hook(hook)


def _move_to_file(folder: Path, module: Any, name: str, parameter: torch.Tensor) -> None:
    if parameter.untyped_storage().filename is not None:  # it is in a file already
        return
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as file:
        os.posix_fallocate(file.fileno(), 0, parameter.nbytes)  # without this, a full disk would be a bus error
        mapped = torch.from_file(file.name, shared=True, size=parameter.numel(), dtype=parameter.dtype)
    parameter.data = mapped.view(parameter.shape).copy_(parameter.data)
