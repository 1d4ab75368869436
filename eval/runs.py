"""Reading samples that were drawn or graded earlier, in the file's order or a problem at a time."""

import array
import collections
import dataclasses
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from codexlab.eval.samples import read_samples
from codexlab.eval.scores import Tally, describe_scores, score
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.outputs.contents import require_intact
from codexlab.outputs.fingerprints import file_digest
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.sample import SAMPLES, VERDICTS, Sample
from codexlab.problems.sets import ProblemSet, load_problem_set, recorded_problems, stage_file
from codexlab.sampling.temperatures import refuse_several_temperatures


class Run:
    """The samples in a stage's folder or in a file, with their verdicts if they have been graded.

    The whole file is checked when it is opened, so that a bad line is named before any work starts. Without
    `problems`, the problems are those that the folder was made on, or else HumanEval.
    """

    def __init__(self, source: StrPath, problems: StrPath | ProblemSet | None = None) -> None:
        refuse_several_temperatures(Path(source))
        verdicts_path = Path(source, VERDICTS)
        require_intact(verdicts_path)  # or deleted verdicts would pass for a run that was never graded
        self.path = stage_file(source, VERDICTS if verdicts_path.exists() else SAMPLES)
        manifest = read_manifest(self.path.parent) if self.path.name in (SAMPLES, VERDICTS) else None

        if isinstance(problems, ProblemSet):
            self.problems = problems
        elif problems:
            self.problems = load_problem_set(problems)
        else:
            self.problems = recorded_problems(self.path.parent, manifest)

        counts = manifest["counts"] if manifest else {}
        self.protocol: Row = counts.get("protocol") or counts.get("sampling") or {}
        # `inputs` and `reads` are for the `Output` of a stage that works on this run.
        self.inputs = {"samples": file_digest(self.path), "problems": self.problems.fingerprint()}
        self.reads = [self.path, self.problems.path]
        self.sizes, self.is_graded = self._check_samples()

    def require_verdicts(self) -> None:
        require(self.is_graded, f"{self.path} has no verdicts. Run `codexlab grade` on it, and give that folder.")

    def scores(self) -> Row:
        """Return the scores that `grade` would have written for these verdicts."""
        self.require_verdicts()
        ks = [k for k in (1, 10, 100) if k <= min(self.sizes.values())]
        return score(Tally(self.samples()), self.problems, ks, self.protocol)

    def description(self) -> Row:
        """Return what a study says about this run: its model, its benchmark and its size."""
        summary = {
            "protocol": self.protocol,
            "benchmark": self.problems.name,
            "problems": len(self.sizes),
            "problems_in_benchmark": self.problems.total,
            "samples": self.sizes.total(),
        }
        return describe_scores(summary)

    def samples(self) -> Iterator[Sample]:
        """Yield the samples in the file's order."""
        for sample in self._read():
            if self.is_graded:
                sample = dataclasses.replace(sample, row=_with_outcome_and_failure(sample.row))
            yield sample

    def by_problem(self) -> Iterator[list[Sample]]:
        """Yield each sampled problem's samples, in the problems' order.

        A problem's samples may lie anywhere in the file, so they are grouped through a temporary file, not in memory.
        """
        offsets: dict[str, array.array[int]] = collections.defaultdict(lambda: array.array("q"))
        with tempfile.TemporaryFile() as spill:
            for sample in self.samples():
                offsets[sample.problem.task_id].append(spill.tell())
                spill.write(json.dumps([sample.code, sample.row]).encode() + b"\n")
            for problem in self.problems.problems:
                samples = []
                for offset in offsets.get(problem.task_id, ()):
                    spill.seek(offset)
                    code, row = json.loads(spill.readline())
                    samples.append(Sample(problem, code, row))
                if samples:
                    yield samples

    def _read(self) -> Iterator[Sample]:
        return read_samples(self.path, self.problems.problems, bool(self.protocol.get("extract_code")))

    def _check_samples(self) -> tuple[collections.Counter[str], bool]:
        """Return the number of samples by task id, and whether the samples have verdicts."""
        sizes: collections.Counter[str] = collections.Counter()
        is_graded = False
        for sample in self._read():
            has_verdict = "passed" in sample.row
            if not sizes:  # the first line decides for the whole file
                is_graded = has_verdict
            sizes[sample.problem.task_id] += 1
            passed = sample.row.get("passed", False)
            place = sample.place
            require(isinstance(passed, bool), f"{place}: 'passed' must be true or false, not {passed!r:.40}.")
            require(has_verdict == is_graded, f"{place}: only some of the lines up to here have the key 'passed'.")
        require(sizes, f"{self.path} holds no samples.")
        return sizes, is_graded


def _with_outcome_and_failure(verdict: Row) -> Row:
    """Give a verdict from another grader the keys that codexlab's verdicts have."""
    if verdict["passed"]:
        return verdict | {"outcome": "passed", "failure": None}
    outcome = "timeout" if verdict.get("result") == "timed out" else "failed"
    return verdict | {"outcome": outcome, "failure": str(verdict.get("failure") or outcome)}
