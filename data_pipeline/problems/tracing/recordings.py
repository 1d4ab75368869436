"""Reading what the recorder printed. It ran beside the project's code, so nothing in it is trusted or evaluated."""

import ast
import contextlib
import dataclasses
import json
import keyword
from collections.abc import Iterable

from codexlab.io.jsonl import Row
from codexlab.problems.recorded_calls import CONSTRUCTORS, Call

CALLS = "calls.jsonl.gz"
SUMMARY = "project.json"
_PARTS_OF_VALUES = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.USub, ast.Load, ast.keyword)


@dataclasses.dataclass(frozen=True)
class Fact:
    """What a global name was when the tests ran: a module, something defined in one, or a short value."""

    module: str = ""
    name: str = ""
    line: int = 0
    value: str = ""


@dataclasses.dataclass(frozen=True)
class SourceFile:
    module: str
    package: str
    text: str
    facts: dict[str, Fact]
    in_project: bool


@dataclasses.dataclass
class Recording:
    calls: dict[Call, None] = dataclasses.field(default_factory=dict)  # an ordered set
    faults: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class Recordings:
    files: dict[str, SourceFile] = dataclasses.field(default_factory=dict)
    functions: dict[tuple[str, str, int], Recording] = dataclasses.field(default_factory=dict)  # module, name, line
    errors: list[str] = dataclasses.field(default_factory=list)  # of collecting the tests


def read_recordings(lines: Iterable[str]) -> Recordings:
    read = Recordings()
    for line in lines:
        # The last line of a project that was killed may be cut short.
        with contextlib.suppress(ValueError, SyntaxError, LookupError, TypeError, AttributeError, RecursionError):
            row = json.loads(line)
            if "error" in row:
                read.errors.append(str(row["error"]))
            elif "text" in row:
                file = _file(row)
                earlier = read.files.get(file.module, file)
                read.files[file.module] = dataclasses.replace(file, facts=file.facts | earlier.facts)
            else:
                module, name, first = row["function"]
                call = None if "fault" in row else _call(row)
                recording = read.functions.setdefault((str(module), str(name), int(first)), Recording())
                if call:
                    recording.calls[call] = None
                else:
                    recording.faults.add(str(row["fault"]))
    return read


def is_value(text: str) -> bool:
    """Whether the text is one expression of literals and a few standard constructors."""
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval").body))
        is_alone = len(ast.parse(f"[{text}]", mode="eval").body.elts) == 1  # type: ignore[attr-defined]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    called = [node.func for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in CONSTRUCTORS]
    allowed = {id(part) for function in called for part in ast.walk(function)}
    return (
        is_alone
        and text.isprintable()
        and all(isinstance(node, _PARTS_OF_VALUES) or id(getattr(node, "func", node)) in allowed for node in nodes)
    )


def _file(row: Row) -> SourceFile:
    facts = {
        name: Fact(
            str(fact.get("module", "")), str(fact.get("name", "")), int(fact.get("line", 0)), str(fact.get("value", ""))
        )
        for name, fact in row["facts"].items()
    }
    return SourceFile(str(row["module"]), str(row["package"]), str(row["text"]), facts, bool(row["in_project"]))


def _call(row: Row) -> Call:
    call = Call(tuple(row["positional"]), tuple((name, value) for name, value in row["keywords"]), row["result"])
    has_names = all(name.isidentifier() and not keyword.iskeyword(name) for name, _ in call.keywords)
    if not (has_names and all(map(is_value, [*call.positional, *dict(call.keywords).values(), call.result]))):
        raise ValueError("not a call with values")
    return call
