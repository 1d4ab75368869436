"""A long constant, cut to its first few entries."""

import ast

from codexlab.data_pipeline.factory.extract.in_file.source import INDENT, Lines, text_of

_MOST_ENTRIES = 5
_ENOUGH_CHARACTERS = 120  # after which no entry is added
_LONGEST_ENTRY = 160
_STRING_START = 80
_BRACKETS = {ast.List: "[]", ast.Tuple: "()", ast.Set: "{}", ast.Dict: "{}"}


def cut_value(lines: Lines, value: ast.expr, indent: str) -> str:
    """Return an expression that shows how the value begins, with `...` for the rest. It is valid Python."""
    match value:
        case ast.Dict(keys=keys, values=values):
            entries = []
            for key, item in zip(keys[:_MOST_ENTRIES], values, strict=False):
                if key is None:  # as in `**DEFAULTS`
                    entries.append(f"**{item.id}" if isinstance(item, ast.Name) else "**{...: ...}")
                else:
                    entries.append(f"{_entry(lines, key)}: {_entry(lines, item)}")
            return _table("{}", entries, len(keys), "...: ...,", indent)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return _sequence(lines, _BRACKETS[type(value)], items, indent)
        case ast.Subscript(value=ast.Name() | ast.Attribute() as generic, slice=ast.Tuple(elts=items)):
            return _callee(generic) + _sequence(lines, "[]", items, indent)
        case ast.Call(func=callee, args=[argument], keywords=[]):
            return f"{_callee(callee)}({cut_value(lines, argument, indent)})"
        case ast.Call(func=callee, args=arguments, keywords=keywords):
            everything: list[ast.expr | ast.keyword] = [*arguments, *keywords]
            entries = [_entry(lines, argument) for argument in everything[:_MOST_ENTRIES]]
            rest = "# ..." if keywords else "...,"  # nothing positional may follow a keyword
            return _callee(callee) + _table("()", entries, len(everything), rest, indent)
        case ast.Constant(value=constant):
            return _cut_string(constant)
    return "..."


def _cut_string(text: object) -> str:
    if not isinstance(text, str | bytes):
        return "..."
    return f"{text[:_STRING_START]!r} + ..." if len(text) > _STRING_START else repr(text)


def _sequence(lines: Lines, brackets: str, items: list[ast.expr], indent: str) -> str:
    entries = [_entry(lines, item) for item in items[:_MOST_ENTRIES]]
    return _table(brackets, entries, len(items), "...,", indent)


def _table(brackets: str, entries: list[str], count: int, rest: str, indent: str) -> str:
    """Write the first entries on a line each. `rest` stands for the others, of `count` in all."""
    rows: list[str] = []
    for entry in entries:
        if sum(map(len, rows)) < _ENOUGH_CHARACTERS:
            rows.append(entry + ",")
    if not rows:
        return brackets
    if len(rows) < count:
        rows.append(rest)
    return brackets[0] + "".join(f"\n{indent}{INDENT}{row}" for row in rows) + f"\n{indent}{brackets[1]}"


def _entry(lines: Lines, node: ast.expr | ast.keyword) -> str:
    """Return the entry as it is written or, if it is long, only its kind."""
    text = text_of(lines, node)
    if len(text) <= _LONGEST_ENTRY:
        return text
    match node:
        case ast.keyword(arg=name):
            return f"{name}=..." if name else "**{...: ...}"
        case ast.Call(func=callee):
            return f"{_callee(callee)}(...)"
        case ast.Constant(value=constant):
            return _cut_string(constant)
        case ast.Dict():
            return "{...: ...}"
        case ast.List() | ast.Tuple() | ast.Set():
            return "...".join(_BRACKETS[type(node)])
    return "..."


def _callee(node: ast.expr) -> str:
    """Return a dotted name as it is. In `"a long text".split`, the text is cut."""
    if isinstance(node, ast.Attribute):
        return f"{_callee(node.value)}.{node.attr}"
    if isinstance(node, ast.Constant):
        return f"({_cut_string(node.value)})"
    return node.id if isinstance(node, ast.Name) else "(...)"
