"""Problems that repeat an earlier one."""

import ast
import contextlib
import hashlib
import re
from collections.abc import Iterator

from codexlab.problems.problem import Problem
from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import body_without_docstring, last_function, parse_quietly

UNPARSABLE = (SyntaxError, ValueError, RecursionError)
_DISTINCTIVE_NODES = 40  # shorter bodies recur by chance


class Duplicates:
    def __init__(self) -> None:
        self._first: dict[bytes, str] = {}

    def earlier(self, problem: Problem) -> str | None:
        """Return the id of the problem that this one repeats. If there is none, remember this one."""
        keys = [short_digest(key) for key in _keys(problem)]
        for key in keys:
            if key in self._first:
                return self._first[key]
        self._first |= dict.fromkeys(keys, problem.task_id)
        return None


def short_digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=12).digest()


def _keys(problem: Problem) -> Iterator[str]:
    """Yield texts that a duplicate shares: its prompt, and its code whatever its comments, layout and names."""
    yield " ".join(problem.prompt.split())
    with contextlib.suppress(*UNPARSABLE, IndexError):
        function = last_function(parse_quietly(problem.reference))
        if problem.cases is None and function:
            shape, size = body_shape(function)
            if size < _DISTINCTIVE_NODES:  # then the docstring must be the same too
                shape += " ".join(re.findall(r"\w+", problem.docstring.lower()))
            yield shape


def body_shape(function: Definition) -> tuple[str, int]:
    """Return a dump of the function's `plain_body`, and its number of nodes. This changes the tree."""
    body = plain_body(function)
    return ast.dump(body), sum(1 for _ in ast.walk(body))


def plain_body(function: Definition) -> ast.Module:
    """Return the body without docstrings and annotations, and with its variables named v0, v1 and so on."""
    body = ast.Module(_WithoutHints().visit(function).body, [])
    nodes = list(ast.walk(body))
    variables = {parameter.arg: f"v{number}" for number, parameter in enumerate(function.args.args)}
    variables[function.name] = "f"
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            variables.setdefault(node.id, f"v{len(variables)}")
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = variables.get(node.id, node.id)
    return body


class _WithoutHints(ast.NodeTransformer):
    def visit_FunctionDef(self, node: Definition) -> ast.AST:
        node.body = body_without_docstring(node)
        node.returns = None
        return self.generic_visit(node)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return ast.copy_location(ast.Assign([node.target], node.value), node)
