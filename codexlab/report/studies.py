"""The views of the temperature, ranking, BLEU, estimator and docstring studies."""

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import BARS, BRACKETS, Table, in_points, percent, score_estimate
from codexlab.report.views import View, about, curve


def _temperature_table(study: Row) -> Table:
    rows = [
        [
            str(best["k"]),
            *(percent(each["points"][index]) for each in study["curves"]),
            f"{best['temperature']:g}" if best["lead"]["value"] else "a tie",
            in_points(best["lead"]),
        ]
        for index, best in enumerate(study["best"])
    ]
    header = ["k", *(f"T={each['temperature']:g}" for each in study["curves"]), "best T", "its lead, in points"]
    chosen = "The lead is paired, over the next best. The best is chosen on these same problems, which flatters it."
    return Table(header, rows, [about(study["run"]), BRACKETS, chosen, *study["notes"]])


def _temperature_figure(study: Row) -> Figure:
    series = [curve(f"T={each['temperature']:g}", each["points"], "k") for each in study["curves"]]
    hull = Series("the best at each k", [b["k"] for b in study["best"]], [b["value"] for b in study["best"]], "ringed")
    protocol = f"{about(study['run'])} {BARS}"
    return Figure("pass@k by temperature", protocol, "k", "pass@k", [*series, hull], log_x=True, is_share=True)


def _ranking_table(ranking: Row) -> Table:
    notes = [about(ranking["run"]), *ranking["notes"]]
    if ranking["pick"]:
        passed = f", of which {percent(ranking['picks_passed'])} pass" if ranking["picks_passed"] else ""
        notes.append(f"picks.jsonl has the picks of {ranking['pick']}{passed}.")
    if not ranking["rankers"]:
        return Table(["ranker", "picks"], [[ranking["pick"], f"{ranking['run']['problems']:,}"]], notes)
    ks = [each["k"] for each in ranking["rankers"]["random"]]
    rows = [
        [
            name,
            *(f"{each['value']:.1%}" for each in points[:-1]),
            percent(points[-1]),
            "" if name == "random" else in_points(points[-1]["over_random"]),
        ]
        for name, points in ranking["rankers"].items()
    ]
    header = ["ranker", *(f"k={k}" for k in ks), f"over random at k={ks[-1]}"]
    return Table(header, rows, [f"The chance that one pick among k samples passes. {BRACKETS}", *notes])


def _ranking_figure(ranking: Row) -> Figure | None:
    series = [curve(name, points, "k", has_intervals=False) for name, points in ranking["rankers"].items()]
    protocol = f"{about(ranking['run'])} Exact over all subsets of k samples. Only the oracle sees the hidden tests."
    figure = Figure("One pick among k samples", protocol, "k", "picks that pass", series, log_x=True, is_share=True)
    return figure if series else None


def _bleu_table(study: Row) -> Table:
    def mean(kind: Row) -> str:
        return f"{kind['mean']:.1f}, over {kind['samples']:,}" if kind["samples"] else "there are none"

    rows = [
        ["mean BLEU of correct samples", mean(study["correct"])],
        ["mean BLEU of wrong samples", mean(study["wrong"])],
        ["overlap of the two distributions", percent(study["overlap"])],
        ["a correct sample outscores a wrong one", percent(study["correct_scores_higher"])],
    ]
    last = f"The last is within a problem, over the {study['problems_with_both']:,} that have both; chance is 50%."
    return Table(["", "measured"], rows, [about(study["run"]), f"{last} {BRACKETS}", *study["notes"]])


def _bleu_figure(study: Row) -> Figure:
    middles = [(low + high) / 2 for low, high in zip(study["bins"], study["bins"][1:], strict=False)]
    series = [
        Series(kind, middles, [count / study[kind]["samples"] for count in study[kind]["counts"]], "steps")
        for kind in ("correct", "wrong")
        if study[kind]["samples"]
    ]
    protocol = f"{about(study['run'])} Each body against the reference's, by sacrebleu ({study['signature']})."
    return Figure("BLEU of correct and wrong samples", protocol, "BLEU", "share of samples", series, is_share=True)


def _estimator_table(study: Row) -> Table:
    rows = [
        [
            str(each["k"]),
            str(point["n"]),
            f"{each['unbiased']:.1%}",
            f"{point['plug_in']:.1%}",
            in_points(point["bias"]),
        ]
        for each in study["curves"]
        for point in each["points"]
    ]
    return Table(["k", "n", "unbiased", "plug-in", "bias, in points"], rows, [about(study["run"]), BRACKETS])


def _estimator_figure(study: Row) -> Figure:
    series = []
    for each in study["curves"]:
        sizes = [point["n"] for point in each["points"]]
        series += [
            Series(f"plug-in, k={each['k']}", sizes, [point["plug_in"] for point in each["points"]]),
            Series(f"unbiased, k={each['k']}", [1, sizes[-1]], [each["unbiased"]] * 2, "fit"),
        ]
    protocol = f"{about(study['run'])} Each estimator's mean over every way of taking n of a problem's samples."
    return Figure("The plug-in estimator's bias", protocol, "n", "estimate of pass@k", series, True, is_share=True)


def _docstring_table(grades: Row) -> Table:
    rows = [[f"{name} of the docstrings", score_estimate(grades, name)] for name in grades["intervals"]]
    if is_proxy := grades.get("is_proxy"):
        rows += [
            ["with the true docstring", percent(grades["true_docstring"])],
            ["with no docstring", percent(grades["no_docstring"])],
            ["pass@1 over no docstring, in points", in_points(grades["over_no_docstring"])],
        ]
    sizes = "{docstrings:,} docstrings of {problems:,} functions; {copies_body:,} copy the body.".format(**grades)
    notes = [sizes, *([f"The rewrites: {about(grades['run'])}"] if is_proxy else []), BRACKETS, *grades["notes"]]
    return Table(["", "by the automatic proxy" if is_proxy else "by the sheet"], rows, notes)


def _docstring_figure(grades: Row) -> Figure:
    points = [
        {"k": int(name.removeprefix("pass@")), "value": grades[name], "interval": interval}
        for name, interval in grades["intervals"].items()
    ]
    method = "the automatic proxy" if grades.get("is_proxy") else "the sheet"
    series = [curve(f"by {method}", points, "k"), Series("Codex-D-12B, by people", [1, 10], [0.203, 0.465], "paper")]
    protocol = f"{grades['docstrings']:,} docstrings of {grades['problems']:,} functions, graded by {method}. {BARS}"
    return Figure("pass@k of docstrings", protocol, "k", "pass@k", series, log_x=True, is_share=True)


_DOCSTRINGS = View(
    "Docstrings",
    "People graded 10 docstrings a problem at T=0.8, and Codex-D-12B reached 20.3% pass@1 and 46.5% pass@10.",
    _docstring_table,
    _docstring_figure,
)
STUDIES = {
    "study temperature": View(
        "Temperature",
        "The best temperature grows with k. For Codex-679M it is 0.2 for pass@1 and 0.8 for pass@100.",
        _temperature_table,
        _temperature_figure,
    ),
    "rank": View(
        "Ranking",
        "Mean log-probability beats back-translation, which beats random; summed log-probability is slightly worse "
        "than random. Codex-S-12B goes from 37.7% to 44.5% among 100 samples, and to 77.5% with the oracle.",
        _ranking_table,
        _ranking_figure,
    ),
    "study bleu": View("BLEU", "The BLEU of correct and wrong samples overlaps heavily.", _bleu_table, _bleu_figure),
    "study estimator": View("Estimator", "1 - (1 - c/n)^k is biased low.", _estimator_table, _estimator_figure),
    "describe grade": _DOCSTRINGS,
    "describe proxy": _DOCSTRINGS,
}
