"""The fitted scaling laws as figures and tables, and the forecast of a sweep.

A fit of an earlier release has fewer keys, so the newer keys are read with `get`.
"""

import dataclasses
import math
from collections.abc import Callable

from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series, short_number
from codexlab.report.tables import Table
from codexlab.report.views import View, column

PAPER_ALPHA = 0.13
PAPER_N_C = 5.92e7
_MAX_BUDGETS_DRAWN = 6
_MAX_SIZES_DRAWN = 8
_MAX_LISTED = 10
_UNBOUNDED = 1e300  # a fit stores an infinite value as a number above this
_OPTIMUM_KEYS = ("parameters", "tokens", "loss")


def size_label(counts: Row) -> str:
    return "parameters, with embeddings" if counts.get("embeddings") else "non-embedding parameters"


def log_spaced(first: float, last: float) -> list[float]:
    """Return 25 values from `first` to `last`, evenly spaced on a log scale."""
    return [first * (last / first) ** (step / 24) for step in range(25)]


def _fitted_budget(fit: Row) -> str:
    """Name the runs that the power law was fitted on."""
    if fit.get("tokens_per_parameter"):
        return f"{fit['tokens_per_parameter']:.3g} tokens a parameter"
    if fit["tokens"]:
        return f"{short_number(fit['tokens'])} tokens"
    has_tokens = fit["points"][0]["tokens"]
    return "the longest runs" if has_tokens else "measured"


# Figures


def _loss_series(label: str, points: list[Row], x: str = "parameters") -> Series:
    return Series(label, column(points, x), column(points, "loss"), "points")


def _power_law_figure(fit: Row) -> Figure:
    fitted = [point for point in fit["points"] if point["is_fitted"]]
    smallest, largest = fitted[0]["parameters"], fitted[-1]["parameters"]
    ends = [smallest, largest]
    fitted_line = [fit["smallest_fitted_loss"] * (size / smallest) ** -fit["alpha"] for size in ends]
    paper_line = [(size / PAPER_N_C) ** -PAPER_ALPHA for size in ends]
    series = [
        *_unfitted_series(fit),
        _loss_series(_fitted_budget(fit), fitted),
        Series(f"fit: alpha {fit['alpha']:.3f}", ends, fitted_line, "fit"),
        Series(f"the paper: alpha {PAPER_ALPHA}", ends, paper_line, "law"),
    ]
    protocol = (
        f"Least squares on the logarithms of {fit['sizes']} sizes. The paper's line comes from models of 12M to 12B "
        "parameters with another tokenizer and corpus, so compare the slopes, not the heights."
    )
    return Figure("The power law", protocol, size_label(fit), "held-out loss", series, log_x=True, log_y=True)


def _unfitted_series(fit: Row) -> list[Series]:
    """Return the runs that the power law was not fitted on: a series for each budget, if there are only a few."""
    points = [point for point in fit["points"] if not point["is_fitted"]]
    if not points:
        return []
    points.sort(key=lambda point: point["tokens"])
    by_budget: dict[str, list[Row]] = {}
    for point in points:
        by_budget.setdefault(f"{short_number(point['tokens'])} tokens", []).append(point)
    if len(by_budget) > _MAX_BUDGETS_DRAWN or not fit["tokens"]:
        return [_loss_series("other runs", points)]
    return [_loss_series(label, runs) for label, runs in by_budget.items()]


def _size_and_data_figure(fit: Row) -> Figure | None:
    law = fit.get("chinchilla")
    if not law:
        return None
    # Of many sizes, only some are drawn, counting down from the largest.
    sizes = sorted(set(column(fit["points"], "parameters")), reverse=True)
    stride = math.ceil(len(sizes) / _MAX_SIZES_DRAWN)
    drawn_sizes = sorted(sizes[::stride])

    series = []
    for size in drawn_sizes:
        points = [point for point in fit["points"] if point["parameters"] == size]
        budgets = log_spaced(points[0]["tokens"], points[-1]["tokens"])
        losses = [law["e"] + law["a"] / size ** law["alpha"] + law["b"] / tokens ** law["beta"] for tokens in budgets]
        series.append(_loss_series(f"N = {short_number(size)}", points, x="tokens"))
        series.append(Series("", budgets, losses, "fit"))
    protocol = (
        f"Dotted: E + A / N^alpha + B / D^beta, fitted on all runs. {len(drawn_sizes)} of {len(sizes)} sizes are drawn."
    )
    return Figure(
        "Loss by size and tokens", protocol, "training tokens", "held-out loss", series, log_x=True, log_y=True
    )


def _isoflop_figure(fit: Row) -> Figure | None:
    if not fit.get("isoflop"):
        return None
    series = []
    for curve in fit["isoflop"]["curves"]:
        sizes, losses = zip(*curve["runs"], strict=True)
        series.append(Series(f"{curve['compute']:.2g} FLOPs", sizes, losses, "points"))
        quadratic, linear, constant = curve["parabola"]
        grid = log_spaced(sizes[0], sizes[-1])
        parabola = [quadratic * math.log(size) ** 2 + linear * math.log(size) + constant for size in grid]
        series.append(Series("", grid, parabola, "fit"))
    protocol = "Compute is 6 N D. Dotted: a parabola in log size for each budget."
    return Figure("IsoFLOP curves", protocol, size_label(fit), "held-out loss", series, log_x=True)


# By the name of its files in a fit's folder.
FIGURES: dict[str, Callable[[Row], Figure | None]] = {
    "power_law": _power_law_figure,
    "size_and_data": _size_and_data_figure,
    "isoflop": _isoflop_figure,
}


def _more_figures(fit: Row) -> list[Figure]:
    figures = [_size_and_data_figure(fit), _isoflop_figure(fit)]
    return [figure for figure in figures if figure]


# Tables


def _with_interval(law: Row, name: str, format_number: Callable[[float], str] = "{:.3g}".format) -> str:
    def format_bounded(number: float) -> str:
        return format_number(number) if number < _UNBOUNDED else "unbounded"

    low, high = law["intervals"][name]
    return f"{format_bounded(law[name])} [{format_bounded(low)}, {format_bounded(high)}]"


def _prediction(run: Row) -> str:
    return f"{run['predicted']:.3f}, measured {run['loss']:.3f} ({run['error']:+.1%})"


def left_out_notes(rows: Row) -> list[str]:
    left_out = rows["left_out"]
    notes = [printable(f"Left out: {entry['row']}: {entry['reason']}.") for entry in left_out[:_MAX_LISTED]]
    if len(left_out) > _MAX_LISTED:
        notes.append(f"Left out: {len(left_out) - _MAX_LISTED:,} more.")
    return notes


def fit_sentence(fit: Row) -> str:
    sentence = (
        f"The power law (N / N_c)^-alpha, fitted on {fit['sizes']} sizes, has alpha {_with_interval(fit, 'alpha')} and "
        f"R^2 {fit['r2']:.3f}. The paper's alpha is {PAPER_ALPHA}."
    )
    for warning in fit.get("warnings", ()):
        sentence += f"\nWarning: {printable(warning)}"
    return sentence


def terminal_fit_tables(fit: Row) -> list[Table]:
    """Return the tables that follow `fit_sentence`, which has given the warnings. Notes explain the terse rows."""
    first, *others = FIT_VIEW.tables(fit | {"warnings": []})
    notes = ['"largest size, from the others" is the loss that the other sizes predict for the largest.']
    if fit["intervals"]["n_c"][1] >= _UNBOUNDED:
        notes.append("N_c, the size at which the law's loss is 1, has no upper bound: these runs do not determine it.")
    return [dataclasses.replace(first, notes=[*notes, *first.notes]), *others]


def _power_law_table(fit: Row) -> Table:
    rows = [["sizes", f"{fit['sizes']}, spanning {fit['span']:.0f}x", "8, spanning 1000x"]]
    if fit["points"][0]["tokens"]:
        rows.append(["fitted on", _fitted_budget(fit), "100B tokens"])
    rows += [
        ["alpha", _with_interval(fit, "alpha"), str(PAPER_ALPHA)],
        ["N_c", _with_interval(fit, "n_c"), f"{PAPER_N_C:.3g}"],
        ["R^2", f"{fit['r2']:.4f}", ""],
        ["largest size, from the others", _prediction(fit["largest"]), ""],
    ]
    irreducible = fit.get("irreducible")
    if irreducible:
        rows.append(["with an irreducible loss: E", _with_interval(irreducible, "e"), ""])
        rows.append(["with an irreducible loss: alpha", _with_interval(irreducible, "alpha"), ""])
    if len(fit["alpha_by_tokens"]) > 1:
        for budget in fit["alpha_by_tokens"]:
            rows.append([f"alpha at {short_number(budget['tokens'])} tokens", f"{budget['alpha']:.3g}", ""])

    notes = [f"In brackets: 95% intervals over runs. Sizes are {size_label(fit)}."]
    if "rows" in fit:
        notes += _input_notes(fit)
    return Table(["", "measured", "the paper"], rows, notes)


def _input_notes(fit: Row) -> list[str]:
    """Say which runs and columns the fit used, which it left out, and what it warns of."""
    used = fit["rows"]["used"]
    total = used + len(fit["rows"]["left_out"])
    notes = [f"{used:,} of {total:,} runs are used."]
    for file, columns in fit["columns"].items():
        renamed = [f"{quantity} from '{header}'" for quantity, header in columns.items() if header != quantity]
        if renamed:
            notes.append(printable(f"{file}: {', '.join(renamed)}."))
    return [*notes, *left_out_notes(fit["rows"]), *map(printable, fit["warnings"])]


def _kaplan_table(law: Row, tokens: float | None) -> Table:
    rows = [
        ["alpha_n, the slope with unlimited data", _with_interval(law, "alpha_n")],
        ["alpha_d", _with_interval(law, "alpha_d")],
        ["R^2", f"{law['r2']:.4f}"],
    ]
    notes = []
    if tokens:
        data_limited = [run for run in law["limits"] if run["tokens"] >= tokens and run["limited_by"] == "data"]
        if data_limited:
            sizes = f"from {short_number(data_limited[0]['parameters'])} parameters up"
        else:
            sizes = "for none of these sizes"
        notes.append(f"At {short_number(tokens)} tokens, data limits the loss more than size does {sizes}.")
    return Table(["Kaplan et al.'s L(N, D)", "measured"], rows, notes)


def _chinchilla_table(law: Row) -> Table:
    rows = [[label, _with_interval(law, label.lower())] for label in ("E", "A", "B", "alpha", "beta")]
    rows.append(["R^2", f"{law['r2']:.4f}"])
    rows.append(["the best size grows as compute to", _with_interval(law, "size_exponent")])
    if law["largest"]:
        for run in law["largest"]["runs"][-_MAX_LISTED:]:
            label = f"N {short_number(run['parameters'])}, D {short_number(run['tokens'])}, from smaller sizes"
            rows.append([label, _prediction(run)])
    return Table(["E + A / N^alpha + B / D^beta", "measured"], rows)


def _compute_optimal_table(law: Row) -> Table:
    rows = []
    for optimum in law["compute_optimal"]:
        cells = [_with_interval(optimum, key, short_number) for key in _OPTIMUM_KEYS]
        rows.append([f"{optimum['compute']:.2g}", *cells])
    return Table(["FLOPs", "best size", "tokens", "loss"], rows)


def _isoflop_table(isoflop: Row) -> Table:
    rows = []
    for curve in isoflop["curves"]:
        cells = [short_number(curve[key]) if curve[key] else "not reached" for key in _OPTIMUM_KEYS]
        rows.append([f"{curve['compute']:.2g}", *cells])
    notes = []
    if isoflop["size_exponent"] is not None:
        notes.append(f"The best size grows as compute to {isoflop['size_exponent']:.2f}.")
    return Table(["IsoFLOP curve", "best size", "tokens", "loss"], rows, notes)


def _more_tables(fit: Row) -> list[Table]:
    tables = []
    if fit["size_and_data"]:
        tables.append(_kaplan_table(fit["size_and_data"], fit["tokens"]))
    if fit.get("chinchilla"):
        tables.append(_chinchilla_table(fit["chinchilla"]))
        tables.append(_compute_optimal_table(fit["chinchilla"]))
    if fit.get("isoflop"):
        tables.append(_isoflop_table(fit["isoflop"]))
    return tables


FIT_VIEW = View(
    title="Power law",
    paper="Held-out loss follows (N / 5.92e7)^-0.13.",
    table=_power_law_table,
    figure=_power_law_figure,
    more_tables=_more_tables,
    more_figures=_more_figures,
)


# A dry run's forecast, which lists the runs under the key "rungs"


def _duration(seconds: float) -> str:
    for unit_seconds, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{seconds:.0f} s"


def forecast_sentence(forecast: Row) -> str:
    return (
        f"The sweep has {len(forecast['rungs'])} runs and {forecast['flops']:.2g} FLOPs. It should take about "
        f"{_duration(forecast['seconds'])}, apart from making the corpus."
    )


def forecast_table(forecast: Row) -> Table:
    rows = []
    for run in forecast["rungs"]:
        rows.append(
            [
                run["name"],
                short_number(run["non_embedding_parameters"]),
                short_number(run["parameters"]),
                short_number(run["tokens"]),
                f"{run['flops']:.2g}",
                run["where"],
                "finished" if run["is_finished"] else _duration(run["seconds"]),
            ]
        )
    if forecast["gpus"]:
        notes = [f"The times assume {forecast['gpus']} H100(s), or training.device_tflops, at 35% of the peak."]
    else:
        notes = [f"The times are from timing a few steps on this CPU, with {forecast['at_once']} run(s) at a time."]
    notes.append("A run's name begins with its layers x width, and ends with its learning rate and any other seed.")
    if forecast["flops"] < forecast["flops_alone"]:
        saving = 1 - forecast["flops"] / forecast["flops_alone"]
        notes.append(
            f"A size's budgets share one run until the learning rate decays, which saves {saving:.0%} of the FLOPs."
        )
    return Table(["run", "non-embedding", "parameters", "tokens", "FLOPs", "where", "time"], rows, notes)
