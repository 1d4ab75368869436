"""A recorded project's two files, and reading them.

The calls file has a JSON line for each source file, each call, each test and each error of collecting the tests. The
recorder printed most of them beside the project's code, so nothing in them is trusted or evaluated.
"""

import ast
import contextlib
import dataclasses
import gzip
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from codexlab.data_pipeline.factory.records import (
    PROJECT_NAME,
    Arguments,
    Fact,
    FunctionKey,
    Origin,
    ReachingTest,
    Recording,
    SourceFile,
)
from codexlab.environments.archive import SUFFIX
from codexlab.io.files import read_json, write_json
from codexlab.io.jsonl import Row
from codexlab.problems.recorded_calls import CONSTRUCTORS
from codexlab.pysource.literals import BUILT_IN

CALLS = "calls.jsonl.gz"
SUMMARY = "project.json"
_LITERAL_NODES = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.USub, ast.Load, ast.keyword)
_RECORDERS_NAMES = re.compile(r"built|_\.\w+|_own(\.\w+)?")
_MALFORMED = (ValueError, SyntaxError, LookupError, TypeError, AttributeError, RecursionError)


@dataclasses.dataclass
class Summary:
    """How recording one project went. What only running tests can tell is None for a project that is mined."""

    ran: bool = False  # whether the project could be read to the end
    seconds: float = 0.0
    notes: list[str] = dataclasses.field(default_factory=list)  # what went wrong
    unreached: list[str] = dataclasses.field(default_factory=list)  # the notes whose cause is transient
    found_in: str | None = None  # where the test commands came from
    commands: list[str] | None = None
    dependencies: list[str] | None = None  # NAME==VERSION
    environment: str = ""  # its name, if the folder holds its archive
    calls: int = 0
    calls_left_out: int = 0  # for holding what could be a key or a personal value
    file_digests: list[str] = dataclasses.field(default_factory=list)
    # As in Recording:
    origin: Origin | None = None
    libraries: dict[str, Origin] = dataclasses.field(default_factory=dict)
    folder_licenses: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        summary = cls(**read_json(folder / SUMMARY))
        # JSON has made lists of the origins.
        summary.origin = Origin(*summary.origin) if summary.origin else None
        summary.libraries = {package: Origin(*origin) for package, origin in summary.libraries.items()}
        return summary

    def write(self, folder: Path) -> None:
        write_json(folder / SUMMARY, vars(self))


@dataclasses.dataclass
class ParsedLines:
    files: dict[str, SourceFile] = dataclasses.field(default_factory=dict)
    calls: dict[FunctionKey, list[Arguments]] = dataclasses.field(default_factory=dict)
    tests: dict[str, list[ReachingTest]] = dataclasses.field(default_factory=dict)
    collection_errors: list[str] = dataclasses.field(default_factory=list)


def archive_path(folder: Path, name: str) -> Path:
    return folder / f"{name}{SUFFIX}"


def read_recording(folder: Path) -> Recording:
    summary = Summary.read(folder)
    with gzip.open(folder / CALLS, "rt") as lines:
        parsed = parse_recorded_lines(lines)
    return Recording(
        parsed.files,
        parsed.calls,
        summary.origin,
        summary.libraries,
        summary.folder_licenses,
        tests=parsed.tests,
        environment=summary.environment,
        archive=str(archive_path(folder, summary.environment)) if summary.environment else "",
    )


def parse_recorded_lines(lines: Iterable[str]) -> ParsedLines:
    """A malformed line is skipped: the last one of a project that was killed may be cut short."""
    parsed = ParsedLines()
    imported_texts: set[str] = set()
    for line in lines:
        with contextlib.suppress(*_MALFORMED):
            row = json.loads(line)
            if "error" in row:
                parsed.collection_errors.append(str(row["error"]))
            elif "test" in row:
                test = ReachingTest(str(row["test"]), bool(row["passed"]), int(row["breadth"]))
                for function_name in row["reaches"]:
                    parsed.tests.setdefault(str(function_name), []).append(test)
            elif "text" in row:
                _add_file(_source_file(row), parsed.files, imported_texts)
            elif all(name.isidentifier() and is_value(text) for name, text in row["arguments"].items()):
                module, name, first_line = row["function"]
                function = FunctionKey(str(module), str(name), int(first_line))
                parsed.calls.setdefault(function, []).append(row["arguments"])
    return parsed


def _add_file(file: SourceFile, files: dict[str, SourceFile], imported_texts: set[str]) -> None:
    """A module comes once from each test command that imported it, with facts, and then once from the disk."""
    earlier = files.get(file.module, file)
    if file.facts:
        imported_texts.add(file.text)
        files[file.module] = dataclasses.replace(file, facts=file.facts | earlier.facts)
        return
    was_imported_under_some_name = file.text in imported_texts and file.text.strip()
    if not was_imported_under_some_name:
        files[file.module] = earlier


def _source_file(row: Row) -> SourceFile:
    facts = {}
    for name, fact in row["facts"].items():
        facts[name] = Fact(
            module=str(fact.get("module", "")),
            name=str(fact.get("name", "")),
            line=int(fact.get("line", 0)),
            value=str(fact.get("value", "")),
        )
    path = str(row["path"])
    if path.startswith("/") or ".." in path.split("/"):
        path = ""
    return SourceFile(str(row["module"]), str(row["package"]), str(row["text"]), facts, bool(row["in_project"]), path)


def is_value(text: str) -> bool:
    """Return whether the text is one expression of literals, standard constructors and the project's own names."""
    try:
        # Both parses must succeed: the second refuses a text such as `1] + [2`, and the first shows `1, 2` to be two.
        as_list = ast.parse(f"[{PROJECT_NAME.sub('_own', text)}]", mode="eval").body
        expression, *others = as_list.elts  # type: ignore[attr-defined]
        ast.parse(text, mode="eval")
        return not others and text.isprintable() and _is_made_of_values(expression)
    except (SyntaxError, ValueError, AttributeError, RecursionError, MemoryError):
        return False


def _is_made_of_values(node: ast.AST) -> bool:
    if isinstance(node, ast.Name | ast.Attribute):
        name = ast.unparse(node)
        return name in CONSTRUCTORS or name in BUILT_IN or bool(_RECORDERS_NAMES.fullmatch(name))
    return isinstance(node, (*_LITERAL_NODES, ast.Call)) and all(map(_is_made_of_values, ast.iter_child_nodes(node)))
