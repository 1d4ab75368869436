"""LoRA (Hu et al. 2021), through peft."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError, first_line
from codexlab.models.settings import LoraConfig

ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


def add_lora(model: Any, config: LoraConfig, new_tokens: Sequence[int], seed: int) -> Any:
    """Freeze the model and put fp32 adapters into it. Returns peft's wrapper, which only saving needs."""
    import peft
    import torch

    settings = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=config.rank,
        lora_alpha=config.alpha or 2 * config.rank,
        lora_dropout=config.dropout,
        target_modules=list(config.modules) or "all-linear",
        trainable_token_indices=_rows_by_table(model, new_tokens) if new_tokens else None,
    )
    with torch.random.fork_rng(devices=[]), _quiet():
        torch.manual_seed(seed)
        try:
            return peft.get_peft_model(model, settings)
        except ValueError as error:
            raise CodexlabError(f"Cannot add LoRA: {first_line(error)} Check lora.modules.") from None


def _rows_by_table(model: Any, tokens: Sequence[int]) -> dict[str, list[int]]:
    """A head that is tied to the embeddings follows them by itself."""
    embeddings = model.get_input_embeddings()
    head = model.get_output_embeddings()
    tables = [embeddings] if head.weight is embeddings.weight else [embeddings, head]
    return {name: list(tokens) for name, module in model.named_modules() if module in tables}


def save_adapter(wrapper: Any, base: str, folder: Path) -> None:
    wrapper.active_peft_config.base_model_name_or_path = base
    with _quiet():
        wrapper.save_pretrained(str(folder), save_embedding_layers=False)


def merge_adapter(model: Any, location: str) -> Any:
    import peft

    with _quiet():
        wrapper = peft.PeftModel.from_pretrained(model, location, torch_device="cpu")
        merged = wrapper.merge_and_unload().requires_grad_()
    vars(merged).pop("peft_config", None)
    return merged


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """peft warns of what it then puts right itself, and imports DeepSpeed, which prints."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
        warnings.filterwarnings("ignore", message=".*(fan_in_fan_out|tie_word_embeddings|ensure_weight_tying)")
        warnings.filterwarnings("error", message=".*missing adapter keys")  # they would stay at zero
        yield
