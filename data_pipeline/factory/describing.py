"""Docstrings from a model, for the functions that have none and that would otherwise be problems."""

import dataclasses
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.docstrings import describes, with_models_description
from codexlab.data_pipeline.factory.extract.step import Extraction
from codexlab.data_pipeline.factory.records import BY_EXAMPLES, Function
from codexlab.distributed.executors.task import task_folder
from codexlab.eval.docstrings.copying import copies_body
from codexlab.eval.docstrings.describing import DescribeConfig, docstring_request
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.problem import Problem
from codexlab.problems.sample import SAMPLES
from codexlab.sampling.sources import open_model
from codexlab.sampling.stage import write_samples

MakeCandidates = Callable[[Iterable[Function], str], Iterator[Candidate | Dropped]]  # the text labels its progress


class Describer:
    def __init__(self, model: str, config: MineConfig) -> None:
        self._config = DescribeConfig(
            n=4, temperature=0.6, max_new_tokens=128, server=config.server, tokenizer=config.tokenizer
        )
        self._keeps_undescribed = config.describe_by_examples
        self._name = Path(model).resolve().name if Path(model).exists() else model  # a path would tell of the host
        self.source = open_model(model, self._config)

    def add_docstrings(
        self, candidates: Iterable[Candidate | Dropped], extraction: Extraction, make: MakeCandidates, work: Path
    ) -> Iterator[Candidate | Dropped]:
        """Yield the candidates, with those that have only examples for a docstring made again with the model's.

        Sampling is slow, so the model is asked only about the functions that are known to give a problem.
        """
        undescribed = {}
        for candidate in candidates:
            if isinstance(candidate, Candidate) and candidate.problem.docstring_origin == BY_EXAMPLES:
                undescribed[candidate.problem.task_id] = candidate
            else:
                yield candidate
        if not undescribed:
            return

        docstrings = self._write_docstrings([candidate.problem for candidate in undescribed.values()], work)
        yield from make(self._described_functions(extraction, docstrings), "finding tests for the described")
        for task_id, candidate in undescribed.items():
            if task_id in docstrings:
                continue
            if self._keeps_undescribed:
                yield candidate
            else:
                yield Dropped.of(candidate.problem, "no_docstring", "the model wrote none that describes it")

    def _described_functions(self, extraction: Extraction, docstrings: dict[str, str]) -> Iterator[Function]:
        for function in extraction.functions():
            if docstring := docstrings.get(function.task_id):
                drafts = tuple(with_models_description(draft, docstring, self._name) for draft in function.drafts)
                yield dataclasses.replace(function, drafts=drafts)

    def _write_docstrings(self, problems: Sequence[Problem], work: Path) -> dict[str, str]:
        """Return, by task id, the likeliest sample that describes the function and does not copy it."""
        requests = [docstring_request(problem) for problem in problems]
        identity = [[request.task_id, request.prompt] for request in requests]
        folder = task_folder(work, "describe", self.source.fingerprint, identity)
        folder.mkdir(exist_ok=True)
        write_samples(self.source, requests, self._config, folder)

        bodies = {problem.task_id: problem.canonical_solution for problem in problems}
        samples = (row for _, row in read_jsonl(folder / SAMPLES))
        docstrings = {}
        for task_id, group in itertools.groupby(samples, lambda sample: sample["task_id"]):
            name = task_id.rpartition(".")[2]
            for sample in sorted(group, key=_finished_and_likely_first):
                text = _clean_text(sample)
                if describes(text, name) and not copies_body(text, bodies[task_id]):
                    docstrings[task_id] = text
                    break
        return docstrings


def _finished_and_likely_first(sample: Row) -> tuple[bool, float]:
    return sample["finish_reason"] == "length", -(sample["mean_logprob"] or 0)


def _clean_text(sample: Row) -> str:
    """Return the sample without examples, whose answers would be guesses, and without a sentence that was cut off."""
    before_examples = sample["completion"].partition(">>>")[0]
    text = "".join(character for character in before_examples if character.isprintable() or character == "\n")
    if sample["finish_reason"] == "length" and (whole_sentences := re.match(r"(?s).*\.(?=\s)", text)):
        text = whole_sentences[0]
    return inspect.cleandoc(text).strip()
