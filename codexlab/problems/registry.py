"""The tables of benchmarks and of row forms, for grading and importing alike. Adding either takes one line here."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn_once
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.apps import apps_candidate, apps_problem, is_apps
from codexlab.problems.forms.code_contests import code_contests_candidate, code_contests_problem, is_code_contests
from codexlab.problems.forms.conversion import ImportOptions
from codexlab.problems.forms.humaneval import humaneval_infilling_rows, humaneval_problem, humaneval_rows
from codexlab.problems.forms.humaneval_plus import humaneval_plus_problem, is_humaneval_plus
from codexlab.problems.forms.leetcode import is_leetcode, leetcode_candidate, leetcode_problem
from codexlab.problems.forms.mbpp import (
    AS_FUNCTION,
    is_mbpp,
    is_mbpp_function,
    is_mbpp_test,
    mbpp_candidate,
    mbpp_function_problem,
    mbpp_problem,
)
from codexlab.problems.forms.mbpp_plus import is_mbpp_plus, is_mbpp_plus_test, mbpp_plus_candidate, mbpp_plus_problem
from codexlab.problems.forms.solved import TESTS, is_solved, solved_candidate, solved_problem
from codexlab.problems.problem import Problem

Rows = Iterator[tuple[str, Row]]  # each row with its place, for messages


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Where a benchmark's rows come from.

    Attributes:
        title: Its name in scores and messages.
        on_hub: The arguments of `datasets.load_dataset` for its test split.
        shipped: Reads its rows from an installed package instead.
        convert: Changes the rows that come from the Hub.
    """

    title: str
    on_hub: Row = dataclasses.field(default_factory=dict)
    shipped: Callable[[], Rows] | None = None
    convert: Callable[[Rows], Rows] = iter

    def rows(self) -> Rows:
        """Yield the rows. Nothing is fetched until the first row is asked for."""
        if self.shipped:
            yield from self.shipped()
            return
        import datasets

        try:
            rows = datasets.load_dataset(**self.on_hub, split="test")
        except Exception as error:  # datasets and the Hub client each raise their own
            source = self.on_hub["data_files"]["test"] if "data_files" in self.on_hub else self.on_hub["path"]
            raise CodexlabError(
                f"Cannot fetch {self.title} from the Hub ({first_line(error)}). Download "
                f"{source.removeprefix('hf://datasets/')}, and give the test file's path instead of the name."
            ) from None
        placed_rows = ((f"{self.title}, row {number}", row) for number, row in enumerate(rows, start=1))
        yield from self.convert(placed_rows)


def has_function_form(row: Row) -> bool:
    return is_mbpp(row) or is_mbpp_plus(row)


def in_function_form(rows: Rows) -> Rows:
    for place, row in rows:
        require(has_function_form(row), f"{place}: only MBPP's rows have a function form.")
        yield place, row | AS_FUNCTION


def _is_labelled_test(row: Row, place: str, options: ImportOptions) -> bool:
    return options.is_test_split or row.get("split") == "test"


@dataclasses.dataclass(frozen=True)
class Form:
    """A set of columns that problems are published in.

    Attributes:
        matches: Whether a row has this form.
        problem: The row as it is sampled and graded.
        tests: The columns that its tests are taken from.
        candidate: The row as it is imported for training. By default the problem as it stands, from any split.
        is_test: Whether the row is from a test split, of which no candidate is made unless the user asks.
        id_prefix: What stands before the bare number by which the publisher names a task.
    """

    matches: Callable[[Row], bool]
    problem: Callable[[Row, str], Problem]
    tests: tuple[str, ...]
    candidate: Callable[[Row, str, ImportOptions], Candidate | Dropped] | None = None
    is_test: Callable[[Row, str, ImportOptions], bool] = _is_labelled_test
    id_prefix: str = ""


_MBPP = {"path": "google-research-datasets/mbpp", "name": "full"}
BENCHMARKS = {
    "humaneval": Benchmark("HumanEval", shipped=humaneval_rows),
    "humaneval+": Benchmark("HumanEval+", {"path": "evalplus/humanevalplus"}),
    "humaneval-infill": Benchmark("HumanEval, single-line infilling", shipped=humaneval_infilling_rows),
    "mbpp": Benchmark("MBPP", _MBPP),
    "mbpp-function": Benchmark("MBPP, as functions", _MBPP, convert=in_function_form),
    "mbpp-sanitized": Benchmark("MBPP, sanitized", _MBPP | {"name": "sanitized"}),
    "mbpp+": Benchmark("MBPP+", {"path": "evalplus/mbppplus"}),
    # By file: the repository's own loader is a script, which datasets no longer runs.
    "apps": Benchmark("APPS", {"path": "json", "data_files": {"test": "hf://datasets/codeparrot/apps/test.jsonl"}}),
}
_EVALPLUS_TESTS = ("base_input", "plus_input", "test", "assertion")  # the last two repeat base_input
_CODE_CONTESTS_TESTS = ("public_tests", "private_tests", "generated_tests")
_TEST_COLUMN = re.compile(r"(^|_)(tests?|test_?(list|cases|code)|asserts|assertions?|cases|(base|plus)_input)$", re.I)
# A row has the first form that matches it. The last is HumanEval's form, which is also codexlab's own.
FORMS = [
    Form(is_mbpp_plus, mbpp_plus_problem, (*_EVALPLUS_TESTS, "test_list"), mbpp_plus_candidate, is_mbpp_plus_test),
    Form(is_mbpp_function, mbpp_function_problem, ("test_list",), mbpp_candidate, is_mbpp_test),
    Form(is_mbpp, mbpp_problem, ("test_list",), mbpp_candidate, is_mbpp_test, id_prefix="MBPP"),
    Form(is_code_contests, code_contests_problem, _CODE_CONTESTS_TESTS, code_contests_candidate),
    Form(is_apps, apps_problem, (), apps_candidate, id_prefix="APPS"),
    Form(is_leetcode, leetcode_problem, ("test",), leetcode_candidate),
    Form(is_humaneval_plus, humaneval_plus_problem, _EVALPLUS_TESTS),
    Form(is_solved, solved_problem, TESTS, solved_candidate),
    Form(lambda row: True, humaneval_problem, ("test", "cases", "project_tests")),
]


def benchmark_named(name: str) -> Benchmark | None:
    return BENCHMARKS.get(name.lower().replace("plus", "+"))


def task_id_aliases(task_id: str) -> list[str]:
    """Return the names that other tools' samples may use for the task: mbpp/2, 2 and 0002 for MBPP/2."""
    prefix, _, number = task_id.partition("/")
    if prefix and any(form.id_prefix == prefix.upper() for form in FORMS):
        return [task_id.lower(), number, number.zfill(4)]
    return []


def problems_from(rows: Iterable[tuple[str, Row]]) -> Iterator[Problem]:
    """Convert rows of any known form to problems for sampling and grading."""
    task_ids: set[str] = set()
    warned_columns: set[str] = set()
    for place, row in rows:
        form = _form_of(row)
        problem = form.problem(row, place)
        for column in _ignored_test_columns(row, form, problem):
            if column not in warned_columns:
                warned_columns.add(column)
                warn_once(f"{place}: the tests in '{column}' are not run, here or in later rows.")
        require(problem.task_id not in task_ids, f"{place}: the task_id '{problem.task_id}' is used twice. Rename one.")
        task_ids.add(problem.task_id)
        yield problem


def _ignored_test_columns(row: Row, form: Form, problem: Problem) -> Iterator[str]:
    """Yield the columns that seem to hold tests, but that the problem's tests were not taken from."""
    used_columns = set(form.tests)
    if problem.cases is not None:
        used_columns.discard("test")
    if row.get("tests") == problem.test:
        used_columns.add("tests")
    for column, value in row.items():
        if column in used_columns or not _TEST_COLUMN.search(column):
            continue
        if isinstance(value, str | list | dict) and value not in ("", "[]", [], {}):
            yield column


def candidate_from(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    """Convert a row of any known form to a candidate for training."""
    form = _form_of(row)
    if form.candidate is None:
        problem = form.problem(row, place)
        if not problem.canonical_solution.strip():
            return Dropped(problem.task_id, "no_solution")
        return Candidate(dataclasses.replace(problem, source=problem.source or options.name))
    candidate = form.candidate(row, place, options)
    if form.is_test(row, place, options) and not options.keeps_test_splits:
        task_id = candidate.task_id if isinstance(candidate, Dropped) else candidate.problem.task_id
        return Dropped(task_id, "test_split")
    return candidate


def is_test_row(row: Row, place: str, options: ImportOptions) -> bool:
    """Return whether the row is from a published test split."""
    form = _form_of(row)
    return form.candidate is not None and form.is_test(row, place, options)


def is_published_problem(row: Row) -> bool:
    """Return whether the row's columns are those of a published dataset, and not just HumanEval's form."""
    return _form_of(row) is not FORMS[-1]


def _form_of(row: Row) -> Form:
    return next(form for form in FORMS if form.matches(row))
