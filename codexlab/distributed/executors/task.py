"""The unit of work and of resume."""

import dataclasses
import uuid
from collections.abc import Callable
from pathlib import Path

from codexlab.io.files import publish, remove


@dataclasses.dataclass(frozen=True)
class Task:
    """Work that fills one folder. The folder's name must follow from all that decides its content."""

    folder: Path
    work: Callable[[Path], None]

    def is_done(self) -> bool:
        return self.folder.exists()

    def run(self) -> None:
        # A name of its own, since a job from an interrupted run may still be at the same task.
        partial = self.folder.with_name(f"{self.folder.name}.{uuid.uuid4().hex}.partial")
        partial.mkdir(parents=True)
        try:
            self.work(partial)
            if not self.is_done():
                publish(partial, self.folder)
        finally:
            remove(partial)
