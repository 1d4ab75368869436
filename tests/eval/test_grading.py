import json
import re
import subprocess
import sys

import pytest

import codexlab
from codexlab.eval import verdict_cache
from codexlab.sandbox import selftest
from codexlab.verifier.judge import Judge

RIGHT, WRONG = "    return len(string)\n", "    return -1\n"


def strlen_samples(*completions):
    return [{"task_id": "HumanEval/23", "completion": completion} for completion in completions]


@pytest.mark.slow
def test_all_references_pass_and_all_empty_bodies_fail(humaneval, write_rows, read_rows, tmp_path):
    rows = [{"task_id": p.task_id, "completion": body} for p in humaneval for body in (p.canonical_solution, "")]
    result = codexlab.grade(write_rows("samples.jsonl", rows), tmp_path / "out")
    assert [row["passed"] for row in read_rows(result.out / "verdicts.jsonl")] == [True, False] * 164
    assert result.counts["pass@1"] == 0.5


def test_verdicts_keep_order_and_keys_and_scores_are_labelled(write_rows, read_rows, tmp_path):
    rows = strlen_samples(RIGHT, "    raise KeyError('k')\n", "    while True: pass\n", RIGHT)
    rows = [row | {"mine": number} for number, row in enumerate(rows)]
    config = codexlab.GradeConfig(k=(1, 2, 10), limits=codexlab.Limits(cpu_seconds=0.3))
    out = codexlab.grade(write_rows("samples.jsonl", rows), tmp_path / "out", config).out
    assert [
        (row["mine"], row["passed"], row["result"], row["outcome"]) for row in read_rows(out / "verdicts.jsonl")
    ] == [
        (0, True, "passed", "passed"),
        (1, False, "failed: 'k'", "failed"),
        (2, False, "timed out", "timeout"),
        (3, True, "passed", "passed"),
    ]
    failed = read_rows(out / "verdicts.jsonl")[1]
    assert (failed["tests_passed"], failed["tests_total"], failed["first_failure"]["call"]) == (0, 3, "strlen('')")
    assert failed["detail"] == "line 10: strlen('') raised KeyError('k'), expected 0"
    scores = json.loads((out / "scores.json").read_text())
    assert (scores["pass@1"], scores["pass@2"]) == (0.5, pytest.approx(5 / 6)) and "pass@10" not in scores
    assert scores["failures"] == {"KeyError": 1, "timeout": 1}
    assert scores["per_problem"] == {"HumanEval/23": {"samples": 4, "passed": 2, "timeouts": 1}}
    assert "pass@10 needs 10 samples" in scores["notes"][0] and "1 of 164" in scores["notes"][1]
    assert sorted(path.name for path in out.iterdir()) == ["manifest.json", "scores.json", "verdicts.jsonl"]


def test_identical_samples_run_once_even_across_an_interruption(write_rows, read_rows, tmp_path, monkeypatch):
    judge, ran, failing = Judge.judge, [], {"5"}

    def spy(self, problem, code, *more):
        if code[-1] in failing:
            raise codexlab.CodexlabError("broken")
        ran.append(code)
        return judge(self, problem, code, *more)

    monkeypatch.setattr(Judge, "judge", spy)
    monkeypatch.setattr(verdict_cache, "SECONDS_BETWEEN_COMMITS", 0)
    path = write_rows("samples.jsonl", strlen_samples(*[f"{RIGHT}# {number}" for number in range(6)] * 3))
    with pytest.raises(codexlab.CodexlabError, match="broken"):
        codexlab.grade(path, tmp_path / "out")
    assert not (tmp_path / "out" / "scores.json").exists()
    failing.clear()
    assert codexlab.grade(path, tmp_path / "out").counts["outcomes"]["passed"] == 18
    assert len(ran) == len(set(ran)) == 6


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"task_id": "Other/1", "completion": ""}, "line 2: 'Other/1' is not among"),
        ({"task_id": "HumanEval/1"}, "line 2"),
    ],
)
def test_a_bad_line_is_named_before_any_work(write_rows, tmp_path, row, message):
    with pytest.raises(codexlab.CodexlabError, match=message):
        codexlab.grade(write_rows("samples.jsonl", [*strlen_samples(RIGHT), row]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("test", ["", "def check(candidate):\n    pass\n"])
def test_a_problem_with_no_tests_never_passes(write_rows, humaneval, tmp_path, test):
    problems = write_rows("problems.jsonl", [humaneval[23].to_row() | {"test": test}])
    result = codexlab.grade(write_rows("samples.jsonl", strlen_samples(RIGHT)), tmp_path / "out", problems=problems)
    assert result.counts["pass@1"] == 0


def test_a_completion_that_repeats_its_prompt_is_a_whole_program(write_rows, humaneval, tmp_path):
    prompt = f"from __future__ import annotations\n{humaneval[23].prompt}"
    problems = write_rows("problems.jsonl", [humaneval[23].to_row() | {"prompt": prompt}])
    samples = write_rows("samples.jsonl", strlen_samples(prompt + RIGHT, RIGHT))
    assert codexlab.grade(samples, tmp_path / "out", problems=problems).counts["pass@1"] == 1


def test_a_sandbox_that_cannot_start_gives_no_score(write_rows, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(selftest, "why_unusable", selftest.why_unusable.__wrapped__)
    selftest.choose_isolation.cache_clear()
    samples = write_rows("samples.jsonl", strlen_samples(RIGHT))
    status, _, error = cli("grade", samples, "--isolation", "bubblewrap", "--out", tmp_path / "out")
    assert status == 2 and "bwrap is not installed" in error and not list((tmp_path / "out").iterdir())
    assert codexlab.grade(samples, tmp_path / "out").counts["protocol"]["isolation"] == "landlock"
    selftest.choose_isolation.cache_clear()


def test_a_prompt_that_is_too_long_stays_in_the_denominator(model_folder, humaneval, write_rows, tmp_path, capsys):
    long = humaneval[23].to_row() | {"task_id": "long", "prompt": "# a\n" * 600 + humaneval[23].reference}
    problems = write_rows("problems.jsonl", [long, humaneval[23].to_row()])
    config = codexlab.EvaluateConfig(n=2, max_new_tokens=4, temperature=0.3)
    scores = codexlab.evaluate(model_folder, tmp_path / "out", config, problems=problems).counts
    assert (scores["problems"], scores["pass@1"], scores["failures"]["prompt_too_long"]) == (2, 0, 2)
    assert (scores["protocol"]["temperature"], scores["protocol"]["top_p"]) == (0.3, 0.95)
    assert "1 of 2 prompts are too long" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("room", [20_000, 200_000])
def test_a_full_disk_is_told_in_one_message_and_the_same_command_resumes(write_rows, tmp_path, room):
    """With less room the cache fills it, and with more the verdicts."""
    rows = strlen_samples(*(f"    raise KeyError('{number}' + 'x' * 999)\n" for number in range(150)))
    path = write_rows("samples.jsonl", rows * (1 if room < 10**5 else 20))
    command = f"from codexlab.cli import main; raise SystemExit(main(['grade', '{path}', '--out', '{tmp_path}/out']))"
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, -1))"
    ended = subprocess.run([sys.executable, "-c", f"{limit}; {command}"], capture_output=True, text=True)
    assert ended.returncode == 2 and re.fullmatch("error: The disk is full.*\n", ended.stderr)
    assert codexlab.grade(path, tmp_path / "out").counts["failures"] == {"KeyError": len(path.read_text().splitlines())}
