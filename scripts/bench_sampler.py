"""Useful tokens a second: codexlab's sampler beside its peers, and beside an earlier commit, at one precision.

    pip install --upgrade pip && pip install --group bench
    python scripts/bench_sampler.py --temperature 0.8 --commit b139464 --rounds 3
    python scripts/bench_sampler.py --fresh 300M --precision bf16    a random model; no downloads; uses a GPU

A useful token is one that a sample draws up to its stop. Every sampler starts from the same ids, draws from the same
nucleus and ends a sample at the paper's stops. Each runs in a process of its own, and loading is not timed.
The limit is the rate of large matmuls over two operations for each parameter; sharing histories can exceed it.

A peer that is not installed is left out. llama.cpp needs `llama-server` on the PATH, and a Llama model. It gets a slot
for each of a prompt's samples, and one cache for all, in which they share the prompt.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from fresh import SIZES, library_texts, save_fresh

import codexlab
from codexlab.distributed.devices import usable_gpus
from codexlab.models.kernels.matmul import matmul_rate
from codexlab.models.loading import load_model
from codexlab.problems.problem import PAPER_STOPS
from codexlab.problems.prompts import Prompt, encode_prompt
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

DEVICE = "cuda" if usable_gpus() else "cpu"
DTYPES = {"fp32": "float32", "bf16": "bfloat16"}
Run = Callable[[list[str]], int]  # from prompts to the number of useful tokens


class Watch:
    """Counts a peer's useful tokens, and tells it when a sample has ended."""

    def __init__(self, codec: Codec, prompt: Prompt, n: int) -> None:
        self.codec, self.start = codec, len(prompt.healing)
        self.texts, self.ended, self.useful = [b""] * n, [False] * n, 0

    def add(self, row: int, token: int) -> bool:
        if not self.ended[row]:
            self.useful += 1
            self.texts[row] += self.codec.token_bytes[token]
            body = self.texts[row][self.start :]
            self.ended[row] = token == self.codec.eos or any(stop.encode() in body for stop in PAPER_STOPS)
        return self.ended[row]

    def count(self, samples: Iterable[Iterable[int]]) -> int:
        for row, tokens in enumerate(samples):
            for token in tokens:
                self.add(row, token)
        return self.useful


def ours(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    sampler = Sampler.load(folder, config)

    def run(texts: list[str]) -> int:
        requests = [Request(text, text, PAPER_STOPS, range(config.n)) for text in texts]
        return sum(each.num_tokens for completions in sampler.complete(requests) for each in completions)

    yield run


def generate(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    model = load_model(folder, DTYPES[config.precision]).to(DEVICE)

    def one(prompt: Prompt) -> int:
        watch, ids = Watch(codec, prompt, config.n), torch.tensor([prompt.ids], device=DEVICE)

        def has_ended(ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
            return torch.tensor([watch.add(*pair) for pair in enumerate(ids[:, -1].tolist())], device=DEVICE)

        nucleus = {"do_sample": True, "temperature": config.temperature, "top_p": config.top_p, "top_k": 0}
        sizes = {"num_return_sequences": config.n, "max_new_tokens": config.max_new_tokens}
        padding = {"attention_mask": torch.ones_like(ids), "pad_token_id": codec.eos}
        model.generate(ids, stopping_criteria=[has_ended], **nucleus, **sizes, **padding)
        return watch.useful

    torch.manual_seed(0)
    yield lambda texts: sum(one(encode_prompt(codec, text)) for text in texts)


def ctranslate2(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    import ctranslate2

    ctranslate2.set_random_seed(0)
    with tempfile.TemporaryDirectory() as converted:
        ctranslate2.converters.TransformersConverter(folder).convert(converted, force=True)
        threads, dtype = torch.get_num_threads(), DTYPES[config.precision]
        generator = ctranslate2.Generator(converted, DEVICE, compute_type=dtype, intra_threads=threads)

    def one(prompt: Prompt) -> int:
        watch, tokens = Watch(codec, prompt, config.n), codec.tokenizer.convert_ids_to_tokens(prompt.ids)
        generator.generate_batch(
            [tokens[-1:]] * config.n,
            static_prompt=tokens[:-1],
            include_prompt_in_result=False,
            max_length=config.max_new_tokens,
            sampling_topk=0,
            sampling_topp=config.top_p,
            sampling_temperature=config.temperature,
            callback=lambda step: watch.add(step.batch_id, step.token_id),
        )
        return watch.useful

    yield lambda texts: sum(one(encode_prompt(codec, text)) for text in texts)


def llama_cpp(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    import urllib3
    from llama_server import serving

    if not shutil.which("llama-server"):
        raise ImportError("llama-server is not on the PATH")
    kind = "f32" if config.precision == "fp32" else "f16"
    options = f"-t {torch.get_num_threads()} -np {config.n} -kvu -c {2048 + config.n * config.max_new_tokens}"
    options += f" -ctk {kind} -ctv {kind} -fa on -cram 0 --log-disable"
    request = {"n_cmpl": config.n, "n_predict": config.max_new_tokens, "stop": PAPER_STOPS, "return_tokens": True}
    request |= {"samplers": ["temperature", "top_p"], "temperature": config.temperature, "top_p": config.top_p}

    def one(prompt: Prompt) -> int:
        reply = urllib3.request("POST", f"{url}/completion", json=request | {"prompt": prompt.ids}, timeout=3600).json()
        return Watch(codec, prompt, config.n).count(each["tokens"] for each in (reply if config.n > 1 else [reply]))

    with serving(load_model(folder, DTYPES[config.precision]), codec, options) as url:
        yield lambda texts: sum(one(encode_prompt(codec, text)) for text in texts)


def vllm(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    import vllm

    engine = vllm.LLM(folder, dtype=DTYPES[config.precision], gpu_memory_utilization=0.6, max_num_seqs=1024, seed=0)
    nucleus = {"temperature": config.temperature, "top_p": config.top_p}
    settings = vllm.SamplingParams(n=config.n, max_tokens=config.max_new_tokens, stop=list(PAPER_STOPS), **nucleus)

    def run(texts: list[str]) -> int:
        prompts = [encode_prompt(codec, text) for text in texts]
        replies = engine.generate([{"prompt_token_ids": list(each.ids)} for each in prompts], settings, use_tqdm=False)
        return sum(
            Watch(codec, prompt, config.n).count(each.token_ids for each in reply.outputs)
            for prompt, reply in zip(prompts, replies, strict=True)
        )

    yield run


PEERS = {peer.__name__: peer for peer in (ctranslate2, llama_cpp, vllm, generate)}


def measure(name: str, folder: str, config: codexlab.SamplingConfig, texts: list[str]) -> dict[str, float]:
    load = contextlib.contextmanager(PEERS.get(name, ours))
    with load(folder, Codec(load_tokenizer(folder)), config) as run:
        if DEVICE == "cuda":
            run(texts[:1])  # kernels load on first use
        began = time.perf_counter()
        tokens = run(texts)
        seconds = time.perf_counter() - began
    return {"tokens": tokens, "seconds": seconds, "tokens_a_second": tokens / seconds}


def measure_commit(commit: str, arguments: dict[str, object]) -> dict[str, float]:
    """By that commit's own copy of this script."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parent.parent)
    flags = [f"{'-' if len(name) == 1 else '--'}{name}={value}" for name, value in arguments.items()]
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        command = [sys.executable, f"{tree}/scripts/bench_sampler.py", *flags, "--peers"]
        lines = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": tree}).splitlines()
    return {key: json.loads(lines[-1])[key] for key in ("tokens", "seconds")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--fresh", choices=SIZES, help="non-embedding parameters of a random model to use instead")
    parser.add_argument("--problems", type=int, default=8, help="how many of HumanEval's, from the start")
    parser.add_argument("-n", type=int, default=100)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--max_new_tokens", type=int, default=128)
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--commit", help="also measure codexlab as it was at this commit")
    parser.add_argument("--rounds", type=int, default=1, help="measure codexlab and that commit in turn so often")
    given = parser.parse_args()
    settings = {name: getattr(given, name) for name in ("n", "temperature", "max_new_tokens", "precision")}
    config = codexlab.SamplingConfig(**settings)
    texts = [problem.prompt for problem in load_problem_set("humaneval", given.problems).problems]

    with tempfile.TemporaryDirectory() as scratch:
        folder = save_fresh(given.fresh, Path(scratch, "model"), library_texts()) if given.fresh else given.model
        parameters = load_model(folder).num_parameters()
        dtype, side = getattr(torch, DTYPES[given.precision]), 2048 if DEVICE == "cpu" else None
        limit = matmul_rate(torch.device(DEVICE), dtype, side, repeats=8) / (2 * parameters)
        print(json.dumps({"device": DEVICE, "parameters": parameters, **settings, "limit": round(limit)}), flush=True)
        totals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for name in filter(None, ["codexlab", given.commit] * given.rounds + given.peers):
            try:
                if name == given.commit:
                    figures = measure_commit(name, {"model": folder, "problems": given.problems, **settings})
                else:
                    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                        figures = process.submit(measure, name, folder, config, texts).result()
            except ImportError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
                continue
            totals[name].update(figures)
            print(f"{name}: {figures['tokens']:,} tokens in {figures['seconds']:.1f} s", file=sys.stderr)
    rates = {name: total["tokens"] / total["seconds"] for name, total in totals.items()}
    for name, rate in rates.items():
        figures = {"tokens": totals[name]["tokens"], "seconds": totals[name]["seconds"], "tokens_a_second": rate}
        figures |= {"of_limit": rate / limit, "speedup": rates["codexlab"] / rate}
        print(json.dumps({"sampler": name, **{key: round(each, 2) for key, each in figures.items()}}))


if __name__ == "__main__":
    main()
