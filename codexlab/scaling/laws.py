"""Every law that the points can determine, and the reasons to distrust one."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.scaling import chinchilla
from codexlab.scaling.isoflop import fit_isoflop
from codexlab.scaling.kaplan import fit_kaplan
from codexlab.scaling.points import Point, by_tokens, count_sizes, repeats
from codexlab.scaling.power_law import choose_ladder, fit_line, fit_with_irreducible_loss, ladders_among, line
from codexlab.scaling.regression import Logs

_LEAST_R2 = 0.8
_LEAST_OWN_SPREAD = 0.05  # of log tokens, beyond what log size explains


def fit_laws(points: Sequence[Point], computes: Sequence[float] = ()) -> Row:
    require(count_sizes(points) >= 3, f"A fit needs at least three model sizes, and there are {count_sizes(points)}.")
    points = sorted(points)
    ladder, budget = choose_ladder(points)
    has_both = _separates_size_from_data(points)
    on_ladder = set(ladder)
    fit = {
        **fit_line(ladder),
        **budget,
        "repeats": max(map(len, repeats(points))),
        "irreducible": fit_with_irreducible_loss(ladder),
        "alpha_by_tokens": [
            {"tokens": tokens, "alpha": line(Logs.of(each))[0]}
            for tokens, each in ladders_among(by_tokens(points)).items()
            if tokens
        ],
        "size_and_data": fit_kaplan(points) if has_both else None,
        "chinchilla": chinchilla.fit_chinchilla(points, computes)
        if has_both and chinchilla.is_determined(points)
        else None,
        "isoflop": fit_isoflop(points),
        "points": [dataclasses.asdict(point) | {"is_fitted": point in on_ladder} for point in points],
    }
    require(
        fit["alpha"] > 1e-9 or has_both or fit["isoflop"],
        "The loss does not fall as the models grow, so there is no power law to fit.",
    )
    return fit | {"warnings": list(_doubts(fit, computes))}


def _separates_size_from_data(points: Sequence[Point]) -> bool:
    """Not if the tokens follow from the size, as at a single budget of any kind."""
    logs = Logs.of(points)
    explained = np.polyval(np.polyfit(logs.sizes, logs.tokens, 1), logs.sizes)
    return len(repeats(points)) > 4 and float(np.std(logs.tokens - explained)) > _LEAST_OWN_SPREAD


def _doubts(fit: Row, computes: Sequence[float]) -> Iterator[str]:
    laws = {"The law in size": fit, "Kaplan's L(N, D)": fit["size_and_data"], "Hoffmann's L(N, D)": fit["chinchilla"]}
    for name, law in laws.items():
        if law and law["r2"] < _LEAST_R2:
            yield f"{name} has an R^2 of only {law['r2']:.2f}. It does not describe these runs: do not quote it."
    if fit["intervals"]["alpha"][0] <= 0:
        yield "The interval of alpha reaches 0, so the runs do not show that loss falls with size. Add sizes or seeds."
    has_tokens = fit["points"][0]["tokens"]
    if has_tokens and not (fit["tokens"] or fit["tokens_per_parameter"]):
        yield "The sizes share no budget, so alpha is from each one's longest run, and mixes size with data."
    if law := fit["chinchilla"]:
        for name in ("alpha", "beta"):
            low, high = law["intervals"][name]
            if high > 5 * low or law[name] in chinchilla.EXPONENTS:
                yield f"These runs hardly determine {name} in Hoffmann's L(N, D), or so the best size for a budget."
    elif computes or fit["size_and_data"]:
        yield "Hoffmann's L(N, D) and the best sizes need six runs, over three sizes and three budgets that vary apart."
    for curve in (fit["isoflop"] or {}).get("curves", ()):
        if not curve["parameters"]:
            yield f"At {curve['compute']:.2g} FLOPs, the best size is at the edge of those tried, or beyond it."
