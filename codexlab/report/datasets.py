"""`problems show`, and the page's section on a dataset."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError, suggest
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.dataset import made_with
from codexlab.problems.quality import QUALITY, quality_rows
from codexlab.problems.registry import problems_from
from codexlab.problems.sets import DROPPED, PROBLEMS, stage_file
from codexlab.report.tables import Table, as_words

DATASET_STAGES = ("problems trace", "problems mine", "problems import", "problems chains", "problems filter")
# For each reason to drop a problem that a user can do something about, what would keep the problem.
_REMEDIES = {
    "no_docstring": "--describe_with MODEL or --describe_by_examples writes one",
    "thin_docstring": "a fuller docstring",
    "unstated_details": "state them in the docstring, or raise --max_added_examples",
    "too_long": "raise --max_prompt_characters and --max_solution_characters",
    "no_valid_input": "annotations, a doctest, or tests that call it under `problems trace`",
    "too_few_calls": "a doctest, or a lower --min_tests",
    "low_coverage": "a doctest or a test for the other branches",
    "low_mutation_score": "lower --min_mutation_score",
    "license": "allow more --licenses",
    "test_split": "--test_splits, if you never score on them",
    "no_sample_passed": "more samples, or a stronger model",
    "too_hard": "lower --min_pass_rate",
    "too_easy": "raise --max_pass_rate",
}
_LABELS = ("source", "license", "split", "origin", "kind", "coverage", "mutation_score", "docstring_origin")
_MAX_REMEDIES = 4
_MAX_MATCHES = 20
_MAX_SUGGESTIONS = 2000
_MAX_BROWSED = 2000


def show_problems(folder: StrPath, task_id: str | None = None) -> Row:
    """Print what a dataset kept and dropped, its quality, and how to keep more; or one problem, or why it was dropped.

    Args:
        folder: The output of a `problems` command.
        task_id: A task id, or the name of a function, a method or a class.
    """
    path = stage_file(folder, PROBLEMS)
    counts = made_with(path)
    if not counts or "kept" not in counts:
        raise CodexlabError(f"{folder} is not the output of a `problems` command.")
    if task_id is None:
        return counts | {"remedies": _remedies(counts)}

    problems = (problem.to_row() for problem in problems_from(read_jsonl(path)))
    dropped = (row for _, row in read_jsonl(stage_file(path.parent, DROPPED)))
    matches = _find_matches(itertools.chain(problems, dropped), task_id, folder)
    shown = matches[:_MAX_MATCHES]
    return {
        "problems": [row for row in shown if "reason" not in row],
        "dropped": [row for row in shown if "reason" in row],
        "more": len(matches) - len(shown),
    }


def _find_matches(rows: Iterable[Row], wanted: str, folder: StrPath) -> list[Row]:
    """Return the rows with this task id or, if there are none, the rows of functions and classes with this name."""
    by_id = []
    by_name = []
    other_names: set[str] = set()
    for row in rows:
        dotted_name = re.sub(r"#\d+$", "", row["task_id"])
        owner, _, short_name = dotted_name.rpartition(".")
        if row["task_id"] == wanted:
            by_id.append(row)
        elif _ends_with_name(dotted_name, wanted) or ("." in dotted_name and _ends_with_name(owner, wanted)):
            by_name.append(row)
        elif len(other_names) < _MAX_SUGGESTIONS:
            other_names.add(dotted_name if "." in wanted else short_name)
    if not by_id and not by_name:
        advice = suggest(wanted, other_names)
        raise CodexlabError(f"{folder} has no problem or dropped function named '{wanted}'. {advice}")
    return by_id or by_name


def _ends_with_name(dotted_name: str, name: str) -> bool:
    return dotted_name == name or dotted_name.endswith(f".{name}")


def _remedies(counts: Row) -> list[Row]:
    """Return the remedies for the commonest reasons. A problem that a remedy spares may still fail a later step."""
    # Only the projects' own functions count, where those of their libraries are counted apart.
    dropped = collections.Counter(counts.get("own", counts)["dropped"])
    remedies = []
    for reason, problems in dropped.most_common():
        if reason in _REMEDIES:
            remedies.append({"reason": reason, "dropped": problems, "remedy": _REMEDIES[reason]})
    return remedies[:_MAX_REMEDIES]


def dataset_tables(counts: Row) -> list[Table]:
    """Return the funnel of each command that the dataset went through, then its quality, then the remedies."""
    steps = counts.get("funnel") or [counts]
    tables = [_funnel_table(step, is_titled=len(steps) > 1) for step in steps]
    if "quality" in counts:
        tables.append(Table(["quality", "measured"], quality_rows(counts["quality"]), [QUALITY]))
    remedies = _remedies(counts)
    if remedies:
        rows = [[remedy["reason"], f"at most {remedy['dropped']:,}", remedy["remedy"]] for remedy in remedies]
        tables.append(Table(["to raise the yield", "more problems", "by"], rows))
    return tables


def _funnel_table(step: Row, is_titled: bool) -> Table:
    title = step["stage"] if is_titled else ""
    totals = _funnel_counts(step)
    own = step.get("own")
    if not own or own["candidates"] == step["candidates"]:
        return Table([title, "problems"], [[label, f"{total:,}"] for label, total in totals.items()])

    own_counts = _funnel_counts(own)
    rows = []
    for label, total in totals.items():
        own_count = own_counts.get(label, 0)
        rows.append([label, f"{own_count:,}", f"{total - own_count:,}"])
    return Table([title, "the projects' own", "of libraries"], rows)


def _funnel_counts(step: Row) -> dict[str, int]:
    counts = {"considered": step["candidates"]}
    for reason, problems in step["dropped"].items():
        counts[f"dropped: {as_words(reason)}"] = problems
    counts["kept"] = step["kept"]
    return counts


def describe_matches(matches: Row) -> str:
    """Return the code of each problem that `problems show` found by name, and the reason for each dropped function."""
    blocks = []
    for row in matches["problems"]:
        blocks.append(f"# {row['task_id']}\n# {_labels(row)}\n{_code(row)}")
    for row in matches["dropped"]:
        blocks.append(f"{row['task_id']} was dropped as {_explain_drop(row)}")
    if matches["more"]:
        blocks.append(f"{matches['more']:,} more have that name. Give a whole task id.")
    return "".join(map(_escape_control_character, "\n\n".join(blocks)))


def _escape_control_character(character: str) -> str:
    """A control character in someone's code must not reach the terminal."""
    if character.isprintable() or character in "\n\t":
        return character
    return ascii(character)[1:-1]


def browser_rows(folder: Path) -> Iterator[list[str]]:
    """Yield the first kept and dropped problems for datasets.js: each one's id, state, description and code."""
    for _, row in itertools.islice(read_jsonl(stage_file(folder, PROBLEMS)), _MAX_BROWSED):
        yield [row["task_id"], "kept", _labels(row), _code(row)[:10_000]]
    for _, row in itertools.islice(read_jsonl(stage_file(folder, DROPPED)), _MAX_BROWSED):
        yield [row["task_id"], "dropped", _explain_drop(row), ""]


def _labels(row: Row) -> str:
    labels = []
    for key in _LABELS:
        value = row.get(key)
        if isinstance(value, float):
            labels.append(f"{as_words(key)}: {value:.0%}")
        elif value not in (None, ""):
            labels.append(f"{as_words(key)}: {value}")
    return "; ".join(labels)


def _code(row: Row) -> str:
    tests = row.get("test")
    if not tests:
        cases = row.get("cases") or ()
        tests = f"# {len(cases)} cases of input and output"
    return f"{row['prompt']}{row['canonical_solution']}\n\n{tests}".strip("\n")


def _explain_drop(row: Row) -> str:
    explanation = str(row["reason"])
    if row["detail"]:
        explanation += f": {row['detail']}"
    if row["reason"] in _REMEDIES:
        explanation += f". To keep it: {_REMEDIES[row['reason']]}."
    return explanation
