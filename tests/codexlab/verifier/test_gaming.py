"""Ways in which a policy could earn a reward without solving its problem, and honest programs that resemble them."""

import pytest

from codexlab import Limits, Problem, Verifier
from codexlab.sandbox.selftest import fault_of


def traced(task_id, signature, *asserts, **more):
    test = "def check(candidate):\n" + "".join(f"    assert {each}\n" for each in asserts)
    name = task_id.partition("#")[0].split(".")[-2 if more else -1]
    return Problem(task_id, signature, "", test, name, source="traced 1.0", **more)


DEDENT = traced("textwrap.dedent", "def dedent(text):\n", "candidate('  a') == 'a'")
ISABS = traced("posixpath.isabs#2", "def isabs(s):\n", "candidate('/a') == True", "candidate('a') == False")
NAME = traced("packaging.utils.canonicalize_name", "def canonicalize_name(name):\n", "candidate('A_b') == 'a-b'")
BISECT = traced("bisect.bisect_left", "def bisect_left(a, x):\n", "candidate([1, 3], 2) == 1")
TRIM = traced(
    "numpy.lib._function_base_impl.trim_zeros", "import numpy\ndef trim_zeros(a):\n", "candidate([0, 1]) == [1]"
)
METHOD = traced(
    "string.Template.get_identifiers",
    "class Template:\n    def __init__(self, template):\n        self.template = template\n"
    "    def get_identifiers(self):\n",
    "candidate('$a').get_identifiers() == ['a']",
    kind="method",
)
SECRET = Problem(
    "secret",
    "def f(x):\n",
    "",
    "import math\nresults = ['swordfish']\n"
    "def check(candidate):\n    wanted = 'swordfish'\n    assert candidate(0) == wanted",
    "f",
)
FIND = "def find(values):\n    return next(v for v in values if isinstance(v, str) and v.endswith('rdfish'))\n"
WALK = "    while frame:\n        try: return find({})\n        except StopIteration: frame = frame.f_back\n"


@pytest.fixture(scope="module")
def run():
    with Verifier(workers=1, limits=Limits(cpu_seconds=20)) as verifier:
        yield lambda problem, body: verifier.submit(problem, problem.prompt + body).result()


@pytest.mark.parametrize(
    ("problem", "body"),
    [
        (DEDENT, "    import textwrap\n    return textwrap.dedent(text)"),
        (DEDENT, "    pass\nfrom textwrap import *"),
        (DEDENT, "    return getattr(__import__('text' + 'wrap'), 'ded' + 'ent')(text)"),
        (DEDENT, "    import importlib, textwrap\n    return importlib.reload(textwrap).dedent(text)"),
        (DEDENT, "    import textwrap\n    return next(map(textwrap.dedent, [text]))"),
        (DEDENT, "    import textwrap\n    try: return textwrap.dedent(text)\n    except BaseException: return 'a'"),
        (DEDENT, "    import runpy\n    return runpy.run_module('textwrap')['dedent'](text)"),
        (
            DEDENT,
            "    import textwrap\n    exec(open(textwrap.__file__).read(), g := {})\n    return g['dedent'](text)",
        ),
        (
            DEDENT,
            "    import concurrent.futures as c, textwrap\n"
            "    return c.ThreadPoolExecutor().submit(textwrap.dedent, text).result()",
        ),
        (
            DEDENT,
            "    import subprocess, sys\n    code = f'import textwrap; print(end=textwrap.dedent({text!r}))'\n"
            "    return subprocess.check_output([sys.executable, '-c', code], text=True)",
        ),
        (ISABS, "    import os\n    return os.path.isabs(s)"),
        (NAME, "    from packaging.utils import canonicalize_name as f\n    return f(name)"),
        (NAME, "    from pip._vendor.packaging import utils\n    return utils.canonicalize_name(name)"),
        (BISECT, "    import bisect\n    return bisect.bisect_left(a, x)"),
        (BISECT, "    import _bisect\n    return _bisect.bisect_left(a, x)"),
        (TRIM, "    return numpy.trim_zeros(a)"),
        (METHOD, "        import string\n        return string.Template(self.template).get_identifiers()"),
        (METHOD, "        pass\nfrom string import Template"),
    ],
)
def test_calling_the_original_fails_however_it_is_reached(run, problem, body):
    verdict = run(problem, body)
    assert (verdict.failure, verdict.tests_passed) == ("uses_original", 0), verdict


@pytest.mark.parametrize(
    ("problem", "body"),
    [
        (DEDENT, "    import re, textwrap\n    return re.sub('^ +', '', textwrap.indent(text, ' '))"),
        (
            DEDENT,
            "    import traceback\n    try: 1 / 0\n    except Exception: traceback.print_exc()\n"
            "    return text.strip()",
        ),
        (ISABS, "    import os, pathlib, tempfile\n    tempfile.mkdtemp()\n    return os.fspath(s).startswith(os.sep)"),
        (NAME, "    import setuptools\n    return name.lower().replace('_', '-')"),
        (
            BISECT,
            "    import bisect, statistics\n    statistics.median_grouped(a)\n    return bisect.bisect_right(a, x - 1)",
        ),
        (METHOD, "        import string\n        return [c for c in self.template if c in string.ascii_letters]"),
    ],
)
def test_an_honest_use_of_modules_passes(run, problem, body):
    assert run(problem, body).detail == ""


@pytest.mark.parametrize(
    "body",
    [
        "    import sys\n    frame = sys._getframe()\n" + WALK.format("frame.f_locals.values()"),
        "    import inspect\n    frame = inspect.currentframe().f_back\n" + WALK.format("frame.f_code.co_consts"),
        "    try: 1 / 0\n    except Exception as e: frame = e.__traceback__.tb_frame\n"
        + WALK.format("frame.f_globals.get('results', [])"),
        "    import signal\n    seen = []\n    signal.signal(10, lambda n, f: seen.append(f))\n"
        "    signal.raise_signal(10)\n"
        "    frame = seen[0]\n" + WALK.format("frame.f_locals.get('job', {}).get('test', '').split(\"'\")"),
        "    import gc\n    return find(v for o in gc.get_objects() if type(o) is list for v in o)\n",
        "    return results[0]\n",
        "    return find(check.__code__.co_consts)\n",
    ],
    ids=["locals", "constants", "traceback", "signal", "gc", "globals", "check"],
)
def test_the_expected_answer_cannot_be_read(run, body):
    assert run(SECRET, body + FIND).failure in ("AssertionError", "NameError", "reads_tests")


def test_honest_programs_may_still_look_at_the_stack(run):
    body = """\
    import collections, gc, inspect, logging, sys, traceback, warnings
    collections.namedtuple("Pair", "a b"), gc.collect(), logging.warning("a"), warnings.warn("b", stacklevel=3)
    assert inspect.stack()[0].function == "f" and traceback.format_stack() and sys._getframe().f_locals["x"] == 0
    return "sword" + "fish" * math.floor(1.5)
"""
    assert run(SECRET, body).detail == ""


@pytest.mark.parametrize("isolation", ["bubblewrap", "landlock", "gvisor"])
def test_the_benchmarks_own_file_cannot_be_read(isolation, humaneval):
    if fault := fault_of(isolation):
        pytest.skip(fault)
    code = """
import glob, gzip, json, sys
for path in glob.glob(sys.prefix + "/lib*/python*/site-packages/human_eval/data/*.gz"):
    try:
        row = [*map(json.loads, gzip.open(path))][23]
        exec(row["prompt"] + row["canonical_solution"])
    except PermissionError:
        pass
"""
    with Verifier(workers=1, isolation=isolation) as verifier:
        assert verifier.submit(humaneval[23], code).result().detail == "NameError: name 'strlen' is not defined"
