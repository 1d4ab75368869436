"""The data of the page's browser. Equal samples are shown once, and a very large run only in part."""

import collections
import itertools
from collections.abc import Sequence

from codexlab.eval.runs import Run
from codexlab.io.errors import CodexlabError
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Sample
from codexlab.problems.sets import ProblemSet
from codexlab.report.outputs import Finished

_MOST_PROBLEMS = 2000
MOST_SAMPLES = 40_000
_MOST_CHARACTERS = 6000


def browser_data(graded: Finished, problems: StrPath | None) -> Row:
    notes = []
    try:
        run = Run(graded.path, problems if graded.path.is_file() else None)
    except CodexlabError:
        unknown = [Problem(task_id, "", "", "", "") for task_id in graded.scores()["per_problem"]]
        run = Run(graded.path, ProblemSet("", graded.path, unknown, len(unknown), graded.path))
        notes.append("The problems have moved or changed, so their prompts are not shown.")
    if len(run.sizes) > _MOST_PROBLEMS:
        notes.append(f"These are the first {_MOST_PROBLEMS:,} of {len(run.sizes):,} problems.")
    most = MOST_SAMPLES // min(len(run.sizes), _MOST_PROBLEMS)
    shown = [_problem(group, most) for group in itertools.islice(run.by_problem(), _MOST_PROBLEMS)]
    return {"note": " ".join(notes), "problems": shown}


def _problem(samples: Sequence[Sample], most: int) -> Row:
    def key(row: Row) -> tuple[str, str, str]:
        text = row["completion"] if row.get("solution") is None else row["solution"]
        return _shortened(text), row["outcome"], str(row.get("result") or row["outcome"])[:300]

    counts = collections.Counter(key(each.row) for each in samples)
    passing_first = sorted(counts, key=lambda each: (each[1] != "passed", -counts[each]))
    return {
        "id": samples[0].problem.task_id,
        "prompt": _shortened(samples[0].problem.prompt),
        "total": len(samples),
        "passed": sum(each.row["passed"] for each in samples),
        "distinct": len(counts),
        "samples": [[*each, counts[each]] for each in passing_first[:most]],
    }


def _shortened(text: str) -> str:
    more = len(text) - _MOST_CHARACTERS
    return f"{text[:_MOST_CHARACTERS]}\n[{more:,} more characters]" if more > 0 else text
