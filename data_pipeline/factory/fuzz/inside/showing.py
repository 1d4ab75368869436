"""Writing a case as an example for the docstring: a doctest that passes with the module's globals alone.

A case's own text will not do. It says `datetime.date(...)` where the module may have imported only `date`, and its
result is a literal, where the interpreter prints `PosixPath('a')`. So the case is typed in again under the module's
names, and the example is what the interpreter then prints.
"""

import ast
import contextlib
import dataclasses
import io
import sys
import types
from collections.abc import Iterator
from typing import Any

from .....pysource.doctests import examples_in
from .....pysource.literals import NotSerializable, literal
from .....pysource.names import imported_names, local_names
from .....pysource.syntax import callee, names_bound_by
from ...records import Case
from .guards import SideEffectError, TooSlow, cpu_limit
from .subject import FILE, Subject
from .trials import SECONDS_A_TRIAL

_LONGEST_EXAMPLE = 240  # in characters, without its imports


class _CannotShow(Exception):
    pass


def with_examples(cases: list[Case], subject: Subject, docstring: str) -> list[Case]:
    """Return the cases, each with its `example` if it can be shown at the end of this docstring."""
    rebound = _names_bound_in(docstring)
    return [_with_example(case, subject, rebound) for case in cases]


def _with_example(case: Case, subject: Subject, rebound: dict[str, str]) -> Case:
    if case.raises or case.is_shown or len(case.doctest) > _LONGEST_EXAMPLE:
        return case
    session = _Session(subject, _Spelling(subject, case, rebound))
    with contextlib.suppress(Exception, TooSlow, SystemExit, SideEffectError), cpu_limit(SECONDS_A_TRIAL):
        for statement in case.setup:
            session.prepare(statement)
        if case.result == "None" and not case.after:  # the interpreter prints nothing for None
            session.show(f"{case.call} is None", "True")
        else:
            session.show(case.call, case.result)
        for expression, value in case.after:
            if value == "None":
                session.show(f"{expression} is None", "True")
            else:
                session.show(expression, value)
        return dataclasses.replace(case, example=session.text(), members=case.members | session.members)
    return case


def _names_bound_in(docstring: str) -> dict[str, str]:
    """Return the names that the author's examples bind, each with what it is imported from, if it is."""
    meanings: dict[str, str] = {}
    for example in examples_in(docstring):
        with contextlib.suppress(SyntaxError, ValueError):
            tree = ast.parse(example.source)
            for statement in tree.body:
                meanings |= dict.fromkeys(names_bound_by(statement), "")
            meanings |= imported_names(tree)
    return meanings


class _Spelling(ast.NodeTransformer):
    """Rewrites a case's standard names as the module has them, and notes the imports of those that it lacks."""

    def __init__(self, subject: Subject, case: Case, rebound: dict[str, str]) -> None:
        self.imports: list[str] = []
        self._scope = subject.scope
        self._globals = subject.namespace
        self._rebound = rebound
        setup = ast.parse("\n".join(case.setup))
        self._variables = local_names(setup) | imported_names(setup).keys()

    def of(self, source: str) -> str:
        return ast.unparse(self.visit(ast.parse(source)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        module = self._meaning(node.value)
        if not isinstance(module, types.ModuleType):
            return self.generic_visit(node)
        name = module.__name__
        if alias := self._global_name(module, name):
            return ast.Attribute(ast.Name(alias), node.attr)
        member = getattr(module, node.attr)
        if alias := self._global_name(member, f"{name}.{node.attr}"):
            return ast.Name(alias)
        # An import must not hide one of the module's names, since the next example may need that name.
        if self._globals.get(name, module) is module:
            self._add_import(f"import {name}")
            return ast.Attribute(ast.Name(name), node.attr)
        return self._imported_from(name, node.attr, member)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        value = self._meaning(node)
        if value is None:
            return node
        if self._globals.get(node.id) is not value:  # such as `Decimal`
            return self._imported_from(value.__module__, node.id, value)
        if self._rebound.get(node.id) == "":
            raise _CannotShow
        return node

    def _meaning(self, node: ast.expr) -> Any:
        """Return the value of a global name, or None for any other node."""
        if isinstance(node, ast.Name) and node.id not in self._variables:
            return self._scope.get(node.id)
        return None

    def _global_name(self, value: object, dotted_name: str) -> str:
        """Return the module's name for the value, if the author's examples leave that name as it is."""
        for name, candidate in self._globals.items():
            is_free = name not in self._variables and self._rebound.get(name, dotted_name) == dotted_name
            if candidate is value and is_free and not name.startswith("__"):
                return name
        return ""

    def _imported_from(self, module: str, name: str, value: object) -> ast.Name:
        if self._globals.get(name, value) is not value or name in self._variables:
            raise _CannotShow
        self._add_import(f"from {module} import {name}")
        return ast.Name(name)

    def _add_import(self, line: str) -> None:
        if line not in self.imports:
            self.imports.append(line)


class _Session:
    """Statements that are typed at the interpreter's prompt, with what it prints.

    Attributes:
        members: The program's methods that printing has run, such as `Box.__repr__`. The prompt must keep them.
    """

    def __init__(self, subject: Subject, spelling: _Spelling) -> None:
        self.members: set[str] = set()
        self._spelling = spelling
        self._module_name = str(subject.namespace["__name__"])
        self._variables = dict(subject.namespace)
        self._lines: list[str] = []

    def prepare(self, statement: str) -> None:
        source = self._spelling.of(statement)
        value, printed = self._run(source)
        # What a step of the setup returns is beside the point.
        self._note(source if value is None else f"_ = {source}", printed)

    def show(self, expression: str, expected: str) -> None:
        """Show the expression's value, which the test writes as `expected`."""
        source = self._spelling.of(expression)
        value, printed = self._run(source)
        if value is None:
            self._note(source, printed)
        elif display := self._display(value, expected):
            self._note(source, f"{printed}{display}\n")
        else:
            expected = self._spelling.of(expected)
            if (value == self._run(expected)[0]) is not True:
                raise _CannotShow
            self._note(f"{source} == {expected}", f"{printed}True\n")

    def text(self) -> str:
        typed = "".join(self._lines)
        if len(typed) > _LONGEST_EXAMPLE:
            raise _CannotShow
        return "".join(f">>> {line}\n" for line in self._spelling.imports) + typed

    def _run(self, source: str) -> tuple[object, str]:
        """Return the statement's value, if it is an expression, and what it prints."""
        exec("\n".join(self._spelling.imports), self._variables)
        mode = "eval" if isinstance(ast.parse(source).body[0], ast.Expr) else "exec"
        with contextlib.redirect_stdout(io.StringIO()) as output:
            value = eval(compile(source, "<example>", mode), self._variables)
        return value, output.getvalue()

    def _display(self, value: object, expected: str) -> str:
        """Return the value as the interpreter prints it, or "" if it might print something else in another run."""
        if any(map(_has_no_fixed_order, ast.walk(ast.parse(expected)))):
            return ""
        with self._noting_members():
            display = repr(value)
        # A prompt is run under any module name.
        if f"'{self._module_name}." in display and display != expected:
            return ""
        try:
            literal(display)  # which refuses an address, and a path of this machine
        except NotSerializable:
            return ""
        return display

    def _note(self, source: str, output: str) -> None:
        if output and not output.endswith("\n"):
            raise _CannotShow
        self._lines.append(f">>> {source}\n")
        for line in output.split("\n")[:-1]:
            if not line.isprintable() or line.lstrip().startswith((">>>", "...", "Traceback")):
                raise _CannotShow
            self._lines.append(f"{line}\n" if line.strip() else "<BLANKLINE>\n")

    @contextlib.contextmanager
    def _noting_members(self) -> Iterator[None]:
        def on_event(frame: types.FrameType, event: str, argument: object) -> None:
            if event == "call" and frame.f_code.co_filename == FILE:
                self.members.add(frame.f_code.co_qualname)

        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(None)


def _has_no_fixed_order(node: ast.AST) -> bool:
    """Return whether this part of a literal is a set of several items."""
    match node:
        case ast.Set(elts=[_, _, *_]):
            return True
        case ast.Call(args=[ast.List(elts=[_, _, *_])]):
            return callee(node) == "frozenset"
    return False
