"""Compiles a problem's tests so that they count their asserts, and can go on after one fails.

A failure is caught only where it would have ended the tests, so the first one is where it always was.
"""

import ast
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...pysource.syntax import FUNCTIONS, blocks_of, callee, mentions, names_bound_by
from . import SOLUTION

TEST_FILE = "<test>"
TALLY = "@tally"  # not an identifier, so that no test uses it and no class mangles it
_COMPARES = re.compile(r"(?<!not)(?<!not_)equal|close|same|^assertion$|^eq$", re.IGNORECASE)
_MAY_END_EARLY = re.compile("raises|suppress", re.IGNORECASE)
Span = tuple[int, int, int, int]  # the first line and column, and the last


class Tests(NamedTuple):
    """A site is a counted statement of the tests themselves, and not of a helper. Its number is that of its span.

    Attributes:
        statements: Where each counted statement stands.
        suite: The test functions and classes that pytest must run.
        shared: The imports and classes that the sample gets too: the source of each, and the names that it binds.
        unconditional: The sites that any right answer reaches, and whether each is itself an assert.
        over_results: The sites in a loop whose length the sample's result decides.
        pinning: Those of them that compare each item with its own expected value, so that none may be left out.
    """

    code: types.CodeType
    statements: list[Span]
    suite: frozenset[str]
    shared: list[tuple[str, list[str]]]
    unconditional: dict[int, bool]
    over_results: set[int]
    pinning: set[int]


def compile_tests(source: str, entry_point: str) -> Tests:
    tree = ast.parse(source + "\n", TEST_FILE)
    tree.body = [statement for statement in tree.body if not _starts_the_tests(statement, entry_point)]
    instrumenter = _Instrumenter(entry_point, _suite(tree, source))
    tree.body = instrumenter.block(tree.body, _Context())
    return instrumenter.tests._replace(code=compile(tree, TEST_FILE, "exec", dont_inherit=True))


def _starts_the_tests(statement: ast.stmt, entry_point: str) -> bool:
    """The grader does that itself."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or callee(call) not in ("check", "main"):
        return False
    is_own_check = entry_point != "check" and ast.unparse(call) == f"check({entry_point})"
    return is_own_check or ast.unparse(call.func) in ("unittest.main", "pytest.main")


def _suite(tree: ast.Module, source: str) -> frozenset[str]:
    """What the tests use themselves is a helper, such as `test_case(given, wanted)`, or has been run."""
    has_check = any(isinstance(each, ast.FunctionDef) and each.name == "check" for each in tree.body)
    names = set()
    for each in tree.body:
        if isinstance(each, ast.ClassDef):
            if any(map(_is_test_function, each.body)) or any(ast.unparse(base) in names for base in each.bases):
                names.add(each.name)
        elif isinstance(each, FUNCTIONS) and _is_test_function(each):
            may_be_helper = has_check or each.args.args
            if not may_be_helper or len(re.findall(rf"\b{each.name}\b", source)) == 1:
                names.add(each.name)
    return frozenset(names)


def _is_test_function(statement: ast.stmt) -> bool:
    return isinstance(statement, FUNCTIONS) and statement.name.startswith("test")


def compared(statement: ast.stmt, entry_point: str) -> tuple[ast.expr, ast.expr] | None:
    """What came and what was expected, if the statement sets two values side by side."""
    test = statement.test if isinstance(statement, ast.Assert) else getattr(statement, "value", None)
    tested = ("candidate", entry_point)
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.Is):
        sides = [test.left, *test.comparators]
    elif isinstance(test, ast.Call) and callee(test) not in tested and _COMPARES.search(callee(test)):
        sides = test.args[:2]
    else:
        return None
    if len(sides) < 2 or any(isinstance(each, ast.Starred) for each in sides):
        return None
    first, second = sides
    is_reversed = not mentions(first, tested) and mentions(second, tested)
    return (second, first) if is_reversed else (first, second)


class _Context(NamedTuple):
    """What is known of a block from the statements around it."""

    depth: int = 0
    is_outermost: bool = True  # nothing in the tests could catch an exception from here
    has_sites: bool = True
    is_unconditional: bool = True
    is_in_loop: bool = False
    is_over_result: bool = False


class _Instrumenter:
    def __init__(self, entry_point: str, suite: frozenset[str]) -> None:
        self._entry_point = entry_point
        self._place: dict[str, Any] = {}
        self._results = {"candidate", entry_point}  # the names of the function, and of whatever came from it
        self.tests = Tests(compile("", TEST_FILE, "exec"), [], suite, [], {}, set(), set())

    def block(self, statements: list[ast.stmt], context: _Context) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            self._follow_results(statement)
            if isinstance(statement, ast.Assert) or _is_call(statement):
                result += self._counted(statement, context)
                continue
            sharing = self._sharing(statement) if context.depth == 0 else []
            inner = self._inside(statement, context)
            for owner, field in blocks_of(statement):
                setattr(owner, field, self.block(getattr(owner, field), inner))
            is_last_loop = isinstance(statement, ast.For) and statement is statements[-1]
            if is_last_loop and context.is_outermost and not (context.is_in_loop or inner.is_over_result):
                self._make_skippable(statement)
            result += [statement, *sharing]
        return result

    def _follow_results(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.FunctionDef) and statement.name == "check":
            self._results.update(parameter.arg for parameter in statement.args.args)
        # A table of cases is long, and holds no result.
        is_computed = isinstance(statement, ast.Assign) and not isinstance(statement.value, ast.List)
        if is_computed and mentions(statement, self._results):
            self._results.update(names_bound_by(statement))

    def _inside(self, statement: ast.stmt, outer: _Context) -> _Context:
        inner = outer._replace(depth=outer.depth + 1, is_outermost=False)
        if isinstance(statement, ast.ClassDef):
            return inner._replace(has_sites=statement.name in self.tests.suite)
        if isinstance(statement, FUNCTIONS):
            is_check = outer.depth == 0 and statement.name == "check"
            is_in_suite = statement.name in self.tests.suite or (outer.depth == 1 and _is_test_function(statement))
            return inner._replace(is_outermost=is_check, has_sites=outer.has_sites and (is_check or is_in_suite))
        if isinstance(statement, ast.For | ast.If):
            inner = inner._replace(is_outermost=outer.is_outermost)
        if isinstance(statement, ast.For | ast.While):
            runs_over = statement.iter if isinstance(statement, ast.For) else statement.test
            jumps = any(
                isinstance(node, ast.Continue | ast.Break) for part in statement.body for node in ast.walk(part)
            )
            return inner._replace(
                is_unconditional=outer.is_unconditional and not jumps,
                is_in_loop=True,
                is_over_result=outer.is_over_result or mentions(runs_over, self._results),
            )
        if isinstance(statement, ast.With) and not _MAY_END_EARLY.search(" ".join(map(ast.unparse, statement.items))):
            return inner
        return inner._replace(is_unconditional=False)

    def _make_skippable(self, loop: Any) -> None:
        self._place = {"lineno": loop.lineno, "col_offset": loop.col_offset}
        loop.body.insert(0, ast.If(self._call("skips_round"), [ast.Continue(**self._place)], [], **self._place))

    def _sharing(self, statement: ast.stmt) -> list[ast.stmt]:
        """human-eval runs sample and tests as one module, where the tests' imports and classes replace the sample's."""
        if isinstance(statement, ast.ClassDef):
            holds_asserts = any(isinstance(node, ast.Assert) for node in ast.walk(statement))
            is_shared = statement.name not in self.tests.suite and not holds_asserts
        else:
            # Nothing may stand between two imports from __future__.
            is_special = getattr(statement, "module", "") in ("__future__", SOLUTION)
            is_shared = isinstance(statement, ast.Import | ast.ImportFrom) and not is_special
        if not is_shared:
            return []
        self.tests.shared.append((ast.unparse(statement), list(names_bound_by(statement))))
        self._place = {"lineno": statement.lineno, "col_offset": 0}
        return [self._tell("share", ast.Constant(len(self.tests.shared) - 1, **self._place))]

    def _counted(self, statement: ast.stmt, context: _Context) -> list[ast.stmt]:
        line = statement.lineno
        is_test = _is_test(statement)
        sides = None if isinstance(statement, ast.Assign) else compared(statement, self._entry_point)
        site = len(self.tests.statements) if context.has_sites else None
        end = (statement.end_lineno or line, statement.end_col_offset or 0)
        self.tests.statements.append((line, statement.col_offset, *end))
        if site is not None and context.is_unconditional:
            self.tests.unconditional[site] = is_test
        if site is not None and context.is_over_result:
            self.tests.over_results.add(site)
            if sides and not any(isinstance(side, ast.Constant) for side in sides):
                self.tests.pinning.add(site)

        self._place = {"lineno": line, "col_offset": statement.col_offset}
        if sides:
            self._note(statement, sides)
        where = [ast.Constant(number, **self._place) for number in (line, site)]
        begin = self._tell("begin_test" if is_test else "begin", *where)
        body = [begin, statement, *([self._tell("pass_test")] if is_test else [])]
        if not context.is_outermost:
            return body
        handler = [self._tell("fail"), *self._unbind(statement)]
        catch = ast.ExceptHandler(self._of_tally("Failure"), None, handler, **self._place)
        return [ast.Try(body, [catch], [], [], **self._place)]

    def _note(self, statement: Any, sides: tuple[ast.expr, ast.expr]) -> None:
        noted = {id(side): self._call(name, side) for name, side in zip(("got", "expected"), sides, strict=True)}
        test: Any = statement.test if isinstance(statement, ast.Assert) else statement.value
        if isinstance(test, ast.Compare):
            test.left = noted[id(test.left)]
            test.comparators = [noted[id(test.comparators[0])]]
        else:
            test.args[:2] = [noted[id(each)] for each in test.args[:2]]

    def _unbind(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        """Or a later assert would judge the result of an earlier call."""
        for node in (node for target in getattr(statement, "targets", ()) for node in ast.walk(target)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield ast.Assign([node], ast.Constant(None, **self._place), **self._place)
                yield ast.Delete([ast.Name(node.id, ast.Del(), **self._place)], **self._place)

    def _tell(self, name: str, *arguments: ast.expr) -> ast.stmt:
        return ast.Expr(self._call(name, *arguments), **self._place)

    def _call(self, name: str, *arguments: ast.expr) -> ast.expr:
        return ast.Call(self._of_tally(name), list(arguments), [], **self._place)

    def _of_tally(self, name: str) -> ast.expr:
        return ast.Attribute(ast.Name(TALLY, ast.Load(), **self._place), name, ast.Load(), **self._place)


def _is_call(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call)


def _is_test(statement: Any) -> bool:
    """An assert, or a library's, such as numpy.testing.assert_allclose."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return isinstance(statement.value.func, ast.Attribute) and callee(statement.value).startswith("assert")
    if not isinstance(statement, ast.Assert):
        return False
    # One such as `assert True` would give every sample some credit.
    return any(isinstance(node, ast.Name) for node in ast.walk(statement.test))
