"""The tables that the terminal and the page both show."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence

from codexlab.io.jsonl import Row
from codexlab.train.objectives import OBJECTIVES

BRACKETS = "In brackets: 95% intervals over problems."
BARS = "Bars are 95% intervals over problems."


@dataclasses.dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [self.header, ["-" * width for width in widths], *self.rows]
        aligned = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*aligned, *self.notes])


def scale_table(sizes: Sequence[Row]) -> Table:
    return Table(["size", "this run", "the paper"], [[row["size"], row["here"], row["paper"]] for row in sizes])


def training_table(runs: Mapping[str, Row], notes: Sequence[str] = ()) -> Table:
    def change(counts: Row, key: str) -> str:
        return "not measured" if counts[key] is None else f"{counts[key + '_before']:.3f} -> {counts[key]:.3f}"

    rows = [
        [
            name,
            f"{c['steps']:,}",
            f"{c['tokens']:,}",
            OBJECTIVES[c["objective"]].targets,
            change(c, "heldout_loss"),
            change(c, "bits_per_byte"),
        ]
        for name, c in runs.items()
    ]
    return Table(["model", "steps", "tokens", "held out", "loss", "bits per byte"], rows, notes)


def percent(estimate: Row | None) -> str:
    if estimate is None:
        return "-"
    low, high = estimate["interval"]
    return f"{estimate['value']:.1%} [{low * 100:.1f}, {high * 100:.1f}]"


def in_points(difference: Row) -> str:
    return "{:+z.1f} [{:+z.1f}, {:+z.1f}]".format(
        *(100 * each for each in (difference["value"], *difference["interval"]))
    )


def score_estimate(scores: Row, name: str) -> str:
    return percent({"value": scores[name], "interval": scores["intervals"][name]} if name in scores else None)


def scores_table(named_scores: Sequence[tuple[str, Row]]) -> Table:
    names = {name for _, scores in named_scores for name in scores["intervals"] if re.fullmatch(r"pass@\d+", name)}
    columns = sorted(names, key=lambda name: int(name.removeprefix("pass@")))
    rows = [
        [
            name,
            f"{scores['benchmark']}, {scores['problems']:,} of {scores['problems_in_benchmark']:,}",
            f"{scores['samples']:,}",
            str(scores["protocol"].get("temperature", "?")),
            {True: "chat", False: "bare"}.get(scores["protocol"].get("chat"), "?"),
            *(score_estimate(scores, column) for column in columns),
        ]
        for name, scores in named_scores
    ]
    noted = collections.defaultdict(list)
    for name, scores in named_scores:
        for note in scores["notes"]:
            noted[note].append(name)
    notes = [note if len(runs) == len(named_scores) else f"{', '.join(runs)}: {note}" for note, runs in noted.items()]
    return Table(["model", "problems", "samples", "T", "prompt", *columns], rows, [BRACKETS, *notes])


def breakdown_table(scores: Row) -> Table | None:
    """Every figure by subset, for runs that have more to show than `scores_table` does."""
    has_cases = any(name.startswith("filtered_") for name in scores["intervals"])
    if not has_cases and len(scores["subsets"]) < 2:
        return None
    parts = {"all": scores, **scores["subsets"]}
    rows = [
        [name.replace("_", " "), *(score_estimate(part, name) for part in parts.values())]
        for name in scores["intervals"]
    ]
    notes = [f"Answers were compared by the {scores['protocol']['rule']} rule."] if has_cases else []
    return Table(["", *(f"{name} ({part['problems']:,})" for name, part in parts.items())], rows, notes)


def comparison_table(comparison: Row) -> Table:
    rows = [
        [
            name,
            f"{each['a']:.1%}",
            f"{each['b']:.1%}",
            in_points({"value": each["difference"], "interval": each["interval"]}),
        ]
        for name, each in comparison.items()
        if name.startswith("pass@")
    ]
    runs = "A is {a}, and B is {b}.".format(**comparison["runs"])
    notes = [runs, f"Paired over {comparison['problems']:,} problems. {BRACKETS}", *comparison["notes"]]
    return Table(["", "A", "B", "B - A, in points"], rows, notes)


def corpus_table(counts: Row) -> Table:
    def row(name: str, files: int, size: int) -> list[str]:
        return [name, f"{files:,}", f"{size / 1e6:,.2f}"]

    rows = [
        row("read", counts["files_read"], counts["bytes_read"]),
        *(
            row(f"dropped: {key.replace('_', ' ')}", n, counts["dropped_bytes"][key])
            for key, n in counts["dropped"].items()
        ),
        row("training", counts["train_files"], counts["train_bytes"]),
        row(f"held out, by {counts['heldout_by']}", counts["heldout_files"], counts["heldout_bytes"]),
    ]
    return Table(["", "files", "MB"], rows, [f"Files with secrets redacted: {counts['redacted_files']:,}."])


def funnel_table(unit: str, total: int, dropped: Mapping[str, int], kept: Mapping[str, int]) -> Table:
    lines = {"considered": total, **{f"dropped: {key.replace('_', ' ')}": n for key, n in dropped.items()}, **kept}
    return Table(["", unit], [[name, f"{count:,}"] for name, count in lines.items()])
