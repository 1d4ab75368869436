"""Problems from code with no tests: what they are made of, how strong and fair they are, and who can use them."""

import ast
import dataclasses
import json
import re

import datasets
import pytest

import codexlab
from codexlab.data_pipeline.factory.extract import names
from codexlab.data_pipeline.factory.records import SourceFile
from codexlab.eval.ranking.agreement import Examples
from codexlab.problems.problem import TaskIds
from codexlab.problems.sample import Sample
from codexlab.problems.sets import load_problem_set
from codexlab.pysource.mutants import split_mutants
from codexlab.sandbox.config import SandboxConfig
from codexlab.sandbox.jobs import script_job
from codexlab.verifier.judge import Judge
from codexlab.verifier.replies.chat import program_from_reply

pytestmark = pytest.mark.slow

SHELF = '''
import dataclasses, enum, functools, time
from pathlib import PurePosixPath
import numpy as np
import absent_package

class Stack:
    """Last in, first out."""

    def __init__(self):
        self.items = []

    def push(self, item: int):
        """Put the item on top of the stack."""
        self.items.append(item)

    def pop(self):
        """Remove the top item and return it. Raises IndexError if the stack is empty."""
        if not self.items:
            raise IndexError("nothing left")
        return self.items.pop()

    def save(self):
        return absent_package.save(self.items)

@dataclasses.dataclass
class Box:
    width: int
    height: int

    @property
    def area(self):
        """The width times the height."""
        return self.width * self.height

    @classmethod
    def square(cls, side: int):
        """A box whose width and height are both `side`."""
        return cls(side, side)

    @staticmethod
    def fits(inner: int, outer: int):
        """Whether inner is smaller than outer."""
        return inner < outer

    def __eq__(self, other):
        return (self.width, self.height) == (other.width, other.height)

class Client(absent_package.Base):
    def __init__(self, retries: int):
        self.retries = retries
        self.began = time.time()

    def attempts(self, servers: int):
        """Each server is tried once, and then once for each retry."""
        return servers * (self.retries + 1)

class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2

def step(position: int, side: Side):
    """One less than the position for the left side, and otherwise one more."""
    return position - 1 if side is Side.LEFT else position + 1

def turned(box: Box):
    """A new box with the width and the height swapped."""
    return Box(box.height, box.width)

def suffix_count(path: PurePosixPath):
    """How many suffixes the last part of the path has."""
    return len(path.suffixes)

def centred(values: np.ndarray):
    """Subtract the mean from each value."""
    return values - np.mean(values)

def as_list(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return list(function(*arguments))
    return wrapper

@as_list
def divisors(n: int):
    """The divisors of n in rising order. n must be positive."""
    return (each for each in range(1, n + 1) if n % each == 0)

def multiples(n: int):
    """Yield n, twice n, and so on without end."""
    total = n
    while True:
        yield total
        total += n

def double_all(values: list[int]):
    """Double each of the values in place."""
    for index, value in enumerate(values):
        values[index] = 2 * value

def postage(grams):
    """0 up to 20 grams, 1 up to 7300 grams, and otherwise 2."""
    if grams <= 20:
        return 0
    if grams <= 7300:
        return 1
    return 2

def quarter(month: int):
    """The quarter of the year, counted from 1. month must be between 1 and 12."""
    if month > 100:
        raise ValueError(month)
    first = (month - 1) // 3
    number = first + 1
    return number

def tariff(weight: float):
    """What it costs to send a parcel."""
    return 4.37 * weight + 19.2

def greeting(name: str):
    """Greet someone by their name."""
    return "Good evening, " + name

def _hidden(n: int):
    """Three more than the number."""
    return n + 3

def bare(n: int):
    return n * n + 1
'''


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shelf")
    (folder / "shelf.py").write_text(f"{SHELF}\nopen({str(folder / 'ran')!r}, 'w')\n")
    config = codexlab.MineConfig(workers=1, trivial=True)
    result = codexlab.mine_problems(folder, tmp_path_factory.mktemp("mined"), config)
    assert not (folder / "ran").exists()
    return result


@pytest.fixture(scope="module")
def shelf(mined):
    return {each.task_id.removeprefix("shelf."): each for each in load_problem_set(mined.out).problems}


@pytest.fixture(scope="module")
def judge():
    with Judge(SandboxConfig(workers=1), codexlab.Limits()) as opened:
        yield opened


def failure(judge, problem, body):
    return judge.judge(problem, problem.program(body)).kind


def arguments_in(problem):
    calls = (node for node in ast.walk(ast.parse(problem.test)) if isinstance(node, ast.Call))
    return [ast.literal_eval(each.args[0]) for each in calls if getattr(each.func, "id", "") == "candidate"]


def test_each_function_becomes_a_problem_of_its_kind_or_has_its_reason(mined, shelf, read_rows):
    kinds = {
        kind: sorted(name for name, each in shelf.items() if each.kind == kind) for kind in ("method", "generator")
    }
    methods = ["Box.area", "Box.fits", "Box.square", "Client.attempts", "Stack.pop", "Stack.push"]
    assert kinds == {"method": methods, "generator": ["multiples"]}
    dropped = {row["task_id"].removeprefix("shelf."): row for row in read_rows(mined.out / "dropped.jsonl")}
    assert {name: row["reason"] for name, row in dropped.items() if "__" not in name} == {
        **dict.fromkeys(["Stack.save", "as_list", "bare"], "no_docstring"),
        "tariff": "unstated_details",
    }
    assert dropped["tariff"]["detail"] == "19.2, 4.37" and all(row["detail"] for row in dropped.values())
    assert {name for name, each in shelf.items() if each.requires == ("numpy",)} == {"centred"}
    assert {(each.origin, each.docstring_origin) for each in shelf.values()} == {("mined", "author")}


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("Stack.push", "self.items += [item]", "self.items.insert(0, item)"),
        ("Stack.pop", "return self.items.pop()", "return self.items[-1]"),
        ("Stack.pop", "return self.items.pop(-1)", "return self.items.pop() if self.items else None"),
        ("Box.area", "return self.height * self.width", "return self.width**2"),
        ("Box.square", "return Box(side, side)", "return (side, side)"),
        ("Box.fits", "return outer > inner", "return inner > outer"),
        ("Client.attempts", "return servers + servers * self.retries", "return servers * self.retries"),
        ("step", "return position + 2 * side.value - 3", "return position + 1"),
        ("turned", "return Box(height=box.width, width=box.height)", "return box"),
        ("suffix_count", "return path.name.lstrip('.').rstrip('.').count('.')", "return 1"),
        ("centred", "return values - values.sum() / values.size", "return values - values.min()"),
        (
            "divisors",
            "return [d for d in range(1, n + 1) if not n % d]",
            "return [d for d in range(1, n) if not n % d]",
        ),
        ("multiples", "return (n * k for k in range(1, 99))", "return (n * k for k in range(99))"),
        ("double_all", "values[:] = [2 * each for each in values]", "[2 * each for each in values]"),
        ("postage", "return (grams > 20) + (grams > 7300)", "return int(grams > 20)"),
    ],
)
def test_another_right_solution_passes_and_a_wrong_one_fails(shelf, judge, name, right, wrong):
    problem = shelf[name]
    indent = " " * (8 if problem.kind == "method" else 4)
    assert failure(judge, problem, f"{indent}{right}\n") == ""
    assert failure(judge, problem, f"{indent}{wrong}\n") == "AssertionError"


def test_a_methods_prompt_holds_just_what_it_needs_and_its_stops_end_it(shelf):
    problem = shelf["Stack.pop"]
    assert re.findall(r"(?:def|class|import) (\w+)", problem.prompt) == ["Stack", "__init__", "push", "pop"]
    assert (problem.entry_point, problem.method) == ("Stack", "pop") and problem.signature.endswith("def pop(self):\n")
    for more in ("\n    def peek(self):", "\n    @property", "\nclass Queue:"):
        assert any(more.startswith(stop) for stop in problem.stops)
    assert not any(stop in "\n        def inner():\n            # why\n" for stop in problem.stops)
    plain = "class Client:\n    def __init__(self, retries):\n        self.retries = retries\n\n    def attempts("
    assert shelf["Client.attempts"].prompt.startswith(plain)


@pytest.mark.parametrize(("name", "body"), [("Box.area", "return {}"), ("Stack.push", "self.items = {}")])
def test_a_method_cannot_pass_with_what_equals_everything(shelf, judge, name, body):
    rigged = "type('Any', (), {'__eq__': lambda *_: True})()"
    assert failure(judge, shelf[name], f"        {body.format(rigged)}\n") == "AssertionError"


def test_every_problem_runs_in_one_namespace_as_under_human_eval(shelf, judge):
    for each in shelf.values():
        program = f"{each.reference}\n{each.test}\ncheck({each.entry_point})"
        assert judge.sandbox.run(script_job(f"exec({program!r}, {{}})")).failure is None


def test_inputs_keep_to_the_docstring_and_reach_the_bodys_constants(shelf):
    assert {*arguments_in(shelf["quarter"])} <= {*range(1, 13)} and "raises" not in shelf["quarter"].test
    assert shelf["quarter"].coverage == round(5 / 7, 4)  # the exception is not promised
    assert min(arguments_in(shelf["divisors"])) > 0
    assert shelf["postage"].coverage == 1 and max(arguments_in(shelf["postage"])) > 7300


def test_wording_that_the_tests_need_is_shown_by_examples_that_are_not_tests(shelf):
    problem = shelf["greeting"]
    shown = re.findall(r">>> greeting\((.*)\)\n'Good evening, ", problem.docstring)
    assert len(shown) == problem.added_examples > 0
    assert not {*map(ast.literal_eval, shown)} & {*arguments_in(problem)}
    assert shelf["postage"].added_examples == 0


def test_the_score_is_that_of_the_mutants_that_chose_no_test(shelf, judge):
    for problem in (shelf["quarter"], shelf["postage"]):
        tree = ast.parse(problem.reference)
        mutants = split_mutants(tree.body[-1])
        choosing, scoring = mutants.for_choosing, mutants.for_scoring
        programs = []
        for mutant in [*choosing, *scoring]:
            with mutant.applied():
                programs.append(ast.unparse(tree))
        assert len({*programs, ast.unparse(tree)}) == len(programs) + 1
        failed = [bool(judge.judge(problem, each).failure) for each in programs[len(choosing) :]]
        assert (problem.mutants, problem.mutation_score) == (len(failed), round(sum(failed) / len(failed), 4))


def test_the_columns_reach_the_card_and_the_dataset(mined, shelf, tmp_path):
    scores = [problem.mutation_score for problem in shelf.values() if problem.mutants >= 3]
    assert {problem.mutation_score for problem in shelf.values() if problem.mutants < 3} == {None}
    mean = sum(scores) / len(scores)
    assert f"| too few mutants for a score | {len(shelf) - len(scores)} |" in (mined.out / "README.md").read_text()
    assert f"| mutation score, mean | {mean:.1%} |" in (mined.out / "README.md").read_text()
    rows = datasets.load_dataset(str(mined.out), cache_dir=str(tmp_path))["train"]
    assert rows["coverage"] == [each.coverage for each in shelf.values()]
    assert load_problem_set(mined.out / "splits" / "train.parquet").problems == list(shelf.values())


@pytest.mark.parametrize(
    "reply",
    [
        "```python\nreturn self.width * self.height\n```",
        "```python\n@property\ndef area(self):\n    return prod([self.width, self.height])\nfrom math import prod\n```",
        "```python\nclass Box:\n  @property\n  def area(self): return self._both()\n  def _both(self):\n"
        "    return self.width * self.height\n```",
    ],
)
def test_a_method_is_taken_from_a_chat_reply(shelf, judge, reply):
    problem = shelf["Box.area"]
    program = program_from_reply(reply, problem)
    assert judge.judge(problem, program).failure is None
    assert Sample(problem, f"import math\n{program}", {}).body.strip().startswith("return")


def test_samples_of_a_method_are_ranked_by_what_they_do_on_its_examples(shelf, judge):
    problem = shelf["Stack.push"]
    bodies = ["self.items.append(item)", "self.items += [item]", "self.items.append(-1)", "self.missing()"]
    first, same, other, broken = (
        Examples.of(problem).answer(judge.sandbox, problem.program(f"        {b}\n")) for b in bodies
    )
    assert first == same and other not in (first, None) and broken is None


def test_show_gives_the_funnel_a_problem_or_a_reason(mined, shelf, cli):
    overview = cli("problems", "show", mined.out)[1]
    assert re.search(rf"kept +{len(shelf)}\n", overview) and "--describe_with" in overview and "coverage" in overview
    assert shelf["Stack.pop"].test.strip() in cli("problems", "show", mined.out, "pop")[1]
    assert "unstated_details: 19.2, 4.37" in cli("problems", "show", mined.out, "shelf.tariff")[1]
    status, _, complaint = cli("problems", "show", mined.out, "tarif")
    assert status == 2 and "tariff" in complaint


def test_the_report_holds_the_figures_and_the_problems(mined, shelf, tmp_path):
    page = (codexlab.write_report(mined.out, tmp_path).out / "report.html").read_text()
    rows = json.loads(re.search(r'id="dataset-0">(.*?)</script>', page, re.S)[1])
    assert {row[0] for row in rows if row[1] == "kept"} == {each.task_id for each in shelf.values()}
    assert "mutation score, pooled" in page and "what would keep it" in page


def test_merged_folders_keep_their_funnels_and_no_heldout_solution_is_in_a_training_prompt(
    shelf, write_rows, mined, tmp_path, read_rows
):
    (tmp_path / "nothing.py").write_text("def f(x):\n    return x\n")
    empty = codexlab.mine_problems(tmp_path / "nothing.py", tmp_path / "empty").out
    assert list(datasets.load_dataset(str(empty), streaming=True)["train"]) == []
    merged = codexlab.import_problems([empty, mined.out], tmp_path / "merged", codexlab.ImportConfig(workers=1))
    assert [step["kept"] for step in merged.counts["funnel"]] == [0, len(shelf), len(shelf)]
    assert merged.counts["quality"] == mined.counts["quality"]

    trained = dataclasses.replace(shelf["Stack.pop"], source="another")
    held = [dataclasses.replace(shelf[name], split="heldout") for name in ("Stack.push", "postage")]
    write_rows(tmp_path / "split.jsonl", [each.to_row() for each in [*held, trained]])
    out = codexlab.import_problems(tmp_path / "split.jsonl", tmp_path / "split").out
    (dropped,) = read_rows(out / "dropped.jsonl")
    assert list(dropped.values())[:3] == ["shelf.Stack.push", "solution_in_prompt", "shelf.Stack.pop"]


def test_a_corpus_is_mined_and_weak_tests_can_be_left_out(tmp_path, read_rows):
    package = tmp_path / "code" / "measures"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from .units import INCHES\n")
    (package / "units.py").write_text("INCHES = 12  # in a foot\nYARD = 3  # feet\n")
    (package / "lengths.py").write_text(
        'from measures import INCHES\ndef inches(feet):\n    """Convert feet to inches."""\n    return feet * INCHES\n'
        'def loose(n: int):\n    """The square of the number."""\n    unused = 1 + 2 + 3 + 4\n    return n * n\n'
    )
    corpus = codexlab.build_corpus(package, tmp_path / "corpus", codexlab.CorpusConfig(heldout_fraction=0)).out
    out = codexlab.mine_problems(corpus, tmp_path / "out", codexlab.MineConfig(min_mutation_score=0.9)).out
    (problem,) = read_rows(out / "problems.jsonl")
    assert problem["prompt"].startswith("INCHES = 12  # in a foot\n") and problem["mutants"] == 1
    assert [row["reason"] for row in read_rows(out / "dropped.jsonl")] == ["low_mutation_score"]


def test_equal_names_are_numbered_without_a_search():
    task_ids = TaskIds()
    claimed = [task_ids.claim(name) for name in ["f#3", *["f"] * 50_000]]
    assert claimed[:4] == ["f#3", "f", "f#2", "f#4"] and claimed[-1] == "f#50001"


def test_a_package_that_several_imports_bind_is_that_package():
    files = {"big": "import big.one\nimport big.two\nimport absent\nimport absent.inner\n", "big.one": ""}
    known = names.Names({name: SourceFile(name, "big", text, {}, True) for name, text in files.items()})
    assert [known.attribute("big", name) for name in ("big", "absent")] == [*map(names.OtherModule, ("big", "absent"))]


CLOCKED = '''
import dataclasses, datetime, logging
from email.utils import formatdate

def http_date(seconds: int | None = None):
    """A number of seconds since the epoch as a date in GMT; by default the present."""
    return formatdate(seconds, usegmt=True)

def days_since(day: datetime.date):
    """How many days ago it was."""
    return (day.today() - day).days

def years_since(moment: datetime.datetime):
    """How many calendar years ago it was."""
    now = moment.now()
    return now.year - moment.year

@dataclasses.dataclass
class Timer:
    elapsed: int

    def now(self):
        return self.elapsed

    def until(self, deadline: int):
        """The deadline less the elapsed time."""
        return deadline - self.now()

def halved(n: int):
    """Half of n, rounded down, with a line in the log."""
    logging.getLogger(__name__).critical(n)
    return n // 2
'''


def test_no_test_or_example_has_the_standard_library_read_the_clock(tmp_path, read_rows):
    (source := tmp_path / "clocked").mkdir()
    (source / "clocked.py").write_text(CLOCKED)
    out = codexlab.mine_problems(source, tmp_path / "out", codexlab.MineConfig(workers=1, trivial=True)).out
    kept = {each.entry_point: each for each in load_problem_set(out).problems}
    assert set(kept) == {"http_date", "Timer", "halved"}
    calls = kept["http_date"].docstring + kept["http_date"].test
    assert not re.search(r"(http_date|candidate)\((seconds=None)?\)", calls)
    rows = read_rows(out / "dropped.jsonl")
    reasons = {row["task_id"]: row["reason"] for row in rows}
    assert reasons["clocked.days_since"] in ("depends_on_environment", "not_deterministic")  # by Python's version
    assert reasons["clocked.years_since"] == "not_deterministic"
