"""The data for the page's browser of samples. Equal samples are shown once, and a very large run only in part."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from codexlab.eval.runs import Run
from codexlab.io.errors import CodexlabError
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Sample
from codexlab.problems.sets import ProblemSet
from codexlab.report.outputs import FinishedOutput

_MAX_PROBLEMS = 2000
MAX_SAMPLES = 40_000
_MAX_CHARACTERS = 6000


class _ShownSample(NamedTuple):
    """The fields are in the order in which browser.js reads them."""

    text: str
    outcome: str
    result: str


def browser_data(graded: FinishedOutput, problems: StrPath | None) -> Row:
    notes = []
    try:
        run = Run(graded.path, problems if graded.path.is_file() else None)
    except CodexlabError:
        # Blank problems stand in, so that the samples can still be shown.
        blanks = [Problem(task_id, "", "", "", "") for task_id in graded.scores()["per_problem"]]
        run = Run(graded.path, ProblemSet("", graded.path, blanks, len(blanks), graded.path))
        notes.append("The problems have moved or changed, so their prompts are not shown.")

    problem_count = len(run.sizes)
    if problem_count > _MAX_PROBLEMS:
        notes.append(f"These are the first {_MAX_PROBLEMS:,} of {problem_count:,} problems.")
    samples_per_problem = MAX_SAMPLES // min(problem_count, _MAX_PROBLEMS)
    groups = itertools.islice(run.by_problem(), _MAX_PROBLEMS)
    return {"note": " ".join(notes), "problems": [_problem_data(samples, samples_per_problem) for samples in groups]}


def _problem_data(samples: Sequence[Sample], max_samples: int) -> Row:
    problem = samples[0].problem
    times = collections.Counter(_shown_sample(sample.row) for sample in samples)
    # Passing samples come first, and then the commonest.
    ordered = sorted(times, key=lambda shown: (shown.outcome != "passed", -times[shown]))
    return {
        "id": problem.task_id,
        "prompt": shorten(problem.prompt),
        "total": len(samples),
        "passed": sum(sample.row["passed"] for sample in samples),
        "distinct": len(times),
        "samples": [[*shown, times[shown]] for shown in ordered[:max_samples]],
    }


def _shown_sample(row: Row) -> _ShownSample:
    text = row["completion"] if row.get("solution") is None else row["solution"]
    result = str(row.get("result") or row["outcome"])
    return _ShownSample(shorten(text), row["outcome"], result[:300])


def shorten(text: str, max_characters: int = _MAX_CHARACTERS) -> str:
    excess = len(text) - max_characters
    if excess <= 0:
        return text
    return f"{text[:max_characters]}\n[{excess:,} more characters]"
