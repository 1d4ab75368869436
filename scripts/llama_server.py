"""llama.cpp's server on loopback, with a model from transformers. The tests and the benchmark both use it."""

import contextlib
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import urllib3

from codexlab.models.export.writing import write_gguf
from codexlab.tokenizer.codec import Codec


@contextlib.contextmanager
def serving(model: Any, codec: Codec, options: str) -> Iterator[str]:
    """Export the model to a temporary GGUF file, serve that, and yield the server's URL."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.gguf")
        write_gguf(model, codec, path, "f32" if model.dtype == torch.float32 else "f16")
        with serving_file(path, options) as url:
            yield url


@contextlib.contextmanager
def serving_file(path: Path, options: str) -> Iterator[str]:
    # Let the system choose a free port.
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = ["llama-server", "-m", str(path), *f"--host 127.0.0.1 --port {port} --offline {options}".split()]
    with subprocess.Popen(command) as server:
        try:
            until_loaded = urllib3.Retry(600, backoff_factor=0.05, backoff_max=0.2, status_forcelist=[503])
            urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=until_loaded)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
