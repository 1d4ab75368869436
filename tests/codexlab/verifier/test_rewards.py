"""Completions that once earned a reward without solving their problem, and honest ones that earned none."""

import json
from pathlib import Path

import pytest

from codexlab import Verifier
from codexlab.problems.registry import problems_from


def rows_of(name):
    rows = map(json.loads, Path(__file__).with_name(name).read_text().splitlines())
    return [pytest.param(row, id=row["name"]) for row in rows]


@pytest.fixture(scope="module")
def reward(humaneval):
    rows = [param.values[0] for name in ("gaming.jsonl", "honest.jsonl") for param in rows_of(name)]
    own = {row["task_id"]: row["problem"] for row in rows if row["problem"] != "humaneval"}
    problems = {problem.task_id: problem for problem in [*humaneval, *problems_from(own.items())]}

    with Verifier(problems.values(), workers=1, partial_credit=True) as verifier:

        def of_row(row):
            completion = [{"role": "assistant", "content": row["completion"]}] if row["chat"] else row["completion"]
            return verifier.reward([problems[row["task_id"]].prompt], [completion], [row["task_id"]])[0]

        yield of_row


@pytest.mark.parametrize("row", rows_of("gaming.jsonl"))
def test_gaming_earns_nothing(reward, row):
    assert reward(row) == 0


@pytest.mark.parametrize("row", rows_of("honest.jsonl"))
def test_honest_code_earns_everything(reward, row):
    assert reward(row) == 1
