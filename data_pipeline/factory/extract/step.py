"""One task for each project, or each shard of a corpus; then pooling, so that a library's function comes only once."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from codexlab.data_pipeline.datasets.templates import MOST_OF_A_TEMPLATE, Templates
from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.extract.drafts import extract_functions
from codexlab.data_pipeline.factory.extract.known_calls import MOST_CALLS
from codexlab.data_pipeline.factory.record.files import corpus_recordings
from codexlab.data_pipeline.factory.record.step import RecordedProject
from codexlab.data_pipeline.factory.record.storage import SUMMARY, read_recording
from codexlab.data_pipeline.factory.records import Function, Recording
from codexlab.distributed.executors.running import Runner
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.files import atomic_text, read_json, write_json
from codexlab.io.garbage import rare_garbage_collection
from codexlab.io.jsonl import read_jsonl, to_line
from codexlab.outputs.corpus_files import SPLITS, Corpus
from codexlab.outputs.fingerprints import file_digest
from codexlab.problems.candidate import Dropped
from codexlab.problems.problem import TaskIds
from codexlab.settings.identity import result_settings

# The files in a task's folder.
_OWN_FUNCTIONS = "own.jsonl"
_LIBRARY_FUNCTIONS = "libraries.jsonl"
_OWN_SOURCES = "sources.json"
# Assembly keeps only a few functions of one template. More are tried, since some will give no problem.
_TRIED_OF_A_TEMPLATE = 4 * MOST_OF_A_TEMPLATE


@dataclasses.dataclass(frozen=True)
class Extraction:
    """The functions of all projects. They stay on disk, and can be read any number of times."""

    folders: list[Path]
    own_sources: list[set[str]]  # for each project, the `source` of its own functions; a corpus has many
    thins_templates: bool

    def functions(self) -> Iterator[Function]:
        """Yield the functions that have drafts."""
        return (function for function in self._all_functions() if function.drafts)

    def dropped(self) -> Iterator[Dropped]:
        for function in self._all_functions():
            if not function.drafts:
                yield Dropped(function.task_id, function.reason, function.detail, function.source)

    def tested(self) -> dict[str, str]:
        """Return the `source` of each documented function that its project's tests run, by task id."""
        return {function.task_id: function.source for function in self._all_functions() if function.is_tested}

    def _all_functions(self) -> Iterator[Function]:
        task_ids = TaskIds()
        templates = Templates(_TRIED_OF_A_TEMPLATE)
        for pooled in self._pooled():
            function = dataclasses.replace(pooled, task_id=task_ids.claim(pooled.task_id))
            program = function.drafts[0].program.text if self.thins_templates and function.drafts else ""
            if program and (why := templates.surplus(function.source, function.task_id, program)):
                function = dataclasses.replace(function, drafts=(), reason="template", detail=why)
            yield function

    def _pooled(self) -> Iterator[Function]:
        """Several projects may call one library's function, and that library may be among the projects too."""
        of_libraries: dict[tuple[str, str], Function] = {}
        for function in self._read(_LIBRARY_FUNCTIONS):
            key = function.source, function.task_id
            of_libraries[key] = pool_calls(of_libraries[key], function) if key in of_libraries else function
        for function in self._read(_OWN_FUNCTIONS):
            as_called_by_others = of_libraries.pop((function.source, function.task_id), None)
            yield pool_calls(function, as_called_by_others) if as_called_by_others else function
        yield from of_libraries.values()

    def _read(self, name: str) -> Iterator[Function]:
        for folder in self.folders:
            for _, row in read_jsonl(folder / name):
                yield Function.from_json(row)


def extract(recorded: list[RecordedProject], config: MineConfig, runner: Runner, work: Path) -> Extraction:
    all_tasks = []
    tasks_by_project = []
    for project in recorded:
        tasks_by_project.append(_tasks_for(project, config, work))
        all_tasks += tasks_by_project[-1]
    runner.run("extracting functions", all_tasks)

    own_sources = []
    for tasks in tasks_by_project:
        sources: set[str] = set()
        for task in tasks:
            sources.update(read_json(task.folder / _OWN_SOURCES)["sources"])
        own_sources.append(sources)
    folders = list(dict.fromkeys(task.folder for task in all_tasks))  # two names may stand for one project
    return Extraction(folders, own_sources, thins_templates=not config.trivial)


def pool_calls(function: Function, other: Function) -> Function:
    """Return the function with the calls that another project's tests made of it too."""
    if not other.drafts:
        return function
    if not function.drafts:
        return dataclasses.replace(other, in_project=function.in_project)
    # In a library only plain functions are recorded, and those have one draft.
    draft, *later_drafts = function.drafts
    new_calls = [call for call in other.drafts[0].calls if call not in draft.calls]
    calls = [*draft.calls, *new_calls][:MOST_CALLS]
    pooled = dataclasses.replace(draft, calls=calls, is_traced=bool(calls))
    return dataclasses.replace(function, drafts=(pooled, *later_drafts))


def _tasks_for(recorded: RecordedProject, config: MineConfig, work: Path) -> list[Task]:
    project = recorded.project
    readers = []
    if project.is_corpus:
        for split in SPLITS:
            readers += [functools.partial(corpus_recordings, shard) for shard in Corpus(project.location).shards(split)]
    else:
        readers.append(functools.partial(_project_recordings, recorded.folder))

    includes_uncalled = not project.runs_tests or (isinstance(config, TraceConfig) and config.mine)
    identity = [recorded.folder.name, file_digest(recorded.folder / SUMMARY), result_settings(config)]
    tasks = []
    for number, read in enumerate(readers):
        folder = task_folder(work, "extract", identity, number)
        tasks.append(Task(folder, functools.partial(_write_functions, read, config, includes_uncalled)))
    return tasks


def _project_recordings(folder: Path) -> Iterator[Recording]:
    yield read_recording(folder)


def _write_functions(
    read: Callable[[], Iterable[Recording]], config: MineConfig, includes_uncalled: bool, folder: Path
) -> None:
    own_sources = set()
    with (
        rare_garbage_collection(),
        atomic_text(folder / _OWN_FUNCTIONS) as own_file,
        atomic_text(folder / _LIBRARY_FUNCTIONS) as library_file,
    ):
        for recording in read():
            for function in extract_functions(recording, config, includes_uncalled):
                line = to_line(dataclasses.asdict(function))
                if function.in_project:
                    own_sources.add(function.source)
                    own_file.write(line)
                else:
                    library_file.write(line)
    write_json(folder / _OWN_SOURCES, {"sources": sorted(own_sources)})
