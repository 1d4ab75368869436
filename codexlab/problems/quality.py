"""How strong a dataset's traced and mined problems are, and what they are made of."""

import collections

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem

FEWEST_MUTANTS = 3  # a problem with fewer has no mutation score, since chance would decide it
QUALITY = (
    "Coverage is the share of a solution's statements and branches that its tests run. The mutation score is the share "
    "of mutants, copies of the solution with one small change, that the tests fail. Those mutants played no part in "
    f"choosing tests. A solution with fewer than {FEWEST_MUTANTS} of them has no score."
)
# The figures that count problems, and the columns whose values are counted, each with its label in a table.
_COUNTED = {
    "test_an_exception": "problems whose tests expect an exception",
    "have_added_examples": "problems with examples added to the docstring",
    "need_numpy": "problems that need NumPy",
}
_COLUMNS = {
    "kind": "kind of function",
    "origin": "how the inputs were found",
    "docstring_origin": "docstring written by",
}


class Quality:
    def __init__(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._values = {column: collections.Counter[str]() for column in (*_COLUMNS, "source")}

    def add(self, problem: Problem) -> None:
        if problem.coverage is None:
            return
        score = problem.mutation_score
        mutants = 0 if score is None else problem.mutants or 0
        figures = {
            "problems": 1,
            "coverage": problem.coverage,
            "scored": score is not None,
            "mutation_score": score or 0,
            "mutants": mutants,
            "mutants_caught": round((score or 0) * mutants),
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
        figures["coverage"] = self._sums["coverage"] / problems
        figures["mutation_score"] = self._sums["mutation_score"] / figures["scored"] if figures["scored"] else None
        figures |= {column: dict(self._values[column].most_common()) for column in _COLUMNS}
        return {"quality": figures | {"largest_source_share": max(self._values["source"].values()) / problems}}


def quality_rows(quality: Row) -> list[list[str]]:
    rows = [["coverage, mean", f"{quality['coverage']:.1%}"]]
    if quality["mutation_score"] is not None:
        killed_share = quality["mutants_caught"] / max(1, quality["mutants"])
        rows.append(["mutation score, mean", f"{quality['mutation_score']:.1%}"])
        rows.append(["mutation score, pooled", f"{killed_share:.1%} of {quality['mutants']:,} mutants"])
    # Releases that scored every problem did not count the scored ones.
    if unscored := quality["problems"] - quality.get("scored", quality["problems"]):
        rows.append(["too few mutants for a score", f"{unscored:,}"])
    for key, label in _COUNTED.items():
        rows.append([label, f"{quality[key]:,}"])
    for column, label in _COLUMNS.items():
        tally = ", ".join(f"{value} {count:,}" for value, count in quality[column].items())
        rows.append([label, tally])
    rows.append(["share of problems from the largest project", f"{quality['largest_source_share']:.1%}"])
    return rows
