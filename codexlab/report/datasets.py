"""`problems show`, and the page's section on a dataset."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError, require, suggest
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.dataset import made_with
from codexlab.problems.quality import QUALITY, quality_rows
from codexlab.problems.registry import problems_from
from codexlab.problems.sets import DROPPED, PROBLEMS, stage_file
from codexlab.report.tables import Table, funnel_table

STAGES = ("problems trace", "problems mine", "problems import", "problems chains", "problems filter")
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
_MOST_REMEDIES = 4
_MOST_MATCHES = 20
_MOST_BROWSED = 2000
_LABELS = ("source", "license", "split", "origin", "kind", "coverage", "mutation_score", "docstring_origin")


def show_problems(folder: StrPath, task_id: str | None = None) -> Row:
    """Print a dataset's funnel and quality, and what would raise its yield; or one problem, or why it was dropped.

    Args:
        folder: The output of a `problems` command.
        task_id: A task id, or the name of a function, a method or a class.
    """
    path = stage_file(folder, PROBLEMS)
    counts = made_with(path)
    require(counts and "kept" in counts, f"{folder} is not the output of a `problems` command.")
    assert counts
    if task_id is None:
        return counts | {"remedies": remedies(counts)}
    problems = (each.to_row() for each in problems_from(read_jsonl(path)))
    dropped = (row for _, row in read_jsonl(stage_file(path.parent, DROPPED)))
    exact = []
    named = []
    near = set[str]()
    for row in itertools.chain(problems, dropped):
        name = re.sub(r"#\d+$", "", row["task_id"])
        if row["task_id"] == task_id:
            exact.append(row)
        elif f".{name}".endswith(f".{task_id}") or f".{name}".rpartition(".")[0].endswith(f".{task_id}"):
            named.append(row)
        elif len(near) < _MOST_BROWSED:
            near.add(name if "." in task_id else name.rpartition(".")[2])
    if not (found := exact or named):
        raise CodexlabError(f"{folder} has no problem or dropped function named '{task_id}'. {suggest(task_id, near)}")
    shown = found[:_MOST_MATCHES]
    return {
        "problems": [row for row in shown if "reason" not in row],
        "dropped": [row for row in shown if "reason" in row],
        "more": len(found) - len(shown),
    }


def remedies(counts: Row) -> list[Row]:
    """For the commonest reasons that a user can do something about. Not all that they spare will be kept."""
    dropped = collections.Counter(counts.get("own", counts)["dropped"])
    known = ((reason, number) for reason, number in dropped.most_common() if reason in _REMEDIES)
    rows = [{"reason": reason, "dropped": number, "remedy": _REMEDIES[reason]} for reason, number in known]
    return rows[:_MOST_REMEDIES]


def dataset_tables(counts: Row) -> list[Table]:
    steps = counts.get("funnel") or [counts]
    tables = [_funnel(each, is_named=len(steps) > 1) for each in steps]
    if "quality" in counts:
        tables.append(Table(["quality", "measured"], quality_rows(counts["quality"]), [QUALITY]))
    if rows := [[each["reason"], f"at most {each['dropped']:,}", each["remedy"]] for each in remedies(counts)]:
        tables.append(Table(["to raise the yield", "more problems", "by"], rows))
    return tables


def _funnel(step: Row, is_named: bool) -> Table:
    table = funnel_table("problems", step["candidates"], step["dropped"], {"kept": step["kept"]})
    title = step["stage"] if is_named else ""
    own = step.get("own")
    if not own or own["candidates"] == step["candidates"]:
        return dataclasses.replace(table, header=[title, "problems"])
    keys = list(step["dropped"])
    whole = [step["candidates"], *(step["dropped"][key] for key in keys), step["kept"]]
    parts = [own["candidates"], *(own["dropped"].get(key, 0) for key in keys), own["kept"]]
    rows = [
        [row[0], f"{part:,}", f"{total - part:,}"] for row, part, total in zip(table.rows, parts, whole, strict=True)
    ]
    return Table([title, "the projects' own", "of libraries"], rows)


def describe_shown(shown: Row) -> str:
    if "kept" in shown:
        return "\n\n".join(table.as_text() for table in dataset_tables(shown))
    parts = [f"# {row['task_id']}\n# {_labels(row)}\n{_code(row)}" for row in shown["problems"]]
    parts += [f"{row['task_id']} was dropped as {_why(row)}" for row in shown["dropped"]]
    parts += [f"{shown['more']:,} more have that name. Give a whole task id."] if shown["more"] else []
    # A control character in someone's code must not reach the terminal.
    return re.sub(
        r"[^\n\t -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], "\n\n".join(parts)
    )


def browser_rows(folder: Path) -> Iterator[list[str]]:
    """The first problems and the first that were dropped, each as its id, its state, a line about it, and its code."""
    for _, row in itertools.islice(read_jsonl(stage_file(folder, PROBLEMS)), _MOST_BROWSED):
        yield [row["task_id"], "kept", _labels(row), _code(row)[:10_000]]
    for _, row in itertools.islice(read_jsonl(stage_file(folder, DROPPED)), _MOST_BROWSED):
        yield [row["task_id"], "dropped", _why(row), ""]


def _labels(row: Row) -> str:
    values = {key: row[key] for key in _LABELS if row.get(key) not in (None, "")}
    texts = (
        f"{key.replace('_', ' ')}: {f'{each:.0%}' if isinstance(each, float) else each}" for key, each in values.items()
    )
    return "; ".join(texts)


def _code(row: Row) -> str:
    tests = row.get("test") or f"# {len(row.get('cases') or ())} cases of input and output"
    return f"{row['prompt']}{row['canonical_solution']}\n\n{tests}".strip("\n")


def _why(row: Row) -> str:
    remedy = _REMEDIES.get(row["reason"])
    return f"{row['reason']}{': ' * bool(row['detail'])}{row['detail']}{f'. To keep it: {remedy}.' if remedy else ''}"
