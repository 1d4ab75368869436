"""The views of the temperature, ranking, BLEU, estimator and docstring studies."""

import itertools

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import BARS, BRACKETS, Table, in_points, percent, score_percent
from codexlab.report.views import View, column, describe_samples, estimate_series


def _temperature_label(curve: Row) -> str:
    return f"T={curve['temperature']:g}"


def _temperature_table(study: Row) -> Table:
    """Return a row for each k, and a column for each temperature."""
    curves = study["curves"]
    rows = []
    for index, best in enumerate(study["best"]):
        scores = [percent(curve["points"][index]) for curve in curves]
        winner = f"{best['temperature']:g}" if best["lead"]["value"] else "a tie"
        rows.append([str(best["k"]), *scores, winner, in_points(best["lead"])])
    header = ["k", *map(_temperature_label, curves), "best T", "its lead, in points"]
    caveat = "The lead is paired, over the next best. The best is chosen on these same problems, which flatters it."
    return Table(header, rows, [describe_samples(study["run"]), BRACKETS, caveat, *study["notes"]])


def _temperature_figure(study: Row) -> Figure:
    series = [estimate_series(_temperature_label(curve), curve["points"], "k") for curve in study["curves"]]
    series.append(Series("the best at each k", column(study["best"], "k"), column(study["best"], "value"), "ringed"))
    protocol = f"{describe_samples(study['run'])} {BARS}"
    return Figure("pass@k by temperature", protocol, "k", "pass@k", series, log_x=True, is_share=True)


def _ranking_table(ranking: Row) -> Table:
    notes = [describe_samples(ranking["run"]), *ranking["notes"]]
    if ranking["pick"]:
        note = f"picks.jsonl has the picks of {ranking['pick']}"
        if ranking["picks_passed"]:
            note += f", of which {percent(ranking['picks_passed'])} pass"
        notes.append(f"{note}.")
    # Samples without verdicts can be picked from, but the rankers cannot be scored.
    if not ranking["rankers"]:
        return Table(["ranker", "picks"], [[ranking["pick"], f"{ranking['run']['problems']:,}"]], notes)

    # Only the largest k is shown with its interval, and compared with a random pick.
    rows = []
    for ranker, points in ranking["rankers"].items():
        *smaller_ks, largest_k = points
        scores = [f"{point['value']:.1%}" for point in smaller_ks]
        gain = "" if ranker == "random" else in_points(largest_k["over_random"])
        rows.append([ranker, *scores, percent(largest_k), gain])
    ks = column(ranking["rankers"]["random"], "k")
    header = ["ranker", *(f"k={k}" for k in ks), f"over random at k={ks[-1]}"]
    return Table(header, rows, [f"The chance that one pick among k samples passes. {BRACKETS}", *notes])


def _ranking_figure(ranking: Row) -> Figure | None:
    rankers = ranking["rankers"]
    if not rankers:
        return None
    series = [estimate_series(ranker, points, "k", has_intervals=False) for ranker, points in rankers.items()]
    samples = describe_samples(ranking["run"])
    protocol = f"{samples} Exact over all subsets of k samples. Only the oracle sees the hidden tests."
    return Figure("One pick among k samples", protocol, "k", "picks that pass", series, log_x=True, is_share=True)


def _mean_bleu(group: Row) -> str:
    if not group["samples"]:
        return "there are none"
    return f"{group['mean']:.1f}, over {group['samples']:,}"


def _bleu_table(study: Row) -> Table:
    rows = [
        ["mean BLEU of correct samples", _mean_bleu(study["correct"])],
        ["mean BLEU of wrong samples", _mean_bleu(study["wrong"])],
        ["overlap of the two distributions", percent(study["overlap"])],
        ["a correct sample outscores a wrong one", percent(study["correct_scores_higher"])],
    ]
    note = f"The last is within a problem, over the {study['problems_with_both']:,} that have both; chance is 50%."
    return Table(["", "measured"], rows, [describe_samples(study["run"]), f"{note} {BRACKETS}", *study["notes"]])


def _bleu_figure(study: Row) -> Figure:
    bin_centres = [(low + high) / 2 for low, high in itertools.pairwise(study["bins"])]
    series = []
    for name in ("correct", "wrong"):
        group = study[name]
        if group["samples"]:
            shares = [count / group["samples"] for count in group["counts"]]
            series.append(Series(name, bin_centres, shares, "steps"))
    samples = describe_samples(study["run"])
    protocol = f"{samples} Each body against the reference's, by sacrebleu ({study['signature']})."
    return Figure("BLEU of correct and wrong samples", protocol, "BLEU", "share of samples", series, is_share=True)


def _estimator_table(study: Row) -> Table:
    rows = []
    for curve in study["curves"]:
        unbiased = f"{curve['unbiased']:.1%}"
        for point in curve["points"]:
            plug_in = f"{point['plug_in']:.1%}"
            rows.append([str(curve["k"]), str(point["n"]), unbiased, plug_in, in_points(point["bias"])])
    header = ["k", "n", "unbiased", "plug-in", "bias, in points"]
    return Table(header, rows, [describe_samples(study["run"]), BRACKETS])


def _estimator_figure(study: Row) -> Figure:
    series = []
    for curve in study["curves"]:
        sample_counts = column(curve["points"], "n")
        series.append(Series(f"plug-in, k={curve['k']}", sample_counts, column(curve["points"], "plug_in")))
        # The unbiased estimate does not depend on n, so it is a level line.
        unbiased = curve["unbiased"]
        series.append(Series(f"unbiased, k={curve['k']}", [1, sample_counts[-1]], [unbiased, unbiased], "fit"))
    samples = describe_samples(study["run"])
    protocol = f"{samples} Each estimator's mean over every way of taking n of a problem's samples."
    return Figure(
        "The plug-in estimator's bias", protocol, "n", "estimate of pass@k", series, log_x=True, is_share=True
    )


def _grader(grades: Row) -> str:
    return "the automatic proxy" if grades.get("is_proxy") else "the sheet"


def _docstring_count(grades: Row) -> str:
    return f"{grades['docstrings']:,} docstrings of {grades['problems']:,} functions"


def _docstring_table(grades: Row) -> Table:
    rows = [[f"{metric} of the docstrings", score_percent(grades, metric)] for metric in grades["intervals"]]
    notes = [f"{_docstring_count(grades)}; {grades['copies_body']:,} copy the body."]
    if grades.get("is_proxy"):
        rows += [
            ["with the true docstring", percent(grades["true_docstring"])],
            ["with no docstring", percent(grades["no_docstring"])],
            ["pass@1 over no docstring, in points", in_points(grades["over_no_docstring"])],
        ]
        notes.append(f"The rewrites: {describe_samples(grades['run'])}")
    return Table(["", f"by {_grader(grades)}"], rows, [*notes, BRACKETS, *grades["notes"]])


def _docstring_figure(grades: Row) -> Figure:
    estimates = []
    for metric, interval in grades["intervals"].items():
        estimates.append({"k": int(metric.removeprefix("pass@")), "value": grades[metric], "interval": interval})
    series = [
        estimate_series(f"by {_grader(grades)}", estimates, "k"),
        Series("Codex-D-12B, by people", [1, 10], [0.203, 0.465], "paper"),
    ]
    protocol = f"{_docstring_count(grades)}, graded by {_grader(grades)}. {BARS}"
    return Figure("pass@k of docstrings", protocol, "k", "pass@k", series, log_x=True, is_share=True)


_DOCSTRINGS_VIEW = View(
    title="Docstrings",
    paper="People graded 10 docstrings a problem at T=0.8, and Codex-D-12B reached 20.3% pass@1 and 46.5% pass@10.",
    table=_docstring_table,
    figure=_docstring_figure,
)
STUDY_VIEWS = {
    "study temperature": View(
        title="Temperature",
        paper="The best temperature grows with k. For Codex-679M it is 0.2 for pass@1 and 0.8 for pass@100.",
        table=_temperature_table,
        figure=_temperature_figure,
    ),
    "rank": View(
        title="Ranking",
        paper=(
            "Mean log-probability beats back-translation, which beats random; summed log-probability is slightly worse "
            "than random. Codex-S-12B goes from 37.7% to 44.5% among 100 samples, and to 77.5% with the oracle."
        ),
        table=_ranking_table,
        figure=_ranking_figure,
    ),
    "study bleu": View(
        title="BLEU",
        paper="The BLEU of correct and wrong samples overlaps heavily.",
        table=_bleu_table,
        figure=_bleu_figure,
    ),
    "study estimator": View(
        title="Estimator",
        paper="1 - (1 - c/n)^k is biased low.",
        table=_estimator_table,
        figure=_estimator_figure,
    ),
    "describe grade": _DOCSTRINGS_VIEW,
    "describe proxy": _DOCSTRINGS_VIEW,
}
