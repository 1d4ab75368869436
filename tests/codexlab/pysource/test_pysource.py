import ast
import doctest
import sys
from pathlib import Path

import pytest

import codexlab.pysource
from codexlab.pysource.cases import CallCase, calling_candidate
from codexlab.pysource.doctests import Example, examples_in, prose
from codexlab.pysource.functions import functions_in
from codexlab.pysource.mutants import one_token_mutants, split_mutants
from codexlab.pysource.names import global_names, import_lines
from codexlab.pysource.side_effects import has_side_effects
from codexlab.pysource.syntax import last_function, working_nodes


def test_it_imports_only_the_standard_library_and_itself():
    for path in Path(codexlab.pysource.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert {alias.name.partition(".")[0] for alias in node.names} <= sys.stdlib_module_names
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 1 or node.module.partition(".")[0] in sys.stdlib_module_names, path


def test_examples_are_found_whatever_their_indentation():
    docstring = "Add.\n\n>>> add(1,\n  ... 2)\n3\n\nOr not:\n\n    >>> add(1)\n   Traceback (most recent call last):\n"
    assert examples_in(docstring) == [Example("add(1,\n2)", raises=False), Example("add(1)", raises=True)]
    assert prose(docstring).split() == ["Add.", "Or", "not:"]


@pytest.mark.parametrize(
    "case",
    [
        CallCase(call="sorted([2, 1])", result="[1, 2]"),
        CallCase(call="{}.get(1)", result="None"),
        CallCase(setup=("items = [2, 1]",), call="items.sort()", result="None", after=(("items", "[1, 2]"),)),
        CallCase(setup=("items = [2, 1]",), call="items.pop()", result="1", after=(("items", "[2]"),)),
    ],
)
def test_a_case_is_a_doctest_that_passes_and_checks_something(case):
    test = doctest.DocTestParser().get_doctest(case.doctest, {}, "case", None, 0)
    assert test.examples[-1].want and doctest.DocTestRunner().run(test).failed == 0


def test_only_calls_of_the_entry_point_become_calls_of_the_candidate():
    assert calling_candidate("Box.merge(Box(1), kind=Box)", "Box") == "candidate.merge(candidate(1), kind=Box)"


def test_mutants_leave_docstrings_messages_and_the_tree_alone():
    tree = ast.parse('def f(x: int = 5):\n    """Text."""\n    print("seen", 7)\n    return x < 3')
    original = ast.unparse(tree)
    mutants = split_mutants(last_function(tree))
    last_lines = []
    for mutant in [*mutants.for_choosing, *mutants.for_scoring]:
        with mutant.applied():
            last_lines.append(ast.unparse(tree).splitlines()[-1].strip())
    assert sorted(last_lines) == ["return x < 2", "return x < 4", "return x <= 3", "return x > 3"]
    assert len(mutants.for_scoring) == 2 and ast.unparse(tree) == original


def test_a_one_token_mutant_keeps_the_layout():
    assert list(one_token_mutants("y  = max(x,1)  # + 2\n")) == ["y  = min(x,1)  # + 2\n", "y  = max(x,2)  # + 2\n"]


@pytest.mark.parametrize(
    ("source", "signature", "body"),
    [
        ("def f(): return 1\n", "def f():\n", "    return 1\n"),
        ('def f():\n    # why\n    """Doc."""\n    return 1\n', "def f():\n", "    # why\n    return 1\n"),
        ('@cache\ndef é():\n    "é"; return 1\n', "@cache\ndef é():\n", "    return 1\n"),
    ],
)
def test_a_function_is_cut_into_signature_and_body(source, signature, body):
    (function,) = functions_in(source, ast.parse(source))
    assert (function.signature, function.body) == (signature, body)


def test_names():
    function = ast.parse("def f(a: Hint):\n    return [g(b) for b in a], b")
    assert global_names(function) == {"g", "b"}
    imports = [("os", "", "os"), ("os.path", "", "os.path"), ("numpy", "", "np"), ("re", "sub", "replace")]
    assert import_lines(imports) == ["import numpy as np", "import os.path", "from re import sub as replace"]


def test_raising_and_reporting_are_no_work():
    tree = ast.parse("log.warning(a)\nmsg = b\nassert c\nraise d\ne")
    assert [node.id for node in working_nodes(tree) if isinstance(node, ast.Name)] == ["e"]


def test_side_effects():
    assert all(map(has_side_effects, ["os.getcwd", "datetime.datetime.now", "numpy.random.rand", "open"]))
    assert not any(map(has_side_effects, ["os.path.join", "datetime.datetime", "numpy.array", "sys.maxsize"]))
