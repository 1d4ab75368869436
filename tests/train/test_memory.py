"""The estimate of a run's memory, the micro-batch that is chosen by it, and running out of memory."""

import itertools
import json

import pytest
import torch
import transformers

import codexlab
from codexlab.distributed.accelerator import start_accelerator
from codexlab.models.loading import save_model
from codexlab.train.build import build_trainer
from codexlab.train.data.sources import open_sources
from codexlab.train.engines.ddp import DDPEngine
from codexlab.train.launch import Launch
from codexlab.train.losses import TargetLoss
from codexlab.train.plan import make_plan

pytestmark = pytest.mark.slow
LORA = {"lora": codexlab.LoraConfig(rank=8)}


def measured_bytes(config, folder):
    """The peak of a second step by the allocator's own records, with all that was held before it."""
    trainer = build_trainer(start_accelerator(), make_plan(config, open_sources(config)), folder, Launch(config))
    trainer.step()
    held = sum(parameter.nbytes * (3 if parameter.requires_grad else 1) for parameter in trainer.loss.parameters())
    with torch.profiler.profile(profile_memory=True) as profile:
        trainer.step()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return held + max(itertools.accumulate(event.nbytes() for event in events))


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("qwen2", {}),
        ("qwen2", LORA | {"precision": "bf16"}),
        ("qwen2", LORA | {"gradient_checkpointing": True}),
        ("gpt2", {"precision": "bf16", "micro_batch_size": 8}),
        ("llama", {}),  # with a large vocabulary
        ("gemma2", {}),  # its attention and its logits are kept whole
    ],
)
def test_the_estimate_is_within_15_percent_of_a_real_run(
    tiny_model, codec, packed, tmp_path, monkeypatch, architecture, settings
):
    sizes = {"hidden_size": 64, "num_hidden_layers": 6}
    if architecture != "gpt2":
        sizes |= {"intermediate_size": 320, "num_key_value_heads": 2}
    if architecture == "llama":
        sizes["vocab_size"] = 30_000
    save_model(tiny_model(architecture, codec, initializer_range=0.02, **sizes), codec, tmp_path / "model")
    settings = {"batch_size": 8, "micro_batch_size": 4, "context_length": 128, "precision": "fp32"} | settings
    config = codexlab.TrainConfig(model=str(tmp_path / "model"), data=str(packed), tokens=10**4, **settings)

    monkeypatch.setattr("codexlab.train.counts.round", lambda value, digits=0: value, raising=False)
    estimates = codexlab.train_model(config, dry_run=True).counts["estimated_gib_a_device"]
    ratio = estimates["one device or DDP"] * 2**30 / measured_bytes(config, tmp_path)
    assert ratio == pytest.approx(1, abs=0.15)


@pytest.fixture(scope="module")
def plan_7b(codec, tmp_path_factory):
    """A dry run of a model of Qwen2.5-7B's shape, on examples that fill the context."""
    folder = tmp_path_factory.mktemp("7b")
    shape = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
    transformers.Qwen2Config(vocab_size=152_064, num_hidden_layers=28, **shape).save_pretrained(folder)
    codec.tokenizer.save_pretrained(folder)
    rows = [{"prompt": f"task {number}\n", "completion": "é" * 1500} for number in range(20)]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def plan(**settings):
        settings = {"batch_size": 16, "precision": "bf16", "truncate": True, "objective": "codex-s"} | settings
        config = codexlab.TrainConfig(model=str(folder), data=str(folder / "rows.jsonl"), **settings)
        counts = codexlab.train_model(config, dry_run=True).counts
        gib = counts["estimated_gib_a_device"]["one device or DDP"]
        return counts["micro_batch_size"], counts["gradient_checkpointing"], gib

    return plan


def test_a_7b_model_is_fitted_to_its_gpu(plan_7b):
    assert plan_7b(**LORA, device_gib=80, micro_batch_size=8, gradient_checkpointing=False)[2] > 110
    size, checkpoints, gib = plan_7b(**LORA, device_gib=80)
    assert (size, checkpoints) == (2, False) and gib < 68
    size, checkpoints, gib = plan_7b(lora=codexlab.LoraConfig(quantize="nf4"), device_gib=16)
    assert checkpoints and gib < 14


@pytest.fixture
def small_device(monkeypatch):
    """Runs out of memory in the middle of a backward pass, when a micro-batch has over so many tokens."""

    def limit(tokens):
        forward = TargetLoss.forward

        def fail(_):
            raise torch.OutOfMemoryError("CUDA out of memory.")

        def limited(self, input_ids, *others):
            room = tokens * (4 if self.model.base_model.gradient_checkpointing else 1)
            if not self.training or input_ids.numel() <= room:
                return forward(self, input_ids, *others)
            embeddings = self.model.get_input_embeddings()
            with embeddings.register_forward_hook(lambda _, __, output: output.register_hook(fail) and None):
                return forward(self, input_ids, *others)

        monkeypatch.setattr(TargetLoss, "forward", limited)

    return limit


@pytest.mark.parametrize(("tokens", "last_resort"), [(40, "--micro_batch_size 2"), (8, "--gradient_checkpointing")])
def test_a_run_that_is_out_of_memory_goes_on_to_the_same_weights(
    train, packed, small_device, assert_same_weights, capsys, tokens, last_resort
):
    settings = {"data": str(packed), "context_length": 16, "batch_size": 8, "tokens": 400, "optim.epsilon": 1e-5}
    roomy = train("roomy", **settings)
    small_device(tokens)
    assert_same_weights(train("cramped", **settings).out, roomy.out, atol=1e-5)
    warnings = [line for line in capsys.readouterr().err.splitlines() if "ran out of memory" in line]
    assert "--micro_batch_size 4" in warnings[0] and last_resort in warnings[-1] and len(warnings) <= 4


def test_memory_that_cannot_be_saved_is_a_clear_error(train, packed, small_device, monkeypatch):
    settings = {"data": str(packed), "context_length": 16, "tokens": 200}

    def step(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with monkeypatch.context() as patch, pytest.raises(codexlab.CodexlabError, match=r"out of memory.*--lora\.rank"):
        patch.setattr(DDPEngine, "step", step)
        train("optimiser", **settings)

    small_device(8)
    with pytest.raises(codexlab.CodexlabError, match="Try --gradient_checkpointing"):
        train("refused", gradient_checkpointing=False, **settings)
    monkeypatch.setattr(DDPEngine, "discard_gradients", lambda self: False)
    with pytest.raises(codexlab.CodexlabError, match="Add --micro_batch_size 2 to the same command"):
        train("exchanging", **settings)


def test_the_advice_resumes_a_run_whose_launcher_set_its_batch(train, packed, small_device, monkeypatch):
    settings = {"data": str(packed), "context_length": 16, "tokens": 400}
    small_device(40)
    monkeypatch.setattr(DDPEngine, "discard_gradients", lambda self: False)
    with monkeypatch.context() as patch, pytest.raises(codexlab.CodexlabError, match=r"size 2 .* add --batch_size 8"):
        patch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "2")
        train(batch_size=None, micro_batch_size=4, **settings)
    assert train(batch_size=8, micro_batch_size=2, **settings).counts["batch_size"] == 8
