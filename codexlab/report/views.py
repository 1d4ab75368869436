"""How a stage's counts are shown, in the terminal and on the page."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import Table


@dataclasses.dataclass(frozen=True)
class View:
    """The functions that turn one stage's counts into tables and figures. The terminal shows only the tables."""

    title: str
    paper: str  # what the paper found
    table: Callable[[Row], Table]
    figure: Callable[[Row], Figure | None] = lambda counts: None
    more_tables: Callable[[Row], Sequence[Table]] = lambda counts: ()
    more_figures: Callable[[Row], Sequence[Figure]] = lambda counts: ()

    def tables(self, counts: Row) -> list[Table]:
        return [self.table(counts), *self.more_tables(counts)]

    def figures(self, counts: Row) -> list[Figure]:
        first = self.figure(counts)
        others = list(self.more_figures(counts))
        return [first, *others] if first else others


@dataclasses.dataclass(frozen=True)
class Part:
    """Figures, tables or examples that stand side by side on the page."""

    heading: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    source: str = ""  # the folder that they come from
    examples: Sequence[Row] = ()  # problems that turned from failing to passing


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]
    paper: str = ""  # what the paper found


def describe_samples(run: Row) -> str:
    """Return a sentence such as `1,640 samples from gpt2 on all 164 problems of HumanEval, T=0.8, top-p 0.95.`"""
    sentence = f"{run['samples']:,} samples"
    if "model" in run:
        sentence += f" from {run['model']}"

    if "benchmark" not in run:
        sentence += f" on {run['problems']:,} prompts"
    elif run["problems"] == run["problems_in_benchmark"]:
        sentence += f" on all {run['problems']:,} problems of {run['benchmark']}"
    else:
        sentence += f" on {run['problems']:,} of the {run['problems_in_benchmark']:,} problems of {run['benchmark']}"

    if "temperature" in run:
        sentence += f", T={run['temperature']:g}"
    if "top_p" in run:
        sentence += f", top-p {run['top_p']:g}"
    return sentence + "."


def estimate_series(label: str, estimates: Sequence[Row], x: str, has_intervals: bool = True) -> Series:
    """Return a curve through the estimates' values, where `x` is the key that holds each estimate's position."""
    intervals = column(estimates, "interval") if has_intervals else []
    return Series(label, column(estimates, x), column(estimates, "value"), "joined", intervals)


def column(rows: Iterable[Row], key: str) -> list[Any]:
    return [row[key] for row in rows]
