"""The fuzzer's entry point, which takes a draft through each phase of the search."""

import collections
import dataclasses
import json
import random
import warnings
from typing import TextIO

from .....pysource.literals import learn_host
from ...records import Arguments, Cases, Draft, Json, Program
from .covering import cover_lines
from .docstrings import promised_errors
from .examples import example_calls
from .guards import cpu_limit
from .inputs import Inputs
from .killing import kill_mutants
from .oracle import Oracle, changed_state, preserved_arguments
from .rendering import render_case
from .showing import with_examples
from .subject import Subject
from .trials import SECONDS_A_TRIAL, Trial, TrialRunner


def main(request: Json, channel: TextIO) -> None:
    learn_host()
    warnings.simplefilter("ignore")
    draft = Draft.from_json(request)
    cases = find_cases(draft, Subject(draft.program.text))
    channel.write(json.dumps(dataclasses.asdict(cases), default=sorted))


def find_cases(draft: Draft, subject: Subject) -> Cases:
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's word for an input that makes no sense

    # The function's known calls are the seeds. Those of a constructor or of another method help to build objects.
    own_examples = example_calls(subject, [draft.description])
    other_examples = example_calls(subject, list(draft.other_docstrings.values()))
    known_calls: dict[str, list[Arguments]] = collections.defaultdict(list)
    known_calls[draft.name] += draft.calls
    for example in [*own_examples, *other_examples]:
        known_calls[example.function].append(example.arguments)

    # First, find inputs that run every line.
    rng = random.Random(draft.name)
    inputs = Inputs(subject, draft, known_calls, rng)
    promised = promised_errors(draft.description, subject.namespace)
    runner = TrialRunner(subject, inputs, promised, rng)
    cover_lines(runner, seeds=known_calls[draft.name])

    # Those trials show what the function changes, and so what a test must check. Then find inputs that kill mutants.
    watched = changed_state(runner.trials, prompt=draft.program.signature + draft.description)
    watched += [name for name in preserved_arguments(runner.trials, draft.description) if name not in watched]
    oracle = Oracle(promised, watched, subject.scope)
    kills = kill_mutants(runner, oracle, prompt=f"{draft.name} {draft.description}")
    trials = kills.trials

    shown_calls = [example.arguments for example in own_examples if example.function == draft.name]
    cases = [render_case(subject, trial, watched, shown_calls) for trial in trials]
    return Cases(
        cases=with_examples(cases, subject, draft.description),
        body_lines=subject.body_lines,
        commonest_failure=runner.commonest_failure(),
        is_repeatable=all(_is_repeatable(trial, runner, oracle) for trial in trials),
        branch_lines=tuple(branch.first_line for branch in runner.branches),
        steps=tuple(kills.steps),
        held_out_mutants=kills.held_out_mutants,
        errors_to_test=runner.errors_to_test(),
        imports=subject.imports,
    )


def _is_repeatable(trial: Trial, runner: TrialRunner, oracle: Oracle) -> bool:
    subject = runner.subject
    with runner.counting_failures(), cpu_limit(SECONDS_A_TRIAL):
        values = subject.evaluate(trial.arguments)
        outcome = subject.call(values)
        outcome.state = subject.state(values)
        return oracle.accepts(trial, outcome)
    return False


def warm_up() -> None:
    """Fuzz a function of our own once in each worker, so that its forks find the regular expressions compiled."""
    docstring = "The sum of a list.\n\n:param text: str\n:param count: must be positive\n\n>>> f('a', 1, [2])"
    program = Program(
        signature="def f(text, count, other):\n",
        docstring=f"    {docstring!r}\n",
        body="    return len(text.strip()) + abs(count) / sum(other)\n",
        margin="",
    )
    with warnings.catch_warnings():
        find_cases(Draft("f", program, description=docstring), Subject(program.text))
