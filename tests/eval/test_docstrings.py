import ast
import csv
import inspect
import json
import textwrap

import pytest

import codexlab
from codexlab import CodexlabError, DescribeConfig, ProxyConfig
from codexlab.eval.docstrings.copying import copies_body
from codexlab.eval.docstrings.python_file import PythonFile

MODULE = '''\
# coding: cp1252
raise SystemExit("this file must not be run")


def café(x):  # a comment
    # Another.
    return x + 1


class Box:
    @property
    def size(self): return "é"; 1

    @size.setter
    def size(self, value):
        """Kept."""
        self._size = value

    async def empty(self):
        ...
'''


@pytest.fixture
def problems(humaneval, write_rows):
    return write_rows("problems.jsonl", [humaneval[number].to_row() for number in (23, 53)])


@pytest.fixture
def described(scripted, problems, tmp_path):
    """For each function: a formula, a copy of the body and two others."""

    def docstring(prompt, number):
        assert prompt.endswith('\n    """') and ">>>" not in prompt
        return ["=1+1", prompt.split(":\n")[-1].removesuffix('"""'), 'Good.\n\n    Say "so"\n    ', "Bad."][number % 4]

    return codexlab.describe(scripted(docstring), tmp_path / "described", DescribeConfig(n=4), problems=problems).out


def fill_in(sheet, marks, encoding="utf-8", delimiter=","):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    for row, mark in zip(rows, marks, strict=True):
        row[header.index("correct")] = mark
    with sheet.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *reversed(rows)])


@pytest.mark.parametrize(
    ("docstring", "is_copy"),
    [
        ("Does: total=0\nfor x in xs: total += x*x\nreturn total", True),
        ("Return the total of x * x for x in xs.", False),
    ],
)
def test_a_copied_body_is_flagged(docstring, is_copy):
    assert (
        copies_body(docstring, "    total = 0\n    for x in xs:\n        total += x * x\n    return total\n") == is_copy
    )


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_a_filled_in_sheet_is_read_back_as_pass_at_k(described, tmp_path, encoding, delimiter):
    assert "'=1+1" in (described / "sheet.csv").read_text()
    fill_in(described / "sheet.csv", ["no", "YES", " y", "0", "n", "", "FALSE", "wrong"], encoding, delimiter)
    grades = codexlab.grade_docstrings(described, tmp_path / "grades", k=(1, 2)).counts
    assert (grades["pass@1"], grades["pass@2"], grades["copies_body"]) == (1 / 8, 1 / 4, 2)
    assert "1 docstrings are marked correct" in grades["notes"][0]


def test_unmarked_rows_are_not_counted_as_wrong(described, tmp_path):
    with pytest.raises(CodexlabError, match="no function whose rows are all graded"):
        codexlab.grade_docstrings(described, tmp_path / "grades")
    fill_in(described / "sheet.csv", ["1", "", "1", "1", "no", "", "", ""])
    grades = codexlab.grade_docstrings(described, tmp_path / "grades").counts
    assert (grades["problems"], grades["pass@1"]) == (1, 0.75) and "1 of 2 functions" in grades["notes"][0]
    fill_in(described / "sheet.csv", ["maybe"] * 8)
    with pytest.raises(CodexlabError, match="row 2: 'correct' must be yes, no or empty"):
        codexlab.grade_docstrings(described, tmp_path / "other")


def test_peoples_marks_are_never_overwritten(described, problems, model_folder):
    fill_in(described / "sheet.csv", ["yes"] * 8)
    marked = (described / "sheet.csv").read_bytes()
    again = codexlab.describe(model_folder, described, DescribeConfig(n=4, seed=1), problems=problems, overwrite=True)
    assert again.counts["sheet"] == "sheet-2.csv" and (described / "sheet.csv").read_bytes() == marked


def test_the_proxy_passes_the_docstrings_that_a_function_can_be_written_from(described, scripted, tmp_path, cli):
    def rewrite(prompt, number):
        is_enough = "Good." in prompt or ">>> strlen" in prompt or "return len" in prompt
        return "    return len(string)\n" if is_enough else "    return None\n"

    model, config = scripted(rewrite), ProxyConfig(k=(1, 4))
    proxy = codexlab.grade_docstrings_by_proxy(described, tmp_path / "proxy", config, model=model).counts
    assert (proxy["pass@1"], proxy["pass@4"], proxy["copies_body"]) == (1 / 8, 1 / 2, 2)
    assert (proxy["true_docstring"]["value"], proxy["no_docstring"]["value"]) == (0.5, 0)
    printed = cli("describe", "proxy", described, "--model", model, "--k", 1, 4, "--out", tmp_path / "proxy")[1]
    assert "automatic proxy" in printed


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_python_file_is_described_in_a_copy(scripted, tmp_path, read_rows, newline):
    file, text, prompts = tmp_path / "module.py", 'Odd: \\N, → and a quote"', []
    file.write_bytes(original := MODULE.replace("\n", newline).encode("cp1252"))
    model = scripted(lambda prompt, number: prompts.append(prompt) or [text, "Less likely."][number])
    out = codexlab.describe(model, tmp_path / "out", DescribeConfig(n=2), problems=file).out
    assert file.read_bytes() == original
    assert [row["task_id"] for row in read_rows(out / "docstrings.jsonl")[::2]] == ["café", "Box.size", "Box.size#2"]
    assert prompts[-1] == '@size.setter\ndef size(self, value):\n    self._size = value\n    """'
    tree = ast.parse((out / "documented.py").read_bytes())
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    assert [ast.get_docstring(each).strip() for each in functions] == [text, text, "Kept."]
    del functions[0].body[0], functions[1].body[0]
    assert ast.dump(tree) == ast.dump(ast.parse(original))
    with pytest.raises(CodexlabError, match="no tests to run"):
        codexlab.grade_docstrings_by_proxy(out, tmp_path / "proxy", model=model)


@pytest.mark.parametrize("module", [json.encoder, textwrap, csv, inspect])
def test_real_modules_keep_their_meaning(module, tmp_path):
    def without_docstrings(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
                del node.body[0]
        return ast.dump(tree)

    file = PythonFile.read(module.__file__)
    assert file.save_with(dict.fromkeys(file.functions, "New."), tmp_path / "copy.py")
    assert without_docstrings((tmp_path / "copy.py").read_text()) == without_docstrings(file.source)
    assert all(ast.parse(each.signature + each.canonical_solution) for each in file.problems())


def test_a_real_model_stops_at_the_closing_quotes(model_folder, tmp_path, cli):
    arguments = ["describe", model_folder, "-n", 2, "--limit", 1, "--max_new_tokens", 8, "--json", "--out", tmp_path]
    counts = json.loads(cli(*arguments)[1])
    assert (counts["samples"], counts["sampling"]["stops"]) == (2, ['"""'])
    (tmp_path / "broken.py").write_text("x = 1\ndef f(:\n")
    assert "broken.py, line 2: not valid Python" in cli(*arguments, "--problems", tmp_path / "broken.py")[2]
