"""The examples that are added to docstrings: each is a doctest that passes in its own prompt."""

import dataclasses
import pickle
import sys

import pytest

import codexlab
from codexlab.data_pipeline.datasets.checking import Conditions, check_shard, read_candidates
from codexlab.data_pipeline.datasets.set_order import with_sets_reversed
from codexlab.data_pipeline.factory.fuzz.inside.showing import with_examples
from codexlab.data_pipeline.factory.fuzz.inside.subject import MODULE, Subject
from codexlab.data_pipeline.factory.records import MILD, Case
from codexlab.problems.candidate import Candidate
from codexlab.problems.problem import Problem
from codexlab.sandbox.config import SandboxConfig

BOX = "import dataclasses\n@dataclasses.dataclass\nclass Box:\n    side: int"


def shown(header, body, call, result, docstring="", **fields):
    nothing = frozenset()
    sets = {"echoes": nothing, "lines": nothing, "members": nothing, "kills": nothing}
    case = Case(call=call, result=result, answer=result, rank=MILD, is_edge=False, is_shown=False, **sets, **fields)
    (case,) = with_examples([case], Subject(f"{header}\ndef f(x):\n    {body}\n"), docstring)
    del sys.modules[MODULE]
    return case


@pytest.mark.parametrize(
    ("header", "body", "call", "result", "example"),
    [
        ("from datetime import date", "return x.day", "f(datetime.date(2020, 1, 2))", "2", "f(date(2020, 1, 2))\n2"),
        ("import datetime as dt", "return x.days", "f(datetime.timedelta(3))", "3", "f(dt.timedelta(3))\n3"),
        ("", "return x.days", "f(datetime.timedelta(3))", "3", "import datetime\n>>> f(datetime.timedelta(3))\n3"),
        (
            "from datetime import datetime",
            "return x.days",
            "f(datetime.timedelta(3))",
            "3",
            "from datetime import timedelta\n>>> f(timedelta(3))\n3",
        ),
        ("", "return int(x)", "f(Decimal('2'))", "2", "from decimal import Decimal\n>>> f(Decimal('2'))\n2"),
        ("import pathlib", "return pathlib.Path(x)", "f('a')", "pathlib.Path('a')", "f('a')\nPosixPath('a')"),
        ("", "return set(x)", "f('ab')", "{'a', 'b'}", "f('ab') == {'a', 'b'}\nTrue"),
        ("", "print(x + '\\n'); return 1", "f('a')", "1", "f('a')\na\n<BLANKLINE>\n1"),
        ("", "return None", "f(1)", "None", "f(1) is None\nTrue"),
        ("class Odd(dict): pass", "return Odd(a=x)", "f(1)", "{'a': 1}", "f(1)\n{'a': 1}"),
        ("class Odd: pass", "return Odd", "f(1)", "Odd", "f(1) == Odd\nTrue"),
        (BOX, "return Box(x)", "f(1)", "Having(Box, side=1)", "f(1)\nBox(side=1)"),
    ],
)
def test_an_example_uses_the_modules_names_and_shows_what_the_interpreter_prints(header, body, call, result, example):
    assert shown(header, body, call, result).example == f">>> {example}\n"


def test_an_object_is_shown_only_by_a_repr_which_the_prompt_then_keeps():
    assert not shown("class Odd: pass", "return Odd()", "f(1)", "Having(Odd)").example
    case = shown("class Odd:\n    def __repr__(self): return 'Odd()'", "return Odd()", "f(1)", "Having(Odd)")
    assert (case.example, case.members) == (">>> f(1)\nOdd()\n", {"Odd.__repr__"})


def test_a_setup_prints_nothing_and_a_name_that_the_author_rebinds_is_imported_again():
    case = shown("", "x.clear()", "f(x)", "None", setup=("x = [1, 2]", "x.pop()"), after=(("x", "[]"),))
    assert case.example == ">>> x = [1, 2]\n>>> _ = x.pop()\n>>> f(x)\n>>> x\n[]\n"
    case = shown("from datetime import datetime", "return 1", "f(datetime.datetime.min)", "1", ">>> import datetime")
    assert case.example == ">>> from datetime import datetime\n>>> f(datetime.min)\n1\n"


def test_only_the_function_changes_when_sets_are_reversed_in_a_project():
    program = with_sets_reversed('A = list({1, 2})\ndef f(x):\n    """List."""\n    return list(x)\n', True)
    assert program.startswith('A = list({1, 2})\n\ndef f(x):\n    """List."""\n')
    namespace = {}
    exec(program, namespace)
    assert namespace["f"]({1, 2}) == [2, 1] and "_backwards" not in namespace


@pytest.mark.slow
def test_a_problem_whose_added_example_fails_as_a_doctest_is_dropped(tmp_path):
    def candidate(example):
        prompt = f'def f(x):\n    """Double it.\n\n    >>> f(the_authors)\n\n    {example}\n    2\n    """\n'
        problem = Problem("f", prompt, "    return 2 * x\n", "def check(f):\n    assert f(2) == 4\n", "f")
        return Candidate(problem, added_doctest=f"{example}\n2\n")

    shard = tmp_path / "shard"
    shard.write_bytes(pickle.dumps([candidate(f">>> f({argument})") for argument in ("1", "1.0", "one")]))
    check_shard(shard, SandboxConfig(workers=1), Conditions(codexlab.Limits(), seed=1), tmp_path)
    kept, *dropped = read_candidates(tmp_path)
    assert isinstance(kept, Candidate)
    assert [dataclasses.astuple(drop)[1:3] for drop in dropped] == [
        ("example_fails", "AssertionError: f(1.0) prints 2.0"),
        ("example_fails", "NameError: name 'one' is not defined"),
    ]
