"""A random model, tokens and prompts for the benchmarks, from the standard library and with transformers alone."""

import re
import sysconfig
from pathlib import Path

import numpy as np

import codexlab
from codexlab.models.loading import fresh_model, save_model
from codexlab.outputs.folder import Output
from codexlab.outputs.token_shards import STAGE, token_dtype
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, tokenizer_files_in
from codexlab.tokenizer.training import byte_level_bpe

SIZES = {
    "100K": (2, 64),
    "12M": (7, 384),
    "85M": (12, 768),
    "300M": (24, 1024),
    "679M": (24, 1536),
    "2.5B": (32, 2560),
}
CODEX_VOCABULARY = 50_281
_DOCUMENTED_FUNCTION = re.compile(r'^def \w+\(.*\):\n    """(?:(?!""")[\s\S]){200,700}"""\n', re.MULTILINE)


def library_texts(pattern: str = "**/*.py") -> list[str]:
    root = Path(sysconfig.get_path("stdlib"))
    paths = list(root.glob(pattern.removeprefix("**/")))
    for folder in root.iterdir():
        if folder.is_dir() and not re.search("test|-packages", folder.name):
            paths += folder.glob(pattern)
    return [path.read_text(encoding="utf-8", errors="replace") for path in sorted(paths)]


def library_prompts(count: int) -> list[str]:
    """Signatures with their docstrings, about as long as HumanEval's."""
    prompts = []
    for text in library_texts():
        prompts += _DOCUMENTED_FUNCTION.findall(text)
    return prompts[:count]


def save_fresh(size: str, folder: Path, texts: list[str], vocabulary: int = CODEX_VOCABULARY) -> str:
    tokenizer = byte_level_bpe([texts], vocabulary)
    tokenizer.bos_token = tokenizer.unk_token = tokenizer.eos_token  # CTranslate2 needs all three
    codec = Codec(tokenizer)
    layers, width = SIZES[size]
    shape = codexlab.FreshModelConfig(architecture="llama", layers=layers, width=width, heads=width // 64)
    save_model(fresh_model(shape, codec), codec, folder)
    return str(folder)


def save_tokens(model: str, folder: Path, texts: list[str]) -> str:
    """As `corpus build` and `corpus pack` would, but without pyarrow."""
    codec = Codec(load_tokenizer(model))
    dtype = token_dtype(len(codec.token_bytes))
    counts: dict[str, str | int] = {"dtype": dtype}
    with Output(folder, STAGE, ["*/*.bin", *tokenizer_files_in("tokenizer")], codexlab.PackConfig(), {}, False) as out:
        for split, files in {"train": texts[1:], "heldout": texts[:1]}.items():
            ids = np.concatenate([[*codec.encode(text), codec.eos] for text in files]).astype(dtype)
            (folder / split).mkdir()
            ids.tofile(folder / split / "00000.bin")
            counts[f"{split}_tokens"] = len(ids)
        codec.tokenizer.save_pretrained(folder / "tokenizer")
        return str(out.finish(counts).out)
