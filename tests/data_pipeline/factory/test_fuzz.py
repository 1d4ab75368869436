"""The fuzz step: what it reads from a function, which inputs it makes, and which cases it finds in the sandbox."""

import ast
import datetime
import email.utils
import inspect
import random
import re
import textwrap
import time
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.fuzz.inside.docstrings import promised_errors, rules_for
from codexlab.data_pipeline.factory.fuzz.inside.generator import InputGenerator
from codexlab.data_pipeline.factory.fuzz.inside.guards import SideEffectError, TooSlow, cpu_limit
from codexlab.data_pipeline.factory.fuzz.inside.hints import Unknown, likely_type
from codexlab.data_pipeline.factory.fuzz.inside.inputs import Inputs
from codexlab.data_pipeline.factory.fuzz.inside.mutating import mutate_value
from codexlab.data_pipeline.factory.fuzz.inside.patterns import Pattern, generate_match
from codexlab.data_pipeline.factory.fuzz.inside.subject import Subject, argument_list
from codexlab.data_pipeline.factory.fuzz.inside.usage import ARRAY, UsageFinder
from codexlab.data_pipeline.factory.fuzz.step import fuzz
from codexlab.data_pipeline.factory.records import RECORDED, Cases, Draft, Program
from codexlab.data_pipeline.factory.shards import Sandboxes
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.literals import NotSerializable
from codexlab.pysource.mutants import split_mutants
from codexlab.pysource.syntax import last_function

CONFIG = MineConfig(workers=1)


def draft_of(source, **fields):
    source = textwrap.dedent(source).lstrip()
    tree = ast.parse(source)
    function = last_function(tree)
    name = function.name if function is tree.body[-1] else f"{tree.body[-1].name}.{function.name}"
    description = ast.get_docstring(function) or ""
    lines = source.splitlines(keepends=True)
    body_start = function.body[0].end_lineno if description else function.lineno
    program = Program(
        signature="".join(lines[: function.lineno]),
        docstring="".join(lines[function.lineno : body_start]),
        body="".join(lines[body_start:]),
        margin=" " * function.col_offset,
    )
    return Draft(name, program, description, **fields)


def inputs_of(source):
    draft = draft_of(source)
    return Inputs(Subject(draft.program.text), draft, {}, random.Random(0))


# Docstrings


@pytest.mark.parametrize(
    ("docstring", "allowed", "ruled_out"),
    [
        ("n must be a non-negative integer.", [0, 7], [-1, 1.5]),
        ("The factorial of a positive number.", [1], [0, -3]),
        ("Whether n is positive.", [-1, 0, 1], []),
        ("Return a sorted list of the items.", [[2, 1]], []),
        ("Search a list. n must be sorted and not empty.", [[1, 2]], [[2, 1], []]),
        (":param n: a probability in [0, 1]", [0, 0.5, 1], [1.2, -0.1]),
        ("Args:\n    n (int): The size, at least 3.\n    m (int): At most 2.", [3, 9], [2]),
        ("Defined for 1 <= n <= 3999.", [1, 3999], [0, 4000]),
        ("Raises ValueError if n is negative.", [-1, 1], []),
        ("n must have at least 2 items.", [[0, 0]], [[5]]),
        ("n must be in the range (2, 8).", [5], [9]),
        (":param n: a point, such as (3, 4)", [(0, 9)], []),
        (":param n: a pair (3, 4) or a list 1, 2, 5", [(0, 9)], []),
        (":param n: a level (0-9)", [9], [10]),
    ],
)
def test_what_a_docstring_rules_out(docstring, allowed, ruled_out):
    rules = rules_for("n", docstring, is_only_parameter=True)
    assert [value for value in [*allowed, *ruled_out] if all(rule(value) for rule in rules)] == allowed


@pytest.mark.parametrize(("body", "is_ruled_out"), [("len(set(n))", False), ("len(n)", True)])
def test_what_the_function_itself_does_is_no_rule_for_its_input(body, is_ruled_out):
    inputs = inputs_of(f'def f(n):\n    """The number of the distinct items."""\n    return {body}\n')
    assert inputs.is_ruled_out({"n": [1, 1]}) == is_ruled_out


def test_a_rule_binds_only_the_parameter_that_it_names():
    inputs = inputs_of('def f(size, shift):\n    """size must be positive."""\n    return size + shift\n')
    assert inputs.is_ruled_out({"size": 0, "shift": 1})
    assert not inputs.is_ruled_out({"size": 1, "shift": 0})


@pytest.mark.parametrize(
    ("docstring", "names"),
    [
        (":raises KeyError: if it is missing", ["KeyError"]),
        ("Raises:\n    ValueError: If empty.\n    TypeError: If no text.", ["ValueError", "TypeError"]),
        ("An exception is raised for zero.", ["Exception"]),
        ("Return None instead of raising a ValueError.", []),
        ("It never raises an error.", []),
    ],
)
def test_what_a_docstring_promises(docstring, names):
    assert list(promised_errors(docstring, {})) == names


@pytest.mark.parametrize(
    ("values", "sentence"),
    [
        ({"items": []}, "The list may be empty."),
        ({"items": None}, "None counts as nothing."),
        ({"low": -1}, "A negative bound counts from the end."),
        ({"low": 9, "high": 2}, "The bounds are swapped if need be."),
    ],
)
def test_an_odd_input_is_an_edge_case_unless_the_docstring_speaks_of_it(values, sentence):
    source = 'def f(items, low, high):\n    """A slice. {}"""\n    return items[low:high]\n'
    ordinary = {"items": [1, 2], "low": 0, "high": 5}
    silent = inputs_of(source.format(""))
    assert not silent.is_edge(ordinary)
    assert silent.is_edge(ordinary | values)
    assert not inputs_of(source.format(sentence)).is_edge(ordinary | values)


# Usage and type hints


def usage_of_x(subject):
    return UsageFinder(subject.tree, subject.namespace).of(subject.node, "x")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return x.split()", str),
        ("return x % 2", int),
        ("return x / 2", float),
        ("return '-' * x", int),
        ("return x['name']", dict),
        ("return x[0, 1]", ARRAY),
        ("return ', '.join(x)", list[str]),
        ("return [item.upper() for item in x]", list[str]),
        ("return [item == 'a' for item in x]", str),
        ("first, second = x; return first / 2", tuple[float, float]),
        ("alias = x; return alias.year", datetime.date),
        ("return helper(1, x)", bytes),
        ("return x", None),
    ],
)
def test_a_parameters_use_suggests_its_type(body, expected):
    subject = Subject(f"def helper(count, data):\n    return data.decode()\ndef f(x):\n    {body}\n")
    assert usage_of_x(subject).likely_type == expected


def test_usage_holds_the_values_that_the_code_compares_and_looks_up():
    subject = Subject("UNITS = {'m': 1, 'km': 1000}\ndef f(x):\n    return x['unit'] in UNITS and x.get('size')\n")
    usage = usage_of_x(subject)
    assert sorted(usage.keys) == ["size", "unit"]
    assert usage.item.choices == ["km", "m"]


@pytest.mark.parametrize(
    ("declaration", "docstring", "body", "expected"),
    [
        ("x: float", ":type x: str", "return x % 2", float),
        ("x: 'np.ndarray'", "", "return x", ARRAY),
        ("x: list", "", "return ''.join(x)", list[str]),
        ("x: 'Absent'", "", "return x", Unknown),
        ("x", ":param bytes x: the payload", "return x", bytes),
        ("x", "Args:\n    x (list of int): The sizes.", "return x", list[int]),
        ("x", "x : number\n    The size.", "return range(x)", int),
        ("x", "Sort the list of strings `x`.", "return x", list[str]),
        ("x=True", "", "return x", bool),
        ("x", "", "return isinstance(x, (int, str))", int | str),
        ("x", "", "return x.absent", Unknown),
        ("x", "", "return x", None),
        ("words", "", "return len(words)", list[str]),
    ],
)
def test_a_parameters_type_comes_from_the_most_reliable_evidence(declaration, docstring, body, expected):
    subject = Subject(f"def f({declaration}):\n    {body}\n")
    (parameter,) = subject.parameters
    usage = UsageFinder(subject.tree, subject.namespace).of(subject.node, parameter.name)
    assert likely_type(parameter, docstring, usage, subject) == expected


# Generating and mutating inputs


def generated_values(hint, name=""):
    subject = Subject("import enum\nclass Side(enum.Enum):\n    LEFT = 1\n    RIGHT = 2\ndef f(x):\n    return x\n")
    generator = InputGenerator(subject, "", random.Random(0), generate_object=None)
    values = []
    for _ in range(30):
        generator.choose_sizes()
        values.append(eval(generator.generate(hint, name), subject.scope))
    return values


@pytest.mark.parametrize("hint", [int, float, str, bool, bytes, complex, set, dict, datetime.date, datetime.timedelta])
def test_generated_values_vary_and_have_the_hinted_type(hint):
    values = generated_values(hint)
    assert {type(value) for value in values} == {hint}
    assert len(set(map(repr, values))) > 1


def test_generated_values_follow_nested_hints_and_the_parameters_name():
    for mapping in generated_values("dict[str, tuple[int, bool]]"):
        assert {(type(key), *map(type, pair)) for key, pair in mapping.items()} == {(str, int, bool)}
    assert set(generated_values("Literal['r', 'w']")) == {"r", "w"}
    assert {side.name for side in generated_values("Side")} == {"LEFT", "RIGHT"}
    assert {type(value) for value in generated_values("int | str")} == {int, str}
    assert sum(year >= 1950 for year in generated_values(int, "year")) > 15
    with pytest.raises(NotSerializable, match="connection"):
        generated_values("Absent", "connection")


@pytest.mark.parametrize("pattern", [r"\d{4}-\d\d", r"(ab|c)+[x-z]?", r"^\w+@[^@]+\.org$"])
def test_a_generated_string_matches_its_pattern(pattern):
    rng = random.Random(0)
    for _ in range(20):
        assert re.fullmatch(pattern, generate_match(Pattern(pattern, 0), rng))


ATOMS = st.booleans() | st.integers(-999, 999) | st.floats(-1e6, 1e6) | st.text(max_size=9) | st.binary(max_size=4)


@given(
    st.recursive(ATOMS, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=5),
    st.booleans(),
    st.integers(),
)
def test_a_mutated_value_keeps_its_type_and_a_mild_mutation_its_sign(value, is_bold, seed):
    generator = types.SimpleNamespace(numbers=[7, 0.5], strings=["-"])
    new = ast.literal_eval(mutate_value(repr(value), generator, random.Random(seed), is_bold, [3.0]))
    assert type(new) is type(value)
    if type(value) in (int, float) and not is_bold:
        assert new * value >= 0


def test_a_mutation_changes_one_argument_and_never_spells_out_a_default():
    inputs = inputs_of("def f(size: int, text: str, flag=False):\n    return size\n")
    parent = {"size": "3", "text": "'cat'"}
    changed = set()
    for _ in range(100):
        child = inputs.mutate(parent, is_bold=True)
        differences = {name for name, _ in child.items() ^ parent.items()}
        assert len(differences) <= 1 and child.get("flag") != "False"
        changed |= differences
    assert changed == {"size", "text", "flag"}


def test_an_integer_is_moved_to_a_boundary_or_just_past_it():
    inputs = inputs_of("def f(size: int):\n    return size\n")
    sizes = {inputs.at_boundary({"size": "3"}, [500, 0.5])["size"] for _ in range(100)}
    assert sizes == {"3", "4", "500", "501"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"a": "1", "b": "3", "c": "4"}, "1, b=3, c=4"),
        ({"a": "1", "rest": "(5,)"}, "1, 2, *(5,)"),
        ({"a": "1", "more": "{}"}, "1, **{}"),
    ],
)
def test_what_has_a_default_goes_by_keyword_unless_star_args_follow(arguments, expected):
    parameters = inspect.signature(lambda a, b=2, *rest, c=0, **more: None).parameters
    assert argument_list(list(parameters.values()), arguments) == expected


# Guards


def test_a_side_effect_is_refused_only_where_it_is_reached_and_is_noticed_even_if_caught():
    draft = draft_of("""
        from time import time as now
        def f(is_timed):
            try:
                return now() if is_timed else 0
            except:
                return -1
    """)
    subject = Subject(draft.program.text)
    assert (subject.call({"is_timed": False}).result, subject.guards.reached) == ("0", "")
    assert (subject.call({"is_timed": True}).result, subject.guards.reached) == ("-1", "time.time")


def test_a_parameter_may_be_named_like_a_function_with_side_effects():
    assert Subject("def f(input):\n    return input + 1\n").call({"input": 1}).result == "2"


@pytest.mark.parametrize("field", ["input: str", "input"])
def test_a_field_may_be_named_like_a_function_with_side_effects(field):
    subject = Subject(f"class Job:\n    {field} = 'a'\n\n    def size(self):\n        return len(self.input)\n")
    assert subject.owner().size() == 1


def test_the_standard_library_may_not_read_the_clock_during_a_call():
    real_time = time.time
    with pytest.raises(SideEffectError), Subject("def f(x):\n    return x\n").guards.no_clock():
        email.utils.formatdate()
    assert time.time is real_time


def test_the_cpu_limit_strikes_again_if_it_is_swallowed():
    strikes = 0
    with pytest.raises(TooSlow), cpu_limit(0.02):
        try:
            while True:
                pass
        except TooSlow:
            strikes += 1
        while True:
            pass
    assert strikes == 1


# The whole step, in the sandbox


@pytest.fixture(scope="module")
def sandbox():
    with Sandboxes(CONFIG) as opened:
        yield opened.alone


def first_argument(case):
    return ast.literal_eval(ast.parse(case.call, mode="eval").body.args[0])


POSTAGE = '''
    def postage(grams: int):
        """The price band of a letter. grams must be positive.

        >>> postage(11)
        0
        """
        if grams <= 20:
            return 0
        if grams <= 7300:
            return 1
        return 2
'''


def test_every_branch_is_reached_by_allowed_inputs_with_right_answers(sandbox):
    fuzzed = fuzz(draft_of(POSTAGE), CONFIG, sandbox)
    assert fuzzed.body_lines == {7, 8, 9, 10, 11} == set().union(*(case.lines for case in fuzzed.cases))
    for case in fuzzed.cases:
        grams = first_argument(case)
        assert grams > 0 and int(case.result) == (grams > 20) + (grams > 7300)


def test_every_mutant_is_killed_and_a_second_run_finds_the_same_cases(sandbox):
    draft = draft_of(POSTAGE)
    first, second = (fuzz(draft, CONFIG, sandbox).cases for _ in range(2))
    mutant_count = len(split_mutants(draft.program.function()).for_choosing)
    assert set().union(*(case.kills for case in first)) == set(range(mutant_count))
    assert [(case.doctest, case.kills) for case in first] == [(case.doctest, case.kills) for case in second]


def test_recorded_calls_and_the_docstrings_examples_are_seeds(sandbox):
    cases = fuzz(draft_of(POSTAGE, calls=[{"grams": "4321"}]), CONFIG, sandbox).cases
    seeds = {case.call: case.is_shown for case in cases if case.rank == RECORDED}
    assert seeds == {"postage(4321)": False, "postage(11)": True}


@pytest.mark.parametrize(
    ("promise", "expected"), [("Raises ValueError for an empty list.", {"ValueError"}), ("", set())]
)
def test_an_exception_gets_a_case_only_if_it_is_promised(sandbox, promise, expected):
    draft = draft_of(f'''
        def spread(values: list[int]):
            """The largest value less the smallest. {promise}"""
            if len(values) == 0:
                raise ValueError("no values")
            return max(values) - min(values)
    ''')
    raising = [case for case in fuzz(draft, CONFIG, sandbox).cases if case.raises]
    assert {case.raises for case in raising} == expected
    assert all(len(first_argument(case)) == 0 for case in raising)


def test_a_changed_argument_is_watched(sandbox):
    draft = draft_of('''
        def extend_twice(values: list[int], extra: list[int]):
            """Append the extra values twice, in place."""
            values += extra * 2
    ''')
    for case in fuzz(draft, CONFIG, sandbox).cases:
        (assignment,) = case.setup
        before = ast.literal_eval(assignment.removeprefix("values = "))
        extra = ast.literal_eval(case.call.removeprefix("extend_twice(values, ").removesuffix(")"))
        assert case.after == (("values", repr(before + extra * 2)),)


def test_a_method_is_called_on_built_objects_and_its_cache_is_not_watched(sandbox):
    source = '''
        class Tally:
            def __init__(self):
                self.total = 0
                self.cache = None

            def add(self, amount: int):
                self.total += amount

            def take(self):
                """Return the total, and set it to zero."""
                self.cache, self.total = self.total, 0
                return self.cache
    '''
    cases = fuzz(draft_of(source, builders=["add"]), CONFIG, sandbox).cases
    assert len({case.result for case in cases}) > 5
    for case in cases:
        amounts = re.findall(r"tally\.add\((-?\d+)\)", "\n".join(case.setup))
        assert (case.setup[0], case.call) == ("tally = Tally()", "tally.take()")
        assert (int(case.result), case.after) == (sum(map(int, amounts)), (("tally.total", "0"),))


@pytest.mark.parametrize(
    ("header", "result", "reason", "detail"),
    [
        ("import time", "time.time() + n", "depends_on_environment", "time.time"),
        ("", "object()", "unwritable_values", "object"),
        ("", "{}[object()]", "no_valid_input", "KeyError: <object object>"),
        ("{}[object()]", "n", "reference_fails", "KeyError: <object object>"),
        ("", "{}['gone']", "no_valid_input", "KeyError: 'gone'"),
        ("seen = []", "seen.append(n) or len(seen)", "not_deterministic", "the same call gave another answer"),
        ("import numpy", "numpy.sign(n)", "needs_other_modules", "numpy"),
    ],
)
def test_a_draft_without_usable_cases_is_dropped_with_its_reason(sandbox, header, result, reason, detail):
    draft = draft_of(f'{header}\ndef f(n: int):\n    """Anything."""\n    return {result}\n')
    with pytest.raises(Unsuitable) as raised:
        fuzz(draft, MineConfig(numpy=False), sandbox)
    assert raised.value.reason == reason and raised.value.detail.startswith(detail)


def test_the_sandbox_cannot_make_up_a_kind_of_failure():
    reply = {"cases": [], "body_lines": [], "commonest_failure": ["invented", "detail"], "is_repeatable": True}
    with pytest.raises(ValueError, match="invented"):
        Cases.from_json(reply)
