"""How strong a dataset's traced and mined problems are, and what they are made of."""

import collections

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem

QUALITY = (
    "Coverage is the share of a solution's statements that its tests run. The mutation score is the share of mutants, "
    "copies of the solution with one small change, that the tests fail. Those mutants played no part in choosing tests."
)
_COLUMNS = ("kind", "origin", "docstring_origin")


class Quality:
    def __init__(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._values = {column: collections.Counter[str]() for column in (*_COLUMNS, "source")}

    def add(self, problem: Problem) -> None:
        if problem.coverage is None or problem.mutation_score is None:
            return
        figures = {
            "problems": 1,
            "coverage": problem.coverage,
            "mutation_score": problem.mutation_score,
            "mutants": problem.mutants or 0,
            "mutants_caught": round(problem.mutation_score * (problem.mutants or 0)),
            "test_an_exception": "assert raises(" in problem.test,
            "have_added_examples": bool(problem.added_examples),
            "need_numpy": "numpy" in problem.requires,
        }
        for key, value in figures.items():
            self._sums[key] += value
        for column, values in self._values.items():
            values[getattr(problem, column)] += 1

    def counts(self) -> Row:
        """Return the figures for a manifest, or nothing if no problem was measured."""
        if not (problems := self._sums.get("problems")):
            return {}
        figures: Row = {key: int(value) for key, value in self._sums.items()}
        figures |= {key: self._sums[key] / problems for key in ("coverage", "mutation_score")}
        figures |= {column: dict(self._values[column].most_common()) for column in _COLUMNS}
        return {"quality": figures | {"largest_source_share": max(self._values["source"].values()) / problems}}


def quality_rows(quality: Row) -> list[list[str]]:
    killed_share = quality["mutants_caught"] / max(1, quality["mutants"])
    rows = [
        ["coverage, mean", f"{quality['coverage']:.1%}"],
        ["mutation score, mean", f"{quality['mutation_score']:.1%}"],
        ["mutation score, pooled", f"{killed_share:.1%} of {quality['mutants']:,} mutants"],
    ]
    for key in ("test_an_exception", "have_added_examples", "need_numpy"):
        rows.append([key.replace("_", " "), f"{quality[key]:,}"])
    for column in _COLUMNS:
        tally = ", ".join(f"{value} {count:,}" for value, count in quality[column].items())
        rows.append([column.replace("_", " "), tally])
    rows.append(["share of the largest source", f"{quality['largest_source_share']:.1%}"])
    return rows
