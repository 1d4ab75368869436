"""Stopping a call that runs too long, or that reaches a clock, a random generator, a file or the like.

A function may name such things, but no test may lead it to one. These guards only steer the search for inputs, and are
no security measure. A use of the clock that they miss is caught when the problem is verified on other dates.
"""

import ast
import builtins
import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import NoReturn

from .....pysource.functions import Definition
from .....pysource.names import imported_names, local_names
from .....pysource.side_effects import has_side_effects


# Neither error is an `Exception`, which the code under test might catch.
class TooSlow(BaseException):
    pass


class SideEffectError(BaseException):
    pass


@contextlib.contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Raise TooSlow in the block after so much CPU time. The alarm repeats, since a bare `except` swallows it."""
    _handle_alarms(os.getpid())
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@functools.cache
def _handle_alarms(process: int) -> None:
    """Setting a handler takes as long as a short call does, so each process does it once."""

    def interrupt(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGPROF, interrupt)


class Guards(ast.NodeTransformer):
    """Rewrites a program so that each use of a name with side effects is a call that raises SideEffectError.

    A name that starts with one of `allowed` is left alone.

    Attributes:
        functions: What the rewritten program calls. They must be among its globals.
        reached: The last such name that was used. It is set even if the program catches the error.
    """

    def __init__(self, tree: ast.Module, allowed: tuple[str, ...] = ()) -> None:
        self._allowed = allowed
        self.functions: dict[str, object] = {}
        self.reached = ""
        self._imports = imported_names(tree)
        # The names that the program binds itself, at the place that is being visited.
        self._own_names: set[str] = set()
        for statement in tree.body:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._own_names.add(statement.name)

    @contextlib.contextmanager
    def no_clock(self) -> Iterator[None]:
        """Guard `time.time` too: the standard library may read it on a function's behalf, as `formatdate()` does."""
        real_time = time.time

        def guarded_time() -> float:
            caller = sys._getframe(1).f_globals.get("__name__")
            if caller != "logging":  # a log record's time changes no answer
                self._refuse("time.time")
            return real_time()

        time.time = guarded_time
        try:
            yield
        finally:
            time.time = real_time

    def _refuse(self, dotted_name: str) -> NoReturn:
        self.reached = dotted_name
        raise SideEffectError(dotted_name)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

    def visit_FunctionDef(self, node: Definition) -> ast.AST:
        outer_names = self._own_names
        self._own_names = outer_names | local_names(node)
        node.body = [self.visit(statement) for statement in node.body]
        self._own_names = outer_names
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """Skip the annotation: there a name such as `Path` is only a type."""
        node.target = self.visit(node.target)
        if node.value:
            node.value = self.visit(node.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):  # such as a field that is called `input`
            return node
        return self._guard(node, node.id, attributes=[])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root: ast.expr = node
        attributes: list[str] = []
        while isinstance(root, ast.Attribute):
            attributes.insert(0, root.attr)
            root = root.value
        if not isinstance(root, ast.Name):
            return self.generic_visit(node)
        return self._guard(node, root.id, attributes)

    def _guard(self, node: ast.Name | ast.Attribute, root: str, attributes: list[str]) -> ast.AST:
        """Return a call that raises if `root.attributes` has side effects, or else the node as it is."""
        is_external = root not in self._own_names and (root in self._imports or hasattr(builtins, root))
        dotted_name = ".".join([self._imports.get(root, root), *attributes])
        if not is_external or not has_side_effects(dotted_name) or dotted_name.startswith(self._allowed):
            return node

        guard_name = f"_outside_{len(self.functions)}"
        self.functions[guard_name] = functools.partial(self._refuse, dotted_name)
        replacement: ast.expr = ast.copy_location(ast.Call(ast.Name(guard_name, ast.Load()), [], []), node)
        if not isinstance(node.ctx, ast.Load):  # a call cannot be assigned to, but an attribute of its result can
            replacement = ast.copy_location(ast.Attribute(replacement, "_", node.ctx), node)
        return ast.fix_missing_locations(replacement)
