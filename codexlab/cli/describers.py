"""What the commands print: first the result, as a sentence or a table, then the details, then where the output is.

A finished folder is described from its stored counts, and a folder of an earlier release may lack the newer ones.
"""

import dataclasses
from collections.abc import Callable, Iterable

from codexlab.eval.scores import read_scores
from codexlab.eval.studies.temperature import temperature_curves
from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Result
from codexlab.report.dataset_tables import dataset_tables
from codexlab.report.datasets import describe_matches
from codexlab.report.page import REPORT, VIEWS
from codexlab.report.scaling import fit_sentence, forecast_sentence, forecast_table, terminal_fit_tables
from codexlab.report.tables import BRACKETS, Table, breakdown_table, comparison_table, corpus_table, scores_table
from codexlab.report.views import describe_samples
from codexlab.sampling.temperatures import temperature_folders

# The settings of sampling that are worth a glance. The manifest has them all.
_SHOWN_SAMPLING_SETTINGS = ("model", "n", "temperature", "top_p", "max_new_tokens", "chat", "seed")
_SHOWN_PROJECTS = 100


def _screen(result: Result, *blocks: str | Table | None) -> str:
    """Join the blocks that are not empty, and end with the output folder."""
    return f"{_paragraphs(blocks)}\nOutput: {result.out}"


def _paragraphs(blocks: Iterable[str | Table | None]) -> str:
    texts = []
    for block in blocks:
        if isinstance(block, Table):
            texts.append(block.as_text())
        elif block:
            texts.append(block)
    return "\n\n".join(texts)


def _plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _tally(counts: Row) -> str:
    """Return a list such as `stop 12, length 3`."""
    return printable(", ".join(f"{name} {count:,}" for name, count in counts.items()))


def tables_of(stage: str) -> Callable[[Result], str]:
    """Return a describer that prints the tables which the report shows for this stage."""
    view = VIEWS[stage]
    return lambda result: _screen(result, *view.tables(result.counts))


# The corpus and the tokenizer


def corpus(result: Result) -> str:
    counts = result.counts
    kept = counts["train_files"] + counts["heldout_files"]
    headline = (
        f"Kept {kept:,} of {_plural(counts['files_read'], 'file')}: "
        f"{counts['train_files']:,} for training and {counts['heldout_files']:,} held out."
    )
    return _screen(result, headline, corpus_table(counts))


def packed_tokens(result: Result) -> str:
    counts = result.counts
    headline = f"Packed {counts['train_tokens']:,} tokens for training and {counts['heldout_tokens']:,} held out."
    token_bytes = counts["dtype"].removeprefix("<u")
    return _screen(result, f"{headline}\nEach token id takes {token_bytes} bytes.")


def trained_tokenizer(result: Result) -> str:
    return _screen(result, f"Trained a byte-level BPE tokenizer with {result.counts['vocabulary']:,} tokens.")


def extended_tokenizer(result: Result) -> str:
    counts = result.counts
    added = f"{_plural(len(counts['added_runs']), 'token')} for runs of spaces"
    if counts.get("added_tab_runs"):
        added += f" and {len(counts['added_tab_runs'])} for runs of tabs"
    lines = [
        f"Added {added}: the vocabulary went from {counts['vocabulary_before']:,} to {counts['vocabulary_after']:,}."
    ]
    if "saving" in counts and counts["tokens_after"] == counts["tokens_before"]:
        lines.append(f"This saves no tokens on {counts['characters']:,} characters of the corpus.")
    elif "saving" in counts:
        lines.append(
            f"The same code takes {counts['saving']:.1%} fewer tokens: {counts['tokens_after']:,} instead of "
            f"{counts['tokens_before']:,}, on {counts['characters']:,} characters of the corpus."
        )
    if counts["runs_already_present"]:
        lines.append(f"The tokenizer already had {_plural(counts['runs_already_present'], 'run')} of spaces.")
    return _screen(result, "\n".join(lines))


# Datasets of problems


def _dataset_overview(counts: Row) -> str:
    considered = counts.get("overall", counts)["candidates"]  # `problems show` counts from the first step
    headline = f"Kept {counts['kept']:,} of {_plural(considered, 'problem')}"
    splits = counts.get("splits", {})
    if splits.get("heldout"):
        headline += f": {splits.get('train', 0):,} for training and {splits['heldout']:,} held out"

    notes = []
    if counts.get("screened_against"):
        notes.append(f"Screened against: {printable(', '.join(counts['screened_against']))}.")
    if counts.get("test_sets"):
        notes.append(f"It holds problems of these test sets: {printable(', '.join(counts['test_sets']))}.")
    if counts.get("projects_in_both_splits"):
        notes.append(f"Projects with problems in both splits: {counts['projects_in_both_splits']:,}.")
    return _paragraphs([f"{headline}.", *dataset_tables(counts, _SHOWN_PROJECTS), "\n".join(notes)])


def dataset(result: Result) -> str:
    return _screen(result, _dataset_overview(result.counts))


def chains(result: Result) -> str:
    return _screen(result, f"Wrote {_plural(result.counts['kept'], 'synthetic problem')}.")


def filtered_dataset(result: Result) -> str:
    counts = result.counts
    pass_rates = None
    if counts.get("pass_rates"):
        rows = [[band, f"{problems:,}"] for band, problems in counts["pass_rates"].items()]
        pass_rates = Table(["pass rate", "problems"], rows)

    drawn = f"Drew {_plural(counts['samples'], 'sample')}."
    if counts.get("samples_saved"):
        drawn += f" Stopping early saved {counts['samples_saved']:,} more."
    return _screen(result, _dataset_overview(counts), pass_rates, f"{drawn}\n{_sampling_details(counts)}")


def exported_dataset(result: Result) -> str:
    counts = result.counts
    lines = [f"Exported {_plural(counts['rows'], 'row')} as {counts['to']}: {_tally(counts['splits'])}."]
    if counts["problems_left_out"]:
        lines.append(f"Problems left out, since they lack what such a row needs: {counts['problems_left_out']:,}.")
    if counts.get("screened_out"):
        lines.append(f"Problems screened out: {_tally(counts['screened_out'])}.")
    return _screen(result, "\n".join(lines))


def shown_problems(shown: Row) -> str:
    """Describe the result of `problems show`, which is a whole dataset's counts, or the problems of one name."""
    if "kept" in shown:
        return _dataset_overview(shown)
    return describe_matches(shown)


# Samples and scores


def _sampling_details(counts: Row) -> str:
    protocol = counts["sampling"]
    settings = [f"{name} {protocol[name]}" for name in _SHOWN_SAMPLING_SETTINGS if name in protocol]
    return (
        f"Tokens generated: {counts['tokens']:,}. Finish reasons: {_tally(counts['finish_reasons'])}.\n"
        f"Settings: {printable(', '.join(settings))}."
    )


def samples(result: Result) -> str:
    # With several temperatures, the counts of each are listed under the name of its folder.
    runs = result.counts["temperatures"].values() if "temperatures" in result.counts else [result.counts]
    blocks = []
    for counts in runs:
        headline = (
            f"Drew {_plural(counts['samples'], 'sample')} for {_plural(counts['problems'], 'problem')}, "
            f"at temperature {counts['sampling']['temperature']:g}."
        )
        blocks.append(f"{headline}\n{_sampling_details(counts)}")
    return _screen(result, *blocks)


def docstrings(result: Result) -> str:
    counts = result.counts
    lines = [
        f"Wrote {_plural(counts['samples'], 'docstring')} for {_plural(counts['problems'], 'function')}. "
        f"Docstrings that only copy the body: {counts['copies_body']:,}."
    ]
    if "docstrings_added" in counts:
        lines.append(
            f"documented.py is a copy of the file, with {_plural(counts['docstrings_added'], 'docstring')} added."
        )
    lines.append(_sampling_details(counts))
    lines.append(f"To grade them, fill in {counts['sheet']} for `describe grade`, or run `describe proxy`.")
    return _screen(result, "\n".join(lines))


def scores(result: Result) -> str:
    counts = result.counts
    if "temperatures" in counts:
        return _scores_by_temperature(result)
    model = counts["protocol"].get("model", "?")
    failures = f"Failures: {_tally(counts['failures']) or 'none'}"
    table = _scores_table([(model, counts)])
    if "?" in table.rows[0]:
        table = dataclasses.replace(table, notes=[*table.notes, "A ? is a setting that the samples do not record."])
    return _screen(result, table, breakdown_table(counts), failures)


def _scores_table(named_scores: list[tuple[str, Row]]) -> Table:
    """Return the table of scores, with the notes about a k that was left out last, since they matter least."""
    table = scores_table(named_scores)
    notes = sorted(table.notes, key=lambda note: note.startswith("pass@"))
    return dataclasses.replace(table, notes=notes)


def _scores_by_temperature(result: Result) -> str:
    runs = [read_scores(folder) for folder in temperature_folders(result.out)]
    # A note about only some of the runs begins with their names, so the names must tell the runs apart.
    table = _scores_table([(f"T={run['protocol']['temperature']:g}", run) for run in runs])
    rows = [[run["protocol"]["model"], *row[1:]] for run, row in zip(runs, table.rows, strict=True)]
    table = dataclasses.replace(table, rows=rows)
    study = temperature_curves({run["protocol"]["temperature"]: run for run in runs})
    return _screen(result, table, *VIEWS["study temperature"].tables(study))


def comparison(counts: Row) -> str:
    return comparison_table(counts).as_text()


def ranking(result: Result) -> str:
    counts = result.counts
    headline = None
    random_picks = counts["rankers"].get("random")
    if random_picks and random_picks[0]["value"] == 0:
        headline = "No sample passes, so no ranker can do better than another."
    return _screen(result, headline, *VIEWS["rank"].tables(counts))


def bleu(result: Result) -> str:
    counts = result.counts
    correct, wrong = counts["correct"], counts["wrong"]
    headline = f"Scored {correct['samples']:,} correct and {wrong['samples']:,} wrong samples by BLEU, from 0 to 100."
    notes = [describe_samples(counts["run"])]
    if counts["problems_with_both"]:
        problems = _plural(counts["problems_with_both"], "problem")
        notes.append(f"The last row compares samples of the same problem, in the {problems} with both kinds.")
        notes.append("It would be 50% if BLEU told nothing.")
    if counts["overlap"]:
        notes.append(BRACKETS)
    else:
        headline += " A comparison needs both kinds."
    table = VIEWS["study bleu"].table(counts)
    return _screen(result, headline, dataclasses.replace(table, notes=[*notes, *counts["notes"]]))


# Scaling laws and the report


def scaling_fit(result: Result) -> str:
    return _screen(result, fit_sentence(result.counts), *terminal_fit_tables(result.counts))


def sweep(result: Result) -> str:
    if result.counts.get("dry_run"):
        return _paragraphs([forecast_sentence(result.counts), forecast_table(result.counts)])
    return scaling_fit(result)


def report(result: Result) -> str:
    counts = result.counts
    outputs = _plural(counts["stages"], "output folder")
    headline = f"Made a report of {outputs}, with {_plural(counts['figures'], 'figure')}."
    return _screen(result, f"{headline} Open {result.out / REPORT} in a browser.")
