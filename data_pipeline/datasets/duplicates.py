"""Problems that repeat an earlier one."""

import ast
import contextlib
import hashlib
import re
from collections.abc import Iterator

from codexlab.problems.problem import Problem
from codexlab.pysource.syntax import last_function, parse_quietly

_DISTINCTIVE_NODES = 40  # shorter bodies recur by chance


class Duplicates:
    def __init__(self) -> None:
        self._first: dict[bytes, str] = {}

    def earlier(self, problem: Problem) -> str | None:
        """The id of the problem that this one repeats. If there is none, this one is remembered."""
        keys = [hashlib.blake2b(key.encode(errors="replace"), digest_size=12).digest() for key in _keys(problem)]
        found = next((self._first[key] for key in keys if key in self._first), None)
        if found is None:
            self._first |= dict.fromkeys(keys, problem.task_id)
        return found


def _keys(problem: Problem) -> Iterator[str]:
    """The same task, whatever its solution; or the same code, whatever its comments, layout and variables' names."""
    yield " ".join(problem.prompt.split())
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, IndexError):
        function = last_function(parse_quietly(problem.reference))
        if problem.cases is None and function:
            shape, size = body_shape(function)
            yield shape + (
                "" if size >= _DISTINCTIVE_NODES else " ".join(re.findall(r"\w+", problem.docstring.lower()))
            )


def body_shape(function: ast.FunctionDef) -> tuple[str, int]:
    """Its code with the variables renamed, which changes the tree; and its number of nodes."""
    body = plain_body(function)
    return ast.dump(body), sum(1 for _ in ast.walk(body))


def plain_body(function: ast.FunctionDef) -> ast.Module:
    """Without docstrings and annotations, and with its variables named v0, v1 and so on."""
    body = ast.Module(_WithoutHints().visit(function).body, [])
    nodes = list(ast.walk(body))
    variables = {each.arg: f"v{n}" for n, each in enumerate(function.args.args)}
    variables[function.name] = "f"
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            variables.setdefault(node.id, f"v{len(variables)}")
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = variables.get(node.id, node.id)
    return body


class _WithoutHints(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.body = node.body[ast.get_docstring(node) is not None :]
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.copy_location(ast.Assign([node.target], node.value), node)
