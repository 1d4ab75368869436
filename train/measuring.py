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
from codexlab.train.data.examples import ExampleSet
from codexlab.train.data.screening import TrainingScreen
from codexlab.train.data.sources import Source, open_source
from codexlab.train.data.splits import corpus_data, data_of

if TYPE_CHECKING:  # it imports torch
    from codexlab.sampling.scoring import Scorer

_LARGEST_FILE = 2**20  # bytes, as in the paper's filter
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
        data: A folder of Python files, or one file; a corpus or packed tokens, whose held-out split is measured; or
            examples or problems as `train` takes them, whose completions are.
        context_length: Tokens in a sequence, or the model's own limit if that is lower.
        limit: Measure only this many files or sequences.
        chat: Put problems and prompts to the model as a user's messages. Rows of messages always are.
        precision: auto is bf16 on a GPU that has it, else fp32.
    """
    require(context_length >= 1 and (limit is None or limit >= 1), "context_length and limit must be at least 1.")
    name = os.fspath(data)
    texts = _python_texts(Path(name))
    source = open_source(name) if texts is None else None
    from codexlab.sampling.scoring import Scorer

    scorer = Scorer.load(model, precision)
    context_length = min(context_length, scorer.context_limit)
    if source is None:
        figures = _measure_files(scorer, itertools.islice(texts or (), limit), context_length)
    else:
        figures = _measure_sequences(scorer, _sequences(name, source, scorer.codec, context_length, chat, limit))
    return {"model": os.fspath(model), "data": name, **figures, "context_length": context_length}


def describe_loss(figures: Row) -> str:
    lines = [
        f"loss: {figures['loss']:.4f} nats a token, over {figures['tokens']:,} tokens",
        f"bits per byte: {figures['bits_per_byte']:.4f}",
    ]
    if figures.get("lines"):
        measured = f"{figures['lines']:,} lines in {figures['files']:,} files"
        lines.append(f"exact match of the next line: {figures['next_line_exact_match']:.1%} of {measured}")
    return "\n".join(lines)


def _python_texts(path: Path) -> Iterator[str] | None:
    """None if the path holds something other than source code."""
    if path.is_file():
        return _read_files([path]) if path.suffix == ".py" else None
    if not path.is_dir():
        return None
    if manifest := read_manifest(path):
        if manifest["stage"] != "corpus build":
            return None
        require(manifest["counts"]["heldout_files"], f"{path} holds nothing out. Build it with a heldout_fraction.")
        return itertools.chain.from_iterable(Corpus(path).batches("heldout"))
    files = (file for file in visible_files(path, {"__pycache__", "node_modules"}) if file.suffix == ".py")
    first = next(files, None)
    return _read_files(itertools.chain([first], files)) if first else None


def _read_files(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        is_readable = file.is_file() and file.stat().st_size <= _LARGEST_FILE
        text = decode_source(file.read_bytes()) if is_readable else None
        if text is None:
            warn(f"{file} is left out, since it is not text of at most 1 MiB.")
        elif text.strip():
            yield text


def _measure_files(scorer: "Scorer", texts: Iterable[str], context_length: int) -> Row:
    """Each file is read from its start, in windows that do not overlap."""
    codec = scorer.codec
    totals = _Totals()
    files = matched = lines = 0
    with Progress("measuring", None, "files") as progress:
        for text in texts:
            ids = (*(codec.bos or [codec.eos]), *codec.encode(text))
            starts = range(0, len(ids) - 1, context_length)
            windows = [Example(ids[start : start + 1], ids[start + 1 : start + 1 + context_length]) for start in starts]
            predictions = scorer.predictions(windows)
            totals.nats += sum(sum(prediction.losses) for prediction in predictions)
            totals.tokens += len(ids) - 1
            totals.bytes += len(text.encode())
            first_choices = [token for prediction in predictions for token in prediction.first_choices]
            pieces = codec.token_bytes
            own_matched, own_lines = matched_lines([pieces[i] for i in ids[1:]], [pieces[i] for i in first_choices])
            matched += own_matched
            lines += own_lines
            files += 1
            progress.advance()
    return totals.figures() | {"files": files, "lines": lines, "next_line_exact_match": matched / max(lines, 1)}


def _sequences(
    name: str, source: Source, codec: Codec, context_length: int, chat: bool, limit: int | None
) -> Iterator[Example]:
    if isinstance(source, PackedTokens):
        packed_with = Codec(load_tokenizer(source.tokenizer)).token_bytes
        require(
            codec.token_bytes[: len(packed_with)] == packed_with,
            f"{name} was packed with another tokenizer than the model's. Give the corpus's folder instead.",
        )
        split = corpus_data(source, context_length).heldout
        require(split.size, f"{name} holds nothing out. Build its corpus with a heldout_fraction.")
    else:
        source = _with_every_split(name, source)
        if chat or (isinstance(source, ExampleSet) and source.survey.has_conversations):
            ensure_chat_template(codec)
        screen = TrainingScreen(changes_data=False)  # nothing is learnt here
        split = data_of(name, source, RowEncoder(codec, "codex-s", chat, context_length, screen), 0).train
    return map(split.example, split.spread(limit or split.size))


def _with_every_split(name: str, source: ProblemSet | ExampleSet) -> ProblemSet | ExampleSet:
    """What training leaves out as test data is just what one measures."""
    if isinstance(source, ExampleSet):
        return ExampleSet(name, lambda: ((place, row | {"split": None}) for place, row in source.rows()))
    problems = load_problem_set(name)
    return dataclasses.replace(problems, problems=[dataclasses.replace(each, split="") for each in problems.problems])


def _measure_sequences(scorer: "Scorer", examples: Iterable[Example]) -> Row:
    totals = _Totals()
    sequences = 0
    with Progress("measuring", None, "sequences") as progress:
        for batch in batches_by_size(examples, lambda example: example.tokens_read, _TOKENS_SORTED_AT_ONCE):
            for example, prediction in zip(batch, scorer.predictions(batch), strict=True):
                masked = sum(sum(prediction.losses[run.start : run.stop]) for run in example.masked)
                totals.nats += sum(prediction.losses) - masked
                totals.tokens += example.target_tokens
                totals.bytes += sum(len(scorer.codec.decode_bytes(ids)) for ids in example.parts()[1::2])
            sequences += len(batch)
            progress.advance(len(batch))
    return totals.figures() | {"sequences": sequences}
