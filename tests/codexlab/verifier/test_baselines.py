"""What the reference's run decides: one process or two, and the time limit."""

import dataclasses
import json

import pytest

import codexlab
from codexlab import CodexlabError, Limits, Problem, Verifier

SPLIT = Problem("split", "def f():\n", "    return 1\n", "assert f() == 1", "f")
PATCHED = Problem(
    "patched",
    "import os\ndef f():\n",
    "    return os.getcwd()\n",
    "from unittest import mock\ndef test_a():\n    with mock.patch('os.getcwd', lambda: 'x'):\n"
    "        assert f() == 'x'",
    "f",
)


def burning(seconds):
    return f"    import time\n    end = time.process_time() + {seconds}\n    while time.process_time() < end: pass\n"


def test_tests_that_cannot_be_split_are_graded_in_one_process_and_say_so(write_rows, read_rows, tmp_path):
    problems = write_rows("problems.jsonl", [SPLIT.to_row(), PATCHED.to_row()])
    xfail = "    return 0\nimport pytest\npytestmark = pytest.mark.xfail\n"
    texts = [("split", "    return 1"), ("patched", "    return os.getcwd()"), ("patched", xfail)]
    samples = write_rows("samples.jsonl", [{"task_id": task_id, "completion": text} for task_id, text in texts])
    scores = codexlab.grade(samples, tmp_path / "out", problems=problems).counts
    verdicts = [(row["failure"], row.get("one_process")) for row in read_rows(tmp_path / "out/verdicts.jsonl")]
    assert verdicts == [(None, None), (None, True), ("MissingTest", True)]
    assert scores["one_process_problems"] == 1 and "share a process" in " ".join(scores["notes"])


def test_they_give_no_reward_unless_that_is_asked_for():
    batch = {"prompts": [PATCHED.prompt], "completions": [PATCHED.canonical_solution], "task_id": ["patched"]}
    with Verifier([PATCHED], workers=1) as strict, pytest.raises(CodexlabError, match=r"patched.*allow_one_process"):
        strict.reward(**batch)
    with Verifier([PATCHED], workers=1, allow_one_process=True) as lenient:
        assert lenient.reward(**batch) == [1]
    score = {"solution_str": PATCHED.reference, "ground_truth": json.dumps(PATCHED.to_row())}
    with pytest.raises(CodexlabError, match="allow_one_process"):
        codexlab.compute_score(**score)
    assert codexlab.compute_score(**score, allow_one_process=True) == 1


@pytest.mark.slow
def test_they_are_left_out_of_an_export_for_rl(write_rows, tmp_path, monkeypatch):
    problems = write_rows("problems.jsonl", [SPLIT.to_row(), PATCHED.to_row()])

    def exported(name, overwrite=False, **settings):
        config = codexlab.ExportConfig(**settings)
        return codexlab.export_problems(problems, tmp_path / name, config, overwrite=overwrite).counts

    assert exported("rl", to="rl")["screened_out"] == {"one_process": 1}
    assert exported("all", to="rl", allow_one_process=True)["rows"] == exported("sft")["rows"] == 2
    with monkeypatch.context() as earlier:
        earlier.setattr("codexlab.outputs.folder.REVISION", 7)
        earlier.setattr("codexlab.data_pipeline.datasets.exporting._drop_unguarded", lambda screened: None)
        assert exported("old", to="rl")["rows"] == 2
    with pytest.raises(CodexlabError, match="one_process"):
        exported("old", to="rl")
    assert exported("old", overwrite=True, to="rl")["rows"] == 1


@pytest.fixture(scope="module")
def outcome():
    with Verifier(workers=1, limits=Limits(cpu_seconds=0.2, wall_seconds=20)) as verifier:
        yield lambda problem, body: verifier.submit(problem, problem.prompt + body).result()


@pytest.mark.slow
def test_a_slow_reference_raises_the_limit_except_on_humaneval(outcome):
    slow = dataclasses.replace(SPLIT, canonical_solution=burning(0.3) + "    return 1\n")
    assert [outcome(slow, burning(seconds) + "    return 1").outcome for seconds in (0.6, 9)] == ["passed", "timeout"]
    assert outcome(SPLIT, burning(0.6) + "    return 1").outcome == "timeout"
    assert outcome(dataclasses.replace(slow, task_id="HumanEval/0"), burning(0.3) + "    return 1").outcome == "timeout"


NOTABLE_SHARE = Problem(
    "many", "def f(n):\n", "    return n\n", "for n in range(200):\n    assert f(n) == n", "f", time_factor=20
)


@pytest.mark.slow
def test_many_tests_have_more_time_in_all_but_not_each(outcome):
    assert outcome(NOTABLE_SHARE, burning(0.004) + "    return n").passed
    verdict = outcome(NOTABLE_SHARE, burning("(n == 7) * 1.5") + "    return n")
    assert (verdict.outcome, verdict.tests_passed, verdict.tests_total) == ("timeout", 7, 200)


@pytest.mark.slow
def test_a_slow_reference_runs_to_its_end_only_for_a_sample_that_gets_far(outcome):
    # It would never end, so a verdict shows that it was not run so far.
    endless = dataclasses.replace(
        NOTABLE_SHARE, canonical_solution=burning("0.01 + 1e9 * (n > 150)") + "    return n\n"
    )
    wrong, right = outcome(endless, "    return -1"), outcome(endless, "    return n")
    assert [(verdict.tests_passed, verdict.tests_total) for verdict in (wrong, right)] == [(0, 200), (200, 200)]
    # This one's last test is slow, which only its whole run shows.
    late = dataclasses.replace(NOTABLE_SHARE, canonical_solution=burning("0.002 + 0.5 * (n == 199)") + "    return n\n")
    assert outcome(late, late.canonical_solution + "# as a sample").passed
