"""Code to write, with its tests."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Sequence
from typing import Self

from codexlab.io.errors import require
from codexlab.io.jsonl import Row, as_object, list_field, task_id_field, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.pysource.syntax import last_function, parse_quietly

PAPER_STOPS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")
_ALWAYS_WRITTEN = ("source", "license", "signature", "docstring")  # as stored fingerprints have them
TRAIN = "train"
HELDOUT = "heldout"
TRACED = "traced"
MINED = "mined"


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

    def __post_init__(self) -> None:
        # Problems that were stored before there was such a column have the name only in their task id.
        object.__setattr__(self, "original", self.original or self._original_in_task_id())

    def _original_in_task_id(self) -> str:
        method = f".{self.method}" if self.method else ""
        name = re.sub(r"(#\d+)*(/sample\d+)?$", "", self.task_id, count=1)
        is_named = self.source and re.fullmatch(r"[\w.]+", name) and name.endswith(f".{self.entry_point}{method}")
        return name.removesuffix(method) if is_named else ""

    @property
    def method(self) -> str:
        """The name of the method to write, if `entry_point` names its class."""
        names = re.findall(r"(?m)^[ \t]+def +(\w+)", self.signature or self.prompt) if self.kind == "method" else []
        return str(names[-1]) if names else ""

    @property
    def project(self) -> str:
        """What is held out as a whole: its project, in any version, or else the problem itself."""
        return self.source.partition(" ")[0] if self.origin or self.original else self.task_id

    @property
    def body_indent(self) -> str:
        """Empty where the solution is a whole program."""
        last_line = self.prompt.rstrip().rpartition("\n")[2] if self.cases is None else ""
        first = re.search(r"^([ \t]*)[^\s#]", self.canonical_solution, re.M) or re.match(r"([ \t]*)", last_line)
        return first[1] if first and self.cases is None else ""

    def program(self, completion: str) -> str:
        if self.suffix is not None:
            lacks_newline = "\n" in self.stops and not completion.endswith("\n")  # it was cut off there
            return self.prompt + completion + "\n" * lacks_newline + self.suffix
        # With cases, the prompt is only the statement; before a program, it would break `from __future__`.
        return self.prompt + completion if self.cases is None else completion

    @property
    def reference(self) -> str:
        return self.program(self.canonical_solution)

    @classmethod
    def from_fields(cls, fields: Row) -> Self:
        """The reverse of `dataclasses.asdict`, through JSON. Nothing is checked or worked out."""
        cases = {
            key: tuple(Case(**each) for each in fields[key]) for key in ("cases", "examples") if fields[key] is not None
        }
        values: Row = fields | cases | {key: tuple(fields.get(key, ())) for key in ("stops", "requires")}
        return cls(**values)

    def to_row(self) -> Row:
        """A column that is not set is left out, so that adding one to this class changes no fingerprint."""
        optional = (field for field in dataclasses.fields(self) if field.name not in _ALWAYS_WRITTEN)
        unset = {field.name for field in optional if getattr(self, field.name) == field.default}
        if self.cases is not None and not self.test:
            unset.add("test")
        whole = dataclasses.replace(self, cases=tuple(self.cases)) if self.cases else self  # they may be on disk
        return {key: value for key, value in dataclasses.asdict(whole).items() if key not in unset}

    def fingerprint(self) -> str:
        """An original that the task id names says nothing new, so folders from before that column still match."""
        row = self.to_row()
        if self.original == self._original_in_task_id():
            row.pop("original", None)
        return digest(row)


class TaskIds:
    def __init__(self) -> None:
        self._last_numbers: dict[str, int] = {}  # for each id that is taken

    def claim(self, wanted: str) -> str:
        """`wanted` or, if that is taken, `wanted#2` and so on."""
        task_id = wanted
        while task_id in self._last_numbers:
            self._last_numbers[wanted] += 1
            task_id = f"{wanted}#{self._last_numbers[wanted]}"
        self._last_numbers[task_id] = 1
        return task_id


def method_stops(margin: str) -> tuple[str, ...]:
    """What ends a method whose `def` has this indentation: the class's next member, or the end of the class."""
    return (*PAPER_STOPS, "\n@", *(f"\n{margin}{start}" for start in ("def", "async", "class", "@", "#")))


def escape_docstring(text: str) -> str:
    """Text that can stand on its own lines between triple quotes, whatever quotes and backslashes it holds."""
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
    if not function or (function is tree.body[-1]) == is_method or getattr(tree.body[-1], "name", "") != entry_point:
        return "", ""
    for node in function.body:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            lines = prompt.split("\n")
            if lines[node.lineno - 1][: node.col_offset].strip():
                break
            signature = "\n".join(lines[: node.lineno - 1] + lines[node.end_lineno :]).rstrip() + "\n"
            return signature, inspect.cleandoc(node.value.value).strip()
    return "", ""


def problem_from_row(row: Row, place: str) -> Problem:
    def optional(key: str) -> str:
        return "" if row.get(key) is None else text_field(row, key, place)

    task_id = task_id_field(row, place)
    prompt = text_field(row, "prompt", place)
    cases = None if row.get("cases") is None else _cases(row, "cases", place)
    test = text_field(row, "test", place) if cases is None else optional("test")
    entry_point = optional("entry_point")
    if cases is None and not entry_point:
        entry_point = _function_to_write(prompt, optional("canonical_solution"), test)
        require(entry_point, f"{place}: the key 'entry_point' is missing, and the prompt does not end in a function.")
    require(
        entry_point.isidentifier() or (cases is not None and not entry_point),
        f"{place}: 'entry_point' must be a function's name, not {entry_point!r}.",
    )
    signature = optional("signature")
    docstring = optional("docstring")
    more = _how_made(row, place) if row.get("origin") in (TRACED, MINED) else {}
    more |= {key: optional(key) for key in ("canonical_solution", "source", "license", "subset")}
    # In other people's files, a column of this name may hold anything.
    if re.fullmatch(r"\w+(\.\w+)+", str(row.get("original"))) and isinstance(row["original"], str):
        more["original"] = row["original"]
    usual_stops: tuple[str, ...] = PAPER_STOPS
    if row.get("suffix") is not None and cases is None:
        more["suffix"] = text_field(row, "suffix", place)
        usual_stops = ("\n",) if task_id.startswith("SingleLineInfilling/") else ()
    elif not (signature and docstring):
        signature, docstring = split_prompt(prompt, entry_point, more.get("kind") == "method")
    stops = usual_stops if row.get("stops") is None else tuple(list_field(row, "stops", place))
    require(all(stop and isinstance(stop, str) for stop in stops), f"{place}: 'stops' must list texts, none empty.")
    time_factor = row.get("time_factor") or 1
    require(
        isinstance(time_factor, int | float) and 0 < time_factor < 1000,
        f"{place}: 'time_factor' must be a number above 0.",
    )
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
        split=row["split"] if row.get("split") in (TRAIN, HELDOUT) else "",
        examples=_cases(row, "examples", place) if cases is not None and row.get("examples") else (),
        **more,
    )


def _function_to_write(prompt: str, solution: str, test: str) -> str:
    """The prompt's last; if it has none, the first of the solution's that the tests name."""
    in_prompt, in_solution = (re.findall(r"(?m)^(?:async +)?def +(\w+)", text) for text in (prompt, solution))
    tested = [name for name in in_solution if re.search(rf"\b{name}\b", test)]
    return str(next(iter(in_prompt[-1:] or tested), ""))


def _how_made(row: Row, place: str) -> Row:
    """Other people's files may have columns of these names, with other meanings."""
    texts = {key: text_field(row, key, place) for key in ("origin", "kind", "docstring_origin") if row.get(key)}
    numbers = {key: row.get(key) for key in ("coverage", "mutation_score", "mutants", "added_examples")}
    for key, value in numbers.items():
        require(value is None or (type(value) in (int, float) and value >= 0), f"{place}: '{key}' must be a number.")
    requires = list_field(row, "requires", place) if row.get("requires") else []
    return texts | numbers | {"requires": tuple(map(str, requires))}


def _cases(row: Row, key: str, place: str) -> tuple[Case, ...]:
    listed = (as_object(each, place) for each in list_field(row, key, place))
    return tuple(Case(text_field(each, "input", place), text_field(each, "output", place)) for each in listed)
