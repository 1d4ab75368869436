"""Finds cases for one function, and prints each as the statements of a test."""

import ast
import builtins
import collections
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
    own, *others = [request["docstring"], *request["docstrings"].values()]
    shown = example_calls(subject, [own])
    for name, arguments in [*shown, *example_calls(subject, others)]:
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
        "echoes": [
            name
            for name, text in case.items()
            if answer == rounded(text.removesuffix(",)").lstrip("(")) or answer == rounded(text)
        ],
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
        starred = [each.value if isinstance(each, ast.Starred) else None for each in call.args]
        call.args = [
            part for each, inner in zip(call.args, starred, strict=True) for part in getattr(inner, "elts", [each])
        ]
        for each in [each for each in call.keywords if each.arg is None and isinstance(each.value, ast.Dict)]:
            pairs = [
                (str(getattr(key, "value", "")), value)
                for key, value in zip(each.value.keys, each.value.values, strict=True)
            ]  # type: ignore[attr-defined]
            if all(key.isidentifier() and not keyword.iskeyword(key) for key, _ in pairs):
                call.keywords.remove(each)
                call.keywords += [ast.keyword(key, value) for key, value in pairs]
    return ast.unparse(tree)
