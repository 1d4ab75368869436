import pytest

import codexlab
from codexlab.problems.chains import STEPS, training_chain_files


def test_each_step_does_what_the_paper_says():
    assert [step.apply("Hey, see It go!") for step in STEPS] == [
        "Hy, s It go!",
        "Hey,!see!It!go!",
        "hey, see it go!",
        "y, see It g",
        "Hy, s t g!",
        "ey se t o!",
        "Hey, se",
        "Hey,   see   It   go!",
        "go! It see Hey,",
        "It go!",
        "Hey, apples see apples It apples go! apples",
        "HeY, sEe IT Go!",
        "Hey, see It go",
    ]


@pytest.mark.slow
def test_every_chains_reference_passes_its_tests(tmp_path):
    made = codexlab.make_chains(tmp_path / "chains", codexlab.ChainsConfig(count=120, max_steps=13))
    assert made.counts["kept"] > 100
    assert codexlab.import_problems(made.out, tmp_path / "checked").counts["kept"] == made.counts["kept"]


def test_no_order_of_a_test_chains_steps_is_ever_taught(tmp_path, read_rows):
    def step_sets(names):
        return {frozenset(name.removeprefix("chains/").removesuffix(".py").split("-")) for name in names}

    def made(split, seed):
        out = codexlab.make_chains(tmp_path / split, codexlab.ChainsConfig(count=5000, split=split, seed=seed)).out
        return step_sets(row["task_id"] for row in read_rows(out / "problems.jsonl"))

    held_out = made("test", 1)
    assert len(held_out) > 20
    assert not held_out & (made("train", 2) | step_sets(name for name, _ in training_chain_files()))
