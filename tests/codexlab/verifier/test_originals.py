"""The function that a problem was made from is out of a sample's reach, and the rest of its module is not."""

import dataclasses

import pytest

from codexlab import Limits, Problem, Verifier, load_problems
from codexlab.outputs.fingerprints import digest
from codexlab.sandbox.selftest import why_unusable


def traced(task_id, signature, *asserts, **more):
    test = "def check(candidate):\n" + "".join(f"    assert {condition}\n" for condition in asserts)
    name = task_id.partition("#")[0].split(".")[-2 if more else -1]
    return Problem(task_id, signature, "", test, name, source="traced 1.0", **more)


DEDENT = traced("textwrap.dedent", "def dedent(text):\n", "candidate('  a') == 'a'")
ISABS = traced("posixpath.isabs#2", "def isabs(s):\n", "candidate('/a') == True", "candidate('a') == False")
NAME = traced("packaging.utils.canonicalize_name", "def canonicalize_name(name):\n", "candidate('A_b') == 'a-b'")
QUOTE = traced("shlex.quote", "def quote(s):\n", "candidate('a') == 'a'")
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
        (DEDENT, "    import textwrap, unittest.mock as m\n    return m.Mock(wraps=textwrap.dedent)(text)"),
        (QUOTE, "    import shlex\n    return shlex.join([s])"),
        (BISECT, "    import statistics\n    return statistics.bisect_left(a, x)"),
        (ISABS, "    import _imp\n    exec(_imp.get_frozen_object('posixpath'), g := {})\n    return g['isabs'](s)"),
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
        (DEDENT, "    import subprocess\n    return subprocess.check_output(['echo', '-n', text.strip()], text=True)"),
        (ISABS, "    import os, pathlib\n    return os.fspath(s).startswith(os.sep)"),
        (NAME, "    import setuptools\n    return name.lower().replace('_', '-')"),
        (
            BISECT,
            "    import bisect, statistics\n    return bisect.bisect_right(a, x - 1)",
        ),
        (METHOD, "        import string\n        return [c for c in self.template if c in string.ascii_letters]"),
    ],
)
def test_an_honest_use_of_modules_passes(run, problem, body):
    assert run(problem, body).detail == ""


@pytest.mark.parametrize("isolation", ["bubblewrap", "landlock", "gvisor"])
def test_no_path_and_no_other_program_leads_to_its_file(isolation):
    if fault := why_unusable(isolation):
        pytest.skip(fault)
    body = """\
    import glob, os, subprocess, sys, textwrap
    folder = os.path.dirname(textwrap.__file__)
    os.symlink(textwrap.__file__, "link")
    paths = ["link", f"{folder}/json/../textwrap.py", f"/proc/self/root{folder}/textwrap.py"]
    paths += glob.glob(f"{folder}/__pycache__/textwrap.*") + glob.glob("/*/python3*/textwrap.py")
    paths += glob.glob("/usr/lib/python3*/textwrap.py")
    found = [path for path in paths if b"dedent" in subprocess.run(["cat", path], capture_output=True).stdout]
    other = subprocess.run([sys.executable, "-c", "import textwrap; textwrap.dedent('')"], capture_output=True)
    assert (found, bool(other.returncode)) == ([], True), found
    return text.strip()
"""
    with Verifier(workers=1, isolation=isolation, limits=Limits(cpu_seconds=20)) as verifier:
        assert verifier.submit(DEDENT, DEDENT.prompt + body).result().detail == ""


def test_a_library_keeps_the_original_where_the_reference_needs_that(run):
    problem = dataclasses.replace(QUOTE, canonical_solution="    import shlex\n    return shlex.join([s])\n")
    assert run(problem, problem.canonical_solution + "# again").passed
    for call in ("shlex.quote", "unittest.mock.Mock(wraps=shlex.quote)"):
        assert run(problem, f"    import shlex, unittest.mock\n    return {call}(s)").failure == "uses_original"


def test_the_original_is_a_column_that_outlives_a_new_task_id(run, write_rows):
    stored = {key: value for key, value in DEDENT.to_row().items() if key != "original"}
    (migrated,) = load_problems(write_rows("old.jsonl", [stored]))
    (renamed,) = load_problems(write_rows("new.jsonl", [migrated.to_row() | {"task_id": "7"}]))
    assert renamed.original == "textwrap.dedent" and migrated.fingerprint() == digest(stored)
    assert run(renamed, "    import textwrap\n    return textwrap.dedent(text)").failure == "uses_original"
    (foreign,) = load_problems(write_rows("other.jsonl", [stored | {"task_id": "7", "original": "def f(): ..."}]))
    assert foreign.original == ""


@pytest.mark.parametrize("isolation", ["bubblewrap", "landlock", "gvisor"])
def test_the_benchmarks_own_file_cannot_be_read(isolation, humaneval):
    if fault := why_unusable(isolation):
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
