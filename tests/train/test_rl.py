"""`train rl` from its command to its model, on problems that a tiny model can learn."""

import collections
import dataclasses
import json
import shutil
import types

import pytest
import torch
from safetensors.torch import load_file

import codexlab
from codexlab.problems.problem import Problem
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.train.rl import batches
from codexlab.train.rl.curriculum import Curriculum
from codexlab.train.rl.groups import Group

TIMES = ("tokens_per_second", "flops_utilisation", "training_seconds", "sampling_seconds", "verifying_seconds")


@pytest.fixture
def train_rl(train, naming_problems):
    def run(out="run", data=None, **overrides):
        usual = {"objective": "rl", "data": data or naming_problems(), "rl__n": 6, "rl__max_new_tokens": 2}
        return train(out, **usual | {"batch_size": 2, "validation__fraction": 0} | overrides)

    return run


@pytest.fixture
def drawn(monkeypatch):
    """Every group that is drawn."""
    groups = []
    draw_groups = batches.draw_groups

    def watched(*arguments):
        wave = draw_groups(*arguments)
        groups.extend(wave.groups)
        return wave

    monkeypatch.setattr(batches, "draw_groups", watched)
    return groups


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.slow
def test_the_reward_rises_and_the_report_plots_it(train_rl, read_rows, tmp_path, drawn):
    settings = {"epochs": 4, "optim__learning_rate": 0.02, "validation__fraction": 0.2, "validation__every_steps": 99}
    result = train_rl(rl__temperature=0.1, **settings)
    counts = result.counts
    assert counts["pass@1"] > counts["pass@1_before"] + 0.3 and counts["heldout_loss"] is None
    assert counts["samples"] == 6 * counts["groups"] == 6 * len(drawn)

    steps = [row for row in read_rows(result.out / "metrics.jsonl") if "reward" in row]
    assert steps[-1]["reward"] > steps[0]["reward"] + 0.3 and steps[-1]["entropy"] < steps[0]["entropy"]
    assert {"useful_groups", "sample_tokens", "cut_off", "turned", *TIMES} <= steps[0].keys()
    assert max(row.get("logprob_gap", 0) for row in steps) < 1e-4

    # A group of equal rewards is replaced. Of a trained sample's two tokens, token healing forced the first.
    assert any(not group.is_useful for group in drawn) and max(row["trained_groups"] for row in steps) == 2
    assert counts["tokens"] == 6 * counts["trained_groups"]

    history = read_rows(result.out / "problem_history.jsonl")
    assert sum(row["groups"] for row in history) == len(drawn)
    assert sum(row["turned"] is not None for row in history) == counts["turned"]

    codexlab.write_report([result.out], tmp_path / "report")
    page = (tmp_path / "report" / "report.html").read_text()
    assert "Reward of run" in page and "Entropy of run" in page and "Loss of run" not in page


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_resumed_run_is_the_unbroken_one(train_rl, naming_problems, read_rows, tmp_path, lora):
    # With so few samples, some steps have no useful group, and the optimiser does not count those.
    settings = {"data": naming_problems(2), "rl__n": 2, "epochs": 8, "checkpoint_minutes": 0, "keep_checkpoints": 9}
    whole = train_rl("whole", lora=lora, **settings).out
    steps = read_rows(whole / "metrics.jsonl")
    trained = [row["trained_groups"] > 0 for row in steps]
    assert any(trained[:5]) and not all(trained[:5]) and any(trained[5:])

    cut = shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("model", "adapter", "*-0000000[6-9]"))
    (cut / "manifest.json").rename(cut / ".started.json")
    train_rl("cut", lora=lora, **settings)
    torch.testing.assert_close(weights(cut / "model"), weights(whole / "model"), atol=0, rtol=0)
    assert (cut / "problem_history.jsonl").read_text() == (whole / "problem_history.jsonl").read_text()
    for resumed, unbroken in zip(read_rows(cut / "metrics.jsonl"), steps, strict=True):
        assert resumed | dict.fromkeys(TIMES) == unbroken | dict.fromkeys(TIMES)


@pytest.mark.slow
def test_no_pass_stops_the_run_and_each_step_draws_new_samples(train_rl, naming_problems, drawn):
    data = naming_problems(2, test="assert candidate() == 'xyzzy'", canonical_solution="yzzy")
    with pytest.raises(codexlab.CodexlabError, match=r"last 60 samples passed.*max_new_tokens.*train codex-s"):
        train_rl(data=data, epochs=50)
    samples = {tuple(sample.tokens for sample in group.samples) for group in drawn}
    assert len(samples) == len(drawn) == 10  # though the weights never changed

    with pytest.raises(codexlab.CodexlabError, match="last 12 samples"):
        train_rl("one step", data=data)


@pytest.mark.slow
def test_a_run_whose_samples_all_pass_ends_early_with_the_weights_unchanged(
    train_rl, naming_problems, model_folder, capsys
):
    prompt = "def name():\n    return 'xyz'  # any"
    data = naming_problems(1, prompt=prompt, entry_point="name", stops=["\n", "\r"])
    result = train_rl(data=data, epochs=50, batch_size=1, rl__max_new_tokens=1, checkpoint_minutes=0)
    assert (result.counts["steps"], result.counts["tokens"]) == (5, 0)
    assert "nothing was learnt" in capsys.readouterr().err
    torch.testing.assert_close(weights(result.out / "model"), weights(model_folder), atol=0, rtol=0)


@pytest.mark.slow
def test_tests_that_a_sample_could_rig_give_no_reward(train_rl, naming_problems, monkeypatch):
    wait_for_group = codexlab.train.rl.groups._wait_for_group
    monkeypatch.setattr(
        "codexlab.train.rl.groups._wait_for_group",
        lambda problem, pairs: dataclasses.replace(wait_for_group(problem, pairs), one_process=problem > 0),
    )
    data = naming_problems(3)
    counts = train_rl(data=data, epochs=2).counts
    assert (counts["left_out_when_drawn"], counts["groups"]) == (2, 3)
    assert train_rl("allowed", data=data, rl__allow_one_process=True).counts["left_out_when_drawn"] == 0


@pytest.mark.slow
def test_a_chat_model_is_asked_through_its_template_and_its_replies_are_graded(
    train_rl, chat_model, chat_codec, tmp_path, monkeypatch, drawn
):
    model = shutil.copytree(chat_model, tmp_path / "chatty")
    lineage = {"objective": "codex-s", "chat": True, "codex_learning_rate": None, "seen": {}}
    (model / "codexlab.json").write_text(json.dumps(lineage))
    assert train_rl(model=model, chat=False, dry_run=True).counts["chat"] is False

    # A random model writes no code, so every other sample's text is replaced by a right reply.
    reply = "Here it is:\n```python\ndef name_0():\n    return 'xyz'\n```"
    roll_out = Sampler.roll_out

    def with_right_replies(self, requests):
        for sample in roll_out(self, requests):
            right = dataclasses.replace(
                sample.completion, completion=reply.replace("0", requests[sample.request].name[7])
            )
            yield dataclasses.replace(sample, completion=right) if sample.number % 2 else sample

    monkeypatch.setattr(Sampler, "roll_out", with_right_replies)
    result = train_rl(model=model, epochs=0.25)
    assert [group.rewards for group in drawn] == [[0, 1] * 3] * 2
    assert chat_codec.spell(drawn[0].samples[0].prompt_ids).endswith("<|im_start|>assistant\n")
    assert result.counts["tokens"] == sum(len(sample.tokens) for group in drawn for sample in group.samples)
    assert json.loads((result.out / "model" / "codexlab.json").read_text())["chat"] is True


def test_a_rollout_ends_with_its_stop_and_has_the_logprobs_of_its_temperature(tiny_model, codec):
    model = tiny_model("llama", codec)
    config = SamplingConfig(n=12, temperature=1.5, top_p=1, max_new_tokens=12)
    requests = [Request(name, "def f():\n    ret", ("e", "s"), range(12)) for name in "ab"]
    sampler = Sampler(model, codec, config)
    samples = sorted(sampler.roll_out(requests), key=lambda sample: (sample.request, sample.number))
    texts = [sample.completion for group in sampler.complete(requests) for sample in group]
    assert [sample.completion.completion for sample in samples] == texts

    healing = requests[0].prompt(codec).healing
    for sample in samples:
        assert len(codec.decode_bytes(sample.tokens[: sample.forced - 1])) < len(healing)
        assert codec.decode_bytes(sample.tokens[: sample.forced]).startswith(healing)
        before_last_token = codec.decode_bytes(sample.tokens[:-1])[len(healing) :]
        assert b"e" not in before_last_token and b"s" not in before_last_token

        ids = torch.tensor([sample.prompt_ids + sample.tokens])
        logprobs = (model(ids).logits[0, :-1] / 1.5).log_softmax(-1).gather(1, ids[0, 1:, None])
        assert sample.logprobs == pytest.approx(logprobs[-len(sample.tokens) :, 0].tolist(), abs=1e-3)


def test_problems_are_drawn_by_their_running_pass_rates():
    problems = [Problem(f"p/{number}", "", "", "", "f") for number in range(4)]
    curriculum = Curriculum(problems, [1] * 4, n=8)
    sample = types.SimpleNamespace(completion=types.SimpleNamespace(completion="    pass"))
    for number, passes in enumerate([0, 8, 3]):  # the last problem is never sampled
        curriculum.record(Group(number, [sample] * 8, [1] * passes + [0] * (8 - passes)), step=1)
    draws = collections.Counter(curriculum.draw(1, [seed])[0] for seed in range(1000))
    assert draws[2] > 1.3 * draws[3] > 2 * max(draws[0], draws[1]) > 0
    assert sorted(curriculum.draw(9, [0])) == [0, 1, 2, 3]

    curriculum.record(Group(0, [sample] * 8, [0] * 6 + [1] * 2), step=2)
    turned, *others = curriculum.rows()
    assert (turned["first_pass_rate"], turned["last_pass_rate"], turned["turned"]["after"]) == (0, 0.25, "    pass")
    assert curriculum.turned == 1 and [row["turned"] for row in others] == [None, None]


def test_a_dry_run_shows_the_defaults_and_what_is_left_out(cli, model_folder, naming_problems, humaneval, write_rows):
    with open(naming_problems(20)) as file:
        rows = [json.loads(line) for line in file]
    rows[0] |= {"split": "heldout"}
    rows[1] |= {"origin": "traced", "environment": "shop", "path": "shop.py", "project_tests": ["test_shop.py::test"]}
    rows[2] |= {"canonical_solution": ""}  # RL needs no reference
    data = write_rows("mixed.jsonl", [*rows, humaneval[0].to_row()])

    status, out, _ = cli("train", "rl", "--model", model_folder, "--data", data, "--dry_run", "--json")
    counts = json.loads(out)
    assert status == 0 and counts["dropped"] == {"heldout_split": 1, "one_process": 1, "test_set": 1}
    assert (counts["train_sequences"], counts["batch_size"], counts["max_new_tokens"]) == (17, 8, 64)
    assert counts["steps_planned"] >= 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rl", "--rl.n", 1], "at least 2"),
        (["rl", "--rl.temperature", 0], "temperature"),
        (["rl", "--rl.advantage", "ppo"], "maxrl"),
        (["rl", "--validation.keep", "heldout_loss"], "no held-out loss"),
        (["rl"], "holds no tests"),
        (["codex-s", "--rl.n", 4], "are for `train rl`"),
    ],
)
def test_mistakes_are_named(cli, model_folder, write_rows, tmp_path, arguments, message):
    examples = write_rows("examples.jsonl", [{"prompt": "a", "completion": "b"}])
    status, _, error = cli("train", *arguments, "--model", model_folder, "--data", examples, "--out", tmp_path / "out")
    assert status == 2 and message in error
