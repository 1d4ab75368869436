"""A program that goes through its sets in another order.

The order of a set of texts changes with the hash seed. That of a set of numbers does not, and yet it is an accident of
how the set was built, which another right solution need not share.
"""

import ast

from codexlab.pysource.syntax import callee, last_function, parse_quietly

# These only read their arguments, so a list can stand for a set.
_READERS = {"list", "tuple", "iter", "enumerate", "zip", "map", "filter", "sorted", "min", "max", "deque", "Counter"}
_READERS |= {"join", "extend", "fromkeys", "chain", "combinations", "permutations", "product", "reduce", "islice"}
_HELPERS = """
def _backwards(items):
    return [*items][::-1] if items.__class__ in ({0}.__class__, frozenset) else items

def _pop_backwards(items):
    if items.__class__ is not {0}.__class__ or not items:
        return items.pop()
    last = [*items][-1]
    items.remove(last)
    return last
"""


def with_sets_reversed(program: str, only_last_function: bool = False) -> str | None:
    """Return the rewritten program, or None if it iterates over nothing or cannot be rewritten."""
    try:
        tree = parse_quietly(program)
        scope = last_function(tree) if only_last_function else tree
        if scope is None:
            return None
        reverser = _Reverser({node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)})
        for statement in scope.body:
            reverser.visit(statement)
        # The helpers go after any `from __future__` import, which must come first.
        futures = [statement for statement in scope.body if getattr(statement, "module", "") == "__future__"]
        rest = [statement for statement in scope.body if statement not in futures]
        docstring = [rest.pop(0)] if only_last_function and ast.get_docstring(scope) is not None else []
        scope.body = [*futures, *docstring, *ast.parse(_HELPERS).body, *rest]
        return ast.unparse(tree) + "\n" if reverser.has_changed else None
    except (SyntaxError, ValueError, RecursionError):
        return None


class _Reverser(ast.NodeTransformer):
    """Wraps whatever may be iterated over in a helper, which reverses it only if it turns out to be a set."""

    def __init__(self, own_functions: set[str]) -> None:
        self._readers = _READERS - own_functions
        self.has_changed = False

    def _through(self, helper: str, value: ast.expr) -> ast.expr:
        self.has_changed = True
        return ast.Call(ast.Name(helper, ast.Load()), [value], [])

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = self._through("_backwards", node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            node.value = self._through("_backwards", node.value)
        return node

    visit_YieldFrom = visit_Starred

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if all(isinstance(target, ast.Tuple | ast.List) for target in node.targets):
            node.value = self._through("_backwards", node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = callee(node)
        if isinstance(node.func, ast.Attribute) and name == "pop" and not (node.args or node.keywords):
            return self._through("_pop_backwards", node.func.value)
        # Given several sets, `min` and `max` choose one of them.
        if name in self._readers and not (name in ("min", "max") and len(node.args) > 1):
            for position, argument in enumerate(node.args):
                if not isinstance(argument, ast.Starred):
                    node.args[position] = self._through("_backwards", argument)
        return node
