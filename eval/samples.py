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
from codexlab.verifier.replies.samples import sample_of

_DEFINED = re.compile(r"^def\s+(\w+)", re.MULTILINE)


def read_samples(path: Path, problems: Sequence[Problem], extract_code: bool = False) -> Iterator[Sample]:
    index = ProblemIndex(problems)
    for place, row in _rows(path, problems, index):
        yield sample_of(index.find(task_id_field(row, place), place), row, place, extract_code)


def answers_functions(path: Path) -> bool:
    """Whether the samples are marked as bodies for MBPP's function form."""
    _, first = next(read_values(path), ("", None))
    return isinstance(first, dict) and AS_FUNCTION.items() <= first.items()


def _rows(path: Path, problems: Sequence[Problem], index: ProblemIndex) -> Iterator[tuple[str, Row]]:
    lists = _ListsByPosition(problems)
    first_filter = None
    for position, (place, value) in enumerate(read_values(path)):
        if isinstance(value, list):
            rows = lists.rows(position, value, place)
        elif "filtered_resps" in as_object(value, place) and not {"completion", "solution"} & value.keys():
            first_filter = first_filter or value.get("filter")  # the log repeats each problem for each filter
            rows = _logged_rows(value, place, index) if value.get("filter") == first_filter else []
        elif "task_id" not in value and "completions" in value:  # MultiPL-E
            name = text_field(value, "name", place)
            rows = [{"task_id": name, "completion": text} for text in list_field(value, "completions", place)]
        else:
            rows = [value]
        yield from ((place, row) for row in rows)
    lists.require_a_match()


def _logged_rows(row: Row, place: str, index: ProblemIndex) -> list[Row]:
    """lm-evaluation-harness: whole programs, unless the task's filter has not put the prompt before them."""
    problem = index.find(task_id_field(as_object(row.get("doc"), place), place), place)
    groups = list_field(row, "filtered_resps", place)
    texts = [text for group in groups for text in (group if isinstance(group, list) else [group])]
    has_signature = problem.entry_point in _DEFINED.findall(problem.prompt)
    is_body = (has_signature and problem.entry_point not in _DEFINED.findall(str(text)) for text in texts)
    keys = ("completion" if each else "solution" for each in is_body)
    return [{"task_id": problem.task_id, key: text} for key, text in zip(keys, texts, strict=True)]


class _ListsByPosition:
    """bigcode-evaluation-harness: a list of whole programs for each problem, which only its position names."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._problems = problems
        self._has_matched = False
        self._first_mismatch = ""

    def rows(self, position: int, programs: list[Any], place: str) -> list[Row]:
        problems = self._problems
        require(position < len(problems), f"{place}: there are only {len(problems)} problems. Check --problems.")
        problem = problems[position]
        if problem.cases is not None or any(problem.entry_point in str(text) for text in programs):
            self._has_matched = True
        elif programs:  # they may all be junk, or answer another problem
            mismatch = (
                f"{place}: none of these programs names {problem.entry_point}, the function of {problem.task_id}. "
                "Lists must be in the order of --problems, and each program must include its prompt."
            )
            self._first_mismatch = self._first_mismatch or mismatch
            defined = {name for text in programs for name in _DEFINED.findall(str(text))}
            require(not any(each.entry_point in defined for each in problems), mismatch)
        return [{"task_id": problem.task_id, "solution": text} for text in programs]

    def require_a_match(self) -> None:
        require(self._has_matched or not self._first_mismatch, self._first_mismatch)


def check_samples(path: Path, problems: Sequence[Problem]) -> int:
    """Read the whole file, so that a bad line is named before any work starts. Return the number of samples."""
    total = sum(1 for _ in read_samples(path, problems))
    require(total, f"{path} holds no samples.")
    return total
