"""How strong a dataset's traced and mined problems are, and what they are made of."""

import collections

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem

QUALITY = (
    "Coverage is the share of a solution's statements that its tests run. The mutation score is the share of small "
    "faults in the solution that they catch, among faults that played no part in choosing them."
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
        """Empty if no problem was measured."""
        if not (problems := self._sums.get("problems")):
            return {}
        figures: Row = {key: int(value) for key, value in self._sums.items()}
        figures |= {key: self._sums[key] / problems for key in ("coverage", "mutation_score")}
        figures |= {column: dict(self._values[column].most_common()) for column in _COLUMNS}
        return {"quality": figures | {"largest_source_share": max(self._values["source"].values()) / problems}}


def quality_rows(quality: Row) -> list[list[str]]:
    caught = quality["mutants_caught"] / max(1, quality["mutants"])
    return [
        ["coverage, mean", f"{quality['coverage']:.1%}"],
        ["mutation score, mean", f"{quality['mutation_score']:.1%}"],
        ["mutation score, pooled", f"{caught:.1%} of {quality['mutants']:,} faults"],
        *(
            [key.replace("_", " "), f"{quality[key]:,}"]
            for key in ("test_an_exception", "have_added_examples", "need_numpy")
        ),
        *([key.replace("_", " "), ", ".join(f"{name} {n:,}" for name, n in quality[key].items())] for key in _COLUMNS),
        ["share of the largest source", f"{quality['largest_source_share']:.1%}"],
    ]
