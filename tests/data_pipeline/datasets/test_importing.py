import ast
import json

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.data_pipeline.datasets.importing import check_files
from codexlab.problems.forms.as_function import as_function
from codexlab.problems.sets import load_problem_set

DOUBLE = "print(2 * int(input()))"
METHOD = """
class Solution:
    def total(self, nums: List[int]) -> int:
        self.seen = Counter()
        return sum(self.weight(n) for n in nums)

    def weight(self, n):
        self.seen[n] += 1
        return n * self.seen[n]
"""
ROWS = [
    {
        "problem_id": 1,
        "question": "Double it.\n\n-----Examples-----\nInput\n4\n\nOutput\n8\n",
        "input_output": "",
        "solutions": json.dumps(["print 2 * input()", "print(0)", DOUBLE]),
    },
    {
        "question": 'Swap "a" and \\b.',
        "input_output": json.dumps({"fn_name": "swap", "inputs": [[1, 2], [3, 4]], "outputs": [[[2, 1]], [[4, 3]]]}),
        "solutions": json.dumps(["def swap(a, b):\r\n\treturn b, a\r\nprint(swap(1, 2))"]),
        "skill_types": "[]",
    },
    {
        "name": "1A",
        "description": "Twice the number.",
        "public_tests": {"input": ["1\n"], "output": ["2\n"]},
        "private_tests": {"input": ["5\n"], "output": ["10\n"]},
        "generated_tests": {"input": [], "output": []},
        "solutions": {"language": [2, 3, 3], "solution": ["int main() {}", "print(2)", DOUBLE]},
    },
    {
        "task_id": "weights",
        "prompt": "from typing import *\nclass Unused: pass\n",
        "completion": METHOD,
        "entry_point": "Solution().total",
        "test": "",
        "problem_description": "Weigh them.\nExample 1:\nInput: nums = [1,1,2]\nOutput: 5\nExplanation: none.",
    },
    {"task_id": 700, "text": "Negate.", "code": "def neg(x): return -x", "test_list": ["assert neg(1) == -1"]},
    {"task_id": 20, "text": "Add one.", "code": "def inc(x): return x + 1", "test_list": ["assert inc(1) == 2"]},
    {"task_id": 701, "text": "Sort.", "code": "def s(x): x.sort()", "test_list": ["assert s([2, 1]) == None"]},
    {"task_id": 702, "text": "Negate!", "code": "def neg(y):\n  return -y", "test_list": ["assert neg(1) == -1"]},
    {"problem_id": 2, "question": "Untested.", "input_output": "", "solutions": json.dumps([DOUBLE])},
]


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    path = tmp_path_factory.mktemp("contests") / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return codexlab.import_problems(path, path.parent / "out", codexlab.ImportConfig(heldout_fraction=0.4))


def test_each_form_is_told_by_its_columns_and_gets_a_reference_that_passes(imported, read_rows):
    apps, taco, contest, leetcode, mbpp = load_problem_set(imported.out).problems
    assert apps.canonical_solution == contest.canonical_solution == DOUBLE + "\n"
    assert [(case.input, case.output) for case in apps.cases] == [("4\n", "8\n")] and len(contest.cases) == 2
    assert (taco.docstring, taco.entry_point, taco.task_id[:5]) == ('Swap "a" and \\b.', "swap", "TACO/")
    assert "def total(nums: List[int]) -> int:" in leetcode.prompt and "candidate([1, 1, 2]) == 5" in leetcode.test
    assert not any(word in leetcode.prompt for word in ("class", "weight(", "*"))
    assert (mbpp.signature, mbpp.canonical_solution) == ("def neg(x):\n", "    return -x\n")
    assert {row["task_id"]: row["reason"] for row in read_rows(imported.out / "dropped.jsonl")} == {
        "MBPP/20": "test_split",
        "MBPP/701": "constant_passes",
        "MBPP/702": "duplicate",
        "APPS/2": "no_tests",
    }


def test_the_dataset_loads_with_its_splits_and_has_a_card(imported, tmp_path):
    loaded = datasets.load_dataset(str(imported.out), cache_dir=str(tmp_path))
    assert {name: len(split) for name, split in loaded.items()} == {"train": 3, "heldout": 2}
    heldout = load_problem_set(f"{imported.out}:heldout").problems
    assert load_problem_set(imported.out / "splits" / "heldout.parquet").problems == heldout
    card = (imported.out / "README.md").read_text()
    assert "| dropped: `test_split` | 1 |" in card and "| `CC-BY-4.0` | 2 |" in card


@pytest.mark.slow
def test_held_out_problems_are_never_trained_on(imported, model_folder):
    config = codexlab.TrainConfig(objective="codex-s", model=str(model_folder), data=str(imported.out))
    assert codexlab.train_model(config, dry_run=True).counts["dropped"] == {"heldout_split": 2}


def test_a_file_named_for_a_test_split_stays_out_unless_asked_for(write_rows, tmp_path):
    path = write_rows("test-00000-of-00001.jsonl", ROWS[2:3])
    assert codexlab.import_problems(path, tmp_path / "a").counts["dropped"] == {"test_split": 1}
    assert codexlab.import_problems(path, tmp_path / "b", codexlab.ImportConfig(test_splits=True)).counts["kept"] == 1


def test_unknown_columns_are_named(write_rows, tmp_path):
    with pytest.raises(codexlab.CodexlabError, match="line 1: these columns are of no known form: title, body"):
        codexlab.import_problems(write_rows("rows.jsonl", [{"title": "a", "body": "b"}]), tmp_path / "out")


@pytest.mark.slow
def test_humanevals_form_is_kept_as_it_is_if_its_reference_passes(tmp_path, write_rows, read_rows, humaneval):
    good, wrong, missing = (problem.to_row() for problem in humaneval[:3])
    rows = [good, wrong | {"canonical_solution": "    pass\n"}, missing | {"canonical_solution": None}, good]
    path = write_rows("in.jsonl", rows)
    out = codexlab.import_problems(path, tmp_path / "out", codexlab.ImportConfig(benchmarks=())).out
    assert read_rows(out / "problems.jsonl") == [good | {"source": "in.jsonl", "split": "train"}]
    assert [row["reason"] for row in read_rows(out / "dropped.jsonl")] == [
        "reference_fails",
        "no_solution",
        "duplicate",
    ]
    assert codexlab.import_problems(path, tmp_path / "screened").counts["dropped"]["benchmark"] == 2


@given(st.text(st.sampled_from("\"'\\\n\0 aNxu{é"), min_size=1))
def test_any_statement_becomes_a_docstring(statement):
    prompt, body = as_function("def f(): return 1", "f", statement, "", "")
    assert ast.get_docstring(ast.parse(prompt + body).body[-1]).split() == statement.split()


def test_a_missing_column_is_named_before_any_work(write_rows, humaneval):
    rows = [humaneval[0].to_row(), {"task_id": "a", "prompt": "def f():\n"}]
    with pytest.raises(codexlab.CodexlabError, match="line 2: the key 'test' is missing"):
        check_files([str(write_rows("rows.jsonl", rows))])


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    [
        {
            "instruction": 'def hyp(a, b):\n    """The hypotenuse."""\n',
            "response": "def square(x): return x * x\ndef hyp(a, b): return (square(a) + square(b)) ** 0.5\n",
            "test_code": "from solution import hyp\n\ndef test_one():\n    assert hyp(3, 4) == 5\n",
        },
        {
            "id": 7.0,
            "input": "The hypotenuse.",
            "output": "So:\n```python\ndef hyp(a, b):\n    return (a * a + b * b) ** 0.5\n```",
            "unit_tests": json.dumps(["\nassert hyp(3, 4) == 5\n", "assert hyp(0, 1) == 1"]),
        },
    ],
    ids=["KodCode", "OpenCodeInstruct"],
)
def test_a_statement_with_a_program_and_its_tests(row, write_rows, tmp_path):
    path = write_rows("rows.jsonl", [row])
    (problem,) = codexlab.load_problems(codexlab.import_problems(path, tmp_path / "out").out)
    assert (problem.entry_point, problem.docstring) == ("hyp", "The hypotenuse.") and "square" not in problem.prompt
    (whole,) = codexlab.load_problems(path)
    with codexlab.Verifier([whole], workers=1) as verifier:
        verdicts = verifier.check(
            [(whole.task_id, whole.canonical_solution), (whole.task_id, "def hyp(a, b): return 1")]
        )
    assert [each.passed for each in verdicts] == [True, False]


@pytest.mark.slow
def test_tasks_of_mbpp_plus_are_screened_by_number_with_no_download(write_rows, read_rows, tmp_path):
    def task(number, text):
        code = f"def f{number}(x): return x + {number}"
        return {"task_id": number, "text": text, "code": code, "test_list": [f"assert f{number}(0) == {number}"]}

    path = write_rows("mbpp.jsonl", [task(602, "Add it."), task(601, "Add more.")])
    for name, config in enumerate([codexlab.ImportConfig(), codexlab.ImportConfig(benchmarks=("humaneval", "mbpp+"))]):
        (dropped,) = read_rows(codexlab.import_problems(path, tmp_path / str(name), config).out / "dropped.jsonl")
        assert (dropped["task_id"], dropped["reason"]) == ("MBPP/602", "benchmark")
    assert codexlab.import_problems(path, tmp_path / "all", codexlab.ImportConfig(test_splits=True)).counts["kept"] == 2


@pytest.mark.slow
def test_the_strict_screen_drops_what_solves_a_benchmark_or_shares_a_run_of_its_words(
    humaneval, write_rows, read_rows, tmp_path
):
    def problem(name, docstring, body, answer):
        prompt = f'def {name}(values):\n    """{docstring}"""\n'
        test = f"def check(candidate):\n    assert candidate([2, -1, 3]) == {answer}\n"
        solution = f"    return {body}\n"
        return {"task_id": name, "prompt": prompt, "canonical_solution": solution, "test": test, "entry_point": name}

    quoted = " ".join(humaneval[1].docstring.split()[:14])
    rows = [
        problem("profits", "Leave out the losses.", "[value for value in values if value > 0]", [2, 3]),
        problem("quoting", quoted, "values[::2] * 3", [2, 3] * 3),
        problem("losses", "Leave out the profits.", "[-value for value in values if value < 0]", [1]),
    ]
    path = write_rows("people.jsonl", rows)
    assert codexlab.import_problems(path, tmp_path / "usual").counts["kept"] == 3
    strict = codexlab.import_problems(path, tmp_path / "strict", codexlab.ImportConfig(strict_screen=True))
    dropped = {row["task_id"]: row["reason"] for row in read_rows(strict.out / "dropped.jsonl")}
    assert dropped == {"profits": "solves_benchmark", "quoting": "benchmark"}
