"""The select step's choices, on cases that are spelt out here."""

import ast

import pytest

from codexlab import MineConfig
from codexlab.data_pipeline.factory.records import BOLD, MILD, RECORDED, Case, Cases
from codexlab.data_pipeline.factory.select import choosing, fairness
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.recorded_calls import render_cases

GREETING = ast.parse('''\
def greet(hour):
    """Return the greeting for an hour of the day: hello, or something else at night."""
    if hour > 47:
        log.warning("bad hour")
        raise ValueError("out of range")
    if hour == 22:
        return "sleep tight"
    return "hello"
''').body[0]


def case(argument, result, lines=(1,), kills=(), **fields):
    defaults = {"answer": result, "echoes": frozenset(), "rank": MILD, "is_edge": False, "is_shown": False}
    sets = {"lines": frozenset(lines), "kills": frozenset(kills), "members": frozenset()}
    example = f">>> f({argument})\n{result}\n"
    return Case(call=f"f({argument})", result=result, example=example, **sets, **defaults | fields)


def test_a_line_with_unstated_words_is_fair_only_once_an_example_shows_them():
    unstated = fairness.unstated_facts(GREETING, ast.get_docstring(GREETING))
    assert unstated == {4: {47.0}, 7: {22.0, "sleep", "tight"}}
    assert fairness.raising_lines(GREETING) == {4, 5}

    day, night, later = case(9, "'hello'", [3, 6, 8]), *(case(n, "'sleep tight'", [3, 6, 7]) for n in (22, 23))
    assert fairness.fair_cases([day, night, later], [], unstated) == [day]
    assert choosing.choose_examples([day, night, later], unstated, most=3, fewest=0) == [night]
    assert fairness.fair_cases([day, night, later], [night], unstated) == [day, night, later]


@pytest.mark.parametrize(
    ("constant", "prompt", "is_stated"),
    [
        ("0.175", "adds 17.5% tax", True),
        ("1500", "over 1,500 items", True),
        ("18", "older than 17", True),
        ("255 + 3600 + 1000", "", True),
        ("0.175", "adds the tax", False),
        ("[3, 7, 5, 9, 11]", "", False),
    ],
)
def test_a_number_is_stated_in_any_usual_form(constant, prompt, is_stated):
    function = ast.parse(f"def f(x):\n    return x * {constant}").body[0]
    assert (not fairness.unstated_facts(function, prompt)) == is_stated


def test_an_edge_case_is_not_the_only_example():
    typical, edge = case(5, "25"), case("[]", "None", lines=[1, 2], is_edge=True)
    assert choosing.choose_examples([edge, typical], {}, most=3, fewest=1) == [typical, edge]


def test_tests_take_the_exception_then_new_lines_and_kills_and_then_recorded_calls():
    raising = case(-1, "", lines=[1, 2], raises="ValueError", answer="ValueError")
    covering, killing = case(1, "1", lines=[1, 3, 4], rank=BOLD), case(2, "4", kills=[0, 1])
    recorded, spare, shown = case(3, "9", rank=RECORDED), case(4, "16"), case(5, "25", rank=RECORDED, is_shown=True)
    cases = [shown, spare, recorded, killing, covering, raising]
    assert choosing.choose_tests(cases, [], MineConfig(max_tests=4)) == [recorded, killing, covering, raising]
    assert shown not in choosing.choose_tests(cases, [], MineConfig())


@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        ([case(1, "1"), case(2, "4")], "too_few_calls"),
        ([case(n, "0") for n in range(3)], "constant_passes"),
        ([case(n, str(n), echoes=frozenset("x")) for n in range(3)], "identity_passes"),
        ([case(n, str(-n), is_shown=True) for n in range(3)], "tests_in_docstring"),
    ],
)
def test_tests_that_tell_nothing_drop_the_draft(cases, reason):
    with pytest.raises(Unsuitable) as raised:
        choosing.choose_tests(cases, [], MineConfig())
    assert raised.value.reason == reason


@pytest.mark.parametrize(
    ("lines", "detail"),
    [({1, 2}, "'sleep'"), ({1, 2, 3}, "the inputs that were found run 67% of its statements and branches")],
)
def test_too_little_coverage_names_its_cause(lines, detail):
    fair, unfair = case(1, "1"), case(2, "2", lines=[2])
    with pytest.raises(Unsuitable) as raised:
        choosing.require_coverage(Cases([fair, unfair], frozenset(lines), None, True), [fair], set(), {2: {"sleep"}})
    assert raised.value.detail == detail


def test_the_rendered_test_checks_results_changes_and_exceptions():
    cases = [
        case("items", "0.3", setup=("items = [0.1, 0.2]",), after=(("items", "[]"),)),
        case("None", "", raises="TypeError"),
    ]
    namespace = {}
    exec(render_cases(cases, "f", program=""), namespace)

    def drain(items):
        total = sum(items)
        items.clear()
        return total

    namespace["check"](drain)
    for wrong in (sum, lambda items: drain(items) + 1e-6, lambda items: drain(items or [])):
        with pytest.raises(AssertionError):
            namespace["check"](wrong)
