"""How each family's settings and tensors are written for llama.cpp."""

from collections.abc import Iterator
from typing import Any

import gguf
import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.pytorch_utils import Conv1D

from codexlab.io.errors import require

_ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "gpt2": "gpt2"}
_ADVICE = "llama.cpp's own convert_hf_to_gguf.py may take the model's folder."


def architecture_of(config: Any) -> str:
    """Return llama.cpp's name for the architecture. A setting that GGUF cannot express is refused, never dropped."""
    require(
        config.model_type in _ARCHITECTURES,
        f"A {config.model_type} model cannot be exported: only {', '.join(_ARCHITECTURES)} can. {_ADVICE}",
    )
    if config.model_type == "gpt2":
        unsupported = {
            "activation_function": config.activation_function not in ("gelu", "gelu_new", "gelu_pytorch_tanh"),
            "scale_attn_weights": not config.scale_attn_weights,
            "scale_attn_by_inverse_layer_idx": config.scale_attn_by_inverse_layer_idx,
        }
    else:
        window = getattr(config, "sliding_window", None)
        unsupported = {
            "hidden_act": config.hidden_act != "silu",
            "rope_parameters": _rope_type(config) not in ("default", "linear", "llama3"),
            "sliding_window": window is not None and window < config.max_position_embeddings,
        }
    for name, is_unsupported in unsupported.items():
        require(
            not is_unsupported, f"This model cannot be exported with its {name}, {getattr(config, name, '')}. {_ADVICE}"
        )
    return _ARCHITECTURES[config.model_type]


def write_settings(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if _rope_type(config) == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope_parameters["factor"])


def named_tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the model's tensors with llama.cpp's names and layout. A tied head is left out, as llama.cpp expects."""
    config = model.config
    architecture = architecture_of(config)
    architecture_ids = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    name_map = gguf.get_tensor_name_map(architecture_ids[architecture], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        tensor = parameter.detach()
        layer = model.get_submodule(name.rpartition(".")[0])
        if isinstance(layer, Conv1D) and tensor.dim() == 2:
            tensor = tensor.T
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            # llama.cpp's RoPE pairs neighbouring features of a head, where transformers' pairs the two halves.
            tensor = tensor.unflatten(0, (-1, 2, _head_size(config) // 2)).transpose(1, 2).flatten(0, 2)
        gguf_name = name_map.get_name(name, try_suffixes=[".weight", ".bias"])
        require(gguf_name, f"llama.cpp has no place for this model's {name}. {_ADVICE}")
        yield str(gguf_name), tensor
    if architecture != "gpt2" and _rope_type(config) == "llama3":
        yield "rope_freqs.weight", _frequency_divisors(config)


def _frequency_divisors(config: Any) -> torch.Tensor:
    """Return the factor by which Llama 3 slows each RoPE frequency, which is the form that llama.cpp takes."""
    size = _head_size(config)
    unscaled = config.rope_parameters["rope_theta"] ** -(torch.arange(0, size, 2) / size)
    scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](config)
    divisors: torch.Tensor = unscaled / scaled
    return divisors


def _head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def _rope_type(config: Any) -> str:
    return str(config.rope_parameters.get("rope_type", "default"))
