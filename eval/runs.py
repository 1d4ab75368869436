"""Samples that were drawn or graded earlier, read again a problem at a time."""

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
    """A stage's folder, or a file of samples. The whole is read at once, so that a bad line is named before any work.

    Without `problems`, they are those that the folder was made on, or else HumanEval.
    """

    def __init__(self, source: StrPath, problems: StrPath | ProblemSet | None = None) -> None:
        refuse_several_temperatures(Path(source))
        require_intact(Path(source, VERDICTS))  # or a missing one would pass for a run that was never graded
        self.path = stage_file(source, VERDICTS if Path(source, VERDICTS).exists() else SAMPLES)
        manifest = read_manifest(self.path.parent) if self.path.name in (SAMPLES, VERDICTS) else None
        if not isinstance(problems, ProblemSet):
            problems = load_problem_set(problems) if problems else recorded_problems(self.path.parent, manifest)
        self.problems = problems
        counts = manifest["counts"] if manifest else {}
        self.protocol: Row = counts.get("protocol") or counts.get("sampling") or {}
        self.inputs = {"samples": file_digest(self.path), "problems": self.problems.fingerprint()}
        self.reads = [self.path, self.problems.path]
        self.sizes: collections.Counter[str] = collections.Counter()
        has_verdict = set()
        for sample in self._read():
            self.sizes[sample.problem.task_id] += 1
            has_verdict.add("passed" in sample.row)
            passed = sample.row.get("passed", False)
            require(isinstance(passed, bool), f"{sample.place}: 'passed' must be true or false, not {passed!r:.40}.")
            require(len(has_verdict) == 1, f"{sample.place}: only some of the lines up to here have the key 'passed'.")
        require(self.sizes, f"{self.path} holds no samples.")
        self.is_graded = True in has_verdict

    def require_verdicts(self) -> None:
        require(self.is_graded, f"{self.path} has no verdicts. Run `codexlab grade` on it, and give that folder.")

    def scores(self) -> Row:
        """Those that `grade` would have written for these verdicts."""
        self.require_verdicts()
        ks = [k for k in (1, 10, 100) if k <= min(self.sizes.values())]
        return score(Tally(self.samples()), self.problems, ks, self.protocol)

    def description(self) -> Row:
        sizes = {
            "problems": len(self.sizes),
            "problems_in_benchmark": self.problems.total,
            "samples": self.sizes.total(),
        }
        return describe_scores({"protocol": self.protocol, "benchmark": self.problems.name, **sizes})

    def samples(self) -> Iterator[Sample]:
        """Verdicts from other graders get the keys that ours have."""
        for sample in self._read():
            if self.is_graded:
                row = sample.row
                outcome = "passed" if row["passed"] else "timeout" if row.get("result") == "timed out" else "failed"
                failure = None if row["passed"] else str(row.get("failure") or outcome)
                sample = dataclasses.replace(sample, row=row | {"outcome": outcome, "failure": failure})
            yield sample

    def by_problem(self) -> Iterator[list[Sample]]:
        """Through a temporary file, since a problem's samples may lie anywhere."""
        offsets: dict[str, array.array[int]] = collections.defaultdict(lambda: array.array("q"))
        with tempfile.TemporaryFile() as spill:
            for sample in self.samples():
                offsets[sample.problem.task_id].append(spill.tell())
                spill.write(json.dumps([sample.code, sample.row]).encode() + b"\n")
            for problem in self.problems.problems:
                group = []
                for offset in offsets.get(problem.task_id, ()):
                    spill.seek(offset)
                    group.append(Sample(problem, *json.loads(spill.readline())))
                if group:
                    yield group

    def _read(self) -> Iterator[Sample]:
        return read_samples(self.path, self.problems.problems, bool(self.protocol.get("extract_code")))
