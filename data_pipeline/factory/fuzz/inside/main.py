"""Finds cases for one function, and prints each as the statements of a test."""

import ast
import builtins
import collections
import io
import json
import keyword
import random
import re
import warnings
from typing import Any, TextIO

from .exploring.examples import example_calls
from .exploring.inputs import Inputs
from .exploring.search import RECORDED, Search, Trial, rounded
from .exploring.subject import RECEIVER, Case, Subject, steps_of
from .host import learn_host

_RESERVED = {"candidate", "same", "raises", "Having", "cmath", *keyword.kwlist, *vars(builtins)}


def main(request: dict[str, Any], channel: TextIO) -> None:
    learn_host()
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's word for an input that makes no sense
    subject = Subject(request["program"])
    calls: dict[str, list[Case]] = collections.defaultdict(list, request["calls"])
    shown = example_calls(subject, [request["docstring"]])
    for name, arguments in [*shown, *example_calls(subject, list(request["docstrings"].values()))]:
        calls[name].append(arguments)
    draws = random.Random(request["name"])
    inputs = Inputs(subject, request, calls, draws)
    search = Search(subject, inputs, request["docstring"], draws)
    search.cover(calls[request["name"]])
    search.watch_changes(request["stated"])
    trials = search.catch_faults()
    in_docstring = [arguments for name, arguments in shown if name == request["name"]]
    reply = {
        "cases": [_row(subject, each, search.watched, in_docstring) for each in trials],
        "lines": sorted(search.body_lines),
        "failure": "".join(failure for failure, _ in search.failures.most_common(1)),
        "is_repeatable": all(map(search.is_repeatable, trials)),
    }
    channel.write(json.dumps(reply))


def warm_up() -> None:
    """In the worker, on a function of our own: each fork then finds the patterns compiled."""
    docstring = "The sum of a list.\n\n:param text: str\n:param count: must be positive\n\n>>> f('a', 1, [2])"
    program = f"def f(text, count, other):\n    {docstring!r}\n    return len(text) + count / sum(other)\n"
    request = {"name": "f", "program": program, "docstring": docstring, "stated": "", "stored": None}
    with warnings.catch_warnings():
        main(request | {key: {} for key in ("calls", "docstrings", "objects", "borrowed", "builders")}, io.StringIO())


def _row(subject: Subject, trial: Trial, watched: list[str], in_docstring: list[Case]) -> dict[str, Any]:
    case = trial.case
    outcome = trial.outcome
    changes = {slot: text for slot, text in outcome.state.items() if slot in watched and not trial.raises}
    named = [
        name for name, text in case.items() if steps_of(text)[1:] or name in (s.partition(".")[0] for s in changes)
    ]
    variables = {name: _variable(subject, name) for name in named}
    setup = []
    for name, variable in variables.items():
        first, *steps = steps_of(case[name])
        setup += [f"{variable} = {first}", *(_tidy(variable + step[1:]) for step in steps)]
    callee = subject.name
    if subject.owner:
        callee = f"{(case | variables)[RECEIVER] if subject.has_receiver else subject.owner.__name__}.{callee}"
    call = callee if subject.is_property else f"{callee}({subject.arguments(case, variables)})"
    after = [(re.sub(r"^\w+", lambda found: variables[found[0]], slot), text) for slot, text in changes.items()]
    answer = rounded(" ".join([trial.raises or outcome.result, *changes.values()]))
    return {
        "setup": setup,
        "call": outcome.form.format(_tidy(call)),
        "result": outcome.result,
        "raises": trial.raises,
        "after": after,
        "answer": answer,
        "echoes": [name for name, text in case.items() if answer in (rounded(text), rounded(text[1:-2]))],
        "rank": trial.rank,
        "is_edge": trial.is_edge,
        "is_shown": trial.rank == RECORDED and any(case.items() <= each.items() for each in in_docstring),
        "lines": sorted(trial.lines),
        "members": sorted(trial.members | subject.promised_members),
        "kills": sorted(trial.kills),
    }


def _variable(subject: Subject, parameter: str) -> str:
    name = parameter
    if parameter == RECEIVER and subject.owner:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", subject.owner.__name__).strip("_").lower()
    others = {each.name for each in subject.parameters} - {parameter}
    while name in _RESERVED or name in subject.scope or name in others:
        name += "_"
    return name


def _tidy(statement: str) -> str:
    """`f(*(1, 2), **{'a': 3})` as `f(1, 2, a=3)`."""
    tree = ast.parse(statement)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        spread = (
            [each] if not isinstance(each, ast.Starred) else getattr(each.value, "elts", [each]) for each in call.args
        )
        call.args = [part for parts in spread for part in parts]
        call.keywords = [part for each in call.keywords for part in _spread(each)]
    return ast.unparse(tree)


def _spread(argument: ast.keyword) -> list[ast.keyword]:
    if argument.arg or not isinstance(argument.value, ast.Dict):
        return [argument]
    names = [str(getattr(key, "value", "")) for key in argument.value.keys]
    is_plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
    return list(map(ast.keyword, names, argument.value.values)) if is_plain else [argument]
