"""Clocks, chance, files and the like. A function may name them, but no test may lead it to one.

This only steers the search for inputs. What it misses of the clock fails when the problem is verified on other dates.
"""

import ast
import builtins
import contextlib
import functools
import sys
import time
from collections.abc import Iterator
from typing import NoReturn

from .....pysource.side_effects import has_side_effects


class SideEffectError(BaseException):
    pass


class Guards(ast.NodeTransformer):
    """Replaces each use of the outside world by a call that raises. `reached` tells even if that is caught."""

    def __init__(self, tree: ast.Module) -> None:
        self.names: dict[str, object] = {}
        self.reached = ""
        self._origins: dict[str, str] = {}
        self._local = {getattr(each, "name", "") for each in tree.body}
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
                first = alias.name.partition(".")[0]
                parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                self._origins[alias.asname or first] = parent + (alias.name if alias.asname else first)

    @contextlib.contextmanager
    def no_clock(self) -> Iterator[None]:
        """The standard library may read the clock on a function's behalf, as `formatdate()` does."""
        clock = time.time

        def guard() -> float:
            is_logging = sys._getframe(1).f_globals.get("__name__") == "logging"  # which changes no answer
            return clock() if is_logging else self._reach("time.time")

        time.time = guard
        try:
            yield
        finally:
            time.time = clock

    def _reach(self, dotted: str) -> NoReturn:
        self.reached = dotted
        raise SideEffectError(dotted)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self._local
        bound = (each for each in ast.walk(node) if not isinstance(getattr(each, "ctx", None), ast.Load))
        self._local = outer | {
            getattr(each, "id", None) or getattr(each, "arg", "") for each in bound if type(each) is not ast.keyword
        }
        node.body = [self.visit(each) for each in node.body]
        self._local = outer
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """An annotation such as `Path` names a type, and reaches nothing."""
        node.target = self.visit(node.target)
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):  # such as a field that is called `input`
            return node
        root: ast.expr = node
        path: list[str] = []
        while isinstance(root, ast.Attribute):
            path.insert(0, root.attr)
            root = root.value
        if not isinstance(root, ast.Name):
            return self.generic_visit(node)
        is_global = root.id not in self._local and (root.id in self._origins or hasattr(builtins, root.id))
        dotted = ".".join([self._origins.get(root.id, root.id), *path])
        if not (is_global and has_side_effects(dotted)):
            return node
        name = f"_outside_{len(self.names)}"
        self.names[name] = functools.partial(self._reach, dotted)
        call = ast.copy_location(ast.Call(ast.Name(name, ast.Load()), [], []), node)
        is_read = isinstance(node.ctx, ast.Load)
        return ast.fix_missing_locations(
            call if is_read else ast.copy_location(ast.Attribute(call, "_", node.ctx), node)
        )

    visit_Attribute = visit_Name
