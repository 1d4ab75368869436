"""Nothing private and no test problem gets through `trace`, `mine`, `import` or `export`."""

import gzip
import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.problems.problem import Problem
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.licenses import stated_license
from codexlab.screening.screen import redacted_text


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def card_number():
    digits = "45" + made_up(13, string.digits)
    total = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return digits + str(-total % 10)


KEY, TOKEN, CARD = made_up(32), made_up(27), card_number()
EMAIL = f"{made_up(7, string.ascii_lowercase)}.{made_up(9, string.ascii_lowercase)}@mail.invalid"


def everything_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return b"".join(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        (f"to = '{EMAIL}'", "to = 'user@example.com'"),
        (f"'To:\\n{EMAIL}.'", "'To:\\nuser@example.com.'"),
        (f"pay('{CARD}')", f"pay('{'0' * 16}')"),
        (f"card = {CARD}", f"card = {'0' * 16}"),
        (" ".join(CARD[start : start + 4] for start in range(0, 16, 4)), "0000 0000 0000 0000"),
        ("'GB82 WEST 1234 5698 7654 32'", "'GB00 WEST 0000 0000 0000 00'"),
        ("call('+44 20 7946 0958')", "call('+00 00 0000 0000')"),
        ("ssn = '987-13-4320'", "ssn = '000-00-0000'"),
        (f"'/home/{made_up(8, string.ascii_lowercase)}/a.txt'", "'/home/user/a.txt'"),
        (f"KEY = '{KEY}'\nassert sent == '{KEY}'", "KEY = '<REDACTED>'\nassert sent == '<REDACTED>'"),
        (f"os.getenv('API_KEY', '{KEY}')", "os.getenv('API_KEY', '<REDACTED>')"),
        (f"export API_KEY={KEY}", "export API_KEY=<REDACTED>"),
        (
            f"curl -H 'X: Bearer {KEY}' 'https://h/a?token={TOKEN}'",
            "curl -H 'X: Bearer <REDACTED>' 'https://h/a?token=<REDACTED>'",
        ),
        (f"DB_PASSWORD = 'horse-{made_up(4, string.digits)}'", "DB_PASSWORD = '<REDACTED>'"),
    ],
    ids=range(14),
)
def test_private_values_are_replaced(text, redacted):
    assert redacted_text(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "is_valid('alice@example.com') and 'user@host.org' and 'git@github.com:a/b'",
        "y = weights@inputs.dot(x) + a@b.T\n@functools.wraps(f)",
        f"MULTIPLIER = {CARD}; third = 0.{CARD}",
        "'2020-01-31 07:00' + '555-123-4567' + '123-45-6789'",
        "'https://host/home/about' + '/home/user/a'",
        "INVALID_PASSWORD = 'invalid_password'; key = 'AbstractSingletonProxyFactoryBean'",
    ],
)
def test_ordinary_code_stays(text):
    assert redacted_text(text) == text


@given(st.lists(st.sampled_from([KEY, CARD, EMAIL, "key = ", "'", " ", "\n", "@", "-", "/home/", "Bearer ", "7"])))
def test_redacting_keeps_the_lines(pieces):
    text = "".join(pieces)
    assert redacted_text(text).count("\n") == text.count("\n")


@pytest.mark.parametrize(
    ("header", "licence"),
    [
        ("# SPDX-License-Identifier: MIT OR Apache-2.0", "MIT OR Apache-2.0"),
        ("# You may copy it under the terms of the GNU General\n# Public License, either version 2.", "GPL-2.0"),
        ("# Under the terms of the GNU Lesser General Public License, version 2.1", "LGPL-2.1"),
        ('"""Knows the GNU General Public License by its name."""', ""),
    ],
)
def test_a_file_states_its_own_licence(header, licence):
    assert stated_license(f"{header}\nx = 1\n") == licence


def test_the_shipped_hashes_find_all_of_humaneval(humaneval):
    shipped = Benchmarks()
    assert {shipped.match_in_problem(problem).benchmark for problem in humaneval} == {"HumanEval"}
    found = [number for number in (1, 2, 11, 510, 511, 809, 810) if shipped.match_by_mbpp_number(f"MBPP/{number}")]
    assert found == [2, 11, 510, 809]


SERVICE = f'''
import os

API_KEY = "{KEY}"
SESSION = os.environ.get("SESSION", "")

def signed(path: str) -> str:
    """The path with the service's key after a question mark."""
    return path + "?" + API_KEY

def masked(value: str) -> str:
    """The value with each character but the last two replaced by a star."""
    return "*" * (len(value) - 2) + value[-2:]

def field_count(record: dict) -> int:
    """The number of the record's fields that have a value."""
    return sum(1 for value in record.values() if value)
'''
SERVICE_TESTS = f"""
import json, pathlib
from service import *

def test_all():
    token = pathlib.Path(".env").read_text().split("=")[1].strip()
    fixture = json.loads(pathlib.Path("fixture.json").read_text())
    for value in (token, token[::-1], token[:12], API_KEY, *fixture.values(), "plain"):
        masked(value)
    signed("/a"), field_count(fixture), field_count({{"who": "{EMAIL}"}}), field_count({{"a": 1, "b": 0}})
"""


@pytest.mark.slow
def test_tracing_stores_no_private_value(tmp_path):
    fixture = json.dumps({"email": EMAIL, "number": CARD, "cookie": made_up(40)})
    files = {
        "service.py": SERVICE,
        "test_service.py": SERVICE_TESTS,
        ".env": f"SESSION={TOKEN}\n",
        "fixture.json": fixture,
    }
    (project := tmp_path / "project").mkdir()
    for name, text in files.items():
        (project / name).write_text(text)
    result = codexlab.trace_problems(project, tmp_path / "out")
    stored = everything_in(result.out)
    assert b"'plain'" in stored and result.counts["calls_with_private_values"] >= 5
    assert not [each for each in (KEY, TOKEN[:12], TOKEN[::-1], EMAIL, CARD, made_up(40)) if each.encode() in stored]
    problems = {problem.entry_point: problem for problem in codexlab.load_problems(result.out)}
    assert {"masked", "signed"} <= problems.keys() and "<REDACTED>" in problems["signed"].prompt


def keyed(name, answer, expected):
    prompt = f'API_KEY = "{KEY}"\ndef {name}():\n    """About the key."""\n'
    return Problem(name, prompt, f"    return {answer}\n", f"def check(f):\n    assert f() == {expected!r}\n", name)


def test_importing_redacts_what_still_passes_and_drops_the_rest(write_rows, tmp_path, read_rows):
    rows = [keyed("whole", "API_KEY", KEY).to_row(), keyed("size", "len(API_KEY)", 32).to_row()]
    result = codexlab.import_problems(write_rows("a.jsonl", rows), tmp_path / "out")
    assert (result.counts["kept"], result.counts["redacted"], result.counts["dropped"]) == (1, 1, {"secret": 1})
    assert KEY.encode() not in everything_in(result.out)


def test_exports_hold_no_secret_and_no_test_problem_unless_asked(write_rows, tmp_path, humaneval):
    plain = Problem("plain", 'def one():\n    """One."""\n', "    return 1\n", "assert one() == 1", "one")
    rows = [problem.to_row() for problem in (plain, keyed("whole", "API_KEY", KEY), humaneval[0])]
    source = write_rows("a.jsonl", rows)
    counts = codexlab.export_problems(source, tmp_path / "a").counts
    assert (counts["rows"], counts["screened_out"]) == (1, {"secret": 1, "test_set": 1})
    asked = codexlab.export_problems(source, tmp_path / "b", codexlab.ExportConfig(test_splits=True))
    assert asked.counts["rows"] == 2 and "test problems of `HumanEval`" in (asked.out / "README.md").read_text()
    with pytest.raises(codexlab.CodexlabError, match="--test_splits"):
        codexlab.export_problems("humaneval", tmp_path / "c")


def test_a_task_that_only_starts_as_one_of_mbpps_is_kept():
    tasks = [f"Write a function to find the perimeter of a {shape}." for shape in ("square", "kite")]
    assert Benchmarks().matches_in_texts(tasks) == {0: ("MBPP", "MBPP/17")}
