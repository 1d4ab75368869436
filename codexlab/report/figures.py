"""A figure as data, which becomes an SVG and a CSV."""

import dataclasses
import io
import itertools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from codexlab.io.errors import printable
from codexlab.io.files import atomic_text
from codexlab.io.spreadsheets import write_csv

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255"]
_STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 1.4},
    "points": {"linestyle": "none", "marker": "o", "markersize": 5},
    "joined": {"linewidth": 1.4, "marker": "o", "markersize": 4},
    "fit": {"linewidth": 1, "linestyle": ":"},
    "paper": {"linewidth": 1.2, "linestyle": "--", "color": "#555555"},
    "law": {"linewidth": 1.2, "linestyle": "--", "color": "#555555"},  # the paper's, with no measurements on it
    "ringed": {"linestyle": "none", "marker": "o", "markersize": 11, "fillstyle": "none", "color": "#555555"},
    "steps": {"linewidth": 1.4, "drawstyle": "steps-mid"},
}
_PAPER_MARKERS = "s^vD"
_WIDTH_INCHES = 4.8
_DODGE_POINTS = 2.0


@dataclasses.dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]
    # Bars stand alone. A fit with no label is left out of the legend.
    style: Literal["line", "points", "joined", "fit", "paper", "law", "ringed", "steps", "bars"] = "joined"
    intervals: Sequence[Sequence[float]] = ()


@dataclasses.dataclass(frozen=True)
class Figure:
    title: str
    protocol: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    is_share: bool = False

    def save(self, folder: Path, name: str) -> str:
        """Write NAME.svg and NAME.csv, and return the SVG."""
        rows = [
            [each.label or each.style, x, y, *(each.intervals[index] if each.intervals else ["", ""])]
            for each in self.series
            for index, (x, y) in enumerate(zip(each.x, each.y, strict=True))
        ]
        svg = self._svg()
        with atomic_text(folder / f"{name}.svg") as picture, atomic_text(folder / f"{name}.csv") as data:
            picture.write(svg)
            write_csv(data, ["series", self.x_label or "kind", self.y_label, "low", "high"], rows)
        return svg

    def _svg(self) -> str:
        import matplotlib
        from matplotlib.figure import Figure as Canvas

        settings = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "font.size": 10}
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
            canvas = Canvas(layout="constrained")
            text = io.StringIO()
            axes = canvas.subplots()
            axes.spines[["top", "right"]].set_visible(False)
            (self._draw_bars if self.series[0].style == "bars" else self._draw_lines)(canvas, axes)
            metadata = {"Date": None, "Creator": None, "Title": _printable(self.title)}
            canvas.savefig(text, format="svg", metadata=metadata | {"Description": _printable(self.protocol, 2000)})
        return text.getvalue()

    def _draw_bars(self, canvas: Any, axes: Any) -> None:
        (bars,) = self.series
        canvas.set_size_inches(_WIDTH_INCHES, 0.7 + 0.22 * len(bars.x))
        places = range(len(bars.x))
        axes.barh(places, bars.y, color=_COLOURS[0], alpha=0.8, tick_label=[_printable(str(x)) for x in bars.x])
        if bars.intervals:
            axes.hlines(places, *zip(*bars.intervals, strict=True), color="#222222", linewidth=1)
        axes.set(xlabel=self.y_label, ylim=(len(places) - 0.4, -0.6))
        axes.locator_params(axis="x", nbins=4)
        axes.tick_params(axis="y", labelsize=9)
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:.0%}" if self.is_share else short_number(value))

    def _draw_lines(self, canvas: Any, axes: Any) -> None:
        labelled = [each for each in self.series if each.label or each.style != "fit"]
        labels = [_printable(each.label) for each in labelled]
        columns = 1 if max(map(len, labels)) > 26 else 2
        canvas.set_size_inches(_WIDTH_INCHES, 2.9 + 0.2 * math.ceil(len(labels) / columns))
        self._scale(axes)
        lines = [line for line, each in zip(self._plot(axes), self.series, strict=True) if each in labelled]
        canvas.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)

    def _scale(self, axes: Any) -> None:
        from matplotlib import ticker

        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        axes.grid(color="#e4e4e4", linewidth=0.6)
        if self.log_x:
            axes.set_xscale("log")
            xs = [float(x) for each in self.series for x in each.x]
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1,) if max(xs) > 200 * min(xs) else (1, 2, 5)))
            axes.xaxis.set_major_formatter(lambda value, _: short_number(value))
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        elif all(type(x) is int for each in self.series for x in each.x):
            axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True))
        if self.log_y:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(ticker.MaxNLocator(6))
            axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter(lambda value, _: f"{value * 100:.3g}%" if self.is_share else f"{value:.4g}")

    def _plot(self, axes: Any) -> list[Any]:
        from matplotlib.transforms import offset_copy

        lines = []
        colour = -1
        markers = itertools.cycle(_PAPER_MARKERS)
        middle = (sum(bool(each.intervals) for each in self.series) - 1) / 2
        for each in self.series:
            # A fit takes the colour of the series before it.
            colour += each.style not in ("fit", "paper", "law", "ringed")
            style = {"color": _COLOURS[colour % len(_COLOURS)]} | _STYLES[each.style]
            style |= {"marker": next(markers), "markersize": 4, "fillstyle": "none"} if each.style == "paper" else {}
            lines += axes.plot(each.x, each.y, **style)
            if each.intervals:
                bars = axes.vlines(each.x, *zip(*each.intervals, strict=True), color=style["color"], lw=1, alpha=0.6)
                # Side by side, or they would hide one another.
                bars.set_transform(
                    offset_copy(axes.transData, axes.figure, (colour - middle) * _DODGE_POINTS, 0, "points")
                )
        if self.is_share and not self.log_y:
            axes.set_ylim(bottom=0)
        return lines


def short_number(value: float) -> str:
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{letter}"
    return f"{value:.3g}"


def _printable(text: str, most: int = 52) -> str:
    return printable(text)[-most:]
