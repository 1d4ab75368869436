"""Each source as examples of (context, target), in a training split and a held-out one."""

import array
import collections
import dataclasses
import functools
import math
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.io.errors import printable, require
from codexlab.io.progress import Progress, warn
from codexlab.outputs.fingerprints import unit_hash
from codexlab.outputs.token_shards import PackedTokens, TokenStream
from codexlab.problems.prompts import Example
from codexlab.problems.sets import ProblemSet
from codexlab.screening.secrets import PLACEHOLDER
from codexlab.train.data.encoding import RowEncoder
from codexlab.train.data.examples import ExampleSet
from codexlab.train.data.screening import TEST_SET, imported_test_sets
from codexlab.train.data.sources import Source
from codexlab.train.objectives import code_window

_WHY_LEFT_OUT = {
    "reasoning": "the chat template's prompt turns thinking off; see --chat_template_kwargs",
    "text_beside_calls": "the chat template shows a reply's tool call alone; see --chat_template",
    "tools": "the chat template does not show them; see --chat_template",
}


@dataclasses.dataclass(frozen=True)
class Split:
    size: int
    target_tokens: int
    example: Callable[[int], Example]
    mean_length: float = 0  # of the tokens that an example reads

    def spread(self, most: int) -> list[int]:
        """Up to so many indices, evenly spaced."""
        return list(np.linspace(0, self.size, min(self.size, most), endpoint=False, dtype=int).tolist())


@dataclasses.dataclass(frozen=True)
class Data:
    train: Split
    heldout: Split
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)  # rows, by the reason
    left_out_of_chats: dict[str, int] = dataclasses.field(default_factory=dict)  # rows that are kept without a part
    first_row: Sequence[Example] = ()  # its sequences
    redacted: int = 0  # rows that have lost a key
    test_sets: Sequence[str] = ()  # that rows are from


def data_of(name: str, source: Source, encoder: RowEncoder, heldout_fraction: float) -> Data:
    if isinstance(source, PackedTokens):
        return corpus_data(source, encoder.context_length)
    if isinstance(source, ExampleSet) and (left_out := source.survey.columns_left_out):
        read = source.survey.columns_read
        warn(f"of {name}, the columns {_listed(read)} are read, and these are left out: {_listed(left_out)}")
    return _supervised_data(name, source, encoder, heldout_fraction)


def _listed(columns: set[str]) -> str:
    return printable(", ".join(sorted(columns)))


def corpus_data(packed: PackedTokens, context_length: int) -> Data:
    def windows(stream: TokenStream) -> Split:
        targets = max(len(stream) - 1, 0)
        window = functools.partial(code_window, stream, length=context_length)
        return Split(math.ceil(targets / context_length), targets, window, context_length)

    return Data(windows(packed.split("train")), windows(packed.split("heldout")))


def _supervised_data(name: str, source: ProblemSet | ExampleSet, encoder: RowEncoder, heldout_fraction: float) -> Data:
    dropped = collections.Counter(source.skipped if isinstance(source, ProblemSet) else {})
    left_out: collections.Counter[str] = collections.Counter()
    kept = _ExampleFile()
    hashes = array.array("d")  # of each sequence's prompt
    first_row: Sequence[Example] = ()
    redacted = 0
    test_sets = dict.fromkeys(imported_test_sets(source))
    with Progress("tokenizing", None, "examples") as progress:
        for row in encoder.rows(source):
            progress.advance()
            if row.dropped:
                dropped[row.dropped] += 1
            left_out.update(row.left_out)
            redacted += row.is_redacted
            test_sets |= {row.test_set: None} if row.test_set else {}
            for sequence in row.sequences:
                hashes.append(unit_hash("validation", row.prompt))
                kept.add(sequence)
            first_row = first_row or row.sequences
    noun = "problem" if isinstance(source, ProblemSet) else "example"
    advice = " --test_splits trains on test problems too, and the model's scores then say so." * (TEST_SET in dropped)
    require(hashes, f"No {noun} in {name} can train {encoder.objective}. Dropped: {dict(dropped)}.{advice}")
    if redacted:
        warn(f"{redacted:,} {noun}s in {name} hold a key or a token, which is replaced by {PLACEHOLDER}.")
    if dropped:
        warn(
            f"{dropped.total()} of the {dropped.total() + len(hashes)} in {name} are left out: {dict(dropped)}.{advice}"
        )
    for kind, count in left_out.items():
        warn(f"{count:,} chats in {name} are trained on without their {kind.replace('_', ' ')}: {_WHY_LEFT_OUT[kind]}.")
    # By prompt, so that two solutions of one problem never fall on both sides.
    prompts = np.unique(hashes)
    held = min(math.ceil(heldout_fraction * len(prompts)), len(prompts) - 1)
    heldout, train = np.split(np.argsort(hashes, kind="stable"), [np.count_nonzero(hashes < prompts[held])])
    splits = kept.split(train), kept.split(heldout)
    return Data(*splits, dict(dropped), dict(left_out), first_row, redacted, list(test_sets))


class _ExampleFile:
    """Tokenized examples wait on disk: a large dataset's would not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._ends = array.array("q", [0])
        self._target_tokens = array.array("i")
        self._lengths = array.array("i")

    def add(self, example: Example) -> None:
        self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(example)))
        self._target_tokens.append(example.target_tokens)
        self._lengths.append(example.tokens_read)

    def split(self, numbers: NDArray[np.intp]) -> Split:
        self._file.flush()

        def example(index: int) -> Example:
            start, end = self._ends[numbers[index] : numbers[index] + 2]
            found: Example = pickle.loads(os.pread(self._file.fileno(), end - start, start))
            return found

        targets, length = (int(np.take(each, numbers).sum()) for each in (self._target_tokens, self._lengths))
        return Split(len(numbers), targets, example, length / max(len(numbers), 1))
