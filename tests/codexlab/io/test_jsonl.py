import dataclasses
import gzip
import json
import subprocess
import sys

import pyarrow
import pyarrow.parquet as parquet
import pytest

import codexlab
from codexlab import CodexlabError
from codexlab.io.jsonl import read_jsonl
from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problem_set

ROWS = [{"a": "é\u2028x"}, {"a": 2}]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
PROBLEM = {"task_id": "t", "prompt": "def f():\n", "test": "def check(c): pass", "entry_point": "f"}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\n \n").encode(),
        CLEAN.replace("\n", "\n\ufeff").encode(),
        CLEAN.rstrip().encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
        json.dumps(ROWS, indent=2).encode(),
    ],
    ids=["bom", "utf16", "crlf", "blank lines", "joined files", "no final newline", "gzip", "array"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    (tmp_path / "rows").write_bytes(content)
    assert [row for _, row in read_jsonl(tmp_path / "rows")] == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{}\n\n{"a": \n', "line 3: not valid JSON"),
        (b"{}\n[1]\n", "line 2: found a JSON list"),
        (b"[{}, {]", "item 2: not valid JSON"),
        (b"[{}, {}", "item 2: not valid JSON"),
        (b"[{}]\n[{}]", "goes on after the end"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "incomplete compressed"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(CodexlabError, match=message):
        list(read_jsonl(tmp_path / "rows"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([PROBLEM, PROBLEM], "line 2: the task_id 't' is used twice"),
        ([PROBLEM | {"prompt": None}], "'prompt' must be text"),
        ([PROBLEM | {"entry_point": "a b"}], "must be a function's name"),
        ([{"task_id": "t"}], "the key 'prompt' is missing"),
        ([], "holds no problems"),
    ],
)
def test_bad_problems_are_named(write_rows, rows, message):
    with pytest.raises(CodexlabError, match=message):
        load_problem_set(write_rows("problems.jsonl", rows))


def test_every_humaneval_prompt_splits_into_signature_and_docstring(humaneval):
    assert len(humaneval) == 164
    for problem in humaneval:
        assert f"def {problem.entry_point}(" in problem.signature
        assert problem.docstring and problem.docstring.splitlines()[0] not in problem.signature


@pytest.mark.parametrize("form", ["{}\n", "[{}]"], ids=["line", "array"])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[" * 100_000, "nested deeper than the limit of 200"),
        ("[" * 300 + "]" * 300, "nested deeper than the limit of 200"),
        ("9" * 200_000, "limit of 100,000 digits"),
    ],
    ids=["past the stack", "within the stack", "integer"],
)
def test_json_past_a_limit_is_refused(tmp_path, form, value, message):
    (tmp_path / "rows").write_text(form.format(f'{{"a": {value}}}'))
    with pytest.raises(CodexlabError, match=f"(line|item) 1: .*{message}"):
        list(read_jsonl(tmp_path / "rows"))


@pytest.mark.slow
def test_a_small_file_that_expands_to_one_huge_line_is_refused_within_bounds(tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b'{"a": "') + gzip.compress(b"x" * 10**6) * 2000)
    limited = ["sh", "-c", 'ulimit -d 1500000; exec "$@"', "-", sys.executable, "-m", "codexlab"]
    ended = subprocess.run([*limited, "grade", "rows.gz", "--out", "o"], cwd=tmp_path, capture_output=True, text=True)
    assert ended.stderr == "error: rows.gz, line 1: it is longer than the limit of 200,000,000 characters.\n"


def test_rows_as_long_as_those_of_apps_are_read(tmp_path):
    (tmp_path / "rows").write_text(f'{{"a": "{"[1], " * 10**7}", "b": {"9" * 9131}}}')
    ((_, row),) = read_jsonl(tmp_path / "rows")
    assert len(row["a"]) == 5 * 10**7 and row["b"] == 10**9131 - 1


@pytest.mark.parametrize("code", ["-" * 100_000 + "1", "(" * 5000 + ")" * 5000, "1" + "+1" * 50_000], ids=range(3))
def test_a_deeply_nested_prompt_is_a_problem_like_any_that_is_not_python(write_rows, code):
    (problem,) = load_problem_set(
        write_rows("p.jsonl", [PROBLEM | {"prompt": f'x = {code}\ndef f():\n    "Do."\n'}])
    ).problems
    assert problem.docstring == ""


def test_a_cut_parquet_file_is_named(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist([PROBLEM]), path := tmp_path / "p.parquet")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(CodexlabError, match=r"p\.parquet is cut short"):
        load_problem_set(path)


def test_a_column_that_is_not_set_changes_no_fingerprint(write_rows, humaneval, chains, read_rows, tmp_path):
    later = dataclasses.make_dataclass("Later", [("added_later", str, "")], bases=(Problem,), frozen=True)
    assert later(**vars(humaneval[0])).to_row() == humaneval[0].to_row()
    assert later(**vars(humaneval[0]), added_later="set").to_row()["added_later"] == "set"
    rows = read_rows(chains / "problems.jsonl")[:2]
    path = write_rows("p.jsonl", rows)
    fingerprint = load_problem_set(path).fingerprint()
    codexlab.import_problems(path, tmp_path / "out")
    write_rows("p.jsonl", [row | {"added_later": None} for row in rows])
    assert load_problem_set(path).fingerprint() == fingerprint
    assert codexlab.import_problems(path, tmp_path / "out").reused
