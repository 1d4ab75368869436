"""The page's scores: pass@k beside the paper's Table 1, and the temperatures of a model that has several."""

import collections
from collections.abc import Iterator, Sequence

from codexlab.eval.grading import GradeConfig
from codexlab.eval.scores import pass_at_k_curve
from codexlab.eval.studies.temperature import temperature_curves
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.report.figures import Figure, Series
from codexlab.report.outputs import Finished
from codexlab.report.tables import BARS, Table, breakdown_table, scores_table
from codexlab.report.views import Part, Section, curve

_TABLE_1_KS = (1, 10, 100)
_TABLE_1 = {
    "GPT-Neo 125M": (0.75, 1.88, 2.97),
    "GPT-Neo 1.3B": (4.79, 7.47, 16.30),
    "GPT-Neo 2.7B": (6.41, 11.27, 21.37),
    "GPT-J 6B": (11.62, 15.74, 27.74),
    "Codex-12M": (2.00, 3.62, 8.58),
    "Codex-25M": (3.21, 7.1, 12.89),
    "Codex-42M": (5.06, 8.8, 15.55),
    "Codex-85M": (8.22, 12.81, 22.4),
    "Codex-300M": (13.17, 20.37, 36.27),
    "Codex-679M": (16.22, 25.7, 40.95),
    "Codex-2.5B": (21.36, 35.42, 59.5),
    "Codex-12B": (28.81, 46.81, 72.31),
}
_RUNS_A_FIGURE = 6


def scores_section(graded: Sequence[Finished]) -> Section:
    if not graded:
        return Section("Scores", "", [])
    by_benchmark = collections.defaultdict(list)
    for run in graded:
        by_benchmark[run.counts["benchmark"]].append(run)
    figures = [
        _pass_at_k_figure(benchmark, runs[start : start + _RUNS_A_FIGURE])
        for benchmark, runs in by_benchmark.items()
        for start in range(0, len(runs), _RUNS_A_FIGURE)
    ]
    parts = [Part("", [scores_table([(run.name, _as_asked(run)) for run in graded])])]
    parts += [Part("", [_table_1()] if "HumanEval" in by_benchmark else [], figures)]
    parts += [Part(run.name, [table]) for run in graded if (table := breakdown_table(run.counts))]
    return Section("Scores", "", [*parts, Part("Protocol", [_protocol_table(graded)])])


def _as_asked(run: Finished) -> Row:
    """Without the notes on a k that is only there by default."""
    scores = run.counts
    if run.manifest.get("config", {}).get("k") == list(GradeConfig.k):
        scores["notes"] = [note for note in scores["notes"] if not note.startswith("pass@")]
    return scores


def temperature_studies(graded: Sequence[Finished]) -> Iterator[tuple[str, Row]]:
    """Of the runs that differ in nothing but the temperature."""
    groups: dict[str, dict[float, Finished]] = collections.defaultdict(dict)
    for run in graded:
        protocol = {key: value for key, value in run.counts["protocol"].items() if key not in ("n", "seed")}
        if (temperature := protocol.pop("temperature", None)) is not None:
            inputs = run.manifest["inputs"]
            rest = digest([protocol, inputs.get("model"), inputs["problems"], run.counts["problems"]])
            groups[rest][temperature] = run
    for runs in groups.values():
        scores = {temperature: run.scores() for temperature, run in runs.items()}
        if len(runs) > 1 and len({tuple(each["per_problem"]) for each in scores.values()}) == 1:
            yield ", ".join(run.name for run in runs.values()), temperature_curves(scores)


def _table_1() -> Table:
    rows = [[model, *(f"{value:.2f}%" for value in values)] for model, values in _TABLE_1.items()]
    note = "On all of HumanEval, with 200 samples a problem and the best temperature for each k."
    return Table(["the paper's Table 1", *(f"pass@{k}" for k in _TABLE_1_KS)], rows, [note])


def _nearest_in_table_1(pass_at_1: float) -> str:
    return min(_TABLE_1, key=lambda model: abs(_TABLE_1[model][0] - pass_at_1))


def _pass_at_k_figure(benchmark: str, runs: Sequence[Finished]) -> Figure:
    series = [curve(run.name, pass_at_k_curve(run.scores()), "k") for run in runs]
    protocol = f"The unbiased estimator. {BARS} Each run's settings are under Protocol."
    is_whole = [run.counts["problems"] == run.counts["problems_in_benchmark"] for run in runs]
    if benchmark == "HumanEval" and any(is_whole):
        measured = [each.y[0] * 100 for each, whole in zip(series, is_whole, strict=True) if whole]
        nearest = dict.fromkeys(map(_nearest_in_table_1, (min(measured), max(measured))))
        series += [
            Series(model, _TABLE_1_KS, [round(each / 100, 4) for each in _TABLE_1[model]], "paper") for model in nearest
        ]
        protocol += " Grey lines are the rows of Table 1 that are nearest in pass@1."
    if not all(is_whole):
        protocol += " Some runs cover only part of the benchmark."
    return Figure(f"pass@k on {benchmark}", protocol, "k", "pass@k", series, log_x=True, is_share=True)


def _protocol_table(graded: Sequence[Finished]) -> Table:
    def row(name: str, scores: Row) -> list[str]:
        protocol = scores["protocol"]
        settings = (
            str(protocol.get(key, "?")) for key in ("model", "top_p", "max_new_tokens", "precision", "isolation")
        )
        limit = f"{protocol['limits']['cpu_seconds'] * protocol['time_factor']:g} s" if "limits" in protocol else "?"
        failures = ", ".join(f"{kind[:40]} {count:,}" for kind, count in list(scores["failures"].items())[:3])
        return [name, *settings, limit, failures]

    stops = dict.fromkeys(", ".join(map(repr, run.counts["protocol"].get("stops", []))) for run in graded)
    header = ["run", "model", "top-p", "new tokens", "precision", "isolation", "CPU limit", "commonest failures"]
    notes = [f"Samples stop at {each}." for each in stops if each]
    return Table(header, [row(run.name, run.counts) for run in graded], notes)
