"""`Problem`, which is code to write with its tests, and how a problem is read from a row in HumanEval's form."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Sequence
from typing import Self

from codexlab.io.errors import require
from codexlab.io.jsonl import Row, as_object, list_field, task_id_field, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.pysource.functions import body_indent
from codexlab.pysource.syntax import last_function, parse_quietly

PAPER_STOPS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")  # each starts a new top-level statement or comment
# The values of `Problem.split`.
TRAIN = "train"
HELDOUT = "heldout"
# The values of `Problem.origin`.
TRACED = "traced"
MINED = "mined"
SYNTHESIZED = "synthesized"
ENVIRONMENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_ALWAYS_WRITTEN = ("source", "license", "signature", "docstring")  # even when empty: stored fingerprints include them
_FUNCTION_NAME = re.compile(r"(?m)^(?:async +)?def +(\w+)")


@dataclasses.dataclass(frozen=True)
class Case:
    """Standard input and output or, for a problem with an entry point, the arguments and the result as JSON."""

    input: str
    output: str


@dataclasses.dataclass(frozen=True)
class Problem:
    """Code to write, with its tests. HumanEval's five keys come first; docs/formats.md describes them all."""

    task_id: str
    prompt: str
    canonical_solution: str
    test: str
    entry_point: str
    source: str = ""
    license: str = ""
    signature: str = ""
    docstring: str = ""
    subset: str = ""
    stops: tuple[str, ...] = PAPER_STOPS
    cases: Sequence[Case] | None = None
    examples: tuple[Case, ...] = ()
    time_factor: float = 1
    split: str = ""
    origin: str = ""
    kind: str = ""
    coverage: float | None = None
    mutation_score: float | None = None
    mutants: int | None = None
    docstring_origin: str = ""
    added_examples: int | None = None
    requires: tuple[str, ...] = ()
    suffix: str | None = None
    original: str = ""  # the dotted name of the function, or of the method's class, that it was traced or mined from
    # Only a problem that runs inside its project has these three columns.
    environment: str = ""  # the name of the project's source with its pinned dependencies
    path: str = ""  # the function's file, from the project's root
    project_tests: tuple[str, ...] = ()  # the pytest ids of the project's own tests, where those stand in for `test`
    # Not a column: where this machine has the archive of `environment`, if that is known.
    archive: str = dataclasses.field(default="", compare=False)

    def __post_init__(self) -> None:
        # Problems that were stored without the column `original` have the name only in their task id.
        object.__setattr__(self, "original", self.original or self._original_in_task_id())

    def _original_in_task_id(self) -> str:
        """Return the dotted name in a task id such as `pkg.mod.func#2/sample1`, or "" if the id is no such name."""
        method_suffix = f".{self.method}" if self.method else ""
        name = re.sub(r"(#\d+)*(/sample\d+)?$", "", self.task_id, count=1)
        if self.source and re.fullmatch(r"[\w.]+", name) and name.endswith(f".{self.entry_point}{method_suffix}"):
            return name.removesuffix(method_suffix)
        return ""

    @property
    def method(self) -> str:
        """The name of the method to write if `entry_point` names its class, and otherwise ""."""
        if self.kind != "method":
            return ""
        names: list[str] = re.findall(r"(?m)^[ \t]+(?:async +)?def +(\w+)", self.signature or self.prompt)
        return names[-1] if names else ""

    @property
    def project(self) -> str:
        """The unit that is held out as a whole: the problem's project, in any version, or else the problem itself."""
        if self.origin in (TRACED, MINED) or self.original:
            return self.source.partition(" ")[0]
        return self.task_id

    @property
    def body_indent(self) -> str:
        """The indentation of the solution's first line of code. It is empty where the solution is a whole program."""
        if self.cases is not None:
            return ""
        # With no solution to go by, the body continues at the indentation of the prompt's last line.
        last_line = self.prompt.rstrip().rpartition("\n")[2]
        prompt_indent = last_line.removesuffix(last_line.lstrip(" \t"))
        return body_indent(self.canonical_solution, default=prompt_indent)

    def program(self, completion: str) -> str:
        """Return the whole program that this completion makes."""
        if self.suffix is not None:
            if "\n" in self.stops and not completion.endswith("\n"):  # the newline was cut off as a stop
                completion += "\n"
            return self.prompt + completion + self.suffix
        if self.cases is not None:
            # The prompt is only the statement. Put before a program, it would break `from __future__`.
            return completion
        return self.prompt + completion

    @property
    def reference(self) -> str:
        """The whole program with the canonical solution."""
        return self.program(self.canonical_solution)

    @classmethod
    def from_fields(cls, fields: Row) -> Self:
        """Rebuild a problem from `dataclasses.asdict` after a trip through JSON. Nothing is checked or inferred."""
        values = dict(fields)
        for key in ("cases", "examples"):
            if fields[key] is not None:
                values[key] = tuple(Case(**case) for case in fields[key])
        for key in ("stops", "requires", "project_tests"):
            values[key] = tuple(fields.get(key, ()))
        return cls(**values)

    def to_row(self) -> Row:
        """Return the problem as a row. Unset columns are left out, so that a new column changes no fingerprint."""
        problem = self
        if self.cases:  # they may be on disk
            problem = dataclasses.replace(self, cases=tuple(self.cases))
        row = dataclasses.asdict(problem)
        for field in dataclasses.fields(self):
            if field.name not in _ALWAYS_WRITTEN and getattr(self, field.name) == field.default:
                del row[field.name]
        row.pop("archive", None)
        if self.cases is not None and not self.test:
            del row["test"]
        return row

    def fingerprint(self) -> str:
        row = self.to_row()
        # An original that the task id names says nothing new. Without it, folders that lack that column still match.
        if self.original == self._original_in_task_id():
            row.pop("original", None)
        return digest(row)


class TaskIds:
    """Hands out task ids that are all different."""

    def __init__(self) -> None:
        self._last_numbers: dict[str, int] = {}  # for each id that is taken, the last number that was put after it

    def claim(self, wanted: str) -> str:
        """Return `wanted` or, if that is taken, `wanted#2` and so on."""
        task_id = wanted
        while task_id in self._last_numbers:
            self._last_numbers[wanted] += 1
            task_id = f"{wanted}#{self._last_numbers[wanted]}"
        self._last_numbers[task_id] = 1
        return task_id


def method_stops(margin: str) -> tuple[str, ...]:
    """Return the stops for a method whose `def` has this indentation: the next member, or the end of the class."""
    next_member = [f"\n{margin}{start}" for start in ("def", "async", "class", "@", "#")]
    return (*PAPER_STOPS, "\n@", *next_member)


def escape_docstring(text: str) -> str:
    """Escape the text so that it can stand on its own lines between triple quotes."""
    return text.replace("\\", "\\\\").replace('"""', r"\"\"\"").replace("\0", r"\x00")


def as_docstring(text: str) -> str:
    return f'"""\n{escape_docstring(text)}\n"""\n'


def split_prompt(prompt: str, entry_point: str, is_method: bool = False) -> tuple[str, str]:
    """Return the prompt without the function's docstring, and that docstring; two empty strings if it has none."""
    try:
        tree = parse_quietly(prompt)
    except (SyntaxError, ValueError):
        return "", ""
    function = last_function(tree)
    if function is None:
        return "", ""
    last_statement = tree.body[-1]  # the function itself, or the method's class
    ends_in_method = function is not last_statement
    if ends_in_method != is_method or getattr(last_statement, "name", "") != entry_point:
        return "", ""

    # The docstring need not be the function's first statement: an import may stand before it.
    for node in function.body:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            lines = prompt.split("\n")
            shares_its_line = lines[node.lineno - 1][: node.col_offset].strip()
            if shares_its_line:
                return "", ""
            del lines[node.lineno - 1 : node.end_lineno]
            return "\n".join(lines).rstrip() + "\n", inspect.cleandoc(node.value.value).strip()
    return "", ""


def problem_from_row(row: Row, place: str) -> Problem:
    """Check a row in HumanEval's form, and infer the columns that it lacks. `place` names the row in messages."""
    task_id = task_id_field(row, place)
    prompt = text_field(row, "prompt", place)
    if row.get("cases") is None:
        cases = None
        test = text_field(row, "test", place)
    else:
        cases = _read_cases(row, "cases", place)
        test = _optional_text(row, "test", place)
    has_cases = cases is not None
    entry_point = _read_entry_point(row, place, prompt, test, has_cases)
    signature = _optional_text(row, "signature", place)
    docstring = _optional_text(row, "docstring", place)
    columns = _optional_columns(row, place)

    default_stops: tuple[str, ...] = PAPER_STOPS
    if row.get("suffix") is not None and not has_cases:  # an infilling problem
        columns["suffix"] = text_field(row, "suffix", place)
        default_stops = ("\n",) if task_id.startswith("SingleLineInfilling/") else ()
    elif not (signature and docstring):
        signature, docstring = split_prompt(prompt, entry_point, is_method=columns.get("kind") == "method")
    stops = _read_stops(row, place, default_stops)

    time_factor = row.get("time_factor") or 1
    require(
        isinstance(time_factor, int | float) and 0 < time_factor < 1000,
        f"{place}: 'time_factor' must be a number above 0.",
    )
    if has_cases and row.get("examples"):
        columns["examples"] = _read_cases(row, "examples", place)
    return Problem(
        task_id=task_id,
        prompt=prompt,
        test=test,
        entry_point=entry_point,
        signature=signature,
        docstring=docstring,
        stops=stops,
        cases=cases,
        time_factor=time_factor,
        **columns,
    )


def _optional_text(row: Row, key: str, place: str) -> str:
    if row.get(key) is None:
        return ""
    return text_field(row, key, place)


def _read_cases(row: Row, key: str, place: str) -> tuple[Case, ...]:
    cases = []
    for value in list_field(row, key, place):
        case = as_object(value, place)
        cases.append(Case(text_field(case, "input", place), text_field(case, "output", place)))
    return tuple(cases)


def _read_stops(row: Row, place: str, default: tuple[str, ...]) -> tuple[str, ...]:
    if row.get("stops") is None:
        return default
    stops = tuple(list_field(row, "stops", place))
    require(all(stop and isinstance(stop, str) for stop in stops), f"{place}: 'stops' must list texts, none empty.")
    return stops


def _read_entry_point(row: Row, place: str, prompt: str, test: str, has_cases: bool) -> str:
    entry_point = _optional_text(row, "entry_point", place)
    if not entry_point:
        if has_cases:  # the solution is a program that reads standard input
            return ""
        entry_point = _infer_entry_point(prompt, _optional_text(row, "canonical_solution", place), test)
        require(entry_point, f"{place}: the key 'entry_point' is missing, and the prompt does not end in a function.")
    require(entry_point.isidentifier(), f"{place}: 'entry_point' must be a function's name, not {entry_point!r}.")
    return entry_point


def _infer_entry_point(prompt: str, solution: str, test: str) -> str:
    """Return the prompt's last function or, if it has none, the solution's first function that the tests name."""
    prompt_functions = _FUNCTION_NAME.findall(prompt)
    if prompt_functions:
        return str(prompt_functions[-1])
    for name in _FUNCTION_NAME.findall(solution):
        if re.search(rf"\b{name}\b", test):
            return str(name)
    return ""


def _optional_columns(row: Row, place: str) -> Row:
    """Return the solution and the columns that say where the problem is from.

    Other people's files may have columns with our names and other meanings, so most count only if they look like ours.
    """
    columns: Row = {}
    if row.get("origin") in (TRACED, MINED, SYNTHESIZED):
        columns = _factory_columns(row, place)
    for key in ("canonical_solution", "source", "license", "subset"):
        columns[key] = _optional_text(row, key, place)
    original = row.get("original")
    if isinstance(original, str) and re.fullmatch(r"\w+(\.\w+)+", original):
        columns["original"] = original
    if row.get("split") in (TRAIN, HELDOUT):
        columns["split"] = row["split"]
    return columns


def _factory_columns(row: Row, place: str) -> Row:
    """Return the columns that `problems trace`, `mine` and `synthesize` add."""
    columns: Row = {}
    for key in ("origin", "kind", "docstring_origin"):
        if row.get(key):
            columns[key] = text_field(row, key, place)
    for key in ("coverage", "mutation_score", "mutants", "added_examples"):
        value = row.get(key)
        require(value is None or (type(value) in (int, float) and value >= 0), f"{place}: '{key}' must be a number.")
        columns[key] = value
    if row.get("requires"):
        columns["requires"] = tuple(map(str, list_field(row, "requires", place)))
    if row.get("environment"):
        columns |= _project_columns(row, place)
    return columns


def _project_columns(row: Row, place: str) -> Row:
    """Return the columns of a problem that runs inside its project. Two of them become paths on this machine."""
    environment = text_field(row, "environment", place)
    require(ENVIRONMENT_NAME.fullmatch(environment), f"{place}: {environment!r} is not the name of an environment.")
    path = text_field(row, "path", place)
    stays_inside = not path.startswith("/") and ".." not in path.split("/")
    require(path.endswith(".py") and stays_inside, f"{place}: 'path' must be a Python file inside the project.")
    tests = list_field(row, "project_tests", place) if row.get("project_tests") else []
    require(tests or row.get("test"), f"{place}: it has neither a 'test' nor 'project_tests'.")
    return {"environment": environment, "path": path, "project_tests": tuple(map(str, tests))}
