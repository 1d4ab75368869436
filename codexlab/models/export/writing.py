"""The GGUF file itself, written a tensor at a time."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from codexlab.models.export.architectures import architecture_of, named_tensors, write_settings
from codexlab.models.export.vocabulary import write_vocabulary
from codexlab.models.loading import end_tokens
from codexlab.tokenizer.codec import Codec

_Type = gguf.GGMLQuantizationType
WEIGHT_TYPES = {
    "f32": (_Type.F32, gguf.LlamaFileType.ALL_F32),
    "f16": (_Type.F16, gguf.LlamaFileType.MOSTLY_F16),
    "bf16": (_Type.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    "q8_0": (_Type.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}


def write_gguf(model: Any, codec: Codec, path: Path, weights: str) -> None:
    matrix_type, file_type = WEIGHT_TYPES[weights]
    writer = gguf.GGUFWriter(path, architecture_of(model.config))
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    write_settings(writer, model.config)
    write_vocabulary(writer, codec, len(model.get_input_embeddings().weight), end_tokens(model))

    # The file lists all its tensors before the first one's data.
    for name, tensor in named_tensors(model):
        stored_type = _stored_type(name, tensor, matrix_type)
        block, block_bytes = gguf.GGML_QUANT_SIZES[stored_type]
        size = tensor.numel() // block * block_bytes
        writer.add_tensor_info(name, tuple(tensor.shape), np.dtype(np.float32), size, raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in named_tensors(model):
        values = tensor.float().contiguous().numpy()
        writer.write_tensor_data(gguf.quantize(values, _stored_type(name, tensor, matrix_type)))
    writer.close()


def _stored_type(name: str, tensor: torch.Tensor, matrix_type: _Type) -> _Type:
    # llama.cpp takes norms, biases and learnt positions in fp32 alone.
    if tensor.dim() < 2 or name.startswith("position_embd"):
        return _Type.F32
    block, _ = gguf.GGML_QUANT_SIZES[matrix_type]
    if tensor.shape[-1] % block:  # rows are quantized in whole blocks
        return _Type.F16
    return matrix_type
