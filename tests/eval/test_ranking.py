import dataclasses
import itertools
import math
import shutil
import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab import CodexlabError, RankConfig
from codexlab.eval.ranking import rankers
from codexlab.eval.ranking.agreement import example_arguments
from codexlab.eval.ranking.subsets import chance_by_score, chance_by_vote
from codexlab.problems.prompts import encode_example
from codexlab.sampling.scoring import Scorer

STRLEN = "HumanEval/23"
RIGHT, ALSO_RIGHT, WRONG = "    return len(string)\n", "    print(1)\n    return 1.0 * len(string)\n", "    return 7\n"


def by_enumeration(values, passed, k, score):
    def chance(subset):
        scores = {index: score(values[index], [values[other] for other in subset]) for index in subset}
        return statistics.fmean(passed[index] for index in subset if scores[index] == max(scores.values()))

    return statistics.fmean(map(chance, itertools.combinations(range(len(values)), k)))


@given(st.lists(st.tuples(st.sampled_from([None, 1, 2, 3, 4]), st.booleans()), min_size=1, max_size=9), st.data())
def test_the_chances_equal_those_of_trying_every_subset(samples, data):
    (values, passed), k = zip(*samples, strict=True), data.draw(st.integers(1, len(samples)))
    scores = [-math.inf if each is None else each for each in values]
    assert chance_by_score(scores, passed, k) == pytest.approx(by_enumeration(scores, passed, k, lambda own, _: own))
    expected = by_enumeration(values, passed, k, lambda own, subset: 0 if own is None else subset.count(own))
    assert chance_by_vote(values, passed, k) == pytest.approx(expected, abs=1e-12)
    assert chance_by_score(passed, passed, k) == pytest.approx(codexlab.pass_at_k(len(passed), sum(passed), k))


def test_votes_are_exact_among_a_thousand_samples():
    answers = ["right"] * 520 + ["wrong"] * 480
    majority = sum(math.comb(520, m) * math.comb(480, 101 - m) for m in range(51, 102)) / math.comb(1000, 101)
    assert chance_by_vote(answers, [each == "right" for each in answers], 101) == pytest.approx(majority, abs=1e-10)
    assert chance_by_vote(range(300), [True] * 30 + [False] * 270, 100) == pytest.approx(0.1, abs=1e-10)


@pytest.mark.parametrize(
    ("number", "arguments"),
    [
        (23, ["''", "'abc'"]),
        (46, ["5", "6", "7"]),  # after its definition by fib4(0) to fib4(3) and fib4(n-1)
        (119, ["['()(', ')']", "[')', ')']"]),
        (122, ["[111, 21, 3, 4000, 5, 6, 7, 8, 9], 4"]),
        (112, ["'abcde', 'ae'", "'abcdef', 'b'", "'abcdedcba', 'ab'"]),
        (41, []),
    ],
)
def test_examples_are_read_from_the_prompt(humaneval, number, arguments):
    assert example_arguments(humaneval[number])[-3:] == arguments


@pytest.fixture
def run(graded):
    texts = [RIGHT, ALSO_RIGHT, WRONG, "    raise ValueError\n", "    pass\n", "    return\n"]
    rows = [
        {"task_id": STRLEN, "completion": text, "mean_logprob": -1.0 - index, "sum_logprob": index - 9.0}
        for index, text in enumerate(texts)
    ]
    return graded(rows)


def test_each_ranker_gives_its_known_chance(run, tmp_path, cli):
    result = codexlab.rank(run, tmp_path / "ranked", RankConfig(k=(1, 2, 6)))
    chances = {name: [point["value"] for point in points] for name, points in result.counts["rankers"].items()}
    assert chances == {
        "random": pytest.approx([1 / 3] * 3),
        "mean_logprob": pytest.approx([1 / 3, 9 / 15, 1]),
        "sum_logprob": pytest.approx([1 / 3, 1 / 15, 0]),
        # A right sample beats those without an answer, and ties with the wrong one until its twin is there.
        "agreement": pytest.approx([1 / 3, 8 / 15, 1]),
        "oracle": pytest.approx([1 / 3, 9 / 15, 1]),
    }
    assert "no --codex_d is given: back_translation, combined" in cli("rank", run, "--out", tmp_path / "printed")[1]


def test_back_translation_prefers_the_body_that_predicts_the_docstring(run, tmp_path, model_folder, monkeypatch):
    def mean_logprobs(self, pairs):
        assert {target.split("\n")[0] for _, target in pairs} == {"Return length of given string"}
        return [-0.5 if WRONG.strip() in context else -2.0 for context, _ in pairs]

    monkeypatch.setattr(Scorer, "mean_logprobs", mean_logprobs)
    config = RankConfig(k=(6,), rankers=("back_translation", "combined"))
    found = codexlab.rank(run, tmp_path / "ranked", config, codex_d=model_folder).counts["rankers"]
    assert (found["back_translation"][0]["value"], found["combined"][0]["value"]) == (0, 1)
    monkeypatch.delattr(Scorer, "mean_logprobs")  # other settings reuse what the model said
    codexlab.rank(run, tmp_path / "ranked", dataclasses.replace(config, k=(2,)), codex_d=model_folder, overwrite=True)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_scores_in_a_batch_equal_transformers_loss(tiny_model, codec, architecture):
    model, pairs = tiny_model(architecture, codec), [("def f(x):\n", "    return x\n"), ("x", " = [1, 2, 3, 4, 5]")]
    *scores, too_long = Scorer(model, codec).mean_logprobs([*pairs, ("x = 1\n" * 600, "y")])
    for score, example in zip(scores, (encode_example(codec, *pair) for pair in pairs), strict=True):
        labels = torch.tensor([[-100] * len(example.context) + list(example.target)])
        loss = model(torch.tensor([example.context + example.target]), labels=labels).loss
        assert score == pytest.approx(-loss.item(), abs=1e-4)
    assert too_long is None


def test_only_the_oracle_sees_tests_or_verdicts(run, tmp_path, model_folder, monkeypatch):
    seen = []
    for name in ("scores", "answers"):
        method = getattr(rankers.Rankers, name)
        monkeypatch.setattr(rankers.Rankers, name, lambda *given, call=method: seen.extend(given[-1]) or call(*given))
    result = codexlab.rank(run, tmp_path / "ranked", RankConfig(pick="agreement"), codex_d=model_folder)
    assert len(result.counts["rankers"]) == 7
    assert {(each.problem.test, each.problem.canonical_solution) for each in seen} == {("", "")}
    assert {key for each in seen for key in each.row} == {"task_id", "completion", "mean_logprob", "sum_logprob"}


def test_picks_need_no_verdicts_and_can_be_graded(write_rows, tmp_path, read_rows):
    other = {"task_id": "HumanEval/53", "completion": "    return x + y\n"}
    rows = [{"task_id": STRLEN, "completion": text} for text in (WRONG, RIGHT, ALSO_RIGHT)]
    samples = write_rows("samples.jsonl", [rows[0], other, *rows[1:]])
    picks = codexlab.rank(samples, tmp_path / "ranked", RankConfig(pick="agreement")).out / "picks.jsonl"
    assert read_rows(picks)[1] == other
    assert codexlab.grade(picks, tmp_path / "graded").counts["pass@1"] == 1
    with pytest.raises(CodexlabError, match="has no verdicts"):
        codexlab.rank(samples, tmp_path / "other")
    with pytest.raises(CodexlabError, match="4 samples have no log-probability"):
        codexlab.rank(samples, tmp_path / "other", RankConfig(pick="mean_logprob"))


def test_programs_on_stdin_agree_on_the_statements_examples(write_rows, graded, tmp_path):
    problem = {"task_id": "double", "prompt": "", "cases": [{"input": "5", "output": "10"}]}
    problems = write_rows("problems.jsonl", [problem | {"examples": [{"input": "3", "output": "6"}]}])
    programs = ["print(int(input()) * 2)", "print('', 2 * int(input()))", "print(int(input()) ** 2)"]
    run = graded([{"task_id": "double", "completion": each} for each in programs], problems=problems)
    shutil.move(run, tmp_path / "moved")  # and it still finds its problems
    assert codexlab.rank(tmp_path / "moved", tmp_path / "ranked").counts["rankers"]["agreement"][-1]["value"] == 1
    write_rows("problems.jsonl", [problem])
    with pytest.raises(CodexlabError, match="have changed"):
        codexlab.rank(tmp_path / "moved", tmp_path / "again")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({}, "line 2: only some"),
        ({"passed": "no"}, "line 2: 'passed' must"),
        ({"passed": True, "sum_logprob": "x"}, "line 2"),
    ],
)
def test_a_bad_verdict_is_named_by_its_line(write_rows, tmp_path, more, message):
    row = {"task_id": STRLEN, "completion": RIGHT}
    with pytest.raises(CodexlabError, match=message):
        codexlab.rank(write_rows("verdicts.jsonl", [row | {"passed": True}, row | more]), tmp_path / "ranked")
