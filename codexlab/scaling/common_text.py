"""Measuring models on the very same held-out text, so that they compare whatever their tokenizers."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.models.loading import model_fingerprint
from codexlab.models.settings import Precision
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output
from codexlab.train.measuring import measure_texts

_CHARACTERS_A_TOKEN = 3  # of code, in most tokenizers


@dataclasses.dataclass(frozen=True)
class CommonText:
    pieces: Sequence[str]
    context_length: int
    precision: Precision

    @classmethod
    def of(cls, corpus: Path, count: int, context_length: int, precision: Precision) -> "CommonText":
        """Cut the held-out files into pieces of about one context each, and draw `count` of them by their hashes."""
        texts = itertools.chain.from_iterable(Corpus(corpus).batches("heldout"))
        pieces = itertools.chain.from_iterable(_pieces(text, _CHARACTERS_A_TOKEN * context_length) for text in texts)
        drawn = heapq.nsmallest(count, pieces, key=digest)
        require(drawn, f"{corpus} holds nothing out. Raise --corpus.heldout_fraction.")
        return cls(drawn, context_length, precision)

    def measure(self, model: StrPath, out: Path) -> Row:
        """Return the model's loss and bits per byte. The folder keeps them, since a large model takes a while."""
        inputs = {"model": model_fingerprint(model), "text": digest(dataclasses.astuple(self))}
        with Output(out, "scaling measure", [], None, inputs, overwrite=True) as output:
            if output.reused:
                return output.reused.counts
            from codexlab.sampling.scoring import Scorer  # it imports torch

            scorer = Scorer.load(model, self.precision)
            return output.finish(measure_texts(scorer, self.pieces, self.context_length)).counts


def _pieces(text: str, characters: int) -> Iterator[str]:
    """Yield the text in pieces of whole lines. Only a piece of one line can be longer than `characters`."""
    piece = ""
    for line in text.splitlines(keepends=True):
        if piece and len(piece) + len(line) > characters:
            yield piece
            piece = ""
        piece += line
    if piece.strip():
        yield piece
