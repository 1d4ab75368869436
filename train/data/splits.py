"""Turns a source into tokenized examples, in a training split and a held-out one."""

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
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import Example
from codexlab.problems.sets import ProblemSet
from codexlab.screening.secrets import PLACEHOLDER
from codexlab.tokenizer.codec import Codec
from codexlab.train.data.encoding import ONE_PROCESS, EncodedRow, RowEncoder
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
    size: int  # in sequences
    target_tokens: int
    example: Callable[[int], Example]  # reads the sequence with this number
    mean_length: float = 0  # of the tokens that an example reads
    max_length: int = 0
    problems: Sequence[Problem] = ()  # for RL, each sequence's problem

    def evenly_spaced(self, limit: int) -> list[int]:
        """Return the numbers of at most `limit` sequences, spread evenly over the split."""
        return list(np.linspace(0, self.size, min(self.size, limit), endpoint=False, dtype=int).tolist())


@dataclasses.dataclass(frozen=True)
class SourceData:
    """A source's two splits and, for examples or problems, what became of its rows."""

    train: Split
    heldout: Split
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)  # the number of rows, by the reason
    left_out_of_chats: dict[str, int] = dataclasses.field(default_factory=dict)  # rows that are kept without a part
    first_row: Sequence[Example] = ()  # the sequences of the first row that gave any
    redacted: int = 0  # the number of rows that have lost a secret key
    truncated: int = 0  # the number of rows that have lost their end
    test_sets: Sequence[str] = ()  # that some kept rows come from


def load_source_data(name: str, source: Source, encoder: RowEncoder, heldout_fraction: float) -> SourceData:
    """Return a source's splits. A corpus comes with its own, so `heldout_fraction` does not apply to it."""
    if isinstance(source, PackedTokens):
        return corpus_data(source, encoder.context_length)
    if isinstance(source, ExampleSet) and source.survey.columns_left_out:
        read = printable(", ".join(sorted(source.survey.columns_read)))
        left_out = printable(", ".join(sorted(source.survey.columns_left_out)))
        warn(f"these columns of {name} are ignored: {left_out}. Training reads: {read}.")
    return _tokenize_rows(name, source, encoder, heldout_fraction)


def corpus_data(packed: PackedTokens, context_length: int) -> SourceData:
    def windows(stream: TokenStream) -> Split:
        target_tokens = max(len(stream) - 1, 0)
        return Split(
            size=math.ceil(target_tokens / context_length),
            target_tokens=target_tokens,
            example=functools.partial(code_window, stream, length=context_length),
            mean_length=context_length,
            max_length=context_length,
        )

    return SourceData(train=windows(packed.split("train")), heldout=windows(packed.split("heldout")))


def target_bytes(example: Example, codec: Codec) -> int:
    """Return the size of the text that is in an example's loss, for bits per byte."""
    learnt_parts = example.parts()[1::2]
    return sum(len(codec.decode_bytes(ids)) for ids in learnt_parts)


def _tokenize_rows(
    name: str, source: ProblemSet | ExampleSet, encoder: RowEncoder, heldout_fraction: float
) -> SourceData:
    tally = _RowTally(source)
    examples = _ExampleFile()
    prompt_hashes = array.array("d")  # one for each sequence
    with Progress("tokenizing", None, "examples") as progress:
        for row in encoder.rows(source):
            progress.advance()
            tally.add(row)
            for sequence in row.sequences:
                prompt_hashes.append(unit_hash("validation", row.prompt))
                examples.add(sequence, row.problem)
    tally.report(name, encoder.objective)

    train_numbers, heldout_numbers = _hold_out_by_prompt(np.asarray(prompt_hashes), heldout_fraction)
    return SourceData(
        train=examples.split(train_numbers),
        heldout=examples.split(heldout_numbers),
        dropped=dict(tally.dropped),
        left_out_of_chats=dict(tally.left_out_of_chats),
        first_row=tally.first_row,
        redacted=tally.redacted,
        truncated=tally.truncated,
        test_sets=tally.test_sets,
    )


def _hold_out_by_prompt(hashes: NDArray[np.float64], fraction: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the numbers of the sequences to train on, and of those to hold out.

    The prompts with the lowest hashes are held out, so two solutions of one problem never fall on both sides.
    """
    distinct_hashes = np.unique(hashes)  # in ascending order
    heldout_prompts = min(math.ceil(fraction * len(distinct_hashes)), len(distinct_hashes) - 1)
    heldout_sequences = np.count_nonzero(hashes < distinct_hashes[heldout_prompts])
    by_hash = np.argsort(hashes, kind="stable")
    return by_hash[heldout_sequences:], by_hash[:heldout_sequences]


class _RowTally:
    """Counts what becomes of a source's rows, and tells the user."""

    def __init__(self, source: ProblemSet | ExampleSet) -> None:
        self._noun = "example"
        self.dropped: collections.Counter[str] = collections.Counter()
        if isinstance(source, ProblemSet):
            self._noun = "problem"
            self.dropped.update(source.skipped)  # when the problems were loaded
        self.sequences = 0
        self.kept = 0  # rows of which nothing is dropped
        self.left_out_of_chats: collections.Counter[str] = collections.Counter()
        self.first_row: Sequence[Example] = ()
        self.redacted = 0
        self.truncated = 0
        self.test_sets = list(dict.fromkeys(imported_test_sets(source)))

    def add(self, row: EncodedRow) -> None:
        self.sequences += len(row.sequences)
        self.left_out_of_chats.update(row.left_out)
        if row.dropped:
            self.dropped[row.dropped] += 1
        else:
            self.kept += 1
        if row.is_redacted:
            self.redacted += 1
        if row.is_truncated:
            self.truncated += 1
        if row.test_set and row.test_set not in self.test_sets:
            self.test_sets.append(row.test_set)
        if not self.first_row:
            self.first_row = row.sequences

    def report(self, name: str, objective: str) -> None:
        """Warn of all that is not trained on as it was given, and fail if nothing is left."""
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.dropped.items()) or "none"
        reasons += "."
        if TEST_SET in self.dropped:
            reasons += " --test_splits trains on test problems too, and the model's scores then say so."
        if ONE_PROCESS in self.dropped:
            reasons += " --rl.allow_one_process also trains on problems whose tests a sample could rig."
        require(self.sequences, f"No {self._noun} in {name} can train {objective}. Dropped: {reasons}")

        if self.redacted:
            warn(
                f"{self.redacted:,} {self._noun}s in {name} hold a key or a token, which is replaced by {PLACEHOLDER}."
            )
        if self.truncated:
            warn(f"{self.truncated:,} {self._noun}s in {name} are too long for the context, and lose their end.")
        if self.dropped:
            dropped = self.dropped.total()
            warn(f"dropped {dropped:,} of the {dropped + self.kept:,} {self._noun}s in {name}: {reasons}")
        for kind, count in self.left_out_of_chats.items():
            part = kind.replace("_", " ")
            warn(f"{count:,} chats in {name} are trained on without their {part}: {_WHY_LEFT_OUT[kind]}.")


class _ExampleFile:
    """Holds tokenized examples in a temporary file, since a large dataset's would not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._offsets = array.array("q", [0])  # example n lies between offsets n and n + 1
        self._target_tokens = array.array("i")
        self._lengths = array.array("i")
        self._problems: list[Problem] = []  # for every example, or for none

    def add(self, example: Example, problem: Problem | None) -> None:
        if problem:
            self._problems.append(problem)
        size = self._file.write(pickle.dumps(example))
        self._offsets.append(self._offsets[-1] + size)
        self._target_tokens.append(example.target_tokens)
        self._lengths.append(example.tokens_read)

    def split(self, numbers: NDArray[np.intp]) -> Split:
        """Return the examples with these numbers, in this order."""
        self._file.flush()
        lengths = np.take(self._lengths, numbers)
        return Split(
            size=len(numbers),
            target_tokens=int(np.take(self._target_tokens, numbers).sum()),
            example=lambda index: self._read(numbers[index]),
            mean_length=int(lengths.sum()) / max(len(numbers), 1),
            max_length=int(lengths.max(initial=0)),
            problems=[self._problems[number] for number in numbers] if self._problems else (),
        )

    def _read(self, number: int) -> Example:
        start, end = self._offsets[number], self._offsets[number + 1]
        example: Example = pickle.loads(os.pread(self._file.fileno(), end - start, start))
        return example
