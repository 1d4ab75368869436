"""The steps of synthesis, on one batch of questions after another, until enough exercises have been kept."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from codexlab.data_pipeline.datasets.assembly import verify
from codexlab.data_pipeline.datasets.checking import STRICT_CONDITIONS, read_candidates
from codexlab.data_pipeline.factory.synthesize import writing
from codexlab.data_pipeline.factory.synthesize.agreement import find_references
from codexlab.data_pipeline.factory.synthesize.config import SynthesizeConfig
from codexlab.data_pipeline.factory.synthesize.exercise import Exercise
from codexlab.data_pipeline.factory.synthesize.novelty import Novelty
from codexlab.data_pipeline.factory.synthesize.statements import statement_key
from codexlab.data_pipeline.factory.synthesize.topics import Question
from codexlab.data_pipeline.factory.teacher import Teacher
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.progress import say
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.problems.problem import HELDOUT, TRAIN, TaskIds
from codexlab.settings.identity import result_settings

K = TypeVar("K")
V = TypeVar("V")
_FEWEST_QUESTIONS = 8  # in a wave
_MOST_QUESTIONS = 1024
_MOST_QUESTIONS_AT_FIRST = 128  # a model that can write no exercise should show that soon
_SPARE = 1.2  # the yield falls as the set grows, and a small last wave is slow
_FRUITLESS_QUESTIONS = 64  # after so many in a row, the model has nothing new to write
# The sizes of tasks. Each is enough to fill the sampler's batch.
_QUESTIONS_A_TASK = 256
_STATEMENTS_A_TASK = 512
_EXERCISES_A_TASK = 32


@dataclasses.dataclass
class Waves:
    """One run. Every step is a task, and a wave's size follows from the earlier waves alone, so a run can resume.

    Attributes:
        asked: How many questions the model has been asked.
        tokens: How many tokens it has written.
    """

    teacher: Teacher
    questions: Iterator[Question]
    novelty: Novelty
    config: SynthesizeConfig
    runner: Runner
    work: Path
    asked: int = 0
    kept: int = 0
    tokens: int = 0
    _task_ids: TaskIds = dataclasses.field(default_factory=TaskIds)

    def outcomes(self) -> Iterator[Candidate | Dropped]:
        """Yield what becomes of each statement, until `count` are kept or the model stops giving new exercises."""
        fruitless = 0
        while self.kept < self.config.count and fruitless < _FRUITLESS_QUESTIONS:
            size = self._next_size()
            kept_before = self.kept
            for outcome in self._wave(size):
                if self.kept == self.config.count:
                    break
                if isinstance(outcome, Candidate):
                    self.kept += 1
                yield outcome
            fruitless = fruitless + size if self.kept == kept_before else 0
            say(f"  kept {self.kept:,} of {self.config.count:,} exercises, after {self.asked:,} questions")

    def _next_size(self) -> int:
        """Return the number of questions that should give the missing exercises, at the yield so far."""
        exercises_a_question = (self.kept + 1) / (self.asked + 1)
        wanted = math.ceil((self.config.count - self.kept) / exercises_a_question * (_SPARE if self.asked else 1))
        most = min(_MOST_QUESTIONS, max(_MOST_QUESTIONS_AT_FIRST, 4 * self.asked))
        if self.asked and not self.kept:
            most = _FRUITLESS_QUESTIONS
        return max(_FEWEST_QUESTIONS, min(wanted, most))

    def _wave(self, size: int) -> Iterator[Candidate | Dropped]:
        statements = {}
        for statement in self._list_statements(size):
            task_id = self._task_ids.claim(f"exercise/{statement_key(statement)}")
            try:
                self.novelty.require_new_statement(task_id, statement)
                statements[task_id] = statement
            except Unsuitable as unsuitable:
                yield writing.drop(task_id, statement, unsuitable, self.teacher.name)

        exercises, unwritten = self._write_exercises(statements)
        yield from unwritten

        verified = []
        for outcome in self._verified_candidates(exercises):
            if isinstance(outcome, Dropped):
                yield outcome
            else:
                verified.append(outcome)

        # Exercises on one topic stand together, and the first of a set should be a fair sample of it.
        verified.sort(key=lambda candidate: unit_hash(candidate.problem.task_id))
        rejections = self.novelty.rejections([candidate.problem for candidate in verified], self.runner, self.work)
        for candidate, rejection in zip(verified, rejections, strict=True):
            task_id = candidate.problem.task_id
            if rejection:
                yield writing.drop(task_id, statements[task_id], rejection, self.teacher.name)
            else:
                split = HELDOUT if unit_hash(HELDOUT, task_id) < self.config.heldout_fraction else TRAIN
                yield dataclasses.replace(candidate, problem=dataclasses.replace(candidate.problem, split=split))

    def _list_statements(self, size: int) -> list[str]:
        questions = dict(enumerate(itertools.islice(self.questions, size), start=self.asked))
        self.asked += size
        work = functools.partial(writing.list_statements, self.teacher)
        folders = self._run_model("listing exercises", "list", questions, _QUESTIONS_A_TASK, work)
        return list(itertools.chain.from_iterable(map(writing.read_statements, folders)))

    def _write_exercises(self, statements: Mapping[str, str]) -> tuple[list[Exercise], list[Dropped]]:
        work = functools.partial(writing.write_exercises, self.teacher, self.config)
        exercises = []
        unwritten = []
        for folder in self._run_model("sampling solutions", "write", statements, _STATEMENTS_A_TASK, work):
            written, dropped = writing.read_exercises(folder)
            exercises += written
            unwritten += dropped
        return exercises, unwritten

    def _run_model(
        self, label: str, step: str, texts: Mapping[K, V], size: int, work: Callable[[dict[K, V], Path], None]
    ) -> list[Path]:
        """Run `work` on shards of the texts. On one machine they take turns, since each uses all that the model has."""
        items = list(texts.items())
        tasks = []
        for start in range(0, len(items), size):
            shard = items[start : start + size]
            folder = task_folder(self.work, step, shard, self.teacher.source.fingerprint, result_settings(self.config))
            tasks.append(Task(folder, functools.partial(work, dict(shard))))
        self.runner.run(label, tasks, in_this_process=True)
        self.tokens += sum(writing.read_tokens(task.folder) for task in tasks)
        return [task.folder for task in tasks]

    def _verified_candidates(self, exercises: Sequence[Exercise]) -> Iterator[Candidate | Dropped]:
        tasks = []
        for start in range(0, len(exercises), _EXERCISES_A_TASK):
            shard = exercises[start : start + _EXERCISES_A_TASK]
            folder = task_folder(self.work, "agree", repr(shard), self.teacher.name, result_settings(self.config))
            tasks.append(Task(folder, functools.partial(find_references, shard, self.config, self.teacher.name)))
        self.runner.run("finding tests", tasks)

        candidates = itertools.chain.from_iterable(read_candidates(task.folder) for task in tasks)
        folders = verify(candidates, self.config.mining(), STRICT_CONDITIONS, self.runner, self.work)
        return itertools.chain.from_iterable(map(read_candidates, folders))
