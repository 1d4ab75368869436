"""Problems that one model always failed and another solves, with what each model wrote."""

import collections
import heapq
from collections.abc import Iterator, Sequence

from codexlab.eval.runs import Run
from codexlab.io.jsonl import Row
from codexlab.problems.sample import Sample

_MOST_CHARACTERS = 2000


def newly_solved_problems(before: Run, after: Run, most: int) -> list[Row]:
    """Return the `most` newly solved problems that pass most often and, among equals, are the shortest to show."""
    return heapq.nsmallest(most, _newly_solved(before, after), key=_display_order)


def _newly_solved(before: Run, after: Run) -> Iterator[Row]:
    """Yield each problem that only `after` solves, with the commonest failing and the commonest passing answer."""
    failing_answers = {}
    for samples in before.by_problem():
        if not any(sample.row["passed"] for sample in samples):
            failing_answers[samples[0].problem.task_id] = _commonest_body(samples)

    for samples in after.by_problem():
        problem = samples[0].problem
        passing = [sample for sample in samples if sample.row["passed"]]
        if passing and problem.task_id in failing_answers:
            yield {
                "task_id": problem.task_id,
                "prompt": problem.prompt[-_MOST_CHARACTERS:],
                "before": failing_answers[problem.task_id],
                "after": _commonest_body(passing),
                "passed": len(passing),
                "samples": len(samples),
            }


def _display_order(row: Row) -> tuple[int, int]:
    return -row["passed"], len(row["prompt"]) + len(row["before"]) + len(row["after"])


def _commonest_body(samples: Sequence[Sample]) -> str:
    bodies = collections.Counter(sample.body.rstrip() for sample in samples)
    body, _ = bodies.most_common(1)[0]
    return body[:_MOST_CHARACTERS]
