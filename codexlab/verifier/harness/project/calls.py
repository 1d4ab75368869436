"""The tests' process, for a problem that runs inside its project and whose tests are calls.

Only the sample's process imports the project. So each statement of `check` is cut in two:

    cart = Cart()                       the sample's process runs it
    assert cart.total(2) == 2.5         the sample's process evaluates the left side, and sends its value as text;
    assert same(cart.items, [3])        this process reads the right side, and compares
    assert raises(ValueError, lambda: cart.total(-1))

The sample is never told an expected value.
"""

import ast
import json
import types
from typing import Any

from .. import FunctionRequest
from ..boundary.guard import Guard
from ..boundary.peer import COMMAND
from ..solutions import NeverCalled
from .values import read_value, same

_SAMPLE = "@sample"  # the global name of the `InItsProject`, which no test can spell


def send_calls_to_sample(tests: ast.Module) -> None:
    """Rewrite `check` so that it asks the sample's process for all that needs the project."""
    for statement in tests.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "check":
            statement.body = [_rewritten(inner) for inner in statement.body]


def _rewritten(statement: ast.stmt) -> ast.stmt:
    rewritten: ast.stmt
    match statement:
        case ast.Assert(test=ast.Call(func=ast.Name(id="raises"), args=[error, ast.Lambda(body=call)])):
            rewritten = ast.Assert(_call_of("raises", error, call))
        case ast.Assert(
            test=ast.Call(func=ast.Name(id="same"), args=[got, expected])
            | ast.Compare(left=got, ops=[ast.Eq() | ast.Is()], comparators=[expected])
        ):
            sides: list[ast.expr] = [_call_of("evaluate", got), _call_of("read", expected)]
            rewritten = ast.Assert(ast.Call(_attribute("same"), sides, []))
        case _ if any(isinstance(node, ast.Assert) for node in ast.walk(statement)):
            # The sample's process could pass such a test by ignoring it.
            raise SyntaxError(f"line {statement.lineno}: a test in a project must compare a call with a literal value")
        case _:
            rewritten = ast.Expr(_call_of("run", statement))
    return ast.fix_missing_locations(ast.copy_location(rewritten, statement))


def _call_of(method: str, *nodes: ast.AST) -> ast.expr:
    """Return a call of a method of the `InItsProject`, with the text of each node."""
    return ast.Call(_attribute(method), [ast.Constant(ast.unparse(node)) for node in nodes], [])


def _attribute(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(_SAMPLE, ast.Load()), name, ast.Load())


class InItsProject:
    """A `Solution` that runs in the job's guest process, inside its project."""

    last_call = None
    read = staticmethod(read_value)
    same = staticmethod(same)

    def __init__(self, request: FunctionRequest, guard: Guard) -> None:
        self._request = request
        self._guard = guard
        self._has_evaluated = False

    @property
    def requests(self) -> int:
        return self._guard.requests

    def load(self, tests_name: str) -> types.ModuleType:
        request = self._request
        for_sample = {key: request[key] for key in ("placement", "prompt", "code", "seed")}
        self._guard.ask(COMMAND, "load_in_project", json.dumps(for_sample))
        tests = types.ModuleType(tests_name)
        vars(tests).update({_SAMPLE: self, request["entry_point"]: None})
        return tests

    def share(self, source: str, names: list[str], tests: dict[str, Any]) -> None:
        pass

    def require_a_call(self) -> None:
        if not self._has_evaluated:
            raise NeverCalled("the problem's test never calls the function")

    def run(self, statement: str) -> None:
        self._guard.ask(COMMAND, "run_in_project", statement)

    def evaluate(self, expression: str) -> Any:
        self._has_evaluated = True
        text = self._guard.ask(COMMAND, "evaluate_in_project", expression)
        if type(text) is not str:
            raise TypeError("the result is not a value")
        return read_value(text)

    def raises(self, class_name: str, expression: str) -> bool:
        """Return whether the expression raises an exception of this name. Any other exception is raised here."""
        self._has_evaluated = True
        try:
            self.run(expression)
        except Exception as error:
            if class_name.rpartition(".")[2] in [cls.__name__ for cls in type(error).__mro__]:
                return True
            raise
        return False
