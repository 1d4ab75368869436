"""A draft's docstring: whether it says enough, and rewriting it."""

import ast
import dataclasses
import re
import textwrap

from codexlab.data_pipeline.factory.records import BY_AUTHOR, BY_EXAMPLES, Draft, Program
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.problem import escape_docstring
from codexlab.pysource.doctests import prose
from codexlab.pysource.functions import Definition, body_indent
from codexlab.pysource.syntax import is_special, working_nodes

_FEWEST_WORDS = 3
# A body may have this many statements and expressions, and so many more for each word of its docstring.
_FREE_NODES = 90
_NODES_A_WORD = 6
# A private function's docstring is a note for those who know its callers, so it counts for less.
_FREE_NODES_IF_PRIVATE = 30
_NODES_A_WORD_IF_PRIVATE = 4
_WORDS_AN_EXAMPLE = 5
_MOST_EXAMPLES_COUNTED = 4


def describes(docstring: str, name: str) -> bool:
    """Return whether the docstring says more than the function's name does."""
    words = re.findall(r"[^\W\d_]+", docstring.lower())
    new_words = set(words) - set(name.lower().split("_"))
    return len(words) >= _FEWEST_WORDS and len(new_words) >= _FEWEST_WORDS - 1


def require_enough_words(function: Definition) -> None:
    """A long body does things that a short docstring cannot have said."""
    docstring = ast.get_docstring(function) or ""
    examples = min(_MOST_EXAMPLES_COUNTED, docstring.count(">>>"))
    words = len(re.findall(r"\w+", prose(docstring))) + _WORDS_AN_EXAMPLE * examples
    nodes = 0
    for statement in function.body[1:]:
        nodes += sum(isinstance(node, ast.stmt | ast.expr) for node in working_nodes(statement))
    most_nodes = _FREE_NODES + _NODES_A_WORD * words
    if function.name.startswith("_") and not is_special(function.name):
        most_nodes = _FREE_NODES_IF_PRIVATE + _NODES_A_WORD_IF_PRIVATE * words
    if nodes > most_nodes:
        raise Unsuitable("thin_docstring", f"{words} words for {nodes} statements and expressions")


def with_authors_description(draft: Draft) -> Draft:
    """Return the draft with its docstring as the description or, if that says too little, marked to get examples."""
    # The function no longer lives in its package, so its examples cannot import it from there.
    own_import = rf"(?m)^[ \t]*>>> from [\w.]+ import {draft.entry_point}\n"
    program = dataclasses.replace(draft.program, docstring=re.sub(own_import, "", draft.program.docstring))
    function = program.function()
    docstring = ast.get_docstring(function) or ""
    if describes(docstring, function.name):
        return dataclasses.replace(draft, program=program, description=docstring, docstring_origin=BY_AUTHOR)
    return dataclasses.replace(draft, program=program, description="", docstring_origin=BY_EXAMPLES)


def with_models_description(draft: Draft, docstring: str, model: str) -> Draft:
    program = with_docstring(draft.program, docstring)
    description = ast.get_docstring(program.function()) or ""
    return dataclasses.replace(draft, program=program, description=description, docstring_origin=model)


def with_docstring(program: Program, docstring: str) -> Program:
    """Return the program with this text as its function's docstring."""
    can_be_raw = '"""' not in docstring and "\0" not in docstring
    if "\\" in docstring and can_be_raw:  # which reads better than doubled backslashes
        literal = f'r"""{docstring}\n"""\n'
    else:
        literal = f'"""{escape_docstring(docstring)}\n"""\n'
    literal = re.sub(r'^(r?""")(?=>>>)', r"\1\n", literal)  # an example starts on a line of its own
    return dataclasses.replace(program, docstring=textwrap.indent(literal, body_indent(program.body)))
