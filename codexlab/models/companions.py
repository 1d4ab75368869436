"""The tensors and files of a checkpoint that transformers does not load. A fine-tune is saved with them too."""

import dataclasses
from pathlib import Path
from typing import Any

from codexlab.io.files import StrPath
from codexlab.models.multimodal import is_multimodal
from codexlab.models.weight_files import stored_tensors
from codexlab.tokenizer.loading import adapter_base, locate_pretrained

PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
_DRAFT_HEAD = "mtp."  # tensors for multi-token prediction, which servers use


@dataclasses.dataclass(frozen=True)
class Companions:
    tensors: dict[str, Any] = dataclasses.field(default_factory=dict)
    files: dict[str, bytes] = dataclasses.field(default_factory=dict)


def read_companions(name: StrPath, config: Any) -> Companions:
    from transformers.utils import cached_file

    location = locate_pretrained(name)
    if base := adapter_base(location):
        return read_companions(base, config)
    tensors = {key: tensor for key, tensor in stored_tensors(location) if key.startswith(_DRAFT_HEAD)}
    files = {}
    if is_multimodal(config):
        for file_name in PROCESSOR_FILES:
            if file := cached_file(location, file_name, _raise_exceptions_for_missing_entries=False):
                files[file_name] = Path(file).read_bytes()
    return Companions(tensors, files)
