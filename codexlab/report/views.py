"""How a stage's counts are shown, in the terminal and on the page."""

import dataclasses
from collections.abc import Callable, Sequence

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import Table


@dataclasses.dataclass(frozen=True)
class View:
    title: str
    paper: str  # what the paper found
    table: Callable[[Row], Table]
    figure: Callable[[Row], Figure | None] = lambda counts: None
    more_tables: Callable[[Row], Sequence[Table]] = lambda counts: ()
    more_figures: Callable[[Row], Sequence[Figure]] = lambda counts: ()

    def tables(self, counts: Row) -> list[Table]:
        return [self.table(counts), *self.more_tables(counts)]

    def figures(self, counts: Row) -> list[Figure]:
        return [*filter(None, [self.figure(counts)]), *self.more_figures(counts)]


@dataclasses.dataclass(frozen=True)
class Part:
    heading: str
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    source: str = ""  # the folder
    examples: Sequence[Row] = ()  # problems that turned from failing to passing


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    paper: str
    parts: Sequence[Part]


def about(run: Row) -> str:
    """The samples behind a figure, as a sentence."""
    problems = f"{run['problems']:,} prompts"
    if "benchmark" in run:
        part = "all" if run["problems"] == run["problems_in_benchmark"] else f"{run['problems']:,} of the"
        problems = f"{part} {run['problems_in_benchmark']:,} problems of {run['benchmark']}"
    settings = [f"{label}{run[key]:g}" for key, label in (("temperature", "T="), ("top_p", "top-p ")) if key in run]
    model = f" from {run['model']}" if "model" in run else ""
    return ", ".join([f"{run['samples']:,} samples{model} on {problems}", *settings]) + "."


def curve(label: str, points: Sequence[Row], x: str, has_intervals: bool = True) -> Series:
    intervals = [each["interval"] for each in points] if has_intervals else []
    return Series(label, [each[x] for each in points], [each["value"] for each in points], "joined", intervals)
