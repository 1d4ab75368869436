"""Step mutants, and the branches that a run takes."""

import ast
import asyncio
import sys
import textwrap

import pytest

from codexlab.pysource.branches import arc_tracer, branch_coverage, branches_of
from codexlab.pysource.slips import slips
from codexlab.pysource.steps import all_step_mutants, step_mutants
from codexlab.pysource.syntax import last_function


def _load(tree):
    namespace = {}
    exec(compile(tree, "<subject>", "exec"), namespace)
    return namespace["f"]


def _answers(source, call):
    """Return, by description, what the call gives under each step mutant."""
    tree = ast.parse(textwrap.dedent(source))
    answers = {}
    for mutant in step_mutants(last_function(tree)):
        with mutant.applied():
            function = _load(tree)
        try:
            answers[mutant.description.partition(" on line")[0]] = call(function)
        except Exception as error:
            answers[mutant.description.partition(" on line")[0]] = type(error)
    return answers


def test_each_step_of_a_function_is_left_out_in_turn():
    source = """
    def f(words, limit=None):
        kept = []
        for word in sorted(words):
            word = word.strip()
            if word.isalpha() and len(word) > 1:
                kept.append(word)
        return kept[:limit]
    """
    assert _answers(source, lambda f: f(["dd", "a", " cc", "12", "bb"], limit=2)) == {
        "ignores its parameter `limit`": ["cc", "bb", "dd"],
        "leaves out the loop": [],
        "stops after one pass of the loop": ["cc"],
        "leaves out `sorted()`": ["dd", "cc"],
        "leaves out `word = word.strip()`": ["bb", "dd"],
        "leaves out `.strip()`": ["bb", "dd"],
        "leaves out the branch `if word.isalpha() and len(word) > 1`": [],
        "leaves out the check `if word.isalpha() and len(word) > 1`": ["cc", "12"],
        "leaves out `word.isalpha()`, one side of an `and`,": ["cc", "12"],
        "leaves out `len(word) > 1`, one side of an `and`,": ["cc", "a"],
        "leaves out `kept.append(word)`": [],
        "leaves out the slice `[:limit]`": ["cc", "bb", "dd"],
    }


def test_an_async_generator_stays_one_under_each_mutant():
    source = """
    async def f(texts):
        for text in texts:
            try:
                yield abs(int(text))
            except ValueError:
                continue
    """

    async def collect(f):
        return [number async for number in f(["-1", "x", "2"])]

    assert _answers(source, lambda f: asyncio.run(collect(f))) == {
        "leaves out the loop": [],
        "stops after one pass of the loop": [1],
        "leaves out `except ValueError`": ValueError,
        "leaves out `yield abs(int(text))`": [],
        "leaves out `abs()`": [-1, 2],
    }


@pytest.mark.parametrize(
    "body",
    [
        "logger.log(10, x.strip())",
        "if x: warnings.warn('old')",
        "assert x and x.strip()",
        "x = typing.cast(str, x)",
        "x = list(x)",
        "x = x[:]",
        "if sys.version_info < (3,): return 7",
    ],
)
def test_what_no_test_can_depend_on_is_no_step(body):
    assert step_mutants(last_function(ast.parse(f"def f(x):\n    {body}\n    return x"))) == []


@pytest.mark.parametrize("shortcut", ["if not x: return []", "if x in _cache: return _cache[x]"])
def test_a_fast_path_may_be_left_out_but_may_not_be_the_only_path(shortcut):
    (mutant,) = step_mutants(last_function(ast.parse(f"def f(x):\n    {shortcut}\n    return [*x]")))
    assert mutant.description.startswith("leaves out the check")


def test_a_guard_names_its_exception_and_its_line():
    source = 'def f(a, b):\n    """Add."""\n    total = a + b\n    if a < 0 or b < 0:\n        raise ValueError(a)\n'
    mutants = all_step_mutants(last_function(ast.parse(source)))
    assert [mutant.raises for mutant in mutants] == ["ValueError"] * 3
    assert mutants[0].description == "leaves out the branch `if a < 0 or b < 0` on line 2 of its body"


def test_slips_are_the_mistakes_that_people_make():
    tree = ast.parse("def f(a, b):\n    return a is None, b.get(a, 1), re.sub('-+', '-', a)")
    slipped = []
    for mutant in slips(last_function(tree)):
        slipped.append(ast.unparse(mutant.replacement))
    assert slipped == ["not a", "b.get(a) or 1", "re.sub('-', '-', a)"]


BRANCHING = """
def f(numbers):
    for number in numbers:
        if any(number % divisor == 0
               for divisor in (2, 3)):
            yield number
    if numbers:
        yield 0
"""


@pytest.mark.parametrize(
    ("numbers", "taken", "coverage"),
    [
        ([], {(3, False), (7, False)}, 4 / 11),
        ([4], {(3, True), (3, False), (4, True), (7, True)}, 9 / 11),
        ([5], {(3, True), (3, False), (4, False), (7, True)}, 8 / 11),
    ],
)
def test_the_branches_that_a_run_takes(numbers, taken, coverage):
    tree = ast.parse(BRANCHING)
    function = _load(tree)
    arcs = set()
    earlier_tracer = sys.gettrace()
    sys.settrace(lambda frame, *_: arc_tracer(frame, arcs) if frame.f_code.co_filename == "<subject>" else None)
    try:
        list(function(numbers))
    finally:
        sys.settrace(earlier_tracer)
    branches = branches_of(last_function(tree))
    assert {(branch.header.start, branch.enters) for branch in branches if branch.is_among(arcs)} == taken
    assert branch_coverage(last_function(tree), arcs) == pytest.approx(coverage)


def test_a_conversion_under_another_name_is_no_step():
    function = ast.parse("def f(x):\n    kind: type = int\n    return kind(x) + clean(x)").body[0]
    assert [mutant.description.split("`")[1] for mutant in step_mutants(function)] == ["clean()"]
