"""What a report is made from: finished output folders, and files of verdicts from any grader."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from codexlab.eval.runs import Run
from codexlab.eval.scores import read_scores
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.outputs.manifest import finished_outputs, is_unfinished

GRADED = ("grade", "evaluate")


@dataclasses.dataclass(frozen=True)
class Finished:
    name: str
    path: Path
    manifest: Row  # for a file, the one that `grade` would have written

    @property
    def stage(self) -> str:
        return str(self.manifest["stage"])

    @property
    def counts(self) -> Row:
        return dict(self.manifest["counts"])

    def scores(self) -> Row:
        """With each problem's counts."""
        return self.counts if self.path.is_file() else read_scores(self.path)


def find_finished(sources: Sequence[StrPath], problems: StrPath | None = None) -> list[Finished]:
    """Each is named by as much of its path as tells it from the others."""
    manifests: dict[Path, Row] = {}
    for source in map(Path, sources):
        found = {source: _as_graded(source, problems)} if source.is_file() else finished_outputs(source)
        found = {path.resolve(): manifest for path, manifest in found.items() if manifest["stage"] != "report"}
        advice = " Run the command that makes it again." if is_unfinished(source) else ""
        require(found, f"{source} holds no finished output of codexlab.{advice}")
        manifests |= found
    shown = [path for path, manifest in manifests.items() if manifest["stage"] not in ("run", "scaling run")]
    root = os.path.commonpath([path.parent for path in shown or manifests])
    return [Finished(os.path.relpath(path, root), path, manifest) for path, manifest in manifests.items()]


def _as_graded(path: Path, problems: StrPath | None) -> Row:
    run = Run(path, problems)
    return {"stage": "grade", "inputs": run.inputs, "counts": run.scores()}
