import json
import re
import time

import pytest

import codexlab
from codexlab.eval import verdict_cache
from codexlab.problems.sample import Completion
from codexlab.sampling.sources import LocalModel

pytestmark = pytest.mark.slow

RIGHT, WRONG = "    return len(string)\n", "    return -1\n"
ALSO_RIGHT = "    return sum(1 for _ in string)\n"
LUCKY = "    import os\n    return len(string) * (os.environ['PYTHONHASHSEED'] == '0')\n"
DRAWN = {
    "easy": [RIGHT, ALSO_RIGHT] * 10,
    "late": [WRONG] * 19 + [RIGHT],
    "unsolved": [WRONG] * 20,
    "only by luck": [LUCKY] + [WRONG] * 19,
    "by luck, then by right": [LUCKY] + [WRONG] * 18 + [RIGHT],
    "bad reference": [RIGHT] * 20,
}


@pytest.fixture
def run(model_folder, humaneval, write_rows, tmp_path, monkeypatch):
    """The filter, with a model that writes DRAWN."""

    class Scripted:
        def complete(self, requests, on_finish):
            for request in requests:
                run.before_drawing(request)
                run.drawn += len(request.numbers)
                yield [Completion(DRAWN[request.name][number], 5, -1.0, -0.2, "eos") for number in request.numbers]

    def run(out="out", **settings):
        run.drawn = 0
        config = codexlab.FilterConfig(n=20, reruns=1, **settings)
        return codexlab.filter_problems(problems, tmp_path / out, config, model=model_folder, overwrite=True)

    rows = [humaneval[23].to_row() | {"task_id": name} for name in DRAWN]
    problems = write_rows("problems.jsonl", [*rows[:-1], rows[-1] | {"canonical_solution": LUCKY}])
    monkeypatch.setattr(LocalModel, "sampler", lambda self, config: Scripted())
    run.before_drawing = lambda request: None
    return run


def test_it_keeps_what_is_solved_repeatably_and_new_bounds_cost_nothing(run, read_rows, monkeypatch):
    out = run().out
    assert [row["task_id"] for row in read_rows(out / "problems.jsonl")] == ["easy", "late", "by luck, then by right"]
    reasons = [row["reason"] for row in read_rows(out / "dropped.jsonl")]
    assert reasons == ["no_sample_passed", "not_repeatable", "reference_fails"]
    assert [row["pass_rate"] for row in read_rows(out / "pass_rates.jsonl")] == [1, 0.05, 0, 0.05, 0.1, 1]
    assert (codexlab.FilterConfig().n, codexlab.FilterConfig().reruns) == (100, 3)

    monkeypatch.delattr(verdict_cache, "judge")
    counts = run(min_pass_rate=0.06, max_pass_rate=0.9).counts
    assert (run.drawn, counts["kept"], counts["dropped"]["too_hard"], counts["dropped"]["too_easy"]) == (0, 1, 1, 1)


def test_a_filter_that_keeps_almost_nothing_says_what_to_do(run, capsys, monkeypatch):
    run()
    assert "kept only" not in capsys.readouterr().err
    for name in DRAWN:
        monkeypatch.setitem(DRAWN, name, [WRONG] * 20)
    run("weak")
    assert re.search("kept only 0 of 6 problems.*stronger.*unfiltered", capsys.readouterr().err)


def test_stopping_at_the_first_pass_keeps_the_same_problems_for_less_and_resumes(run, read_rows):
    def interrupt(request):
        if request.name == "unsolved" and request.numbers.start:
            raise KeyboardInterrupt

    whole, run.before_drawing = run("whole").out, interrupt
    with pytest.raises(KeyboardInterrupt):
        run(stop_at_first_pass=True)
    before, run.before_drawing = run.drawn, lambda request: None
    early = run(stop_at_first_pass=True)
    assert before + run.drawn == early.counts["samples"] == 120 - early.counts["samples_saved"] == 88
    assert all(
        (early.out / name).read_text() == (whole / name).read_text() for name in ("problems.jsonl", "dropped.jsonl")
    )
    assert [row["pass_rate"] for row in read_rows(early.out / "pass_rates.jsonl")][:2] == [None, 0.05]

    assert (run().out / "verdicts.jsonl").read_text() == (whole / "verdicts.jsonl").read_text() and run.drawn == 32


def test_grading_starts_before_the_sampling_ends(run, monkeypatch):
    judged, judge = [], verdict_cache.judge
    monkeypatch.setattr(verdict_cache, "judge", lambda *arguments: judged.append(1) or judge(*arguments))

    def wait_for_a_verdict(request):
        deadline = time.monotonic() + 60
        while request.name == "late" and not judged:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    run.before_drawing = wait_for_a_verdict
    assert run().counts["kept"] == 3


def test_passing_samples_become_further_solutions(run, read_rows):
    rows = read_rows(run(export_solutions=2).out / "solutions.jsonl")
    assert [(row["task_id"], row["canonical_solution"]) for row in rows[:2]] == [
        ("easy", RIGHT),
        ("easy/sample1", ALSO_RIGHT),
    ]
    assert len(rows) == 4 and "PYTHONHASHSEED" not in json.dumps(rows)
