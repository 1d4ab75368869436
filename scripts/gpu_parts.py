"""The parts of gpu_check.py. Each returns its figures, and its status if that is not `passed`."""

import importlib.util
import json
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import bench_sampler
import bench_training
import torch
import transformers
from bench_training import DEVICE
from fresh import CODEX_VOCABULARY, library_prompts, library_texts, save_fresh, save_tokens

import codexlab
from codexlab.distributed.accelerator import start_accelerator
from codexlab.distributed.devices import has_triton
from codexlab.io.jsonl import Row
from codexlab.models.adapters import add_lora
from codexlab.models.kernels.attention_form import without_cudnn_attention
from codexlab.models.kernels.matmul import allowing_tf32, measure_matmul_flops
from codexlab.models.kernels.training import Kernels
from codexlab.models.loading import load_model, save_model, weightless_model
from codexlab.models.quantizing import quantizable_layers, quantize
from codexlab.problems.prompts import Example
from codexlab.sampling.decoder import Branch, Decoder, PlainDecoder
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.nucleus import draw
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler, load_for_inference
from codexlab.sampling.shared_prefix import SharedPrefixDecoder
from codexlab.sampling.trials import find_fast_path
from codexlab.settings.loading import packaged_configs
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.data.batches import collate
from codexlab.train.data.packing import PackedRows, why_rows_cannot_be_packed
from codexlab.train.engines.ddp import DDPEngine
from codexlab.train.losses import TargetLoss
from codexlab.train.objectives import MASKED
from codexlab.train.out_of_memory import free_cached_memory
from codexlab.train.rl.layout import Episode, as_trees
from codexlab.train.rl.loss import PolicyLoss, why_trees_cannot_be_read

# Dense bf16, from NVIDIA's data sheets. The first name that fits counts.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
ARCHITECTURES = {
    "llama": {"intermediate_size": 512, "num_key_value_heads": 2},
    "gpt_neox": {"intermediate_size": 512},
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "gemma2": {"intermediate_size": 512, "num_key_value_heads": 2, "head_dim": 32, "sliding_window": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 32},
}


class Bench:
    def __init__(self, folder: Path, is_rehearsal: bool) -> None:
        self.folder = folder
        self.is_rehearsal = is_rehearsal
        self.model = str(folder / "model")
        self.tokens = str(folder / "tokens")

    def size(self, real: Any, tiny: Any) -> Any:
        return tiny if self.is_rehearsal else real


def _verdict(is_right: bool, figures: Row) -> Row:
    return {"status": "passed" if is_right else "failed", **figures}


def setup(bench: Bench) -> Row:
    texts = library_texts(bench.size("**/*.py", "a[bs]*.py"))
    save_fresh(bench.size("300M", "100K"), Path(bench.model), texts, bench.size(CODEX_VOCABULARY, 401))
    codec = Codec(load_tokenizer(bench.model))
    save_tokens(bench.model, Path(bench.tokens), texts[:300])
    for name, particular in ARCHITECTURES.items():
        # Large weights make the logits depend on the context, so that wrong attention shows.
        shape = {"hidden_size": bench.size(256, 32), "num_hidden_layers": 2, "num_attention_heads": 4}
        shape |= {"vocab_size": len(codec.token_bytes), "bos_token_id": codec.eos, "eos_token_id": codec.eos}
        config = transformers.AutoConfig.for_model(name, initializer_range=bench.size(0.1, 0.3), **shape, **particular)
        torch.manual_seed(0)
        save_model(transformers.AutoModelForCausalLM.from_config(config).bfloat16(), codec, bench.folder / name)
    return {
        "device": torch.cuda.get_device_name() if DEVICE.type == "cuda" else "cpu",
        "versions": {module.__name__: module.__version__ for module in (codexlab, torch, transformers)},
        "parameters": weightless_model(bench.model).num_parameters(),
        "vocabulary": len(codec.token_bytes),
    }


def _forced_logprobs(decoder: Decoder, texts: list[Example]) -> torch.Tensor:
    """After each token of each text's target, with all texts in one batch."""
    prefixes = {context: decoder.prefill(context) for context in {text.context for text in texts}}
    branches = [Branch(prefixes[text.context], ()) for text in texts]
    steps = []
    for length in range(1, len(texts[0].target) + 1):
        branches = [Branch(b.prefix, text.target[:length], b.state) for b, text in zip(branches, texts, strict=True)]
        stepped, logits = decoder.step(branches)
        steps.append(logits[list(map(stepped.index, branches))].float().log_softmax(dim=-1))
    return torch.stack(steps, dim=1)


def _random_examples(lengths: list[tuple[int, int]], per_context: int = 1) -> list[Example]:
    choice = random.Random(0)
    contexts = [(tuple(choice.choices(range(400), k=context)), target) for context, target in lengths]
    return [
        Example(ids, tuple(choice.choices(range(400), k=size))) for ids, size in contexts for _ in range(per_context)
    ]


@torch.inference_mode()
def sampler_logits(bench: Bench) -> Row:
    """The KL divergence from transformers in fp32: ours in bf16 must be no worse than its own in bf16."""
    length = bench.size(80, 6)
    texts = _random_examples([(5, length), (bench.size(300, 70), length)], per_context=bench.size(10, 4))
    figures = {}
    is_right = True
    for name in ARCHITECTURES:
        exact = load_model(bench.folder / name).to(DEVICE)
        whole = (exact(torch.tensor([text.context + text.target], device=DEVICE)).logits[0] for text in texts)
        expected = torch.stack([logits[-length:] for logits in whole]).log_softmax(dim=-1)

        model = load_for_inference(bench.folder / name, "bf16")
        fast_path = find_fast_path(model, 512)
        ours = {"kl_without_triton": SharedPrefixDecoder(model, len(texts), KVCache(10**5, length))}
        if fast_path and fast_path.uses_triton:
            ours["kl"] = SharedPrefixDecoder(model, len(texts), KVCache(10**5, length), uses_triton=True)
        theirs = PlainDecoder(load_model(bench.folder / name, "bfloat16").to(DEVICE))
        row: Row = {}
        for key, decoder in {**ours, "transformers_kl": theirs}.items():
            row[key] = float((expected.exp() * (expected - _forced_logprobs(decoder, texts))).sum(dim=-1).mean())

        has_graphs = all(decoder._graphs.is_capturing for decoder in ours.values())
        figures[name] = row | {"fast_decoder": bool(fast_path), "triton": "kl" in ours, "cuda_graphs": has_graphs}
        is_right &= bool(fast_path) and all(row[key] <= 1.25 * row["transformers_kl"] for key in ours)
        if not bench.is_rehearsal:
            is_right &= has_graphs and ("kl" in ours or not has_triton(DEVICE))
    return _verdict(is_right, figures)


@torch.inference_mode()
def draws(bench: Bench) -> Row:
    """Tokens must follow transformers' nucleus, and a large batch's samples must have the model's log-probabilities."""
    count, vocabulary = bench.size(40_000, 4000), bench.size(151_936, 3000)
    ranks = torch.randperm(vocabulary, generator=torch.Generator().manual_seed(0))
    logits = -1.3 * (1.0 + ranks[None]).log()  # Zipf's law
    expected = count * transformers.TopPLogitsWarper(0.95)(None, logits / 0.8)[0].softmax(dim=0)
    tokens = draw(logits.to(DEVICE), [0] * count, [*map(random.Random, range(count))], 0.8, 0.95)
    found = torch.bincount(tokens.cpu(), minlength=vocabulary)
    inside = expected > 0
    degrees = int(inside.sum()) - 1
    chi_square = float(((found - expected) ** 2 / expected)[inside].sum())
    figures = {"outside_the_nucleus": int(found[~inside].sum()), "chi_square": chi_square, "degrees": degrees}

    # So many rows are decoded in two halves.
    model = load_model(bench.folder / "llama").to(DEVICE)
    config = codexlab.SamplingConfig(n=bench.size(100, 4), temperature=1, max_new_tokens=bench.size(20, 4))
    requests = [Request(text, text, (), range(config.n)) for text in library_prompts(bench.size(20, 2))]
    samples = list(Sampler(model, Codec(load_tokenizer(bench.folder / "llama")), config).roll_out(requests))
    errors = []
    for sample in samples[:: bench.size(20, 1)]:
        ids = torch.tensor([sample.prompt_ids + sample.tokens[:-1]], device=DEVICE)
        logprobs = model(ids).logits[0, -len(sample.tokens) :].log_softmax(dim=-1).cpu()
        errors.append((logprobs[range(len(sample.tokens)), sample.tokens] - torch.tensor(sample.logprobs)).abs().max())
    figures["logprob_error"] = float(max(errors))

    follows_nucleus = not figures["outside_the_nucleus"] and chi_square < degrees + 5 * (2 * degrees) ** 0.5
    return _verdict(follows_nucleus and figures["logprob_error"] < 0.01, figures)


def _gradient(model: Any) -> torch.Tensor:
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters() if parameter.requires_grad])


def _backward_one_by_one(model: Any, examples: list[Example], weights: list[float]) -> float:
    """Take the gradient by transformers' own loss, in the model's own precision. Return the weighted sum."""
    total = 0.0
    for example, weight in zip(examples, weights, strict=True):
        ids = torch.tensor([example.context + example.target], device=DEVICE)
        labels = torch.tensor([(MASKED,) * len(example.context) + example.target], device=DEVICE)
        loss = weight * len(example.target) * model(ids, labels=labels).loss
        loss.backward()
        total += loss.item()
    return total


def _with_lora(model: Any, quantizes: bool, dtype: torch.dtype) -> Any:
    model.to(dtype)
    if quantizes:
        quantize(model, quantizable_layers(model), dtype, DEVICE)
    add_lora(model, codexlab.LoraConfig(), [], seed=0)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:  # at zero, it would give the other half of the adapter no gradient
            parameter.data.copy_(0.02 * torch.randn(parameter.shape, generator=generator))
    return model


def training_loss(bench: Bench) -> Row:
    """Each layout in bf16, under the kernels that training uses, against transformers on one example at a time."""
    uneven = _random_examples([(3, 40), (50, 9), (20, 20), (1, 60)])
    windows = _random_examples([(1, 64)], per_context=4)
    cases = []  # the architecture, and the way
    for name in ARCHITECTURES:
        cases += [(name, "windows"), (name, "padded"), (name, "packed")]
    if has_triton(DEVICE):
        cases.append(("llama", "packed and compiled"))
    if importlib.util.find_spec("peft"):
        cases.append(("llama", "lora"))
        if importlib.util.find_spec("bitsandbytes"):
            cases.append(("llama", "qlora"))

    figures = {}
    for name, way in cases:
        exact, model = (load_model(bench.folder / name).to(DEVICE) for _ in range(2))
        if "lora" in way:
            exact = _with_lora(exact, way == "qlora", torch.float32)
            model = _with_lora(model, way == "qlora", torch.bfloat16)
        if "packed" in way and why_rows_cannot_be_packed(model):
            figures[f"{name}, {way}"] = {"is_refused": True}
            continue
        examples = windows if way == "windows" else uneven
        expected = _backward_one_by_one(exact, examples, [1] * len(examples))

        engine = DDPEngine(start_accelerator(), TargetLoss(model), codexlab.OptimConfig(), uses_bf16=True)
        kernels = Kernels(model, DEVICE, gradient_checkpointing="lora" in way, compile="compiled" in way)
        (batch,) = PackedRows(128, DEVICE)(examples, 4) if "packed" in way else [collate(examples, DEVICE)]
        with kernels.training_step(tf32=False, has_one_length=way == "windows", must_compile=True):
            loss = engine.accumulate(batch, 1, is_last=True)[0].item()
        figures[f"{name}, {way}"] = {
            "loss_error": abs(loss / expected - 1),
            "gradient_error": float((_gradient(model) - _gradient(exact)).norm() / _gradient(exact).norm()),
        }

    is_right = "is_refused" not in figures["llama, packed"]
    for case, row in figures.items():
        bound = 0.2 if case.startswith("gpt_neo,") else 0.1  # GPT-Neo does not scale its scores, so bf16 rounds more
        is_right &= row.get("loss_error", 0) < 0.005 and row.get("gradient_error", 0) < bound
    return _verdict(is_right, figures)


def rl_step(bench: Bench) -> Row:
    """Samples are drawn as `train rl` draws them, and trained on in bf16. Their gradient is compared with that of
    transformers in fp32, on one sample at a time. The rewards are made up, so that no sandbox is needed."""
    sampling = codexlab.SamplingConfig(n=8, temperature=1, top_p=1, max_new_tokens=bench.size(200, 6))
    requests = [Request(text, text, (), range(sampling.n)) for text in library_prompts(2)]
    figures = {}
    for name in ARCHITECTURES:
        model = load_model(bench.folder / name).to(DEVICE)
        with allowing_tf32(DEVICE.type == "cuda"):
            samples = list(Sampler(model, Codec(load_tokenizer(bench.folder / name)), sampling).roll_out(requests))
        episodes = []
        for sample in samples:
            if logprobs := sample.logprobs[sample.forced :]:
                episodes.append(Episode(sample.prompt_ids + sample.tokens, logprobs, sample.number % 2 - 0.5))

        for episode in episodes:
            cut = len(episode.ids) - len(episode.logprobs)
            _backward_one_by_one(model, [Example(episode.ids[:cut], episode.ids[cut:])], [episode.advantage])
        expected = _gradient(model)
        model.zero_grad()

        figures[name] = {"reads_trees": why_trees_cannot_be_read(model, 512) is None}
        engine = DDPEngine(start_accelerator(), PolicyLoss(model, 1), codexlab.OptimConfig(), uses_bf16=True)
        with without_cudnn_attention():
            _, gap = engine.accumulate(as_trees(episodes, DEVICE), 1, is_last=True).tolist()
        found = _gradient(model)
        figures[name] |= {
            "logprob_gap": gap / sum(len(episode.logprobs) for episode in episodes),
            "gradient_error": float((found - expected).norm() / expected.norm()),
            "grad_norm": float(engine.step(learning_rate=1e-5)),
        }
    is_right = all(
        row["reads_trees"] and row["logprob_gap"] < 0.1 and row["gradient_error"] < 0.2 for row in figures.values()
    )
    return _verdict(is_right, figures)


def _losses(run: Path) -> list[float]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row["loss"] for row in rows if "loss" in row]


def several_gpus(bench: Bench) -> Row:
    """Two processes must have the losses of one under each engine, while they save a checkpoint at every step."""
    if not bench.is_rehearsal and torch.cuda.device_count() < 2:
        return {"status": "skipped", "reason": "It needs two GPUs."}
    flags = ["codex", "--model", str(bench.folder / "llama"), "--data", bench.tokens, "--precision", "bf16"]
    flags += ["--context_length=32", "--batch_size=4", "--tokens=1024", "--checkpoint_minutes=0"]
    flags += ["--optim.learning_rate=1e-3", "--validation.max_sequences=4"]
    variables = {"PYTHONPATH": os.pathsep.join([str(Path(codexlab.__file__).parent.parent), *sys.path])}

    def losses_under(launcher: str, processes: int) -> list[float]:
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            address = ["--main_process_ip=127.0.0.1", f"--main_process_port={placeholder.getsockname()[1]}"]
        launch = [sys.executable, "-m", "accelerate.commands.launch", f"--num_processes={processes}", *address]
        launch += ["--config_file", str(packaged_configs("accelerate")[launcher]), "-m", "codexlab.train"]
        subprocess.run([*launch, *flags, "--out", bench.folder / launcher], env=os.environ | variables, check=True)
        return _losses(bench.folder / launcher)

    expected = losses_under("one-device", 1)
    differences = {}
    for launcher in ["ddp", "fsdp2", *(["zero3"] if importlib.util.find_spec("deepspeed") else [])]:
        losses = losses_under(launcher, 2)
        differences[launcher] = max(abs(ours - alone) for ours, alone in zip(losses, expected, strict=True))
    return _verdict(max(differences.values()) < 0.05, {"largest_loss_difference": differences})


def memory(bench: Bench) -> Row:
    """The peak of a few uncompiled steps must be within 15% of what --dry_run foretells."""
    sizes = bench.size({"tokens": 10**9, "batch_size": 8}, {"tokens": 10**4, "context_length": 32, "batch_size": 8})
    cases: dict[str, Row] = {"whole": {}, "checkpointed": {"gradient_checkpointing": True}}
    if importlib.util.find_spec("peft"):
        cases["lora"] = {"lora": codexlab.LoraConfig()}

    figures = {}
    for name, settings in cases.items():
        settings |= {"model": bench.model, "data": bench.tokens, "precision": "bf16", "micro_batch_size": 4}
        config = codexlab.TrainConfig(**settings, **sizes, compile=False)
        free_cached_memory()
        if not bench.is_rehearsal:
            torch.cuda.reset_peak_memory_stats()
        peak = bench_training.measure("codexlab", config, 1, bench.folder / name)["peak_gib"]
        estimates = codexlab.train_model(config, dry_run=True).counts["estimated_gib_a_device"]
        figures[name] = {"peak_gib": peak, "estimated_gib": estimates["one device or DDP"]}
    is_right = all(abs(row["estimated_gib"] / row["peak_gib"] - 1) <= 0.15 for row in figures.values())
    return _verdict(is_right or bench.is_rehearsal, figures)  # a CPU's peak is that of the whole process


def kill_and_resume(bench: Bench) -> Row:
    """A run that gets SIGKILL after a checkpoint must end as one that did not. A GPU's sums vary a little in order."""
    steps = bench.size(30, 20)
    settings = {"model": str(bench.folder / "llama"), "data": bench.tokens, "context_length": 32, "batch_size": 4}
    settings |= {"optim": codexlab.OptimConfig(learning_rate=1e-3, warmup_steps=2), "precision": "bf16"}
    settings |= {"tokens": steps * 128, "validation": codexlab.ValidationConfig(max_sequences=4)}
    killed = bench.folder / "killed"
    config = codexlab.TrainConfig(**settings, checkpoint_minutes=0)
    process = multiprocessing.Process(target=codexlab.train_model, args=(config, killed))
    process.start()
    while process.is_alive() and not any(killed.glob("checkpoints/step-*[3-9]")):
        time.sleep(0.005)
    process.kill()
    process.join()
    saved = max(int(path.name.removeprefix("step-")) for path in killed.glob("checkpoints/step-*[0-9]"))
    curves = []
    for out in (killed, bench.folder / "whole"):
        codexlab.train_model(codexlab.TrainConfig(**settings), out)
        curves.append(_losses(out))
    difference = max(abs(first - second) for first, second in zip(*curves, strict=True))
    figures = {"killed_after_step": saved, "steps": len(curves[0]), "largest_loss_difference": difference}
    return _verdict(saved < steps == len(curves[0]) and difference < 0.02, figures)


def _sampling(bench: Bench, name: str, prompts: int) -> Row:
    config = codexlab.SamplingConfig(n=bench.size(100, 4), max_new_tokens=bench.size(128, 6), precision="bf16")
    texts = library_prompts(bench.size(prompts, 2))
    return {"prompts": len(texts), "n": config.n, **bench_sampler.measure(name, bench.model, config, texts)}


def sampling(bench: Bench) -> Row:
    return _sampling(bench, "codexlab", 64)


def sampling_generate(bench: Bench) -> Row:
    return _sampling(bench, "generate", 4)  # it takes one prompt at a time, so more would give the same speed


def sampling_vllm(bench: Bench) -> Row:
    if bench.is_rehearsal or not importlib.util.find_spec("vllm"):
        return {"status": "skipped", "reason": "It needs vLLM and a GPU."}
    return _sampling(bench, "vllm", 64)


def _training(bench: Bench, name: str) -> Row:
    """The first steps of a long run, with the default settings and one micro-batch size for both trainers."""
    sizes = bench.size({"tokens": 10**9, "batch_size": 32}, {"tokens": 10**4, "context_length": 32, "batch_size": 8})
    config = codexlab.TrainConfig(model=bench.model, data=bench.tokens, precision="bf16", micro_batch_size=8, **sizes)
    figures: Row = bench_training.measure(name, config, bench.size(10, 2), bench.folder / name)
    card = torch.cuda.get_device_name() if DEVICE.type == "cuda" else ""
    stated = next((tflops for known, tflops in PEAK_TFLOPS.items() if known in card), None)
    measured = measure_matmul_flops(DEVICE, torch.bfloat16) / 1e12
    peaks = {"data_sheet_tflops": stated, "matmul_tflops": measured}
    return figures | peaks | {"share_of_peak": figures["gflops"] / 1e3 / (stated or measured)}


def training(bench: Bench) -> Row:
    return _training(bench, "codexlab")


def training_trainer(bench: Bench) -> Row:
    """Its first loss also checks ours, which may come from compiled blocks."""
    figures = _training(bench, "Trainer")
    path = bench.folder / "training.json"
    ours = json.loads(path.read_text()).get("first_loss") if path.exists() else None
    return _verdict(ours is None or abs(ours - figures["first_loss"]) < 0.02, figures)
