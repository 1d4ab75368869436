"""Finding and opening tokenizers, by folder or Hub name."""

import os
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.files import StrPath
from codexlab.outputs.manifest import is_unfinished

# What `save_pretrained` writes for a tokenizer.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def locate_pretrained(name: StrPath) -> str:
    """A Hub name or a Hugging Face folder as it is; a training run's folder stands for its `model/`."""
    folder = Path(name)
    if not folder.is_dir():
        text = os.fspath(name)
        looks_like_path = text.startswith((".", "/", "~")) or text.count("/") > 1 or folder.exists()
        require(not looks_like_path, f"{text} is not a folder. Give a model's folder or its name on the Hub.")
        return text
    require(not is_unfinished(folder), f"{folder} is unfinished. Run the command that makes it again.")
    is_run = (folder / "model").is_dir() and not (folder / "config.json").exists()
    return str(folder / "model" if is_run else folder)


def quiet_transformers() -> None:
    from transformers.utils import logging

    logging.disable_progress_bar()


def load_tokenizer(name: StrPath) -> Any:
    from transformers import AutoTokenizer

    location = locate_pretrained(name)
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
