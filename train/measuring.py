"""`loss`: how well a model predicts code or examples, with no training."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from codexlab.eval.next_line import matched_lines
from codexlab.io.batching import batches_by_size
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress, warn
from codexlab.models.settings import Precision
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.manifest import read_manifest, visible_files
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.prompts import Example
from codexlab.problems.sets import ProblemSet, load_problem_set
from codexlab.pysource.decoding import decode_source
from codexlab.tokenizer.chat import ensure_chat_template
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.data.encoding import RowEncoder
from codexlab.train.data.examples import ExampleSet, Rows
from codexlab.train.data.screening import TrainingScreen
from codexlab.train.data.sources import Source, has_conversations, open_source
from codexlab.train.data.splits import Split, corpus_data, load_source_data, target_bytes

if TYPE_CHECKING:  # it imports torch
    from codexlab.sampling.scoring import Scorer

_MAX_FILE_BYTES = 2**20  # as in the paper's filter
_TOKENS_SORTED_AT_ONCE = 2**14


@dataclasses.dataclass
class _Totals:
    nats: float = 0.0
    tokens: int = 0
    bytes: int = 0

    def figures(self) -> Row:
        require(self.bytes, "The data holds no text to measure.")
        bits_per_byte = self.nats / math.log(2) / self.bytes
        return {"loss": self.nats / self.tokens, "bits_per_byte": bits_per_byte, "tokens": self.tokens}


def measure_loss(
    model: StrPath,
    data: StrPath,
    *,
    context_length: int = 2048,
    limit: int | None = None,
    chat: bool = False,
    precision: Precision = "auto",
) -> Row:
    """Measure a model's loss and bits per byte on code, packed tokens or examples, with no training.

    Args:
        model: A model's or an adapter's folder, a training run's folder, or a name on the Hub.
        data: Python files, as a folder or one file; a corpus or packed tokens, of which the held-out split is
            measured; or examples or problems as `train` takes them, of which the completions are measured.
        context_length: Tokens in a sequence, or the model's own limit if that is lower.
        limit: Measure only this many files or sequences.
        chat: Put problems and prompts to the model as a user's messages. Rows of messages always are.
        precision: auto is bf16 on a GPU that has it, else fp32.
    """
    require(context_length >= 1 and (limit is None or limit >= 1), "context_length and limit must be at least 1.")
    name = os.fspath(data)

    # The data is opened first, so that a wrong path is reported before the model is loaded.
    texts = _python_texts(Path(name))
    source = open_source(name) if texts is None else None
    from codexlab.sampling.scoring import Scorer

    scorer = Scorer.load(model, precision)
    context_length = min(context_length, scorer.context_limit)
    if texts is not None:
        figures = measure_texts(scorer, itertools.islice(texts, limit), context_length)
    else:
        assert source is not None
        split = _split_to_measure(name, source, scorer.codec, context_length, chat)
        numbers = split.evenly_spaced(limit or split.size)
        figures = _measure_sequences(scorer, map(split.example, numbers))
    return {"model": os.fspath(model), "data": name, **figures, "context_length": context_length}


def describe_loss(figures: Row) -> str:
    """Return the results, and then what they were measured on."""
    lines = [f"loss: {figures['loss']:.4f} nats per token", f"bits per byte: {figures['bits_per_byte']:.4f}"]
    if figures.get("lines"):
        lines.append(
            f"exact match of the next line: {figures['next_line_exact_match']:.1%} of {figures['lines']:,} lines"
        )
    unit = "files" if "files" in figures else "sequences"
    lines.append(f"Measured on {figures['tokens']:,} tokens, in {figures[unit]:,} {unit} of {figures['data']}.")
    return "\n".join(lines)


def _python_texts(path: Path) -> Iterator[str] | None:
    """Return the text of each Python file at the path, or None if it holds something other than source code."""
    if path.is_file() and path.suffix == ".py":
        return _read_files([path])
    if not path.is_dir():
        return None

    if manifest := read_manifest(path):  # the output of a command, of which only a corpus holds source code
        if manifest["stage"] != "corpus build":
            return None
        require(manifest["counts"]["heldout_files"], f"{path} holds nothing out. Build it with a heldout_fraction.")
        return itertools.chain.from_iterable(Corpus(path).batches("heldout"))

    files = (file for file in visible_files(path, {"__pycache__", "node_modules"}) if file.suffix == ".py")
    first_file = next(files, None)
    if first_file is None:
        return None
    return _read_files(itertools.chain([first_file], files))


def _read_files(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        text = None
        if file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES:
            text = decode_source(file.read_bytes())
        if text is None:
            warn(f"{file} is left out, since it is not text of at most 1 MiB.")
        elif text.strip():
            yield text


def measure_texts(scorer: "Scorer", texts: Iterable[str], context_length: int) -> Row:
    """Measure the loss, and how many lines greedy decoding would write exactly."""
    codec = scorer.codec
    start_of_file = codec.bos or [codec.eos]
    totals = _Totals()
    files = lines = matches = 0
    with Progress("measuring", None, "files") as progress:
        for text in texts:
            ids = (*start_of_file, *codec.encode(text))
            predictions = scorer.predictions(_cut_into_windows(ids, context_length))

            window_losses = []
            first_choices = []
            for prediction in predictions:
                window_losses.append(sum(prediction.losses))
                first_choices += prediction.first_choices
            totals.nats += sum(window_losses)
            totals.tokens += len(ids) - 1
            totals.bytes += len(text.encode())

            true_tokens = [codec.token_bytes[token] for token in ids[1:]]
            predicted_tokens = [codec.token_bytes[token] for token in first_choices]
            file_matches, file_lines = matched_lines(true_tokens, predicted_tokens)
            matches += file_matches
            lines += file_lines
            files += 1
            progress.advance()
    return totals.figures() | {"files": files, "lines": lines, "next_line_exact_match": matches / max(lines, 1)}


def _cut_into_windows(ids: tuple[int, ...], length: int) -> list[Example]:
    """Cut a file from its start, so that every token but the first is a target in exactly one window."""
    windows = []
    for start in range(0, len(ids) - 1, length):
        windows.append(Example(context=(ids[start],), target=ids[start + 1 : start + 1 + length]))
    return windows


def _split_to_measure(name: str, source: Source, codec: Codec, context_length: int, chat: bool) -> Split:
    """Return the held-out windows of packed tokens, or all of a set of examples or problems."""
    if isinstance(source, PackedTokens):
        packed_vocabulary = Codec(load_tokenizer(source.tokenizer)).token_bytes
        require(
            codec.token_bytes[: len(packed_vocabulary)] == packed_vocabulary,
            f"{name} was packed with another tokenizer than the model's. Give the corpus's folder instead.",
        )
        heldout = corpus_data(source, context_length).heldout
        require(heldout.size, f"{name} holds nothing out. Build its corpus with a heldout_fraction.")
        return heldout

    source = _without_split_marks(name, source)
    if chat or has_conversations(source):
        ensure_chat_template(codec)
    screen = TrainingScreen(changes_data=False)  # nothing is learnt here, so nothing needs to be kept out
    encoder = RowEncoder(codec, "codex-s", chat, context_length, screen)
    return load_source_data(name, source, encoder, heldout_fraction=0).train


def _without_split_marks(name: str, source: ProblemSet | ExampleSet) -> ProblemSet | ExampleSet:
    """Training leaves out the rows that are marked as test data, but those are just what one wants to measure."""
    if isinstance(source, ExampleSet):

        def unmarked_rows() -> Rows:
            for place, row in source.rows():
                yield place, row | {"split": None}

        return ExampleSet(name, unmarked_rows)

    problem_set = load_problem_set(name)
    problems = [dataclasses.replace(problem, split="") for problem in problem_set.problems]
    return dataclasses.replace(problem_set, problems=problems)


def _measure_sequences(scorer: "Scorer", examples: Iterable[Example]) -> Row:
    totals = _Totals()
    sequences = 0
    with Progress("measuring", None, "sequences") as progress:
        for batch in batches_by_size(examples, lambda example: example.tokens_read, _TOKENS_SORTED_AT_ONCE):
            for example, prediction in zip(batch, scorer.predictions(batch), strict=True):
                # The scorer also scores a conversation's later prompts, which do not count.
                masked_nats = sum(sum(prediction.losses[span.start : span.stop]) for span in example.masked)
                totals.nats += sum(prediction.losses) - masked_nats
                totals.tokens += example.target_tokens
                totals.bytes += target_bytes(example, scorer.codec)
            sequences += len(batch)
            progress.advance(len(batch))
    return totals.figures() | {"sequences": sequences}
