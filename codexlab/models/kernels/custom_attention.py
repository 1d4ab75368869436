"""Runs a model's own layers with another function in place of their attention, through transformers' interface."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from codexlab.io.errors import first_line
from codexlab.models.kernels.attention_form import AttentionForm, causal_attention
from codexlab.models.kernels.int8_linears import has_int8_linears

# Takes a layer's index, its query, key and value as [batch, head, token, feature], and its form.
# Returns [batch, token, head, feature].
Attend = Callable[[int, Tensor, Tensor, Tensor, AttentionForm], Tensor]
_IMPLEMENTATION = "codexlab_custom"
_PROBE_IDS = (11, 42, 7, 23, 5)


class CustomAttention:
    """Replaces the attention of one model."""

    def __init__(self, model: Any) -> None:
        self._config = model.config.get_text_config()
        self._own_implementation: str | None = None  # set while it is replaced
        self._gpt_neo_layers = _gpt_neo_attention_layers(model)

    def install(self, attend: Attend) -> None:
        """Use `attend` until `remove` is called. The model must also be given it, as the keyword `attend`."""
        self._own_implementation = self._own_implementation or self._config._attn_implementation
        self._config._attn_implementation = _IMPLEMENTATION
        # GPT-Neo predates transformers' attention interface, so its layers' own attention method is replaced.
        for layer in self._gpt_neo_layers:
            layer._attn = functools.partial(_gpt_neo_attention, attend, layer)

    def remove(self) -> None:
        if self._own_implementation:
            self._config._attn_implementation = self._own_implementation
        self._own_implementation = None
        for layer in self._gpt_neo_layers:
            vars(layer).pop("_attn", None)

    @contextlib.contextmanager
    def using(self, attend: Attend) -> Iterator[None]:
        self.install(attend)
        try:
            yield
        finally:
            self.remove()


def why_attention_cannot_be_replaced(model: Any, longest_sequence: int) -> str | None:
    """Return what keeps an `Attend` from giving the model's own logits, on sequences of up to this length."""
    # A short trial shows nothing that depends on the length, so the config is read for that.
    config = model.config.get_text_config()
    rope = str(getattr(config, "rope_parameters", ""))
    if "dynamic" in rope or "longrope" in rope:
        return "its RoPE changes with a sequence's length"
    if (getattr(config, "attention_chunk_size", None) or longest_sequence) < longest_sequence:
        return "it attends in chunks"

    windows: dict[int, int | None] = {}  # by layer

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, form: AttentionForm) -> Tensor:
        windows[layer] = form.window
        return causal_attention(query, key, value, form).transpose(1, 2)

    def find_logits() -> Tensor:
        with CustomAttention(model).using(attend):
            ids = torch.tensor([_PROBE_IDS], device=model.device)
            logits: Tensor = model(input_ids=ids, use_cache=False, attend=attend).logits
        return logits[0, -1]

    failure = trial_failure(model, _PROBE_IDS, find_logits)
    if failure and windows:
        return failure
    if len(windows) != getattr(config, "num_hidden_layers", None):
        return "some of its layers are recurrent, or have an attention of their own"
    if not _gpt_neo_attention_layers(model) and not _are_the_configs_windows(config, windows, longest_sequence):
        return "its layers do not say which of them have a sliding window"
    return None


def _are_the_configs_windows(config: Any, windows: dict[int, int | None], longest_sequence: int) -> bool:
    """The model's own mask follows its config, whatever window a layer passes on to its attention."""
    size = getattr(config, "sliding_window", None) or getattr(config, "window_size", None)
    layer_types = getattr(config, "layer_types", None)
    for layer, window in windows.items():
        is_sliding = not layer_types or layer_types[layer] == "sliding_attention"
        expected = size if is_sliding else None
        if min(window or longest_sequence, longest_sequence) != min(expected or longest_sequence, longest_sequence):
            return False
    return True


@torch.no_grad()
def trial_failure(model: Any, ids: tuple[int, ...], find_logits: Callable[[], Tensor]) -> str | None:
    """Return why `find_logits` does not give the model's own logits after these tokens, or None if it does."""
    own_logits = model.eval()(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits[0, -1]
    try:
        difference = (find_logits() - own_logits).abs().max()
    except Exception as error:  # an architecture or a kernel that does not fit can fail in any way
        return f"a trial failed with {type(error).__name__}: {first_line(error)}"

    uses_tf32 = own_logits.is_cuda and torch.backends.cuda.matmul.allow_tf32
    is_exact = model.dtype == torch.float32 and not uses_tf32 and not has_int8_linears(model)
    tolerance = 1e-4 if is_exact else 5e-2
    if difference <= tolerance * own_logits.abs().max():
        return None
    return f"in a trial, the logits were up to {float(difference):.2g} from the model's own"


def _attention_hook(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    """transformers calls this in each layer, and passes on the `attend` that the model was called with."""
    if options.get("position_bias") is not None:
        raise NotImplementedError("its attention adds a bias for each position")
    form = AttentionForm(
        scale=options.get("scaling") or query.shape[-1] ** -0.5,
        window=options.get("sliding_window"),
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        dropout=options.get("dropout") or 0.0,
    )
    return options["attend"](module.layer_idx, query, key, value, form), None


AttentionInterface.register(_IMPLEMENTATION, _attention_hook)


def _gpt_neo_attention_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__ == "GPTNeoSelfAttention"]


def _gpt_neo_attention(attend: Attend, layer: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Any:
    window = layer.config.window_size if layer.attention_type == "local" else None
    form = AttentionForm(1.0, window, dropout=layer.attn_dropout.p if layer.training else 0.0)
    return attend(layer.layer_id, query, key, value, form).transpose(1, 2), None
