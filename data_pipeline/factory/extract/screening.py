"""Why a function cannot be a problem, as far as its own text tells."""

import ast
import re

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.classes import is_abstract
from codexlab.data_pipeline.factory.extract.docstrings import describes, require_enough_words
from codexlab.data_pipeline.factory.extract.triviality import why_trivial
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import body_without_docstring, is_special

# What these methods do is either their class's own affair or a matter of wording, so no test of them would be fair.
_UNFAIR = re.compile(r"__(init\w*|new|post_init|repr|hash|del|exit|enter|\w*state|reduce\w*|\w*attr\w*|getnew\w+)__")


def screen_function(function: Definition, name: str, config: MineConfig) -> None:
    """Raise Unsuitable if the function can be no problem of any kind. A method's `name` includes its class's."""
    if _UNFAIR.fullmatch(function.name):
        raise Unsuitable("special_method", function.name)

    docstring = ast.get_docstring(function) or ""
    is_described = describes(docstring, function.name)
    if not is_described:
        for part in name.split("."):
            if part.startswith("_") and not is_special(part):
                raise Unsuitable("private", part)
        if not config.describe_by_examples and not config.describe_with:
            raise Unsuitable("no_docstring", "it says no more than the name" if docstring else "it has none")

    if _is_placeholder(function):
        raise Unsuitable("constant_passes", "its body does nothing with its arguments")
    if not config.trivial and (why := why_trivial(function)):
        raise Unsuitable("trivial", why)
    if is_described:
        require_enough_words(function)


def require_callable(function: Definition) -> None:
    """Raise Unsuitable if the function cannot be tested by calling it with different arguments."""
    if not _contains(function.args, ast.arg):
        raise Unsuitable("too_few_calls", "it takes no arguments")
    is_method = any(parameter.arg in ("self", "cls") for parameter in function.args.args[:1])
    if is_method and function.name.startswith("__") and not is_special(function.name):
        raise Unsuitable("private", f"Python hides {function.name} from all code outside its class")


def require_standalone(function: Definition) -> ast.FunctionDef:
    """Return the function, or raise Unsuitable if a problem in HumanEval's format cannot end with it."""
    if isinstance(function, ast.AsyncFunctionDef):
        raise Unsuitable("async", "a standalone problem's tests cannot await it")
    return function


def is_trivial_getter(method: ast.FunctionDef, owner: ast.ClassDef, builders: list[str]) -> bool:
    """Return whether the method only returns an attribute, and none of the builder methods touches that attribute."""
    body = body_without_docstring(method)
    if len(body) > 1:
        return False
    getter = re.fullmatch(r"return (self\.\w+)", ast.unparse(body[0]))
    if not getter:
        return False
    attribute = getter[1]
    for member in owner.body:
        if getattr(member, "name", "") in builders and attribute in ast.unparse(member):
            return False
    return True


def _is_placeholder(function: Definition) -> bool:
    """Return whether the body reads no name, starts by raising, or is left to subclasses."""
    body = body_without_docstring(function)
    has_names = any(_contains(statement, ast.Name) for statement in body)
    return not has_names or isinstance(body[0], ast.Raise) or is_abstract(function)


def _contains(tree: ast.AST, node_type: type[ast.AST]) -> bool:
    return any(isinstance(node, node_type) for node in ast.walk(tree))
