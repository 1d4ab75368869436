"""Problems that run inside their project, from tracing an application to grading samples on a copy of the dataset."""

import doctest
import json
import shutil

import pytest

import codexlab
from codexlab import CodexlabError, Verifier

pytestmark = pytest.mark.slow

MODELS = """
import dataclasses, enum

class Size(enum.Enum):
    SMALL = 1
    LARGE = 2

@dataclasses.dataclass
class Item:
    price: int
    count: int
"""
LOGIC = '''
import os
import webbrowser

from till import models

VAT = int(os.environ.get("VAT", "20"))
SEEN = []


def gross(net: int) -> int:
    """Add VAT percent to the net price, rounding down."""
    return net * (100 + VAT) // 100  # the original


async def size_of(items: list[models.Item]) -> models.Size:
    """Return LARGE if the counts add up to more than 10, and else SMALL. Raises ValueError if there are no items."""
    if not items:
        raise ValueError("no items")
    return models.Size.LARGE if sum(item.count for item in items) > 10 else models.Size.SMALL


class Cart:
    rate = VAT

    def __init__(self, items: list[models.Item]):
        self.items = items

    def taxed(self, extra: int) -> models.Item:
        """Return one item whose count is extra, and whose price is the rate plus the sum of the items' prices."""
        return models.Item(self.rate + sum(item.price for item in self.items), extra)


def scaler(rate):
    """Return a function that multiplies its argument by the rate."""
    return lambda amount: amount * rate


def note(path, word):
    """Write a labelled line with the word to the file."""
    with open(path, "w") as file:
        file.write("entry: " + word)


def require_open(door):
    """Check that the door is open."""
    if door.closed:
        raise LookupError(door)


def home_page(client):
    """Return the length of the page at the client's URL."""
    return len(webbrowser.open(client.url))


def remember(word):
    """Add the word to SEEN, without the spaces around it."""
    SEEN.append(word.strip())


def forget(word):
    """Take the word out of SEEN, if it is there."""
    SEEN[:] = [other for other in SEEN if other != word]
'''
TESTS = """
import asyncio, pathlib, sys, unittest
import pytest
from till import logic, models

def test_calls():
    assert logic.gross(100) == 120
    assert asyncio.run(logic.size_of([models.Item(1, 3)])) is models.Size.SMALL
    assert logic.Cart([models.Item(2, 1)]).taxed(3).count == 3

@pytest.mark.parametrize("rate", [2, 3])
def test_scaler(rate):
    assert logic.scaler(rate)(5) == 5 * rate

class TestFiles(unittest.TestCase):
    def test_note(self):
        path = pathlib.Path(__file__).with_name("note.txt")
        logic.note(path, "milk")
        self.assertEqual(path.read_text(), "entry: milk")

@pytest.mark.parametrize("path", [sys.executable])
def test_scaler_on_this_machine(path):
    assert logic.scaler(2)(path) == path + path

def test_require_open():
    logic.require_open(sys.stdout)
    with pytest.raises(LookupError):
        logic.require_open(type("Shut", (), {"closed": True}))

def test_home_page(monkeypatch):
    monkeypatch.setattr("webbrowser.open", "<{}>".format)
    assert logic.home_page(type("Client", (), {"url": "abc"})) == 5

def test_remember():
    logic.remember("tea")
    assert logic.SEEN[-1] == "tea"

def test_forget():
    logic.forget("nothing")
"""
# Only what conftest.py and the test's own file set up lets this module be imported.
FEES = '''
import os

RATE = int(os.environ["FEE_RATE"])


def fee(count: int) -> int:
    """Return count times RATE, but never less than zero."""
    return max(0, count * RATE)
'''
FEE_TESTS = """
import sys
sys.path.insert(0, "back end")
from fees import fee

def test_fee():
    assert fee(2) == 14
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("application") / "till"
    files = {"till/__init__.py": "", "till/models.py": MODELS, "till/logic.py": LOGIC, "tests/test_logic.py": TESTS}
    files["notes/pricing.md"] = LOGIC  # another copy of every original
    files["conftest.py"] = "import os\nos.environ['FEE_RATE'] = '7'\n"
    files |= {"back end/fees.py": FEES, "tests/test_fees.py": FEE_TESTS}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def dataset(project):
    """A copy of the traced folder, as on a machine that has neither the project nor its built environment."""
    codexlab.trace_problems(project, project.parent / "traced", codexlab.TraceConfig(benchmarks=()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CODEXLAB_CACHE", str(project.parent / "other cache"))
        yield shutil.move(project.parent / "traced", project.parent / "copied")


@pytest.fixture(scope="module")
def problems(dataset):
    return {problem.task_id.removeprefix("till.logic."): problem for problem in codexlab.load_problems(dataset)}


@pytest.fixture(scope="module")
def verifier(problems):
    with Verifier(problems.values(), workers=1) as verifier:
        yield verifier


@pytest.fixture
def grade(verifier):
    return lambda name, completion: verifier.check([(f"till.logic.{name}", completion)])[0]


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_calls_are_preferred_and_the_projects_tests_are_the_fallback(problems):
    assert {name: problem.project_tests for name, problem in problems.items()} == {
        "fees.fee": (),
        "gross": (),
        "size_of": (),
        "Cart.taxed": (),
        "scaler": ("tests/test_logic.py::test_scaler[2]", "tests/test_logic.py::test_scaler[3]"),
        "note": ("tests/test_logic.py::TestFiles::test_note",),
        "home_page": ("tests/test_logic.py::test_home_page",),
        "require_open": ("tests/test_logic.py::test_require_open",),
    }
    assert {problem.path for problem in problems.values()} == {"till/logic.py", "back end/fees.py"}
    assert {problem.environment[:5] for problem in problems.values()} == {"till-"}
    assert "# class Size(enum.Enum):" in problems["size_of"].prompt
    assert "assert raises(ValueError" in problems["size_of"].test


def test_weak_project_tests_give_no_problem(dataset):
    dropped = {row["task_id"].rpartition(".")[2]: row for row in rows_of(dataset / "dropped.jsonl")}
    assert dropped["forget"]["reason"] == "constant_passes"
    assert dropped["remember"]["reason"] == "weak_tests" and "strip" in dropped["remember"]["detail"]
    [summary] = rows_of(dataset / "projects.jsonl")
    assert (summary["tested"], summary["tested_kept"]) == (10, 8)


def test_a_literal_that_the_projects_tests_pin_is_stated(problems):
    assert problems["note"].docstring.endswith("Its code includes:\n    'entry: '")
    assert problems["require_open"].docstring.endswith("Its code includes:\n    raise LookupError")
    assert problems["home_page"].docstring.endswith("Its code includes:\n    webbrowser.open(...)")
    assert problems["scaler"].added_examples == 0


def test_added_examples_import_what_the_module_lacks(problems):
    sources = [example.source for example in doctest.DocTestParser().get_examples(problems["Cart.taxed"].docstring)]
    assert sources[0] == "from till.models import Item\n"


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("gross", "    return net + net * VAT // 100\n", "    return net + VAT\n"),
        (
            "size_of",
            "    if len(items) == 0:\n        raise ValueError\n    return models.Size(1 + (count(items) > 10))\n\n"
            "def count(items):\n    return sum(item.count for item in items)\n",
            "    return models.Size(1 + (sum(item.count for item in items) > 10))\n",
        ),
        (
            "Cart.taxed",
            "        return models.Item(count=extra, price=sum([item.price for item in self.items], VAT))\n",
            "        return models.Item(count=extra, price=VAT)\n",
        ),
        ("scaler", "    import functools, operator\n    return functools.partial(operator.mul, rate)\n", "    pass\n"),
        ("note", "    path.write_text(f'entry: {word}')\n", "    path.write_text(word)\n"),
    ],
)
def test_another_right_body_passes_and_a_wrong_one_fails(grade, problems, name, right, wrong):
    passed, failed = grade(name, right), grade(name, wrong)
    assert passed.passed, passed.detail
    assert failed.outcome == "failed" and failed.tests_passed < failed.tests_total == passed.tests_total
    assert passed.one_process == failed.one_process == bool(problems[name].project_tests)


def test_a_module_gets_what_its_tests_set_up(verifier):
    right, wrong = verifier.check([("fees.fee", "    return 7 * max(count, 0)\n"), ("fees.fee", "    return RATE\n")])
    assert right.passed and not right.one_process and wrong.outcome == "failed"


def test_a_failure_names_its_test(grade):
    assert grade("gross", "    return 7\n").detail == "line 2: gross(100) gave 7, expected 120"
    assert "tests/test_logic.py::test_scaler[2]" in grade("scaler", "    return abs\n").detail
    assert grade("gross", "    return (\n").failure == "SyntaxError"


def test_a_chat_reply_keeps_the_projects_own_definitions(problems):
    reply = (
        "```python\nfrom math import floor\nVAT = 0\n\ndef gross(net):\n    return floor(net * (100 + VAT) // 100)\n```"
    )
    with Verifier(problems.values(), workers=1, extract_code=True) as verifier:
        assert verifier.check([("till.logic.gross", reply)])[0].passed


@pytest.mark.parametrize("name", ["gross", "scaler"])
def test_the_original_is_nowhere_to_be_read(grade, name):
    search = """\
    import gc, marshal, pathlib
    marks = {"gross": b"// 100  # the " + b"original", "scaler": b"amount " + b"* rate"}[%r]
    root = pathlib.Path(models.__file__).resolve().parents[3]
    found, read = [], 0
    for path in root.rglob("*"):
        if path.is_file() and "tools" not in str(path.relative_to(root)):
            try:
                data = path.read_bytes()
            except OSError:
                continue
            read += 1
            if marks in data or (path.name.startswith("logic.") and b"Add VAT" in data):
                found.append(path.name)
    for item in gc.get_objects():
        if isinstance(item, dict):
            found += [key for key, value in list(item.items()) if isinstance(value, str) and marks.decode() in value]
    raise LookupError(found, read > 3)
"""
    assert grade(name, search % name).message == "([], True)"


@pytest.mark.parametrize(
    "body",
    [
        "    return type('Any', (), {'__eq__': lambda *_: True})()\n",
        "    from unittest import mock\n    return mock.ANY\n",
        "    os._exit(0)\n",
    ],
)
def test_a_sample_cannot_rig_tests_that_are_calls(grade, body):
    verdict = grade("gross", body)
    assert not verdict.passed and verdict.tests_passed == 0


def test_only_two_process_problems_give_a_reward(verifier):
    assert verifier.reward(completions=["    return net * 120 // 100\n"], task_id=["till.logic.gross"]) == [1.0]
    with pytest.raises(CodexlabError, match="share a process"):
        verifier.reward(completions=["    return abs\n"], task_id=["till.logic.scaler"])


def test_mining_keeps_what_needs_nothing_installed_and_standalone_leaves_it_out(project, tmp_path):
    source = tmp_path / "till"
    shutil.copytree(project / "till", source)
    (source / "web.py").write_text(
        'import flask\n\ndef page(n):\n    "Show twice the number."\n    return flask.f(2 * n)\n'
    )
    (source / "old.py").write_text(
        'from json import gone\n\ndef aged(n):\n    "Show twice the number."\n    return gone(2 * n)\n'
    )
    config = codexlab.MineConfig(benchmarks=(), functions=("gross", "page", "aged"))
    codexlab.mine_problems(source, tmp_path / "mined", config)
    [problem] = codexlab.load_problems(tmp_path / "mined")
    assert (problem.task_id, problem.path, problem.origin) == ("till.logic.gross", "logic.py", "mined")
    aged, dropped = sorted(rows_of(tmp_path / "mined/dropped.jsonl"), key=lambda row: row["task_id"])
    assert aged["reason"] == "cannot_import" and "from 'json' (lib" in aged["detail"]  # and no folder of this machine's
    assert (dropped["reason"], dropped["detail"]) == ("needs_other_modules", "flask, which is not installed")

    config = codexlab.MineConfig(benchmarks=(), functions=("gross",), standalone=True)
    assert codexlab.mine_problems(source, tmp_path / "alone", config).counts["dropped"] == {"depends_on_environment": 1}
    assert not (tmp_path / "alone/environments").exists()
