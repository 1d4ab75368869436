"""Reading what the recorder printed. It ran beside the project's code, so nothing in it is trusted or evaluated."""

import ast
import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable

from codexlab.data_pipeline.factory.in_sandbox.values import BUILT_IN
from codexlab.io.jsonl import Row
from codexlab.problems.recorded_calls import CONSTRUCTORS

CALLS = "calls.jsonl.gz"
SUMMARY = "project.json"
UNREADABLE = "\0"  # in place of a file's text
OWN = re.compile(r"\bown\('([\w.]+)', '(\w+)'\)")  # one of the project's classes or functions, by module and name
Arguments = dict[str, str]  # source text by parameter
_PARTS_OF_VALUES = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.USub, ast.Load, ast.keyword)
_CALLABLE = re.compile(r"built|_\.\w+|_own(\.\w+)?")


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
class Recordings:
    files: dict[str, SourceFile] = dataclasses.field(default_factory=dict)
    # By module, qualified name and first line.
    functions: dict[tuple[str, str, int], list[Arguments]] = dataclasses.field(default_factory=dict)
    errors: list[str] = dataclasses.field(default_factory=list)  # of collecting the tests


def read_recordings(lines: Iterable[str]) -> Recordings:
    read = Recordings()
    texts = set()
    for line in lines:
        # The last line of a project that was killed may be cut short.
        with contextlib.suppress(ValueError, SyntaxError, LookupError, TypeError, AttributeError, RecursionError):
            row = json.loads(line)
            if "error" in row:
                read.errors.append(str(row["error"]))
            elif "text" in row:
                file = _file(row)
                earlier = read.files.get(file.module, file)
                if file.facts:
                    texts.add(file.text)
                    read.files[file.module] = dataclasses.replace(file, facts=file.facts | earlier.facts)
                elif file.text not in texts or not file.text.strip():  # or the tests imported it, under some name
                    read.files[file.module] = earlier
            elif all(name.isidentifier() and is_value(text) for name, text in row["arguments"].items()):
                module, name, first = row["function"]
                read.functions.setdefault((str(module), str(name), int(first)), []).append(row["arguments"])
    return read


def is_value(text: str) -> bool:
    """Whether the text is one expression of literals, standard constructors and the project's own."""
    try:
        root, *others = ast.parse(f"[{OWN.sub('_own', text)}]", mode="eval").body.elts  # type: ignore[attr-defined]
        ast.parse(text, mode="eval")
        return not others and text.isprintable() and _is_value(root)
    except (SyntaxError, ValueError, AttributeError, RecursionError, MemoryError):
        return False


def _is_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Name | ast.Attribute):
        name = ast.unparse(node)
        return name in CONSTRUCTORS or name in BUILT_IN or bool(_CALLABLE.fullmatch(name))
    return isinstance(node, (*_PARTS_OF_VALUES, ast.Call)) and all(map(_is_value, ast.iter_child_nodes(node)))


def _file(row: Row) -> SourceFile:
    facts = {
        name: Fact(
            str(fact.get("module", "")), str(fact.get("name", "")), int(fact.get("line", 0)), str(fact.get("value", ""))
        )
        for name, fact in row["facts"].items()
    }
    return SourceFile(str(row["module"]), str(row["package"]), str(row["text"]), facts, bool(row["in_project"]))
