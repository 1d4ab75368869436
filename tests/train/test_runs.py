"""Schedules, runs that are resumed or continued, what is kept, and what the launcher was told."""

import json
import math

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import codexlab
from codexlab import OptimConfig
from codexlab.models.loading import save_model
from codexlab.problems.prompts import Example
from codexlab.train.data.batches import collate
from codexlab.train.engines.muon import make_muon
from codexlab.train.losses import TargetLoss
from codexlab.train.schedule import learning_rate_at
from codexlab.train.trainer import _progress_note

pytestmark = pytest.mark.slow


@pytest.fixture
def codex(train, packed):
    return lambda *out, **settings: train(*out, **{"data": packed, "context_length": 16, "tokens": 640} | settings)


def test_warm_up_stable_decay():
    optim = OptimConfig(schedule="wsd", warmup_steps=2, final_rate_fraction=0)
    learning_rates = [learning_rate_at(step, 10, 1.0, optim) for step in range(1, 11)]
    assert learning_rates == pytest.approx([0.5, *[1] * 7, 0.5, 0])


def test_muon_trains_the_blocks_and_resumes_exactly(codex, assert_same_weights):
    def run(out, tokens, optimizer="muon"):
        return codex(out, tokens=tokens, optim__schedule="wsd", optim__optimizer=optimizer, checkpoint_minutes=0)

    run("run", 640)
    whole = run("whole", 1280)
    assert_same_weights(run("run", 1280).out, whole.out)
    assert whole.counts["heldout_loss"] < whole.counts["heldout_loss_before"]
    assert whole.counts["heldout_loss"] != run("adamw", 1280, "adamw").counts["heldout_loss"]


def test_muon_on_a_cpu_takes_torchs_step_in_fp32(tiny_model, codec):
    muon = make_muon(tiny_model("llama", codec), OptimConfig())
    matrix = muon.param_groups[0]["params"][0]
    matrix.data.zero_()
    matrix.grad = torch.randn(matrix.shape, generator=torch.Generator().manual_seed(0))
    twin = torch.nn.Parameter(torch.zeros_like(matrix))
    twin.grad = matrix.grad.clone()

    muon.step()
    torch.optim.Muon([twin], adjust_lr_fn="match_rms_adamw").step()
    # They differ by bf16's rounding, and by no more.
    assert 0 < (matrix - twin).norm() < 0.05 * twin.norm()


@pytest.mark.parametrize("budget", ["tokens", "epochs"])
def test_a_longer_budget_resumes_from_before_the_decay(train, codex, chains, read_rows, assert_same_weights, budget):
    def run(out, times):
        settings = {"optim__schedule": "wsd", "checkpoint_minutes": 0, "tensorboard": True}
        if budget == "tokens":
            return codex(out, tokens=640 * times, **settings)
        epochs = 2 * times if times > 1 else None  # the default is two
        return train(
            out, objective="codex-s", data=chains, batch_size=1, epochs=epochs, validation__keep="last", **settings
        )

    def steps(out):
        return [row for row in read_rows(out / "metrics.jsonl") if "loss" in row]

    short = steps(run("run", 1).out)
    longer = run("run", 2).out
    stable = round(0.8 * len(short))
    assert steps(longer)[:stable] == short[:stable]  # with their timings, so they were not taken again
    assert_same_weights(longer, run("whole", 2).out)
    logged = EventAccumulator(str(longer / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([row["loss"] for row in steps(longer)])
    with pytest.raises(codexlab.CodexlabError, match="--overwrite"):
        run("run", 1)


def test_a_cosine_run_is_not_lengthened(codex):
    codex()
    with pytest.raises(codexlab.CodexlabError, match="tokens was 640, now 1280"):
        codex(tokens=1280)


@pytest.mark.parametrize("is_old", [False, True])
def test_training_from_a_finished_run_continues_with_unseen_batches(codex, read_rows, is_old):
    def losses(result):
        return [row["loss"] for row in read_rows(result.out / "metrics.jsonl") if "loss" in row]

    still = {"optim__learning_rate": 1e-30}  # so that a loss tells which batch it is of
    first = codex("first", **still)
    if is_old:
        (first.out / "model/codexlab.json").write_text('{"codex_learning_rate": 1}')
        manifest = json.loads((first.out / "manifest.json").read_text())
        del manifest["contents"]
        (first.out / "manifest.json").write_text(json.dumps(manifest))
    second = codex("second", model=first.out, **still)
    assert losses(first) + losses(second) == pytest.approx(losses(codex("whole", tokens=1280, **still)))


def test_the_starting_model_is_kept_when_it_is_the_best(train, chains, model_folder, capsys):
    result = train(objective="codex-s", data=chains, optim__learning_rate=3.0)
    assert (result.counts["step_kept"], result.counts["heldout_loss"]) == (0, result.counts["heldout_loss_before"])
    assert "no step beat the starting model" in capsys.readouterr().err
    assert (result.out / "model/model.safetensors").read_bytes() == (model_folder / "model.safetensors").read_bytes()


def test_measuring_pass_at_k_leaves_the_training_as_it_was(codex, chains, read_rows, assert_same_weights):
    measured = {"problems": chains, "limit": 2, "n": 2, "k": [1, 2], "every_steps": 4, "max_new_tokens": 3}
    out = codex(pass_at_k=measured, gradient_checkpointing=True).out
    assert [row["step"] for row in read_rows(out / "metrics.jsonl") if "pass@2" in row] == [0, 4, 8, 10]
    assert_same_weights(out, codex("plain", gradient_checkpointing=True).out)


def test_the_progress_line():
    validations = [{"heldout_loss": 3, "pass@1": 0.25}, {"heldout_loss": 2}]
    note = _progress_note({"loss": 1, "tokens_per_second": 1234.5}, validations)
    assert note == "loss 1.000, held-out 2.000, pass@1 25.0%, 1,234 tokens/s"


def test_a_mixture_of_experts_has_transformers_auxiliary_loss(codex, tiny_model, codec, tmp_path, read_rows):
    sizes = {"intermediate_size": 16, "num_key_value_heads": 2, "num_local_experts": 4, "router_aux_loss_coef": 0.5}
    model = tiny_model("mixtral", codec, **sizes)
    examples = [Example((1, 2, 3), (4, 5)), Example((6,), (7, 8, 9, 10))]
    loss = TargetLoss(model).train()(*collate(examples)).sum() / 6
    read = torch.tensor([[1, 2, 3, 4], [6, 7, 8, 9]])
    labels = torch.tensor([[-100, -100, 4, 5], [7, 8, 9, 10]])
    expected = model(read, labels=labels, shift_labels=labels, output_router_logits=True).loss
    gradients = [torch.autograd.grad(value, list(model.parameters())) for value in (loss, expected)]
    torch.testing.assert_close((loss, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-3)
    save_model(model, codec, tmp_path / "experts")
    step = read_rows(codex(model=tmp_path / "experts", tokens=64).out / "metrics.jsonl")[1]
    assert 0.5 < step["aux_loss"] < step["loss"] < math.inf


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        ({"MIXED_PRECISION": "no"}, "fp32"),
        ({"MIXED_PRECISION": "bf16"}, "bf16"),
        ({"MIXED_PRECISION": "fp16"}, "--precision bf16"),
        ({"GRADIENT_ACCUMULATION_STEPS": "8"}, "--batch_size 32"),
        ({"USE_DEEPSPEED": "true", "GRADIENT_CLIPPING": "0.5"}, "--optim.max_grad_norm 0.5"),
        ({"file": {"bf16": {"enabled": True}, "gradient_clipping": 1, "train_batch_size": "auto"}}, "bf16"),
        ({"file": {"fp16": {"enabled": True}}}, "--precision bf16"),
        ({"file": {"gradient_clipping": 0.3}}, "--optim.max_grad_norm 0.3"),
        ({"file": {"optimizer": {"type": "AdamW", "params": {"lr": 2e-5}}}}, "--optim.learning_rate 2e-05"),
        ({"file": {"optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "betas": "auto"}}}}, "fp32"),
        ({"file": {"scheduler": {"params": {"warmup_num_steps": 5}}}}, "--optim.schedule"),
        ({"file": {"scheduler": {"params": {"warmup_num_steps": "auto"}}}}, "fp32"),
        ({"file": {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 8}}, "--batch_size 8"),
    ],
)
def test_the_launchers_settings_are_honoured_or_name_our_key(codex, monkeypatch, tmp_path, given, outcome):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    if "file" in given:
        (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": {"stage": 2}} | given["file"]))
        given = {"USE_DEEPSPEED": "true", "DEEPSPEED_CONFIG_FILE": str(tmp_path / "ds.json")}
    for name, value in given.items():
        monkeypatch.setenv(f"ACCELERATE_{name}", value)
    if outcome.startswith("--"):
        with pytest.raises(codexlab.CodexlabError, match=outcome):
            codex(precision="auto")
    else:
        assert codex(precision="auto", dry_run=True).counts["precision"] == outcome


def test_the_accumulation_flag_is_found_on_the_launchers_command_line(codex, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    monkeypatch.setattr(
        "psutil.Process.cmdline", lambda _: ["accelerate", "launch", "--gradient_accumulation_steps", "2"]
    )
    with pytest.raises(codexlab.CodexlabError, match="--batch_size 8"):
        codex()
    assert codex(batch_size=8, dry_run=True).counts["steps_planned"] == 5
    assert codex(batch_size=None, dry_run=True).counts["batch_size"] == 8
