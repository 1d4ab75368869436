"""The published forms of benchmarks and samples, on small rows written here."""

import gzip
import json

import pyarrow
import pyarrow.parquet as parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab.io import jsonl
from codexlab.problems.problem import Case, as_docstring
from codexlab.problems.prompts import one_shot_prompt
from codexlab.problems.registry import BENCHMARKS
from codexlab.problems.sets import load_problem_set, recorded_problems
from codexlab.pysource.syntax import parse_quietly
from codexlab.verifier.answers import printed_matches, returned_matches

MBPP = {
    "task_id": 11,
    "text": 'Write a function to double a "box".',
    "code": "class Box:\r\n\tsize = 2\r\ndef check(box):\r\n\treturn box.size * 2",
    "test_setup_code": "box = Box()\r\n",
    "test_list": ["assert set([check(box)]) == {4}"],
}
SANITIZED = {
    "task_id": 601,
    "prompt": "Write a function for the root.",
    "code": "def root(x): return x ** 0.5",
    "test_imports": ["import math"],
    "test_list": ["assert math.isclose(root(4), 2)"],
}
PLUS = {
    "task_id": "HumanEval/0",
    "prompt": 'def half(values):\n    """Halve the last."""\n',
    "canonical_solution": "    return values.pop() / 2\n",
    "entry_point": "half",
    "test": "def check(candidate): assert candidate([2]) == 1",
    "base_input": [[[2]]],
    "plus_input": [[[1, 3]]],
    "atol": 0,
}
STATEMENT = (
    'Add "two" numbers, $a \\le b$.\n\n-----Input-----\n\nTwo numbers.\n\n-----Output-----\n\nTheir sum.\n\n'
    "-----Examples-----\nInput\n1 2\n\nOutput\n3\n\nInput\n2 2\n\nOutput\n4\n\n-----Note-----\nEasy."
)
ADD = "print(sum(map(int, input().split())))"
STDIN = {
    "problem_id": 7,
    "question": STATEMENT,
    "solutions": json.dumps([ADD]),
    "input_output": json.dumps({"inputs": ["1 2\n", "5 5\n", ["9 9"]], "outputs": ["3\n", "10\n", ["18"]]}),
    "difficulty": "interview",
    "starter_code": "",
}
PAIRS = f'[["\\"ab\\"", 2], ["", {"9" * 9131}]]'
METHOD = {
    "problem_id": 8,
    "question": 'Example:\nInput: s = "ab", n = 2\nOutput: ["ab", 2]',
    "solutions": json.dumps(["class Solution:\n    def pair(self, s: str, n) -> List: print(s); return s, n"]),
    "input_output": f'{{"fn_name": "pair", "inputs": {PAIRS}, "outputs": {PAIRS}}}',
    "difficulty": "introductory",
    "starter_code": "class Solution:\n    def pair(self, s: str, n) -> List:\n        ",
}
FUNCTION = METHOD | {
    "problem_id": 9,
    "solutions": json.dumps(["def bump(counts): return {key + 1: 0.1 + 0.2 for key in counts}"]),
    "input_output": json.dumps({"fn_name": "bump", "inputs": [[{"1": 0}]], "outputs": [[{"2": 0.3}]]}),
    "starter_code": "def bump(counts):\n\t",
}


@pytest.fixture
def graded(write_rows, read_rows, tmp_path):
    def grade(problems, samples, **settings):
        problems = write_rows("problems.jsonl", problems) if isinstance(problems, list) else problems
        samples = write_rows("samples.jsonl", samples) if isinstance(samples, list) else samples
        config = codexlab.GradeConfig(limits=codexlab.Limits(cpu_seconds=0.5), **settings)
        result = codexlab.grade(samples, tmp_path / "out", config, problems=problems, overwrite=True)
        return [row["outcome"] for row in read_rows(result.out / "verdicts.jsonl")], result.counts

    return grade


def test_references_pass_and_empty_programs_fail_in_every_form(write_rows, graded):
    path = write_rows("published.jsonl", [MBPP, SANITIZED, PLUS, STDIN, METHOD, FUNCTION])
    problems = load_problem_set(path).problems
    samples = [
        {"task_id": each.task_id, "completion": body} for each in problems for body in (each.canonical_solution, "")
    ]
    assert graded(path, samples)[0] == ["passed", "failed"] * 6
    assert load_problem_set(write_rows("ours.jsonl", [each.to_row() for each in problems])).problems == problems


def test_native_humaneval_plus_runs_the_extra_inputs(graded):
    bodies = ["    return 1\n", "    return values.pop() / 2 + 1e-9\n", "    return values.pop() / 2 + 1e-3\n"]
    outcomes, scores = graded([PLUS], [{"task_id": "HumanEval/0", "completion": body} for body in bodies])
    assert outcomes == ["failed", "passed", "failed"] and scores["protocol"]["time_factor"] == 20


@pytest.mark.slow
def test_a_time_factor_stretches_the_limit_for_its_problem_only(graded, humaneval):
    slow = "    return len(string)\nimport time\nwhile time.process_time() < 0.8: pass\n"
    problems = [humaneval[23].to_row() | {"task_id": str(factor), "time_factor": factor} for factor in (4, 1)]
    assert graded(problems, [{"task_id": n, "completion": slow} for n in (4, 1)], workers=1)[0] == ["passed", "timeout"]


def test_apps_folders_read_like_rows(write_rows, tmp_path):
    folder = tmp_path / "test" / "0007"
    folder.mkdir(parents=True)
    (folder / "question.txt").write_bytes(STATEMENT.replace("\n", "\r\n").encode())
    (folder / "metadata.json").write_text('{"difficulty": "interview"}')
    for name in ("solutions", "input_output"):
        (folder / f"{name}.json").write_text(STDIN[name])
    expected = load_problem_set(write_rows("rows.jsonl", [STDIN])).problems
    assert load_problem_set(folder.parent).problems == load_problem_set(folder).problems == expected


def test_examples_come_from_the_statement_and_make_the_hint(write_rows):
    stdin, method = load_problem_set(write_rows("rows.jsonl", [STDIN, METHOD])).problems
    assert stdin.examples == (Case("1 2\n", "3\n"), Case("2 2\n", "4\n")) and method.examples == method.cases[:1]
    assert one_shot_prompt(stdin) == stdin.prompt.removesuffix('"""\n') + '\nInput:\n1 2\nOutput:\n3\n"""\n'
    assert "\nif" not in stdin.stops


@given(st.text(st.sampled_from('"\\\n\0ax')))
def test_any_statement_becomes_a_valid_docstring(text):
    assert parse_quietly(as_docstring(text)).body[0].value.value == f"\n{text}\n"


def test_apps_figures_raw_filtered_with_timeouts_and_by_tier(graded):
    programs = [
        ADD,
        "print(3)",  # fails an example
        "print({'1 2': 3, '2 2': 4}.get(input()))",  # passes only the examples
        f"import sys\nline = input()\nwhile line == '5 5': pass\ninput = lambda: line\n{ADD}",  # slow, never wrong
        "line = input()\nwhile line == '1 2': pass\nprint(10)",  # slow, and later wrong
    ]
    samples = [{"task_id": 7, "solution": program} for program in programs] + [
        {"task_id": "apps/8", "solution": ""}
    ] * 2
    outcomes, scores = graded([STDIN, METHOD], samples, k=(1, 2))
    assert outcomes == ["passed", "failed", "failed", "timeout", "failed", "failed", "failed"]
    figures = ["pass@1", "pass@1_with_timeouts", "filtered_pass@1", "filtered_pass@1_with_timeouts", "filtered_pass@2"]
    assert [scores["subsets"]["interview"][name] for name in figures] == pytest.approx(
        [1 / 5, 2 / 5, 1 / 3, 2 / 3, 2 / 3]
    )
    assert scores["subsets"]["introductory"]["filtered_pass@2"] == 0 and scores["pass@1"] == pytest.approx(0.1)


def test_the_lenient_rule_runs_programs_as_apps_does(graded):
    programs = ["print(math.floor(sum(np.array(input().split(), int))))", f"{ADD}\nreturn", f"{ADD}\nexit(1)"]
    samples = [{"task_id": "0007", "completion": program} for program in programs]
    assert graded([STDIN], samples)[0] == ["failed"] * 3
    outcomes, scores = graded([STDIN], samples, rule="lenient")
    assert outcomes == ["passed", "passed", "failed"] and scores["protocol"]["rule"] == "lenient"


def test_apps_without_tests_never_passes(graded):
    assert graded([STDIN | {"input_output": ""}], [{"task_id": 7, "solution": ADD}])[1]["failures"] == {"no_tests": 1}


@pytest.mark.parametrize(
    ("actual", "expected", "strict", "lenient"),
    [
        ("1  2 \r\n\n", "1 2", True, True),
        ("0.3333333", "0.33333333333", True, True),
        ("0.334", "0.333", False, False),
        ("3 2 1", "1 2 3", False, True),
        ("1000000007", "1000000000", False, True),
        ("5.0", "5", True, True),
        ("0.0000001000", "1e-07", True, True),
        ("5.0000001", "5", False, True),
        ("100000000000000000001.0", "100000000000000000000", False, True),
        ("010", "10", False, True),
        ("nan", "1.5", False, False),
        ("yes", "YES", False, False),
        ("1\n2", "1 2", False, False),
        ("", "0", False, False),
    ],
)
def test_printed_answers(actual, expected, strict, lenient):
    assert [printed_matches(actual, expected, rule) for rule in ("strict", "lenient")] == [strict, lenient]


def test_returned_answers():
    assert [returned_matches("1", "[1, 2]", rule) for rule in ("strict", "lenient")] == [False, True]
    assert not returned_matches("1000000007", "1000000000", "strict") and not returned_matches("", "null", "strict")


@pytest.mark.parametrize(
    ("name", "row", "task_id"),
    [
        ("mbpp", MBPP, "MBPP/11"),
        ("mbpp-function", MBPP, "MBPP/11"),
        ("mbpp-sanitized", SANITIZED, "MBPP/601"),
        ("HumanEval+", None, "HumanEval/23"),
    ],
)
def test_benchmarks_by_name_on_a_local_copy(name, row, task_id, humaneval, tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    location = BENCHMARKS[name.lower()].on_hub
    folder = tmp_path / location["path"]
    folder.mkdir(parents=True)
    parquet.write_table(pyarrow.Table.from_pylist([row or humaneval[23].to_row()]), folder / "a.parquet")
    config = {"config_name": location.get("name", "default"), "data_files": [{"split": "test", "path": "a.parquet"}]}
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps([config])}\n---\n")
    (problem,) = load_problem_set(name).problems
    assert problem.task_id == task_id and bool(problem.signature) == (name in ("mbpp-function", "HumanEval+"))
    assert [problem.task_id for problem in load_problem_set(folder / "a.parquet").problems] == [task_id]


def test_mbpp_in_function_form_asks_for_a_body_after_the_signature(graded, write_rows):
    shadowed = MBPP | {"task_id": 12, "code": "box = None\n" + MBPP["code"]}
    path = write_rows("mbpp.jsonl", [MBPP, shadowed, SANITIZED])
    (root,) = codexlab.load_problems(f"{path}:train-function")
    docstring = '    """\n    Write a function for the root.\n\n    assert math.isclose(root(4), 2)\n    """\n'
    assert (root.prompt, root.canonical_solution) == (
        f"def root(x):\n{docstring}",
        "    return x ** 0.5\n",
    )
    tested = codexlab.load_problems(f"{path}:test-function")
    samples = [
        {"task_id": each.task_id, "completion": body} for each in tested for body in (each.canonical_solution, "")
    ]
    outcomes, scores = graded(f"{path}:test-function", samples)
    assert outcomes == ["passed", "failed"] * 2 and scores["benchmark"] == "mbpp.jsonl, as functions (test)"
    assert len(codexlab.load_problems(f"{path}:function")) == 3
    with pytest.raises(codexlab.CodexlabError, match="only MBPP's rows have a function form"):
        codexlab.load_problems("humaneval:function")


def test_scores_say_when_many_samples_are_empty_or_cut_off(graded):
    def scores(empty, cut_off):
        rows = [{"completion": " \n"}] * empty + [{"completion": "def root(", "finish_reason": "length"}] * cut_off
        rows += [{"completion": SANITIZED["code"], "finish_reason": "length"}] * (19 - len(rows))
        rows += [{"completion": "", "finish_reason": "prompt_too_long"}]
        return graded([SANITIZED], [row | {"task_id": 601} for row in rows], k=(1,))[1]

    assert scores(1, 1)["notes"] == []
    many = scores(5, 3)
    empty, cut_off = many["notes"]
    assert (many["empty_samples"], many["cut_off_samples"]) == (5, 3)
    assert "5 of 20 samples are empty" in empty and "mbpp-function" in empty and "3 of 20 samples were cut" in cut_off


def test_an_apps_tier_by_name_on_a_local_copy(write_rows, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    with pytest.raises(codexlab.CodexlabError, match="Cannot fetch APPS"):
        load_problem_set("apps")
    rows = [{"id" if key == "problem_id" else key: value for key, value in row.items()} for row in (STDIN, METHOD)]
    monkeypatch.setitem(BENCHMARKS["apps"].on_hub, "data_files", {"test": str(write_rows("test.jsonl", rows))})
    chosen = load_problem_set("apps:interview")
    assert (chosen.name, chosen.total, chosen.problems[0].task_id) == ("APPS (interview)", 1, "APPS/7")
    with pytest.raises(codexlab.CodexlabError, match="Did you mean 'interview'"):
        load_problem_set("apps:intervew")


def test_samples_as_other_tools_write_them(graded, humaneval, tmp_path):
    assert graded("humaneval", [{"task_id": "HumanEval/0", "solution": humaneval[0].reference}])[0] == ["passed"]
    assert (
        graded([MBPP], [{"task_id": name, "solution": MBPP["code"]} for name in (11, "Mbpp/11")])[0] == ["passed"] * 2
    )
    generations = tmp_path / "generations.json.gz"
    lists = [[problem.reference, problem.prompt] for problem in humaneval[:3]]
    generations.write_bytes(gzip.compress(json.dumps(lists).encode()))
    assert graded("humaneval", generations)[0] == ["passed", "failed"] * 3
    generations.write_text(json.dumps(lists[1:]))
    with pytest.raises(codexlab.CodexlabError, match="item 1: none of these programs names has_close_elements"):
        graded("humaneval", generations)


@given(st.lists(st.lists(st.text(max_size=9)) | st.integers()), st.sampled_from([None, 2]))
def test_an_array_streams_whatever_the_chunk_size(tmp_path_factory, items, indent):
    path = tmp_path_factory.mktemp("array") / "items.json"
    path.write_text(json.dumps(items, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl, "READ_AT_ONCE", 3)
        assert [value for _, value in jsonl.read_values(path)] == items


def test_code_is_taken_from_chat_replies(graded, capsys):
    function = "def strlen(string):\n    return len(string)\n"
    replies = [
        f"Sure!\n```python\n{function}```\nUse it so:\n```python\nprint(strlen(input('A text of any length: ')))\n```",
        f"<think>```python\ndef strlen(s): return 0\n```</think>```py\nfrom __future__ import annotations\n{function}",
        "1. Write:\n   ```python\n   def strlen(string):\n       return len(string)\n   ```\n",
        "```\nreturn len(string)\n```",
        function.replace("\n", "\r\n"),
        "    return len(string)\n",
    ]
    samples = [{"task_id": "HumanEval/23", "completion": reply} for reply in replies]
    assert graded("humaneval", samples, extract_code=True)[0] == ["passed"] * 6
    assert graded("humaneval", samples)[0][0] == "passed"


@pytest.mark.slow
def test_compare_pairs_the_shared_problems(humaneval, write_rows, tmp_path, cli):
    def run(name, solved, count):
        rows = [
            {"task_id": problem.task_id, "completion": problem.canonical_solution if index < solved else ""}
            for index, problem in enumerate(humaneval[:count])
        ]
        return codexlab.grade(write_rows(f"{name}.jsonl", rows), tmp_path / name).out

    a, b = run("a", 16, 40), run("b", 24, 50)
    result = codexlab.compare(a, b)
    assert result["pass@1"] == {
        "a": 0.4,
        "b": 0.6,
        "difference": 0.2,
        "interval": pytest.approx([0.09, 0.325], abs=0.02),
    }
    assert "Only the 40 shared problems" in result["notes"][0] and "pass@10" not in result
    assert "-20.0 [" in cli("compare", b, a / "scores.json")[1]
    assert cli("compare", a, b, "-k", "5,10")[0] == 2


def test_grade_knows_the_forms_that_import_knows(write_rows, tmp_path):
    contest = {"name": "echo", "description": "Repeat.", "public_tests": {"input": ["a\n"], "output": ["a\n"]}}
    taco = {"question": "Repeat it.", "input_output": json.dumps({"inputs": ["b\n"], "outputs": ["b\n"]})}
    path = write_rows("problems.jsonl", [contest, taco])
    task_ids = [problem.task_id for problem in load_problem_set(path).problems]
    assert [each.partition("/")[0] for each in task_ids] == ["CodeContests", "TACO"]
    rows = [{"task_id": each, "completion": code} for each in task_ids for code in ("print(input())", "print(0)")]
    assert codexlab.grade(write_rows("samples.jsonl", rows), tmp_path / "out", problems=path).counts["pass@1"] == 0.5
    with pytest.raises(codexlab.CodexlabError, match="problems import"):
        load_problem_set(write_rows("leetcode.jsonl", [{"task_id": "a", "entry_point": "Solution().f"}]))


MBPP_PLUS = SANITIZED | {
    "task_id": 787,
    "code": "import re\ndef starts(text): return re.match('a', text)",
    "test_list": ["assert starts('a')"],
    "test": "def assertion(out, exp, atol):\n    exact_match = out == exp\n\n\n"
    "for inp, exp in [(['a'], True), (['ba'], False)]:\n    assertion(starts(*inp), exp, 0)\n",
}
MBPP_PLUS_NATIVE = {
    "task_id": "Mbpp/9001",
    "prompt": '"""\nPad each.\nassert pad([(1,)]) == [(1, 0.5)]\n"""\n',
    "entry_point": "pad",
    "canonical_solution": "def pad(rows): return [row + (0.5,) for row in rows]",
    "base_input": [[[[1]]]],
    "plus_input": [[[[], [2, float("inf")]]]],
    "atol": 0,
    "assertion": "assert pad([(1,)]) == [(1, 0.5)]",
}


def test_mbpp_plus_runs_its_further_tests_in_both_forms(graded):
    unpublished = SANITIZED | {"test": "assert root(9) == 3"}
    programs = {
        "Mbpp/787": [MBPP_PLUS["code"], "def starts(text): return text[0] == 'a'", "def starts(text): return True"],
        "mbpp/9001": [MBPP_PLUS_NATIVE["canonical_solution"], "def pad(rows): return [(1, 0.5)]"],
        601.0: [SANITIZED["code"], "def root(x): return 2", "def root(x): return 3"],
    }
    samples = [{"task_id": task_id, "solution": each} for task_id, texts in programs.items() for each in texts]
    outcomes = graded([MBPP_PLUS, MBPP_PLUS_NATIVE, unpublished], samples)[0]
    assert [each == "passed" for each in outcomes] == [True, True, False, True, False, True, False, False]


def test_tests_that_are_not_run_are_named_once(write_rows, humaneval, capsys):
    rows = [
        each.to_row() | {"hidden_tests": ["assert 0"], "example_test": "", "contest": "a"} for each in humaneval[1:3]
    ]
    codexlab.load_problems(write_rows("more.jsonl", [*rows, MBPP | {"challenge_test_list": []}, PLUS, STDIN]))
    (warning,) = capsys.readouterr().err.splitlines()
    assert "line 1: the tests in 'hidden_tests' are not run" in warning


def test_folders_that_share_a_file_do_not_repeat_its_warning(write_rows, humaneval, tmp_path, capsys):
    problem_set = load_problem_set(write_rows("shared.jsonl", [humaneval[1].to_row() | {"hidden_tests": ["assert 0"]}]))
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        recorded_problems(folder, {"problems_from": problem_set.origin(folder)})
    assert capsys.readouterr().err.count("are not run") == 1


def test_a_missing_entry_point_is_the_prompts_last_function(write_rows, humaneval):
    rows = [{key: value for key, value in each.to_row().items() if key != "entry_point"} for each in humaneval]
    assert codexlab.load_problems(write_rows("unnamed.jsonl", rows)) == humaneval


def test_the_logs_of_lm_evaluation_harness(graded, humaneval):
    def logged(number, responses, name="create_test"):
        return {"doc_id": 0, "doc": {"task_id": f"HumanEval/{number}"}, "filtered_resps": responses, "filter": name}

    rows = [logged(23, [[humaneval[23].reference, humaneval[23].prompt]]), logged(0, [humaneval[0].canonical_solution])]
    assert graded("humaneval", [*rows, logged(23, [[""]], "other")])[0] == ["passed", "failed", "passed"]


def test_a_list_of_junk_is_graded_unless_every_list_is(graded, humaneval, tmp_path):
    path = tmp_path / "generations.json"
    path.write_text(json.dumps([["sorry", ""], [humaneval[1].reference, "no"]]))
    assert graded("humaneval", path)[1]["pass@1"] == 0.25
    path.write_text(json.dumps([[each.canonical_solution] for each in humaneval[:2]]))
    with pytest.raises(codexlab.CodexlabError, match="must include its prompt"):
        graded("humaneval", path)


def test_any_case_allows_for_nothing_else():
    assert [printed_matches(each, "Yes 1 2", "any_case") for each in ("YES 1 2.0", "yes 2 1")] == [True, False]


@pytest.mark.parametrize(
    ("returns", "source", "outputs", "expected"),
    [
        ("", "geeksforgeeks", [[1], [2]], "1"),
        (" -> int", "leetcode", [[1], [2]], "1"),
        (" -> List[int]", "leetcode", [[1], [2]], "[1]"),
        (" -> List[int]", "geeksforgeeks", [[[1]], [[]]], "[1]"),
        ("", "leetcode", [[1], [2]], "[1]"),
    ],
)
def test_wrapped_outputs_are_told_from_lists_of_one(write_rows, returns, source, outputs, expected):
    row = METHOD | {"starter_code": f"class Solution:\n    def pair(self, n){returns}:\n", "source": source}
    row["input_output"] = json.dumps({"fn_name": "pair", "inputs": [[1], [2]], "outputs": outputs})
    assert codexlab.load_problems(write_rows("taco.jsonl", [row]))[0].cases[0].output == expected


def test_single_line_infilling_has_a_gap_for_each_line(humaneval, write_rows, tmp_path):
    gaps = codexlab.load_problems("humaneval-infill")
    assert len(gaps) == 1033 and {gap.reference for gap in gaps} == {problem.reference for problem in humaneval}
    lines = [gaps[1].canonical_solution, gaps[1].canonical_solution.rstrip(), "        pass"]
    samples = write_rows("samples.jsonl", [{"task_id": gaps[1].task_id, "completion": line} for line in lines])
    scores = codexlab.grade(samples, tmp_path / "out", problems="humaneval-infill").counts
    assert scores["pass@1"] == pytest.approx(2 / 3)
