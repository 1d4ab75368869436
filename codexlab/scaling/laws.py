"""Fit every law that the points can determine, and warn of fits that should not be trusted."""

import dataclasses
from collections.abc import Iterator, Sequence

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.scaling import chinchilla, kaplan
from codexlab.scaling.isoflop import fit_isoflop
from codexlab.scaling.points import Point, count_sizes, group_by_tokens, group_into_cells
from codexlab.scaling.power_law import choose_ladder, fit_line, fit_with_irreducible_loss, ladders_among, log_log_line
from codexlab.scaling.regression import Logs

_MIN_R2 = 0.8


def fit_laws(points: Sequence[Point], computes: Sequence[float] = ()) -> Row:
    """Return the contents of fit.json. A law that the points cannot determine is None."""
    require(count_sizes(points) >= 3, f"A fit needs at least three model sizes, and there are {count_sizes(points)}.")
    points = sorted(points)

    # The laws in size alone.
    ladder = choose_ladder(points)
    fit = fit_line(ladder.points)
    fit["tokens"] = ladder.tokens
    fit["tokens_per_parameter"] = ladder.tokens_per_parameter
    fit["repeats"] = max(len(cell) for cell in group_into_cells(points))
    fit["irreducible"] = fit_with_irreducible_loss(ladder.points)
    fit["alpha_by_tokens"] = _alpha_at_each_budget(points)

    # The laws in size and data.
    separates_size_from_data = kaplan.is_determined(points)
    fit["size_and_data"] = None
    fit["chinchilla"] = None
    if separates_size_from_data:
        fit["size_and_data"] = kaplan.fit_kaplan(points)
        if chinchilla.is_determined(points):
            fit["chinchilla"] = chinchilla.fit_chinchilla(points, computes)
    fit["isoflop"] = fit_isoflop(points)

    require(
        fit["alpha"] > 1e-9 or separates_size_from_data or fit["isoflop"],
        "The loss does not fall as the models grow, so there is no power law to fit.",
    )
    on_ladder = set(ladder.points)
    fit["points"] = [dataclasses.asdict(point) | {"is_fitted": point in on_ladder} for point in points]

    # Only doubts about the law that the runs were made for, or about what the user asked for, are warnings.
    fit["main_law"] = _main_law(fit)
    wanted = {fit["main_law"], "chinchilla" if computes else None}
    if fit["main_law"] != "size":
        wanted.add("isoflop")
    doubts = list(_doubts(fit, computes))
    fit["warnings"] = [text for law, text in doubts if law in wanted]
    fit["remarks"] = [text for law, text in doubts if law not in wanted]
    return fit


def _alpha_at_each_budget(points: Sequence[Point]) -> list[Row]:
    alphas = []
    for tokens, ladder in ladders_among(group_by_tokens(points)).items():
        if tokens:
            alpha, _ = log_log_line(Logs.of(ladder))
            alphas.append({"tokens": tokens, "alpha": alpha})
    return alphas


def _main_law(fit: Row) -> str:
    """Return "size" for the law in size alone, or the key of another law if the runs suit that better."""
    has_ladder = fit["tokens"] or fit["tokens_per_parameter"] or not fit["points"][0]["tokens"]
    is_determined = fit["r2"] >= _MIN_R2 and fit["intervals"]["alpha"][0] > 0
    if has_ladder and is_determined and not fit["isoflop"]:
        return "size"
    if fit["chinchilla"] and fit["chinchilla"]["r2"] >= _MIN_R2:
        return "chinchilla"
    return "isoflop" if fit["isoflop"] else "size"


def _has_wide_interval(law: Row, exponent: str) -> bool:
    low, high = law["intervals"][exponent]
    return bool(high > 5 * low)


def _doubts(fit: Row, computes: Sequence[float]) -> Iterator[tuple[str, str]]:
    """Yield each reason to distrust a law, after that law's name as in `_main_law`."""
    hoffmann = fit["chinchilla"]
    names = {"size": "The law in size", "size_and_data": "Kaplan's L(N, D)", "chinchilla": "Hoffmann's L(N, D)"}
    for key, name in names.items():
        law = fit if key == "size" else fit[key]
        if law and law["r2"] < _MIN_R2:
            yield key, f"{name} has an R^2 of only {law['r2']:.2f}. It does not describe these runs: do not quote it."

    if fit["intervals"]["alpha"][0] <= 0:
        yield "size", "In the law in size alone, the interval of alpha reaches 0. Add sizes or seeds at one budget."
    has_tokens = fit["points"][0]["tokens"]
    shares_a_budget = fit["tokens"] or fit["tokens_per_parameter"]
    if has_tokens and not shares_a_budget:
        yield (
            "size",
            "The sizes share no budget, so the law in size takes their longest runs, and mixes size with data.",
        )

    if fit["size_and_data"] and _has_wide_interval(fit["size_and_data"], "alpha_d"):
        yield "size_and_data", "These runs hardly determine alpha_d in Kaplan's L(N, D), or so what limits a run."

    if hoffmann:
        for exponent in ("alpha", "beta"):
            is_at_a_bound = hoffmann[exponent] in chinchilla.EXPONENT_BOUNDS
            if _has_wide_interval(hoffmann, exponent) or is_at_a_bound:
                text = (
                    f"These runs hardly determine {exponent} in Hoffmann's L(N, D), or so the best size for a budget."
                )
                yield "chinchilla", text
    elif computes or fit["size_and_data"]:
        text = (
            "Hoffmann's L(N, D) and the best sizes need six runs, over three sizes and three budgets that vary apart."
        )
        yield "chinchilla", text

    if fit["isoflop"]:
        for curve in fit["isoflop"]["curves"]:
            if not curve["parameters"]:
                text = f"At {curve['compute']:.2g} FLOPs, the best size is at the edge of those tried, or beyond it."
                yield "isoflop", text
