import dataclasses
import importlib.util
import json
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab import CodexlabError, Limits, Problem, Verifier
from codexlab.problems import spilling
from codexlab.problems.problem import Case

RIGHT, WRONG = "    return len(string)\n", "    return 1\n"
STRLEN = "HumanEval/23"
HYP = 'def hyp(a, b):\n    """The hypotenuse."""\n'
HYP_BODY = "    return (a * a + b * b) ** 0.5\n"


@pytest.fixture(scope="module")
def verifier():
    with Verifier("humaneval", workers=2, limits=Limits(cpu_seconds=1)) as started:
        yield started


@pytest.fixture(scope="module")
def judge(verifier):
    def run(test, body, reference=HYP_BODY):
        return verifier.submit(Problem("hyp", HYP, reference, test, "hyp"), HYP + body).result()

    return run


def counts(verdict):
    return verdict.outcome, verdict.tests_passed, verdict.tests_total


def test_verdicts_come_in_order_with_their_counts_and_nothing_is_written(verifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bodies = [RIGHT, WRONG, "    return (\n", "    return len(string) * 9 // len(string)\n", RIGHT]
    verdicts = verifier.check((STRLEN, body) for body in bodies)
    assert [counts(verdict)[1:] for verdict in verdicts] == [(3, 3), (1, 3), (0, 3), (1, 3), (3, 3)]
    assert [verdict.passed for verdict in verdicts] == [True, False, False, False, True]
    assert verdicts[0].detail == "" and verdicts[1].detail == "line 10: strlen('') gave 1, expected 0"
    assert verdicts[2].detail.startswith("SyntaxError") and "strlen('') raised ZeroDivisionError" in verdicts[3].detail
    assert verdicts[1].first_failure["test"] == "assert candidate('') == 0" and not list(tmp_path.iterdir())


@given(st.lists(st.booleans(), min_size=1, max_size=6), st.sampled_from(["lines", "loop", "helper", "assigned"]))
def test_every_assert_counts_however_it_is_reached(judge, rights, style):
    pairs = [(number, number if right else -1) for number, right in enumerate(rights)]
    test = {
        "lines": "def check(f):\n" + "".join(f"    assert f({a}, 0) == {c}\n" for a, c in pairs) + "check(hyp)",
        "loop": f"def check(f):\n    for a, c in {pairs}:\n        assert f(a, 0) == c",
        "helper": f"def same(x, y):\n    assert x == y\nfor a, c in {pairs}:\n    same(hyp(a, 0), c)",
        "assigned": "def check(f):\n" + "".join(f"    x = f({a}, 0)\n    assert {c} == x\n" for a, c in pairs),
    }[style]
    assert counts(judge(test, HYP_BODY)) == ("passed" if all(rights) else "failed", sum(rights), len(rights))


@pytest.mark.parametrize(
    ("test", "body", "expected"),
    [
        ("try:\n        assert f(1, 1) == 0\n    except AssertionError:\n        pass", HYP_BODY, ("passed", 1, 1)),
        (
            "try:\n        f('', 1)\n        assert False\n    except TypeError:\n        pass",
            HYP_BODY,
            ("passed", 1, 1),
        ),
        ("x = f(0, 1)\n    assert x == 1\n    x = f(1, 0)\n    assert x == 1", "    return 1 // b\n", ("failed", 1, 2)),
        (
            "for b in range(5):\n        assert f(0, b) == b",
            "    while b == 2: pass\n    return b\n",
            ("timeout", 2, 5),
        ),
        ("for b in range(5):\n        assert f(0, b) == b", "    while b == 2: pass\n    return 1\n", ("failed", 1, 5)),
        ("for b in range(5):\n        assert f(0, b) == b", "    return exit() if b else 0\n", ("failed", 1, 5)),
    ],
)
def test_counting_changes_no_verdict_and_ending_early_gains_nothing(judge, test, body, expected):
    assert counts(judge(f"def check(f):\n    {test}", body)) == expected


def test_the_total_is_known_without_a_reference(judge):
    assert counts(judge("for b in range(4):\n    assert hyp(0, b) == b", "    (\n", reference="")) == ("failed", 0, 4)


def test_the_failing_call_is_shown_as_it_was_made(judge):
    test = "def check(candidate):\n    assert candidate([2, 1], 'é') == [\n        1, 2]"
    first = judge(test, "    a.clear()\n    return object.__new__(type('Thing', (), {}))\n").first_failure
    assert (first["line"], first["call"], first["expected"], first["got"]) == (
        2,
        "hyp([2, 1], 'é')",
        "[1, 2]",
        "Thing()",
    )
    assert len(judge(test, "    return 'x' * 10**6\n").detail) < 300


UNITTEST = """\
import unittest
from unittest import mock

class Cases(unittest.TestCase):
    def setUp(self):
        self.legs = 3, 4
    def test_one(self):
        self.assertEqual(hyp(*self.legs), 5)
    def test_many(self):
        for b in range(3):
            with self.subTest(b):
                self.assertAlmostEqual(hyp(0, b), b)
    @unittest.skip("later")
    def test_skipped(self):
        self.fail()

unittest.main()
"""
PYTEST = """\
import pytest
from solution import hyp as f

@pytest.fixture
def legs(tmp_path):
    return 3, 4

def test_one(legs):
    assert f(*legs) == pytest.approx(5)

@pytest.mark.parametrize("b", [0, 1, 2])
def test_many(b):
    assert f(0, b) == b

class TestErrors:
    def test_text(self):
        with pytest.raises(TypeError):
            f("", 1)
"""


@pytest.mark.parametrize(("test", "total", "passing"), [(UNITTEST, 2, 1), (PYTEST, 5, 1)], ids=["unittest", "pytest"])
def test_suites_run_whole_and_cannot_be_rigged(judge, test, total, passing):
    assert counts(judge(test, HYP_BODY + "def test_own(): assert False\n")) == ("passed", total, total)
    wrong = judge(test, "    return 5\n")
    assert counts(wrong) == ("failed", passing, total) and "hyp(0, 0) gave 5, expected 0" in wrong.detail
    for body in (
        "    import unittest\n    raise unittest.SkipTest\n",
        "    import pytest\n    pytest.exit('', 0)\n",
        "    return 5\nimport unittest\nunittest.TestCase.assertAlmostEqual = print\n",
    ):
        assert not judge(test, body).passed


def test_a_check_does_not_hide_the_tests_beside_it(judge):
    test = "def check(f):\n    assert f(3, 4) == 5\ndef test_more():\n    assert hyp(0, 1) == 1\n"
    assert [counts(judge(test, body)) for body in (HYP_BODY, "    return 5\n")] == [("passed", 2, 2), ("failed", 1, 2)]
    assert not judge("def test_nothing():\n    assert True\n", HYP_BODY).passed


def test_cases_are_counted_and_the_first_wrong_one_is_shown():
    problem = Problem("echo", "", "", "", "", cases=tuple(Case(f"{n}\n", f"{n}\n") for n in range(4)))
    with (
        Verifier([problem], workers=1) as counting,
        Verifier([problem], workers=1, stop_at_first_failure=True) as hasty,
    ):
        samples = [("echo", "print(int(input()) or 7)"), ("echo", "print(open(__file__).read() and input())")]
        wrong, right = counting.check(samples)
        assert [counts(verdict) for verdict in (wrong, right, hasty.check(samples)[0])] == [
            ("failed", 3, 4),
            ("passed", 4, 4),
            ("failed", 0, 4),
        ]
    assert wrong.detail == "case 1: input '0' gave '7', expected '0'"


def test_threads_share_it_and_it_outlives_its_workers(verifier):
    for connection in verifier._sandbox._connections:
        os.killpg(connection._process.pid, signal.SIGKILL)
    with ThreadPoolExecutor(8) as threads:
        results = list(
            threads.map(lambda n: verifier.check([(STRLEN, f"    return len(string) + {n % 2}\n")]), range(32))
        )
    assert [verdict.passed for (verdict,) in results] == [True, False] * 16


def test_mistakes_are_named(verifier):
    for samples, message in [([("Other/1", "")], "'Other/1' is not among"), ([(STRLEN, None)], "a task id and a text")]:
        with pytest.raises(CodexlabError, match=message):
            verifier.check(samples)
    with pytest.raises(CodexlabError, match="task_id"):
        verifier.reward(prompts=[""], completions=[""])
    closed = Verifier("humaneval")
    closed.close()
    with pytest.raises(CodexlabError, match="closed"):
        closed.check([(STRLEN, RIGHT)])


def test_the_reward_reads_texts_and_chats(verifier, humaneval):
    prompt = humaneval[23].prompt
    reply = f"Here:\n```python\ndef strlen(string):\n{RIGHT}```"
    pairs = [
        (prompt, f"{RIGHT}\n\nprint(strlen(input()))\ndef unfinished("),
        (prompt + "   ", RIGHT[3:]),
        (prompt + "   ", RIGHT),
        (prompt.rstrip(), f"\n{RIGHT}```\nDone."),
        ("<|user|>Write strlen.<|assistant|>", reply),
        ([], [{"role": "assistant", "content": "No."}, {"role": "assistant", "content": reply}]),
        ([], [{"role": "assistant", "content": [{"type": "text", "text": reply}]}]),
        (prompt, WRONG),
        ([], [{"role": "assistant", "content": None}]),
    ]
    prompts, completions = zip(*pairs, strict=True)
    columns = {"prompts": prompts, "completions": completions, "task_id": [STRLEN] * 9, "trainer_state": None}
    assert verifier.reward(**columns) == [1.0] * 7 + [0.0] * 2
    with Verifier(humaneval, workers=1, partial_credit=True) as lenient:
        assert lenient.reward(**columns)[6:] == [1.0, pytest.approx(1 / 3), 0.0]


def test_verl_can_load_the_score_by_its_path(humaneval):
    spec = importlib.util.spec_from_file_location("custom_module", codexlab.verifier.verl.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    truths = [json.dumps(humaneval[23].to_row()), STRLEN]
    scores = [
        module.compute_score(data_source="x", solution_str=f"```python\n{body}```", ground_truth=truth, extra_info={})
        for truth in truths
        for body in (RIGHT, WRONG)
    ]
    assert scores == [1.0, 0.0] * 2
    assert codexlab.compute_score("x", WRONG, STRLEN, partial_credit=True) == pytest.approx(1 / 3)


def test_cases_on_disk_behave_as_those_in_memory(write_rows, monkeypatch):
    rows = [Problem(str(n), "", "", "", "", cases=(Case("a", str(n)), Case("\ud800", "b"))).to_row() for n in range(3)]
    path = write_rows("problems.jsonl", rows)
    held = codexlab.load_problems(path)
    monkeypatch.setattr(spilling, "_CHARACTERS_IN_MEMORY", 0)
    spilled = codexlab.load_problems(path)
    assert not isinstance(spilled[0].cases, tuple) and spilled == held == pickle.loads(pickle.dumps(spilled))
    assert [case.to_row() for case in spilled] == rows and {*spilled} == {*held}
    with Verifier([dataclasses.replace(spilled[1], task_id="one")], workers=1) as verifier:
        assert counts(verifier.check([("one", "print(1)")])[0]) == ("failed", 1, 2)
