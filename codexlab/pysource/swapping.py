"""Giving a loaded function other code. Its code is swapped, and not the function, which its decorators hold on to."""

import ast
import gc
import os
import types

from .functions import Definition
from .syntax import last_function


def compile_last_function(tree: ast.Module, file: str) -> types.CodeType:
    """Compile the function or the method that a program ends with, alone, as its tree now stands."""
    function = last_function(tree)
    assert function
    definition: Definition | ast.ClassDef = function
    last = tree.body[-1]
    if isinstance(last, ast.ClassDef):  # a method needs its class around it, so that private names and `super()` work
        definition = ast.ClassDef(last.name, [], [], [function], [])  # type: ignore[call-arg, unused-ignore]
        ast.copy_location(definition, last)
    imports = [statement for statement in tree.body if isinstance(statement, ast.Import | ast.ImportFrom)]
    code = compile(ast.Module([*imports, definition], []), file, "exec", dont_inherit=True)

    # A definition's code is among the constants of the module or the class that holds it.
    for name in dict.fromkeys([definition.name, function.name]):
        code = next(constant for constant in code.co_consts if getattr(constant, "co_name", "") == name)
    return code


def loaded_functions(path: str, name: str, line: int) -> list[types.FunctionType]:
    """Return the functions that the `def` on this line of a file has made, however well a decorator hides them."""
    real_path = os.path.realpath(path)
    functions = []
    for item in gc.get_objects():
        if type(item) is types.FunctionType:
            code = item.__code__
            if (code.co_firstlineno, code.co_qualname) == (line, name) and os.path.realpath(
                code.co_filename
            ) == real_path:
                functions.append(item)
    return functions
