"""Which cases are added to the docstring as examples, and which become the tests."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.records import RECORDED, Case, Cases, Step
from codexlab.data_pipeline.factory.select.fairness import Facts, fair_cases
from codexlab.problems.candidate import Unsuitable

_LEAST_COVERAGE = 0.75
# In choosing a test, a new step, line or branch is worth so many small mutants that are newly killed.
_MUTANTS_A_STEP = 10
_MUTANTS_A_LINE = 3
_BEST_EXAMPLE_LENGTH = 50
_NUMBER = re.compile(r"[-\d.e+]+")


def choose_examples(
    cases: Sequence[Case], unstated: Facts, most: int, fewest: int, steps: Sequence[Step] = ()
) -> list[Case]:
    """Return up to `most` examples that make more steps and lines fair to test, then typical ones up to `fewest`."""
    showable = sorted((case for case in cases if case.example), key=_oddness)
    required = {number for number, step in enumerate(steps) if step.is_required}
    examples = _examples_that_explain(showable, cases, unstated, most, required)

    # A step such as `.strip()` is fair to test only if the prompt speaks of it or shows it.
    unmentioned = {number for number, step in enumerate(steps) if not step.is_stated}
    unmentioned -= _steps_checked([*examples, *(case for case in cases if case.is_shown)])
    while len(examples) < most and unmentioned & _steps_checked(showable):
        examples.append(max(showable, key=lambda case: len(case.steps & unmentioned)))
        unmentioned -= examples[-1].steps

    if fewest and all(example.is_edge for example in examples):  # edge cases alone would mislead
        fewest = max(fewest, len(examples) + 1)
    typical = [case for case in fair_cases(showable, examples, unstated) if not case.is_edge]
    _fill_with_varied(examples, typical, min(most, fewest))
    return sorted(examples, key=lambda example: example.is_edge)


def _examples_that_explain(
    showable: list[Case], cases: Sequence[Case], unstated: Facts, most: int, required_steps: set[int]
) -> list[Case]:
    """Greedily add the example that lets fair tests check the most steps and lines, for as long as one helps."""

    def reach(chosen: Sequence[Case]) -> int:
        steps = _steps_checked(chosen)
        return _MUTANTS_A_STEP * len(steps & required_steps) + len(steps) + len(_lines_run(chosen))

    def fair_reach(shown: list[Case]) -> int:
        return reach(fair_cases(cases, shown, unstated))

    examples: list[Case] = []
    while showable and len(examples) < most:
        reached = fair_reach(examples)
        if reached >= reach(cases):
            break
        best = max(showable, key=lambda case: fair_reach([*examples, case]))
        if fair_reach([*examples, best]) == reached:
            break
        examples.append(best)
    return examples


def shows_no_format(cases: Sequence[Case]) -> bool:
    """Return whether the answers are more than numbers and truth values, and the docstring shows none of them."""
    are_all_numbers = all(_NUMBER.fullmatch(case.answer) for case in cases if not case.raises)
    return not are_all_numbers and not any(case.is_shown for case in cases)


def require_coverage(fuzzed: Cases, fair: Sequence[Case], raising_lines: set[int], unstated: Facts) -> None:
    """Most statements and branches must be run by some case, and by a fair one. Those that only raise do not count."""
    coverage = fuzzed.coverage_of(fuzzed.cases, without_lines=raising_lines)
    if coverage < _LEAST_COVERAGE:
        detail = f"the inputs that were found run {coverage:.0%} of its statements and branches"
        raise Unsuitable("low_coverage", detail)
    if fuzzed.coverage_of(fair, without_lines=raising_lines) < _LEAST_COVERAGE or all(case.raises for case in fair):
        details = set()
        for facts in unstated.values():
            details |= {repr(fact)[:40] for fact in facts}
        listed = ", ".join(sorted(details)[:5])
        raise Unsuitable("unstated_details", listed or "what it does with an empty or unusual input")


def choose_tests(cases: Sequence[Case], examples: Sequence[Case], config: MineConfig) -> list[Case]:
    """Return the tests, in the order in which they run. A case that the prompt shows is used only as a last resort."""

    def is_in_prompt(case: Case) -> bool:
        return case.is_shown or case in examples

    ranked = sorted(cases, key=lambda case: (is_in_prompt(case), case.rank, len(case.doctest)))
    unseen = [case for case in ranked if not is_in_prompt(case)]

    # First, a test for each exception that the docstring promises.
    best_by_error = {case.raises: case for case in reversed(ranked) if case.raises}
    tests = list(best_by_error.values())[: config.most_tests]

    # Then the cases that check new steps and take new branches, and those that kill new small mutants.
    for gain in (_structural_gain, _any_gain):
        _fill_with_strongest(tests, unseen, config.most_tests, gain)
        _fill_with_strongest(tests, ranked, config.most_tests, gain)

    # Then one for each twist, such as a nested input, since a wrong solution may fail where no mutant does.
    for twist in dict.fromkeys(case.twist for case in unseen if case.twist):
        if all(test.twist != twist for test in tests):
            twisted = [case for case in unseen if case.twist == twist and not case.raises]
            _fill_with_varied(tests, twisted, min(len(tests) + 1, config.most_tests))

    # Any room that is left goes to cases that differ from these, recorded calls first.
    recorded = [case for case in unseen if case.rank == RECORDED]
    for pool, most in [(recorded, config.most_tests), (unseen, config.most_tests), (ranked, config.min_tests)]:
        _fill_with_varied(tests, [case for case in pool if not case.raises], most)

    _require_discriminating(tests, config)
    if all(map(is_in_prompt, tests)):
        raise Unsuitable("tests_in_docstring", "no other input gives an answer")
    return sorted(tests, key=lambda case: (bool(case.raises), case.rank))


class _Reach(NamedTuple):
    """All that some tests do."""

    steps: frozenset[int]
    lines: frozenset[int]
    branches: frozenset[int]
    kills: frozenset[int]

    @classmethod
    def of(cls, tests: Sequence[Case]) -> Self:
        steps = lines = branches = kills = frozenset[int]()
        for test in tests:
            steps |= test.steps
            lines |= test.lines
            branches |= test.branches
            kills |= test.kills
        return cls(steps, lines, branches, kills)


def _any_gain(case: Case, reached: _Reach) -> int:
    new_paths = len(case.lines - reached.lines) + len(case.branches - reached.branches)
    new_steps = len(case.steps - reached.steps)
    return _MUTANTS_A_STEP * new_steps + _MUTANTS_A_LINE * new_paths + len(case.kills - reached.kills)


def _structural_gain(case: Case, reached: _Reach) -> int:
    """Small mutants alone are no gain: they must not take the room of a test that a step needs."""
    adds_nothing = case.steps <= reached.steps and case.lines <= reached.lines and case.branches <= reached.branches
    return 0 if adds_nothing else _any_gain(case, reached)


def _fill_with_strongest(tests: list[Case], pool: list[Case], most: int, gain: Callable[[Case, _Reach], int]) -> None:
    """Greedily add the case with the greatest gain, for as long as one has any."""
    while pool and len(tests) < most:
        reached = _Reach.of(tests)
        gains = [gain(case, reached) for case in pool]
        if max(gains) == 0:
            return
        tests.append(pool[gains.index(max(gains))])


def _fill_with_varied(chosen: list[Case], pool: list[Case], most: int) -> None:
    """Greedily add the case that is least like those already chosen."""
    remaining = [case for case in pool if case not in chosen]
    while remaining and len(chosen) < most:
        best = max(remaining, key=lambda case: _novelty(case, chosen))
        chosen.append(best)
        remaining.remove(best)


def _require_discriminating(tests: list[Case], config: MineConfig) -> None:
    """Neither a constant nor returning an argument may pass."""
    if len(tests) < config.min_tests:
        raise Unsuitable("too_few_calls", f"only {len(tests)} inputs give an answer that the docstring allows")
    if len({test.answer for test in tests}) < 2:
        raise Unsuitable("constant_passes", f"every test expects {tests[0].raises or tests[0].result[:80]}")
    if always_echoed := frozenset.intersection(*(test.echoes for test in tests)):
        raise Unsuitable("identity_passes", f"every test expects its argument {min(always_echoed)}")


def _lines_run(cases: Sequence[Case]) -> set[int]:
    return set().union(*(case.lines for case in cases))


def _steps_checked(cases: Sequence[Case]) -> set[int]:
    return set().union(*(case.steps for case in cases))


def _oddness(case: Case) -> tuple[bool, int, int]:
    """The sort key that puts the plainest example first."""
    return case.is_edge, case.rank, abs(len(case.example) - _BEST_EXAMPLE_LENGTH)


def _novelty(case: Case, chosen: Sequence[Case]) -> tuple[bool, bool, int, float]:
    """The sort key that prefers a new answer, then an answer that is no argument, then new lines, then a new input."""
    same_answers = sum(other.answer == case.answer for other in chosen)
    same_paths = sum(other.lines == case.lines for other in chosen)
    input_overlap = max((_jaccard(case.input_words, other.input_words) for other in chosen), default=0)
    return same_answers == 0, not case.echoes, -same_answers - same_paths, -round(input_overlap, 1)


def _jaccard(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / len(first | second)
