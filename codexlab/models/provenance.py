"""What a model's own files tell of how it was trained."""

import contextlib
from pathlib import Path

from codexlab.io.files import StrPath, read_json
from codexlab.io.jsonl import Row
from codexlab.tokenizer.loading import adapter_base, locate_pretrained

LINEAGE = "codexlab.json"  # `train` writes it in model/ and adapter/


def lineage_of(model: StrPath) -> Row:
    """Empty for a model that codexlab has not trained."""
    location = locate_pretrained(model)
    lineage = _model_file(location, LINEAGE)
    if lineage and "chat" not in lineage:  # up to 80d1f2b, only its card says so
        card = Path(location, "README.md")
        lineage["chat"] = card.is_file() and b"through its chat template" in card.read_bytes()
    return lineage


def configured_end_tokens(model: StrPath) -> set[int]:
    """Those at which its publisher has it stop. A tokenizer may have been copied from another model."""
    location = locate_pretrained(model)
    if base := adapter_base(location):
        return configured_end_tokens(base)
    config = _model_file(location, "config.json")
    tokens: set[int] = set()
    for holder in (_model_file(location, "generation_config.json"), config, config.get("text_config") or {}):
        listed = holder.get("eos_token_id")
        tokens.update([listed] if isinstance(listed, int) else listed or [])
    return tokens


def _model_file(location: str, name: str) -> Row:
    """Empty if the folder, or the repository on the Hub, has none."""
    if Path(location).is_dir():
        return read_json(Path(location, name)) if Path(location, name).is_file() else {}
    from huggingface_hub import hf_hub_download

    with contextlib.suppress(Exception):  # the client raises its own, and its HTTP library's
        return read_json(Path(hf_hub_download(location, name)))
    return {}
