"""Checkpoints, the dry run, the metrics and the model card."""

import dataclasses
import json
import resource
import shutil
import signal
import threading

import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

import codexlab
from codexlab import OptimConfig, TrainConfig
from codexlab.models.kernels import head_loss, matmul
from codexlab.models.loading import save_model
from codexlab.problems.prompts import Example
from codexlab.settings.loading import packaged_configs
from codexlab.train import checkpoint_writer
from codexlab.train.checkpoints import Checkpoints
from codexlab.train.cost import Shape
from codexlab.train.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.fixture
def config(model_folder, packed):
    sizes = {"context_length": 32, "tokens": 1280, "batch_size": 4, "checkpoint_minutes": 0, "keep_checkpoints": 2}
    sizes["validation"] = codexlab.ValidationConfig(max_sequences=16)
    optim = OptimConfig(learning_rate=1e-3, warmup_steps=2)
    return TrainConfig(model=str(model_folder), data=str(packed), precision="fp32", optim=optim, **sizes)


def checkpoints(out):
    return sorted(path.name for path in (out / "checkpoints").iterdir() if path.is_dir())


def test_a_full_disk_leaves_the_last_checkpoint_and_the_wandb_run_resumes(config, tmp_path, monkeypatch):
    save, limits = Checkpoints.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_until_full(self, engine, state):
        handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]) if state.step == 5 else limits)
        try:
            save(self, engine, state)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)

    logged, out = dataclasses.replace(config, wandb_project="demo"), tmp_path / "full"
    with monkeypatch.context() as patch, pytest.raises(codexlab.CodexlabError, match="free some space"):
        patch.setattr(Checkpoints, "save", save_until_full)
        codexlab.train_model(logged, out)
    assert checkpoints(out) == ["step-00000003", "step-00000004"]
    codexlab.train_model(dataclasses.replace(logged, keep_checkpoints=1), out)
    assert checkpoints(out) == ["step-00000010"]
    assert len({path.name for path in out.glob("wandb/offline-run-*/*.wandb")}) == 1
    whole = codexlab.train_model(config, tmp_path / "whole").out
    torch.testing.assert_close(*(load_file(run / "model/model.safetensors") for run in (out, whole)), atol=0, rtol=0)


def test_a_checkpoint_in_the_background_holds_its_own_step(config, tmp_path, monkeypatch, assert_same_weights):
    """The disk is held up until training has moved on by three steps."""
    moved_on, step, write, seen = threading.Event(), Trainer.step, checkpoint_writer.save_file, []

    def watched_step(trainer):
        if trainer.state.step == 5:
            seen.extend(checkpoints(tmp_path / "run"))
            moved_on.set()
        metrics = step(trainer)
        if trainer.state.step == 2:
            trainer.checkpoints.save(trainer.engine, trainer.state)
        return metrics

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_writer, "writes_in_background", lambda *_: True)
        patch.setattr(checkpoint_writer, "save_file", lambda *file: moved_on.wait(60) and write(*file))
        patch.setattr(Trainer, "step", watched_step)
        whole = codexlab.train_model(dataclasses.replace(config, checkpoint_minutes=60), tmp_path / "run").out
    assert seen == ["step-00000002.partial"] and checkpoints(whole) == ["step-00000002"]

    shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("model"))
    (tmp_path / "cut/manifest.json").rename(tmp_path / "cut/.started.json")
    assert_same_weights(codexlab.train_model(config, tmp_path / "cut").out, whole)


def test_a_damaged_checkpoint_is_named(config, tmp_path):
    codexlab.train_model(config, tmp_path)
    (tmp_path / "manifest.json").rename(tmp_path / ".started.json")
    (tmp_path / "checkpoints/step-00000010/00000.safetensors").write_bytes(b"cut")
    with pytest.raises(codexlab.CodexlabError, match="step-00000010 is damaged"):
        codexlab.train_model(config, tmp_path)


def test_a_dry_run_foretells_the_run_and_writes_nothing(config, tmp_path, read_rows):
    planned = codexlab.train_model(config, tmp_path / "run", dry_run=True).counts
    assert not (tmp_path / "run").exists()
    counts = codexlab.train_model(dataclasses.replace(config, device_tflops=0.5), tmp_path / "run").counts
    assert (planned["steps_planned"], planned["parameters"]) == (counts["steps"], counts["parameters"])
    assert planned["tokens"] == pytest.approx(counts["tokens"], rel=0.01)
    step = read_rows(tmp_path / "run" / "metrics.jsonl")[1]
    flops_a_token = step["flops_utilisation"] * 0.5e12 / step["tokens_per_second"]
    assert flops_a_token == pytest.approx(planned["flops"] / planned["tokens"], rel=0.01)


def test_flops_agree_with_torchs_counter(tiny_model, codec):
    model, ids = tiny_model("llama", codec, attn_implementation="eager"), torch.zeros(1, 50, dtype=int)
    with FlopCounterMode(display=False) as counter:
        model(ids).logits.sum().backward()
    attention_to_the_future = 6 * 2 * 32 * 50**2
    ours = Shape.of(model).flops([Example((0,), (0,) * 50)])
    assert ours == pytest.approx(counter.get_total_flops() - attention_to_the_future, rel=0.01)


@pytest.mark.parametrize("name", [name for name in packaged_configs("train") if name[6:7].isdigit()])
def test_the_papers_sizes_are_what_their_names_say(cli, packed, name):
    status, out, _ = cli("train", name, "--data", packed, "--dry_run", "--devices", 64, "--json")
    planned = json.loads(out)
    size = float(name[6:-1]) * {"m": 1e6, "b": 1e9}[name[-1]]
    assert status == 0 and planned["non_embedding_parameters"] == pytest.approx(size, rel=0.06)
    assert planned["tokens"] == pytest.approx(100e9, rel=0.01)
    memory = list(planned["estimated_gib_a_device"].values())
    assert memory[0] > memory[1] > memory[2] and memory[0] > 16 * size / 2**30


def test_the_card_has_the_data_the_settings_and_the_limits(config, chains, tmp_path):
    tuning = dataclasses.replace(config, objective="codex-s", data=str(chains), context_length=512, tokens=None)
    counts = codexlab.train_model(tuning, tmp_path).counts
    card = (tmp_path / "model" / "README.md").read_text()
    assert yaml.safe_load(card.split("---\n")[1])["tags"] == ["code", "codex-s"]
    assert json.loads(card.split("```json")[1].split("```")[0])["optim"]["learning_rate"] == 1e-3
    assert f"{counts['heldout_loss']:.4f}" in card and f"{counts['train_sequences']} training sequences" in card
    assert "## Limits" in card and str(chains) not in card


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_the_faster_matmuls_reach_the_same_weights(config, architecture, tiny_model, codec, tmp_path, monkeypatch):
    save_model(tiny_model(architecture, codec, initializer_range=0.05), codec, tmp_path / "start")
    optim = dataclasses.replace(config.optim, epsilon=1e-5)
    config, weights = dataclasses.replace(config, model=str(tmp_path / "start"), optim=optim, tokens=512), []
    monkeypatch.setattr(head_loss, "BLOCK_LOGITS", 20_000)
    for fewest in (0, 10**9):
        monkeypatch.setattr(matmul, "FEWEST_WEIGHTS", fewest)
        weights.append(load_file(codexlab.train_model(config, tmp_path / str(fewest)).out / "model/model.safetensors"))
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)


def test_compiled_blocks_give_the_same_loss(config, tmp_path, monkeypatch):
    graphs, compile_ = [], torch.compile

    def trace_only(graph, inputs):  # generating C++ would take a minute
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda function: compile_(function, backend=trace_only))
    compiled = codexlab.train_model(dataclasses.replace(config, compile=True), tmp_path / "compiled").counts
    plain = codexlab.train_model(config, tmp_path / "plain").counts
    assert graphs and compiled["heldout_loss"] == pytest.approx(plain["heldout_loss"], abs=1e-5)


def test_a_run_keeps_the_learning_rate_that_it_started_with(config, tmp_path, monkeypatch, read_rows):
    unset = dataclasses.replace(config, optim=OptimConfig(warmup_steps=2))
    first = codexlab.train_model(unset, tmp_path).counts
    learning_rates = [row.get("learning_rate") for row in read_rows(tmp_path / "metrics.jsonl")]
    shutil.rmtree(tmp_path / "checkpoints/step-00000010")
    (tmp_path / "model/model.safetensors").unlink()
    (tmp_path / "metrics.jsonl").write_text("")
    monkeypatch.setattr("codexlab.train.defaults.fine_tuning_learning_rate", lambda *_: 1.0)
    assert codexlab.train_model(unset, tmp_path).counts == first
    assert [row.get("learning_rate") for row in read_rows(tmp_path / "metrics.jsonl")] == learning_rates
