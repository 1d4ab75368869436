"""Docstrings from a model, for the functions that have none and that would otherwise be problems.

A docstring is kept only if a solution that is written from it passes the function's tests.
"""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.docstrings import describes, with_models_description
from codexlab.data_pipeline.factory.extract.step import Extraction
from codexlab.data_pipeline.factory.records import BY_EXAMPLES, Function
from codexlab.data_pipeline.factory.teacher import Teacher
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.eval.docstrings.copying import copies_body
from codexlab.eval.docstrings.describing import docstring_request
from codexlab.io.files import read_json, write_json
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import code_block, docstring_block
from codexlab.problems.sample import Completion
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.verifier.verifier import Verifier

MakeCandidates = Callable[[Iterable[Function], str], Iterator[Candidate | Dropped]]  # the text labels its progress
_DOCSTRINGS = "docstrings.json"
_FUNCTIONS_A_TASK = 128
_DOCSTRINGS_A_FUNCTION = 4
_SOLUTIONS_A_DOCSTRING = 4
_TEMPERATURE = 0.6
_TOKENS = 128
_EXTRA_CHAT_TOKENS = 256  # for the code that the model may repeat
_QUESTION = (
    "{code}\n\nWrite a docstring for `{name}`. A programmer must be able to write its body from the docstring alone, "
    "so say exactly what it returns. Give no examples and no code."
)
_QUOTED = re.compile(r'"""(.*?)(?:"""|\Z)', re.DOTALL)


class Describer:
    """Has one model write docstrings, and the same model or another write solutions from them."""

    def __init__(self, model: str, config: MineConfig) -> None:
        self._config = config
        sampling = SamplingConfig(n=1, chat=config.chat, server=config.server, tokenizer=config.tokenizer)
        self.writer = self.solver = Teacher(model, sampling)
        if config.solve_with:
            self.solver = Teacher(config.solve_with, dataclasses.replace(sampling, tokenizer=None))

    def add_docstrings(
        self,
        candidates: Iterable[Candidate | Dropped],
        extraction: Extraction,
        make: MakeCandidates,
        runner: Runner,
        work: Path,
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

        docstrings = self._docstrings([candidate.problem for candidate in undescribed.values()], runner, work)
        yield from make(self._described_functions(extraction, docstrings), "finding tests for the described")
        for task_id, candidate in undescribed.items():
            if task_id in docstrings:
                continue
            if self._config.describe_by_examples:
                yield candidate
            else:
                detail = f"{self.solver.name} passed its tests from none of the docstrings that were written"
                yield Dropped.of(candidate.problem, "unproven_docstring", detail)

    def _described_functions(self, extraction: Extraction, docstrings: dict[str, str]) -> Iterator[Function]:
        for function in extraction.functions():
            if docstring := docstrings.get(function.task_id):
                drafts = tuple(with_models_description(draft, docstring, self.writer.name) for draft in function.drafts)
                yield dataclasses.replace(function, drafts=drafts)

    def _docstrings(self, problems: Sequence[Problem], runner: Runner, work: Path) -> dict[str, str]:
        models = [(teacher.source.fingerprint, teacher.is_chat) for teacher in (self.writer, self.solver)]
        tasks = []
        for start in range(0, len(problems), _FUNCTIONS_A_TASK):
            shard = problems[start : start + _FUNCTIONS_A_TASK]
            folder = task_folder(work, "describe", models, [problem.fingerprint() for problem in shard])
            tasks.append(Task(folder, functools.partial(self._describe_shard, shard)))
        runner.run("writing docstrings", tasks, in_this_process=True)

        docstrings: dict[str, str] = {}
        for task in tasks:
            docstrings |= read_json(task.folder / _DOCSTRINGS)
        return docstrings

    def _describe_shard(self, problems: Sequence[Problem], folder: Path) -> None:
        """Store each function's likeliest docstring that leads to a solution, by task id."""
        untried = dict(zip((problem.task_id for problem in problems), self._write(problems), strict=True))
        proven = {}
        with Verifier(isolation=self._config.isolation, stop_at_first_failure=True) as verifier:
            while pending := [problem for problem in problems if untried.get(problem.task_id)]:
                described = [_with_docstring(problem, untried[problem.task_id].pop(0)) for problem in pending]
                for problem, programs in zip(
                    described, self.solver.solve(described, _SOLUTIONS_A_DOCSTRING), strict=True
                ):
                    verdicts = [verifier.submit(problem, program) for program in set(programs)]
                    if any(verdict.result().passed for verdict in verdicts):
                        proven[problem.task_id] = problem.docstring
                        del untried[problem.task_id]
        write_json(folder / _DOCSTRINGS, proven)

    def _write(self, problems: Sequence[Problem]) -> Iterator[list[str]]:
        """Yield, for each function, the samples that describe it and do not copy it, the likeliest first."""
        is_chat = self.writer.is_chat
        requests = [_request(problem, is_chat) for problem in problems]
        all_samples = self.writer.ask(requests, _TEMPERATURE, _TOKENS + _EXTRA_CHAT_TOKENS * is_chat)
        for problem, samples in zip(problems, all_samples, strict=True):
            name = problem.method or problem.entry_point
            texts = dict.fromkeys(_clean_text(sample) for sample in sorted(samples, key=_finished_and_likely_first))
            yield [
                text for text in texts if describes(text, name) and not copies_body(text, problem.canonical_solution)
            ]


def _request(problem: Problem, is_chat: bool) -> Request:
    numbers = range(_DOCSTRINGS_A_FUNCTION)
    if is_chat:
        code = code_block(problem.signature + problem.canonical_solution)
        question = _QUESTION.format(code=code, name=problem.method or problem.entry_point)
        return Request(problem.task_id, question, (), numbers, is_chat=True)
    for_codex_d = docstring_request(problem)
    return Request(problem.task_id, for_codex_d.prompt, for_codex_d.stops, numbers)


def _with_docstring(problem: Problem, docstring: str) -> Problem:
    """The prompt has no examples, since a solution that followed those would say nothing of the words."""
    prompt = problem.signature + docstring_block(docstring, problem.body_indent)
    return dataclasses.replace(problem, prompt=prompt, docstring=docstring)


def _finished_and_likely_first(sample: Completion) -> tuple[bool, float]:
    return sample.finish_reason == "length", -(sample.mean_logprob or 0)


def _clean_text(sample: Completion) -> str:
    """Return the docstring without examples, whose answers would be guesses, or a sentence that was cut off."""
    quoted = _QUOTED.findall(sample.completion)  # a chat model may repeat the code around its docstring
    text = quoted[-1] if quoted else re.sub(r"(?m)^```.*\n?", "", sample.completion)
    before_examples = re.split(r">>>|(?m:^[ \t]*Examples?:)", text)[0]
    text = "".join(character for character in before_examples if character.isprintable() or character == "\n")
    if sample.finish_reason == "length" and (whole_sentences := re.match(r"(?s).*\.(?=\s)", text)):
        text = whole_sentences[0]
    return inspect.cleandoc(text).strip()
