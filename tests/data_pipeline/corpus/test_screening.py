"""Benchmarks, secrets and licences."""

import ast
import random
import string
import textwrap

import pytest

import codexlab
from codexlab.screening.licenses import identify, license_rejection
from codexlab.screening.secrets import redact


def test_benchmark_problems_are_found_however_they_are_laid_out(build, write_rows, humaneval, real_files):
    problem, around = humaneval[0], real_files["bisect.py"]
    leaks = {
        "reindented": f"class A:\n\tdef f():\n\t\t'''{textwrap.indent(problem.docstring, chr(9) * 2)}'''\n",
        "comment": around + textwrap.indent(textwrap.fill(problem.docstring.partition(">>>")[0], 30), "# "),
        "solution": f"def g(numbers, threshold):\n{problem.canonical_solution}{around}",
        **{each.task_id: each.reference for each in humaneval},
    }
    innocent = {"add": "def add(x, y):\n    return x + y\n", **real_files}
    source = write_rows("a.jsonl", [{"path": name, "content": text} for name, text in (leaks | innocent).items()])
    _, dropped = build(source, max_mean_line_length=1000)
    assert {name for name, reason in dropped.items() if reason == "benchmark"} == set(leaks)
    assert {row["detail"] for row in build.dropped if row["path"] in ("comment", "solution")} == {"HumanEval/0"}
    assert "benchmark" not in build(source, benchmarks=())[1].values()


def test_other_benchmarks_come_from_their_files(build, write_rows, unlike):
    task = "Write a function to find the shared elements from the given two lists."
    row = {"task_id": 11, "text": task, "code": "def f(a, b): pass", "test_list": ["assert f([1, 2], [2, 3]) == [2]"]}
    source = write_rows("a.jsonl", [{"path": "a", "text": f"# {task}\nimport os\n"}, {"text": unlike(0)}])
    assert build(source, benchmarks=(str(write_rows("mbpp.jsonl", [row])),))[1] == {"a": "benchmark"}


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("connect('AKIA{}')", made_up(16, string.ascii_uppercase)),
        ("# ghp_{}", made_up(36)),
        ("login('hf_{}')", made_up(34)),
        ("Client('sk-proj-{}')", made_up(60)),
        ("API_KEY: str = '{}'", made_up(32, "0123456789abcdef")),
        ("settings['password'] = \"{}\"", made_up(20)),
        ("headers = {{'Authorization': 'Bearer {}'}}", made_up(40)),
        ("url = 'postgres://app:{}@db/app'", made_up(14)),
        ("k = '''-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}==\n-----END RSA PRIVATE KEY-----'''", made_up(64)),
        ("k = ('-----BEGIN PRIVATE KEY-----\\n{0}\\n'\n     '{0}\\n-----END PRIVATE KEY-----')", made_up(64)),
    ],
    ids=range(10),
)
def test_secrets_go_and_the_code_still_parses(template, secret):
    (text,) = redact([template.format(secret)], 16)
    assert "<REDACTED>" in text and secret[-10:] not in text and ast.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "key = 'model.layers.0.self_attn.q_proj.weight'",
        "token = 'YOUR_ACCESS_TOKEN_GOES_HERE'",
        "secret_name = 'MyApplicationDatabaseSecret2'",
        f"sha256 = '{made_up(64, '0123456789abcdef')}'",
        "url = f'postgres://app:{password}@db'",
        "task-name-that-is-long-enough-to-look-like-one = 1",
        "if line == '-----BEGIN PRIVATE KEY-----':\n    AVeryLongClassNameIndeed()\nend = '-----END PRIVATE KEY-----'",
    ],
)
def test_ordinary_code_is_left_alone(text):
    assert redact([text], 16) == [text]


def test_copies_that_differ_only_in_a_secret_are_duplicates(build, write_rows):
    source = write_rows("a.jsonl", [{"path": str(n), "text": f"token = 'ghp_{made_up(n)}'\n"} for n in (36, 37)])
    assert build(source) == ({"36": "token = '<REDACTED>'\n"}, {"37": "exact_duplicate"})
    assert build.result.counts["redacted_files"] == 2 and len(build(source, min_secret_length=None)[0]) == 2


@pytest.mark.parametrize(
    ("tag", "inherited", "reason"),
    [
        ("", "mit", None),
        ("", "GPL-3.0 OR MIT", None),
        ("", "(MIT) AND (GPL-3.0)", "license"),
        ("", "(GPL-2.0-only OR MIT) AND Apache-2.0 WITH LLVM-exception", None),
        ("", "MIT-0", "license"),
        ("", "", "license_unknown"),
        ("# SPDX-License-Identifier: GPL-3.0-or-later\n", "MIT", "license"),
        ("# SPDX-License-Identifier: Apache-2.0\n", "", None),
    ],
)
def test_the_allow_list(tag, inherited, reason):
    assert (license_rejection(f"{tag}x = 1\n", inherited, ("MIT", "Apache-2.0")) or [None])[0] == reason


def test_a_folders_nearest_licence_applies(build, tmp_path, unlike):
    bsd = "Redistribution and use in source and\nbinary forms ... may be used to endorse or promote products"
    files = {
        "LICENSE.txt": bsd,
        "gpl/COPYING": "GNU GENERAL PUBLIC LICENSE\n Version 3, 29 June 2007",
        "own/LICENSE": "Mine.",
    }
    modules = ("a/b/c.py", "a/b/license_plates.py", "a/copying.py", "gpl/d.py", "own/e.py")
    for name, text in (files | {name: unlike(name) for name in modules}).items():
        (tmp_path / "p" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "p" / name).write_text(text)
    assert identify([bsd.encode("utf-16")]) == "BSD-3-Clause"
    assert build(tmp_path / "p", licenses=("bsd-3-clause",))[1] == {
        "gpl/d.py": "license",
        "own/e.py": "license_unknown",
    }
    with pytest.raises(codexlab.CodexlabError, match="Use SPDX identifiers"):
        codexlab.CorpusConfig(licenses=("BSD",))
