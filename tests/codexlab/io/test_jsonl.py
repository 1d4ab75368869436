import gzip
import json

import pytest

from codexlab import CodexlabError
from codexlab.io.jsonl import read_jsonl
from codexlab.problems.sets import load_problems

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
        load_problems(write_rows("problems.jsonl", rows))


def test_every_humaneval_prompt_splits_into_signature_and_docstring(humaneval):
    assert len(humaneval) == 164
    for problem in humaneval:
        assert f"def {problem.entry_point}(" in problem.signature
        assert problem.docstring and problem.docstring.splitlines()[0] not in problem.signature
