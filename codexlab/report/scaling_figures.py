"""The fitted scaling laws as figures.

A fit of an earlier release has fewer keys, so the newer keys are read with `get`.
"""

import math
from collections.abc import Callable, Sequence

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series, short_number
from codexlab.report.pretrained import MEASURES, before_and_after_figure, starts_figure
from codexlab.report.views import column

PAPER_ALPHA = 0.13
PAPER_N_C = 5.92e7
_MAX_GROUPS_DRAWN = 7  # each with a colour of its own


def size_label(counts: Row) -> str:
    return "parameters, with embeddings" if counts.get("embeddings") else "non-embedding parameters"


def _loss_label(fit: Row) -> str:
    return MEASURES[fit.get("measure", "loss")]


def log_spaced(first: float, last: float) -> list[float]:
    """Return 25 values from `first` to `last`, evenly spaced on a log scale."""
    return [first * (last / first) ** (step / 24) for step in range(25)]


def fitted_budget(fit: Row) -> str:
    """Name the runs that the power law was fitted on."""
    if fit.get("tokens_per_parameter"):
        return f"{fit['tokens_per_parameter']:.3g} tokens a parameter"
    if fit["tokens"]:
        return f"{short_number(fit['tokens'])} tokens"
    has_tokens = fit["points"][0]["tokens"]
    return "the longest runs" if has_tokens else "measured"


def figures_of(fit: Row) -> dict[str, Figure]:
    """Return the figures that the fit's runs allow, by the name of their files."""
    figures = {name: make_figure(fit) for name, make_figure in FIGURES.items()}
    return {name: figure for name, figure in figures.items() if figure}


def _loss_series(label: str, points: Sequence[Row], x: str = "parameters") -> Series:
    return Series(label, column(points, x), column(points, "loss"), "points")


def _grouped_series(points: Sequence[Row], label_of: Callable[[Row], str], x: str, together: str) -> list[Series]:
    """Return a series for each label, or one series if there are too many to tell apart."""
    groups: dict[str, list[Row]] = {}
    for point in points:
        groups.setdefault(label_of(point), []).append(point)
    if len(groups) > _MAX_GROUPS_DRAWN:
        return [_loss_series(together, points, x)]
    return [_loss_series(label, group, x) for label, group in groups.items()]


def _size_name(point: Row) -> str:
    return f"N = {short_number(point['parameters'])}"


def _power_law_figure(fit: Row) -> Figure:
    fitted = [point for point in fit["points"] if point["is_fitted"]]
    others = sorted((point for point in fit["points"] if not point["is_fitted"]), key=lambda point: point["tokens"])

    def budget_name(point: Row) -> str:
        return f"{short_number(point['tokens'])} tokens" if fit["tokens"] else "other runs"

    smallest, largest = fitted[0]["parameters"], fitted[-1]["parameters"]
    sizes = log_spaced(smallest, largest)
    losses = [fit["smallest_fitted_loss"] * (size / smallest) ** -fit["alpha"] for size in sizes]
    # The paper's own losses are from another tokenizer and corpus, and may be far off the scale.
    middle = len(sizes) // 2
    paper_line = [losses[middle] * (size / sizes[middle]) ** -PAPER_ALPHA for size in (smallest, largest)]
    series = [
        *_grouped_series(others, budget_name, "parameters", together="other runs"),
        _loss_series(fitted_budget(fit), fitted),
        Series(
            f"fit: \N{GREEK SMALL LETTER ALPHA} = {fit['alpha']:.3f}", sizes, losses, "fit", _intervals(fit, "band")
        ),
        Series(f"the paper's slope: {PAPER_ALPHA}", [smallest, largest], paper_line, "law"),
    ]
    protocol = (
        f"Least squares on the logarithms of {fit['sizes']} sizes, with the line's 95% interval. The paper's slope, "
        "from models of 12M to 12B parameters, is drawn through the middle of the fit."
    )
    return Figure("The power law", protocol, size_label(fit), _loss_label(fit), series, log_x=True, log_y=True)


def _intervals(law: Row, key: str) -> list[list[float]]:
    return column(law.get(key, ()), "interval")


def _size_and_data_figure(fit: Row) -> Figure | None:
    curves = (fit.get("chinchilla") or {}).get("curves")
    if not curves:
        return None
    series = []
    for curve in curves:
        points = [point for point in fit["points"] if point["parameters"] == curve["parameters"]]
        band = curve["band"]
        series.append(_loss_series(_size_name(curve), points, x="tokens"))
        series.append(Series("", column(band, "tokens"), column(band, "loss"), "fit", _intervals(curve, "band")))
    size_count = len(set(column(fit["points"], "parameters")))
    protocol = (
        "Dotted: E + A / N^alpha + B / D^beta, fitted on all runs, with its 95% interval. "
        f"{len(curves)} of {size_count} sizes are drawn."
    )
    return Figure(
        "Loss by size and tokens", protocol, "training tokens", _loss_label(fit), series, log_x=True, log_y=True
    )


def _compute_figure(fit: Row) -> Figure | None:
    if not fit["points"][0]["tokens"]:
        return None
    points = [point | {"compute": 6 * point["parameters"] * point["tokens"]} for point in fit["points"]]
    series = _grouped_series(points, _size_name, "compute", together="runs")

    best = _unbeaten(points)
    series.append(Series("the best run so far", column(best, "compute"), column(best, "loss"), "ringed"))
    protocol = "Compute is 6 N D. A ringed run has a lower loss than any run with as little compute."
    law = fit.get("chinchilla") or {}
    if frontier := law.get("frontier"):
        computes, losses = column(frontier, "compute"), column(frontier, "loss")
        series.append(Series("the law's frontier", computes, losses, "frontier", _intervals(law, "frontier")))
        protocol += " The line is the lowest loss that E + A / N^alpha + B / D^beta allows, with its 95% interval."
    else:
        series.append(Series("", column(best, "compute"), column(best, "loss"), "frontier"))
    return Figure("Loss against compute", protocol, "training FLOPs", _loss_label(fit), series, log_x=True, log_y=True)


def _unbeaten(points: Sequence[Row]) -> list[Row]:
    """Return the runs with a lower loss than all that took less compute. Budgets are compared to two digits."""
    unbeaten: list[Row] = []
    for point in sorted(points, key=lambda point: (float(f"{point['compute']:.2g}"), point["loss"])):
        if not unbeaten or point["loss"] < unbeaten[-1]["loss"]:
            unbeaten.append(point)
    return unbeaten


def _isoflop_figure(fit: Row) -> Figure | None:
    if not fit.get("isoflop"):
        return None
    curves = fit["isoflop"]["curves"]
    series = []
    for curve in curves:
        sizes, losses = zip(*curve["runs"], strict=True)
        series.append(Series(f"{curve['compute']:.2g} FLOPs".replace("e+", "e"), sizes, losses, "points"))
        quadratic, linear, constant = curve["parabola"]
        grid = log_spaced(sizes[0], sizes[-1])
        parabola = [quadratic * math.log(size) ** 2 + linear * math.log(size) + constant for size in grid]
        series.append(Series("", grid, parabola, "fit"))

    protocol = "Compute is 6 N D. Dotted: a parabola in log size for each budget."
    minima = [curve for curve in curves if curve["parameters"]]
    if minima:
        series.append(Series("the best size", column(minima, "parameters"), column(minima, "loss"), "minima"))
    if len(minima) > 1:
        label = f"N grows as FLOPs^{fit['isoflop']['size_exponent']:.2f}"
        series.append(Series(label, column(minima, "parameters"), column(minima, "loss"), "frontier"))
        protocol += " The line joins their minima."
    return Figure("IsoFLOP curves", protocol, size_label(fit), _loss_label(fit), series, log_x=True)


FIGURES: dict[str, Callable[[Row], Figure | None]] = {
    "power_law": _power_law_figure,
    "size_and_data": _size_and_data_figure,
    "compute": _compute_figure,
    "isoflop": _isoflop_figure,
    "fine_tuning": lambda fit: before_and_after_figure(fit, "loss", size_label(fit)),
    "bits_per_byte": lambda fit: before_and_after_figure(fit, "bits_per_byte", size_label(fit)),
    "random_start": starts_figure,
}
