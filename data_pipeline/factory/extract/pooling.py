"""From each project's drafts to shards of work: a library's function is made once, from all projects' calls of it."""

import functools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.known_calls import MOST_CALLS
from codexlab.data_pipeline.factory.extract.step import draft_rows
from codexlab.data_pipeline.factory.record.codebases import Codebase
from codexlab.data_pipeline.factory.select.step import make_shard
from codexlab.distributed.executors.task import Task, task_folder
from codexlab.io.files import atomic_text, write_json
from codexlab.io.garbage import few_collections
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.problem import TaskIds

SOURCES = "sources.json"
_OWN = "own.jsonl"
_OF_LIBRARIES = "libraries.jsonl"
_SHARD_DRAFTS = 96
_FEWEST_DRAFTS = 24
# They decide only what becomes of a problem once it is made.
_LATER_SETTINGS = ("heldout_fraction", "benchmarks", "contamination_share")


def lift_codebases(read: Callable[[], Iterable[Codebase]], config: MineConfig, mines: bool, folder: Path) -> None:
    """One project's task, or one corpus shard's."""
    sources = set()
    with few_collections(), atomic_text(folder / _OWN) as own, atomic_text(folder / _OF_LIBRARIES) as of_libraries:
        for row in (row for codebase in read() for row in draft_rows(codebase, config, mines)):
            sources |= {row["source"]} if row["is_own"] else set()
            (own if row["is_own"] else of_libraries).write(to_line(row))
    write_json(folder / SOURCES, {"sources": sorted(sources)})


def pooled_rows(folders: Sequence[Path]) -> Iterator[Row]:
    """Each with its task id."""
    of_libraries: dict[tuple[str, str], Row] = {}
    for row in (row for folder in folders for _, row in read_jsonl(folder / _OF_LIBRARIES)):
        key = row["source"], row["function"]
        of_libraries[key] = _merged(of_libraries[key], row) if key in of_libraries else row
    own = (row for folder in folders for _, row in read_jsonl(folder / _OWN))
    merged = (_merged(row, of_libraries.pop((row["source"], row["function"]), {})) for row in own)
    task_ids = TaskIds()
    for rows in (merged, of_libraries.values()):
        for row in rows:
            yield row | {"task_id": task_ids.claim(row["function"])}


def _merged(row: Row, other: Row) -> Row:
    if "drafts" not in row or "drafts" not in other:
        return other | {"is_own": row["is_own"]} if "drafts" in other else row
    draft = row["drafts"][0]  # only functions are recorded in libraries, and a function has one
    name = draft["name"]
    calls = draft["calls"][name]
    calls = [*calls, *(each for each in other["drafts"][0]["calls"][name] if each not in calls)][:MOST_CALLS]
    return row | {"drafts": [draft | {"calls": {name: calls}, "is_traced": bool(calls)}, *row["drafts"][1:]]}


def making_tasks(rows: Iterable[Row], config: MineConfig, settings: Row, work: Path) -> list[Task]:
    """In an order that mixes the projects, so that the first N problems are a fair sample."""
    settings = {key: value for key, value in settings.items() if key not in _LATER_SETTINGS}
    tasks = []
    with tempfile.TemporaryFile(dir=work) as spool:
        places = []
        for row in rows:
            places.append((unit_hash(row["task_id"]), spool.tell()))
            spool.write(json.dumps(row).encode() + b"\n")
        places.sort()
        size = min(_SHARD_DRAFTS, max(_FEWEST_DRAFTS, len(places) // 8))
        for start in range(0, len(places), size):
            lines = []
            for _, offset in places[start : start + size]:
                spool.seek(offset)
                lines.append(spool.readline().decode())
            folder = task_folder(work, "make", lines, settings)
            with atomic_text(folder.with_suffix(".jsonl")) as shard:
                shard.writelines(lines)
            tasks.append(Task(folder, functools.partial(make_shard, folder.with_suffix(".jsonl"), config)))
    return tasks
