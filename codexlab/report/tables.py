"""The tables that the terminal and the page both show."""

import collections
import dataclasses
import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from codexlab.io.jsonl import Row
from codexlab.train.objectives import OBJECTIVES

# The notes that explain intervals, under a table and under a figure.
BRACKETS = "In brackets: 95% intervals over problems."
BARS = "Bars are 95% intervals over problems."
_PROMPT_FORMS = {True: "chat", False: "bare"}


@dataclasses.dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    max_width: int = 0  # set for a table with sentences in it: the terminal wraps a longer cell
    is_sortable: bool = False  # on the page, by a click on a column's heading

    def as_text(self) -> str:
        rows = list(self._wrapped_rows()) if self.max_width else self.rows
        widths = [max(map(len, column)) for column in zip(self.header, *rows, strict=True)]
        rule = ["-" * width for width in widths]
        lines = []
        for cells in [self.header, rule, *rows]:
            padded = map(str.ljust, cells, widths)
            lines.append("  ".join(padded).rstrip())
        return "\n".join([*lines, *self.notes])

    def _wrapped_rows(self) -> Iterator[Sequence[str]]:
        for row in self.rows:
            cells = [textwrap.wrap(cell, self.max_width, break_on_hyphens=False) for cell in row]
            yield from itertools.zip_longest(*cells, fillvalue="")


def as_words(key: str) -> str:
    return key.replace("_", " ")


def percent(estimate: Row | None) -> str:
    """Format a share with its interval, as in `28.7% [22.0, 35.4]`."""
    if estimate is None:
        return "-"
    low, high = estimate["interval"]
    return f"{estimate['value']:.1%} [{low * 100:.1f}, {high * 100:.1f}]"


def in_points(difference: Row) -> str:
    """Format a difference of shares in percentage points, as in `+6.5 [+2.1, +10.9]`."""
    low, high = difference["interval"]
    return f"{100 * difference['value']:+z.1f} [{100 * low:+z.1f}, {100 * high:+z.1f}]"


def score_percent(scores: Row, metric: str) -> str:
    """Format one metric of a run's scores, such as pass@1, with its interval."""
    if metric not in scores:
        return percent(None)
    return percent({"value": scores[metric], "interval": scores["intervals"][metric]})


def sizes_table(sizes: Sequence[Row]) -> Table:
    return Table(["size", "this run", "the paper"], [[row["size"], row["here"], row["paper"]] for row in sizes])


def training_table(runs: Mapping[str, Row], notes: Sequence[str] = ()) -> Table:
    rows = []
    for name, counts in runs.items():
        rows.append(
            [
                name,
                f"{counts['steps']:,}",
                f"{counts['tokens']:,}",
                OBJECTIVES[counts["objective"]].targets,
                _before_and_after(counts, "heldout_loss"),
                _before_and_after(counts, "bits_per_byte"),
            ]
        )
    return Table(["model", "steps", "tokens", "held out", "loss", "bits per byte"], rows, notes)


def _before_and_after(counts: Row, key: str) -> str:
    if counts[key] is None:
        return "not measured"
    return f"{counts[key + '_before']:.3f} -> {counts[key]:.3f}"


def scores_table(named_scores: Sequence[tuple[str, Row]]) -> Table:
    """Return a row for each run, with a column for every pass@k that any of the runs has."""
    all_metrics: set[str] = set()
    for _, scores in named_scores:
        all_metrics.update(metric for metric in scores["intervals"] if re.fullmatch(r"pass@\d+", metric))
    metrics = sorted(all_metrics, key=lambda metric: int(metric.removeprefix("pass@")))

    rows = []
    for name, scores in named_scores:
        protocol = scores["protocol"]
        row = [
            name,
            f"{scores['benchmark']}, {scores['problems']:,} of {scores['problems_in_benchmark']:,}",
            f"{scores['samples']:,}",
            str(protocol.get("temperature", "?")),
            _PROMPT_FORMS.get(protocol.get("chat"), "?"),
        ]
        rows.append(row + [score_percent(scores, metric) for metric in metrics])
    header = ["model", "problems", "samples", "T", "prompt", *metrics]
    return Table(header, rows, [BRACKETS, *_merge_notes(named_scores)])


def _merge_notes(named_scores: Sequence[tuple[str, Row]]) -> list[str]:
    """Return each of the runs' notes once. A note that only some runs have begins with their names."""
    runs_by_note = collections.defaultdict(list)
    for name, scores in named_scores:
        for note in scores["notes"]:
            runs_by_note[note].append(name)
    notes = []
    for note, runs in runs_by_note.items():
        if len(runs) == len(named_scores):
            notes.append(note)
        else:
            notes.append(f"{', '.join(runs)}: {note}")
    return notes


def breakdown_table(scores: Row) -> Table | None:
    """Return every metric by subset, or None if the run has no more to show than `scores_table` does."""
    has_cases = any(metric.startswith("filtered_") for metric in scores["intervals"])
    if not has_cases and len(scores["subsets"]) < 2:
        return None
    subsets = {"all": scores, **scores["subsets"]}
    header = ["", *(f"{name} ({subset['problems']:,})" for name, subset in subsets.items())]
    rows = []
    for metric in scores["intervals"]:
        rows.append([as_words(metric), *(score_percent(subset, metric) for subset in subsets.values())])
    notes = [f"Answers were compared by the {scores['protocol']['rule']} rule."] if has_cases else []
    return Table(header, rows, notes)


def comparison_table(comparison: Row) -> Table:
    rows = []
    for metric, pair in comparison.items():
        if metric.startswith("pass@"):
            difference = in_points({"value": pair["difference"], "interval": pair["interval"]})
            rows.append([metric, f"{pair['a']:.1%}", f"{pair['b']:.1%}", difference])
    runs = comparison["runs"]
    notes = [
        f"A is {runs['a']}, and B is {runs['b']}.",
        f"Paired over {comparison['problems']:,} problems. {BRACKETS}",
        *comparison["notes"],
    ]
    return Table(["", "A", "B", "B - A, in points"], rows, notes)


def corpus_table(counts: Row) -> Table:
    def row(label: str, files: int, size_in_bytes: int) -> list[str]:
        return [label, f"{files:,}", f"{size_in_bytes / 1e6:,.2f}"]

    rows = [row("read", counts["files_read"], counts["bytes_read"])]
    for reason, files in counts["dropped"].items():
        rows.append(row(f"dropped: {as_words(reason)}", files, counts["dropped_bytes"][reason]))
    rows.append(row("training", counts["train_files"], counts["train_bytes"]))
    rows.append(row(f"held out, by {counts['heldout_by']}", counts["heldout_files"], counts["heldout_bytes"]))
    return Table(["", "files", "MB"], rows, [f"Files with secrets redacted: {counts['redacted_files']:,}."])
