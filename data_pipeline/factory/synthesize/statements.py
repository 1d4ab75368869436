"""An exercise's statement: finding it in a model's list, telling it from others, and wording it as a docstring."""

import ast
import re

from codexlab.outputs.fingerprints import digest, unit_hash
from codexlab.problems.sample import Completion
from codexlab.pysource.doctests import prose
from codexlab.pysource.syntax import FUNCTIONS
from codexlab.verifier.replies.code_blocks import code_blocks, try_parse_statements

_OPENING = r"(?:Write|Create|Develop|Implement|Design|Define|Build|Construct) an? (?:Python |new )?function\b"
_STATEMENT = re.compile(rf"{_OPENING}(?:(?!{_OPENING}).)*")
_NAMING = re.compile(r"\A (?:called |named )?`[^`]*`|\A (?:called|named) \S+")
_TAKES_AND_RETURNS = re.compile(r"Write a function that takes (?:in )?(.+?),? and returns (.+)")
_AS_INPUT = re.compile(r" as (?:an |its )?(?:input|argument|parameter)s?\b")
_CHARACTERS = range(30, 600)
# Statements that differ only in these words ask for the same thing.
_FILLER = re.compile(
    "a|all|an|and|are|as|by|containing|each|element|from|function|given|in|input|integer|into|is|it|item|its|new|"
    "number|of|original|python|representing|resulting|return|take|that|the|their|them|those|to|value|where|which|with|"
    "write|you"
)


def statements_in(reply: Completion) -> list[str]:
    """Return the tasks that a reply lists, each as one line. A model that writes code has them in its docstrings."""
    listed = _STATEMENT.findall(reply.completion.replace("**", "") if _has_bold(reply) else reply.completion)
    if reply.finish_reason == "length":
        listed = listed[:-1]
    statements = [_plain(statement) for statement in listed] or _docstrings_in(reply.completion)
    return [statement for statement in statements if len(statement) in _CHARACTERS and statement.isprintable()]


def _has_bold(reply: Completion) -> bool:
    """Elsewhere, two stars are a power."""
    return bool(re.search(r"(?m)^[\d.)\s-]*\*\*", reply.completion))


def _plain(statement: str) -> str:
    """Give every statement the same opening, and take out a name for the function, which its signature may not have."""
    rest = _NAMING.sub("", re.sub(_OPENING, "", statement, count=1))
    rest = _AS_INPUT.sub("", " ".join(rest.split()))
    rest = re.sub(r'(?<=\.)"?(?: \d+\.)?\Z', "", rest)  # a closing quote, or the next item's number
    return f"Write a function {rest.removesuffix('.')}."


def _docstrings_in(reply: str) -> list[str]:
    docstrings = []
    for block in code_blocks(reply):
        functions = [node for node in try_parse_statements(block) if isinstance(node, FUNCTIONS)]
        docstrings += [" ".join(prose(ast.get_docstring(function) or "").split()) for function in functions]
    return docstrings


def statement_key(statement: str) -> str:
    """Return a digest of the statement's telling words. It is the same for each of `as_description`'s wordings.

    Their order counts, since "from Celsius to Fahrenheit" is not "from Fahrenheit to Celsius".
    """
    words = [word.removesuffix("s") if len(word) > 3 else word for word in re.findall(r"\w+", statement.lower())]
    return digest([word for word in dict.fromkeys(words) if not _FILLER.fullmatch(word)])[:10]


def as_description(statement: str) -> str:
    """Word the statement in one of the usual ways, so that a model that is trained on many does not rely on one."""
    parts = _TAKES_AND_RETURNS.fullmatch(statement)
    if not parts:
        return statement
    takes, returns = parts.groups()
    wordings = [
        statement,
        f"Given {takes}, return {returns}",
        f"Takes {takes} and returns {returns}",
        f"You are given {takes}. Return {returns}",
    ]
    return wordings[int(unit_hash(statement) * len(wordings))]
