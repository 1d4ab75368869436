"""Finding, opening and saving tokenizers, by folder or Hub name."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.files import StrPath, publish, read_json, remove
from codexlab.outputs.contents import require_intact
from codexlab.outputs.manifest import is_unfinished, read_manifest

# What `save_pretrained` writes for a tokenizer.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_ADAPTER_CONFIG = "adapter_config.json"
_SCRATCH_FOLDER = ".saving"
TOKENIZER_OUTPUT = (*TOKENIZER_FILES, _SCRATCH_FOLDER)
_SOMETIMES_SAVED = (
    "additional_chat_templates",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
)


def tokenizer_files_in(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in (*TOKENIZER_FILES, *_SOMETIMES_SAVED)]


def locate_pretrained(name: StrPath) -> str:
    """Return what to pass to `from_pretrained`: a Hub name, a model's folder, or a training run's `model/`."""
    folder = Path(name)
    if not folder.is_dir():
        text = os.fspath(name)
        looks_like_path = text.startswith((".", "/", "~")) or text.count("/") > 1 or folder.exists()
        require(not looks_like_path, f"{text} is not a folder. Give a model's folder or its name on the Hub.")
        return text

    model_folder = folder / "model"
    if is_unfinished(folder):
        message = f"{folder} is unfinished. Run the command that makes it again."
        if model_folder.is_dir():
            message += f" Its last finished model is {model_folder}."
        raise CodexlabError(message)
    manifest = read_manifest(folder) or {}
    has_model = model_folder.is_dir() or "model" in manifest.get("files", ())
    if has_model and not (folder / "config.json").exists():
        folder = model_folder
    require_intact(folder)
    return str(folder)


def adapter_base(location: str) -> str | None:
    """Return the model that a peft adapter was trained on, or None for anything but an adapter."""
    if Path(location).is_dir():
        file = Path(location, _ADAPTER_CONFIG)
    else:
        from transformers.utils import find_adapter_config_file

        try:
            file = Path(find_adapter_config_file(location) or "")
        except (OSError, ValueError):  # loading it as a model will say why
            return None
    if not file.is_file() or any(file.parent.glob("model*.safetensors")):
        return None
    base = read_json(file).get("base_model_name_or_path")
    require(
        _is_folder_or_hub_name(base),
        f"The adapter in {location} needs its base model, and {base!r} is not there. "
        f"Correct base_model_name_or_path in {file}.",
    )
    return str(base)


def _is_folder_or_hub_name(name: object) -> bool:
    if not isinstance(name, str) or not name:
        return False
    return Path(name).is_dir() or not name.startswith((".", "/"))


def quiet_transformers() -> None:
    from transformers.utils import logging

    logging.disable_progress_bar()


def load_tokenizer(name: StrPath) -> Any:
    from transformers import AutoTokenizer

    location = locate_pretrained(name)
    base = adapter_base(location)
    if base and not _has_tokenizer(location):
        return load_tokenizer(base)
    try:
        tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
    except Exception as error:  # the Hub client, json and the Rust parser each raise their own
        raise CodexlabError(
            f"Cannot load a tokenizer from '{location}': {first_line(error)} "
            "Give a folder that holds tokenizer.json, or a name on the Hub."
        ) from None
    require(
        hasattr(tokenizer, "backend_tokenizer") and len(tokenizer) > len(tokenizer.all_special_ids),
        f"'{location}' has no tokenizer.json, which codexlab needs. Save the model's tokenizer there.",
    )
    return tokenizer


def _has_tokenizer(location: str) -> bool:
    from transformers.utils import has_file

    return bool(has_file(location, "tokenizer_config.json"))


@contextlib.contextmanager
def saving_tokenizer(out: Path) -> Iterator[Path]:
    """Yield a folder to save into. If the block succeeds, the tokenizer's files move from there to `out`."""
    scratch = out / _SCRATCH_FOLDER
    remove(scratch)
    try:
        yield scratch
        for name in TOKENIZER_FILES:
            if (scratch / name).exists():
                publish(scratch / name, out / name)
    finally:
        remove(scratch)
