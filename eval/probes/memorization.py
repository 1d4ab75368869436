"""`probe memorization`: the share of samples that stand, token for token, in a corpus's training files."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.eval.pass_at_k import estimate
from codexlab.eval.probes.verbatim import VerbatimIndex
from codexlab.eval.runs import Run
from codexlab.io.batching import batches_by_size
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic_text, write_json
from codexlab.io.jsonl import to_line
from codexlab.outputs.corpus_files import Corpus, count_files
from codexlab.outputs.folder import Output, Result
from codexlab.problems.sample import Sample
from codexlab.settings.identity import arguments_as_config

MEMORIZATION = "memorization.json"
MATCHES = "matches.jsonl"
CHARACTERS_PER_PASS = 2**23  # how much of the samples is searched for in each pass over the corpus


def probe_memorization(
    samples: StrPath,
    out: StrPath,
    *,
    corpus: StrPath,
    problems: StrPath | None = None,
    min_tokens: int = 15,
    passage_tokens: int = 50,
    overwrite: bool = False,
) -> Result:
    """Measure the share of samples that are found in the training corpus, whole or by a long passage.

    A token here is a word or a symbol; spacing and indentation do not count. A match has at least eight distinct
    tokens.

    Args:
        samples: The folder of a `sample`, `grade` or `evaluate` run, or a file of samples.
        out: The folder for memorization.json, and matches.jsonl with the file that holds each match.
        corpus: A folder from `corpus build`. Its training split is searched.
        problems: By default those that the folder was made on, or else humaneval.
        min_tokens: A shorter sample, such as `return x + y`, is never a match.
        passage_tokens: A longer sample matches if this many of its tokens in a row do.
        overwrite: Replace output that was made from other settings or inputs.
    """
    require(1 <= min_tokens <= passage_tokens, "min_tokens must be at least 1, and at most passage_tokens.")
    require(passage_tokens <= 10**9, "passage_tokens must be at most 1,000,000,000.")
    run = Run(samples, problems)
    training_corpus = Corpus(corpus)
    settings = arguments_as_config(probe_memorization, min_tokens=min_tokens, passage_tokens=passage_tokens)
    inputs = {"corpus": training_corpus.fingerprint(), **run.inputs}
    files = [MEMORIZATION, MATCHES]
    with Output(out, "probe memorization", files, settings, inputs, overwrite, run.reads) as output:
        if output.reused:
            return output.reused
        matches, too_short = _write_matches(run, training_corpus, min_tokens, passage_tokens, output.path / MATCHES)
        summary = {
            "run": run.description(),
            "min_tokens": min_tokens,
            "passage_tokens": passage_tokens,
            "corpus_files": count_files(training_corpus.shards("train")),
            "found": matches.total(),
            "too_short": too_short,
            "share": estimate([matches[task_id] / size for task_id, size in run.sizes.items()]),
        }
        write_json(output.path / MEMORIZATION, summary)
        return output.finish(summary)


def _write_matches(
    run: Run, corpus: Corpus, min_tokens: int, passage_tokens: int, path: Path
) -> tuple[collections.Counter[str], int]:
    """Write each sample that the corpus holds. Return their number by task id, and how many samples are too short."""
    matches: collections.Counter[str] = collections.Counter()
    too_short = 0
    with atomic_text(path) as file:
        for batch in _batches(run.samples()):
            index = VerbatimIndex([sample.body for sample in batch], min_tokens, passage_tokens)
            too_short += index.too_short
            for position, corpus_file in sorted(index.search(corpus).items()):
                sample = batch[position]
                matches[sample.problem.task_id] += 1
                file.write(to_line({"task_id": sample.problem.task_id, "completion": sample.body, **corpus_file}))
    return matches, too_short


def _batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    without_rows = (dataclasses.replace(sample, row={}) for sample in samples)  # to save memory
    return batches_by_size(without_rows, lambda sample: len(sample.code) + 1, CHARACTERS_PER_PASS + 1)
