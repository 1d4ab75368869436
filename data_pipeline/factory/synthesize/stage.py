"""The command `problems synthesize`, and its output folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from codexlab.data_pipeline.datasets.assembly import CASES, WORK, cases_row
from codexlab.data_pipeline.factory.synthesize import topics
from codexlab.data_pipeline.factory.synthesize.config import SynthesizeConfig
from codexlab.data_pipeline.factory.synthesize.novelty import Novelty
from codexlab.data_pipeline.factory.synthesize.waves import Waves
from codexlab.data_pipeline.factory.teacher import Teacher
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import forget_tasks
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic_text
from codexlab.io.jsonl import to_line
from codexlab.io.progress import warn
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.dataset import DATASET_FILES, Provenance, write_dataset
from codexlab.problems.problem import Problem
from codexlab.sampling.sources import same_model
from codexlab.sandbox.selftest import choose_isolation
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.screen import redacted_drop

_STAGE = "problems synthesize"


def synthesize_problems(
    out: StrPath, config: SynthesizeConfig | None = None, *, model: StrPath, overwrite: bool = False
) -> Result:
    """Have a chat model write short exercises, and keep those on which its independent solutions agree.

    Args:
        out: The folder for problems.jsonl, cases.jsonl, dropped.jsonl and the dataset.
        config: What the model is asked for, and which exercises are kept.
        model: A chat model: its folder, a name on the Hub, or its name on the server.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or SynthesizeConfig()
    novelty = Novelty(config)
    questions, subjects_digest = _questions(config, novelty.benchmarks)
    teacher = Teacher(os.fspath(model), config.sampling())

    inputs = {
        "model": teacher.source.fingerprint,
        "topics": subjects_digest,
        "benchmarks": novelty.benchmark_tests.fingerprint,
        "distinct_from": digest([problem_set.fingerprint() for problem_set in novelty.earlier_sets]),
    }
    reads = [*novelty.benchmark_tests.paths, *(problem_set.path for problem_set in novelty.earlier_sets)]
    also_valid = same_model(teacher.source, out, overwrite)
    with Output(
        out, _STAGE, [*DATASET_FILES, CASES], config, inputs, overwrite, reads, also_valid=also_valid
    ) as output:
        if output.reused:
            return output.reused
        choose_isolation(config.isolation)
        folder = output.path.resolve()
        (folder / WORK).mkdir(exist_ok=True)

        provenance = Provenance(_STAGE, novelty.benchmarks.names, tested_against=novelty.benchmark_tests.names)
        with Runner(config, folder / WORK) as runner, atomic_text(folder / CASES) as cases_file:
            waves = Waves(teacher, questions, novelty, config, runner, folder / WORK)
            counts = write_dataset(folder, _writing_cases(waves.outcomes(), cases_file), provenance)
        require(
            counts["candidates"],
            f"{teacher.name} listed no exercise in {waves.asked} replies. It must be a chat model that can write code.",
        )
        forget_tasks(folder / WORK)
        if waves.kept < config.count:
            warn(
                f"the model stopped giving new exercises, after {waves.kept:,} of {config.count:,}. Try other topics "
                f"or a stronger model. `codexlab problems show {out}` says why the others were dropped."
            )
        return output.finish(counts | {"questions": waves.asked, "tokens": waves.tokens})


def _questions(config: SynthesizeConfig, benchmarks: Benchmarks) -> tuple[Iterator[topics.Question], str]:
    """Return the endless questions for the model, and a fingerprint of what they are about."""
    if config.corpus:
        corpus = Corpus(config.corpus)
        return topics.snippet_questions(corpus, benchmarks, config.seed), corpus.fingerprint()
    listed = topics.read_topics(Path(config.topics or topics.PACKAGED_TOPICS))
    return topics.topic_questions(listed, config.seed), digest(listed)


def _writing_cases(outcomes: Iterable[Candidate | Dropped], cases_file: TextIO) -> Iterator[Problem | Dropped]:
    for outcome in outcomes:
        if isinstance(outcome, Dropped):
            yield redacted_drop(outcome)
        else:
            cases_file.write(to_line(cases_row(outcome)))
            yield outcome.problem
