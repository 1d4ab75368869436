"""Compiles a problem's tests so that they count their asserts, and can continue after one fails.

In `check`, the statement `assert candidate(1) == 2` becomes, with `tally` a `Tally`:

    try:
        tally.begin_test(line, site)
        assert tally.got(candidate(1)) == tally.expected(2)
        tally.pass_test()
    except tally.Failure:
        tally.fail()

A failure is caught only where it would have ended the tests, so the first failure is where it always was.
"""

import ast
import re
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from ...pysource.syntax import FUNCTIONS, blocks_of, callee, mentions, names_bound_by
from . import SOLUTION

TEST_FILE = "<test>"
TALLY = "@tally"  # the tally's global name; not an identifier, so that no test uses it and no class mangles it
# The names of functions that compare their first two arguments, such as assertEqual and allclose.
_COMPARING_FUNCTION = re.compile(r"(?<!not)(?<!not_)equal|close|same|^assertion$|^eq$", re.IGNORECASE)
_MAY_END_BLOCK_EARLY = re.compile("raises|suppress", re.IGNORECASE)  # context managers that swallow an exception
Span = tuple[int, int, int, int]  # the first line and column, and the last


class Tests(NamedTuple):
    """A problem's compiled tests, and what is known of them before they run.

    Asserts and calls are the counted statements. A site is a counted statement of the tests themselves, and not of a
    helper function. A site's number is its position in `statements`. The fields are plain values, for `marshal`.

    Attributes:
        statements: Where each counted statement stands.
        suite: The test functions and classes that pytest must run.
        shared: The imports and classes that the sample gets too: the source of each, and the names that it binds.
        unconditional: The sites that any right answer reaches, and whether each is itself an assert.
        over_results: The sites in a loop whose length the sample's result decides.
        itemwise: The sites in such a loop that compare each item with its own expected value, so that no item may be
            left out.
    """

    code: types.CodeType
    statements: list[Span]
    suite: frozenset[str]
    shared: list[tuple[str, list[str]]]
    unconditional: dict[int, bool]
    over_results: set[int]
    itemwise: set[int]


class Comparison(NamedTuple):
    got: ast.expr
    expected: ast.expr


def compile_tests(source: str, entry_point: str, rewrite: Callable[[ast.Module], None] | None = None) -> Tests:
    """`rewrite` changes the tests' tree before it is instrumented."""
    tree = ast.parse(source + "\n", TEST_FILE)
    if rewrite:
        rewrite(tree)
    tree.body = [statement for statement in tree.body if not _starts_the_tests(statement, entry_point)]
    instrumenter = _Instrumenter(entry_point, _find_suite(tree, source))
    tree.body = instrumenter.rewrite_block(tree.body, _Context())
    return instrumenter.tests._replace(code=compile(tree, TEST_FILE, "exec", dont_inherit=True))


def _starts_the_tests(statement: ast.stmt, entry_point: str) -> bool:
    """Return whether the statement is a call such as `check(f)` or `unittest.main()`. The harness does that itself."""
    if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return False
    call = statement.value
    if callee(call) not in ("check", "main"):
        return False
    checks_entry_point = entry_point != "check" and ast.unparse(call) == f"check({entry_point})"
    return checks_entry_point or ast.unparse(call.func) in ("unittest.main", "pytest.main")


def _find_suite(tree: ast.Module, source: str) -> frozenset[str]:
    """Return the names of the test functions and classes that pytest must run."""
    has_check = any(isinstance(statement, ast.FunctionDef) and statement.name == "check" for statement in tree.body)
    names = set()
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef):
            has_tests = any(map(_is_test_function, statement.body))
            if has_tests or any(ast.unparse(base) in names for base in statement.bases):
                names.add(statement.name)
        elif isinstance(statement, FUNCTIONS) and _is_test_function(statement):
            # A function that the tests call themselves is a helper, such as `test_case(got, wanted)`, or has been run.
            may_be_helper = has_check or statement.args.args
            if not may_be_helper or len(re.findall(rf"\b{statement.name}\b", source)) == 1:
                names.add(statement.name)
    return frozenset(names)


def _is_test_function(statement: ast.stmt) -> bool:
    return isinstance(statement, FUNCTIONS) and statement.name.startswith("test")


def find_comparison(statement: ast.stmt, entry_point: str) -> Comparison | None:
    """Return the two sides of a statement such as `assert a == b` or `self.assertEqual(a, b)`."""
    test = _tested_expression(statement)
    function_names = ("candidate", entry_point)
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.Is):
        sides = [test.left, *test.comparators]
    elif isinstance(test, ast.Call) and callee(test) not in function_names and _COMPARING_FUNCTION.search(callee(test)):
        sides = test.args[:2]
    else:
        return None
    if len(sides) < 2 or any(isinstance(side, ast.Starred) for side in sides):
        return None
    first, second = sides
    if not mentions(first, function_names) and mentions(second, function_names):
        return Comparison(got=second, expected=first)
    return Comparison(got=first, expected=second)


def _tested_expression(statement: ast.stmt) -> Any:
    if isinstance(statement, ast.Assert):
        return statement.test
    return getattr(statement, "value", None)


class _Context(NamedTuple):
    """What is known of a block from the statements around it."""

    depth: int = 0
    is_outermost: bool = True  # nothing in the tests could catch an exception from here
    has_sites: bool = True  # the block is no part of a helper
    is_unconditional: bool = True  # any right answer reaches the block
    is_in_loop: bool = False
    is_over_result: bool = False  # the block is in a loop whose length the sample's result decides


class _Instrumenter:
    """Rewrites the tests' syntax tree, and fills in `tests` as it goes."""

    def __init__(self, entry_point: str, suite: frozenset[str]) -> None:
        self._entry_point = entry_point
        self._position: dict[str, Any] = {}  # the line and column that new nodes get
        self._result_names = {"candidate", entry_point}  # the names of the function, and of whatever came from it
        self.tests = Tests(
            code=compile("", TEST_FILE, "exec"),
            statements=[],
            suite=suite,
            shared=[],
            unconditional={},
            over_results=set(),
            itemwise=set(),
        )

    def rewrite_block(self, statements: list[ast.stmt], context: _Context) -> list[ast.stmt]:
        rewritten: list[ast.stmt] = []
        for statement in statements:
            self._track_result_names(statement)
            if isinstance(statement, ast.Assert) or _is_call(statement):
                rewritten += self._rewrite_counted(statement, context)
                continue
            rewritten.append(statement)
            if context.depth == 0 and self._is_shared(statement):
                rewritten.append(self._share(statement))  # now, while the statement's blocks are as they were written

            inner = self._context_inside(statement, context)
            for owner, field in blocks_of(statement):
                setattr(owner, field, self.rewrite_block(getattr(owner, field), inner))
            is_last_loop = isinstance(statement, ast.For) and statement is statements[-1]
            if is_last_loop and context.is_outermost and not (context.is_in_loop or inner.is_over_result):
                self._make_skippable(statement)
        return rewritten

    def _track_result_names(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.FunctionDef) and statement.name == "check":
            self._result_names.update(parameter.arg for parameter in statement.args.args)
        # A table of cases is long, and holds no result.
        is_computed = isinstance(statement, ast.Assign) and not isinstance(statement.value, ast.List)
        if is_computed and mentions(statement, self._result_names):
            self._result_names.update(names_bound_by(statement))

    def _context_inside(self, statement: ast.stmt, outer: _Context) -> _Context:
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
            header = statement.iter if isinstance(statement, ast.For) else statement.test
            has_jump = _has_break_or_continue(statement.body)
            return inner._replace(
                is_unconditional=outer.is_unconditional and not has_jump,
                is_in_loop=True,
                is_over_result=outer.is_over_result or mentions(header, self._result_names),
            )
        if isinstance(statement, ast.With):
            managers = " ".join(map(ast.unparse, statement.items))
            if not _MAY_END_BLOCK_EARLY.search(managers):
                return inner
        return inner._replace(is_unconditional=False)

    def _make_skippable(self, loop: Any) -> None:
        """Start the loop's body with `if tally.skips_round(): continue`, for a slow reference's brief run."""
        self._position = {"lineno": loop.lineno, "col_offset": loop.col_offset}
        skip = ast.If(self._tally_call("skips_round"), [ast.Continue(**self._position)], [], **self._position)
        loop.body.insert(0, skip)

    def _is_shared(self, statement: ast.stmt) -> bool:
        """Return whether the sample gets this top-level statement too.

        human-eval runs a sample and its tests as one module, where the tests' imports and classes replace the sample's.
        """
        if isinstance(statement, ast.ClassDef):
            holds_asserts = any(isinstance(node, ast.Assert) for node in ast.walk(statement))
            return statement.name not in self.tests.suite and not holds_asserts
        if isinstance(statement, ast.ImportFrom):
            # Nothing may stand between two imports from __future__.
            return statement.module not in ("__future__", SOLUTION)
        return isinstance(statement, ast.Import)

    def _share(self, statement: ast.stmt) -> ast.stmt:
        """Record a statement's source, and return the call that gives it to the sample."""
        number = len(self.tests.shared)
        self.tests.shared.append((ast.unparse(statement), list(names_bound_by(statement))))
        self._position = {"lineno": statement.lineno, "col_offset": 0}
        return self._tally_statement("share", self._constant(number))

    def _rewrite_counted(self, statement: ast.stmt, context: _Context) -> list[ast.stmt]:
        """Surround an assert or a call with calls to the tally."""
        is_test = _is_test(statement)
        comparison = None
        if not isinstance(statement, ast.Assign):
            comparison = find_comparison(statement, self._entry_point)
        site = self._record_site(statement, context, is_test, comparison)

        self._position = {"lineno": statement.lineno, "col_offset": statement.col_offset}
        if comparison:
            self._capture_sides(statement, comparison)
        line_and_site = self._constant(statement.lineno), self._constant(site)
        if is_test:
            body = [self._tally_statement("begin_test", *line_and_site), statement, self._tally_statement("pass_test")]
        else:
            body = [self._tally_statement("begin", *line_and_site), statement]
        if not context.is_outermost:
            return body
        on_failure = [self._tally_statement("fail"), *self._unbind_targets(statement)]
        handler = ast.ExceptHandler(self._tally_attribute("Failure"), None, on_failure, **self._position)
        return [ast.Try(body, [handler], [], [], **self._position)]

    def _record_site(
        self, statement: ast.stmt, context: _Context, is_test: bool, comparison: Comparison | None
    ) -> int | None:
        """Add a counted statement to `tests`. Return its site's number, or None if the statement is a helper's."""
        site = len(self.tests.statements)
        last_line = statement.end_lineno or statement.lineno
        self.tests.statements.append((statement.lineno, statement.col_offset, last_line, statement.end_col_offset or 0))
        if not context.has_sites:
            return None
        if context.is_unconditional:
            self.tests.unconditional[site] = is_test
        if context.is_over_result:
            self.tests.over_results.add(site)
            if comparison and not any(isinstance(side, ast.Constant) for side in comparison):
                self.tests.itemwise.add(site)
        return site

    def _capture_sides(self, statement: ast.stmt, comparison: Comparison) -> None:
        """Pass each side through the tally, so that a failure can show both values."""
        wrapped = {
            comparison.got: self._tally_call("got", comparison.got),
            comparison.expected: self._tally_call("expected", comparison.expected),
        }
        test = _tested_expression(statement)
        if isinstance(test, ast.Compare):
            test.left = wrapped[test.left]
            test.comparators = [wrapped[test.comparators[0]]]
        else:
            test.args[:2] = [wrapped[argument] for argument in test.args[:2]]

    def _unbind_targets(self, statement: ast.stmt) -> list[ast.stmt]:
        """Return statements that delete a failed assignment's names, or a later assert would judge an older result."""
        statements: list[ast.stmt] = []
        for target in getattr(statement, "targets", ()):
            for node in ast.walk(target):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    # The name is assigned first, since it may never have been bound.
                    statements.append(ast.Assign([node], self._constant(None), **self._position))
                    statements.append(ast.Delete([ast.Name(node.id, ast.Del(), **self._position)], **self._position))
        return statements

    def _constant(self, value: int | None) -> ast.expr:
        return ast.Constant(value, **self._position)

    def _tally_statement(self, method: str, *arguments: ast.expr) -> ast.stmt:
        return ast.Expr(self._tally_call(method, *arguments), **self._position)

    def _tally_call(self, method: str, *arguments: ast.expr) -> ast.expr:
        return ast.Call(self._tally_attribute(method), list(arguments), [], **self._position)

    def _tally_attribute(self, name: str) -> ast.expr:
        return ast.Attribute(ast.Name(TALLY, ast.Load(), **self._position), name, ast.Load(), **self._position)


def _has_break_or_continue(statements: list[ast.stmt]) -> bool:
    for statement in statements:
        if any(isinstance(node, ast.Continue | ast.Break) for node in ast.walk(statement)):
            return True
    return False


def _is_call(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call)


def _is_test(statement: Any) -> bool:
    """Return whether the statement is an assert, or a library's, such as numpy.testing.assert_allclose."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return isinstance(statement.value.func, ast.Attribute) and callee(statement.value).startswith("assert")
    if not isinstance(statement, ast.Assert):
        return False
    # An assert with no variable, such as `assert True`, would give every sample some credit.
    return any(isinstance(node, ast.Name) for node in ast.walk(statement.test))
