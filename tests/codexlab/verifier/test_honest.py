"""Unusual programs that are right. Each must pass in two processes, as it would in one."""

import textwrap

import pytest

from codexlab import Limits, Problem
from codexlab.sandbox.config import SandboxConfig
from codexlab.verifier.judge import Judge

NODE = "class Node:\n    def __init__(self, value, next=None):\n        self.value, self.next = value, next\n"
POINT = "from dataclasses import dataclass\n@dataclass(frozen=True, slots=True)\nclass Point:\n    x: int\n    y: int\n"
# The prompt, a program that follows it, and the tests.
PROGRAMS = {
    "sorts in place": ("", "def f(x): x.sort()", "x = [2, 1]; assert f(x) is None and x == [1, 2]"),
    "changes a nested argument": ("", "def f(x): x['a'][0].add(1)", "x = {'a': [s := set()]}; f(x); assert s == {1}"),
    "returns its argument": ("", "def f(x): return x", "x = [[]]; assert f(x) is x and f([x, x])[1] is x"),
    "returns a cycle": ("", "def f(): x = []; x.append(x); return x", "x = f(); assert x[0] is x"),
    "keeps an argument": (
        "",
        "class f:\n    def __init__(s, log): s.log = log\n    def add(s, x): s.log.append(x)",
        "log = []; a = f(log); a.add(1); log.append(2); a.add(3); assert log == [1, 2, 3] and a.log is log",
    ),
    "caches a list": ("", "import functools\nf = functools.cache(lambda n: [n])", "assert f(1) is f(1)"),
    "a long linked list": (
        NODE,
        "def f(n):\n    last = None\n    while n: n.next, last, n = last, n, n.next\n    return last",
        "head = tail = Node(0)\nfor n in range(1, 5000): head = Node(n, head)\n"
        "assert f(head) is tail and not head.next",
    ),
    "frozen dataclasses as keys": (
        POINT,
        "def f(p): return {Point(p.y, p.x): frozenset([1])}",
        "assert f(Point(1, 2)) == {Point(2, 1): {1}}",
    ),
    "the prompt's enum": (
        "import enum\nSide = enum.Flag('Side', 'A B')\n",
        "def f(x): return x | Side.B",
        "assert f(Side.A) is Side.A | Side.B",
    ),
    "its own enum": (
        "",
        "import enum\nclass Color(enum.Enum): RED = 1; BLUE = 2\ndef f(): return Color.RED",
        "assert f() is Color.RED is Color(1) is Color['RED'] and [c.name for c in Color] == ['RED', 'BLUE']",
    ),
    "its own exception": (
        "",
        "class Low(ValueError):\n    def __init__(s, n): super().__init__(f'only {n}'); s.n = n\n"
        "def f(): raise Low(3) from KeyError()",
        "try: f()\nexcept Low as e: got = e\n"
        "assert isinstance(got, ValueError) and (str(got), got.n, type(got.__cause__)) == ('only 3', 3, KeyError)",
    ),
    "a library's exception": (
        "",
        "import json\ndef f(): json.loads('[')",
        "import json, pytest\ndef test():\n    with pytest.raises(json.JSONDecodeError, match='line 1') as e: f()\n"
        "    assert e.value.pos == 1",
    ),
    "exits": (
        "",
        "def f(): raise SystemExit(2)",
        "import pytest\ndef test():\n    with pytest.raises(SystemExit) as e: f()\n    assert e.value.code == 2",
    ),
    "passes on a callback's error": (
        "",
        "def f(g): g()",
        "error = OSError(2, 'gone', 'a')\ndef g(): raise error\ntry: f(g)\nexcept OSError as e: assert e is error",
    ),
    "calls back from threads": (
        "",
        "from concurrent.futures import ThreadPoolExecutor as E\ndef f(g): return list(E(4).map(g, range(40)))",
        "assert f(lambda n: -n) == [-n for n in range(40)]",
    ),
    "a decorator": (
        "",
        "import functools\ndef f(g):\n    @functools.wraps(g)\n    def inner(*a, **k):\n        inner.calls += 1\n"
        "        return g(*a, **k)\n    inner.calls = 0\n    return inner",
        "@f\ndef fact(n): 'Doc.'; return n * fact(n=n - 1) if n else 1\n"
        "class A:\n    @f\n    def m(self): return self\na = A()\n"
        "assert (fact(4), fact.calls, fact.__name__, fact.__doc__) == (24, 5, 'fact', 'Doc.') and a.m() is a",
    ),
    "reads a callback's signature": (
        "",
        "import inspect\ndef f(g): return str(inspect.signature(g)), g.__code__.co_argcount",
        "import inspect\n"
        "assert f(lambda a, b=2: 0) == ('(a, b=2)', 2) and list(inspect.signature(f).parameters) == ['g']",
    ),
    "is given classes and built-ins": (
        "",
        "def f(kind, key, x): return isinstance(x, kind), key(x), type(x), key",
        "assert f(str, str.upper, 'a') == (True, 'A', str, str.upper) and f(list, len, [])[1] == 0",
    ),
    "an endless generator": (
        "",
        "def f(source):\n    for x in source: yield x * x",
        "import itertools, types\ng = f(itertools.count())\n"
        "assert isinstance(g, types.GeneratorType) and list(itertools.islice(g, 3)) == [0, 1, 4] and 25 in g",
    ),
    "a context manager": (
        "",
        "import contextlib\n@contextlib.contextmanager\ndef f(log):\n    try: yield 1\n"
        "    except KeyError: log.append('caught')",
        "log = []\nwith f(log) as one: raise KeyError\nassert (one, log) == (1, ['caught'])",
    ),
    "a coroutine": (
        "",
        "import asyncio\nasync def f(g):\n    await asyncio.sleep(0)\n    return await g() + 1",
        "import asyncio\nasync def g(): return 1\nassert asyncio.run(f(g)) == 2",
    ),
    "prints": (
        "",
        "def f(): print('é', 1)",
        "def test(capsys):\n    f()\n    assert capsys.readouterr().out == 'é 1\\n'",
    ),
    "files and streams": (
        "",
        "import csv\ndef f(stream, path): path.write_text(str(list(csv.reader(stream))))",
        "import io\ndef test(tmp_path):\n    f(io.StringIO('a,b'), tmp_path / 'x')\n"
        "    assert (tmp_path / 'x').read_text() == \"[['a', 'b']]\"",
    ),
    "uses a mock": (
        "",
        "def f(db): return db.get('k', default=1).upper()",
        "from unittest.mock import Mock\ndb = Mock(**{'get.return_value': 'v'})\nassert f(db) == 'V'\n"
        "db.get.assert_called_once_with('k', default=1)",
    ),
    "arithmetic of its own": (
        "",
        "class f:\n    def __init__(s, x): s.x = x\n    def __add__(s, o): return f(s.x + o.x)\n"
        "    def __rmul__(s, k): return f(k * s.x)\n    def __eq__(s, o): return s.x == o.x\n"
        "    def __hash__(s): return s.x\n    def __lt__(s, o): return s.x < o.x\n    def __repr__(s): return 'V'",
        "assert 2 * (f(1) + f(2)) == f(6) and len({f(1), f(1)}) == 1 and min(f(2), f(1)).x == 1 and f'{f(1)}' == 'V'",
    ),
    "a set of its own objects": (
        "",
        "class P:\n    def __hash__(s): return 1\n    def __eq__(s, o): return True\ndef f(): return [{P(): 1}, {P()}]",
        "a, b = f(); assert set(a) == b",
    ),
    "a subclass of list": (
        "",
        "class f(list):\n    def push(s, x): s.append(x); s.last = x",
        "s = f([1]); s.push(2); s.append(3); s.push(4); assert s == [1, 2, 3, 4] and s.last == 4 and isinstance(s, f)",
    ),
    "a subclass of the prompt's abstract class": (
        "import abc\nclass Shape(abc.ABC):\n    @abc.abstractmethod\n    def area(self): ...\n"
        "    def twice(self): return 2 * self.area()\n",
        "class f(Shape):\n    def area(self): return 3",
        "assert isinstance(f(), Shape) and issubclass(f, Shape) and f().twice() == 6",
    ),
    "a mapping of its own": (
        "",
        "import collections.abc as c\nclass f(c.Mapping):\n    __getitem__ = lambda s, k: {'a': 1}[k]\n"
        "    __iter__ = lambda s: iter('a')\n    __len__ = lambda s: 1",
        "import collections.abc as c, copy\nassert isinstance(f(), c.Mapping) and dict(copy.deepcopy(f())) == {'a': 1}",
    ),
    "is given the tests' objects": (
        "",
        "def f(item, pair): item.n += item._step; return type(item)().n, pair.left, pair == (1, 2)",
        "import collections\ndef check(f):\n    class Item:\n        n, _step = 1, 2\n    item = Item()\n"
        "    assert f(item, collections.namedtuple('P', 'left right')(1, 2)) == (1, 1, True) and item.n == 3",
    ),
    "a match, and views": (
        "",
        "import re\ndef f(s): return re.search(r'(?P<n>\\d+)', s), {1: 2}.keys(), {1: 2}.items()",
        "m, keys, items = f('a12'); assert (m['n'], m.span()) == ('12', (1, 3)) and keys == {1} and items == {(1, 2)}",
    ),
    "a huge integer": ("", "def f(n): return n ** 50_000", "assert f(7) == 7 ** 50_000"),
    "changes an array": (
        "",
        "def f(a): a[0] *= 2; return a.sum(), a.T",
        "import numpy as np\na = np.ones((2, 3), 'int8'); total, t = f(a)\n"
        "assert total == 9 and a[0, 0] == 2 and t.dtype == a.dtype and t.shape == (3, 2)",
    ),
    "has its globals patched and read": (
        "",
        "import time\nCALLS = 0\ndef f():\n    global CALLS\n    CALLS += 1\n    return time.time()",
        "import solution\nfrom unittest.mock import patch\nwith patch('solution.time') as clock:\n"
        "    clock.time.return_value = 5\n    assert f() == 5\nassert f() > 5 and solution.CALLS == 2",
    ),
    "is a built-in class": ("", "f = list", "assert f('ab') == ['a', 'b']"),
    "has the name of a test's variable": (
        "",
        "table = {1: 2}\ndef f(x): return table[x]",
        "table = 2\nassert f(1) == table",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_passes_in_two_processes(grade, name):
    prompt, program, test = PROGRAMS[name]
    verdict = grade(Problem(name, prompt, f"{program}\n", test, "f"), f"{program}\n# as a sample\n")
    assert (verdict.detail, verdict.one_process) == ("", False)


@pytest.mark.parametrize(
    "body",
    [
        "return (n for n in range(x))",
        "import collections\nreturn collections.deque(range(x))",
        "import numpy\nreturn numpy.arange(x)",
        "class Up:\n    def __getitem__(self, n): return range(x)[n]\nreturn Up()",
        "import sys\nsys.setrecursionlimit(40)\nreturn dict.fromkeys(range(x))",
    ],
)
def test_a_result_may_have_another_class_than_the_references(grade, body):
    test = "assert list(f(3)) == [0, 1, 2]\nassert 1 in f(2)\n"
    problem = Problem("own", "def f(x):\n", "    return list(range(x))\n", test, "f")
    assert grade(problem, textwrap.indent(body, "    ")).detail == ""


def test_another_right_answer_may_be_shorter(grade):
    test = "path = f(4)\nfor a, b in zip(path, path[1:]):\n    assert b - a in (1, 2)\nassert path[-1] == 4\n"
    assert grade(
        Problem("own", "def f(n):\n", "    return [0, 1, 2, 3, 4]\n", test, "f"), "    return [0, 2, 4]"
    ).passed


@pytest.mark.parametrize(
    ("decorator", "signature", "body", "test"),
    [
        ("", "m(self, n)", "self.items.append(n); self._seen = lambda: n", "c.m(2); assert c.items == [1, 2]"),
        ("@property", "m(self)", "return self.items[0]", "assert c.m == 1"),
        ("@functools.cached_property", "m(self)", "return [self.items]", "assert c.m is c.m and c.m == [[1]]"),
        ("@classmethod", "m(cls, n)", "return cls([n])", "assert Cart.m(5).items == [5] and type(Cart.m(5)) is Cart"),
        ("@staticmethod", "m(n)", "return -n", "assert c.m(5) == Cart.m(5) == -5"),
        ("", "__eq__(self, other)", "return self.items == other", "assert c == [1] and not c == [2]"),
        ("", "m(self)", "while self.items: yield self.items.pop()", "assert list(c.m()) == [1] and not c.items"),
    ],
)
def test_a_method_runs_on_the_tests_own_object(grade, decorator, signature, body, test):
    prompt = "import functools\nclass Cart:\n    def __init__(self, items):\n        self.items = items\n"
    prompt += f"    {decorator}\n    def {signature}:\n"
    problem = Problem("own", prompt, f"        {body}\n", f"c = Cart([1])\n{test}", "Cart", kind="method")
    verdict = grade(problem, f"        {body}\n# as a sample")
    assert (verdict.detail, verdict.one_process) == ("", False)
    assert not grade(problem, "        pass\n").passed


def test_no_verdict_depends_on_when_garbage_is_collected():
    with Judge(SandboxConfig(workers=1), Limits(cpu_seconds=20), setup="import gc; gc.set_threshold(1)") as judge:
        for name in ("keeps an argument", "its own exception", "a decorator", "a set of its own objects"):
            prompt, program, test = PROGRAMS[name]
            baseline = judge.baseline(Problem(name, prompt, f"{program}\n", test, "f"))
            assert (baseline.judgement.failure, baseline.one_process) == (None, False)
