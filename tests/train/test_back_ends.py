"""Really two processes, under each packaged launcher config."""

import dataclasses
import json
import pickle
import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import codexlab
from codexlab import OptimConfig, TrainConfig, ValidationConfig
from codexlab.problems.sets import load_problem_set
from codexlab.settings.loading import PACKAGED
from codexlab.train.data.encoding import RowEncoder
from codexlab.train.data.splits import load_source_data

pytestmark = [pytest.mark.slow, pytest.mark.end_to_end]

# One launch does several runs, since starting takes longer than they do.
DRIVER = """
import os, pickle, sys
import codexlab
from codexlab.train import checkpoint_writer
checkpoint_writer._FILE_BYTES = 10_000  # so that both processes write
for config, out, variables in pickle.loads(open(sys.argv[1], "rb").read()):
    checkpoint_writer.writes_in_background = lambda *_: out.name == "whole"  # as on a GPU
    os.environ |= variables
    try:
        codexlab.train_model(config, out)
    except codexlab.CodexlabError as error:
        os.write(1, f"refused: {error}\\n".encode())  # in one piece: both processes share the pipe
# The others must outwait one that saves or grades, and NCCL's default is 10 minutes.
import torch
from codexlab.distributed.accelerator import _cpu_group
for group, hours in ((torch.distributed.group.WORLD, 1), (_cpu_group(), 240)):
    assert group._get_backend(torch.device("cpu")).options._timeout.total_seconds() >= 3600 * hours
"""
LAUNCHERS = {
    "two-cpus": "DDP",
    "zero3-offload": "ZeRO-3 with offload",
    "zero3": "ZeRO-3",
    "zero2": "ZeRO-2",
    "zero1": "ZeRO-1",
    "fsdp2": "FSDP2",
}
SAMPLING = ("two-cpus", "zero3", "zero2", "fsdp2")


def assert_same_weights(first, second):
    weights = [load_file(out / "model" / "model.safetensors") for out in (first, second)]
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)


def cut_off_after_step_two(finished, copy):
    shutil.copytree(finished, copy, ignore=shutil.ignore_patterns("model", "adapter", "*-0000000[3-9]"))
    (copy / "manifest.json").rename(copy / ".started.json")
    return copy


@pytest.fixture(scope="module")
def config(model_folder, chains):
    # 21 training examples of unequal length: in the last step, one process has none.
    return TrainConfig(
        objective="codex-s",
        model=str(model_folder),
        data=str(chains),
        epochs=1,
        batch_size=5,
        micro_batch_size=2,
        precision="fp32",
        optim=OptimConfig(learning_rate=1e-3, warmup_steps=1, epsilon=1e-5),
        validation=ValidationConfig(fraction=0.1, every_steps=2),
        checkpoint_minutes=0,
        keep_checkpoints=9,
    )


@pytest.fixture(scope="module")
def alone(config, tmp_path_factory):
    return codexlab.train_model(dataclasses.replace(config, micro_batch_size=5), tmp_path_factory.mktemp("alone"))


def test_accumulation_reaches_the_weights_of_whole_batches(config, alone, tmp_path):
    assert alone.counts["train_sequences"] == 21
    assert_same_weights(codexlab.train_model(dataclasses.replace(config, micro_batch_size=1), tmp_path).out, alone.out)


@pytest.fixture(scope="module")
def launched(launch, config, alone, packed, chains, naming_problems, tmp_path_factory):
    """Each launcher config's runs. Several share a launch, in which the driver sets each one's variables."""
    replace = dataclasses.replace
    corpus = replace(config, objective="codex", data=str(packed), context_length=16, tokens=320)
    corpus = replace(corpus, validation=ValidationConfig(max_sequences=2, every_steps=9))
    sampling = codexlab.PassAtKConfig(problems=str(chains), limit=1, n=1, max_new_tokens=2)
    lora = replace(corpus, lora=codexlab.LoraConfig(rank=2), fim_rate=0.5, gradient_checkpointing=True)
    rl = replace(config, objective="rl", data=naming_problems(3), batch_size=3, epochs=5, seed=13)
    rl = replace(rl, rl=codexlab.RLConfig(n=2, max_new_tokens=2), validation=ValidationConfig(fraction=0))
    runs = {
        "rl": rl,
        "rl-resumed": rl,
        "whole": config,
        "resumed": config,
        "corpus": replace(corpus, model=None, fresh=codexlab.FreshModelConfig(layers=1, width=16, heads=2)),
        "lora": lora,
        "lora-resumed": lora,
        "sampled": replace(lora, tokens=1, pass_at_k=sampling),
        "muon": replace(config, optim=replace(config.optim, optimizer="muon")),
        "bf16": replace(config, precision="bf16", gradient_checkpointing=True),
        "unmoved": replace(corpus, precision="bf16", tokens=1, optim=OptimConfig(learning_rate=1e-30)),
        "exploding": replace(corpus, optim=OptimConfig(learning_rate=1e30, warmup_steps=0)),
    }
    root = tmp_path_factory.mktemp("launched")
    (root / "driver.py").write_text(DRIVER)
    for key in ("corpus", "lora", "rl", "muon"):
        codexlab.train_model(runs[key], root / f"{key}-alone")
    for launchers in (["fsdp2", "two-cpus"], [name for name in LAUNCHERS if name.startswith("zero")]):
        planned = []
        for launcher in launchers:
            cut_off_after_step_two(alone.out, root / launcher / "resumed")
            cut_off_after_step_two(root / "lora-alone", root / launcher / "lora-resumed")
            cut_off_after_step_two(root / "rl-alone", root / launcher / "rl-resumed")
            settings = {"offload_optimizer_device": "none", "offload_param_device": "none"}
            settings |= launcher_config(launcher).get("deepspeed_config", {})
            variables = {f"ACCELERATE_DEEPSPEED_{key.upper()}": str(value) for key, value in settings.items()}
            variables["ACCELERATE_USE_FSDP"] = str(launcher == "fsdp2")
            planned += [
                (run, root / launcher / key, variables)
                for key, run in runs.items()
                if key not in ("sampled", "rl", "rl-resumed") or launcher in SAMPLING
                if key != "muon" or launcher == "two-cpus"
            ]
        (root / "runs").write_bytes(pickle.dumps(planned))
        process = launch(root / "driver.py", root / "runs", config=launchers[0])
        assert process.returncode == 0, process.stderr
        assert process.stdout.count("refused: The loss or its gradient is not finite") == 2 * len(launchers)
        assert process.stderr.count("resuming after step 2\n") == 2 * len(launchers) + len({*launchers} & {*SAMPLING})
    return root


def launcher_config(name):
    return yaml.safe_load((PACKAGED / "accelerate" / f"{name}.yaml").read_text())


def test_the_zero_configs_differ_only_in_their_stage():
    first, *others = (launcher_config(f"zero{stage}") for stage in (1, 2, 3))
    for stage, other in enumerate(others, start=2):
        assert other == first | {"deepspeed_config": first["deepspeed_config"] | {"zero_stage": stage}}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_lora_with_new_tokens_reaches_the_weights_of_one_process(launched, launcher):
    for key in ("lora", "lora-resumed"):
        assert_same_weights(launched / launcher / key, launched / "lora-alone")


def test_muon_under_ddp_reaches_the_weights_of_one_process(launched):
    assert_same_weights(launched / "two-cpus" / "muon", launched / "muon-alone")


@pytest.mark.parametrize("launcher", SAMPLING)
def test_rl_reaches_the_weights_of_one_process(launched, launcher, read_rows):
    steps = read_rows(launched / "rl-alone" / "metrics.jsonl")
    # It resumes before any update. With one group, a process has nothing to train on.
    assert [row["trained_groups"] for row in steps] == [0, 0, 1, 3, 1]
    for key in ("rl", "rl-resumed"):
        assert_same_weights(launched / launcher / key, launched / "rl-alone")


@pytest.mark.parametrize("launcher", SAMPLING)
def test_pass_at_k_is_measured_with_fewer_problems_than_processes(launched, launcher, read_rows):
    assert [row["step"] for row in read_rows(launched / launcher / "sampled/metrics.jsonl") if "pass@1" in row] == [
        0,
        1,
    ]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_bf16_never_rounds_the_weights_themselves(launched, launcher, model_folder):
    weights = (
        load_file(folder / "model.safetensors") for folder in (launched / launcher / "unmoved/model", model_folder)
    )
    torch.testing.assert_close(*weights, atol=1e-20, rtol=0)


@pytest.mark.parametrize(("launcher", "name"), LAUNCHERS.items())
def test_two_processes_reach_the_weights_of_one(launched, launcher, name, config, alone, codec, read_rows):
    folder = launched / launcher
    counts, in_bf16 = (json.loads((folder / key / "manifest.json").read_text())["counts"] for key in ("whole", "bf16"))
    assert (counts["back_end"], counts["processes"]) == (name, 2)
    assert in_bf16["heldout_loss"] == pytest.approx(counts["heldout_loss"], abs=0.03)
    assert AutoModelForCausalLM.from_pretrained(folder / "bf16" / "model").dtype == torch.float32
    norms = [
        [row.get("grad_norm", 0) for row in read_rows(out / "metrics.jsonl")] for out in (alone.out, folder / "whole")
    ]
    assert norms[1] == pytest.approx(norms[0], rel=1e-4)
    back_on_one = codexlab.train_model(config, cut_off_after_step_two(folder / "whole", folder / "back")).out
    for out in (folder / "whole", folder / "resumed", back_on_one):
        assert_same_weights(out, alone.out)
    assert_same_weights(folder / "corpus", launched / "corpus-alone")

    model, loss = AutoModelForCausalLM.from_pretrained(folder / "whole" / "model"), 0
    heldout = load_source_data(
        "", load_problem_set(config.data), RowEncoder(codec, config.objective, False, 512), config.validation.fraction
    ).heldout
    for example in map(heldout.example, range(heldout.size)):
        labels = torch.tensor([(-100,) * len(example.context) + example.target])
        loss += model(torch.tensor([example.context + example.target]), labels=labels).loss.item() * len(example.target)
    assert loss / heldout.target_tokens == pytest.approx(counts["heldout_loss"], abs=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_in_bf16_reaches_about_the_loss_of_fp32(config, alone, tmp_path):
    counts = codexlab.train_model(dataclasses.replace(config, precision="bf16", compile=True), tmp_path).counts
    assert counts["heldout_loss"] == pytest.approx(alone.counts["heldout_loss"], abs=0.03)
