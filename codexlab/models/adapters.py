"""LoRA (Hu et al. 2021), through peft."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.files import read_json, write_json
from codexlab.io.jsonl import Row
from codexlab.models.libraries import import_peft
from codexlab.models.multimodal import is_multimodal, text_modules
from codexlab.models.settings import LoraConfig
from codexlab.models.weight_files import make_weights_readable, weights_digest

_BASE_DIGEST_FILE = "base_weights.json"  # peft would warn of a key of ours in its own config
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", _BASE_DIGEST_FILE)


def add_lora(model: Any, config: LoraConfig, trained_tokens: Sequence[int], seed: int) -> Any:
    """Freeze the model and put fp32 adapters into it. Return peft's wrapper, which only saving needs.

    The embeddings of `trained_tokens` are trained too.
    """
    import torch

    peft = import_peft()
    settings = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=config.rank,
        lora_alpha=config.scaling_alpha,
        lora_dropout=config.dropout,
        target_modules=list(config.modules) or "all-linear",
        exclude_modules=_towers_pattern(model),
        trainable_token_indices=_trainable_token_indices(model, trained_tokens, config.modules),
    )
    with torch.random.fork_rng(devices=[]), _quiet_peft():
        torch.manual_seed(seed)
        try:
            return peft.get_peft_model(model, settings)
        except ValueError as error:
            raise CodexlabError(f"Cannot add LoRA: {first_line(error)} Check lora.modules.") from None


def adapts_head(model: Any, config: LoraConfig) -> bool:
    head = model.get_output_embeddings()
    return any(module is head and _is_targeted(name, config.modules) for name, module in model.named_modules())


def _embedding_names(model: Any) -> list[str]:
    """Return the module names of the input embeddings and of the head."""
    modules = (model.get_input_embeddings(), model.get_output_embeddings())
    return [name for name, module in model.named_modules() if module in modules]


def _is_targeted(module_name: str, targets: Sequence[str]) -> bool:
    return any(f".{module_name}".endswith(f".{target}") for target in targets)


def _towers_pattern(model: Any) -> str | None:
    """Return a regex for the modules outside the text model, whose layers often have the same names as its own."""
    if not is_multimodal(model.config):
        return None
    names = text_modules(model).keys()
    roots = []
    for name in names:
        parent = name.rpartition(".")[0]
        if parent not in names:
            roots.append(re.escape(name))
    return rf"(?!({'|'.join(roots)})(\.|$)).*"


def _trainable_token_indices(model: Any, tokens: Sequence[int], targets: Sequence[str]) -> dict[str, list[int]] | None:
    """Return the embedding rows for peft to train, by module. A module that gets an adapter needs none."""
    if not tokens:
        return None
    embeddings = model.get_input_embeddings()
    head = model.get_output_embeddings()
    names = _embedding_names(model)
    trained_names = [name for name in names if not _is_targeted(name, targets)]
    if head.weight is embeddings.weight:
        require(
            trained_names == names,
            "Some tokens' embeddings must be trained, which peft cannot do beside an adapter on tied embeddings. "
            f"Leave {' and '.join(names)} out of lora.modules.",
        )
        # A tied head follows the input embeddings by itself.
        trained_names = [name for name in names if model.get_submodule(name) is embeddings]
    return {name: list(tokens) for name in trained_names} or None


def save_adapter(wrapper: Any, base: str, base_digest: str, folder: Path) -> None:
    wrapper.active_peft_config.base_model_name_or_path = base
    with _quiet_peft():
        wrapper.save_pretrained(str(folder), save_embedding_layers=False)
    write_json(folder / _BASE_DIGEST_FILE, {"digest": base_digest})
    make_weights_readable(folder)


def require_original_base(location: str, base: str) -> None:
    """Refuse a base whose weights have changed. The merge would succeed, and give a model that nobody trained."""
    from transformers.utils import cached_file

    record = cached_file(location, _BASE_DIGEST_FILE, _raise_exceptions_for_missing_entries=False)
    require(
        record is None or read_json(Path(record)).get("digest") == weights_digest(base),
        f"The adapter in {location} was trained on other weights than {base} now holds. Use the merged model/ beside "
        "it, or set base_model_name_or_path in its adapter_config.json to a copy of the original weights.",
    )


def adapter_shapes(location: str) -> Row:
    """Return the shape of each tensor that the adapter stores."""
    peft = import_peft()
    return {key: tuple(tensor.shape) for key, tensor in peft.load_peft_weights(location, device="cpu").items()}


def embedding_rows(model: Any, shapes: Row) -> int | None:
    """Return how many rows the embeddings had when the adapter was trained, if any of its tensors shows that."""
    vocabulary_axes = {"weight": 0, "base_layer.weight": 0, "lora_B.weight": 0, "lora_embedding_A": 1}
    for name in _embedding_names(model):
        for suffix, axis in vocabulary_axes.items():
            if shape := shapes.get(f"base_model.model.{name}.{suffix}"):
                return int(shape[axis])
    return None


def merge_adapter(model: Any, location: str) -> Any:
    """Merge an adapter into the model's weights. The result has the logits of peft's unmerged model."""
    import torch

    peft = import_peft()
    embeddings = model.get_input_embeddings()
    head = model.get_output_embeddings()
    was_tied = head.weight is embeddings.weight
    with _quiet_peft():
        wrapper = peft.PeftModel.from_pretrained(model, location, torch_device="cpu")
        if was_tied:  # or an adapter on the embeddings or the head would be merged into both
            head.weight = torch.nn.Parameter(head.weight.detach().clone())
        merged = wrapper.merge_and_unload().requires_grad_()
    vars(merged).pop("peft_config", None)
    if was_tied:
        _tie_if_equal(merged)
    return merged


def _tie_if_equal(model: Any) -> None:
    embeddings = model.get_input_embeddings()
    head = model.get_output_embeddings()
    are_equal = head.weight.equal(embeddings.weight)
    if are_equal:
        head.weight = embeddings.weight
    for config in (model.config, model.config.get_text_config()):
        config.tie_word_embeddings = are_equal


@contextlib.contextmanager
def _quiet_peft() -> Iterator[None]:
    """Silence peft, which warns of what it then corrects itself, and imports DeepSpeed, which prints."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
        warnings.filterwarnings("ignore", message=".*(fan_in_fan_out|tie_word_embeddings|ensure_weight_tying)")
        warnings.filterwarnings("error", message=".*missing adapter keys")  # they would stay at zero
        yield
