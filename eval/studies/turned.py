"""Problems that one model always failed and another passes, with what each wrote."""

import collections
import heapq
from collections.abc import Iterator, Sequence

from codexlab.eval.runs import Run
from codexlab.io.jsonl import Row
from codexlab.problems.sample import Sample

_MOST_CHARACTERS = 2000


def turned_problems(before: Run, after: Run, most: int) -> list[Row]:
    """Those that now pass most often and, among equals, the shortest. Each model's commonest answer is shown."""
    failures = {
        samples[0].problem.task_id: _commonest(samples)
        for samples in before.by_problem()
        if not any(each.row["passed"] for each in samples)
    }

    def turned() -> Iterator[Row]:
        for samples in after.by_problem():
            problem = samples[0].problem
            passing = [each for each in samples if each.row["passed"]]
            if passing and problem.task_id in failures:
                yield {
                    "task_id": problem.task_id,
                    "prompt": problem.prompt[-_MOST_CHARACTERS:],
                    "before": failures[problem.task_id],
                    "after": _commonest(passing),
                    "passed": len(passing),
                    "samples": len(samples),
                }

    def order(row: Row) -> tuple[int, int]:
        return -row["passed"], sum(len(row[key]) for key in ("prompt", "before", "after"))

    return heapq.nsmallest(most, turned(), key=order)


def _commonest(samples: Sequence[Sample]) -> str:
    ((text, _),) = collections.Counter(each.body.rstrip() for each in samples).most_common(1)
    return text[:_MOST_CHARACTERS]
