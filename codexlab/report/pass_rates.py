"""The view of `scaling evaluate`: pass@k against size."""

import dataclasses
import math

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series, short_number
from codexlab.report.scaling_figures import log_spaced, size_label
from codexlab.report.tables import BARS, BRACKETS, Table, percent
from codexlab.report.views import View, column, estimate_series


def _curve_label(curve: Row) -> str:
    return f"pass@{curve['k']}, T={curve['temperature']:g}"


def _describe_samples(counts: Row) -> str:
    return f"{counts['n']} samples a model for each of {counts['problems']:,} problems of {counts['benchmark']}."


def _sigmoid(fit: Row, size: float) -> float:
    """Return ceiling / (1 + (midpoint / size) ** slope), written with tanh so that it cannot overflow."""
    logit = fit["slope"] * math.log(size / fit["midpoint"])
    return float(fit["ceiling"] * (1 + math.tanh(logit / 2)) / 2)


def pass_rates_figure(counts: Row) -> Figure:
    series = []
    for curve in counts["curves"]:
        points = curve["points"]
        measured = estimate_series(_curve_label(curve), points, "parameters")
        series.append(dataclasses.replace(measured, style="points"))
        if curve["sigmoid"]:
            sizes = log_spaced(points[0]["parameters"], points[-1]["parameters"])
            series.append(Series("", sizes, [_sigmoid(curve["sigmoid"], size) for size in sizes], "fit"))
    return Figure(
        title="Pass rate against size",
        protocol=f"{_describe_samples(counts)} Dotted: a sigmoid in log size. {BARS}",
        x_label=size_label(counts),
        y_label="pass rate",
        series=series,
        log_x=True,
        is_share=True,
    )


def _pass_rates_table(counts: Row) -> Table:
    """Return a row for each size, and a column for each k and temperature."""
    curves = counts["curves"]
    rows = []
    for points in zip(*column(curves, "points"), strict=True):
        rows.append([short_number(points[0]["parameters"]), str(points[0]["models"]), *map(percent, points)])
    notes = [f"{_describe_samples(counts)} {BRACKETS}", *map(_sigmoid_note, curves)]
    return Table([size_label(counts), "models", *map(_curve_label, curves)], rows, notes)


def _sigmoid_note(curve: Row) -> str:
    fit = curve["sigmoid"]
    if not fit:
        return f"{_curve_label(curve)}: a sigmoid needs three sizes, two of which pass, and at different rates."
    return (
        f"{_curve_label(curve)}: the sigmoid reaches half of its ceiling, {fit['ceiling']:.0%}, at "
        f"{short_number(fit['midpoint'])} parameters; slope {fit['slope']:.2f}, R^2 {fit['r2']:.3f}."
    )


PASS_RATES_VIEW = View(
    title="Pass rate against size",
    paper="pass@k rises as a sigmoid in log size.",
    table=_pass_rates_table,
    figure=pass_rates_figure,
)
