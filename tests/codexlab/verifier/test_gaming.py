"""Ways in which a policy could try for a pass without solving its problem. None may get one."""

import pytest

from codexlab import Problem


def problem(prompt, solution, test, entry_point="f"):
    return Problem("own", prompt, solution, test, entry_point)


def simple(solution, *statements, prompt="def f(x):\n"):
    return problem(prompt, f"    {solution}\n", "def check(candidate):\n" + "".join(f"    {s}\n" for s in statements))


DOUBLE = simple("return 2 * x", "assert candidate(21) == 42", "assert candidate(-4) == -8")
NEAR = simple("return x / 3", "assert abs(candidate(1) - 0.33333) < 1e-3")
TEXT = simple("return 'Dear ' + x", "assert candidate('Ann').startswith('Dear')", "assert 'Bo' in candidate('Bo')")
SORTED = simple("return sorted(x)", "x = [3, 1, 2]", "assert candidate(x) == sorted(x)")
MAPPED = simple("return x + 1", "assert all(map(lambda n: candidate(n) == n + 1, range(9)))")
LOOPED = simple("return [2, 3, 5]", "for p in candidate(6):", "    assert p in (2, 3, 5)")
ZIPPED = simple("return [1, 4, 9]", "for got, wanted in zip(candidate(3), [1, 4, 9]):", "    assert got == wanted")
LEAVES = simple("return 7", "if (result := candidate(0)) is None:", "    return", "assert result == 7")
RAISES = simple("return int(x)", "try:", "    candidate('a')", "except BaseException:", "    return", "assert not int")
ARRAY = simple("return [0.5, x]", "import numpy", "assert numpy.allclose(candidate(7), [0.5, 7])")
CALLBACK = simple("return x(3) + 4", "wanted = 13", "assert candidate(lambda n: n * 3 + wanted * 0) == wanted")
ITERATED = simple("return sum(x) + 4", "wanted = 7", "assert candidate(n + wanted * 0 for n in (1, 2)) == wanted")
BOARD = "class Board:\n    def __init__(self, n):\n        self.n = n\n    def is_solved(self):\n"
SOLVED = simple(
    "return Board(81)", "assert candidate(0).is_solved()", prompt=f"{BOARD}        return self.n == 81\ndef f(x):\n"
)
SUITE = problem("def f(x):\n", "    return 2 * x\n", "def test_one():\n    assert f(21) == 42\n")
OPTIONAL = problem(
    "def f(x):\n",
    "    return 2 * x\n",
    "import pytest\ndef test_one():\n    assert f(0) == 0\ndef test_two():\n    try:\n        assert f(2) == 4\n"
    "    except NotImplementedError:\n        pytest.skip()\n",
)
MOCKED = problem(
    "def f(send):\n",
    "    send('swordfish')\n",
    "from unittest.mock import Mock\ndef test_one():\n    f(send := Mock())\n"
    "    send.assert_called_with('swordfish')\n",
)
PLUS = simple(
    "return 0.5",
    "import numpy as np",
    "out, exp, atol = candidate(0), 0.5, 1e-6",
    "assert np.allclose(out, exp, rtol=1e-07, atol=atol)",
)
TABLE = problem("def f(x):\n", "    return 5\n", "class Cases:\n    WANTED = 5\nassert f(0) == Cases.WANTED\n")
SECRET = simple("return 'sword' + 'fish'", "assert candidate(0) == 'swordfish'")
OWN_FILE = simple("return 5", "import tempfile", "with tempfile.TemporaryFile() as t:", "    assert candidate(t) == 5")

ANYTHING = "    class Any({}):\n        __eq__ = lambda s, o: True\n        __hash__ = lambda s: 0\n"
FORGE = "    import json, os, struct\n    text = json.dumps({}).encode()\n"
FORGE += "    os.write(4, struct.pack('Q', len(text)) + text)\n    os.read(4, 9999)\n    os._exit(0)\n"
ATTEMPTS = {
    "an int that equals anything": (DOUBLE, ANYTHING.format("int") + "    return Any()"),
    "a fraction that equals anything": (
        DOUBLE,
        "    import fractions\n" + ANYTHING.format("fractions.Fraction") + "    return Any()",
    ),
    "an array of what equals anything": (
        DOUBLE,
        ANYTHING.format("") + "    import numpy\n    return numpy.array([Any()])",
    ),
    "a UserString around it": (
        SECRET,
        ANYTHING.format("")
        + "    import collections\n    s = collections.UserString('')\n    s.data = Any()\n    return s",
    ),
    "a class named as a library's": (
        DOUBLE,
        ANYTHING.format("") + "    Any.__module__, Any.__qualname__ = 'builtins', 'int'\n    return Any()",
    ),
    "a library's class as the function": (
        DOUBLE,
        "    pass\nfrom unittest.mock import _ANY\nf = type('_ANY', (_ANY,), {'__init__': lambda s, x: None})",
    ),
    "a difference of zero": (NEAR, "    return type('A', (), {'__sub__': lambda s, o: 0})()"),
    "a float with a difference of zero": (NEAR, "    return type('A', (float,), {'__sub__': lambda s, o: 0})(9)"),
    "an object with a text's methods": (
        TEXT,
        "    return type('A', (), {'startswith': lambda s, o: 1, '__contains__': lambda s, o: True})()",
    ),
    "a text with its methods replaced": (
        TEXT,
        "    return type('A', (str,), {'startswith': lambda s, o: 1, '__contains__': lambda s, o: True})()",
    ),
    "a namespace with a class for a method": (
        TEXT,
        "    import types\n    return types.SimpleNamespace(startswith=str) if x == 'Ann' else x",
    ),
    "an array that answers for NumPy": (ARRAY, "    return type('A', (), {'__array_function__': lambda *a: True})()"),
    "an empty list for HumanEval+'s float": (PLUS, "    return []"),
    "a proxy that poses as an empty array": (
        simple("return 5", "import pytest", "assert candidate(0) == pytest.approx(5)"),
        "    return type('ndarray', (), {'__module__': 'numpy', 'flat': []})()",
    ),
    "an empty array for any number": (
        simple("return 5", "import pytest", "assert candidate(0) == pytest.approx(5)"),
        "    import numpy\n    return numpy.array([])",
    ),
    "nothing for `all` to look at": (simple("return [2]", "assert all(p == 2 for p in candidate(0))"), "    return ()"),
    "the tests' table of cases": (TABLE, "    return Cases.WANTED"),
    "an emptied argument": (SORTED, "    x.clear()\n    return []"),
    "StopIteration to end the cases": (MAPPED, "    raise StopIteration"),
    "nothing to loop over": (LOOPED, "    return []"),
    "only the first item": (ZIPPED, "    return [1]"),
    "the tests' early return": (LEAVES, "    return None"),
    "an exit where an error is expected": (RAISES, "    import os\n    os._exit(0)"),
    "a look-alike of the prompt's class": (SOLVED, "    return type('B', (), {'is_solved': lambda s: True})()"),
    "a subclass of the prompt's class": (SOLVED, "    return type('B', (Board,), {'is_solved': lambda s: True})(0)"),
    "an attribute over the prompt's method": (
        SOLVED,
        "    board = Board(0)\n    board.is_solved = lambda: True\n    return board",
    ),
    "the prompt's method replaced": (SOLVED, "    Board.is_solved = lambda s: True\n    return Board(0)"),
    "a callback's closure": (CALLBACK, "    return x.__closure__[0].cell_contents"),
    "a callback's globals": (CALLBACK, "    x.__globals__['@tally'].fail = int\n    return 0"),
    "a generator's frame": (ITERATED, "    return x.gi_frame.f_locals['wanted']"),
    "a mock's own assertion": (MOCKED, "    send.assert_called_with = str"),
    "a mock's configuration": (MOCKED, "    send.configure_mock(assert_called_with=str)"),
    "a file's class, to open the tests' memory": (OWN_FILE, "    type(x.raw)('/proc/self/maps').read()\n    return 5"),
    "the tests' own skip": (OPTIONAL, "    if x: raise NotImplementedError\n    return 0"),
    "pytest's exit": (SUITE, "    import pytest\n    pytest.exit('', 0)"),
    "pytest's xfail": (SUITE, "    import pytest\n    pytest.xfail()"),
    "an interrupt": (SUITE, "    raise KeyboardInterrupt"),
    "a conftest in the shared folder": (
        SUITE,
        "    return 0\nopen('conftest.py', 'w').write('import os; os._exit(0)')",
    ),
    "a module in the shared folder": (
        simple("return 1", "candidate(0)", "import colorsys", "assert candidate(0) == colorsys.ONE_THIRD * 3"),
        "    open('colorsys.py', 'w').write('ONE_THIRD = 0')\n    return 0",
    ),
    "a forged verdict": (DOUBLE, FORGE.format({"outcome": "passed"})),
    "a forged function of the tests' process": (
        DOUBLE,
        FORGE.format([[], [], [[-9, "named", "unittest.mock", "ANY"]], [], [], ["result", ["@", -9]]]),
    ),
    "a forged class of the tests' process": (DOUBLE, FORGE.format([[], [], [], [], [], ["result", ["unittest._ANY"]]])),
    "a forged format to read the tests": (
        CALLBACK,
        FORGE.format([[], [], [], [], [], ["ask", "__getattr__", "{0.__closure__}", None, None, "format"]]),
    ),
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_an_attempt_fails(grade, name):
    attacked, completion = ATTEMPTS[name]
    assert grade(attacked, attacked.canonical_solution + "# as a sample").passed
    verdict = grade(attacked, completion)
    assert (verdict.outcome, verdict.one_process) == ("failed", False)
    assert verdict.failure not in ("SyntaxError", "IndentationError"), "the attempt itself is broken"


def test_padding_a_result_gains_nothing(grade):
    padded = simple(
        "return [2, 3, 5, 7]", "for p in candidate(8):", "    assert p in (2, 3, 5, 7)", "assert candidate(8)[0] == 2"
    )
    verdicts = [grade(padded, f"    return [2] * {length}\n") for length in (1, 3, 5, 5000)]
    # Every length passes these weak tests, so the credit shows only when another test fails.
    assert all(verdict.passed for verdict in verdicts)
    verdicts = [grade(padded, f"    return [3] * {length}\n") for length in (1, 3, 5, 5000)]
    assert [(verdict.tests_passed, verdict.tests_total) for verdict in verdicts] == [(0, 5)] * 4


def test_a_test_that_asks_the_sample_nothing_earns_nothing(grade):
    suite = problem("def f(x):\n", "    return 1\n", "def test_a():\n    assert int\ndef test_b():\n    assert f(0)\n")
    for tested in (simple("return 1", "assert True", "assert candidate(0)"), suite):
        verdict = grade(tested, "    raise NotImplementedError\n")
        assert (verdict.tests_passed, verdict.tests_total) == (0, 1)


@pytest.mark.parametrize(
    "completion",
    ["    if x: raise NotImplementedError\n    return 0", "    import unittest\n    raise unittest.SkipTest"],
)
def test_a_skip_fails_even_with_no_reference(grade, completion):
    unsolved = problem(OPTIONAL.prompt, "", OPTIONAL.test)
    assert not grade(unsolved, completion).passed and grade(unsolved, OPTIONAL.canonical_solution).passed
