"""What a checkpoint's files tell without building the model."""

import re
import statistics
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.files import StrPath
from codexlab.outputs.fingerprints import digest, file_digest
from codexlab.tokenizer.loading import adapter_base, locate_pretrained

_IN_A_BLOCK = re.compile(r"\.\d+\.")
_NOT_TEXT = re.compile("vis(ion|ual)|audio")
_ROWS_MEASURED = 256  # of each matrix


def weight_files(location: str, stem: str = "model") -> list[Path]:
    """Return the weight files of a folder, or those that have been downloaded of a model on the Hub."""
    folder = Path(location)
    if not folder.is_dir():
        from huggingface_hub import try_to_load_from_cache

        config_name = "config.json" if stem == "model" else "adapter_config.json"
        config = try_to_load_from_cache(location, config_name)
        if not isinstance(config, str):
            return []
        folder = Path(config).parent
    return sorted(folder.glob(f"{stem}*.safetensors")) or sorted(folder.glob(f"*{stem}*.bin"))


def weights_digest(name: StrPath) -> str:
    """Return a digest of the weights alone. Moving the model, or editing its other files, does not change it."""
    location = locate_pretrained(name)
    if base := adapter_base(location):
        return digest([weights_digest(base), *map(file_digest, weight_files(location, "adapter_model"))])
    return digest([file_digest(file) for file in weight_files(location)])


def weight_scale(name: StrPath) -> float | None:
    """Return the median RMS of the matrices in the text model's blocks, or None if they have not been downloaded."""
    location = locate_pretrained(name)
    if base := adapter_base(location):
        return weight_scale(base)
    scales = []
    for key, tensor in stored_tensors(location):
        if _is_text_block_matrix(key, tensor):
            rows = tensor.flatten(0, -2)[:_ROWS_MEASURED]
            scales.append(float(rows.float().square().mean().sqrt()))
    return statistics.median(scales) if scales else None


def _is_text_block_matrix(key: str, tensor: Any) -> bool:
    is_matrix = tensor.dim() >= 2 and key.endswith(("weight", "_proj"))
    is_quantized = not tensor.is_floating_point() or tensor.itemsize == 1
    is_in_text_block = bool(_IN_A_BLOCK.search(key)) and not _NOT_TEXT.search(key)
    return is_matrix and not is_quantized and is_in_text_block


def stored_tensors(location: str) -> Iterator[tuple[str, Any]]:
    """Yield each tensor with its name in the files. They are memory-mapped, so only what is used is read."""
    import torch
    from safetensors.torch import load_file

    for file in weight_files(location):
        if file.suffix == ".safetensors":
            yield from load_file(file).items()
        else:
            yield from torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file)).items()


def make_weights_readable(folder: Path) -> None:
    """Give the weight files their folder's permissions, which show the umask.

    safetensors writes for the owner alone, and a server often runs as another user.
    """
    for file in folder.glob("*.safetensors"):
        file.chmod(folder.stat().st_mode & 0o666)
