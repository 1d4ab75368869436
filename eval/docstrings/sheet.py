"""The sheet on which people grade docstrings, and `describe grade`, which reads it back."""

import collections
import filecmp
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from codexlab.eval.pass_at_k import estimate, pass_at_k, usable_ks
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic_text, remove, write_json
from codexlab.io.jsonl import Row
from codexlab.io.spreadsheets import read_csv, write_csv
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.problem import Problem
from codexlab.settings.identity import arguments_as_config

GRADES = "grades.json"
NEW_SHEET = ".sheet.csv"
_COLUMNS = ["task_id", "sample", "code", "docstring", "copies_body", "correct", "notes"]
_MARKS = {
    **dict.fromkeys(["yes", "y", "1", "1.0", "1,0", "true", "correct", "pass"], True),
    **dict.fromkeys(["no", "n", "0", "0.0", "0,0", "false", "wrong", "incorrect", "fail"], False),
}


def write_sheet(docstrings: Iterable[Row], functions: Mapping[str, Problem], folder: Path) -> Path:
    """Under the first name that is free: an earlier sheet may hold hours of someone's grading."""

    def cells(row: Row) -> list[object]:
        function = functions[row["task_id"]]
        code = (function.signature + function.canonical_solution).strip()
        return [row["task_id"], row["sample"], code, row["docstring"], "yes" if row["copies_body"] else "no", "", ""]

    new = folder / NEW_SHEET
    with atomic_text(new) as file:
        file.write("\ufeff")  # or Excel does not read it as UTF-8
        write_csv(file, _COLUMNS, map(cells, docstrings))
    names = (folder / f"sheet{f'-{number}' if number > 1 else ''}.csv" for number in itertools.count(1))
    path = next(name for name in names if not name.exists() or filecmp.cmp(name, new, shallow=False))
    if not path.exists():
        new.rename(path)
    remove(new)
    return path


def grade_docstrings(sheet: StrPath, out: StrPath, *, k: tuple[int, ...] = (1, 10), overwrite: bool = False) -> Result:
    """Read a filled-in grading sheet back as pass@k.

    Mark a docstring yes under `correct` if it specifies the code uniquely and accurately, ignoring any tests in it.
    One with yes under `copies_body` is wrong whatever its mark; change that cell if the flag is mistaken.

    Args:
        sheet: The sheet, saved as CSV, or the `describe` folder that holds it.
        out: The folder for grades.json.
        k: The k of each pass@k. Those above the number of docstrings are left out.
        overwrite: Replace the grades of an earlier state of the sheet.
    """
    path = Path(sheet)
    if path.is_dir():
        path /= (read_manifest(path) or {}).get("counts", {}).get("sheet", "sheet.csv")
    require(path.suffix.lower() not in (".xlsx", ".xls", ".ods", ".numbers"), f"Save {path} as CSV, and give that.")
    marks, copies, overruled = _read_marks(path)
    graded = [[bool(mark) for mark in each.values()] for each in marks.values() if None not in each.values()]
    require(graded, f"{path} has no function whose rows are all graded. Write yes or no under 'correct'.")
    notes = []
    if len(graded) < len(marks):
        notes.append(f"{len(marks) - len(graded):,} of {len(marks):,} functions have rows without a mark: left out.")
    if overruled:
        notes.append(f"{overruled:,} docstrings are marked correct, but count as wrong since they copy the body.")
    grades = {"problems": len(graded), **pass_at_each_k(graded, k), "copies_body": copies, "notes": notes}
    settings = arguments_as_config(grade_docstrings, k=k)
    with Output(out, "describe grade", [GRADES], settings, {"marks": digest(grades)}, overwrite, [path]) as output:
        if output.reused:
            return output.reused
        write_json(output.path / GRADES, grades)
        return output.finish(grades)


def pass_at_each_k(marks: Sequence[Sequence[bool]], wanted: Sequence[int]) -> Row:
    """In the form of scores.json."""
    ks = usable_ks(wanted, min(map(len, marks)))
    figures = {f"pass@{k}": estimate([pass_at_k(len(each), sum(each), k) for each in marks]) for k in ks}
    return {
        "docstrings": sum(map(len, marks)),
        **{name: each["value"] for name, each in figures.items()},
        "intervals": {name: each["interval"] for name, each in figures.items()},
    }


def _read_marks(path: Path) -> tuple[dict[str, dict[str, bool | None]], int, int]:
    marks: dict[str, dict[str, bool | None]] = collections.defaultdict(dict)
    copies = overruled = 0
    for place, row in read_csv(path, ["task_id", "sample", "copies_body", "correct"]):
        require(row["task_id"] and row["sample"], f"{place}: 'task_id' or 'sample' is empty.")
        of_function = marks[row["task_id"]]
        require(
            row["sample"] not in of_function, f"{place}: sample {row['sample']} of {row['task_id']} is there twice."
        )
        is_copy = _mark(row, "copies_body", place)
        is_correct = _mark(row, "correct", place)
        of_function[row["sample"]] = False if is_copy else is_correct
        copies += bool(is_copy)
        overruled += bool(is_copy and is_correct)
    return marks, copies, overruled


def _mark(row: dict[str, str], column: str, place: str) -> bool | None:
    text = row[column].lower()
    require(not text or text in _MARKS, f"{place}: '{column}' must be yes, no or empty, not {row[column][:40]!r}.")
    return _MARKS.get(text)
