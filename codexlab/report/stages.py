"""The page's sections on training and on data."""

import math
import statistics
from collections.abc import Sequence

from codexlab.io.jsonl import Row, read_jsonl
from codexlab.outputs.contents import require_intact
from codexlab.report.datasets import STAGES, dataset_tables
from codexlab.report.figures import Figure, Series
from codexlab.report.outputs import Finished
from codexlab.report.tables import Table, corpus_table, training_table
from codexlab.report.views import Part, Section, View
from codexlab.train.files import METRICS

HELDOUT_FILES = "held-out files"  # a recipe's stage
_MOST_POINTS = 200
_RUNS_A_FIGURE = 7


def training_section(runs: Sequence[Finished]) -> Section:
    note = "Losses are in nats a token, before and after training. Each row has its own held-out data."
    table = training_table({run.name: run.counts for run in runs}, [note])
    for run in runs:
        require_intact(run.path / METRICS)
    if len(runs) <= _RUNS_A_FIGURE:
        figures = [_loss_figure(run) for run in runs]
    else:
        figures = [_ladder_figure(runs[at : at + _RUNS_A_FIGURE]) for at in range(0, len(runs), _RUNS_A_FIGURE)]
    return Section("Training", "", [Part("", [table]), Part("", [], figures)] if runs else [])


def _losses(run: Finished, key: str) -> tuple[list[int], list[float]]:
    """Neighbouring steps are averaged, so that a long run draws no more points than a short one."""
    logged = [(row["step"], row[key]) for _, row in read_jsonl(run.path / METRICS) if row.get(key) is not None]
    width = max(1, math.ceil(len(logged) / _MOST_POINTS))
    buckets = [logged[start : start + width] for start in range(0, len(logged), width)]
    return [bucket[-1][0] for bucket in buckets], [statistics.fmean(loss for _, loss in bucket) for bucket in buckets]


def _loss_figure(run: Finished) -> Figure:
    counts = run.counts
    series = [Series("training", *_losses(run, "loss"), "line")]
    series += [Series("held out", *heldout, "joined")] if (heldout := _losses(run, "heldout_loss"))[0] else []
    batch_size = run.manifest["config"]["batch_size"] or counts["batch_size"]
    protocol = (
        f"{counts['objective']}, {counts['non_embedding_parameters']:,} non-embedding parameters, "
        f"{batch_size:,} sequences a step of up to {counts['context_length']:,} tokens, "
        f"in {counts['precision']}. The model of step {counts['step_kept']:,} was kept."
    )
    return Figure(f"Loss of {run.name}", protocol, "step", "nats a token", series)


def _ladder_figure(runs: Sequence[Finished]) -> Figure:
    series = [Series(run.name, *_losses(run, "loss"), "line") for run in runs]
    protocol = f"The training loss, averaged over neighbouring steps down to at most {_MOST_POINTS} points a run."
    return Figure("Training loss", protocol, "step", "nats a token", series)


def _funnel_figure(unit: str, kept: Row, dropped: Row, protocol: str) -> Figure | None:
    if not dropped:
        return None
    counts = kept | {reason.replace("_", " "): count for reason, count in dropped.items()}
    series = [Series(unit, list(counts), list(counts.values()), "bars")]
    return Figure(
        f"What became of the {unit}", f"{protocol} Each counts under the first reason to drop it.", "", unit, series
    )


def _corpus_figure(counts: Row) -> Figure | None:
    kept = {"kept for training": counts["train_files"], "held out": counts["heldout_files"]}
    return _funnel_figure("files", kept, counts["dropped"], f"{counts['files_read']:,} files were read.")


def _saving_table(counts: Row) -> Table:
    rows = [
        ["runs added", f"{len(counts['added_runs'])}"],
        ["already in the vocabulary", f"{counts['runs_already_present']}"],
    ]
    if "saving" in counts:
        rows += [[name.replace("_", " "), f"{counts[name]:,}"] for name in ("tokens_before", "tokens_after")]
        rows += [["fewer by", f"{counts['saving']:.1%}"]]
    return Table(["", "measured"], rows)


def _saving_figure(counts: Row) -> Figure | None:
    if "saving" not in counts:
        return None
    series = [Series("tokens", ["before", "after"], [counts["tokens_before"], counts["tokens_after"]], "bars")]
    protocol = f"{counts['characters']:,} characters of the corpus, before and after the whitespace runs were added."
    return Figure("Tokens for the same code", protocol, "", "tokens", series)


def heldout_files_table(counts: Row) -> Table:
    rows = [
        [name, f"{figures['bits_per_byte']:.3f}", f"{figures['next_line_exact_match']:.1%}"]
        for name, figures in counts.items()
    ]
    measured = counts["after"]
    note = f"On {measured['lines']:,} lines of code, in {measured['files']:,} files that were not trained on."
    return Table(["", "bits per byte", "exact match of the next line"], rows, [note])


_PROBLEMS = View(
    "Problems",
    "10,000 contest problems and about 40,000 traced functions, filtered by 100 samples each.",
    lambda c: dataset_tables(c)[0],
    lambda c: _funnel_figure("problems", {"kept": c["kept"]}, c["dropped"], f"{c['candidates']:,} were considered."),
    lambda c: dataset_tables(c)[1:],
)
DATA = {
    "corpus build": View("Corpus", "179 GB became 159 GB.", corpus_table, _corpus_figure),
    "tokenizer extend": View(
        "Whitespace tokens", "About 30% fewer tokens than GPT-3's.", _saving_table, _saving_figure
    ),
    HELDOUT_FILES: View("Held-out files", "The loss on a held-out split of the corpus.", heldout_files_table),
    **dict.fromkeys(STAGES, _PROBLEMS),
}
