"""Why a function cannot be a problem, as far as its own text tells."""

import ast
import re

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.classes import is_abstract, is_special
from codexlab.data_pipeline.factory.extract.docstrings import describes, require_enough_words
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import Definition

# What these do is either their class's own affair or a matter of wording.
_UNFAIR = re.compile(r"__(init\w*|new|post_init|repr|hash|del|exit|enter|\w*state|reduce\w*|\w*attr\w*|getnew\w+)__")


def screened(function: Definition, name: str, config: MineConfig) -> ast.FunctionDef:
    docstring = ast.get_docstring(function)
    for part in name.split("."):
        if part.startswith("_") and (not is_special(part) or _UNFAIR.fullmatch(part)):
            raise Unsuitable("private", part)
    if isinstance(function, ast.AsyncFunctionDef):
        raise Unsuitable("unusual_layout", "it is async")
    is_described = describes(docstring or "", function.name)
    if not (is_described or config.describe_by_examples or config.describe_with):
        raise Unsuitable("no_docstring", "it says no more than the name" if docstring else "it has none")
    body = _statements(function)
    has_names = any(isinstance(node, ast.Name) for each in body for node in ast.walk(each))
    if not has_names or isinstance(body[0], ast.Raise) or is_abstract(function):
        raise Unsuitable("constant_passes", "its body does nothing with its arguments")
    if not any(isinstance(node, ast.arg) for node in ast.walk(function.args)):
        raise Unsuitable("too_few_calls", "it takes no arguments")
    if is_described:
        require_enough_words(function)
    return function


def is_idle_getter(method: ast.FunctionDef, owner: ast.ClassDef, builders: list[str]) -> bool:
    """Whether it only returns an attribute, and one that no builder changes."""
    first, *rest = _statements(method)
    found = None if rest else re.fullmatch(r"return (self\.\w+)", ast.unparse(first))
    changing = (ast.unparse(each) for each in owner.body if getattr(each, "name", "") in builders)
    return found is not None and not any(found[1] in text for text in changing)


def _statements(function: ast.FunctionDef) -> list[ast.stmt]:
    return function.body[ast.get_docstring(function) is not None :]
