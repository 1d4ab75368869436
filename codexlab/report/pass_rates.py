"""pass@k against size."""

import dataclasses
import math

from codexlab.io.jsonl import Row
from codexlab.report import views
from codexlab.report.figures import Figure, Series, short_number
from codexlab.report.scaling import log_spaced, size_label
from codexlab.report.tables import BARS, BRACKETS, Table, percent


def _label(curve: Row) -> str:
    return f"pass@{curve['k']}, T={curve['temperature']:g}"


def _about(counts: Row) -> str:
    return f"{counts['n']} samples a model for each of {counts['problems']:,} problems of {counts['benchmark']}."


def pass_rates_figure(counts: Row) -> Figure:
    series = []
    for curve in counts["curves"]:
        measured = views.curve(_label(curve), curve["points"], "parameters")
        series.append(dataclasses.replace(measured, style="points"))
        if fit := curve["sigmoid"]:
            xs = log_spaced(curve["points"][0]["parameters"], curve["points"][-1]["parameters"])
            ys = [fit["ceiling"] * (1 + math.tanh(fit["slope"] * math.log(x / fit["midpoint"]) / 2)) / 2 for x in xs]
            series.append(Series("", xs, ys, "fit"))
    protocol = f"{_about(counts)} Dotted: a sigmoid in log size. {BARS}"
    return Figure("Pass rate against size", protocol, size_label(counts), "pass rate", series, True, is_share=True)


def _table(counts: Row) -> Table:
    curves = counts["curves"]
    rows = [
        [short_number(points[0]["parameters"]), str(points[0]["models"]), *map(percent, points)]
        for points in zip(*(curve["points"] for curve in curves), strict=True)
    ]
    notes = [f"{_about(counts)} {BRACKETS}"]
    for curve in curves:
        if fit := curve["sigmoid"]:
            notes.append(
                f"{_label(curve)}: the sigmoid reaches half of its ceiling, {fit['ceiling']:.0%}, at "
                f"{short_number(fit['midpoint'])} parameters; slope {fit['slope']:.2f}, R^2 {fit['r2']:.3f}."
            )
        else:
            notes.append(f"{_label(curve)}: a sigmoid needs three sizes, two of which pass, and at different rates.")
    return Table([size_label(counts), "models", *map(_label, curves)], rows, notes)


PASS_RATES_VIEW = views.View(
    "Pass rate against size", "pass@k rises as a sigmoid in log size.", _table, pass_rates_figure
)
