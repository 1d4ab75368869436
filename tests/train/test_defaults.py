"""What unset settings come to, and what a run with them ends by showing and keeping."""

import json
import os
import random
import stat
import string
import sys
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codexlab
from codexlab import TrainConfig
from codexlab.models.loading import save_model
from codexlab.settings.loading import load_config, packaged_configs
from codexlab.train import defaults
from codexlab.train.metrics import _start_wandb
from codexlab.train.schedule import learning_rate_for_size


@pytest.fixture
def examples(write_rows):
    def write(count):
        rows = [{"prompt": f"def get_{n}(ctx):\n", "completion": "    return ctx.one()\n"} for n in range(count)]
        return write_rows(f"{count}.jsonl", rows)

    return write


@pytest.fixture
def plan(cli, model_folder):
    def dry_run(data, *flags, model=model_folder, config="codex-s"):
        status, output, error = cli("train", config, "--model", model, "--data", data, "--dry_run", "--json", *flags)
        assert status == 0, error
        return json.loads(output)

    return dry_run


@pytest.mark.slow
def test_the_batch_and_the_steps_grow_with_the_data(plan, examples):
    keys = ("batch_size", "passes_planned", "steps_planned", "warmup_steps")
    planned = [[plan(examples(count))[key] for key in keys] for count in (4, 60, 3000)]
    assert planned == [[1, 8, 24, 3], [4, 2, 29, 3], [32, 2, 179, 18]]
    assert plan(examples(60), "--devices", 16)["batch_size"] == 16


@given(tokens=st.floats(1, 1e13), length=st.floats(1, 1e5), steps=st.integers(1, 10**7))
def test_a_batch_is_never_larger_than_the_papers_and_a_run_always_leaves_its_warm_up(tokens, length, steps):
    batch_size = defaults.default_batch_size(tokens, length, devices=1)
    assert batch_size == 1 or batch_size * length <= 2**19
    assert 0 <= defaults.default_warmup_steps(steps) < min(steps, 176)


@pytest.mark.slow
def test_the_learning_rate_follows_the_size_of_the_weights(plan, examples, tiny_model, codec, tmp_path):
    for name, scale in (("small", 0.02), ("large", 0.2)):
        save_model(tiny_model("llama", codec, initializer_range=scale), codec, tmp_path / name)

    def learning_rate(name, *flags):
        return plan(examples(60), *flags, model=tmp_path / name)["learning_rate"]

    small = learning_rate("small")
    assert learning_rate("large") == pytest.approx(10 * small, rel=0.06)
    assert learning_rate("small", "--batch_size", 32) == pytest.approx(2 * small, rel=0.06)
    assert learning_rate("small", "--lora.rank", 16) == pytest.approx(20 * small, rel=0.06)
    assert learning_rate("small", "--lora.rank", 64) == pytest.approx(10 * small, rel=0.06)


@pytest.mark.slow
def test_the_learning_rate_is_higher_for_one_pattern_and_for_dropout(plan, write_rows, tiny_model, codec, tmp_path):
    generator = random.Random(0)
    texts = ["".join(generator.choices(string.punctuation, k=20)) for _ in range(60)]
    varied = write_rows("varied.jsonl", [{"prompt": f"{n}", "completion": text} for n, text in enumerate(texts)])
    alike = write_rows("alike.jsonl", [{"prompt": f"{n}", "completion": texts[0]} for n in range(60)])
    save_model(tiny_model("gpt2", codec, initializer_range=0.05, resid_pdrop=0.1), codec, tmp_path / "dropout")
    usual = plan(varied)["learning_rate"]
    assert plan(alike)["learning_rate"] == pytest.approx(4 * usual, rel=0.1)
    assert plan(varied, model=tmp_path / "dropout")["learning_rate"] == pytest.approx(3 * usual, rel=0.1)


def test_a_fresh_model_has_the_papers_learning_rate_and_its_configs_spell_out_the_rest(cli, packed):
    fresh = ["--fresh.layers", 1, "--fresh.width", 8, "--fresh.heads", 1]
    counts = json.loads(cli("train", "codex", "--data", packed, *fresh, "--dry_run", "--json")[1])
    assert counts["learning_rate"] == learning_rate_for_size(counts["non_embedding_parameters"])
    for name in (name for name in packaged_configs("train") if name[6:7].isdigit()):
        config = load_config(TrainConfig, name, "train", {"data": "tokens"})
        assert config.optim.warmup_steps == 175 and config.optim.learning_rate and config.batch_size
    paper = codexlab.load_recipe("gpt2", {"sources": "a", "problems.files": "b"})
    assert paper.codex_s.optim.learning_rate == pytest.approx(paper.codex.optim.learning_rate / 10)
    assert paper.codex.optim.warmup_steps == paper.codex_s.optim.warmup_steps == 175


@pytest.mark.slow
def test_a_default_run_shows_what_it_learnt_and_keeps_only_its_model(cli, model_folder, examples, tmp_path):
    command = ["train", "codex-s", "--model", model_folder, "--data", examples(60), "--out", tmp_path / "run"]
    umask = os.umask(0o022)
    try:
        status, output, _ = cli(*command)
    finally:
        os.umask(umask)
    counts = json.loads((tmp_path / "run/manifest.json").read_text())["counts"]
    assert status == 0 and counts["heldout_loss"] < counts["heldout_loss_before"]
    change = f"went from {counts['heldout_loss_before']:.4g} to {counts['heldout_loss']:.4g}"
    assert output.startswith(f"The held-out loss {change}.\n") and str(tmp_path / "run/model") in output
    assert counts["preview"]["reference"].strip() == "return ctx.one()" and "And after training:" in output
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == ["manifest.json", "metrics.jsonl", "model"]
    assert stat.S_IMODE((tmp_path / "run/model/model.safetensors").stat().st_mode) == 0o644
    spelt_out = ["--batch_size", counts["batch_size"], "--optim.learning_rate", counts["learning_rate"]]
    assert "already finished" in cli(*command, *spelt_out)[2]
    assert "batch_size was 4, now 8" in cli(*command, "--batch_size", 8)[2]


@pytest.mark.slow
def test_the_example_is_shown_as_the_starting_and_the_kept_model_write_it(train, model_folder, examples):
    settings = {"optim__learning_rate": 3e-2, "epochs": 4, "validation__every_steps": 20}
    result = train(objective="codex-s", data=examples(60), **settings)
    preview = result.counts["preview"]
    assert preview["after"] == preview["reference"] != preview["before"]


@pytest.mark.slow
def test_a_codex_at_our_learning_rate_never_ends_worse_than_it_began(train, packed, monkeypatch):
    monkeypatch.setattr(defaults, "fine_tuning_learning_rate", lambda *_: 3.0)
    counts = train(data=packed, context_length=16, tokens=640, optim__learning_rate=None).counts
    assert (counts["step_kept"], counts["heldout_loss"]) == (0, counts["heldout_loss_before"])


@pytest.mark.slow
def test_a_finished_wsd_run_keeps_only_the_checkpoint_before_its_decay(train, packed):
    out = train(data=packed, context_length=16, tokens=640, optim__schedule="wsd", checkpoint_minutes=0).out
    assert [path.name for path in (out / "checkpoints").iterdir()] == ["step-00000008"]


def test_help_gives_the_chosen_configs_defaults(cli, capsys):
    def help_of(*arguments):
        with pytest.raises(SystemExit):
            cli(*arguments)
        return " ".join(capsys.readouterr().out.split())

    assert "frozen. Default: lora is off." in help_of("train", "codex-s", "--help")
    assert "its memory. Default: 32." in help_of("train", "codex-12m", "--help")
    assert "its memory. Default: 2." in help_of("train", "--out", "codex-s", "codex-12b", "-h")
    assert "blocks. Default: 40." in help_of("train", "codex-12b", "--help_all")
    assert 'Default: "HuggingFaceTB/SmolLM2-135M".' in help_of("run", "repo", "--help")


@pytest.mark.parametrize(("mode", "is_logged_in", "asked"), [("online", True, None), ("online", False, "offline")])
def test_wandb_is_asked_whether_there_is_a_login(monkeypatch, tmp_path, mode, is_logged_in, asked):
    started = {}
    run = types.SimpleNamespace(define_metric=lambda *_, **__: None)
    wandb = types.SimpleNamespace(
        setup=lambda: types.SimpleNamespace(settings=types.SimpleNamespace(mode=mode)),
        login=lambda prompt, verify: is_logged_in,
        init=lambda **options: started.update(options) or run,
    )
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    (tmp_path / "checkpoints").mkdir()
    _start_wandb(tmp_path, TrainConfig(model="m", data="d", wandb_project="demo"))
    assert started.get("mode") == asked
