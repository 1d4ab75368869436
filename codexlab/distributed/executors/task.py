"""The unit of work and of resume."""

import dataclasses
import re
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from codexlab.io.files import publish, remove, remove_if_empty
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.migrations import REVISION
from codexlab.outputs.version import VERSION

# A task's folder and files, and a cluster job's folder.
_OWN_NAME = re.compile(r"([a-z]+-)?[0-9a-f]{24}(\..+)?|job-\w{8}")


def task_folder(work: Path, step: str, *identity: object) -> Path:
    """Name a task's folder by `identity`, which must hold all that decides its content. Any later run can reuse it."""
    return work / f"{step}-{digest([VERSION, REVISION, *identity])[:24]}"


def forget_tasks(work: Path, keep: Iterable[Path] = (), suffix: str = "") -> None:
    """Delete the tasks' files in `work` whose names end with `suffix`. Anything else there is the user's, and stays."""
    kept = set(keep)
    for path in sorted(work.glob(f"*{suffix}")):
        if _OWN_NAME.fullmatch(path.name) and path not in kept:
            remove(path)
    remove_if_empty(work)


@dataclasses.dataclass(frozen=True)
class Task:
    """Work that fills one folder. The folder's name must follow from all that decides its content."""

    folder: Path
    work: Callable[[Path], None]

    def is_done(self) -> bool:
        return self.folder.exists()

    def run(self) -> None:
        if self.is_done():
            return
        # A name of its own, since a job from an interrupted run may still be at the same task.
        partial = self.folder.with_name(f"{self.folder.name}.{uuid.uuid4().hex}.partial")
        partial.mkdir(parents=True)
        try:
            self.work(partial)
            if not self.is_done():
                publish(partial, self.folder)
        finally:
            remove(partial)
