"""The page's scores: pass@k beside the paper's Table 1, and the temperatures of a model that has several."""

import collections
from collections.abc import Iterator, Sequence

from codexlab.eval.grading import GradeConfig
from codexlab.eval.scores import pass_at_k_curve
from codexlab.eval.studies.temperature import temperature_curves
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.report.figures import Figure, Series
from codexlab.report.outputs import FinishedOutput
from codexlab.report.tables import BARS, Table, breakdown_table, scores_table
from codexlab.report.views import Part, Section, estimate_series

# The paper's Table 1: pass@k on HumanEval, in percent.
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
_RUNS_PER_FIGURE = 6
_PROTOCOL_SETTINGS = ("model", "top_p", "max_new_tokens", "precision", "isolation")


def scores_section(graded: Sequence[FinishedOutput]) -> Section:
    if not graded:
        return Section("Scores", [])
    runs_by_benchmark = collections.defaultdict(list)
    for run in graded:
        runs_by_benchmark[run.counts["benchmark"]].append(run)
    figures = []
    for benchmark, runs in runs_by_benchmark.items():
        for start in range(0, len(runs), _RUNS_PER_FIGURE):
            figures.append(_pass_at_k_figure(benchmark, runs[start : start + _RUNS_PER_FIGURE]))

    named_scores = [(run.name, _without_default_k_notes(run)) for run in graded]
    paper_tables = [_table_1()] if "HumanEval" in runs_by_benchmark else []
    parts = [Part(tables=[scores_table(named_scores)]), Part(tables=paper_tables, figures=figures)]
    for run in graded:
        breakdown = breakdown_table(run.counts)
        if breakdown:
            parts.append(Part(run.name, [breakdown]))
    parts.append(Part("Protocol", [_protocol_table(graded)]))
    return Section("Scores", parts)


def _without_default_k_notes(run: FinishedOutput) -> Row:
    """Return the run's scores, without notes such as `pass@100 needs more samples` if nobody asked for that k."""
    scores = run.counts
    has_default_k = run.manifest.get("config", {}).get("k") == list(GradeConfig.k)
    if has_default_k:
        scores["notes"] = [note for note in scores["notes"] if not note.startswith("pass@")]
    return scores


def temperature_studies(graded: Sequence[FinishedOutput]) -> Iterator[tuple[str, Row]]:
    """Yield a name and a study for each group of runs that differ in nothing but the temperature."""
    groups: dict[str, dict[float, FinishedOutput]] = collections.defaultdict(dict)
    for run in graded:
        protocol = run.counts["protocol"]
        if protocol.get("temperature") is None:
            continue
        settings = {key: value for key, value in protocol.items() if key not in ("n", "seed", "temperature")}
        inputs = run.manifest["inputs"]
        group = digest([settings, inputs.get("model"), inputs["problems"], run.counts["problems"]])
        groups[group][protocol["temperature"]] = run

    for runs in groups.values():
        scores_by_temperature = {temperature: run.scores() for temperature, run in runs.items()}
        distinct_task_lists = {tuple(scores["per_problem"]) for scores in scores_by_temperature.values()}
        if len(runs) > 1 and len(distinct_task_lists) == 1:
            name = ", ".join(run.name for run in runs.values())
            yield name, temperature_curves(scores_by_temperature)


def _table_1() -> Table:
    rows = []
    for model, percentages in _TABLE_1.items():
        rows.append([model, *(f"{percentage:.2f}%" for percentage in percentages)])
    note = "On all of HumanEval, with 200 samples a problem and the best temperature for each k."
    return Table(["the paper's Table 1", *(f"pass@{k}" for k in _TABLE_1_KS)], rows, [note])


def _nearest_in_table_1(pass_at_1_percent: float) -> str:
    return min(_TABLE_1, key=lambda model: abs(_TABLE_1[model][0] - pass_at_1_percent))


def _pass_at_k_figure(benchmark: str, runs: Sequence[FinishedOutput]) -> Figure:
    series = []
    whole_benchmark_pass_at_1 = []
    for run in runs:
        curve = estimate_series(run.name, pass_at_k_curve(run.scores()), "k")
        series.append(curve)
        if run.counts["problems"] == run.counts["problems_in_benchmark"]:
            whole_benchmark_pass_at_1.append(curve.y[0] * 100)

    protocol = f"The unbiased estimator. {BARS} Each run's settings are under Protocol."
    if benchmark == "HumanEval" and whole_benchmark_pass_at_1:
        # Draw the paper's models that are nearest to the worst run and to the best.
        nearest_to_worst = _nearest_in_table_1(min(whole_benchmark_pass_at_1))
        nearest_to_best = _nearest_in_table_1(max(whole_benchmark_pass_at_1))
        for model in dict.fromkeys([nearest_to_worst, nearest_to_best]):
            shares = [round(percentage / 100, 4) for percentage in _TABLE_1[model]]
            series.append(Series(model, _TABLE_1_KS, shares, "paper"))
        protocol += " Grey lines are the rows of Table 1 that are nearest in pass@1."
    if len(whole_benchmark_pass_at_1) < len(runs):
        protocol += " Some runs cover only part of the benchmark."
    return Figure(f"pass@k on {benchmark}", protocol, "k", "pass@k", series, log_x=True, is_share=True)


def _protocol_table(graded: Sequence[FinishedOutput]) -> Table:
    header = ["run", "model", "top-p", "new tokens", "precision", "isolation", "CPU limit", "commonest failures"]
    notes = []
    for run in graded:
        stops = ", ".join(map(repr, run.counts["protocol"].get("stops", [])))
        note = f"Samples stop at {stops}."
        if stops and note not in notes:
            notes.append(note)
    return Table(header, [_protocol_row(run) for run in graded], notes)


def _protocol_row(run: FinishedOutput) -> list[str]:
    """A setting is shown as `?` if the run does not record it, as with another tool's samples or verdicts."""
    protocol = run.counts["protocol"]
    settings = [str(protocol.get(key, "?")) for key in _PROTOCOL_SETTINGS]
    cpu_limit = "?"
    if "limits" in protocol:
        cpu_limit = f"{protocol['limits']['cpu_seconds'] * protocol['time_factor']:g} s"
    commonest_failures = list(run.counts["failures"].items())[:3]
    failures = ", ".join(f"{kind[:40]} {count:,}" for kind, count in commonest_failures)
    return [run.name, *settings, cpu_limit, failures]
