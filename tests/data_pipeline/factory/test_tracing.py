import dataclasses
import datetime
import decimal
import fractions
import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.data_pipeline.factory.record.storage import is_value, parse_recorded_lines
from codexlab.environments.environment import Environment
from codexlab.pysource.literals import NotSerializable, literal

pytestmark = pytest.mark.slow

LIBRARY = '''
import math, random, time
import json as unused
from typing import List
import pytest
from shapes import tables
from shapes.errors import *
try:
    from math import no_such_root as root
except ImportError:
    def root(x):
        return x ** 0.5

SCALE = 3
SEEN = []
class Box: pass

def _triple(x):
    return x * SCALE

def scaled_root(values: List[int], offset=0):
    """The root of the tripled sum."""
    return math.sqrt(_triple(sum(values))) + offset

def area(side):
    """The area, in the table's units."""
    if side < 0:
        raise Negative(side)
    return tables.area(side) * root(SCALE)

def half(x: Box):
    """Halve an even number.

    >>> [half(n) for n in (2, 4, 8)]
    [1, 2, 4]
    """
    if x % 2:
        raise ValueError(x)
    return x // 2

def shown(x, by=1):
    """Add to a number.

    >>> shown(1), shown(2, 3), shown(by=2, x=7)
    (2, 5, 9)
    """
    return x + by

def marked(function):
    SEEN.append(function)
    return function

@marked
def threaded(x):
    """Add one to it."""
    return x + 1

def mutates(values):
    """Pop."""
    return values.pop()

def remembers(x):
    """Keep."""
    SEEN.append(x)
    return x * 2

def dice(x):
    """Roll."""
    return x * 100 + random.Random(0).randrange(6)

def clock(x):
    """Tell."""
    return x * 2 + int(time.time() < 0)

def hash_order(x):
    """List."""
    return list({f"{x}{letter}" for letter in "abcdefgh"})

def constant(x):
    """One."""
    return 1

def identity(x):
    """Echo."""
    return x

def boxed(x):
    """Box."""
    return [x, object()]

def foreign(x):
    """Compare."""
    return x == pytest.approx(2)

def undocumented(x):
    return -x

def generator(x):
    """Yield."""
    yield x + 1

def by_method(year, method):
    """The year's remainder by the length of the method's name."""
    return year % len(method)

def last_part(path):
    """What follows the last slash."""
    return path.split("/")[-1]

def never_called(side: int):
    """The volume of a cube."""
    return side**3

class Ledger:
    def __init__(self, owner):
        self.owner = owner
        self.entries = {}

    def book(self, account, amount):
        self.entries[account] = self.entries.get(account, 0) + amount

    def balance(self, account):
        """What has been booked to the account, in all."""
        return self.entries[account]

class Timed:
    def __init__(self, text):
        self.began = time.time()
        self._low, self._high = sorted(map(int, text.split("..")))

    def width(self):
        """The distance from the low end to the high one."""
        return self._high - self._low
'''
LIBRARY = re.sub(r'"""(\w+)\."""', r'"""\1, as its name says."""', LIBRARY)
TABLES = '''
SCALE = 10
def area(side):
    """Square and scale.

    More words.
    """
    return side * side * SCALE
'''
TESTS = """
import contextlib, pathlib, sys, threading
from library import *

def test_everything():
    for x in (1, 2, 3):
        scaled_root([x, x]), mutates([x]), remembers(x), dice(x), clock(x), hash_order(x)
        constant(x), identity(x), boxed(x), foreign(x), undocumented(x), list(generator(x)), area(x)
        thread = threading.Thread(target=threaded, args=(x,))
        thread.start()
        thread.join()
        with contextlib.suppress(ValueError):
            half(x)
    scaled_root([1], 5), [undocumented(x) for x in range(9)]
    [by_method(year, method) for method in ("julian", "orthodox", "western") for year in range(1700, 1900)]
    [last_part(each) for each in ("a/b", sys.prefix, sys.executable, __file__)]
    last_part(sys.modules["_codexlab.data_pipeline.factory.record.inside.recorder"].__file__)
    ledger = Ledger("Ann")
    ledger.book("rent", 700), ledger.balance("rent"), ledger.book("rent", 55), ledger.balance("rent")
    [Timed(text).width() for text in ("70..31", "2..900")]
    pathlib.Path("written").touch()
    assert False, "a failing test still counts"
"""


def write_library(folder):
    (folder / "shapes").mkdir(parents=True)
    files = {"shapes/__init__": "", "shapes/tables": TABLES, "shapes/errors": "class Negative(ValueError):\n    pass\n"}
    for name, text in (files | {"library": LIBRARY}).items():
        (folder / f"{name}.py").write_text(text)
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write_library(tmp_path_factory.mktemp("project"))
    (folder / "test_library.py").write_text(TESTS)
    (folder / "pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.2"\nlicense = "MIT"\n')
    return folder


@pytest.fixture(scope="module", params=["auto", "landlock"])
def traced(request, project, tmp_path_factory, read_rows):
    config = codexlab.TraceConfig(isolation=request.param, trivial=True, standalone=True)
    out = codexlab.trace_problems(project, tmp_path_factory.mktemp("traced"), config).out
    rows = read_rows(out / "problems.jsonl") + read_rows(out / "dropped.jsonl")
    own = {row["task_id"].removeprefix("library."): row for row in rows if row["task_id"].startswith("library.")}
    return own | {"config": config, "out": out}


def test_a_function_stands_alone_with_just_what_it_needs(traced, project):
    problem = traced["scaled_root"]
    assert problem["prompt"] == (
        "import math\nfrom typing import List\n\nSCALE = 3\n\n\ndef _triple(x):\n    return x * SCALE\n\n\n"
        'def scaled_root(values: List[int], offset=0):\n    """The root of the tripled sum."""\n'
    )
    assert problem["canonical_solution"] == "    return math.sqrt(_triple(sum(values))) + offset\n"
    assert "assert same(candidate([1], offset=5), 6.73205" in problem["test"]
    assert (problem["source"], problem["license"]) == ("demo 1.2", "MIT")
    assert not (project / "written").exists()


def test_helpers_come_from_other_modules_and_are_renamed_where_they_clash(traced):
    assert traced["area"]["canonical_solution"].endswith("return tables_area(side) * root(SCALE_2)\n")
    parts = ["class Negative(ValueError):", 'def tables_area(side):\n    """Square and scale."""\n', "\ndef root(x):"]
    assert all(part in traced["area"]["prompt"] for part in [*parts, "SCALE = 10", "SCALE_2 = 3"])


def test_other_settings_reuse_the_recording_and_examples_are_not_tests(project, traced, read_rows, monkeypatch):
    monkeypatch.delattr(Environment, "run")
    config = dataclasses.replace(traced["config"], describe_by_examples=True, licenses=("MIT",))
    out = codexlab.trace_problems(project, traced["out"], config, overwrite=True).out
    problems = {row["task_id"]: row for row in read_rows(out / "problems.jsonl")}
    assert {row["license"] for row in problems.values()} == {"MIT"}
    problem = problems["library.undocumented"]
    shown = re.findall(r">>> undocumented\((\d)\)", problem["prompt"])
    tested = re.findall(r"candidate\((\d)\)", problem["test"])
    assert len(shown) == 3 and sorted(shown + tested) == list("012345678")
    assert problem["docstring_origin"] == "examples"


def test_a_raise_is_not_a_return_and_threads_and_doctests_are_seen(traced):
    tests = re.findall(r"candidate\((-?\d+)\) == (.*)", traced["half"]["test"])
    assert tests and all(int(given) == 2 * int(result) for given, result in tests)
    assert "candidate(3) == 4" in traced["threaded"]["test"]
    assert [traced[name]["origin"] for name in ("threaded", "shown", "never_called")] == ["traced", "traced", "mined"]


def test_objects_are_built_as_the_tests_built_them_or_from_their_attributes(traced):
    built = "ledger = candidate('Ann')\n    ledger.book('rent', 700)\n    ledger.book('rent', 55)\n"
    assert f"{built}    assert ledger.balance('rent') == 755" in traced["Ledger.balance"]["test"]
    assert "def __init__(self, high, low):" in traced["Timed.width"]["prompt"]
    assert ">>> Timed(900, 2).width()\n        898" in traced["Timed.width"]["prompt"]


def test_early_calls_crowd_out_no_later_ones(traced):
    assert all(f"'{method}'" in traced["by_method"]["test"] for method in ("julian", "orthodox", "western"))


def test_nothing_of_the_host_or_the_test_runner_reaches_the_dataset(traced, project):
    text = (traced["out"] / "problems.jsonl").read_text()
    marks = sys.prefix, sys.base_prefix, project.name, "recorder.py"
    assert "last_part" in traced and not any(each in text for each in marks)
    counts = json.loads((traced["out"] / "manifest.json").read_text())["counts"]
    assert counts["own"]["kept"] == counts["kept"] and counts["candidates"] - counts["own"]["candidates"] < 3


def test_each_unsuitable_function_has_its_reason(traced):
    assert {name: row["reason"] for name, row in traced.items() if isinstance(row, dict) and "reason" in row} == {
        "remembers": "mutates_globals",
        "dice": "depends_on_environment",
        "clock": "depends_on_environment",
        "hash_order": "reference_fails",
        "constant": "constant_passes",
        "identity": "identity_passes",
        "boxed": "unwritable_values",
        "foreign": "needs_other_modules",
        "undocumented": "no_docstring",
        "_triple": "private",
        "marked": "no_docstring",
        "Ledger.book": "no_docstring",
        "Ledger.__init__": "special_method",
        "Timed.__init__": "special_method",
        "root": "no_docstring",
    }
    assert all(row["detail"] for row in traced.values() if isinstance(row, dict) and "reason" in row)


def test_a_hanging_project_costs_only_itself(tmp_path, read_rows, capsys):
    write_library(tmp_path / "hangs")
    tests = "from library import *\ndef test_hang():\n    [half(n) for n in (2, 4, 6)]\n    while True: pass\n"
    (tmp_path / "hangs" / "test_hang.py").write_text(tests)
    config = codexlab.TraceConfig(limits=codexlab.Limits(cpu_seconds=4))
    out = codexlab.trace_problems([tmp_path / "hangs", "module:html"], tmp_path / "out", config).out
    kept = {row["task_id"] for row in read_rows(out / "problems.jsonl")}
    assert "library.half" in kept and any(name.startswith("html.") for name in kept)
    assert "did not finish ('out of time')" in capsys.readouterr().err


def test_a_file_that_cannot_be_imported_is_reported_by_its_exception(tmp_path, capsys):
    write_library(tmp_path / "broken")
    (tmp_path / "broken" / "test_old.py").write_text("raise AttributeError('no float\\nSee the release notes.')\n")
    (tmp_path / "broken" / "test_new.py").write_text(
        "from library import *\ndef test(): [half(n) for n in (2, 4, 6)]\n"
    )
    codexlab.trace_problems([tmp_path / "broken"], tmp_path / "out", codexlab.TraceConfig(workers=1))
    assert "could not be imported, such as: 'AttributeError: no float'" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["open(1)", "1) or (2", "float(x)", "set().pop()", "[x for x in ()]", "1 # a\n"])
def test_code_in_a_recording_is_not_taken_as_a_value(text):
    row = {"function": ["m", "g", 1], "arguments": {"x": text}}
    assert not parse_recorded_lines([json.dumps(row), json.dumps(row)[:20]]).calls
    assert parse_recorded_lines([json.dumps(row | {"arguments": {"x": "built(own('m', 'C')(1), _.add(2))"}})]).calls


ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=5)
ATOMS |= st.dates() | st.timedeltas() | st.decimals() | st.fractions() | st.complex_numbers()


@given(
    st.recursive(ATOMS, lambda v: st.lists(v) | st.tuples(v) | st.dictionaries(st.text(), v) | st.sets(st.integers()))
)
def test_what_is_written_down_reads_back_equal(value):
    try:
        text = literal(value)
    except NotSerializable:
        assert len(repr(value)) > 50 or re.search("nan|inf", repr(value).lower())
    else:
        read = eval(text, {"datetime": datetime, "Decimal": decimal.Decimal, "Fraction": fractions.Fraction})
        assert is_value(text) and read == value and type(read) is type(value)
