"""Models from folders, from the Hub or from nothing."""

import contextlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codexlab.distributed.devices import host_memory_gib, usable_gpus
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.files import StrPath
from codexlab.models.adapters import merge_adapter
from codexlab.models.settings import FreshModelConfig, Precision
from codexlab.outputs.fingerprints import digest, pretrained_digest
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import (
    adapter_base,
    load_tokenizer,
    locate_pretrained,
    quiet_transformers,
    tokenizer_files_in,
)

_SAVED = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
)
MODEL_FILES = (*(f"model/{name}" for name in _SAVED), *tokenizer_files_in("model"))  # of `save_model` to model/


def _cannot_load(location: str, error: Exception) -> CodexlabError:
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
            raise _cannot_load(location, error) from None
    return pretrained_digest(location)


def load_model(name: StrPath, dtype: str = "float32") -> Any:
    """Load in `dtype`, whatever the checkpoint was saved in: small updates vanish in bf16 weights.

    An adapter is merged into its base model.
    """
    from transformers import AutoModelForCausalLM

    quiet_transformers()
    location = locate_pretrained(name)
    if base := adapter_base(location):
        return _with_adapter(load_model(base, "float32" if dtype == "auto" else dtype), base, location)
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            location, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # the Hub client, safetensors and transformers each raise their own
        raise _cannot_load(location, error) from None
    missing = sorted(report["missing_keys"])
    require(not missing, f"'{location}' lacks {len(missing)} weights, such as {missing[:1]}. They would be random.")
    return model


def _with_adapter(model: Any, base: str, location: str) -> Any:
    old, new = (Codec(load_tokenizer(each)) for each in (base, location))
    if len(new.token_bytes) > len(old.token_bytes):
        from codexlab.models.embeddings import grow_embeddings

        grow_embeddings(model, old, new)
    try:
        return merge_adapter(model, location)
    except Exception as error:  # peft, safetensors and torch each raise their own
        raise CodexlabError(f"Cannot merge the adapter in {location} into {base}: {first_line(error)}") from None


def weightless_model(name: StrPath) -> Any:
    """The model's shapes, from its config alone."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    quiet_transformers()
    location = locate_pretrained(name)
    if base := adapter_base(location):
        return weightless_model(base)
    try:
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(location, trust_remote_code=False))
    except Exception as error:
        raise _cannot_load(location, error) from None


def fresh_model(config: FreshModelConfig, codec: Codec, device: str = "cpu") -> Any:
    ids = {"bos_token_id": codec.bos[0] if codec.bos else codec.eos, "eos_token_id": codec.eos}
    return random_model(config, len(codec.token_bytes), device, ids)


def random_model(config: FreshModelConfig, vocabulary: int, device: str, ids: Mapping[str, int] | None = None) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    gib = 4 * config.width * (12 * config.layers * config.width + vocabulary) / 2**30
    require(
        device != "cpu" or gib < host_memory_gib(),
        f"The fresh model takes {gib:,.0f} GiB, more than this machine has. Lower fresh.layers or fresh.width.",
    )
    particular: dict[str, dict[str, Any]] = {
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
        **particular[config.architecture],
    )
    with torch.random.fork_rng(devices=[]), torch.device(device):
        torch.manual_seed(config.seed)
        return AutoModelForCausalLM.from_config(architecture, dtype=torch.float32)


def save_model(model: Any, codec: Codec, folder: Path) -> None:
    quiet_transformers()
    with contextlib.redirect_stdout(sys.stderr):  # this imports DeepSpeed if it is installed, which prints
        model.save_pretrained(folder)
    codec.tokenizer.save_pretrained(folder)


def context_limit(model: Any) -> int | None:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return limit if isinstance(limit, int) and limit > 0 else None


def accepts(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def resolve_precision(precision: Precision) -> str:
    """`auto` is bf16 on a GPU that has it, and fp32 everywhere else."""
    if precision != "auto":
        return precision
    import torch

    return "bf16" if usable_gpus() and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
