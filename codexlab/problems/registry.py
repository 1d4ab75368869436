"""Every benchmark by its name and every form of a row, for grading and importing alike. A new one is a line here."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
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

Rows = Iterator[tuple[str, Row]]


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Its test split is `load_dataset(**on_hub)`, unless an installed package ships it."""

    title: str
    on_hub: Row = dataclasses.field(default_factory=dict)
    shipped: Callable[[], Rows] | None = None
    converted: Callable[[Rows], Rows] = iter

    def rows(self) -> Rows:
        """Nothing is fetched until the first is asked for."""
        if self.shipped:
            yield from self.shipped()
            return
        import datasets

        try:
            rows = datasets.load_dataset(**self.on_hub, split="test")
        except Exception as error:  # datasets and the Hub client each raise their own
            raise CodexlabError(
                f"Cannot fetch {self.title} from the Hub ({first_line(error)}). Give its file as --problems instead."
            ) from None
        yield from self.converted((f"{self.title}, row {number}", row) for number, row in enumerate(rows, start=1))


def has_function_form(row: Row) -> bool:
    return is_mbpp(row) or is_mbpp_plus(row)


def in_function_form(rows: Rows) -> Rows:
    for place, row in rows:
        require(has_function_form(row), f"{place}: only MBPP's rows have a function form.")
        yield place, row | AS_FUNCTION


def _is_named_test(row: Row, place: str, options: ImportOptions) -> bool:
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
    is_test: Callable[[Row, str, ImportOptions], bool] = _is_named_test
    id_prefix: str = ""


_MBPP = {"path": "google-research-datasets/mbpp", "name": "full"}
BENCHMARKS = {
    "humaneval": Benchmark("HumanEval", shipped=humaneval_rows),
    "humaneval+": Benchmark("HumanEval+", {"path": "evalplus/humanevalplus"}),
    "humaneval-infill": Benchmark("HumanEval, single-line infilling", shipped=humaneval_infilling_rows),
    "mbpp": Benchmark("MBPP", _MBPP),
    "mbpp-function": Benchmark("MBPP, as functions", _MBPP, converted=in_function_form),
    "mbpp-sanitized": Benchmark("MBPP, sanitized", _MBPP | {"name": "sanitized"}),
    "mbpp+": Benchmark("MBPP+", {"path": "evalplus/mbppplus"}),
    # By file: the repository's own loader is a script, which datasets no longer runs.
    "apps": Benchmark("APPS", {"path": "json", "data_files": {"test": "hf://datasets/codeparrot/apps/test.jsonl"}}),
}
_PLUS = ("base_input", "plus_input", "test", "assertion")  # the last two repeat base_input
_CODE_CONTESTS = ("public_tests", "private_tests", "generated_tests")
_NAMES_TESTS = re.compile(r"(^|_)(tests?|test_?(list|cases|code)|asserts|assertions?|cases|(base|plus)_input)$", re.I)
# The first that matches counts.
FORMS = [
    Form(is_mbpp_plus, mbpp_plus_problem, (*_PLUS, "test_list"), mbpp_plus_candidate, is_mbpp_plus_test),
    Form(is_mbpp_function, mbpp_function_problem, ("test_list",), mbpp_candidate, is_mbpp_test),
    Form(is_mbpp, mbpp_problem, ("test_list",), mbpp_candidate, is_mbpp_test, id_prefix="MBPP"),
    Form(is_code_contests, code_contests_problem, _CODE_CONTESTS, code_contests_candidate),
    Form(is_apps, apps_problem, (), apps_candidate, id_prefix="APPS"),
    Form(is_leetcode, leetcode_problem, ("test",), leetcode_candidate),
    Form(is_humaneval_plus, humaneval_plus_problem, _PLUS),
    Form(is_solved, solved_problem, TESTS, solved_candidate),
    Form(lambda row: True, humaneval_problem, ("test", "cases")),
]


def benchmark_named(name: str) -> Benchmark | None:
    return BENCHMARKS.get(name.lower().replace("plus", "+"))


def task_id_aliases(task_id: str) -> list[str]:
    """What other tools' samples may call the task."""
    prefix, _, number = task_id.partition("/")
    is_numbered = prefix and any(form.id_prefix == prefix.upper() for form in FORMS)
    return [task_id.lower(), number, number.zfill(4)] if is_numbered else []


def problems_from(rows: Iterable[tuple[str, Row]]) -> Iterator[Problem]:
    seen: set[str] = set()
    unrun: set[str] = set()
    for place, row in rows:
        form = _form_of(row)
        problem = form.problem(row, place)
        for column in (each for each in _unrun_tests(row, form, problem) if each not in unrun):
            unrun.add(column)
            warn(f"{place}: the tests in '{column}' are not run, here or in later rows.")
        require(problem.task_id not in seen, f"{place}: the task_id '{problem.task_id}' is used twice. Rename one.")
        seen.add(problem.task_id)
        yield problem


def _unrun_tests(row: Row, form: Form, problem: Problem) -> Iterator[str]:
    read = form.tests if problem.cases is None else set(form.tests) - {"test"}
    read = {*read, "tests"} if row.get("tests") == problem.test else read
    named = (key for key in row if key not in read and _NAMES_TESTS.search(key))
    return (key for key in named if isinstance(row[key], str | list | dict) and row[key] not in ("", "[]", [], {}))


def candidate_from(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    form = _form_of(row)
    if form.candidate is None:
        problem = form.problem(row, place)
        problem = dataclasses.replace(problem, source=problem.source or options.name)
        return Candidate(problem) if problem.canonical_solution.strip() else Dropped(problem.task_id, "no_solution")
    made = form.candidate(row, place, options)
    if form.is_test(row, place, options) and not options.keeps_test_splits:
        return Dropped(made.task_id if isinstance(made, Dropped) else made.problem.task_id, "test_split")
    return made


def is_test_row(row: Row, place: str, options: ImportOptions) -> bool:
    form = _form_of(row)
    return form.candidate is not None and form.is_test(row, place, options)


def is_published_problem(row: Row) -> bool:
    """Whether it has one of the forms that are told by their columns."""
    return _form_of(row) is not FORMS[-1]


def _form_of(row: Row) -> Form:
    return next(form for form in FORMS if form.matches(row))
