"""Which cases are added to the docstring as examples, and which become the tests."""

import re
from collections.abc import Sequence

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.select.cases import Case
from codexlab.data_pipeline.factory.select.fairness import Stated
from codexlab.problems.candidate import Unsuitable

Facts = dict[int, set[str | float]]  # by line, what the body relies on and the prompt does not give
_LEAST_REACH = 0.75
_NEEDS_NO_EXAMPLE = re.compile(r"[-\d.e+]+")


def choose_examples(cases: Sequence[Case], facts: Facts, most: int, fewest: int) -> list[Case]:
    """First those that let the tests reach more lines fairly, and then typical ones up to `fewest`."""
    examples: list[Case] = []
    showable = sorted((each for each in cases if each.can_be_shown and not each.is_shown), key=_plainness)

    def reach(shown: list[Case]) -> int:
        return len(_lines(fair_cases(cases, shown, facts)))

    while showable and len(examples) < most and (reached := reach(examples)) < len(_lines(cases)):
        best = max(showable, key=lambda each: reach([*examples, each]))
        if reach([*examples, best]) == reached:
            break
        examples.append(best)
    typical = [each for each in fair_cases(showable, examples, facts) if not each.is_edge and each not in examples]
    if fewest and all(each.is_edge for each in examples):
        fewest = max(fewest, len(examples) + 1)
    while typical and len(examples) < min(most, fewest):
        examples.append(max(typical, key=lambda each: _news(each, examples)))
        typical.remove(examples[-1])
    return sorted(examples, key=lambda each: each.is_edge)


def shows_no_format(cases: Sequence[Case]) -> bool:
    """Whether the answers are more than numbers and truth values, and the docstring shows none of them."""
    is_plain = all(_NEEDS_NO_EXAMPLE.fullmatch(each.answer) for each in cases if not each.raises)
    return not is_plain and not any(each.is_shown for each in cases)


def fair_cases(cases: Sequence[Case], examples: Sequence[Case], facts: Facts) -> list[Case]:
    shown = Stated("".join(each.example for each in examples))
    hidden = {line for line, needed in facts.items() if not all(fact in shown for fact in needed)}
    is_fair = (each.is_shown or each in examples or not each.is_edge for each in cases)
    return [each for each, is_open in zip(cases, is_fair, strict=True) if is_open and each.lines.isdisjoint(hidden)]


def require_reach(cases: Sequence[Case], fair: Sequence[Case], lines: set[int], facts: Facts) -> None:
    found, fairly = (len(lines & _lines(each)) / max(1, len(lines)) for each in (cases, fair))
    if found < _LEAST_REACH:
        raise Unsuitable("low_coverage", f"the inputs that were found run {found:.0%} of its statements")
    if fairly < _LEAST_REACH or all(each.raises for each in fair):
        unstated = sorted({repr(fact)[:40] for needed in facts.values() for fact in needed})
        raise Unsuitable("unstated_details", ", ".join(unstated[:5]) or "what it does with an empty or unusual input")


def choose_tests(cases: Sequence[Case], examples: Sequence[Case], config: MineConfig) -> list[Case]:
    """Each promised exception; then greedily, the most new lines and faults; then cases that are unlike those."""
    ordered = sorted(cases, key=lambda each: (each.is_shown or each in examples, each.rank, len(each.example)))
    errors = {(each.raises, max(each.lines, default=0)): each for each in reversed(ordered) if each.raises}
    tests = list(errors.values())[: config.max_tests // 2]
    unseen = [each for each in ordered if not each.is_shown and each not in examples]
    for pool in (unseen, ordered):
        while pool and len(tests) < config.max_tests:
            lines = _lines(tests)
            kills = {number for each in tests for number in each.kills}
            gains = [3 * len(each.lines - lines) + len(each.kills - kills) for each in pool]
            if not max(gains):
                break
            tests.append(pool[gains.index(max(gains))])
    recorded = [each for each in unseen if not each.rank]
    for pool, most in [(recorded, config.max_tests), (unseen, config.max_tests), (ordered, config.min_tests)]:
        rest = [each for each in pool if each not in tests and not each.raises]
        while rest and len(tests) < most:
            tests.append(max(rest, key=lambda each: _news(each, tests)))
            rest.remove(tests[-1])
    _require_telling(tests, examples, config)
    return sorted(tests, key=lambda each: (bool(each.raises), each.rank))


def _require_telling(tests: list[Case], examples: Sequence[Case], config: MineConfig) -> None:
    if len(tests) < config.min_tests:
        raise Unsuitable("too_few_calls", f"only {len(tests)} inputs give an answer that the docstring allows")
    if len({each.answer for each in tests}) < 2:
        raise Unsuitable("constant_passes", f"every test expects {tests[0].raises or tests[0].result[:80]}")
    if echoed := frozenset.intersection(*(each.echoes for each in tests)):
        raise Unsuitable("identity_passes", f"every test expects its argument {min(echoed)}")
    if all(each.is_shown or each in examples for each in tests):
        raise Unsuitable("tests_in_docstring", "no other input gives an answer")


def _lines(cases: Sequence[Case]) -> set[int]:
    return {line for each in cases for line in each.lines}


def _plainness(case: Case) -> tuple[bool, int, int]:
    return case.is_edge, case.rank, abs(len(case.example) - 50)


def _news(case: Case, chosen: Sequence[Case]) -> tuple[bool, bool, int, float]:
    """Another answer, other lines, and then another input. An answer that is its own argument shows little."""
    like = sum(each.answer == case.answer for each in chosen)
    paths = sum(each.lines == case.lines for each in chosen)
    likeness = max((len(case.words & each.words) / len(case.words | each.words) for each in chosen), default=0)
    return not like, not case.echoes, -like - paths, -round(likeness, 1)
