"""Models side by side: the arms of an experiment, and a recipe's finding and rounds.

A comparison, here, is the result of `compare_arms`: several models' scores on one set of problems.
"""

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codexlab.eval.scores import NOTABLE_SHARE
from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import BARS, Table, in_points, percent
from codexlab.report.views import Part, Section, View, column, estimate_series

_PAIRED = "In brackets: 95% intervals over problems. Differences are paired, and in points."
_ROUND_COLUMNS = {
    "round": "round",
    "sampled": "problems sampled",
    "solved": "solved so far",
    "references": "references trained on",
    "own_solutions": "own solutions",
}


def _problem_count(comparison: Row) -> str:
    total = comparison["problems_in_benchmark"]
    if comparison["problems"] == total:
        return f"{total:,}"
    return f"{comparison['problems']:,} of {total:,}"


def _first_metric(comparison: Row) -> str:
    return f"pass@{comparison['k'][0]}"


# `study arms`


def _arms_table(comparison: Row) -> Table:
    baselines = comparison["against"]
    header = [f"{comparison['benchmark']} ({_problem_count(comparison)})"]
    for k in comparison["k"]:
        header.append(f"pass@{k}")
        header += [f"over {baseline}" for baseline in baselines]
    header += ["empty", "cut off"]

    rows = []
    for name, arm in comparison["arms"].items():
        row = [name]
        for k in comparison["k"]:
            score = arm[f"pass@{k}"]
            row.append(percent(score))
            for baseline in baselines:
                gain = score["over"].get(baseline)  # an arm has none over itself
                row.append(in_points(gain) if gain else "")
        rows.append([*row, f"{arm['empty']:.0%}", f"{arm['cut_off']:.0%}"])

    notes = [f"{comparison['n']} samples a problem at T={comparison['temperature']:g}. {_PAIRED}"]
    metric = _first_metric(comparison)
    for name, arm in comparison["arms"].items():
        repeats = arm[metric]["repeats"]
        if len(repeats) > 1:
            values = ", ".join(f"{value:.1%}" for value in repeats)
            notes.append(f"{name} is the mean of runs whose {metric} is {values}.")
    return Table(header, rows, notes)


def _gain_figures(study: Row) -> list[Figure]:
    """Return, for each set of problems, every arm's gain over the first baseline as bars, and any curves."""
    figures = []
    for comparison in study["sets"]:
        metric = _first_metric(comparison)
        baseline = comparison["against"][0]
        gains = {name: arm[metric]["over"][baseline] for name, arm in comparison["arms"].items() if name != baseline}
        if not gains:
            continue
        bars = Figure(
            title=f"Gain on {comparison['benchmark']}",
            protocol=f"{_problem_count(comparison)} problems, at T={comparison['temperature']:g}, paired. {BARS}",
            x_label="",
            y_label=f"points of {metric} over {baseline}",
            series=[dataclasses.replace(_gain_series(metric, gains), style="bars")],
        )
        figures.append(bars)
        if curves := _gain_curves(gains):
            title = f"{bars.title}, by amount"
            x_label = f"amount of {curves[0].label}" if len(curves) == 1 else "amount"
            figures.append(dataclasses.replace(bars, title=title, x_label=x_label, series=curves, log_x=True))
    return figures


def _gain_curves(gains: Mapping[str, Row]) -> list[Series]:
    """Return a curve through each family of arms whose names end in a number, such as data-100 and data-1000."""
    families: dict[str, dict[int, Row]] = collections.defaultdict(dict)
    for name, gain in gains.items():
        if numbered := re.fullmatch(r"(.+)-([1-9][0-9]{0,14})", name):
            families[numbered[1]][int(numbered[2])] = gain
    return [_gain_series(name, dict(sorted(family.items()))) for name, family in families.items() if len(family) > 1]


def _gain_series(label: str, gains: Mapping[Any, Row]) -> Series:
    """Return the gains in points, each at its key."""
    values = [100 * gain["value"] for gain in gains.values()]
    intervals = [(100 * low, 100 * high) for low, high in column(gains.values(), "interval")]
    return Series(label, list(gains), values, "joined", intervals)


ARMS_VIEW = View(
    title="Arms",
    paper="",
    table=lambda study: _arms_table(study["sets"][0]),
    more_tables=lambda study: [_arms_table(comparison) for comparison in study["sets"][1:]],
    more_figures=_gain_figures,
)


# A recipe's finding


def finding_table(finding: Row, max_columns: int = 100) -> Table:
    """Return a column for each set and k, with each model's score and then the last model's gains.

    If that would be more than `max_columns`, only the first k of each set is shown.
    """
    sets = finding["sets"]
    has_room = sum(len(scored_set["by_k"]) for scored_set in sets) <= max_columns

    header = [""]
    subheader = [""]
    columns = []  # each holds the scores by model
    for scored_set in sets:
        comparisons = scored_set["by_k"] if has_room else scored_set["by_k"][:1]
        for comparison in comparisons:
            metric = _first_metric(comparison)
            header.append(f"{scored_set['title']} ({_problem_count(comparison)})")
            subheader.append(f"{metric} at T={comparison['temperature']:g}")
            columns.append({model: arm[metric] for model, arm in comparison["arms"].items()})

    rows = [subheader]
    for model in columns[0]:
        rows.append([model, *(percent(scores[model]) for scores in columns)])
    last_model = finding["model"]
    for baseline in columns[0][last_model]["over"]:
        gains = [in_points(scores[last_model]["over"][baseline]) for scores in columns]
        rows.append([f"{last_model} - {baseline}", *gains])
    return Table(header, rows, [_PAIRED, *_unfinished_sample_notes(sets)])


def _unfinished_sample_notes(sets: Sequence[Row]) -> Iterator[str]:
    """Yield a note if many of a model's samples are empty, and another if many were cut off."""
    arms_by_title = {scored_set["title"]: scored_set["by_k"][0]["arms"] for scored_set in sets}
    for key, fault in (("empty", "are empty"), ("cut_off", "were cut off by max_new_tokens")):
        shares = []
        for title, arms in arms_by_title.items():
            worst_share = max(arm[key] for arm in arms.values())
            if worst_share >= NOTABLE_SHARE:
                shares.append(f"{worst_share:.0%} on {title}")
        if shares:
            yield f"Many samples {fault}: up to {', and '.join(shares)}."


def finding_section(finding: Row) -> Section:
    examples = [finding["example"]] if finding["example"] else []
    return Section("Finding", [Part(tables=[finding_table(finding)]), Part(examples=examples)])


# A recipe's rounds


def rounds_section(rounds: Sequence[Row], finding: Row | None) -> Section:
    scored_sets = []
    examples = []
    if finding:
        scored_sets = [scored_set for scored_set in finding["sets"] if _arms_by_round(scored_set["by_k"][-1], rounds)]
        examples = finding["examples_by_round"]
    figures = [_solved_figure(scored_sets, rounds)]
    figures += [_pass_at_k_figure(scored_set, rounds) for scored_set in scored_sets]
    return Section("Rounds", [Part(tables=[_rounds_table(rounds)], figures=figures), Part(examples=examples)])


def _rounds_table(rounds: Sequence[Row]) -> Table:
    rows = []
    for counts in rounds:
        rows.append(["-" if counts[key] is None else f"{counts[key]:,}" for key in _ROUND_COLUMNS])
    note = "A round samples the model before it, which may have been trained on those very problems."
    return Table(list(_ROUND_COLUMNS.values()), rows, [note])


def _arms_by_round(comparison: Row, rounds: Sequence[Row]) -> dict[int, Row]:
    """Return the arm of each round's model that was scored. Round 0 is the model that the first round starts from."""
    round_of = {rounds[0]["started_from"]: 0}
    for counts in rounds:
        round_of[counts["model"]] = counts["round"]
    return {round_of[model]: arm for model, arm in comparison["arms"].items() if model in round_of}


def _solved_figure(scored_sets: Sequence[Row], rounds: Sequence[Row]) -> Figure:
    filtered_rounds = [counts for counts in rounds if counts["solved"] is not None]
    series = [Series("training problems", column(filtered_rounds, "round"), column(filtered_rounds, "solved"))]
    for scored_set in scored_sets:
        arms = _arms_by_round(scored_set["by_k"][-1], rounds)
        series.append(Series(scored_set["title"], list(arms), column(arms.values(), "solved")))
    protocol = (
        "Of the training problems, those that a filter has kept so far. Of the scored ones, those that any sample of "
        "the round's model passes."
    )
    return Figure("Problems solved, by round", protocol, "round", "problems", series)


def _pass_at_k_figure(scored_set: Row, rounds: Sequence[Row]) -> Figure:
    series = []
    for comparison in scored_set["by_k"]:
        metric = _first_metric(comparison)
        estimates = [{"round": number, **arm[metric]} for number, arm in _arms_by_round(comparison, rounds).items()]
        series.append(estimate_series(f"{metric}, T={comparison['temperature']:g}", estimates, "round"))
    protocol = f"Round 0 is the model that the first round starts from. {BARS}"
    return Figure(f"pass@k by round on {scored_set['title']}", protocol, "round", "pass@k", series, is_share=True)
