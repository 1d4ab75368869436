"""Finds cases for one function, and prints each as the statements of a test."""

import ast
import builtins
import collections
import dataclasses
import json
import keyword
import random
import re
import warnings
from typing import TextIO

from .....pysource.literals import learn_host
from ...records import RECORDED, Arguments, Case, Cases, Draft, Json, Program
from .examples import example_calls
from .inputs import Inputs
from .search import Search, Trial, rounded
from .subject import RECEIVER, Subject, steps_of

_RESERVED = {"candidate", "same", "raises", "Having", "cmath", *keyword.kwlist, *vars(builtins)}


def main(request: Json, channel: TextIO) -> None:
    cases = find_cases(Draft.from_json(request))
    channel.write(json.dumps(dataclasses.asdict(cases), default=sorted))


def find_cases(draft: Draft) -> Cases:
    learn_host()
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's word for an input that makes no sense
    subject = Subject(draft.program.text)
    calls: dict[str, list[Arguments]] = collections.defaultdict(list, {draft.name: list(draft.calls)})
    shown = example_calls(subject, [draft.description])
    for name, arguments in [*shown, *example_calls(subject, list(draft.other_docstrings.values()))]:
        calls[name].append(arguments)
    draws = random.Random(draft.name)
    inputs = Inputs(subject, draft, calls, draws)
    search = Search(subject, inputs, draft.description, draws)
    search.cover(calls[draft.name])
    search.watch_changes(draft.program.signature + draft.description)
    trials = search.catch_faults()
    in_docstring = [arguments for name, arguments in shown if name == draft.name]
    return Cases(
        cases=[_row(subject, each, search.watched, in_docstring) for each in trials],
        body_lines=frozenset(search.body_lines),
        commonest_failure="".join(failure for failure, _ in search.failures.most_common(1)),
        is_repeatable=all(map(search.is_repeatable, trials)),
    )


def warm_up() -> None:
    """In the worker, on a function of our own: each fork then finds the patterns compiled."""
    docstring = "The sum of a list.\n\n:param text: str\n:param count: must be positive\n\n>>> f('a', 1, [2])"
    program = Program(
        "def f(text, count, other):\n", f"    {docstring!r}\n", "    return len(text) + count / sum(other)\n", margin=""
    )
    with warnings.catch_warnings():
        find_cases(Draft("f", program, description=docstring))


def _row(subject: Subject, trial: Trial, watched: list[str], in_docstring: list[Arguments]) -> Case:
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
    return Case(
        setup=tuple(setup),
        call=outcome.form.format(_tidy(call)),
        result=outcome.result,
        raises=trial.raises,
        after=tuple(after),
        answer=answer,
        echoes=frozenset(name for name, text in case.items() if answer in (rounded(text), rounded(text[1:-2]))),
        rank=trial.rank,
        is_edge=trial.is_edge,
        is_shown=trial.rank == RECORDED and any(case.items() <= each.items() for each in in_docstring),
        lines=frozenset(trial.lines),
        members=frozenset(trial.members | subject.promised_members),
        kills=frozenset(trial.kills),
    )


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
