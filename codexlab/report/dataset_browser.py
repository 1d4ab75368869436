"""The data for the page's browser of problems. A very large dataset is counted in full, but listed only in part."""

import collections
from collections.abc import Iterator
from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.report.browser import shorten
from codexlab.report.dataset_tables import KIND_NAMES, NO_PROJECT, overall_notes, step_name
from codexlab.report.datasets import problem_code, problem_labels
from codexlab.report.outcomes import KEPT, STATES, read_outcomes
from codexlab.report.reasons import explain

MAX_PROBLEMS = 2000  # of each dataset
MAX_DROPS = 60_000  # on the whole page
_MAX_CODE_CHARACTERS = 10_000
_MAX_DETAIL_CHARACTERS = 300

_Group = tuple[str, str, str]  # a state, a project, and a reason or a kind


def dataset_data(folder: Path, counts: Row, datasets_on_page: int) -> Row:
    """Return what datasets.js needs, from the counts that `with_totals` gave.

    `groups` has each group's state, project, label and full size. A row names its group and its step by number.
    """
    sizes: dict[_Group, int] = {}
    for project in counts["projects"]:
        for state in STATES:
            for label, size in project[state].items():
                sizes[state, project["source"], label] = size

    groups = []
    labels = {}
    for (state, source, label), size in sizes.items():
        groups.append([state, source or NO_PROJECT, label, size])
        labels[label] = [KIND_NAMES[label], ""] if state == KEPT else [label, explain(label)]
    index = {
        "groups": groups,
        "labels": labels,
        "steps": [step_name(step) for step in counts["funnel"]],
        "note": " ".join(overall_notes({"unlisted": counts["overall"]["unlisted"]})),
    }
    return {"index": index, "rows": list(_rows(folder, counts["funnel"], sizes, MAX_DROPS // datasets_on_page))}


def _rows(folder: Path, steps: list[Row], sizes: dict[_Group, int], max_drops: int) -> Iterator[list[object]]:
    """Yield the first rows of every group: each one's id, state, group, step, description and code."""
    group_numbers = {group: number for number, group in enumerate(sizes)}
    step_numbers = {step["id"]: number for number, step in enumerate(steps) if "id" in step}
    places_left = collections.Counter(
        _share_out({group: size for group, size in sizes.items() if group[0] == KEPT}, MAX_PROBLEMS)
        | _share_out({group: size for group, size in sizes.items() if group[0] != KEPT}, max_drops)
    )
    for state, project, label, row in read_outcomes(folder, steps):
        group = state, project, label
        if not places_left[group]:
            continue
        places_left[group] -= 1
        start = [row["task_id"], state, group_numbers[group], step_numbers.get(row.get("step"), len(steps) - 1)]
        if state == KEPT:
            yield [*start, problem_labels(row), shorten(problem_code(row), _MAX_CODE_CHARACTERS)]
        else:
            yield [*start, shorten(row["detail"], _MAX_DETAIL_CHARACTERS)]


def _share_out(sizes: dict[_Group, int], places: int) -> dict[_Group, int]:
    """Give each group an equal share of the places. What a small group does not need goes to the larger ones."""
    shares = {}
    smallest_first = sorted(sizes, key=sizes.__getitem__)
    for number, group in enumerate(smallest_first):
        shares[group] = min(sizes[group], places // (len(sizes) - number))
        places -= shares[group]
    return shares
