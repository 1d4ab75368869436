import dataclasses
import json
import math
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import codexlab
from codexlab import OptimConfig, TrainConfig, ValidationConfig
from codexlab.models.loading import save_model
from codexlab.outputs.token_shards import PackedTokens
from codexlab.problems.prompts import Example, encode_example
from codexlab.problems.sets import load_problem_set
from codexlab.train.data.batches import collate, group_microbatches
from codexlab.train.data.order import Order
from codexlab.train.data.splits import Split, corpus_data
from codexlab.train.losses import TargetLoss
from codexlab.train.objectives import MASKED, OBJECTIVES, docstring_then_body
from codexlab.train.schedule import learning_rate_at, learning_rate_for_size

QUICK = {"batch_size": 4, "precision": "fp32", "optim": OptimConfig(learning_rate=1e-3, warmup_steps=2)}
SHORT = QUICK | {"context_length": 32, "validation": ValidationConfig(max_sequences=32)}


def weights(out):
    return load_file(out / "model" / "model.safetensors")


@pytest.fixture
def codex_config(model_folder, packed):
    return TrainConfig(model=str(model_folder), data=str(packed), tokens=1280, **SHORT)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neo", "bloom", "cohere"])  # the last scales its logits
@pytest.mark.parametrize("objective", ["codex-s", "codex-d"])
def test_the_padded_loss_equals_one_example_at_a_time(tiny_model, codec, chains, objective, architecture, monkeypatch):
    monkeypatch.setitem(codexlab.models.kernels.head_loss.LOGITS_AT_ONCE, "cpu", 20_000)
    model = tiny_model(architecture, codec)
    examples = [
        encode_example(codec, *OBJECTIVES[objective].prompt_and_target(problem))
        for problem in load_problem_set(chains).problems[:5]
    ]
    expected = 0.0
    for example in examples:
        ids = torch.tensor([example.context + example.target])
        labels = torch.tensor([(MASKED,) * len(example.context) + example.target])
        expected += model(ids, labels=labels).loss * len(example.target)
    loss = TargetLoss(model)(*collate(examples))[0]
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = [torch.autograd.grad(value / 100, list(model.parameters())) for value in (loss, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@given(lengths=st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), max_size=12), most=st.integers(1, 5))
def test_micro_batches_hold_each_example_once_and_fit_the_model(lengths, most):
    examples = [Example((index,) * context, (0,) * target) for index, (context, target) in enumerate(lengths)]
    batches = group_microbatches(examples, most, 179, torch.device("cpu"))
    assert sorted(example.context[0] for batch in batches for example in batch) == list(range(len(examples)))
    assert all(len(batch) <= most for batch in batches)


def test_examples_that_fit_the_model_only_alone_are_not_lined_up():
    examples = [Example((1,) * 30, (1,) * 2), Example((1,) * 2, (1,) * 30)]
    assert [len(group_microbatches(examples, 2, limit, torch.device("cuda"))) for limit in (32, 64)] == [2, 1]


def test_solutions_line_up_and_end_with_one_end_of_text(codec, chains):
    problems = load_problem_set(chains).problems[:5]
    examples = [encode_example(codec, *docstring_then_body(problem)) for problem in problems]
    batch = collate(examples)
    start = batch.input_ids.shape[1] - batch.labels.shape[1] + 1
    assert len({len(example.context) for example in examples}) > 1
    assert (
        batch.input_ids[:, start].tolist() == batch.labels[:, 0].tolist() == [example.target[0] for example in examples]
    )
    for problem, labels in zip(problems, batch.labels.tolist(), strict=True):
        kept = [label for label in labels if label != MASKED]
        assert kept.index(codec.eos) == len(kept) - 1
        assert codec.decode_bytes(kept).decode().endswith("\n" + problem.canonical_solution)


@pytest.mark.slow
def test_every_corpus_token_but_the_first_is_a_target_once(packed):
    split, stream = corpus_data(PackedTokens(packed), 100).train, PackedTokens(packed).split("train")
    targets = [token for index in range(split.size) for token in split.example(index).target]
    assert targets == stream.read(1, len(stream)).tolist()


@given(size=st.integers(1, 30), batch_size=st.integers(1, 9), epochs=st.integers(1, 3))
def test_each_pass_sees_each_example_once(size, batch_size, epochs):
    order = Order([Split(size, size, None)], TrainConfig(data="", model="m", batch_size=batch_size, epochs=epochs))
    seen = [draw.number for step in range(1, order.steps + 1) for draw in order.batch(step)]
    assert [sorted(seen[start : start + size]) for start in range(0, len(seen), size)] == [list(range(size))] * epochs


def test_the_schedule_and_the_learning_rates_are_the_papers():
    learning_rates = [learning_rate_at(step, 1175, 1.0, OptimConfig(warmup_steps=175)) for step in (1, 175, 675, 1175)]
    assert learning_rates == pytest.approx([1 / 175, 1.0, 0.55, 0.1])
    expected = {12e6: 9.7e-4, 42e6: 7.9e-4, 85e6: 6e-4, 679e6: 2.5e-4, 12e9: 1e-4, 70e9: 1e-4}
    assert {size: learning_rate_for_size(size) for size in expected} == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_steps_equal_a_plain_torch_loop(codex_config, model_folder, packed, tmp_path):
    config = dataclasses.replace(
        codex_config, micro_batch_size=3, optim=dataclasses.replace(codex_config.optim, epsilon=1e-5)
    )
    codexlab.train_model(config, tmp_path)
    model = AutoModelForCausalLM.from_pretrained(model_folder)
    groups = [{"params": [weight], "weight_decay": 0.1 * (weight.dim() > 1)} for weight in model.parameters()]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-5)
    split = corpus_data(PackedTokens(packed), 32).train
    order = Order([split], config)
    for step in range(1, order.steps + 1):
        examples = [split.example(draw.number) for draw in order.batch(step)]
        ids = [torch.tensor([example.context + example.target]) for example in examples]
        summed = sum(model(row, labels=row).loss * (row.numel() - 1) for row in ids)
        (summed / sum(row.numel() - 1 for row in ids)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate_at(step, order.steps, 1e-3, config.optim)
        optimizer.step()
        optimizer.zero_grad()
    trained = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.end_to_end
def test_an_interrupted_run_ends_bit_for_bit_as_an_unbroken_one(
    tiny_model, codec, packed, tmp_path, read_rows, interruption
):
    save_model(tiny_model("gpt2", codec, resid_pdrop=0.1), codec, tmp_path / "base")
    config = TrainConfig(model=str(tmp_path / "base"), data=str(packed), tokens=128 * 150, **SHORT)
    minutes = 0 if interruption == signal.SIGKILL else 10
    (tmp_path / "config.yaml").write_text(json.dumps(dataclasses.asdict(config) | {"checkpoint_minutes": minutes}))
    broken, metrics = tmp_path / "broken", tmp_path / "broken" / "metrics.jsonl"
    command = [sys.executable, "-m", "codexlab.train", tmp_path / "config.yaml", "--out", broken]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (metrics.exists() and metrics.read_text().count("\n") > 20):
            time.sleep(0.005)
        process.send_signal(interruption)
    assert any(broken.glob("checkpoints/step-*[0-9]")) and not (broken / "model").exists()
    first_steps = read_rows(metrics)[:10]

    codexlab.train_model(config, broken)
    whole = codexlab.train_model(config, tmp_path / "whole").out
    torch.testing.assert_close(weights(broken), weights(whole), atol=0, rtol=0)
    assert read_rows(metrics)[:10] == first_steps  # with their timings, so these steps were not taken again
    assert [row.get("loss") for row in read_rows(metrics)] == [
        row.get("loss") for row in read_rows(whole / "metrics.jsonl")
    ]


@pytest.mark.slow
def test_an_extended_model_reloads_with_the_reported_loss(tiny_model, text_tokenizer, corpus, tmp_path):
    base = tiny_model(
        "llama", type("Sizes", (), {"token_bytes": AutoTokenizer.from_pretrained(text_tokenizer), "eos": 0})
    )
    base.bfloat16().save_pretrained(tmp_path / "base")
    AutoTokenizer.from_pretrained(text_tokenizer).save_pretrained(tmp_path / "base")
    codexlab.extend_tokenizer(tmp_path / "base", tmp_path / "tokenizer")
    tokens = codexlab.pack_corpus(corpus, tmp_path / "tokens", tokenizer=tmp_path / "tokenizer").out
    config = TrainConfig(
        model=str(tmp_path / "base"),
        data=str(tokens),
        tokens=6000,
        validation=ValidationConfig(max_sequences=1),
        **QUICK,
    )
    counts = codexlab.train_model(config, tmp_path / "codex").counts
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "codex" / "model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "codex" / "model")
    assert (counts["embeddings_added"], counts["context_length"]) == (24, 512)
    assert model.dtype == torch.float32 and model.config.vocab_size == len(tokenizer)
    ids = torch.from_numpy(PackedTokens(tokens).split("heldout").read(0, 513))[None]
    loss = model(ids, labels=ids).loss.item()
    size = len(tokenizer.decode(ids[0, 1:], skip_special_tokens=True).encode())
    assert counts["heldout_loss"] == pytest.approx(loss, rel=1e-5)
    assert counts["bits_per_byte"] == pytest.approx(loss * 512 / math.log(2) / size, rel=1e-5)


@pytest.mark.slow
def test_fine_tuning_takes_a_tenth_of_the_learning_rate_and_counts_what_it_drops(codex_config, chains, tmp_path):
    codexlab.train_model(codex_config, tmp_path / "codex")
    config = TrainConfig(objective="codex-d", model=str(tmp_path / "codex"), data=str(chains), context_length=170)
    counts = codexlab.train_model(config, tmp_path / "codex-d").counts
    assert counts["learning_rate"] == pytest.approx(1e-4)
    assert 0 < counts["dropped"]["too_long"] == 24 - counts["train_sequences"] - counts["heldout_sequences"]


@pytest.mark.slow
def test_a_plateau_stops_the_run_and_the_best_model_is_kept(model_folder, chains, tmp_path, read_rows):
    config = TrainConfig(
        objective="codex-s",
        model=str(model_folder),
        data=str(chains),
        epochs=200,
        batch_size=2,
        precision="fp32",
        optim=OptimConfig(learning_rate=2e-2, warmup_steps=1),
        validation=ValidationConfig(fraction=0.9, every_steps=2, patience=2),
    )
    counts = codexlab.train_model(config, tmp_path / "a").counts
    losses = [row["heldout_loss"] for row in read_rows(tmp_path / "a" / "metrics.jsonl") if "heldout_loss" in row]
    assert counts["step_kept"] + 4 == counts["steps"] < counts["steps_planned"]
    reloaded = codexlab.train_model(dataclasses.replace(config, model=str(tmp_path / "a"), epochs=1), tmp_path / "b")
    assert counts["heldout_loss"] == min(losses) == pytest.approx(reloaded.counts["heldout_loss_before"])


@pytest.mark.slow
def test_a_loss_that_is_not_finite_stops_the_run(codex_config, tmp_path):
    optim = OptimConfig(learning_rate=1e30, warmup_steps=0)
    config = dataclasses.replace(
        codex_config, optim=optim, checkpoint_minutes=0, validation=ValidationConfig(every_steps=9)
    )
    with pytest.raises(codexlab.CodexlabError, match="not finite"):
        codexlab.train_model(config, tmp_path)
    assert not (tmp_path / "model").exists()
    saved = load_file(max(tmp_path.glob("checkpoints/step-*/*.safetensors")))
    assert all(tensor.isfinite().all() for tensor in saved.values())


@pytest.mark.slow
def test_bf16_checkpointing_and_wandb_leave_the_loss_about_the_same(codex_config, tmp_path):
    plain = codexlab.train_model(codex_config, tmp_path / "plain")
    config = dataclasses.replace(codex_config, precision="bf16", gradient_checkpointing=True, wandb_project="demo")
    other = codexlab.train_model(config, tmp_path / "other")
    assert other.counts["heldout_loss"] == pytest.approx(plain.counts["heldout_loss"], abs=0.02)
    assert list(other.out.glob("wandb/offline-run-*/*.wandb"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WORLD_SIZE": "2"}, "would train apart"),
        ({"ACCELERATE_USE_FSDP": "true"}, "FSDP2 only"),
        ({"ACCELERATE_USE_DEEPSPEED": "true", "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE": "nvme"}, "cpu only"),
    ],
)
def test_a_launch_that_would_train_wrongly_is_refused(codex_config, tmp_path, monkeypatch, variables, message):
    codexlab.train_model(codex_config, tmp_path / "alone")  # so that Accelerate has settled on one process
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(codexlab.CodexlabError, match=message):
        codexlab.train_model(codex_config, tmp_path / "refused")


@pytest.mark.slow
def test_accelerate_launches_a_fresh_model_with_only_the_core_libraries(packed, chains, tmp_path):
    blocked = ["pyarrow", "datasets", "wandb", "peft", "tensorboard", "pytest", "human_eval"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({blocked}))\n")
    (tmp_path / "train.py").write_text("raise SystemExit('a user\\'s own train.py must not be imported')")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "check": True}
    fresh = ["--fresh.layers", "1", "--fresh.width", "16", "--fresh.heads", "2", "--fresh.context_length", "256"]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "-m", "codexlab.train"]
    subprocess.run([*launch, "--batch_size", "2", "codex", "--data", packed, "--tokens", "1e3", *fresh], **options)
    sample = ["sample", "runs/codex", "--problems", chains, "-n", "2", "--limit", "1", "--out", "samples"]
    subprocess.run([sys.executable, "-m", "codexlab", *sample], **options)
    assert (tmp_path / "samples" / "samples.jsonl").read_text().count("\n") == 2
