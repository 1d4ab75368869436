"""The parts of gpu_check.py. Each returns its figures, and its status if that is not `passed`."""

import copy
import importlib.util
import json
import multiprocessing
import random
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
from codexlab.io.jsonl import Row
from codexlab.models.kernels.matmul import allowing_tf32, measure_matmul_flops
from codexlab.models.loading import load_model, save_model, weightless_model
from codexlab.problems.prompts import Example
from codexlab.sampling import shared_prefix
from codexlab.sampling.decoder import Branch, Decoder, PlainDecoder
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler, load_for_inference
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.data.batches import collate
from codexlab.train.engines.ddp import DDPEngine
from codexlab.train.losses import TargetLoss
from codexlab.train.objectives import MASKED
from codexlab.train.rl.layout import Episode, as_trees
from codexlab.train.rl.loss import PolicyLoss, why_trees_cannot_be_read

# Dense bf16, from NVIDIA's data sheets. The first name that fits counts.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
ARCHITECTURES = {
    "llama": {"intermediate_size": 512, "num_key_value_heads": 2},
    "gpt_neox": {"intermediate_size": 512},
    "gpt2": {},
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
    for name in ARCHITECTURES:
        exact = load_model(bench.folder / name).to(DEVICE)
        whole = (exact(torch.tensor([text.context + text.target], device=DEVICE)).logits[0] for text in texts)
        expected = torch.stack([logits[-length:] for logits in whole]).log_softmax(dim=-1)
        model = load_for_inference(bench.folder / name, "bf16")
        ours = shared_prefix.SharedPrefixDecoder(model, len(texts), KVCache(10**5, length))
        theirs = PlainDecoder(load_model(bench.folder / name, "bfloat16").to(DEVICE))
        figures[name] = {
            key: float((expected.exp() * (expected - _forced_logprobs(decoder, texts))).sum(dim=-1).mean())
            for key, decoder in {"kl": ours, "transformers_kl": theirs}.items()
        }
        figures[name] |= {"fast_decoder": shared_prefix.fits(model, 512), "cuda_graphs": ours._graphs.is_capturing}
    is_right = all(row["fast_decoder"] and row["kl"] <= 1.25 * row["transformers_kl"] for row in figures.values())
    return _verdict(is_right, figures)


def training_loss(bench: Bench) -> Row:
    """A padded batch in bf16, against transformers on one example at a time."""
    examples = _random_examples([(3, 40), (50, 9), (20, 20), (1, 60)])
    figures = {}
    for name in ARCHITECTURES:
        model = load_model(bench.folder / name).to(DEVICE)
        expected = torch.zeros((), device=DEVICE)
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = TargetLoss(twin := copy.deepcopy(model))(*collate(examples, DEVICE))[0]
            for example in examples:
                ids = torch.tensor([example.context + example.target], device=DEVICE)
                labels = torch.tensor([(MASKED,) * len(example.context) + example.target], device=DEVICE)
                expected = expected + model(ids, labels=labels).loss * len(example.target)
        gradients = [
            torch.nn.utils.parameters_to_vector(torch.autograd.grad(value, list(owner.parameters())))
            for value, owner in ((loss, twin), (expected, model))
        ]
        figures[name] = {
            "loss_error": abs(loss.item() / expected.item() - 1),
            "gradient_error": float((gradients[0] - gradients[1]).norm() / gradients[1].norm()),
        }
    is_right = all(row["loss_error"] < 0.005 and row["gradient_error"] < 0.1 for row in figures.values())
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
            ids = torch.tensor([episode.ids], device=DEVICE)
            labels = ids.clone()
            labels[:, : -len(episode.logprobs)] = MASKED
            (episode.advantage * len(episode.logprobs) * model(ids, labels=labels).loss).backward()
        expected = torch.nn.utils.parameters_to_vector(parameter.grad for parameter in model.parameters())
        model.zero_grad()

        figures[name] = {"reads_trees": why_trees_cannot_be_read(model, 512) is None}
        engine = DDPEngine(start_accelerator(), PolicyLoss(model, 1), codexlab.OptimConfig(), uses_bf16=True)
        _, gap = engine.accumulate(as_trees(episodes, DEVICE), 1, is_last=True).tolist()
        found = torch.nn.utils.parameters_to_vector(parameter.grad for parameter in model.parameters())
        figures[name] |= {
            "logprob_gap": gap / sum(len(episode.logprobs) for episode in episodes),
            "gradient_error": float((found - expected).norm() / expected.norm()),
            "grad_norm": float(engine.step(learning_rate=1e-5)),
        }
    is_right = all(
        row["reads_trees"] and row["logprob_gap"] < 0.1 and row["gradient_error"] < 0.2 for row in figures.values()
    )
    return _verdict(is_right, figures)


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
        rows = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        curves.append([row["loss"] for row in rows if "loss" in row])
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


def _training(bench: Bench, name: str) -> tuple[codexlab.TrainConfig, Row]:
    """The first steps of a long run, with the default settings."""
    sizes = bench.size({"tokens": 10**9, "batch_size": 32}, {"tokens": 10**4, "context_length": 32, "batch_size": 8})
    config = codexlab.TrainConfig(model=bench.model, data=bench.tokens, precision="bf16", **sizes)
    figures: Row = bench_training.measure(name, config, bench.size(10, 2), bench.folder / name)
    card = torch.cuda.get_device_name() if DEVICE.type == "cuda" else ""
    stated = next((tflops for known, tflops in PEAK_TFLOPS.items() if known in card), None)
    measured = measure_matmul_flops(DEVICE, torch.bfloat16) / 1e12
    peaks = {"data_sheet_tflops": stated, "matmul_tflops": measured}
    return config, figures | peaks | {"share_of_peak": figures["gflops"] / 1e3 / (stated or measured)}


def training(bench: Bench) -> Row:
    config, figures = _training(bench, "codexlab")
    estimates = codexlab.train_model(config, dry_run=True).counts["estimated_gib_a_device"]
    return figures | {"estimated_gib": estimates["one device or DDP"]}


def training_trainer(bench: Bench) -> Row:
    """Its first loss also checks ours, which may come from compiled blocks."""
    figures = _training(bench, "Trainer")[1]
    path = bench.folder / "training.json"
    ours = json.loads(path.read_text()).get("first_loss") if path.exists() else None
    return _verdict(ours is None or abs(ours - figures["first_loss"]) < 0.02, figures)
