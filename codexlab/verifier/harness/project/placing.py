"""Puts a sample's function in the place of the original, before the project is imported.

The prompt is only an outline of the file, so it never runs. The file itself does, with the sample's function in it, and
with whatever else the sample has added to the prompt, such as an import or a helper.
"""

import ast
import copy
import re

from ....environments.inside.project import enter_project
from ....pysource.functions import Definition, definitions_named
from ....pysource.syntax import blocks_of, names_bound_by
from .. import SOLUTION, Placement, originals
from .naming import quote_postponed_annotations, rename_clashes


def enter_with_sample(placement: Placement, prompt: str, code: str) -> None:
    """Move into the project, whose modules from now on have the function of the program `code`."""
    project = placement["project"]
    compile(code + "\n", f"<{SOLUTION}>", "exec", dont_inherit=True)  # so that a syntax error names the sample's line

    sources: dict[str, str | ast.Module] = dict(placement["other_files"])
    for path, text in placement["own_files"].items():
        sources[path] = with_sample(ast.parse(text), project["name"], code, prompt)
    originals.import_from(sources)
    enter_project(project["source"], project["own_path"], project["installed"])


def parse_outline(prompt: str) -> ast.Module:
    try:
        return ast.parse(prompt)
    except IndentationError:  # it ends with the bare signature, as where a model is asked without the docstring
        margin = re.findall(r"(?m)^([ \t]*)(?:async +)?def ", prompt)[-1]
        return ast.parse(f"{prompt}{margin} pass\n")


def with_sample(module: ast.Module, name: str, code: str, prompt: str) -> ast.Module:
    """Return the module with the sample's function `name` in place of its own. The module's decorators stay."""
    sample = ast.parse(code + "\n")
    outline = parse_outline(prompt)
    # These are told apart first, since renaming may change a statement of the prompt's too.
    shown_dumps = set(map(ast.dump, _outer_statements(outline, name)))
    shown = {statement for statement in _outer_statements(sample, name) if ast.dump(statement) in shown_dumps}
    rename_clashes(sample, module, prompt, outline)
    quote_postponed_annotations(sample, module, outline)

    functions = definitions_named(sample, name)
    if not functions:
        raise NameError(f"name '{name}' is not defined")
    function = functions[-1]

    for original in definitions_named(module, name):
        replacement = copy.copy(function)
        replacement.decorator_list = original.decorator_list
        block = _block_holding(module, original)
        if "." in name:  # a method may come with other new methods
            _add_new_statements(block, original, _block_holding(sample, function), function, shown)
        top = _top_statement(module, original)
        _add_new_statements(module.body, top, sample.body, _top_statement(sample, function), shown)
        position = block.index(original)
        block[position] = replacement
    return module


def _outer_statements(module: ast.Module, name: str) -> list[ast.stmt]:
    """Return the module's statements, and those of the function's class."""
    functions = definitions_named(module, name)
    return [*module.body, *(_block_holding(module, functions[-1]) if functions and "." in name else [])]


def _add_new_statements(
    block: list[ast.stmt], anchor: ast.stmt, offered: list[ast.stmt], own_anchor: ast.stmt, shown: set[ast.stmt]
) -> None:
    """Insert the sample's own statements around `anchor`, as they stand around `own_anchor` among `offered`."""
    taken_names: set[str] = set()
    for statement in block:
        taken_names.update(names_bound_by(statement))

    def is_new(statement: ast.stmt) -> bool:
        if statement in shown:
            return False
        if isinstance(statement, ast.Import | ast.ImportFrom):
            return getattr(statement, "module", "") != "__future__"
        # A chat reply may repeat a helper from its outline, which must not replace the real one.
        return taken_names.isdisjoint(names_bound_by(statement))

    split = offered.index(own_anchor)
    position = block.index(anchor)
    block[position : position + 1] = [*filter(is_new, offered[:split]), anchor, *filter(is_new, offered[split + 1 :])]


def _top_statement(module: ast.Module, function: Definition) -> ast.stmt:
    """Return the module's statement that is the function, or that holds it."""
    return next(top for top in module.body if top is function or _find_block(top, function))


def _block_holding(module: ast.Module, function: Definition) -> list[ast.stmt]:
    return _find_block(_top_statement(module, function), function) or module.body


def _find_block(statement: ast.stmt, function: Definition) -> list[ast.stmt]:
    """Return the list of statements under `statement` that has the function, or an empty list."""
    for owner, field in blocks_of(statement):
        block: list[ast.stmt] = getattr(owner, field)
        if function in block:
            return block
        for inner in block:
            if found := _find_block(inner, function):
                return found
    return []
