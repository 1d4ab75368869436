"""The sheet on which people grade docstrings, and `describe grade`, which reads it back."""

import dataclasses
import filecmp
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
    """Write the sheet under the first free name, and return its path: an earlier sheet may hold hours of grading."""

    def cells(row: Row) -> list[object]:
        function = functions[row["task_id"]]
        code = (function.signature + function.canonical_solution).strip()
        return [row["task_id"], row["sample"], code, row["docstring"], "yes" if row["copies_body"] else "no", "", ""]

    new_sheet = folder / NEW_SHEET
    with atomic_text(new_sheet) as file:
        file.write("\ufeff")  # or Excel does not read it as UTF-8
        write_csv(file, _COLUMNS, map(cells, docstrings))

    path = folder / "sheet.csv"
    number = 1
    while path.exists():
        if filecmp.cmp(path, new_sheet, shallow=False):  # the same sheet is there already, with no marks yet
            remove(new_sheet)
            return path
        number += 1
        path = folder / f"sheet-{number}.csv"
    new_sheet.rename(path)
    return path


def grade_docstrings(sheet: StrPath, out: StrPath, *, k: tuple[int, ...] = (1, 10), overwrite: bool = False) -> Result:
    """Read a filled-in grading sheet back as pass@k.

    Mark a docstring yes under `correct` if it specifies the code uniquely and accurately, ignoring any tests in it.
    A docstring with yes under `copies_body` is wrong whatever its mark; change that cell if the flag is mistaken.

    Args:
        sheet: The sheet, saved as CSV, or the `describe` folder that holds it.
        out: The folder for grades.json.
        k: The k of each pass@k. Those above the number of docstrings are left out.
        overwrite: Replace the grades of an earlier state of the sheet.
    """
    path = Path(sheet)
    if path.is_dir():
        manifest = read_manifest(path) or {}
        path /= manifest.get("counts", {}).get("sheet", "sheet.csv")
    require(path.suffix.lower() not in (".xlsx", ".xls", ".ods", ".numbers"), f"Save {path} as CSV, and give that.")
    grades = _grade_sheet(path, k)
    settings = arguments_as_config(grade_docstrings, k=k)
    with Output(out, "describe grade", [GRADES], settings, {"marks": digest(grades)}, overwrite, [path]) as output:
        if output.reused:
            return output.reused
        write_json(output.path / GRADES, grades)
        return output.finish(grades)


def _grade_sheet(path: Path, ks: Sequence[int]) -> Row:
    """Return the contents of grades.json. Only functions whose rows are all marked count."""
    sheet = _read_sheet(path)
    graded = []
    for marks in sheet.marks.values():
        if None not in marks.values():
            graded.append([bool(mark) for mark in marks.values()])
    require(graded, f"{path} has no function whose rows are all graded. Write yes or no under 'correct'.")
    notes = []
    if unfinished := len(sheet.marks) - len(graded):
        notes.append(f"{unfinished:,} of {len(sheet.marks):,} functions have rows without a mark: left out.")
    if sheet.overruled:
        notes.append(f"{sheet.overruled:,} docstrings are marked correct, but count as wrong since they copy the body.")
    return {"problems": len(graded), **pass_at_each_k(graded, ks), "copies_body": sheet.copies, "notes": notes}


def pass_at_each_k(marks: Sequence[Sequence[bool]], wanted_ks: Sequence[int]) -> Row:
    """Return pass@k in the form of scores.json, given whether each docstring of each function is correct."""
    scores: Row = {"docstrings": sum(map(len, marks))}
    intervals = {}
    for k in usable_ks(wanted_ks, min(map(len, marks))):
        mean = estimate([pass_at_k(len(function_marks), sum(function_marks), k) for function_marks in marks])
        scores[f"pass@{k}"] = mean["value"]
        intervals[f"pass@{k}"] = mean["interval"]
    return scores | {"intervals": intervals}


@dataclasses.dataclass
class _Sheet:
    marks: dict[str, dict[str, bool | None]]  # by task id and sample; None where a row is not marked
    copies: int = 0
    overruled: int = 0  # copies that were marked correct


def _read_sheet(path: Path) -> _Sheet:
    sheet = _Sheet(marks={})
    for place, row in read_csv(path, ["task_id", "sample", "copies_body", "correct"]):
        task_id = row["task_id"]
        sample = row["sample"]
        require(task_id and sample, f"{place}: 'task_id' or 'sample' is empty.")
        function_marks = sheet.marks.setdefault(task_id, {})
        require(sample not in function_marks, f"{place}: sample {sample} of {task_id} is there twice.")
        is_copy = _read_mark(row, "copies_body", place)
        is_correct = _read_mark(row, "correct", place)
        if is_copy:
            sheet.copies += 1
            if is_correct:
                sheet.overruled += 1
            is_correct = False
        function_marks[sample] = is_correct
    return sheet


def _read_mark(row: dict[str, str], column: str, place: str) -> bool | None:
    text = row[column].lower()
    require(not text or text in _MARKS, f"{place}: '{column}' must be yes, no or empty, not {row[column][:40]!r}.")
    return _MARKS.get(text)
