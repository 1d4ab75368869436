"""The fitted laws, as figures and as tables."""

import math
from collections.abc import Callable

from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series, short_number
from codexlab.report.tables import Table
from codexlab.report.views import View

PAPER_ALPHA = 0.13
PAPER_N_C = 5.92e7
_MOST_SERIES = 6
_MOST_LISTED = 10


def size_label(counts: Row) -> str:
    return "parameters, with embeddings" if counts.get("embeddings") else "non-embedding parameters"


def log_spaced(first: float, last: float) -> list[float]:
    return [first * (last / first) ** (step / 24) for step in range(25)]


def _fitted_on(fit: Row) -> str:
    if fit.get("tokens_per_parameter"):
        return f"{fit['tokens_per_parameter']:.3g} tokens a parameter"
    if fit["tokens"]:
        return f"{short_number(fit['tokens'])} tokens"
    return "the longest runs" if fit["points"][0]["tokens"] else "measured"


def _points(label: str, points: list[Row], x: str = "parameters") -> Series:
    return Series(label, [each[x] for each in points], [each["loss"] for each in points], "points")


def power_law_figure(fit: Row) -> Figure:
    fitted = [point for point in fit["points"] if point["is_fitted"]]
    others = sorted((point for point in fit["points"] if not point["is_fitted"]), key=lambda point: point["tokens"])
    groups: dict[str, list[Row]] = {}
    for point in others:
        groups.setdefault(f"{short_number(point['tokens'])} tokens", []).append(point)
    if others and (len(groups) > _MOST_SERIES or not fit["tokens"]):
        groups = {"other runs": others}
    ends = [fitted[0]["parameters"], fitted[-1]["parameters"]]
    line = [fit["smallest_fitted_loss"] * (size / ends[0]) ** -fit["alpha"] for size in ends]
    series = [
        *(_points(label, points) for label, points in groups.items()),
        _points(_fitted_on(fit), fitted),
        Series(f"fit: alpha {fit['alpha']:.3f}", ends, line, "fit"),
        Series(f"the paper: alpha {PAPER_ALPHA}", ends, [(n / PAPER_N_C) ** -PAPER_ALPHA for n in ends], "law"),
    ]
    protocol = (
        f"Least squares on the logarithms of {fit['sizes']} sizes. The paper's line comes from models of 12M to 12B "
        "parameters with another tokenizer and corpus, so compare the slopes, not the heights."
    )
    return Figure("The power law", protocol, size_label(fit), "held-out loss", series, True, True)


def size_and_data_figure(fit: Row) -> Figure | None:
    law = fit.get("chinchilla")
    if not law:
        return None
    sizes = sorted({point["parameters"] for point in fit["points"]})
    shown = sizes[::-1][:: math.ceil(len(sizes) / 8)][::-1]
    series = []
    for size in shown:
        points = [point for point in fit["points"] if point["parameters"] == size]
        tokens = log_spaced(points[0]["tokens"], points[-1]["tokens"])
        losses = [law["e"] + law["a"] / size ** law["alpha"] + law["b"] / each ** law["beta"] for each in tokens]
        series += [_points(f"N = {short_number(size)}", points, "tokens"), Series("", tokens, losses, "fit")]
    protocol = (
        f"Dotted: E + A / N^alpha + B / D^beta, fitted on all runs. {len(shown)} of {len(sizes)} sizes are drawn."
    )
    return Figure("Loss by size and tokens", protocol, "training tokens", "held-out loss", series, True, True)


def isoflop_figure(fit: Row) -> Figure | None:
    if not fit.get("isoflop"):
        return None
    series = []
    for curve in fit["isoflop"]["curves"]:
        sizes, losses = zip(*curve["runs"], strict=True)
        xs = log_spaced(sizes[0], sizes[-1])
        square, slope, level = curve["parabola"]
        ys = [square * math.log(x) ** 2 + slope * math.log(x) + level for x in xs]
        series += [Series(f"{curve['compute']:.2g} FLOPs", sizes, losses, "points"), Series("", xs, ys, "fit")]
    protocol = "Compute is 6 N D. Dotted: a parabola in log size for each budget."
    return Figure("IsoFLOP curves", protocol, size_label(fit), "held-out loss", series, True)


FIGURES: dict[str, Callable[[Row], Figure | None]] = {
    "power_law": power_law_figure,
    "size_and_data": size_and_data_figure,
    "isoflop": isoflop_figure,
}


def _estimate(part: Row, name: str, show: Callable[[float], str] = "{:.3g}".format) -> str:
    values = (part[name], *part["intervals"][name])
    return "{} [{}, {}]".format(*(show(value) if value < 1e300 else "unbounded" for value in values))


def _prediction(run: Row) -> str:
    return f"{run['predicted']:.3f}, measured {run['loss']:.3f} ({run['error']:+.1%})"


def left_out_notes(rows: Row) -> list[str]:
    left_out = rows["left_out"]
    notes = [printable(f"Left out: {each['row']}: {each['reason']}.") for each in left_out[:_MOST_LISTED]]
    return notes + [f"Left out: {len(left_out) - len(notes):,} more."] * (len(left_out) > len(notes))


def fit_table(fit: Row) -> Table:
    """An earlier release's fit has fewer keys."""
    rows = [
        ["sizes", f"{fit['sizes']}, spanning {fit['span']:.0f}x", "8, spanning 1000x"],
        *([["fitted on", _fitted_on(fit), "100B tokens"]] if fit["points"][0]["tokens"] else []),
        ["alpha", _estimate(fit, "alpha"), str(PAPER_ALPHA)],
        ["N_c", _estimate(fit, "n_c"), f"{PAPER_N_C:.3g}"],
        ["R^2", f"{fit['r2']:.4f}", ""],
        ["largest size, from the others", _prediction(fit["largest"]), ""],
    ]
    if law := fit.get("irreducible"):
        rows += [[f"with an irreducible loss: {label}", _estimate(law, label.lower()), ""] for label in ("E", "alpha")]
    if len(fit["alpha_by_tokens"]) > 1:
        rows += [
            [f"alpha at {short_number(b['tokens'])} tokens", f"{b['alpha']:.3g}", ""] for b in fit["alpha_by_tokens"]
        ]
    notes = [f"In brackets: 95% intervals over runs. Sizes are {size_label(fit)}."]
    if "rows" in fit:
        used = fit["rows"]["used"]
        notes.append(f"{used:,} of {used + len(fit['rows']['left_out']):,} runs are used.")
        for file, columns in fit["columns"].items():
            if renamed := [f"{quantity} from '{name}'" for quantity, name in columns.items() if name != quantity]:
                notes.append(printable(f"{file}: {', '.join(renamed)}."))
        notes += [*left_out_notes(fit["rows"]), *map(printable, fit["warnings"])]
    return Table(["", "measured", "the paper"], rows, notes)


def _kaplan_table(fit: Row, law: Row) -> Table:
    rows = [
        ["alpha_n, the slope with unlimited data", _estimate(law, "alpha_n")],
        ["alpha_d", _estimate(law, "alpha_d")],
        ["R^2", f"{law['r2']:.4f}"],
    ]
    notes = []
    if fit["tokens"]:
        short = [each for each in law["limits"] if each["tokens"] >= fit["tokens"] and each["limited_by"] == "data"]
        notes.append(
            f"At {short_number(fit['tokens'])} tokens, data limits the loss more than size does "
            + (f"from {short_number(short[0]['parameters'])} parameters up." if short else "for none of these sizes.")
        )
    return Table(["Kaplan et al.'s L(N, D)", "measured"], rows, notes)


def _chinchilla_tables(law: Row) -> list[Table]:
    rows = [[label, _estimate(law, label.lower())] for label in ("E", "A", "B", "alpha", "beta")]
    rows += [["R^2", f"{law['r2']:.4f}"], ["the best size grows as compute to", _estimate(law, "size_exponent")]]
    if largest := law["largest"]:
        for run in largest["runs"][-_MOST_LISTED:]:
            name = f"N {short_number(run['parameters'])}, D {short_number(run['tokens'])}, from smaller sizes"
            rows.append([name, _prediction(run)])
    best = [
        [f"{each['compute']:.2g}", *(_estimate(each, key, short_number) for key in ("parameters", "tokens", "loss"))]
        for each in law["compute_optimal"]
    ]
    return [
        Table(["E + A / N^alpha + B / D^beta", "measured"], rows),
        Table(["FLOPs", "best size", "tokens", "loss"], best),
    ]


def _isoflop_table(isoflop: Row) -> Table:
    keys = ("parameters", "tokens", "loss")
    rows = [
        [f"{curve['compute']:.2g}", *(short_number(curve[key]) if curve[key] else "not reached" for key in keys)]
        for curve in isoflop["curves"]
    ]
    exponent = isoflop["size_exponent"]
    notes = [] if exponent is None else [f"The best size grows as compute to {exponent:.2f}."]
    return Table(["IsoFLOP curve", "best size", "tokens", "loss"], rows, notes)


def _more_tables(fit: Row) -> list[Table]:
    tables = [_kaplan_table(fit, fit["size_and_data"])] if fit["size_and_data"] else []
    tables += _chinchilla_tables(fit["chinchilla"]) if fit.get("chinchilla") else []
    return tables + ([_isoflop_table(fit["isoflop"])] if fit.get("isoflop") else [])


def _duration(seconds: float) -> str:
    for length, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def forecast_table(plan: Row) -> Table:
    rows = [
        [
            rung["name"],
            *(short_number(rung[key]) for key in ("non_embedding_parameters", "parameters", "tokens")),
            f"{rung['flops']:.2g}",
            rung["where"],
            "finished" if rung["is_finished"] else _duration(rung["seconds"]),
        ]
        for rung in plan["rungs"]
    ]
    notes = [
        f"{len(rows)} rungs, {plan['flops']:.2g} FLOPs: about {_duration(plan['seconds'])}, beside making the corpus."
    ]
    if plan["gpus"]:
        notes.append(f"That assumes {plan['gpus']} H100(s), or training.device_tflops, at 35% of the peak.")
    else:
        notes.append(f"That is from timing a few steps on this CPU, with {plan['at_once']} rung(s) at a time.")
    if plan["flops"] < plan["flops_alone"]:
        notes.append(f"Branching for the decay saves {1 - plan['flops'] / plan['flops_alone']:.0%} of the FLOPs.")
    return Table(["rung", "non-embedding", "parameters", "tokens", "FLOPs", "where", "time"], rows, notes)


FIT_VIEW = View(
    "Power law",
    "Held-out loss follows (N / 5.92e7)^-0.13.",
    fit_table,
    power_law_figure,
    _more_tables,
    lambda fit: [figure for figure in (size_and_data_figure(fit), isoflop_figure(fit)) if figure],
)
