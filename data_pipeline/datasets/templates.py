"""Functions that are written from one template: their bodies have the same shape, apart from names and constants."""

import ast
import collections
import contextlib

from codexlab.data_pipeline.datasets.duplicates import UNPARSABLE, short_digest
from codexlab.pysource.syntax import body_without_docstring, last_function, parse_quietly

MOST_OF_A_TEMPLATE = 3  # in one project


class Templates:
    """Counts each project's functions by their shape. It holds a digest and a name for each shape, and no code."""

    def __init__(self, most: int = MOST_OF_A_TEMPLATE) -> None:
        self._most = most
        self._counts: collections.Counter[bytes] = collections.Counter()
        self._first: dict[bytes, str] = {}

    def surplus(self, project: str, task_id: str, program: str) -> str | None:
        """Count the program's last function. If its template has had its share, return the detail of its drop."""
        shape = _shape(program)
        if not shape:
            return None
        key = short_digest(f"{project} {shape}")
        self._counts[key] += 1
        first = self._first.setdefault(key, task_id)
        return f"its body has the shape of {first}" if self._counts[key] > self._most else None


def _shape(program: str) -> str:
    """Return the kinds of the body's nodes, each with its number of children. Which operator a node has counts too."""
    with contextlib.suppress(*UNPARSABLE):
        if function := last_function(parse_quietly(program)):
            body = ast.Module(body_without_docstring(function), [])
            return " ".join(_label(node) for node in ast.walk(_WithPlainConstants().visit(body)))
    return ""


def _label(node: ast.AST) -> str:
    return f"{type(node).__name__}{sum(1 for _ in ast.iter_child_nodes(node))}"


class _WithPlainConstants(ast.NodeTransformer):
    """Makes one node of a name, of a signed number and of a list of those, since a template varies them."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(None)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_signed_number = isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant)
        return node.operand if is_signed_number else self.generic_visit(node)

    def visit_List(self, node: ast.List | ast.Tuple | ast.Set) -> ast.AST:
        is_table = all(isinstance(item, ast.Constant) for item in node.elts)
        return ast.Constant(None) if is_table else self.generic_visit(node)

    visit_Tuple = visit_Set = visit_List
