"""How values cross from a sample that runs inside its project, and where its function is put."""

import ast
import collections
import dataclasses
import datetime
import decimal
import enum

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codexlab.pysource.objects import ResultWriter
from codexlab.pysource.syntax import last_function
from codexlab.verifier.harness.project.calls import send_calls_to_sample
from codexlab.verifier.harness.project.placing import parse_outline, with_sample
from codexlab.verifier.harness.project.values import read_value, same


class Color(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Box:
    side: float
    color: Color


def crossed(value):
    return read_value(ResultWriter(lambda cls: cls.__name__ if cls in (Color, Box) else None).write(value, 10_000))


KEYS = st.one_of(st.integers(-9, 9), st.text("ab'", max_size=3), st.sampled_from(Color), st.dates(), st.none())
VALUES = st.recursive(
    st.one_of(KEYS, st.binary(max_size=3), st.builds(Box, st.integers(0, 3), st.sampled_from(Color)), st.timedeltas()),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3), st.tuples(inner), st.dictionaries(KEYS, inner, max_size=3), st.frozensets(KEYS)
    ),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_values_are_the_same_after_crossing_exactly_when_they_are_equal(first, second):
    assert same(crossed(first), crossed(first))
    assert same(crossed(first), crossed(second)) == (first == second)


@pytest.mark.parametrize(
    ("actual", "expected", "is_same"),
    [
        (0.1 + 0.2, 0.3, True),
        (Box(0.1 + 0.2, Color.RED), Box(0.3, Color.RED), True),
        (0.3001, 0.3, False),
        (collections.defaultdict(list, b=[1], a=[]), {"a": [], "b": [1]}, True),
        (decimal.Decimal("1.50"), decimal.Decimal("1.5"), True),
        (datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), datetime.datetime(2020, 1, 1), False),
        ([1.0000001, 2], numpy.array([1.0, 2.0]), True),
        (numpy.array([]), [1], False),
        ((1, 2), [1, 2], False),
    ],
)
def test_values_are_compared_as_in_a_standalone_test(actual, expected, is_same):
    assert same(crossed(actual), crossed(expected)) == is_same


def test_a_frame_crosses_with_its_index_and_its_missing_values():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1.5, None]}, index=["x", "y"])
    assert repr(crossed(frame)) == "pandas.DataFrame({'a': [1.5, None]}, index=['x', 'y'])"
    assert same(crossed(frame), crossed(frame.copy()))
    assert not same(crossed(frame), crossed(frame.reset_index(drop=True)))


def test_the_text_of_a_value_is_never_run():
    assert repr(read_value("__import__('os').system('exit')")) == "__import__('os').system('exit')"
    with pytest.raises(ValueError, match="not a value"):
        read_value("[x for x in 'ab']")


def test_an_assert_that_only_the_sample_could_judge_is_refused():
    with pytest.raises(SyntaxError, match="line 2"):
        send_calls_to_sample(ast.parse("def check(candidate):\n    for n in (1, 2):\n        assert candidate(n)"))


@pytest.mark.parametrize("prompt", ["def f(\n    a,\n):\n", "class A:\n\tasync def f(self):  # a remark\n"])
def test_a_prompt_may_end_with_a_bare_signature(prompt):
    assert last_function(parse_outline(prompt)).name == "f"


def test_a_method_is_placed_with_its_new_helpers_and_the_files_own_decorators_and_members():
    module = """
class A:
    def helper(self): return 'real'
    @property
    def size(self): return 'original'
    @size.setter
    def size(self, value): self.stored = value
    def later(self): return 'later'
"""
    outline = "class A:\n    def helper(self): ...\n    @property\n    def size(self):\n        'Doc.'\n"
    sample = (
        "import math\n" + outline + "        return self.helper(), self.new(), math.e\n    def new(self): return 1\n"
    )
    namespace = {}
    exec(compile(with_sample(ast.parse(module), "A.size", sample, outline), "", "exec"), namespace)
    instance = namespace["A"]()
    instance.size = 3
    assert (instance.size, instance.stored, instance.later()) == (("real", 1, namespace["math"].e), 3, "later")


def placed(module, outline, sample):
    namespace = {}
    exec(compile(with_sample(ast.parse(module), "f", sample, outline), "", "exec"), namespace)
    return namespace


def test_a_samples_names_do_not_clash_with_those_that_its_prompt_leaves_out():
    module = """
from datetime import datetime
def clean(text): return 'real'
def shown(): return 'real'
def f(text): pass
def other(): return datetime(2020, 1, 2).day, clean('')
"""
    outline = "# def shown():\ndef f(text):\n    'Doc.'\n"
    sample = """
import datetime
def clean(text): return text.strip()
def shown(): return 'copy'
def twice(clean): return 2 * clean
def f(text): return clean(text), datetime.date.min.year, shown(), twice(clean=2)
"""
    namespace = placed(module, outline, sample)
    assert namespace["f"](" a ") == ("a", 1, "real", 4)
    assert namespace["other"]() == (2, "real")


def test_a_sample_may_postpone_its_annotations():
    sample = "from __future__ import annotations\ndef g(a: Later): return a\ndef f(a: Later) -> Later: return g(a)\n"
    assert placed("def f(a): pass", "def f(a):\n    'Doc.'\n", sample)["f"](3) == 3
