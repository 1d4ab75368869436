"""A user's Python file as functions to describe, and a copy of it with the new docstrings."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.files import StrPath, atomic
from codexlab.problems.problem import Problem, TaskIds
from codexlab.problems.prompts import docstring_block
from codexlab.pysource.decoding import declared_encoding, decode_source
from codexlab.pysource.functions import Function, body_indent, functions_in, source_lines
from codexlab.pysource.syntax import parse_quietly


@dataclasses.dataclass(frozen=True)
class PythonFile:
    """The file is parsed, never imported."""

    source: str
    functions: dict[str, Function]  # by name; a later function of the same name is name#2, and so on

    @classmethod
    def read(cls, path: StrPath) -> "PythonFile":
        try:
            source = decode_source(Path(path).read_bytes())
            if source is None:
                raise CodexlabError(f"{path} is not in the encoding that it declares. Save it as UTF-8.")
            all_functions = list(functions_in(source, parse_quietly(source)))
        except OSError as error:
            raise CodexlabError(f"Cannot read {path}: {error.strerror}.") from None
        except SyntaxError as error:
            raise CodexlabError(f"{path}, line {error.lineno or 1}: not valid Python ({error.msg}).") from None
        except RecursionError:
            raise CodexlabError(f"{path} is nested too deeply to be read.") from None
        except ValueError as error:
            raise CodexlabError(f"{path} is not valid Python ({first_line(error)}).") from None
        task_ids = TaskIds()
        functions = {}
        for function in all_functions:
            if function.body.strip() not in ("", "...", "pass"):
                functions[task_ids.claim(function.name)] = function
        require(functions, f"{path} has no function with a body.")
        return cls(source, functions)

    def problems(self) -> list[Problem]:
        """Return a problem for each function. Methods are unindented, like the functions that Codex-D learnt from."""
        problems = []
        for name, function in self.functions.items():
            margin = body_indent(function.signature)
            signature = _remove_margin(function.signature, margin)
            body = _remove_margin(function.body, margin)
            problems.append(Problem(name, "", canonical_solution=body, test="", entry_point="", signature=signature))
        return problems

    def save_with(self, docstrings: Mapping[str, str], path: Path) -> int:
        """Write a copy in which the functions that have no docstring get theirs. Return how many did."""
        lines = source_lines(self.source)
        added = 0
        # From the last function to the first, so that the line numbers of those still to do stay right.
        for name, function in reversed(self.functions.items()):
            if name in docstrings and not function.docstring:
                block = docstring_block(docstrings[name], body_indent(function.body))
                lines[function.lines.start : function.lines.stop] = [function.signature, block, function.body]
                added += 1
        text = "".join(lines)
        with atomic(path) as partial:
            partial.write_bytes(text.encode(declared_encoding(text.encode()), errors="backslashreplace"))
        return added


def _remove_margin(text: str, margin: str) -> str:
    return "".join(line.removeprefix(margin) for line in source_lines(text))
