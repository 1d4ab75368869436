"""What training needs on a GPU, as far as a CPU can show it."""

import json
import math

import pytest
import torch

import codexlab
from codexlab.distributed.accelerator import start_accelerator
from codexlab.models.kernels import training
from codexlab.models.kernels.head_loss import head_loss
from codexlab.problems.prompts import Example
from codexlab.sampling.sampler import load_for_inference
from codexlab.train.build import build_trainer
from codexlab.train.cost import Shape
from codexlab.train.data.batches import StaticShapes, collate
from codexlab.train.data.sources import open_sources
from codexlab.train.launch import Launch
from codexlab.train.losses import TargetLoss
from codexlab.train.memory import UNSHARDED, Fit, MemoryModel
from codexlab.train.plan import make_plan

UNEVEN = [Example((1, 2, 3), (4, 5)), Example((6,), (7, 8, 9, 10))]


@pytest.fixture
def old_driver(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.delenv("ACCELERATE_USE_CPU", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)


@pytest.mark.slow
def test_gpus_that_cannot_start_stop_the_work(old_driver, cli, model_folder, packed, tmp_path):
    for command in (
        ["train", "codex", "--model", model_folder, "--data", packed, "--precision", "fp32"],
        ["sample", model_folder, "--precision", "fp32"],
        ["run", "smoke"],
    ):
        status, _, error = cli(*command, "--out", tmp_path / command[0])
        assert status == 2 and "found version 12020" in error and "ACCELERATE_USE_CPU" in error
        assert not list((tmp_path / command[0]).rglob("*.parquet"))
    gpu = json.loads(cli("doctor", "--json")[1])["gpu"]
    assert not gpu["ok"] and "found version 12020" in gpu["detail"]


def test_asking_for_the_cpu_holds_on_a_machine_with_gpus(old_driver, model_folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    model = load_for_inference(model_folder, "auto")
    assert (model.device.type, model.dtype) == ("cpu", torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox"])
@pytest.mark.parametrize("examples", [UNEVEN, UNEVEN[:1]])
def test_the_loss_and_its_gradient_never_wait_for_the_device(tiny_model, codec, operations, architecture, examples):
    loss = TargetLoss(tiny_model(architecture, codec)).train()
    with operations() as seen:
        loss(*collate(examples)).sum().backward()
    assert "mm" in seen.names and seen.waits == []


def test_a_step_reads_back_once_and_has_the_next_batches_ready(model_folder, packed, operations, tmp_path, monkeypatch):
    config = codexlab.TrainConfig(
        model=str(model_folder), data=str(packed), context_length=16, batch_size=8, micro_batch_size=4
    )
    trainer = build_trainer(start_accelerator(), make_plan(config, open_sources(config)), tmp_path, Launch(config))
    prefetched, reads = trainer.batches._prefetched, []
    tolist = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self: reads.append(prefetched.get(2)) or tolist(self))
    with operations() as seen:
        trainer.step()
    assert seen.waits == [] and len(reads) == 1 and len(reads[0].microbatches) == 2


def test_an_odd_vocabulary_is_padded_for_the_matmuls_alone(monkeypatch):
    torch.manual_seed(0)
    hidden, weight = torch.randn(8, 16, requires_grad=True), torch.randn(281, 16, requires_grad=True)
    labels, shapes, product = torch.arange(273, 281), [], torch.Tensor.__matmul__
    expected = torch.nn.functional.cross_entropy(hidden @ weight.T, labels, reduction="sum")
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: shapes.extend(a.shape + b.shape) or product(a, b))
    loss, _ = head_loss(hidden, weight, labels)
    assert set(shapes) == {8, 16, 320}
    torch.testing.assert_close(*((value, *torch.autograd.grad(value, [hidden, weight])) for value in (loss, expected)))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "cohere"])
@pytest.mark.parametrize("examples", [UNEVEN, UNEVEN[:1]])
def test_padding_to_a_static_shape_changes_neither_loss_nor_gradient(tiny_model, codec, architecture, examples):
    loss = TargetLoss(tiny_model(architecture, codec))
    batches = collate(examples), collate(examples, shapes=StaticShapes(4, (100,)))
    assert batches[1].input_ids.shape == (4, 100)
    losses = [loss(*batch)[0] for batch in batches]
    results = ((value, *torch.autograd.grad(value, list(loss.parameters()))) for value in losses)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.fixture
def compiled_graphs(monkeypatch):
    graphs, compile_ = [], torch.compile

    def trace_only(graph, inputs):  # generating C++ would take a minute
        graphs.append(inputs)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda function: compile_(function, backend=trace_only))
    return graphs


@pytest.mark.slow
def test_examples_of_many_lengths_compile_to_a_few_static_shapes(train, chains, compiled_graphs):
    settings = {"objective": "codex-s", "data": str(chains), "micro_batch_size": 3, "validation.keep": "last"}
    compiled, plain = (train(str(wanted), compile=wanted, **settings).counts for wanted in (True, False))
    assert compiled["heldout_loss"] == pytest.approx(plain["heldout_loss"], abs=1e-4)
    assert 1 <= len(compiled_graphs) <= 4
    assert not any(isinstance(value, torch.SymInt) for inputs in compiled_graphs for value in inputs)


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "settings", "graphs"), [(0, {}, 1), (math.inf, {}, 0), (0, {"compile": False}, 0)])
def test_a_long_codex_run_compiles_once_by_default(
    train, packed, compiled_graphs, monkeypatch, seconds, settings, graphs
):
    monkeypatch.setattr(training, "has_triton", lambda device: True)
    monkeypatch.setattr(training, "_SECONDS_THAT_REPAY_COMPILING", seconds)
    train(data=str(packed), context_length=16, tokens=200, batch_size=5, **settings)
    assert len(compiled_graphs) == graphs


def test_the_estimate_for_ddp_counts_its_gradient_buckets(tiny_model, codec):
    config = codexlab.TrainConfig(model="any", data="tokens", batch_size=32)
    sizes = {"shape": Shape(2**30, 2**30, 1, 1, 1, 2**30), "longest": 1, "mean_length": 1}
    parts = {"config": config, "load_weightless": lambda: tiny_model("gpt2", codec).to("meta"), **sizes}
    for devices, gib in [(1, 16), (8, 20)]:
        memory = MemoryModel(**parts, is_padded=False, uses_bf16=False, devices=devices)
        assert memory.gib(Fit(1, False), UNSHARDED) == pytest.approx(gib, abs=0.01)


@pytest.mark.skipif(torch.cuda.is_available(), reason="training would use the GPU")
@pytest.mark.parametrize(
    ("flags", "variables", "threads"),
    [([], {}, [4]), (["--num_cpu_threads_per_process=1"], {}, []), ([], {"OMP_NUM_THREADS": "1"}, [])],
)
def test_a_launch_on_a_cpu_uses_its_cores_unless_the_user_chose_one_thread(monkeypatch, flags, variables, threads):
    chosen = []
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("psutil.Process.cmdline", lambda _: ["accelerate", "launch", *flags])
    monkeypatch.setattr("psutil.Process.environ", lambda _: variables)
    monkeypatch.setattr("codexlab.distributed.devices.usable_cores", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    start_accelerator()
    assert chosen == threads
