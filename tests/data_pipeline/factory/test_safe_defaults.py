"""Tests that always hold, files' own licences, and held-out problems that nothing gives away."""

import json

import pytest

import codexlab
from codexlab.problems.problem import Problem

pytestmark = pytest.mark.slow

MERGE = '''
def merge_spans(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge overlapping or touching (start, end) spans and return them sorted by start."""
    merged = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
'''
TWICE = 'def twice(number: int) -> int:\n    """Return two times the number."""\n    return 2 * number\n'
SHOUT = 'def shout(text: str) -> str:\n    """Give it in capitals, and add "!"."""\n    return text.upper() + "!"\n'


@pytest.fixture
def project(tmp_path):
    def write(name, files):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def fates(read_rows):
    def read(result):
        dropped = {row["task_id"]: row["reason"] for row in read_rows(result.out / "dropped.jsonl")}
        return dropped | {row["task_id"]: row["split"] for row in read_rows(result.out / "problems.jsonl")}

    return read


def test_tests_that_hold_only_here_and_now_are_dropped(write_rows, tmp_path, fates):
    import datetime

    year = datetime.datetime.now(datetime.UTC).year
    answers = {
        "year": ("type(datetime.datetime.min).now().year", year),
        "numpy_today": ("int(str(numpy.datetime64('today'))[:4])", year),
        "numpy_now": ("int(str(numpy.datetime64('now'))[:4])", year),
        "zone": ("datetime.datetime.fromtimestamp(0).hour", 0),
        "order": ("list({3, 1, 2})", [1, 2, 3]),
        "popped": ("{1, 2}.pop()", 1),
        "sorted": ("sorted({3, 1, 2})", [1, 2, 3]),
        "either_day": ("datetime.date.today() > datetime.date(1970, 1, 2)", True),
    }
    rows = [
        {
            "task_id": name,
            "prompt": f'import datetime, numpy\ndef f():\n    """{name}"""\n',
            "canonical_solution": f"    return {answer}\n",
            "test": f"assert f() == {expected!r}",
        }
        for name, (answer, expected) in answers.items()
    ]
    config = codexlab.ImportConfig(heldout_fraction=0)
    found = fates(codexlab.import_problems(write_rows("a.jsonl", rows), tmp_path / "out", config))
    assert found == dict.fromkeys(answers, "not_deterministic") | {"sorted": "train", "either_day": "train"}


def test_a_problem_is_under_the_licences_of_its_files(project, tmp_path, fates):
    uses = 'from tagged import twice\ndef more(number: int) -> int:\n    """One more than twice it."""\n'
    uses += "    return twice(number) + 1\n"
    source = project(
        "mixed",
        {
            "pyproject.toml": '[project]\nname = "mixed"\nlicense = "MIT"',
            "own.py": SHOUT,
            "tagged.py": f"# SPDX-License-Identifier: GPL-3.0-only\n{TWICE}",
            "uses.py": uses,
            "copied/COPYING": "GNU GENERAL PUBLIC LICENSE Version 2, June 1991",
            "copied/spans.py": MERGE,
        },
    )
    labelled = codexlab.load_problems(codexlab.mine_problems(source, tmp_path / "all").out)
    assert {problem.entry_point: problem.license for problem in labelled} == {
        "shout": "MIT",
        "twice": "GPL-3.0-only",
        "more": "MIT AND GPL-3.0-only",
        "merge_spans": "GPL-2.0",
    }
    allowed = codexlab.mine_problems(source, tmp_path / "mit", codexlab.MineConfig(licenses=("MIT",)))
    assert [name for name, fate in fates(allowed).items() if fate != "license"] == ["own.shout"]


def test_one_deep_expression_costs_at_most_its_file(project, tmp_path, fates):
    files = {f"sum{terms}.py": f"TOTAL = {' + '.join(['x'] * terms)}\n{TWICE}" for terms in (1000, 100_000)}
    files["branch.py"] = f"if {' + '.join(['x'] * 1000)}: pass\n"
    found = fates(codexlab.mine_problems(project("deep", files | {"own.py": SHOUT}), tmp_path / "out"))
    assert found["own.shout"] == found["sum1000.twice"] == "train"
    assert found["sum100000"] == found["branch"] == "unreadable_source"


def test_a_comprehension_at_the_top_level_needs_no_global(project, tmp_path, fates):
    table = (
        'SQUARES = [n * n for n in range(10)]\ndef square(digit: int) -> int:\n    """Of a digit, between 0 and 9."""\n'
    )
    source = project("table", {"a.py": f"{table}    return SQUARES[digit]\n"})
    config = codexlab.MineConfig(trivial=True)
    assert fates(codexlab.mine_problems(source, tmp_path / "out", config)) == {"a.square": "train"}


def test_near_copies_are_never_in_both_splits(project, tmp_path, fates):
    changed = MERGE.replace("merged = []", "merged = list()").replace("Merge ", "Join ").replace("start", "low")
    sources = [project("one", {"a.py": MERGE + TWICE}), project("two", {"b.py": changed + SHOUT})]
    found = fates(codexlab.mine_problems(sources, tmp_path / "out", codexlab.MineConfig(heldout_fraction=0.5)))
    assert {found["a.merge_spans"], found["b.merge_spans"]} == {"train", "near_copy"}
    assert {found["a.twice"], found["b.shout"]} == {"train", "heldout"}


def test_merging_keeps_a_project_in_one_split(write_rows, tmp_path, fates):
    def row(number, source, split):
        prompt = f'def f{number}():\n    """Number {number}."""\n'
        made = Problem(f"f{number}", prompt, f"    return {number}\n", f"assert f{number}() == {number}", f"f{number}")
        return made.to_row() | {"source": source, "origin": "mined", "split": split}

    first = write_rows("a.jsonl", [row(1, "lib 1.0", "train"), row(2, "other 1", "train")])
    second = write_rows("b.jsonl", [row(3, "lib 2.0", "heldout"), row(4, "other 1", None)])
    result = codexlab.import_problems([first, second], tmp_path / "out", codexlab.ImportConfig(heldout_fraction=0.9))
    assert fates(result) == {"f1": "heldout", "f2": "train", "f3": "heldout", "f4": "train"}


def test_a_corpus_leaves_out_the_held_out_projects(project, tmp_path, read_rows):
    sources = [
        project("one", {"a.py": TWICE, "notes_a.py": "FIRST = ['a', 'b']\n"}),
        project("two", {"b.py": SHOUT, "notes_b.py": "import os\nprint(os.sep)\n"}),
    ]
    problems = codexlab.mine_problems(sources, tmp_path / "problems", codexlab.MineConfig(heldout_fraction=0.5)).out
    (held,) = codexlab.load_problems(f"{problems}:heldout")
    letter, text = ("a", TWICE) if held.entry_point == "twice" else ("b", SHOUT)
    sources.append(project("third", {"copy.py": MERGE + text}))
    config = codexlab.CorpusConfig(heldout_fraction=0)
    codexlab.build_corpus(sources, tmp_path / "corpus", config)
    with pytest.raises(codexlab.CodexlabError, match="'heldout' changed"):
        codexlab.build_corpus(sources, tmp_path / "corpus", config, without_heldout=(problems,))
    out = codexlab.build_corpus(sources, tmp_path / "corpus", config, without_heldout=(problems,), overwrite=True).out
    dropped = {row["path"]: row["reason"] for row in read_rows(out / "dropped.jsonl")}
    assert dropped == dict.fromkeys([f"{letter}.py", f"notes_{letter}.py"], "heldout_project") | {
        "copy.py": "benchmark"
    }
    assert json.loads((out / "manifest.json").read_text())["counts"]["dropped"] == {
        "benchmark": 1,
        "heldout_project": 2,
    }


def test_a_token_in_a_urls_path_is_never_stored(project, tmp_path, serve_index, snapshot):
    import shutil

    token = "t0" + "k3N" * 9
    shutil.make_archive(tmp_path / "served" / token / "code", "gztar", project("code", {"a.py": TWICE}))
    base = serve_index(tmp_path / "served")
    urls = [f"{base}/{token}/code.tar.gz", f"{base}/{token}/missing.tar.gz"]
    corpus = codexlab.build_corpus(urls, tmp_path / "out/corpus", codexlab.CorpusConfig(heldout_fraction=0))
    assert corpus.counts["sources"][0].startswith(base) and corpus.counts["sources"][0].endswith("/code.tar.gz")
    for number, sources in enumerate([urls, corpus.out]):
        mined = codexlab.mine_problems(sources, tmp_path / f"out/mined{number}")
        assert mined.counts["kept"] == 1
    assert not [name for name, data in snapshot(tmp_path / "out").items() if token.encode() in data]


def test_importing_takes_classes_and_keeps_what_the_tests_use(write_rows, tmp_path):
    chain = "class Link:\n    pass\nSIZE = 2\nclass Chain:\n    links = [Link()] * SIZE\n"
    solved = [
        (
            "class Tally:\n    count = 0\n    def add(self):\n        self.count += 1\n",
            "t = Tally(); t.add(); assert t.count",
        ),
        (f"{chain}def length(chain):\n    return len(chain.links)\n", "assert length(Chain()) == 2"),
        ('TEXT = """a\nb"""\ndef lines():\n    return TEXT.split("\\n")\n', "assert lines() == ['a', 'b']"),
    ]
    runs_itself = "if __name__ == '__main__':\n    pytest.main([__file__])\n"
    rows = [
        {
            "question": f"Task {number}.",
            "solution": code,
            "test": f"from solution import *\ndef test():\n    {test}\n{runs_itself}",
        }
        for number, (code, test) in enumerate(solved)
    ]
    problems = codexlab.load_problems(codexlab.import_problems(write_rows("a.jsonl", rows), tmp_path / "out").out)
    assert [problem.entry_point for problem in problems] == ["Tally", "length", "lines"]
    assert problems[0].prompt.startswith("class Tally:") and "__file__" not in json.dumps([p.prompt for p in problems])
