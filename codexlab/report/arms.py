"""Models side by side: the arms of an experiment, and what a recipe's run shows."""

from collections.abc import Iterator, Mapping, Sequence

from codexlab.eval.scores import MANY
from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import BARS, Table, in_points, percent
from codexlab.report.views import Part, Section, View, curve

_PAIRED = "In brackets: 95% intervals over problems. Differences are paired, and in points."


def _size(compared: Row) -> str:
    total = compared["problems_in_benchmark"]
    return f"{total:,}" if compared["problems"] == total else f"{compared['problems']:,} of {total:,}"


def _unfinished(titled: Mapping[str, Row]) -> Iterator[str]:
    for key, words in {"empty": "are empty", "cut_off": "were cut off by max_new_tokens"}.items():
        shares = {title: [arm[key] for arm in each["arms"].values()] for title, each in titled.items()}
        if many := [f"{max(each):.0%} on {title}" for title, each in shares.items() if max(each) >= MANY]:
            yield f"Many samples {words}: up to {', and '.join(many)}."


def _arms_table(compared: Row) -> Table:
    header = [f"{compared['benchmark']} ({_size(compared)})"]
    for k in compared["k"]:
        header += [f"pass@{k}", *(f"over {name}" for name in compared["against"])]
    rows = []
    notes = [f"{compared['n']} samples a problem at T={compared['temperature']:g}. {_PAIRED}"]
    for name, arm in compared["arms"].items():
        row = [name]
        for score in (arm[f"pass@{k}"] for k in compared["k"]):
            gains = (score["over"].get(other) for other in compared["against"])
            row += [percent(score), *(in_points(gain) if gain else "" for gain in gains)]
        rows.append([*row, f"{arm['empty']:.0%}", f"{arm['cut_off']:.0%}"])
        measure = f"pass@{compared['k'][0]}"
        if len(repeats := arm[measure]["repeats"]) > 1:
            notes.append(f"{name} is the mean of runs whose {measure} is {', '.join(f'{x:.1%}' for x in repeats)}.")
    return Table([*header, "empty", "cut off"], rows, notes)


def _gain_figure(compared: Row) -> Figure | None:
    measure = f"pass@{compared['k'][0]}"
    rival = compared["against"][0]
    gains = {name: arm[measure]["over"][rival] for name, arm in compared["arms"].items() if name != rival}
    values = [100 * gain["value"] for gain in gains.values()]
    intervals = [[100 * end for end in gain["interval"]] for gain in gains.values()]
    series = [Series(measure, list(gains), values, "bars", intervals)]
    protocol = f"{_size(compared)} problems, at T={compared['temperature']:g}, paired. {BARS}"
    figure = Figure(f"Gain on {compared['benchmark']}", protocol, "", f"points of {measure} over {rival}", series)
    return figure if gains else None


ARMS_VIEW = View(
    "Arms",
    "",
    lambda study: _arms_table(study["sets"][0]),
    more_tables=lambda study: [*map(_arms_table, study["sets"][1:])],
    more_figures=lambda study: [*filter(None, map(_gain_figure, study["sets"]))],
)


def finding_table(finding: Row, most_columns: int = 100) -> Table:
    """Where there is no room for every k, only the first is shown."""
    ks = None if sum(len(each["by_k"]) for each in finding["sets"]) <= most_columns else 1
    columns = [(each["title"], compared) for each in finding["sets"] for compared in each["by_k"][:ks]]
    scores = [{name: arm[f"pass@{each['k'][0]}"] for name, arm in each["arms"].items()} for _, each in columns]
    last = finding["model"]
    rows = [["", *(f"pass@{each['k'][0]} at T={each['temperature']:g}" for _, each in columns)]]
    rows += [[name, *(percent(each[name]) for each in scores)] for name in scores[0]]
    rows += [
        [f"{last} - {rival}", *(in_points(each[last]["over"][rival]) for each in scores)]
        for rival in scores[0][last]["over"]
    ]
    header = ["", *(f"{title} ({_size(each)})" for title, each in columns)]
    return Table(header, rows, [_PAIRED, *_unfinished({each["title"]: each["by_k"][0] for each in finding["sets"]})])


def finding_section(finding: Row) -> Section:
    examples = [*filter(None, [finding["example"]])]
    return Section("Finding", "", [Part("", [finding_table(finding)]), Part("", examples=examples)])


def rounds_table(rounds: Sequence[Row]) -> Table:
    columns = {
        "round": "round",
        "sampled": "problems sampled",
        "solved": "solved so far",
        "references": "references trained on",
        "own_solutions": "own solutions",
    }
    rows = [["-" if each[key] is None else f"{each[key]:,}" for key in columns] for each in rounds]
    note = "A round samples the model before it, which may have been trained on those very problems."
    return Table(list(columns.values()), rows, [note])


def rounds_section(rounds: Sequence[Row], finding: Row | None) -> Section:
    sampled = [each for each in rounds if each["solved"] is not None]
    series = [Series("training problems", [each["round"] for each in sampled], [each["solved"] for each in sampled])]
    figures = []
    for scored in finding["sets"] if finding else []:
        arms = _by_round(scored["by_k"][-1], rounds)
        series += [Series(scored["title"], list(arms), [arm["solved"] for arm in arms.values()])] if arms else []
        figures += [_pass_at_k_figure(scored, rounds)] if arms else []
    protocol = (
        "Of the training problems, those that a filter has kept so far. Of the scored ones, those that any sample of "
        "the round's model passes."
    )
    figures.insert(0, Figure("Problems solved, by round", protocol, "round", "problems", series))
    examples = finding["examples_by_round"] if finding else []
    return Section("Rounds", "", [Part("", [rounds_table(rounds)], figures), Part("", examples=examples)])


def _by_round(compared: Row, rounds: Sequence[Row]) -> dict[int, Row]:
    numbers = {rounds[0]["started_from"]: 0} | {each["model"]: each["round"] for each in rounds}
    return {numbers[name]: arm for name, arm in compared["arms"].items() if name in numbers}


def _pass_at_k_figure(scored: Row, rounds: Sequence[Row]) -> Figure:
    series = []
    for compared in scored["by_k"]:
        measure = f"pass@{compared['k'][0]}"
        points = [{"round": number, **arm[measure]} for number, arm in _by_round(compared, rounds).items()]
        series.append(curve(f"{measure}, T={compared['temperature']:g}", points, "round"))
    protocol = f"Round 0 is the model that the first round starts from. {BARS}"
    return Figure(f"pass@k by round on {scored['title']}", protocol, "round", "pass@k", series, is_share=True)
