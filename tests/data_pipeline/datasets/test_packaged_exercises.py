import json

import pytest

import codexlab
from codexlab.problems.sets import EXERCISES, EXERCISES_FILE, load_problem_set, recorded_problems
from codexlab.screening.benchmarks import Benchmarks


@pytest.fixture(scope="module")
def exercises():
    return codexlab.load_problems(EXERCISES)


def test_the_card_counts_them_and_names_their_model(exercises):
    card = EXERCISES_FILE.with_name("exercises.md").read_text()
    batches = map(json.loads, EXERCISES_FILE.with_name("exercises-batches.jsonl").read_text().splitlines())
    assert len({problem.task_id for problem in exercises}) == sum(batch["kept"] for batch in batches)
    assert f"{len(exercises):,} short Python exercises" in card
    assert all(problem.origin == "synthesized" and problem.source in card for problem in exercises)


def test_a_split_is_found_again_by_name_from_any_folder(exercises, tmp_path):
    heldout = load_problem_set(f"{EXERCISES}:heldout")
    assert heldout.problems == [problem for problem in exercises if problem.split == "heldout"]
    origin = heldout.origin(tmp_path)
    assert origin["ways"] == [f"{EXERCISES}:heldout"]
    assert recorded_problems(tmp_path, {"problems_from": origin}).problems == heldout.problems


@pytest.mark.slow
def test_none_has_a_benchmarks_words_and_their_references_pass(exercises):
    texts = [problem.reference for problem in exercises]
    assert Benchmarks(enough_ngrams=8).matches_in_texts(texts) == {}
    some = exercises[:: len(exercises) // 40]
    with codexlab.Verifier(some) as verifier:
        verdicts = verifier.check([(problem.task_id, problem.canonical_solution) for problem in some])
    assert all(verdict.passed for verdict in verdicts)


@pytest.mark.slow
def test_training_takes_them_without_the_heldout_ones(exercises, model_folder):
    config = codexlab.TrainConfig(objective="codex-s", model=str(model_folder), data=EXERCISES)
    counts = codexlab.train_model(config, dry_run=True).counts
    assert counts["dropped"]["heldout_split"] == sum(problem.split == "heldout" for problem in exercises)
