"""`probe memorization`: the share of samples that stand, token for token, in a corpus's training files."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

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
CHARACTERS_A_PASS = 2**23  # of samples, for each reading of the corpus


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

    A token here is a word or a sign; spacing and indentation do not count. A match has eight distinct ones or more.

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
    files = Corpus(corpus)
    settings = arguments_as_config(probe_memorization, min_tokens=min_tokens, passage_tokens=passage_tokens)
    inputs = {"corpus": files.fingerprint()}
    names = [MEMORIZATION, MATCHES]
    with Output(out, "probe memorization", names, settings, inputs | run.inputs, overwrite, run.reads) as output:
        if output.reused:
            return output.reused
        found: collections.Counter[str] = collections.Counter()
        too_short = 0
        with atomic_text(output.path / MATCHES) as matches:
            for chunk in _chunks(run.samples()):
                index = VerbatimIndex([each.body for each in chunk], min_tokens, passage_tokens)
                too_short += index.too_short
                for position, file in sorted(index.search(files).items()):
                    sample = chunk[position]
                    found[sample.problem.task_id] += 1
                    matches.write(to_line({"task_id": sample.problem.task_id, "completion": sample.body, **file}))
        figures = {
            "run": run.description(),
            **vars(settings),
            "corpus_files": count_files(files.shards("train")),
            "found": found.total(),
            "too_short": too_short,
            "share": estimate([found[task_id] / size for task_id, size in run.sizes.items()]),
        }
        write_json(output.path / MEMORIZATION, figures)
        return output.finish(figures)


def _chunks(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    bare = (dataclasses.replace(sample, row={}) for sample in samples)
    return batches_by_size(bare, lambda sample: len(sample.code) + 1, CHARACTERS_A_PASS + 1)
