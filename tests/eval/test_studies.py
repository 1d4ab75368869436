import dataclasses
import functools
import itertools
import json
import shutil
import statistics
import types
from pathlib import Path

import pytest

import codexlab
from codexlab import CodexlabError
from codexlab.eval.studies.arms import compare_arms
from codexlab.eval.studies.estimator import expected_plug_in
from codexlab.problems.sample import Completion
from codexlab.report.arms import ARMS_VIEW
from codexlab.sampling.sources import LocalModel


def test_the_best_temperature_grows_with_k(graded_counts, tmp_path):
    cold = graded_counts("cold", 10, [10, 0, 0, 0], temperature=0.2)
    hot = graded_counts("hot", 10, [4, 1, 1, 0], temperature=0.8)
    study = codexlab.study_temperature([hot, cold], tmp_path / "study").counts
    assert [(each["k"], each["temperature"]) for each in study["best"]] == [(1, 0.2), (2, 0.8), (5, 0.8), (10, 0.8)]
    assert [study["best"][index]["value"] for index in (0, -1)] == [0.25, 0.75]
    assert study["best"][-1]["lead"]["value"] == 0.5


def test_runs_that_cannot_be_set_side_by_side_are_refused(graded_counts, tmp_path):
    first, second, shorter = graded_counts("a", 2, [1, 0]), graded_counts("b", 2, [2, 0]), graded_counts("c", 2, [1])
    with pytest.raises(CodexlabError, match="does not say its temperature"):
        codexlab.study_temperature([first, second], tmp_path / "study")
    with pytest.raises(CodexlabError, match="different problems"):
        codexlab.study_temperature([first, shorter], tmp_path / "study", temperatures=(0.2, 0.8))
    study = codexlab.study_temperature([first, second], tmp_path / "study", temperatures=(0.2, 0.8), k=(1,))
    assert study.counts["best"][0]["temperature"] == 0.8


def test_an_evaluation_at_two_temperatures_is_a_study(scripted, cli, tmp_path):
    model, run = scripted(lambda prompt, number: "    return 0\n"), tmp_path / "run"
    assert "best T" in cli("evaluate", model, "-n", 2, "--temperature", 0.2, 0.8, "--limit", 1, "--out", run)[1]
    assert "a tie" in cli("study", "temperature", run, "--out", tmp_path / "study")[1]
    assert "t0.8" in cli("rank", run, "--out", tmp_path / "ranked")[2]


def test_the_plug_in_estimator_is_biased_low(graded_counts, tmp_path):
    subsets = itertools.combinations([1, 1, 1, 0, 0, 0, 0, 0], 5)
    assert expected_plug_in(8, 3, 5, 3) == pytest.approx(statistics.fmean(1 - (1 - sum(s) / 5) ** 3 for s in subsets))
    assert expected_plug_in(100_000, 30_000, 8, 3) == pytest.approx(0.603, abs=5e-4)
    (curve,) = codexlab.study_estimator(graded_counts("run", 8, [3]), tmp_path / "study", k=(3,)).counts["curves"]
    assert curve["unbiased"] == pytest.approx(0.821, abs=5e-4)
    assert [each["n"] for each in curve["points"]] == [3, 5, 8]
    assert curve["points"][-1]["bias"]["value"] == pytest.approx(1 - (5 / 8) ** 3 - curve["unbiased"])


def test_bleu_of_correct_and_wrong_samples(humaneval, write_rows, read_rows, tmp_path):
    problem = dataclasses.replace(humaneval[23], canonical_solution="    a b c d e\n")
    texts = {"a b c d e": True, "v w x y z": True, "a b c d x": False, "q r s t u": False}
    rows = [{"task_id": problem.task_id, "completion": text, "passed": passed} for text, passed in texts.items()]
    problems = write_rows("problems.jsonl", [problem.to_row()])
    result = codexlab.study_bleu(write_rows("verdicts.jsonl", rows), tmp_path / "study", problems=problems)
    near_miss = 100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    assert [row["bleu"] for row in read_rows(result.out / "bleu.jsonl")] == pytest.approx([100, 0, near_miss, 0])
    assert (result.counts["correct"]["mean"], result.counts["wrong"]["mean"]) == pytest.approx((50, near_miss / 2))
    assert result.counts["overlap"]["value"] == 0.5
    assert result.counts["correct_scores_higher"]["value"] == 2.5 / 4


def test_bleu_takes_the_body_of_a_whole_program(humaneval, write_rows, tmp_path, cli):
    program = f'def strlen(string):\n    """Other words."""\n{humaneval[23].canonical_solution}'
    verdicts = write_rows("verdicts.jsonl", [{"task_id": "HumanEval/23", "solution": program, "passed": True}])
    printed = cli("study", "bleu", verdicts, "--out", tmp_path / "study")[1]
    assert "100.0, over 1" in printed and "there are none" in printed


@pytest.mark.slow
def test_arms_are_paired_on_every_set_and_repeats_are_averaged(
    model_folder, humaneval, write_rows, tmp_path, cli, monkeypatch
):
    def complete(model, requests, on_finish):
        for each in requests:
            passes = {"weak": 0, "seed0": 2, "seed1": 4}[model.name] * (each.name != "0")
            texts = (humaneval[23].canonical_solution * (number < passes) for number in each.numbers)
            yield [Completion(text, 1, -1.0, -1.0, "eos") for text in texts]

    monkeypatch.setattr(
        LocalModel,
        "sampler",
        lambda self, _: types.SimpleNamespace(complete=functools.partial(complete, Path(self._name))),
    )
    weak, *seeds = (shutil.copytree(model_folder, tmp_path / name) for name in ("weak", "seed0", "seed1"))
    rows = [humaneval[23].to_row() | {"task_id": str(number)} for number in range(4)]
    sets = f"[{write_rows('four.jsonl', rows)}, {write_rows('two.jsonl', rows[:2])}]"
    command = ["study", "arms", weak, *(f"tuned={each}" for each in seeds), "--problems", sets, "-n", "4"]
    status, printed, _ = cli(*command, "--out", tmp_path / "out")
    four, two = json.loads((tmp_path / "out/arms.json").read_text())["sets"]
    tuned = four["arms"]["tuned"]
    assert (status, tuned["pass@1"]["repeats"], tuned["solved"]) == (0, [0.375, 0.75], 3)
    assert tuned["pass@1"]["over"]["weak"] == {"value": 0.5625, "interval": [0.1875, 0.75]}
    assert (two["arms"]["tuned"]["pass@1"]["value"], two["arms"]["weak"]["empty"]) == (0.375, 1)
    assert "+56.2 [+18.8, +75.0]" in printed and "37.5%, 75.0%" in printed
    assert (
        "Gain on four.jsonl"
        in (codexlab.write_report(tmp_path / "out", tmp_path / "page").out / "report.html").read_text()
    )
    assert "Did you mean 'tuned'" in cli(*command, "--against", "tund", "--out", tmp_path / "out")[2]


def test_arms_whose_names_end_in_numbers_give_a_curve_of_their_gains():
    def scores(solved):
        per_problem = {str(number): {"samples": 1, "passed": int(number < solved)} for number in range(10)}
        protocol = {"n": 1, "temperature": 0}
        counts = {"problems": 10, "problems_in_benchmark": 10, "samples": 10}
        return [{"benchmark": "ten", "per_problem": per_problem, "protocol": protocol, **counts}]

    arms = {"base": scores(1), "data-1000": scores(6), "data-200": scores(3), "lone-5": scores(2), "other": scores(4)}
    bars, curves = ARMS_VIEW.more_figures({"sets": [compare_arms(arms, [1], ["base"])]})
    assert bars.series[0].x == ["data-1000", "data-200", "lone-5", "other"]
    (curve,) = curves.series
    assert (curve.label, curve.x, curve.y) == ("data", [200, 1000], pytest.approx([20, 50]))
