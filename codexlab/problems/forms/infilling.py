"""Single-line infilling (Fried et al. 2022; Bavarian et al. 2022): each line of a solution is a gap in turn."""

from collections.abc import Iterator

from codexlab.io.jsonl import Row
from codexlab.problems.forms.humaneval import humaneval_rows


def humaneval_infilling_rows() -> Iterator[tuple[str, Row]]:
    for place, row in humaneval_rows():
        lines = row["canonical_solution"].splitlines(keepends=True)
        for number, line in enumerate(lines):
            if line.strip():
                gap = {
                    "task_id": f"SingleLineInfilling/{row['task_id']}/L{number}",
                    "prompt": row["prompt"] + "".join(lines[:number]),
                    "canonical_solution": line,
                    "suffix": "".join(lines[number + 1 :]),
                }
                yield place, row | gap
