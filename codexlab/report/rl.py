"""The page's section on reinforcement learning."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from codexlab.io.jsonl import Row, read_jsonl
from codexlab.outputs.contents import require_intact
from codexlab.report.figures import Figure, Series
from codexlab.report.outputs import FinishedOutput
from codexlab.report.stages import read_curve
from codexlab.report.tables import Table
from codexlab.report.views import Part, Section
from codexlab.train.files import METRICS, PROBLEM_HISTORY
from codexlab.train.measures import pass_at_k_changes, pass_at_k_names

_EXAMPLES = 3


class _Plot(NamedTuple):
    title: str
    unit: str
    curves: dict[str, str]  # each one's label, by its key in the metrics
    caption: str
    is_share: bool = False


_PLOTS = [
    _Plot(
        "Reward",
        "share",
        {"reward": "samples that pass", "useful_groups": "useful groups"},
        "Over all that a step drew. A group is useful if some of its samples pass and some fail. Steps prefer problems "
        "that give such groups, so the reward is no measure of the whole dataset.",
        is_share=True,
    ),
    _Plot(
        "Entropy",
        "nats a token",
        {"entropy": "entropy"},
        "Estimated from the drawn tokens. Near zero, the samples of a group are all alike, and learning ends.",
    ),
    _Plot("Length", "tokens a sample", {"sample_tokens": "mean length"}, "Over all that a step drew."),
    _Plot(
        "Time",
        "seconds a step",
        {"sampling_seconds": "sampling", "verifying_seconds": "waiting for verdicts", "training_seconds": "training"},
        "On the first process. Most samples are verified while others are still being drawn.",
    ),
    _Plot(
        "Turned problems",
        "problems",
        {"turned": "from failing to passing"},
        "Problems whose first group had no passing sample, and whose latest has one. Some turn by chance alone.",
    ),
]


def rl_section(runs: Sequence[FinishedOutput]) -> Section:
    parts = []
    for run in runs:
        require_intact(run.path / METRICS)
        require_intact(run.path / PROBLEM_HISTORY)
        figures = [_figure(run, plot) for plot in [_pass_at_k_plot(run.counts), *_PLOTS]]
        parts.append(Part(tables=[_table(run.counts)], source=run.name))
        parts.append(Part(figures=[figure for figure in figures if figure.series]))
        parts.append(Part(examples=_turned_examples(run)))
    return Section("Reinforcement learning", parts)


def _table(counts: Row) -> Table:
    rows = [
        ["steps taken; step kept", f"{counts['steps']:,}; {counts['step_kept']:,}"],
        ["samples", f"{counts['samples']:,}"],
        ["groups trained on", f"{counts['trained_groups']:,} of {counts['groups']:,}"],
        ["problems that turned from failing to passing", f"{counts['turned']:,}"],
    ]
    for name, before, after in pass_at_k_changes(counts):
        rows.append([f"{name}, before and after", f"{before:.1%} -> {after:.1%}"])
    return Table(["", "measured"], rows)


def _pass_at_k_plot(counts: Row) -> _Plot:
    curves = {name: name for name in pass_at_k_names(counts)}
    caption = "On the problems of pass_at_k.problems, or else on those that the run held out."
    return _Plot("pass@k", "problems solved", curves, caption, is_share=True)


def _figure(run: FinishedOutput, plot: _Plot) -> Figure:
    series = []
    for key, label in plot.curves.items():
        steps, values = read_curve(run, key)
        if steps:
            series.append(Series(label, steps, values, "line" if len(steps) > 20 else "joined"))
    return Figure(f"{plot.title} of {run.name}", plot.caption, "step", plot.unit, series, is_share=plot.is_share)


def _turned_examples(run: FinishedOutput) -> list[Row]:
    """Return the turned problems that now pass most often."""
    turned = (row for _, row in read_jsonl(run.path / PROBLEM_HISTORY) if row["turned"])
    samples = run.counts["samples_a_group"]
    examples = []
    for row in heapq.nlargest(_EXAMPLES, turned, key=lambda row: row["last_pass_rate"]):
        example = {
            "task_id": row["task_id"],
            "models": [f"step {row['first_step']:,}", f"step {row['last_step']:,}"],
            "passed": round(row["last_pass_rate"] * samples),
            "samples": samples,
        }
        examples.append(example | row["turned"])
    return examples
