"""What a model's own files tell of how it was trained."""

import contextlib
from pathlib import Path

from codexlab.io.files import StrPath, read_json
from codexlab.io.jsonl import Row
from codexlab.outputs.migrations.lineage import migrate_lineage
from codexlab.tokenizer.loading import adapter_base, locate_pretrained

LINEAGE = "codexlab.json"  # `train` writes it in model/ and adapter/


def lineage_of(model: StrPath) -> Row:
    """Return codexlab's record of how it trained the model, or {} for any other model."""
    location = locate_pretrained(model)
    lineage = _read_model_json(location, LINEAGE)
    return migrate_lineage(Path(location), lineage) if lineage else {}


def configured_end_tokens(model: StrPath) -> set[int]:
    """Return the ids that the model's config files stop at. Its tokenizer may be a copy of another model's."""
    location = locate_pretrained(model)
    if base := adapter_base(location):
        return configured_end_tokens(base)
    config = _read_model_json(location, "config.json")
    generation_config = _read_model_json(location, "generation_config.json")
    tokens: set[int] = set()
    for settings in (generation_config, config, config.get("text_config") or {}):
        tokens.update(as_token_list(settings.get("eos_token_id")))
    return tokens


def as_token_list(eos_token_id: int | list[int] | None) -> list[int]:
    if isinstance(eos_token_id, int):
        return [eos_token_id]
    return eos_token_id or []


def _read_model_json(location: str, name: str) -> Row:
    """Read a JSON file from a model's folder or its repository on the Hub. Return {} if there is none."""
    if Path(location).is_dir():
        file = Path(location, name)
        return read_json(file) if file.is_file() else {}
    from huggingface_hub import hf_hub_download

    with contextlib.suppress(Exception):  # the client raises its own errors, and its HTTP library's
        return read_json(Path(hf_hub_download(location, name)))
    return {}
