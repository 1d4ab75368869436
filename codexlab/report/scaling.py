"""A fitted power law, as a figure and as a table."""

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series, short_number
from codexlab.report.tables import Table

PAPER_ALPHA = 0.13
PAPER_N_C = 5.92e7


def power_law_figure(fit: Row) -> Figure:
    fitted = [point for point in fit["points"] if point["is_fitted"]]
    ends = [fitted[0]["parameters"], fitted[-1]["parameters"]]
    groups: dict[str, list[Row]] = {}
    for point in sorted(fit["points"], key=lambda point: (point["is_fitted"], point["tokens"])):
        groups.setdefault(f"{short_number(point['tokens'])} tokens" if fit["tokens"] else "measured", []).append(point)
    series = [
        Series(label, [each["parameters"] for each in points], [each["loss"] for each in points], "points")
        for label, points in groups.items()
    ]
    line = [fit["smallest_fitted_loss"] * (size / ends[0]) ** -fit["alpha"] for size in ends]
    series += [
        Series(f"fit: alpha {fit['alpha']:.3f}", ends, line, "fit"),
        Series(f"the paper: alpha {PAPER_ALPHA}", ends, [(n / PAPER_N_C) ** -PAPER_ALPHA for n in ends], "paper"),
    ]
    protocol = (
        f"Least squares on the logarithms of {fit['sizes']} sizes. The paper's line comes from models of 12M to 12B "
        "parameters with another tokenizer and corpus, so compare the slopes, not the heights."
    )
    return Figure("The power law", protocol, "non-embedding parameters", "held-out loss", series, True, True)


def fit_table(fit: Row) -> Table:
    def estimate(part: Row, name: str) -> str:
        return "{:.3g} [{:.3g}, {:.3g}]".format(part[name], *part["intervals"][name])

    largest = fit["largest"]
    both = fit["size_and_data"]
    prediction = f"{largest['predicted']:.3f}, measured {largest['loss']:.3f} ({largest['error']:+.1%})"
    rows = [
        ["sizes", f"{fit['sizes']}, spanning {fit['span']:.0f}x", "8, spanning 1000x"],
        ["alpha", estimate(fit, "alpha"), str(PAPER_ALPHA)],
        ["N_c", estimate(fit, "n_c"), f"{PAPER_N_C:.3g}"],
        ["R^2", f"{fit['r2']:.4f}", ""],
        ["largest size, from the others", prediction, ""],
    ]
    notes = ["In brackets: 95% bootstrap intervals over runs."]
    if both:
        rows += [
            [f"alpha at {short_number(b['tokens'])} tokens", f"{b['alpha']:.3g}", ""] for b in fit["alpha_by_tokens"]
        ]
        rows += [
            ["L(N, D): alpha with unlimited data", estimate(both, "alpha_n"), ""],
            ["L(N, D): exponent of the data", estimate(both, "alpha_d"), ""],
            ["L(N, D): R^2", f"{both['r2']:.4f}", ""],
        ]
        short = [each for each in both["limits"] if each["tokens"] == fit["tokens"] and each["limited_by"] == "data"]
        notes.append(
            f"At {short_number(fit['tokens'])} tokens, data limits the loss more than size does "
            + (f"from {short_number(short[0]['parameters'])} parameters up." if short else "for none of these sizes.")
        )
    return Table(["", "measured", "the paper"], rows, notes)
