"""The fitted scaling laws as tables, and the forecast of a sweep.

A fit of an earlier release has fewer keys, so the newer keys are read with `get`.
"""

import dataclasses
from collections.abc import Callable

from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.report.figures import short_number
from codexlab.report.pretrained import pretrained_tables
from codexlab.report.scaling_figures import PAPER_ALPHA, PAPER_N_C, figures_of, fitted_budget, size_label
from codexlab.report.tables import Table
from codexlab.report.views import View

_MAX_LISTED = 10
_UNBOUNDED = 1e300  # a fit stores an infinite value as a number above this
_OPTIMUM_KEYS = ("parameters", "tokens", "loss")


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
    """State the main law, and then any warnings."""
    main_law = fit.get("main_law", "size")
    if main_law == "chinchilla":
        law = fit["chinchilla"]
        sentence = (
            f"The law E + A / N^alpha + B / D^beta has alpha {_with_interval(law, 'alpha')}, beta "
            f"{_with_interval(law, 'beta')} and R^2 {law['r2']:.3f}. The best size grows as compute to "
            f"{_with_interval(law, 'size_exponent')}."
        )
    elif main_law == "isoflop":
        sentence = " ".join(
            [f"The runs give {len(fit['isoflop']['curves'])} IsoFLOP curve(s).", *_growth(fit["isoflop"])]
        )
    else:
        sentence = (
            f"The power law (N / N_c)^-alpha, fitted on {fit['sizes']} sizes, has alpha {_with_interval(fit, 'alpha')} "
            f"and R^2 {fit['r2']:.3f}. The paper's alpha is {PAPER_ALPHA}."
        )
    for warning in fit.get("warnings", ()):
        sentence += f"\nWarning: {printable(warning)}"
    return sentence


def terminal_fit_tables(fit: Row) -> list[Table]:
    """Return the tables that follow `fit_sentence`, which has given the warnings."""
    return _fit_tables(fit | {"warnings": []})


def _fit_tables(fit: Row) -> list[Table]:
    """Return every law's tables. The main law's come first, with the notes on the input, and the remarks last."""
    by_law = {"size": [_power_law_table(fit)]}
    if fit["size_and_data"]:
        by_law["size_and_data"] = [_kaplan_table(fit["size_and_data"], fit["tokens"])]
    if fit.get("chinchilla"):
        by_law["chinchilla"] = [_chinchilla_table(fit["chinchilla"]), _compute_optimal_table(fit["chinchilla"])]
    if fit.get("isoflop"):
        by_law["isoflop"] = [_isoflop_table(fit["isoflop"])]
    tables = by_law.pop(fit.get("main_law", "size"))
    if "pretrained" in fit:
        tables += pretrained_tables(fit)
    for others in by_law.values():
        tables += others

    notes = [f"In brackets: 95% intervals over runs. Sizes are {size_label(fit)}."]
    if "rows" in fit:
        notes += _input_notes(fit)
    tables[0] = dataclasses.replace(tables[0], notes=[*tables[0].notes, *notes])
    tables[-1] = dataclasses.replace(tables[-1], notes=[*tables[-1].notes, *fit.get("remarks", ())])
    return tables


def _power_law_table(fit: Row) -> Table:
    rows = [["sizes", f"{fit['sizes']}, spanning {fit['span']:.0f}x", "8, spanning 1000x"]]
    if fit["points"][0]["tokens"]:
        rows.append(["fitted on", fitted_budget(fit), "100B tokens"])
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

    notes = ['"largest size, from the others" is the loss that the other sizes predict for the largest.']
    if fit["intervals"]["n_c"][1] >= _UNBOUNDED:
        notes.append("N_c, the size at which the law's loss is 1, has no upper bound: these runs do not determine it.")
    return Table(["(N / N_c)^-alpha", "measured", "the paper"], rows, notes)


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


def _largest_rows(law: Row) -> list[list[str]]:
    """Show what a law in size and tokens predicts for the largest runs, if it is fitted without them."""
    if not law.get("largest"):
        return []
    rows = []
    for run in law["largest"]["runs"][-_MAX_LISTED:]:
        label = f"N {short_number(run['parameters'])}, D {short_number(run['tokens'])}, from smaller sizes"
        rows.append([label, _prediction(run)])
    return rows


def _kaplan_table(law: Row, tokens: float | None) -> Table:
    rows = [
        ["alpha_n, the slope with unlimited data", _with_interval(law, "alpha_n")],
        ["alpha_d", _with_interval(law, "alpha_d")],
        ["R^2", f"{law['r2']:.4f}"],
        *_largest_rows(law),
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
    rows += _largest_rows(law)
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
    return Table(["IsoFLOP curve", "best size", "tokens", "loss"], rows, _growth(isoflop))


def _growth(isoflop: Row) -> list[str]:
    if isoflop["size_exponent"] is None:
        return []
    return [f"The best size grows as compute to {isoflop['size_exponent']:.2f}."]


FIT_VIEW = View(
    title="Power law",
    paper="Held-out loss follows (N / 5.92e7)^-0.13.",
    table=lambda fit: _fit_tables(fit)[0],
    more_tables=lambda fit: _fit_tables(fit)[1:],
    more_figures=lambda fit: list(figures_of(fit).values()),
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
        notes = [
            f"The times are from timing steps or matmuls on this CPU, with {forecast['at_once']} run(s) at a time."
        ]
    notes.append("A run's name has its model or layers x width, its tokens, its learning rate and any other seed.")
    if forecast["flops"] < forecast["flops_alone"]:
        saving = 1 - forecast["flops"] / forecast["flops_alone"]
        notes.append(
            f"A size's budgets share one run until the learning rate decays, which saves {saving:.0%} of the FLOPs."
        )
    return Table(["run", "non-embedding", "parameters", "tokens", "FLOPs", "where", "time"], rows, notes)
