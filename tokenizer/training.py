"""A small byte-level vocabulary, for models that are trained from scratch."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from codexlab.io.files import StrPath
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.folder import Output, Result
from codexlab.settings.checks import require_at_least, require_at_most
from codexlab.tokenizer.loading import TOKENIZER_OUTPUT, saving_tokenizer

_END_OF_TEXT = "<|endoftext|>"


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabularyConfig:
    """The size of a new vocabulary.

    Attributes:
        vocab_size: The most tokens it may hold, counting the 256 bytes and the end-of-text token.
    """

    vocab_size: int = 1024

    def __post_init__(self) -> None:
        require_at_least(self, 257, "vocab_size")
        require_at_most(self, 10**7, "vocab_size")


def train_tokenizer(
    corpus: StrPath, out: StrPath, config: VocabularyConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Train a byte-level BPE vocabulary on a corpus's training split.

    Args:
        corpus: A folder written by `corpus build`.
        out: The folder to write, which AutoTokenizer loads.
        config: The vocabulary's size.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or VocabularyConfig()
    built_corpus = Corpus(corpus)
    inputs = {"corpus": built_corpus.fingerprint()}
    with Output(out, "tokenizer train", TOKENIZER_OUTPUT, config, inputs, overwrite) as output:
        if output.reused:
            return output.reused
        tokenizer = byte_level_bpe(built_corpus.batches("train"), config.vocab_size)
        with saving_tokenizer(output.path) as scratch:
            tokenizer.save_pretrained(scratch)
        return output.finish({"vocabulary": len(tokenizer)})


def byte_level_bpe(batches: Iterable[list[str]], size: int) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[_END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(batches, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_END_OF_TEXT)
