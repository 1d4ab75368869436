"""llama.cpp's server on loopback, with a Llama model from transformers. The tests and the benchmark both use it."""

import contextlib
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
import urllib3

from codexlab.tokenizer.codec import Codec


@contextlib.contextmanager
def serving(model: Any, codec: Codec, options: str) -> Iterator[str]:
    """Yields the server's URL."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(model, codec, path := Path(scratch, "model.gguf"))
        command = ["llama-server", "-m", str(path), *f"--host 127.0.0.1 --port {port} --offline {options}".split()]
        with subprocess.Popen(command) as server:
            try:
                patience = urllib3.Retry(600, backoff_factor=0.05, backoff_max=0.2, status_forcelist=[503])
                urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=patience)
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()


def write_gguf(model: Any, codec: Codec, path: Path) -> None:
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    bpe = codec.specification()["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_types([3 if token == codec.eos else 1 for token in range(len(bpe["vocab"]))])
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(codec.eos)
    writer.add_eos_token_id(codec.eos)
    if codec.tokenizer.chat_template:
        writer.add_chat_template(codec.tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring features, not halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        weight = weight.half() if weight.dim() > 1 and weight.dtype != torch.float32 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
