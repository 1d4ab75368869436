"""What a project's own tests may pin and no prompt gives: a literal, an exception, or a call that they replace.

No example can be added to such a problem. So its docstring ends with a list of whatever its tests turn out to pin.
"""

import ast
import re

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.docstrings import with_docstring
from codexlab.data_pipeline.factory.records import Draft, Program
from codexlab.data_pipeline.factory.select import fairness
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import Definition
from codexlab.pysource.syntax import body_without_docstring, callee

Literal = ast.Constant | ast.JoinedStr
_MOST_LITERALS_TRIED = 30
_MOST_STATED = 10
_MOST_STATED_CHARACTERS = 600
_GUESSABLE_TEXT = re.compile(r"\s*|[rwa][bt]?|(?i:utf-?8)")


def errors_raised(function: Definition, docstring: str) -> tuple[list[str], list[tuple[int, str]]]:
    """Return the exceptions that the function raises and its docstring names, and each other with its line."""
    promised = []
    unpromised = []
    for node in ast.walk(function):
        if not isinstance(node, ast.Raise) or not node.exc:
            continue
        name = callee(node.exc) if isinstance(node.exc, ast.Call) else ast.unparse(node.exc).rpartition(".")[2]
        if isinstance(node.exc, ast.Name) and name.islower():  # `raise error` passes on one from elsewhere
            continue
        if _has_word(docstring, name):
            promised.append(name)
        else:
            unpromised.append((node.lineno, name))
    return promised, unpromised


def unstated_literals(function: Definition, draft: Draft) -> list[Literal]:
    """Return the body's texts and numbers that the prompt does not give. A project's tests may even pin a message."""
    facts = set().union(*fairness.unstated_facts(function, draft.program.signature + draft.description).values())
    literals: list[Literal] = []

    def visit(node: ast.AST) -> None:
        match node:
            case ast.Expr(value=ast.Constant()) | ast.arg():  # a docstring, or an annotation
                pass
            case ast.Constant(value=str(text)):
                if not _gives_text(draft, text):
                    literals.append(node)
            case ast.JoinedStr(values=parts):
                texts = [str(part.value) for part in parts if isinstance(part, ast.Constant)]
                if not all(_gives_text(draft, text) for text in texts):
                    literals.append(node)
            case ast.Constant(value=value):
                if isinstance(value, bytes) or (value in facts and not isinstance(value, bool)):
                    literals.append(node)
            case _:
                for child in ast.iter_child_nodes(node):
                    visit(child)

    for statement in body_without_docstring(function):
        visit(statement)
    if len(literals) > _MOST_LITERALS_TRIED:
        raise Unsuitable("unstated_details", f"its body has {len(literals)} texts and numbers that no prompt gives")
    return literals


def _gives_text(draft: Draft, text: str) -> bool:
    """A word that only happens to stand in the prompt's code does not say that the function needs it as a text."""
    is_quoted = any(f"{quote}{text}{quote}" in draft.program.prompt for quote in "'\"`")
    is_described = any(map(str.isalnum, text)) and _has_word(draft.description, text.strip())
    return is_quoted or is_described or bool(_GUESSABLE_TEXT.fullmatch(text))


def unstated_calls(function: Definition, docstring: str, patched_names: list[str]) -> list[str]:
    """Return the body's calls of what the tests have replaced. A solution that does the same in another way fails."""
    calls = []
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and callee(node) in patched_names and f"`{callee(node)}" not in docstring:
            calls.append(f"{ast.unparse(node.func)}(...)")
    return calls


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def with_pinned_stated(draft: Draft, pinned: list[str], config: MineConfig) -> Program:
    if not pinned:
        return draft.program
    listed = "\n".join(f"    {code}" for code in pinned)
    is_short = len(pinned) <= _MOST_STATED and len(listed) <= _MOST_STATED_CHARACTERS
    if not is_short or not config.max_added_examples:
        raise Unsuitable("unstated_details", ", ".join(code[:40] for code in pinned[:5]))
    program = with_docstring(draft.program, f"{draft.description.rstrip()}\n\nIts code includes:\n{listed}")
    if len(program.prompt) > config.max_prompt_characters:
        raise Unsuitable("too_long", f"its prompt has {len(program.prompt):,} characters")
    return program
