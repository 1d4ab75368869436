"""Compiles a problem's tests so that they count their asserts, and can go on after one fails.

A failure is caught only where it would have ended the tests, so the first one is where it always was.
"""

import ast
import functools
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

TEST_FILE = "<test>"
TALLY = "@tally"  # not an identifier, so that no test uses it and no class mangles it
_COMPARES = re.compile(r"(?<!not)(?<!not_)equal|close|same|^assertion$|^eq$", re.IGNORECASE)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
Span = tuple[int, int, int, int]  # the first line and column, and the last


class Tests(NamedTuple):
    code: types.CodeType
    statements: list[Span]
    suite: frozenset[str]  # the test functions and classes that pytest must run
    private: frozenset[str]  # the globals that may hold answers
    constructed: frozenset[str]  # the names that are called, and are not the tests' own functions


@functools.lru_cache(maxsize=1)
def compiled_tests(source: str, entry_point: str) -> Tests:
    tree = ast.parse(source + "\n", TEST_FILE)
    tree.body = [each for each in tree.body if not _starts_the_tests(each, entry_point)]
    suite = _suite(tree, source)
    private = frozenset(_assigned(tree.body)) | suite
    called = frozenset(re.findall(r"(?<![\w.])(\w+)\(", source)) - frozenset(re.findall(r"def (\w+)\(", source))
    instrumenter = _Instrumenter(entry_point)
    tree.body = instrumenter.block(tree.body, is_outermost=True)
    return Tests(compile(tree, TEST_FILE, "exec", dont_inherit=True), instrumenter.spans, suite, private, called)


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
        elif isinstance(each, _FUNCTIONS) and _is_test_function(each):
            may_be_helper = has_check or each.args.args
            if not may_be_helper or len(re.findall(rf"\b{each.name}\b", source)) == 1:
                names.add(each.name)
    return frozenset(names)


def _is_test_function(statement: ast.stmt) -> bool:
    return isinstance(statement, _FUNCTIONS) and statement.name.startswith("test")


def _assigned(statements: list[ast.stmt]) -> Iterator[str]:
    """Variables and functions; not imports or classes."""
    for each in statements:
        if isinstance(each, _FUNCTIONS):
            yield each.name
        elif not isinstance(each, ast.ClassDef):
            for target in filter(None, [*getattr(each, "targets", ()), getattr(each, "target", None)]):
                yield from (node.id for node in ast.walk(target) if isinstance(node, ast.Name))
            for owner, field in _blocks(each):
                yield from _assigned(getattr(owner, field))


def _blocks(statement: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield from ((owner, field) for field in ("body", "orelse", "finalbody") if getattr(owner, field, None))


def callee(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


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
    is_reversed = not _mentions(first, tested) and _mentions(second, tested)
    return (second, first) if is_reversed else (first, second)


def _mentions(expression: ast.expr, names: tuple[str, ...]) -> bool:
    return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(expression))


class _Instrumenter:
    def __init__(self, entry_point: str) -> None:
        self._entry_point = entry_point
        self._place: dict[str, Any] = {}
        self.spans: list[Span] = []

    def block(self, statements: list[ast.stmt], is_outermost: bool, depth: int = 0) -> list[ast.stmt]:
        """`is_outermost` says that nothing in the tests could catch an exception from here."""
        result: list[ast.stmt] = []
        for each in statements:
            if isinstance(each, ast.Assert) or _is_call(each):
                result += self._counted(each, is_outermost)
                continue
            is_check = depth == 0 and isinstance(each, ast.FunctionDef) and each.name == "check"
            stays_outermost = is_outermost and (is_check or isinstance(each, ast.For | ast.If))
            for owner, field in _blocks(each):
                setattr(owner, field, self.block(getattr(owner, field), stays_outermost, depth + 1))
            result.append(each)
            if depth == 0 and _binds_shared_name(each):
                self._place = {"lineno": each.lineno, "col_offset": 0}
                result.append(self._tell("share"))
        return result

    def _counted(self, statement: ast.stmt, is_outermost: bool) -> list[ast.stmt]:
        line = statement.lineno
        self.spans.append((line, statement.col_offset, statement.end_lineno or line, statement.end_col_offset or 0))
        self._place = {"lineno": line, "col_offset": statement.col_offset}
        is_test = _is_test(statement)
        if not isinstance(statement, ast.Assign) and (sides := compared(statement, self._entry_point)):
            self._note(statement, sides)
        begin = self._tell("begin_test" if is_test else "begin", ast.Constant(line, **self._place))
        body = [begin, statement, *([self._tell("pass_test")] if is_test else [])]
        if not is_outermost:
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


def _binds_shared_name(statement: ast.stmt) -> bool:
    is_future = getattr(statement, "module", "") == "__future__"  # nothing may stand between two of these
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef) and not is_future


def _is_call(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call)


def _is_test(statement: Any) -> bool:
    """An assert, or a library's, such as numpy.testing.assert_allclose."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return isinstance(statement.value.func, ast.Attribute) and callee(statement.value).startswith("assert")
    return isinstance(statement, ast.Assert)
