import json

import pytest

import codexlab
from codexlab.problems.sample import Completion
from codexlab.sampling.sources import LocalModel


@pytest.fixture
def scripted(monkeypatch, model_folder):
    """A model whose completion is `answer(prompt, number)`, so that a study's result is known beforehand."""

    def make(answer):
        class Scripted:
            def complete(self, requests, on_finish):
                for each in requests:
                    yield [Completion(answer(each.text, n), 1, -1.0 - n, -1.0 - n, "stop") for n in each.numbers]

        monkeypatch.setattr(LocalModel, "sampler", lambda self, config: Scripted())
        return model_folder

    return make


@pytest.fixture
def graded_counts(tmp_path):
    """A scores.json in which each problem has so many passes of n."""

    def write(name, n, passes, **protocol):
        scores = {"benchmark": "made up", "problems": len(passes), "problems_in_benchmark": len(passes)}
        scores |= {"samples": n * len(passes), "protocol": protocol}
        scores["per_problem"] = {str(index): {"samples": n, "passed": c} for index, c in enumerate(passes)}
        (path := tmp_path / f"{name}.json").write_text(json.dumps(scores))
        return path

    return write


@pytest.fixture
def graded(write_rows, tmp_path):
    def grade(rows, name="graded", **options):
        return codexlab.grade(write_rows(f"{name}.jsonl", rows), tmp_path / name, **options).out

    return grade
