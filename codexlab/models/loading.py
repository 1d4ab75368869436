"""Loads models from folders and the Hub, creates them with random weights, and saves them."""

import contextlib
import copy
import inspect
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codexlab.distributed.devices import host_memory_gib, usable_gpus
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.files import StrPath
from codexlab.models.adapters import adapter_shapes, embedding_rows, merge_adapter, require_original_base
from codexlab.models.companions import PROCESSOR_FILES, Companions
from codexlab.models.multimodal import is_multimodal
from codexlab.models.provenance import as_token_list
from codexlab.models.settings import FreshModelConfig, SamplingPrecision
from codexlab.models.weight_files import make_weights_readable
from codexlab.outputs.fingerprints import digest, pretrained_digest
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import (
    adapter_base,
    load_tokenizer,
    locate_pretrained,
    quiet_transformers,
    tokenizer_files_in,
)

_LONGEST_CAUSE = 400  # characters
_SAVED_FILES = (
    *PROCESSOR_FILES,
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
)
# What `save_model` may write into an output's model/.
MODEL_FILES = (*(f"model/{name}" for name in _SAVED_FILES), *tokenizer_files_in("model"))


def _load_error(location: str, error: Exception) -> CodexlabError:
    return CodexlabError(
        f"Cannot load a causal language model from '{location}': {first_line(error)} "
        "Give a Hugging Face model's folder or its name on the Hub."
    )


def model_fingerprint(name: StrPath) -> str:
    location = locate_pretrained(name)
    if base := adapter_base(location):
        return digest([pretrained_digest(location), model_fingerprint(base)])
    if not Path(location).is_dir():
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(location, "config.json")  # brings the cached revision up to date
        except Exception as error:
            raise _load_error(location, error) from None
    return pretrained_digest(location)


def load_model(name: StrPath, dtype: str = "float32") -> Any:
    """Load in `dtype`, whatever the checkpoint was saved in: small updates vanish in bf16 weights.

    An adapter is merged into its base model. A multimodal model is loaded whole.
    """
    quiet_transformers()
    location = locate_pretrained(name)
    if base := adapter_base(location):
        return _load_with_adapter(base, location, "float32" if dtype == "auto" else dtype)
    return _load_pretrained(location, dtype)


def _load_pretrained(location: str, dtype: str, text_only: bool = False) -> Any:
    from transformers import AutoConfig

    try:
        auto_class = _auto_class(AutoConfig.from_pretrained(location, trust_remote_code=False), text_only)
        model, report = auto_class.from_pretrained(
            location, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # the Hub client, safetensors and transformers each raise their own
        raise _load_error(location, error) from None
    missing = sorted(report["missing_keys"])
    require(not missing, f"'{location}' lacks {len(missing)} weights, such as {missing[:1]}. They would be random.")
    return model


def _auto_class(config: Any, text_only: bool = False) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    if is_multimodal(config) and not text_only:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _load_with_adapter(base: str, location: str, dtype: str) -> Any:
    from codexlab.models.embeddings import grow_embeddings

    try:
        shapes = adapter_shapes(location)
        if adapter_base(locate_pretrained(base)):
            model = load_model(base, dtype)
        else:
            # AutoModelForCausalLM takes the text model out of some wrappers, and an adapter may have its names.
            text_only = not any("language_model" in key for key in shapes)
            model = _load_pretrained(locate_pretrained(base), dtype, text_only)
        require_original_base(location, base)

        # Give the base model the vocabulary that the adapter was trained with.
        base_codec = Codec(load_tokenizer(base))
        adapter_codec = Codec(load_tokenizer(location))
        if len(adapter_codec.token_bytes) > len(base_codec.token_bytes):
            grow_embeddings(model, base_codec, adapter_codec)
        if rows := embedding_rows(model, shapes):  # its trainer may have added or removed padding rows
            model.resize_token_embeddings(rows, mean_resizing=False)
        return merge_adapter(model, location)
    except CodexlabError:
        raise
    except Exception as error:  # peft, safetensors and torch each raise their own
        cause = " ".join(str(error).split())[:_LONGEST_CAUSE]  # torch gives it below a first line that says nothing
        raise CodexlabError(f"Cannot merge the adapter in {location} into {base}: {cause}") from None


def weightless_model(name: StrPath) -> Any:
    """Build the model on the meta device, from its config alone."""
    import torch
    from transformers import AutoConfig

    quiet_transformers()
    location = locate_pretrained(name)
    if base := adapter_base(location):
        return weightless_model(base)
    try:
        config = AutoConfig.from_pretrained(location, trust_remote_code=False)
        with torch.device("meta"):
            return _auto_class(config).from_config(config)
    except Exception as error:
        raise _load_error(location, error) from None


def reinitialised_model(name: StrPath) -> Any:
    """Build the model with random weights, which are the same every time."""
    import torch

    config = weightless_model(name).config
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return _auto_class(config).from_config(config, dtype=torch.float32)


def fresh_model(config: FreshModelConfig, codec: Codec, device: str = "cpu") -> Any:
    ids = {"bos_token_id": codec.bos[0] if codec.bos else codec.eos, "eos_token_id": codec.eos}
    return random_model(config, len(codec.token_bytes), device, ids)


def random_model(config: FreshModelConfig, vocabulary: int, device: str, ids: Mapping[str, int] | None = None) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    parameters = 12 * config.layers * config.width**2 + vocabulary * config.width
    gib = 4 * parameters / 2**30
    require(
        device != "cpu" or gib < host_memory_gib(),
        f"The fresh model takes {gib:,.0f} GiB, more than this machine has. Lower fresh.layers or fresh.width.",
    )
    family_settings: dict[str, dict[str, Any]] = {
        "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "activation_function": "gelu"},
        # Three matrices of 8/3 the width hold as many parameters as GPT-2's two of 4 times the width.
        "llama": {"intermediate_size": round(config.width / 3) * 8, "num_key_value_heads": config.heads},
    }
    architecture = AutoConfig.for_model(
        config.architecture,
        vocab_size=vocabulary,
        hidden_size=config.width,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        max_position_embeddings=config.context_length,
        tie_word_embeddings=True,
        **(ids or {"bos_token_id": 0, "eos_token_id": 0}),
        **family_settings[config.architecture],
    )
    with torch.random.fork_rng(devices=[]), torch.device(device):
        torch.manual_seed(config.seed)
        return AutoModelForCausalLM.from_config(architecture, dtype=torch.float32)


def twin_of(model: Any) -> Any:
    """Return a copy that shares the model's tensors, but has modules of its own, to patch or to leave unpatched."""
    shared_tensors = [*model.parameters(), *model.buffers()]
    return copy.deepcopy(model, memo={id(tensor): tensor for tensor in shared_tensors})


def save_model(model: Any, codec: Codec, folder: Path, companions: Companions | None = None) -> None:
    quiet_transformers()
    companions = companions or Companions()
    # Saving imports DeepSpeed if it is installed, which warns that it has found no GPU.
    with contextlib.redirect_stdout(io.StringIO()):
        model.save_pretrained(folder, state_dict=model.state_dict() | companions.tensors)
    make_weights_readable(folder)
    codec.tokenizer.save_pretrained(folder)
    for name, content in companions.files.items():
        (folder / name).write_bytes(content)


def end_tokens(model: Any) -> list[int]:
    """Return the ids that the model's configs list as ending a text."""
    tokens: list[int] = []
    for config in (getattr(model, "generation_config", None), model.config, model.config.get_text_config()):
        tokens += as_token_list(getattr(config, "eos_token_id", None))
    return list(dict.fromkeys(tokens))


def context_limit(model: Any) -> int | None:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return limit if isinstance(limit, int) and limit > 0 else None


def accepts(model: Any, argument: str) -> bool:
    """Return whether the model's forward pass takes this argument."""
    return argument in inspect.signature(model.forward).parameters


def resolve_precision(precision: SamplingPrecision) -> str:
    """`auto` is bf16 on a GPU that has it, and fp32 everywhere else."""
    if precision != "auto":
        return precision
    import torch

    return "bf16" if usable_gpus() and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
