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

GRADED_STAGES = ("grade", "evaluate")
_ENCLOSING_STAGES = ("run", "scaling run")  # their folders hold other stages' folders


@dataclasses.dataclass(frozen=True)
class FinishedOutput:
    name: str
    path: Path
    manifest: Row  # for a file of verdicts, the manifest that `grade` would have written

    @property
    def stage(self) -> str:
        return str(self.manifest["stage"])

    @property
    def counts(self) -> Row:
        return dict(self.manifest["counts"])

    def scores(self) -> Row:
        """Return the scores with each problem's own counts, which a folder's manifest leaves out."""
        return self.counts if self.path.is_file() else read_scores(self.path)


def find_finished(sources: Sequence[StrPath], problems: StrPath | None = None) -> list[FinishedOutput]:
    """Return the finished outputs in the sources, each named by as much of its path as tells it from the others."""
    manifests: dict[Path, Row] = {}
    for source in sources:
        manifests |= _manifests_in(Path(source), problems)

    inner_paths = [path for path, manifest in manifests.items() if manifest["stage"] not in _ENCLOSING_STAGES]
    root = os.path.commonpath([path.parent for path in inner_paths or manifests])
    return [FinishedOutput(os.path.relpath(path, root), path, manifest) for path, manifest in manifests.items()]


def _manifests_in(source: Path, problems: StrPath | None) -> dict[Path, Row]:
    if source.is_file():
        run = Run(source, problems)
        return {source.resolve(): {"stage": "grade", "inputs": run.inputs, "counts": run.scores()}}

    outputs = finished_outputs(source)
    manifests = {path.resolve(): manifest for path, manifest in outputs.items() if manifest["stage"] != "report"}
    advice = " Run the command that makes it again." if is_unfinished(source) else ""
    require(manifests, f"{source} holds no finished output of codexlab.{advice}")
    return manifests
