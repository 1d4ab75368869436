"""What a dataset remembers of the folders that it was made from: their steps, their drops and their projects.

A *step* is one run of a command, and `counts["funnel"]` lists a dataset's steps with its own last. dropped.jsonl holds
only the last step's drops. Those of the steps before it are copied into the folder, so that they outlive the inputs.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import warn
from codexlab.outputs.contents import damaged_files, describe_damage
from codexlab.outputs.fingerprints import digest, file_digests
from codexlab.outputs.manifest import read_manifest
from codexlab.outputs.migrations.fixes import may_hold_secrets_in_drops
from codexlab.problems.sets import DROPPED, PROBLEMS

PROJECTS = "projects.jsonl"
EARLIER_DROPPED = "earlier_dropped.jsonl"
EARLIER_PROJECTS = "earlier_projects.jsonl"
HISTORY_FILES = (EARLIER_DROPPED, EARLIER_PROJECTS)
NOT_SELECTED = "not_selected"  # the reason for an input's problem that a subset or a limit left out
_FUNNEL_KEYS = ("stage", "candidates", "kept", "dropped", "own")
# The other columns of projects.jsonl, such as `commands`, may name paths on the machine that wrote it.
_PROJECT_KEYS = ("tested", "tested_kept", "environment")


def steps_of(stage: str, counts: Row) -> list[Row]:
    """Return a dataset's steps. The counts of a stage that has no inputs, such as `problems chains`, are one step."""
    step = {key: counts[key] for key in _FUNNEL_KEYS if key in counts}
    return list(counts.get("funnel") or [{"stage": stage} | step])


def function_of(row: Row) -> tuple[str, str]:
    """Return the project and the task id of a kept or dropped row. A contest problem has no project."""
    has_project = "reason" in row or row.get("origin")
    return row.get("source", "") if has_project else "", row["task_id"]


def unnumbered(task_id: str) -> str:
    """Return the task id without the `#2` that tells it from an earlier one of the same name."""
    return re.sub(r"(#\d+)+$", "", task_id)


def read_earlier_drops(folder: Path) -> Iterator[Row]:
    """Yield the drops of the earlier steps, each with its `stage`, and with the `step` that is its id in the funnel."""
    return _rows_if_present(folder / EARLIER_DROPPED)


def read_projects(folder: Path) -> Iterator[Row]:
    """Yield what is known of each project apart from its functions, under the `source` that its problems have."""
    for project in _rows_if_present(folder / PROJECTS):
        if "sources" not in project or len(project["sources"]) > 1:  # an earlier release's, or a corpus
            continue
        # A project in which no function was found has no source, and is named by the end of its path or URL.
        (source,) = project["sources"] or [project["project"].rstrip("/").rpartition("/")[2]]
        yield {"source": source} | {key: project[key] for key in _PROJECT_KEYS if key in project}
    yield from _rows_if_present(folder / EARLIER_PROJECTS)


def _rows_if_present(path: Path) -> Iterator[Row]:
    if path.is_file():
        for _, row in read_jsonl(path):
            yield row


@dataclasses.dataclass(frozen=True)
class _Input:
    """A folder that a dataset is made from. Of its steps, those whose drops it holds have an `id`."""

    folder: Path
    steps: list[Row]
    is_redacted: bool

    def drops(self) -> Iterator[Row]:
        """Yield its drops, with those of the later steps first."""
        last_step = self.steps[-1]
        if "id" not in last_step:
            return
        own_step = {"stage": last_step["stage"], "step": last_step["id"]}
        for row in _rows_if_present(self.folder / DROPPED):
            yield row | own_step if self.is_redacted else row | own_step | {"detail": ""}
        for row in read_earlier_drops(self.folder):
            yield own_step | row


def write_history(folder: Path, stage: str, inputs: Sequence[Path]) -> list[Row]:
    """Copy the inputs' drops and projects into a new dataset's folder, and return the steps before its own.

    Args:
        folder: It already holds its own problems.jsonl and dropped.jsonl.
        stage: The command that writes it.
        inputs: The files that its problems were read from. Those outside a stage's folder have no history.
    """
    folders = list(filter(None, map(_open_input, inputs)))
    if not folders:
        return []
    write_jsonl(folder / EARLIER_DROPPED, itertools.chain(_not_selected(folder, stage, folders), _drops_once(folders)))

    projects: dict[str, Row] = {}
    for earlier in folders:
        if "id" in earlier.steps[-1]:
            for project in read_projects(earlier.folder):
                projects[project["source"]] = project | projects.get(project["source"], {})
    if projects:
        write_jsonl(folder / EARLIER_PROJECTS, projects.values())
    return _steps_once(folders)


def _open_input(problems: Path) -> _Input | None:
    folder = problems.parent.resolve()
    manifest = read_manifest(folder) if problems.name == PROBLEMS else None
    if not manifest or "candidates" not in manifest["counts"]:
        return None
    steps = steps_of(manifest["stage"], manifest["counts"])

    damage: dict[str, str] = {}
    for name in (DROPPED, PROJECTS, *HISTORY_FILES):
        damage |= damaged_files(folder, manifest, name)
    if damage:
        warn(f"the drops of {folder} are counted but not listed, since {describe_damage(damage)}.")
        steps = [_funnel_only(step) for step in steps]
    else:
        # The id depends on content alone, so that a copy of a folder is the same step.
        content = list(file_digests([problems, folder / DROPPED]).values())
        steps[-1] = steps[-1] | {"id": digest([content, steps])[:12], "folder": folder.name}
    return _Input(folder, steps, is_redacted=not may_hold_secrets_in_drops(manifest.get("revision", 0)))


def _funnel_only(step: Row) -> Row:
    return {key: step[key] for key in _FUNNEL_KEYS if key in step}


def _steps_once(inputs: Sequence[_Input]) -> list[Row]:
    """Return the inputs' steps in order. A step that several inputs share comes once."""
    steps: list[Row] = []
    for earlier in inputs:
        unmatched = list(range(len(steps)))  # the places of the other inputs' steps
        for step in earlier.steps:
            place = next((place for place in unmatched if _is_same_step(steps[place], step)), None)
            if place is None:
                steps.append(step)
            else:
                unmatched.remove(place)
                steps[place] = step | steps[place]
    return steps


def _is_same_step(first: Row, second: Row) -> bool:
    if "id" in first and "id" in second:
        return bool(first["id"] == second["id"])
    return _funnel_only(first) == _funnel_only(second)  # an earlier release stored nothing else to go by


def _drops_once(inputs: Sequence[_Input]) -> Iterator[Row]:
    copied_steps: set[str] = set()
    for earlier in inputs:
        yield from (row for row in earlier.drops() if row["step"] not in copied_steps)
        copied_steps.update(step["id"] for step in earlier.steps if "id" in step)


def _not_selected(folder: Path, stage: str, inputs: Sequence[_Input]) -> Iterator[Row]:
    """Yield a drop for each problem of the inputs that the new step never considered. It names no `step` yet."""
    # These sets grow with the number of problems, and not with the far larger number of dropped functions.
    considered = set()
    for row in itertools.chain(_rows_if_present(folder / PROBLEMS), _rows_if_present(folder / DROPPED)):
        project, task_id = function_of(row)
        considered.add((project, unnumbered(task_id)))
    listed = set()
    for earlier in inputs:
        for project, task_id in map(function_of, _rows_if_present(earlier.folder / PROBLEMS)):
            if (project, unnumbered(task_id)) not in considered and (project, task_id) not in listed:
                listed.add((project, task_id))
                yield {"task_id": task_id, "reason": NOT_SELECTED, "detail": "", "source": project, "stage": stage}
