"""Reading samples as human-eval, EvalPlus and the two evaluation harnesses write them, each joined to its problem."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from codexlab.io.errors import require
from codexlab.io.jsonl import Row, as_object, list_field, read_values, task_id_field, text_field
from codexlab.problems.forms.mbpp import AS_FUNCTION
from codexlab.problems.index import ProblemIndex
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Sample
from codexlab.verifier.replies.samples import sample_from_row

_FUNCTION_NAME = re.compile(r"^def\s+(\w+)", re.MULTILINE)


def read_samples(path: Path, problems: Sequence[Problem], extract_code: bool = False) -> Iterator[Sample]:
    index = ProblemIndex(problems)
    for place, row in _sample_rows(path, problems, index):
        problem = index.find(task_id_field(row, place), place)
        yield sample_from_row(problem, row, place, extract_code)


def check_samples(path: Path, problems: Sequence[Problem]) -> int:
    """Read the whole file, so that a bad line is named before any work starts. Return the number of samples."""
    total = sum(1 for _ in read_samples(path, problems))
    require(total, f"{path} holds no samples.")
    return total


def has_function_form_samples(path: Path) -> bool:
    """Return whether the file's first sample is marked as a function's body for MBPP's function form."""
    for _, first in read_values(path):
        return isinstance(first, dict) and AS_FUNCTION.items() <= first.items()
    return False


def _sample_rows(path: Path, problems: Sequence[Problem], index: ProblemIndex) -> Iterator[tuple[str, Row]]:
    """Yield a row for each sample, with its place in the file, whichever tool wrote the file."""
    bigcode_reader = _BigCodeReader(problems)
    first_filter = None
    for position, (place, value) in enumerate(read_values(path)):
        if isinstance(value, list):
            rows = bigcode_reader.rows(position, value, place)
        elif _is_lm_eval_log(as_object(value, place)):
            # The log repeats each problem for each of the task's filters, so only the first filter is read.
            first_filter = first_filter or value.get("filter")
            if value.get("filter") != first_filter:
                continue
            rows = _lm_eval_rows(value, place, index)
        elif "task_id" not in value and "completions" in value:  # MultiPL-E
            name = text_field(value, "name", place)
            rows = [{"task_id": name, "completion": text} for text in list_field(value, "completions", place)]
        else:
            rows = [value]
        for row in rows:
            yield place, row
    bigcode_reader.require_a_match()


def _is_lm_eval_log(row: Row) -> bool:
    return "filtered_resps" in row and "completion" not in row and "solution" not in row


def _lm_eval_rows(log_row: Row, place: str, index: ProblemIndex) -> list[Row]:
    """Return the samples in one line of lm-evaluation-harness's log.

    They are whole programs, unless the task's filter has not put the prompt before them.
    """
    document = as_object(log_row.get("doc"), place)
    problem = index.find(task_id_field(document, place), place)
    texts = []
    for response in list_field(log_row, "filtered_resps", place):
        if isinstance(response, list):
            texts.extend(response)
        else:
            texts.append(response)

    prompt_has_signature = problem.entry_point in _FUNCTION_NAME.findall(problem.prompt)
    rows = []
    for text in texts:
        is_body = prompt_has_signature and problem.entry_point not in _FUNCTION_NAME.findall(str(text))
        key = "completion" if is_body else "solution"
        rows.append({"task_id": problem.task_id, key: text})
    return rows


class _BigCodeReader:
    """Reads bigcode-evaluation-harness's generations: a list of whole programs for each problem.

    Only a list's position names its problem, so the reader checks that the programs are for that problem.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._problems = problems
        self._has_matched = False
        self._first_mismatch = ""

    def rows(self, position: int, programs: list[Any], place: str) -> list[Row]:
        problems = self._problems
        require(position < len(problems), f"{place}: there are only {len(problems)} problems. Check --problems.")
        problem = problems[position]
        if problem.cases is not None or any(problem.entry_point in str(program) for program in programs):
            self._has_matched = True
        elif programs:
            self._note_mismatch(problem, programs, place)
        return [{"task_id": problem.task_id, "solution": program} for program in programs]

    def require_a_match(self) -> None:
        """Refuse a file in which no list at all was for its problem."""
        require(self._has_matched or not self._first_mismatch, self._first_mismatch)

    def _note_mismatch(self, problem: Problem, programs: list[Any], place: str) -> None:
        """Allow programs that are all junk, but refuse programs that answer another problem."""
        message = (
            f"{place}: none of these programs names {problem.entry_point}, the function of {problem.task_id}. "
            "Lists must be in the order of --problems, and each program must include its prompt."
        )
        self._first_mismatch = self._first_mismatch or message
        defined_functions = set()
        for program in programs:
            defined_functions.update(_FUNCTION_NAME.findall(str(program)))
        require(not any(other.entry_point in defined_functions for other in self._problems), message)
