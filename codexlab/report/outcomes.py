"""What became of each function over all the steps that made a dataset, and the totals by reason and by project."""

import collections
import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from codexlab.io.jsonl import Row, read_jsonl
from codexlab.outputs.contents import require_intact
from codexlab.problems.history import (
    HISTORY_FILES,
    NOT_SELECTED,
    function_of,
    read_earlier_drops,
    read_projects,
    steps_of,
    unnumbered,
)
from codexlab.problems.sets import DROPPED, PROBLEMS, stage_file

KEPT = "kept"
DROP = "dropped"
REPEATED = "repeated"  # a drop of a function that came in more than once, and is counted under its other outcome
STATES = (KEPT, DROP, REPEATED)
# The kinds of kept problem.
STANDALONE = "standalone"
CALL_TESTS = "in_project"
PROJECT_TESTS = "project_tests"
_IMPORT = "problems import"
_FILTER = "problems filter"


class Outcome(NamedTuple):
    state: str
    project: str  # empty for a contest problem
    label: str  # the reason for a drop, or the kind of a kept problem
    row: Row


def read_drops(folder: Path, stage: str) -> Iterator[Row]:
    """Yield the drops of every step, each with its `stage`. Those of the later steps come first."""
    for _, row in read_jsonl(stage_file(folder, DROPPED)):
        yield row | {"stage": stage}
    for name in HISTORY_FILES:
        require_intact(folder / name)
    yield from read_earlier_drops(folder)


def read_outcomes(folder: Path, steps: list[Row]) -> Iterator[Outcome]:
    """Yield the kept problems, and then every drop."""
    is_merged = len(steps) > 1
    with contextlib.closing(_Functions()) as functions:
        for _, row in read_jsonl(stage_file(folder, PROBLEMS)):
            if is_merged:
                functions.add_problem(row)
            yield Outcome(KEPT, function_of(row)[0], kind_of(row), row)
        for row in read_drops(folder, steps[-1]["stage"]):
            state = REPEATED if is_merged and functions.is_repeated(row) else DROP
            yield Outcome(state, function_of(row)[0], row["reason"], row)


def kind_of(problem: Row) -> str:
    if problem.get("project_tests"):
        return PROJECT_TESTS
    return CALL_TESTS if problem.get("environment") else STANDALONE


class _Functions:
    """The functions whose outcome has been counted. They are many, so they are kept in a temporary file."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE seen (key TEXT PRIMARY KEY) WITHOUT ROWID")

    def close(self) -> None:
        self._database.close()

    def add_problem(self, row: Row) -> None:
        project, task_id = function_of(row)
        self._add("id", project, task_id)
        self._add("name", project, unnumbered(task_id))

    def is_repeated(self, drop: Row) -> bool:
        """Note the drop, and return whether its function already has an outcome."""
        project, task_id = function_of(drop)
        name = unnumbered(task_id)
        is_new = self._add("id", project, task_id)
        if drop["stage"] == _FILTER or drop["reason"] == NOT_SELECTED:
            self._add("name", project, name)
            return not is_new
        # Unrelated contest problems may share an id, so only the duplicate check can tell that one came twice.
        if not project:
            return drop["reason"] == "duplicate" and unnumbered(drop["detail"]) == name
        # An import numbers the second copy of a problem.
        if drop["stage"] == _IMPORT and not self._add("name", project, name) and name != task_id:
            return True
        return not is_new

    def _add(self, *key: str) -> bool:
        """Return whether the key is new."""
        return self._database.execute("INSERT OR IGNORE INTO seen VALUES (?)", [json.dumps(key)]).rowcount == 1


def with_totals(folder: Path, stage: str, counts: Row) -> Row:
    """Return a dataset's counts with `overall`, the funnel of all its steps together, and with `projects`."""
    steps = steps_of(stage, counts)
    tallies: dict[str, dict[str, collections.Counter[str]]] = collections.defaultdict(_new_tally)
    for outcome in read_outcomes(folder, steps):
        tallies[outcome.project][outcome.state][outcome.label] += 1

    unlisted = unlisted_drops(steps)
    dropped = collections.Counter(unlisted)
    repeated = 0
    for tally in tallies.values():
        dropped.update(tally[DROP])
        repeated += tally[REPEATED].total()
    overall = {
        "candidates": counts["kept"] + dropped.total(),
        "kept": counts["kept"],
        "dropped": dict(dropped.most_common()),
        "unlisted": unlisted.total(),
        "repeated": repeated,
    }
    return counts | {"funnel": steps, "overall": overall, "projects": _project_rows(folder, tallies)}


def unlisted_drops(steps: list[Row]) -> collections.Counter[str]:
    """Count by reason the drops that only the funnel knows, as where an earlier release merged the dataset."""
    unlisted: collections.Counter[str] = collections.Counter()
    for step in steps[:-1]:
        if "id" not in step:
            unlisted.update(step["dropped"])
    return unlisted


def _new_tally() -> dict[str, collections.Counter[str]]:
    return {state: collections.Counter() for state in STATES}


def _project_rows(folder: Path, tallies: dict[str, dict[str, collections.Counter[str]]]) -> list[Row]:
    """Return each project's counts by state and label. The projects with the most problems come first."""
    facts = {project["source"]: project for project in read_projects(folder)}
    rows = []
    for source in tallies.keys() | facts.keys():
        tally = tallies.get(source) or _new_tally()
        row = {"source": source, "candidates": tally[KEPT].total() + tally[DROP].total()}
        row |= {state: dict(tally[state].most_common()) for state in STATES}
        rows.append(row | facts.get(source, {}))
    return sorted(rows, key=_largest_first)


def _largest_first(project: Row) -> tuple[int, int, str]:
    return -sum(project[KEPT].values()), -project["candidates"], project["source"]
