"""A figure as data, which becomes an SVG and a CSV, and a PDF for print."""

import dataclasses
import io
import itertools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from codexlab.io.errors import printable
from codexlab.io.files import atomic, atomic_text
from codexlab.io.spreadsheets import write_csv

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255"]
_STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 1.4},
    "points": {"linestyle": "none", "marker": "o", "markersize": 5},
    "joined": {"linewidth": 1.4, "marker": "o", "markersize": 4},
    "fit": {"linewidth": 1, "linestyle": ":"},
    "paper": {"linewidth": 1.2, "linestyle": "--", "color": "#555555"},
    "law": {"linewidth": 1.2, "linestyle": "--", "color": "#555555"},  # the paper's, with no measurements on it
    "minima": {"linestyle": "none", "marker": "*", "markersize": 11, "color": "#222222"},
    "frontier": {"linewidth": 1.2, "color": "#222222"},
    "ringed": {"linestyle": "none", "marker": "o", "markersize": 11, "fillstyle": "none", "color": "#555555"},
    "steps": {"linewidth": 1.4, "drawstyle": "steps-mid"},
}
# These styles use up no colour: a fit takes that of the series before it, and the rest are grey.
_STYLES_WITHOUT_A_COLOUR = ("fit", "paper", "law", "minima", "frontier", "ringed")
_STYLES_WITH_BANDS = ("fit", "frontier")  # the others' intervals are error bars
_PAPER_MARKERS = "s^vD"
_WIDTH_INCHES = 4.8
_BEYOND_LETTERS = 1e14  # an axis that goes so far, as FLOPs do, has powers of ten
_DODGE_POINTS = 2.0  # between the error bars of neighbouring series
# Text stays text, in fonts that journals accept, and the SVG's ids are the same in every run.
_MATPLOTLIB_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": 10,
}


@dataclasses.dataclass(frozen=True)
class Series:
    label: str  # a fit with no label is left out of the legend
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]
    # A series of bars must be its figure's only series.
    style: Literal[
        "line", "points", "joined", "fit", "paper", "law", "minima", "frontier", "ringed", "steps", "bars"
    ] = "joined"
    intervals: Sequence[Sequence[float]] = ()  # the low and high end for each point

    @property
    def has_error_bars(self) -> bool:
        return bool(self.intervals) and self.style not in _STYLES_WITH_BANDS


@dataclasses.dataclass(frozen=True)
class Figure:
    title: str
    protocol: str  # the caption, which says how the values were measured
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    is_share: bool = False  # the values are shown as percentages

    def save(self, folder: Path, name: str) -> str:
        """Write NAME.svg and NAME.csv, and return the SVG."""
        rows = self._csv_rows()
        svg = self._render("svg").decode()
        with atomic_text(folder / f"{name}.svg") as svg_file, atomic_text(folder / f"{name}.csv") as csv_file:
            svg_file.write(svg)
            write_csv(csv_file, ["series", self.x_label or "kind", self.y_label, "low", "high"], rows)
        return svg

    def save_for_print(self, folder: Path, name: str) -> None:
        """Write NAME.pdf too."""
        self.save(folder, name)
        with atomic(folder / f"{name}.pdf") as partial:
            partial.write_bytes(self._render("pdf"))

    def _csv_rows(self) -> list[list[object]]:
        rows: list[list[object]] = []
        for series in self.series:
            for index, (x, y) in enumerate(zip(series.x, series.y, strict=True)):
                interval = series.intervals[index] if series.intervals else ("", "")
                rows.append([series.label or series.style, x, y, *interval])
        return rows

    def _render(self, file_format: Literal["svg", "pdf"]) -> bytes:
        import matplotlib
        from matplotlib.figure import Figure as Canvas

        image = io.BytesIO()
        with matplotlib.rc_context(_MATPLOTLIB_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # missing glyphs do no harm, since the browser draws the text
            canvas = Canvas(layout="constrained")
            axes = canvas.subplots()
            axes.spines[["top", "right"]].set_visible(False)
            if self.series[0].style == "bars":
                self._draw_bars(canvas, axes)
            else:
                self._draw_lines(canvas, axes)
            date_key, caption_key = ("Date", "Description") if file_format == "svg" else ("CreationDate", "Subject")
            metadata = {
                date_key: None,
                "Creator": None,
                "Title": _clip_text(self.title),
                caption_key: _clip_text(self.protocol, 2000),
            }
            canvas.savefig(image, format=file_format, metadata=metadata)
        return image.getvalue()

    def _draw_bars(self, canvas: Any, axes: Any) -> None:
        (bars,) = self.series
        canvas.set_size_inches(_WIDTH_INCHES, 0.7 + 0.22 * len(bars.x))
        positions = range(len(bars.x))
        labels = [_clip_text(str(x)) for x in bars.x]
        axes.barh(positions, bars.y, color=_COLOURS[0], alpha=0.8, tick_label=labels)
        if bars.intervals:
            lows, highs = zip(*bars.intervals, strict=True)
            axes.hlines(positions, lows, highs, color="#222222", linewidth=1)
        # The bars lie on their side, with the first at the top.
        axes.set(xlabel=self.y_label, ylim=(len(positions) - 0.4, -0.6))
        axes.locator_params(axis="x", nbins=4)
        axes.tick_params(axis="y", labelsize=9)
        if self.is_share:
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
        else:
            axes.xaxis.set_major_formatter(lambda value, _: short_number(value))

    def _draw_lines(self, canvas: Any, axes: Any) -> None:
        # The legend goes below the plot, and the figure grows to hold it.
        in_legend = [
            index for index, series in enumerate(self.series) if series.label or series.style not in _STYLES_WITH_BANDS
        ]
        labels = [_clip_text(self.series[index].label) for index in in_legend]
        legend_columns = 1 if max(map(len, labels)) > 26 else 2
        legend_rows = math.ceil(len(labels) / legend_columns)
        canvas.set_size_inches(_WIDTH_INCHES, 2.9 + 0.2 * legend_rows)

        self._set_up_axes(axes)
        lines = self._plot_series(axes)
        handles = [lines[index] for index in in_legend]
        canvas.legend(handles, labels, loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=9)

    def _set_up_axes(self, axes: Any) -> None:
        from matplotlib import ticker

        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        axes.grid(color="#e4e4e4", linewidth=0.6)

        xs: list[Any] = []
        for series in self.series:
            xs += series.x
        if self.log_x:
            axes.set_xscale("log")
            ticks_per_decade = (1,) if max(xs) > 200 * min(xs) else (1, 2, 5)
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=ticks_per_decade))
            if max(xs) < _BEYOND_LETTERS:
                axes.xaxis.set_major_formatter(lambda value, _: short_number(value))
            else:
                axes.xaxis.set_major_formatter(lambda value, _: f"{value:.0e}".replace("e+", "e"))
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        elif all(type(x) is int for x in xs):
            axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True))

        if self.log_y:
            axes.set_yscale("log")
            ys = list(itertools.chain.from_iterable(series.y for series in self.series))
            if 3 * min(ys) < max(ys) < 30 * min(ys):  # even steps would leave the lower part without a tick
                axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 4, 6, 8)))
            else:
                axes.yaxis.set_major_locator(ticker.MaxNLocator(6))
            axes.yaxis.set_minor_locator(ticker.NullLocator())
        if self.is_share:
            axes.yaxis.set_major_formatter(lambda value, _: f"{value * 100:.3g}%")
        else:
            axes.yaxis.set_major_formatter(lambda value, _: f"{value:.4g}")

    def _plot_series(self, axes: Any) -> list[Any]:
        """Draw every series, and return the line of each."""
        import numpy as np
        from matplotlib.lines import Line2D
        from matplotlib.transforms import offset_copy

        series_with_intervals = [series for series in self.series if series.has_error_bars]
        middle_index = (len(series_with_intervals) - 1) / 2
        paper_markers = itertools.cycle(_PAPER_MARKERS)
        colour_index = -1
        lines = []
        for series in self.series:
            if series.style not in _STYLES_WITHOUT_A_COLOUR:
                colour_index += 1
            style: dict[str, Any] = {"color": _COLOURS[colour_index % len(_COLOURS)]} | _STYLES[series.style]
            if series.style == "paper":
                style |= {"marker": next(paper_markers), "markersize": 4, "fillstyle": "none"}
            if series.style == "law":  # it is added without moving the axes, which are for the measurements
                lines.append(axes.add_artist(Line2D(series.x, series.y, **style)))
            else:
                lines += axes.plot(series.x, series.y, **style)

            if series.has_error_bars:
                lows, highs = zip(*series.intervals, strict=True)
                error_bars = axes.vlines(series.x, lows, highs, color=style["color"], lw=1, alpha=0.6)
                # The error bars of different series stand side by side, or they would hide one another.
                shift = (colour_index - middle_index) * _DODGE_POINTS
                error_bars.set_transform(offset_copy(axes.transData, axes.figure, shift, 0, "points"))

        # The bands come last and do not move the axes, since one for a poorly determined law may be huge.
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        for series, line in zip(self.series, lines, strict=True):
            if series.intervals and not series.has_error_bars:
                lows, highs = np.clip(series.intervals, *axes.get_ylim()).T
                axes.fill_between(series.x, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        if self.is_share and not self.log_y:
            axes.set_ylim(bottom=0)
        return lines


def short_number(value: float) -> str:
    """Format a number with three digits and a letter for its magnitude, as in 1.25M."""
    for magnitude, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if value >= 0.9995 * magnitude:  # from here, three digits round up to the magnitude
            return f"{value / magnitude:.3g}{letter}"
    return f"{value:.3g}"


def _clip_text(text: str, max_characters: int = 52) -> str:
    """Return the end of the text, without control characters."""
    return printable(text)[-max_characters:]
