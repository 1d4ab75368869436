"""The page's sections on training and on data."""

import math
import statistics
from collections.abc import Sequence

from codexlab.io.jsonl import Row, read_jsonl
from codexlab.outputs.contents import require_intact
from codexlab.report.dataset_tables import dataset_tables
from codexlab.report.datasets import DATASET_STAGES
from codexlab.report.figures import Figure, Series
from codexlab.report.outputs import FinishedOutput
from codexlab.report.tables import Table, as_words, corpus_table, training_table
from codexlab.report.views import Part, Section, View
from codexlab.train.files import METRICS

HELDOUT_FILES = "held-out files"  # the last stage of a recipe that ends with Codex
_MAX_POINTS = 200
_RUNS_PER_FIGURE = 7
_MAX_PROJECTS = 1000


# Training


def training_section(runs: Sequence[FinishedOutput]) -> Section:
    if not runs:
        return Section("Training", [])
    note = "Losses are in nats a token, before and after training. Each row has its own held-out data."
    table = training_table({run.name: run.counts for run in runs}, [note])

    # A few runs get a figure each. Many runs, as a sweep has, share figures.
    for run in runs:
        require_intact(run.path / METRICS)
    if len(runs) <= _RUNS_PER_FIGURE:
        figures = [_loss_figure(run) for run in runs]
    else:
        starts = range(0, len(runs), _RUNS_PER_FIGURE)
        figures = [_shared_loss_figure(runs[start : start + _RUNS_PER_FIGURE]) for start in starts]
    return Section("Training", [Part(tables=[table]), Part(figures=figures)])


def read_curve(run: FinishedOutput, key: str) -> tuple[list[int], list[float]]:
    """Return steps and their values of one metric. Neighbours are averaged, so that even a long run has few points."""
    steps = []
    values = []
    for _, row in read_jsonl(run.path / METRICS):
        if row.get(key) is not None:
            steps.append(row["step"])
            values.append(row[key])

    bucket_size = max(1, math.ceil(len(steps) / _MAX_POINTS))
    last_steps = []
    means = []
    for start in range(0, len(steps), bucket_size):
        bucket = slice(start, start + bucket_size)
        last_steps.append(steps[bucket][-1])
        means.append(statistics.fmean(values[bucket]))
    return last_steps, means


def _loss_figure(run: FinishedOutput) -> Figure:
    steps, losses = read_curve(run, "loss")
    series = [Series("training", steps, losses, "line")]
    heldout_steps, heldout_losses = read_curve(run, "heldout_loss")
    if heldout_steps:
        series.append(Series("held out", heldout_steps, heldout_losses, "joined"))

    counts = run.counts
    batch_size = run.manifest["config"]["batch_size"] or counts["batch_size"]
    protocol = (
        f"{counts['objective']}, {counts['non_embedding_parameters']:,} non-embedding parameters, "
        f"{batch_size:,} sequences a step of up to {counts['context_length']:,} tokens, "
        f"in {counts['precision']}. The model of step {counts['step_kept']:,} was kept."
    )
    return Figure(f"Loss of {run.name}", protocol, "step", "nats a token", series)


def _shared_loss_figure(runs: Sequence[FinishedOutput]) -> Figure:
    series = []
    for run in runs:
        steps, losses = read_curve(run, "loss")
        series.append(Series(run.name, steps, losses, "line"))
    protocol = f"The training loss, averaged over neighbouring steps down to at most {_MAX_POINTS} points a run."
    return Figure("Training loss", protocol, "step", "nats a token", series)


def heldout_files_table(counts: Row) -> Table:
    rows = []
    for model, measured in counts.items():
        rows.append([model, f"{measured['bits_per_byte']:.3f}", f"{measured['next_line_exact_match']:.1%}"])
    after = counts["after"]
    note = f"On {after['lines']:,} lines of code, in {after['files']:,} files that were not trained on."
    return Table(["", "bits per byte", "exact match of the next line"], rows, [note])


# Data


def _funnel_figure(unit: str, kept: Row, dropped: Row, opening: str) -> Figure | None:
    """Return a bar for what was kept, and a bar for each reason to drop something."""
    if not dropped:
        return None
    counts = kept | {as_words(reason): count for reason, count in dropped.items()}
    series = [Series(unit, list(counts), list(counts.values()), "bars")]
    protocol = f"{opening} Each counts under the first reason to drop it."
    return Figure(f"What became of the {unit}", protocol, "", unit, series)


def _corpus_figure(counts: Row) -> Figure | None:
    kept = {"kept for training": counts["train_files"], "held out": counts["heldout_files"]}
    return _funnel_figure("files", kept, counts["dropped"], f"{counts['files_read']:,} files were read.")


def _problems_figure(counts: Row) -> Figure | None:
    overall = counts["overall"]
    kept = {"kept": overall["kept"]}
    return _funnel_figure("problems", kept, overall["dropped"], f"{overall['candidates']:,} were considered.")


def _whitespace_table(counts: Row) -> Table:
    rows = [
        ["runs added", f"{len(counts['added_runs'])}"],
        ["already in the vocabulary", f"{counts['runs_already_present']}"],
    ]
    if "saving" in counts:  # it is measured only if the tokenizer was extended with a corpus
        rows += [
            ["tokens before", f"{counts['tokens_before']:,}"],
            ["tokens after", f"{counts['tokens_after']:,}"],
            ["fewer by", f"{counts['saving']:.1%}"],
        ]
    return Table(["", "measured"], rows)


def _whitespace_figure(counts: Row) -> Figure | None:
    if "saving" not in counts:
        return None
    series = [Series("tokens", ["before", "after"], [counts["tokens_before"], counts["tokens_after"]], "bars")]
    protocol = f"{counts['characters']:,} characters of the corpus, before and after the whitespace runs were added."
    return Figure("Tokens for the same code", protocol, "", "tokens", series)


_PROBLEMS_VIEW = View(
    title="Problems",
    paper="10,000 contest problems and about 40,000 traced functions, filtered by 100 samples each.",
    table=lambda counts: dataset_tables(counts, _MAX_PROJECTS)[0],
    figure=_problems_figure,
    more_tables=lambda counts: dataset_tables(counts, _MAX_PROJECTS)[1:],
)
DATA_VIEWS = {
    "corpus build": View(title="Corpus", paper="179 GB became 159 GB.", table=corpus_table, figure=_corpus_figure),
    "tokenizer extend": View(
        title="Whitespace tokens",
        paper="About 30% fewer tokens than GPT-3's.",
        table=_whitespace_table,
        figure=_whitespace_figure,
    ),
    HELDOUT_FILES: View(
        title="Held-out files",
        paper="The loss on a held-out split of the corpus.",
        table=heldout_files_table,
    ),
    **dict.fromkeys(DATASET_STAGES, _PROBLEMS_VIEW),
}
