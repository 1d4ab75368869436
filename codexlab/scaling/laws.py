"""Fit every law that the points can determine, and warn of fits that should not be trusted."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.scaling import chinchilla
from codexlab.scaling.isoflop import fit_isoflop
from codexlab.scaling.kaplan import fit_kaplan
from codexlab.scaling.points import Point, count_sizes, group_by_tokens, group_into_cells
from codexlab.scaling.power_law import choose_ladder, fit_line, fit_with_irreducible_loss, ladders_among, log_log_line
from codexlab.scaling.regression import Logs

_MIN_R2 = 0.8
_MIN_TOKEN_SPREAD = 0.05  # the standard deviation of log tokens, beyond what log size explains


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
    separates_size_from_data = _separates_size_from_data(points)
    fit["size_and_data"] = None
    fit["chinchilla"] = None
    if separates_size_from_data:
        fit["size_and_data"] = fit_kaplan(points)
        if chinchilla.is_determined(points):
            fit["chinchilla"] = chinchilla.fit_chinchilla(points, computes)
    fit["isoflop"] = fit_isoflop(points)

    require(
        fit["alpha"] > 1e-9 or separates_size_from_data or fit["isoflop"],
        "The loss does not fall as the models grow, so there is no power law to fit.",
    )
    on_ladder = set(ladder.points)
    fit["points"] = [dataclasses.asdict(point) | {"is_fitted": point in on_ladder} for point in points]
    fit["warnings"] = list(_warnings(fit, computes))
    return fit


def _alpha_at_each_budget(points: Sequence[Point]) -> list[Row]:
    alphas = []
    for tokens, ladder in ladders_among(group_by_tokens(points)).items():
        if tokens:
            alpha, _ = log_log_line(Logs.of(ladder))
            alphas.append({"tokens": tokens, "alpha": alpha})
    return alphas


def _separates_size_from_data(points: Sequence[Point]) -> bool:
    """Return whether size and tokens vary apart. At a single budget of any kind, the tokens follow from the size."""
    logs = Logs.of(points)
    tokens_from_size = np.polyval(np.polyfit(logs.sizes, logs.tokens, 1), logs.sizes)
    token_spread = float(np.std(logs.tokens - tokens_from_size))
    return len(group_into_cells(points)) > 4 and token_spread > _MIN_TOKEN_SPREAD


def _warnings(fit: Row, computes: Sequence[float]) -> Iterator[str]:
    hoffmann = fit["chinchilla"]
    laws = {"The law in size": fit, "Kaplan's L(N, D)": fit["size_and_data"], "Hoffmann's L(N, D)": hoffmann}
    for name, law in laws.items():
        if law and law["r2"] < _MIN_R2:
            yield f"{name} has an R^2 of only {law['r2']:.2f}. It does not describe these runs: do not quote it."

    if fit["intervals"]["alpha"][0] <= 0:
        yield "The interval of alpha reaches 0, so the runs do not show that loss falls with size. Add sizes or seeds."
    has_tokens = fit["points"][0]["tokens"]
    shares_a_budget = fit["tokens"] or fit["tokens_per_parameter"]
    if has_tokens and not shares_a_budget:
        yield "The sizes share no budget, so alpha is from each one's longest run, and mixes size with data."

    if hoffmann:
        for exponent in ("alpha", "beta"):
            low, high = hoffmann["intervals"][exponent]
            is_at_a_bound = hoffmann[exponent] in chinchilla.EXPONENT_BOUNDS
            if high > 5 * low or is_at_a_bound:
                yield f"These runs hardly determine {exponent} in Hoffmann's L(N, D), or so the best size for a budget."
    elif computes or fit["size_and_data"]:
        yield "Hoffmann's L(N, D) and the best sizes need six runs, over three sizes and three budgets that vary apart."

    if fit["isoflop"]:
        for curve in fit["isoflop"]["curves"]:
            if not curve["parameters"]:
                yield f"At {curve['compute']:.2g} FLOPs, the best size is at the edge of those tried, or beyond it."
