"""Writing a trial as a case: the statements of a test, as a person would write them."""

import ast
import builtins
import keyword
import re

from ...records import RECORDED, Arguments, Case
from .oracle import normalize
from .subject import RECEIVER, Subject, argument_list, building_steps
from .trials import Trial

# A test's variables must not hide these names.
_RESERVED = {"candidate", "same", "raises", "Having", "cmath", *keyword.kwlist, *vars(builtins)}


def render_case(subject: Subject, trial: Trial, watched: list[str], shown_calls: list[Arguments]) -> Case:
    """`watched` is the state that a test checks, and `shown_calls` are the calls in the docstring's examples."""
    arguments = trial.arguments
    outcome = trial.outcome
    checked_state = {}
    if not trial.raises:
        checked_state = {expression: value for expression, value in outcome.state.items() if expression in watched}

    # An argument needs a variable if it is built in several steps, or is checked after the call.
    checked_parameters = {expression.partition(".")[0] for expression in checked_state}
    variables = {}
    setup = []
    for parameter, text in arguments.items():
        creation, *method_calls = building_steps(text)
        if method_calls or parameter in checked_parameters:
            variable = variables[parameter] = _variable_name(subject, parameter)
            setup.append(f"{variable} = {creation}")
            setup += [_without_stars(variable + call.removeprefix("_")) for call in method_calls]

    after = []
    for expression, value in checked_state.items():
        parameter, dot, attribute = expression.partition(".")
        after.append((variables[parameter] + dot + attribute, value))

    changes = [value for expression, value in checked_state.items() if value != trial.state_before.get(expression)]
    answer = normalize(" ".join([trial.raises or outcome.result, *changes]))
    is_shown = trial.rank == RECORDED and any(arguments.items() <= call.items() for call in shown_calls)
    return Case(
        setup=tuple(setup),
        call=outcome.template.format(_call_text(subject, arguments | variables)),
        result=outcome.result,
        raises=trial.raises,
        after=tuple(after),
        answer=answer,
        echoes=frozenset(parameter for parameter, text in arguments.items() if _is_echo(answer, text)),
        rank=trial.rank,
        is_edge=trial.is_edge,
        is_shown=is_shown,
        lines=trial.lines,
        branches=trial.branches,
        members=frozenset(trial.members | subject.abstract_members),
        twist=trial.twist,
        steps=trial.steps,
        kills=trial.kills,
        held_out_kills=trial.held_out_kills,
    )


def _call_text(subject: Subject, arguments: Arguments) -> str:
    if subject.has_receiver:
        text = f"{arguments[RECEIVER]}.{subject.name}"
    elif subject.owner:
        text = f"{subject.owner.__name__}.{subject.name}"
    else:
        text = subject.name
    if not subject.is_property:
        text += f"({argument_list(subject.parameters, arguments)})"
    return _without_stars(text)


def _is_echo(answer: str, argument: str) -> bool:
    """Return whether the answer is the argument, or is the only item of a tuple such as `(3,)`."""
    only_item = argument[1:-2]
    return answer in (normalize(argument), normalize(only_item))


def _variable_name(subject: Subject, parameter: str) -> str:
    name = parameter
    if parameter == RECEIVER and subject.owner:  # an instance of SortedList is called sorted_list
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", subject.owner.__name__).strip("_").lower()
    other_parameters = {other.name for other in subject.parameters} - {parameter}
    while name in _RESERVED or name in subject.scope or name in other_parameters:
        name += "_"
    return name


def _without_stars(statement: str) -> str:
    """Rewrite `f(*(1, 2), **{'a': 3})` as `f(1, 2, a=3)`."""
    tree = ast.parse(statement)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            node.args = _unpack_positional(node.args)
            node.keywords = _unpack_keywords(node.keywords)
    return ast.unparse(tree)


def _unpack_positional(arguments: list[ast.expr]) -> list[ast.expr]:
    unpacked = []
    for argument in arguments:
        if isinstance(argument, ast.Starred) and isinstance(argument.value, ast.Tuple | ast.List | ast.Set):
            unpacked += argument.value.elts
        else:
            unpacked.append(argument)
    return unpacked


def _unpack_keywords(arguments: list[ast.keyword]) -> list[ast.keyword]:
    unpacked: list[ast.keyword] = []
    for argument in arguments:
        if argument.arg is None and isinstance(argument.value, ast.Dict):
            names = [str(getattr(key, "value", "")) for key in argument.value.keys]
            if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
                unpacked += map(ast.keyword, names, argument.value.values)
                continue
        unpacked.append(argument)
    return unpacked
