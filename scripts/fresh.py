"""A random model and its tokenizer for the benchmarks, made with no downloads."""

from pathlib import Path

import codexlab
from codexlab.models.loading import fresh_model, save_model
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

SIZES = {"12M": (7, 384), "85M": (12, 768), "300M": (24, 1024), "679M": (24, 1536), "2.5B": (32, 2560)}


def save_fresh(size: str, folder: Path) -> str:
    corpus = codexlab.build_corpus("builtin:stdlib", folder / "corpus").out
    tokenizer = codexlab.train_tokenizer(corpus, folder / "tokenizer", codexlab.VocabularyConfig(vocab_size=32768)).out
    (layers, width), codec = SIZES[size], Codec(load_tokenizer(tokenizer))
    shape = codexlab.FreshModelConfig(architecture="llama", layers=layers, width=width, heads=width // 64)
    codec.tokenizer.bos_token = codec.tokenizer.unk_token = codec.tokenizer.eos_token  # CTranslate2 needs all three
    save_model(fresh_model(shape, codec), codec, folder / "model")
    return str(folder / "model")
