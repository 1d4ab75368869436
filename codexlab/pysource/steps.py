"""Step mutants: copies of a function that leave out a whole step, as a plausible wrong solution would.

A step is a branch, a loop, a filter, one side of `and` or `or`, a call that transforms a value, a statement that
updates one, or a parameter's effect. Logging, messages, assertions and caches are no steps: no test may depend on them.
"""

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from .functions import Definition
from .mutants import Mutant
from .step_kinds import (
    aliases_of_conversions,
    error_raised_by,
    is_conversion,
    is_incidental,
    is_precaution,
    is_shortcut,
    names_in,
    transformed_values,
)
from .syntax import body_without_docstring, callee, working_nodes

_LONGEST_QUOTE = 50
_OPTIONS_THAT_MATTER = ("key", "reverse", "flags", "maxsplit", "start")
_UNTOUCHED_FIELDS = ("annotation", "returns", "pattern", "decorator_list", "type", "format_spec")
_ABOUT_DUPLICATES = re.compile(r"(?i)distinct|uniq|duplicat|dedup")
_TYPE_ONLY_CALLS = ("isinstance", "issubclass", "cast")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepMutant(Mutant):
    """A mutant that leaves out one step.

    Attributes:
        step: The code that is left out, or whose effect is.
        raises: If all that the step does is to raise an exception, that exception's name, or "Exception" if unknown.
        may_be_equivalent: Such a step often changes no answer, as a fast path or a defensive copy does not.
    """

    step: ast.AST
    raises: str = ""
    may_be_equivalent: bool = False

    @property
    def outcome(self) -> bool | None:
        """What a condition always is in this mutant, or None if the mutant fixes no condition."""
        fixed = self.replacement.values[-1] if isinstance(self.replacement, ast.BoolOp) else self.replacement
        return fixed.value if isinstance(fixed, ast.Constant) and isinstance(fixed.value, bool) else None


def step_mutants(function: Definition) -> list[StepMutant]:
    """Return the mutants that good tests must fail: those that leave out a step, and most likely change an answer."""
    return [mutant for mutant in all_step_mutants(function) if not mutant.may_be_equivalent]


def all_step_mutants(function: Definition) -> list[StepMutant]:
    """Return a mutant for each of the function's steps. A generator or a coroutine stays one under each."""
    if not body_without_docstring(function):
        return []
    finder = _StepFinder(function)
    first = len(function.body) - len(body_without_docstring(function))
    mutants = list(finder.of_parameters(_Place(function, "body", first)))
    for index in range(first, len(function.body)):
        mutants += finder.under(_Place(function, "body", index))
    return mutants


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a node is in the tree. `raises` and `may_be_equivalent` hold for every step at or below this place."""

    parent: ast.AST
    field: str
    index: int | None = None
    raises: str = ""
    may_be_equivalent: bool = False

    @property
    def node(self) -> Any:
        node = getattr(self.parent, self.field)
        return node if self.index is None else node[self.index]

    def child(self, field: str, index: int | None = None) -> "_Place":
        return dataclasses.replace(self, parent=self.node, field=field, index=index)

    def doubted(self, condition: object = True) -> "_Place":
        return dataclasses.replace(self, may_be_equivalent=self.may_be_equivalent or bool(condition))

    def raising(self, error: str) -> "_Place":
        return dataclasses.replace(self, raises=self.raises or error)


class _StepFinder:
    def __init__(self, function: Definition) -> None:
        self._function = function
        self._first_line = body_without_docstring(function)[0].lineno
        # A set may only speed up a search, unless the docstring says what it is for.
        self._drops_duplicates = bool(_ABOUT_DUPLICATES.search(f"{function.name} {ast.get_docstring(function)}"))
        self._conversion_aliases = aliases_of_conversions(function)
        self._first_bound: dict[str, int] = {}  # by variable, the line
        for node in ast.walk(function):
            if isinstance(node, ast.arg):
                self._first_bound[node.arg] = 0
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._first_bound[node.id] = min(node.lineno, self._first_bound.get(node.id, node.lineno))

    def of_parameters(self, first_statement: _Place) -> Iterator[StepMutant]:
        """Yield, for each optional parameter that the function uses, a mutant in which it always has its default."""
        arguments = self._function.args
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = [*zip(reversed(positional), reversed(arguments.defaults), strict=False)]
        keyword_only = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        defaults += [(parameter, default) for parameter, default in keyword_only if default]
        if arguments.vararg:
            defaults.append((arguments.vararg, ast.Tuple([], ast.Load())))
        if arguments.kwarg:
            defaults.append((arguments.kwarg, ast.Dict([], [])))

        for parameter, default in defaults:
            uses = self._uses_of(parameter.arg)
            if not uses or re.search("^_|cache|memo|verbose|debug", parameter.arg):
                continue
            place = first_statement.doubted(parameter is arguments.kwarg)
            if all(uses):
                place = place.raising(uses[0])
            reset = ast.Assign([ast.Name(parameter.arg, ast.Store())], default)
            replacement = ast.If(ast.Constant(True), [reset, place.node], [])
            mutant = self._mutant(place, replacement, parameter, "")
            yield dataclasses.replace(mutant, description=f"ignores its parameter `{parameter.arg}`")

    def _uses_of(self, name: str) -> list[str]:
        """Return, for each statement that works with the variable, the exception that it only raises, or ""."""
        uses = []
        for statement in body_without_docstring(self._function):
            is_used = any(isinstance(node, ast.Name) and node.id == name for node in working_nodes(statement))
            if is_used and not is_incidental(statement):
                uses.append(error_raised_by([statement]))
        return uses

    def under(self, place: _Place) -> Iterator[StepMutant]:
        """Yield the mutants of one node and of all nodes below it."""
        node = place.node
        if not isinstance(node, ast.AST) or isinstance(node, ast.Raise | ast.arguments) or is_incidental(node):
            return
        if isinstance(node, ast.stmt):
            place = place.raising(error_raised_by([node]))
            yield from self._of_statement(place)
        else:
            yield from self._of_expression(place)

        for field, children in ast.iter_fields(node):
            if field in _UNTOUCHED_FIELDS:
                continue
            for index in range(len(children)) if isinstance(children, list) else [None]:
                yield from self.under(self._in_context(place.child(field, index)))

    def _in_context(self, place: _Place) -> _Place:
        """Note what a node's parent says of the steps in it, such as that they only decide whether to raise."""
        match place.parent:
            case ast.If() as statement if place.field == "test":
                return place.raising(error_raised_by(statement.body)).doubted(is_shortcut(statement))
            case ast.Call() as call if callee(call) == "int" and isinstance(place.node, ast.Call):
                return place.doubted(callee(place.node) in ("floor", "trunc"))  # `int` itself rounds so
            case ast.Try() if place.field == "finalbody":
                return place.doubted()
            case ast.Call() as call if callee(call) in _TYPE_ONLY_CALLS:
                return place.doubted(call.args and place.node is not call.args[-1 if callee(call) == "cast" else 0])
        return place

    def _of_statement(self, place: _Place) -> Iterator[StepMutant]:
        statement = place.node
        match statement:
            case ast.If():
                yield from self._of_if(place)
            case ast.For() | ast.AsyncFor() | ast.While():
                yield from self._of_loop(place)
            case ast.Try():
                yield from self._of_handlers(place)
            case ast.Match():
                for index, case in enumerate(statement.cases):
                    guard = place.child("cases", index).child("guard").raising(error_raised_by(case.body))
                    what = f"leaves out `case {_quote(case.pattern)}`"
                    yield self._mutant(guard, ast.Constant(False), case.pattern, what)
            case ast.Break() | ast.Continue():
                if len(getattr(place.parent, place.field)) > 1:  # often it only saves time
                    yield self._without(place.doubted(), f"leaves out `{_quote(statement)}`")
            case _ if self._is_update(statement):
                value = getattr(statement, "value", None)
                is_copy = isinstance(statement, ast.Assign | ast.AnnAssign) and value and is_conversion(value)
                frees_memory = isinstance(statement, ast.Delete) and isinstance(statement.targets[0], ast.Name)
                yield self._without(place.doubted(is_copy or frees_memory), f"leaves out `{_quote(statement)}`")

    def _is_update(self, statement: ast.stmt) -> bool:
        """Return whether the statement changes something that is there without it."""
        match statement:
            case ast.Expr() | ast.AugAssign() | ast.Delete():
                return True
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target, value=ast.expr()):
                variables = [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
                return all(self._first_bound.get(variable, 0) < statement.lineno for variable in variables)
        return False

    def _of_if(self, place: _Place) -> Iterator[StepMutant]:
        statement: ast.If = place.node
        test = statement.test
        if isinstance(test, ast.Constant):
            return
        # A condition on nothing but globals, such as Python's version, is the same for every input.
        condition = place.child("test").doubted(not names_in(test) & self._first_bound.keys())
        error = error_raised_by(statement.body)
        other_error = error_raised_by(statement.orelse)

        never = condition.raising(error).doubted(is_shortcut(statement))
        yield self._mutant(never, _fixed(test, False), test, f"leaves out the branch `if {_quote(test)}`")
        if not error:
            always = condition.raising(other_error).doubted(not statement.orelse and is_precaution(statement))
            yield self._mutant(always, _fixed(test, True), test, f"leaves out the check `if {_quote(test)}`")

        is_elif = len(statement.orelse) == 1 and isinstance(statement.orelse[0], ast.If)
        if not is_elif and not all(map(is_incidental, statement.orelse)):
            without_else = ast.If(test, statement.body, [_unreachable(statement.orelse)])
            place = place.raising(other_error).doubted(condition.may_be_equivalent)
            yield self._mutant(place, without_else, test, f"leaves out the `else` of `if {_quote(test)}`")

    def _of_loop(self, place: _Place) -> Iterator[StepMutant]:
        loop = place.node
        header = loop.test if isinstance(loop, ast.While) else loop.iter
        skipped = ast.If(ast.Constant(False), [loop], loop.orelse)
        yield self._mutant(place, skipped, header, "leaves out the loop")
        if not isinstance(loop.body[-1], ast.Return | ast.Break | ast.Raise):
            last = place.child("body", len(loop.body) - 1)
            then_break = ast.If(ast.Constant(True), [last.node, ast.Break()], [])
            yield self._mutant(last, then_break, header, "stops after one pass of the loop")

    def _of_handlers(self, place: _Place) -> Iterator[StepMutant]:
        for index, handler in enumerate(place.node.handlers):
            caught = _quote(handler.type) if handler.type else ""
            last = handler.body[-1]
            if re.search("Import|ModuleNotFound", caught) or (isinstance(last, ast.Raise) and not last.exc):
                continue
            handler_place = place.child("handlers", index).raising(error_raised_by(handler.body))
            reraising = ast.ExceptHandler(handler.type, handler.name, [ast.Raise(), *handler.body])
            yield self._mutant(handler_place, reraising, handler, f"leaves out `{f'except {caught}'.strip()}`")

    def _of_expression(self, place: _Place) -> Iterator[StepMutant]:
        node = place.node
        match node:
            case ast.IfExp(test=test, body=body, orelse=orelse):
                # Where one side only converts the other, converting always or never may well give the same.
                has_plain_side = isinstance(body, ast.Name) or isinstance(orelse, ast.Name)
                converts = has_plain_side and (is_conversion(body) or is_conversion(orelse))
                what = f"`... if {_quote(test)} else ...`"
                condition = place.child("test").doubted(converts)
                always = condition.doubted(is_precaution(node))
                yield self._mutant(condition, _fixed(test, False), test, f"leaves out the first side of {what}")
                yield self._mutant(always, _fixed(test, True), test, f"leaves out the second side of {what}")
            case ast.comprehension(ifs=filters):
                for index, test in enumerate(filters):
                    what = f"leaves out the filter `if {_quote(test)}`"
                    yield self._mutant(place.child("ifs", index), _fixed(test, True), test, what)
            case ast.SetComp(elt=item, generators=generators):
                as_list = ast.ListComp(item, generators)
                what = "keeps the duplicates that a set would drop"
                yield self._mutant(place.doubted(not self._drops_duplicates), as_list, node, what)
            case ast.BoolOp():
                yield from self._of_sides(place)
            case ast.Subscript(value=whole, slice=ast.Slice() as part, ctx=ast.Load()):
                what = f"leaves out the slice `[{_quote(part)}]`"
                yield self._mutant(place.doubted(is_conversion(node)), whole, node, what)
            case ast.Call() if not isinstance(place.parent, ast.Await):
                yield from self._of_call(place, node)
            case ast.Await(value=ast.Call() as call):
                yield from self._of_call(place, call)

    def _of_sides(self, place: _Place) -> Iterator[StepMutant]:
        operation: ast.BoolOp = place.node
        word = "and" if isinstance(operation.op, ast.And) else "or"
        for side in operation.values:
            others = [value for value in operation.values if value is not side]
            rest = ast.BoolOp(operation.op, others) if len(others) > 1 else others[0]
            what = f"leaves out `{_quote(side)}`, one side of an `{word}`,"
            yield self._mutant(place.doubted(is_precaution(operation, side)), rest, side, what)

    def _of_call(self, place: _Place, call: ast.Call) -> Iterator[StepMutant]:
        name = f".{callee(call)}()" if isinstance(call.func, ast.Attribute) else f"{callee(call)}()"
        if not isinstance(place.parent, ast.Expr | ast.withitem):  # or else its result is not what it is for
            only_converts = is_conversion(call) and not (self._drops_duplicates and callee(call) == "set")
            only_converts |= callee(call) in self._conversion_aliases
            for value in transformed_values(call, self._first_bound.keys()):
                yield self._mutant(place.doubted(only_converts), value, call, f"leaves out `{name}`")
        if name == ".get()" and len(call.args) == 2:
            yield self._mutant(place, call.args[1], call, f"leaves out the look-up `{_quote(call)}`")
        if place.node is not call:
            place = place.child("value")
        for option in call.keywords:
            if option.arg in _OPTIONS_THAT_MATTER:
                without = ast.Call(call.func, call.args, [other for other in call.keywords if other is not option])
                yield self._mutant(place, without, option, f"leaves out `{option.arg}=` of `{name}`")

    def _without(self, place: _Place, what: str) -> StepMutant:
        return self._mutant(place, _unreachable([place.node]), place.node, what)

    def _mutant(self, place: _Place, replacement: ast.AST, step: Any, what: str) -> StepMutant:
        if not hasattr(replacement, "lineno"):
            ast.fix_missing_locations(ast.copy_location(replacement, place.node or step))
        line = max(step.lineno, self._first_line)
        return StepMutant(
            place.parent,
            place.field,
            place.index,
            replacement,
            line,
            f"{what} on line {line - self._first_line + 1} of its body",
            step=step,
            raises=place.raises,
            may_be_equivalent=place.may_be_equivalent,
        )


def _unreachable(statements: list[ast.stmt]) -> ast.If:
    """The statements stay in the code, so that its variables and its closure are the same, and it still yields."""
    return ast.If(ast.Constant(False), statements, [])


def _fixed(test: ast.expr, outcome: bool) -> ast.expr:
    """Return a condition that always has this outcome, and that still binds what the old one bound."""
    if any(isinstance(node, ast.NamedExpr) for node in ast.walk(test)):
        return ast.BoolOp(ast.Or() if outcome else ast.And(), [test, ast.Constant(outcome)])
    return ast.Constant(outcome)


def _quote(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 3]}..."
