"""Useful tokens a second: codexlab's sampler beside its peers, and beside an earlier commit, at one precision.

    pip install --upgrade pip && pip install --group bench
    python scripts/bench_sampler.py --temperature 0.8 --commit HEAD~1 --rounds 3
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
from codexlab.models.kernels.matmul import measure_matmul_flops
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


class TokenCounter:
    """Counts a peer's useful tokens for one prompt, and tells the peer when a sample has ended."""

    def __init__(self, codec: Codec, prompt: Prompt, n: int) -> None:
        self.useful = 0
        self._codec = codec
        self._healing_bytes = len(prompt.healing)
        self._texts = [b""] * n
        self._has_ended = [False] * n

    def add(self, sample: int, token: int) -> bool:
        """Count a sample's next token, and return whether the sample has ended."""
        if not self._has_ended[sample]:
            self.useful += 1
            self._texts[sample] += self._codec.token_bytes[token]
            body = self._texts[sample][self._healing_bytes :]
            self._has_ended[sample] = token == self._codec.eos or any(stop.encode() in body for stop in PAPER_STOPS)
        return self._has_ended[sample]

    def count(self, samples: Iterable[Iterable[int]]) -> int:
        for sample, tokens in enumerate(samples):
            for token in tokens:
                self.add(sample, token)
        return self.useful


def prompt_by_prompt(codec: Codec, run_prompt: Callable[[Prompt], int]) -> Run:
    return lambda texts: sum(run_prompt(encode_prompt(codec, text)) for text in texts)


@contextlib.contextmanager
def load_codexlab(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    sampler = Sampler.load(folder, config)

    def run(texts: list[str]) -> int:
        requests = [Request(text, text, PAPER_STOPS, range(config.n)) for text in texts]
        tokens = 0
        for completions in sampler.complete(requests):
            tokens += sum(completion.num_tokens for completion in completions)
        return tokens

    yield run


@contextlib.contextmanager
def load_transformers(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    model = load_model(folder, DTYPES[config.precision]).to(DEVICE)

    def run_prompt(prompt: Prompt) -> int:
        counter = TokenCounter(codec, prompt, config.n)
        ids = torch.tensor([prompt.ids], device=DEVICE)

        def has_ended(ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
            last_tokens = ids[:, -1].tolist()
            return torch.tensor([counter.add(sample, token) for sample, token in enumerate(last_tokens)], device=DEVICE)

        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            pad_token_id=codec.eos,
            do_sample=True,
            temperature=config.temperature,
            top_p=config.top_p,
            top_k=0,
            num_return_sequences=config.n,
            max_new_tokens=config.max_new_tokens,
            stopping_criteria=[has_ended],
        )
        return counter.useful

    torch.manual_seed(0)
    yield prompt_by_prompt(codec, run_prompt)


@contextlib.contextmanager
def load_ctranslate2(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    import ctranslate2

    ctranslate2.set_random_seed(0)
    with tempfile.TemporaryDirectory() as converted:
        ctranslate2.converters.TransformersConverter(folder).convert(converted, force=True)
        generator = ctranslate2.Generator(
            converted, DEVICE, compute_type=DTYPES[config.precision], intra_threads=torch.get_num_threads()
        )

    def run_prompt(prompt: Prompt) -> int:
        counter = TokenCounter(codec, prompt, config.n)
        tokens = codec.tokenizer.convert_ids_to_tokens(prompt.ids)
        generator.generate_batch(
            [tokens[-1:]] * config.n,
            static_prompt=tokens[:-1],
            include_prompt_in_result=False,
            max_length=config.max_new_tokens,
            sampling_topk=0,
            sampling_topp=config.top_p,
            sampling_temperature=config.temperature,
            callback=lambda step: counter.add(step.batch_id, step.token_id),
        )
        return counter.useful

    yield prompt_by_prompt(codec, run_prompt)


@contextlib.contextmanager
def load_llama_cpp(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    import urllib3
    from llama_server import serving

    if not shutil.which("llama-server"):
        raise ImportError("llama-server is not on the PATH")
    cache_type = "f32" if config.precision == "fp32" else "f16"
    options = f"-t {torch.get_num_threads()} -np {config.n} -kvu -c {2048 + config.n * config.max_new_tokens}"
    options += f" -ctk {cache_type} -ctv {cache_type} -fa on -cram 0 --log-disable"
    request = {
        "n_cmpl": config.n,
        "n_predict": config.max_new_tokens,
        "stop": PAPER_STOPS,
        "return_tokens": True,
        "samplers": ["temperature", "top_p"],
        "temperature": config.temperature,
        "top_p": config.top_p,
    }

    def run_prompt(prompt: Prompt) -> int:
        response = urllib3.request("POST", f"{url}/completion", json=request | {"prompt": prompt.ids}, timeout=3600)
        replies = response.json() if config.n > 1 else [response.json()]
        return TokenCounter(codec, prompt, config.n).count(reply["tokens"] for reply in replies)

    with serving(load_model(folder, DTYPES[config.precision]), codec, options) as url:
        yield prompt_by_prompt(codec, run_prompt)


@contextlib.contextmanager
def load_vllm(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Iterator[Run]:
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    import vllm

    engine = vllm.LLM(folder, dtype=DTYPES[config.precision], gpu_memory_utilization=0.6, max_num_seqs=1024, seed=0)
    settings = vllm.SamplingParams(
        n=config.n,
        max_tokens=config.max_new_tokens,
        stop=list(PAPER_STOPS),
        temperature=config.temperature,
        top_p=config.top_p,
    )

    def run(texts: list[str]) -> int:
        prompts = [encode_prompt(codec, text) for text in texts]
        inputs = [{"prompt_token_ids": list(prompt.ids)} for prompt in prompts]
        replies = engine.generate(inputs, settings, use_tqdm=False)
        tokens = 0
        for prompt, reply in zip(prompts, replies, strict=True):
            tokens += TokenCounter(codec, prompt, config.n).count(output.token_ids for output in reply.outputs)
        return tokens

    yield run


PEERS = {"ctranslate2": load_ctranslate2, "llama_cpp": load_llama_cpp, "vllm": load_vllm, "generate": load_transformers}


def measure(name: str, folder: str, config: codexlab.SamplingConfig, texts: list[str]) -> dict[str, float]:
    load = PEERS.get(name, load_codexlab)
    with load(folder, Codec(load_tokenizer(folder)), config) as run:
        if DEVICE == "cuda":
            run(texts[:1])  # kernels load on first use
        began = time.perf_counter()
        tokens = run(texts)
        seconds = time.perf_counter() - began
    return {"tokens": tokens, "seconds": seconds, "tokens_a_second": tokens / seconds}


def measure_commit(commit: str, arguments: dict[str, object]) -> dict[str, float]:
    """Measure codexlab as it was at a commit, with that commit's own copy of this script."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parent.parent)
    flags = []
    for name, value in arguments.items():
        dashes = "-" if len(name) == 1 else "--"
        flags.append(f"{dashes}{name}={value}")
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        command = [sys.executable, f"{tree}/scripts/bench_sampler.py", *flags, "--peers"]
        lines = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": tree}).splitlines()
    figures = json.loads(lines[-1])
    return {"tokens": figures["tokens"], "seconds": figures["seconds"]}


def parse_arguments() -> argparse.Namespace:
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
    parser.add_argument("--rounds", type=int, default=1, help="how many times to measure codexlab and that commit")
    return parser.parse_args()


def matmul_limit(parameters: int, precision: str) -> float:
    """Return the tokens a second that large matmuls would give, at two operations for each parameter."""
    dtype = getattr(torch, DTYPES[precision])
    side = 2048 if DEVICE == "cpu" else None
    return measure_matmul_flops(torch.device(DEVICE), dtype, side, repeats=8) / (2 * parameters)


def print_summary(totals: dict[str, collections.Counter[str]], limit: float) -> None:
    speeds = {name: total["tokens"] / total["seconds"] for name, total in totals.items()}
    for name, speed in speeds.items():
        row = {
            "sampler": name,
            "tokens": totals[name]["tokens"],
            "seconds": round(totals[name]["seconds"], 2),
            "tokens_a_second": round(speed, 2),
            "of_limit": round(speed / limit, 2),
            "speedup": round(speeds["codexlab"] / speed, 2),
        }
        print(json.dumps(row))


def main() -> None:
    args = parse_arguments()
    settings = {name: getattr(args, name) for name in ("n", "temperature", "max_new_tokens", "precision")}
    config = codexlab.SamplingConfig(**settings)
    texts = [problem.prompt for problem in load_problem_set("humaneval", args.problems).problems]
    one_round = ["codexlab", args.commit] if args.commit else ["codexlab"]

    totals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as scratch:
        folder = save_fresh(args.fresh, Path(scratch, "model"), library_texts()) if args.fresh else args.model
        parameters = load_model(folder).num_parameters()
        limit = matmul_limit(parameters, args.precision)
        print(json.dumps({"device": DEVICE, "parameters": parameters, **settings, "limit": round(limit)}), flush=True)
        for name in one_round * args.rounds + args.peers:
            try:
                if name == args.commit:
                    figures = measure_commit(name, {"model": folder, "problems": args.problems, **settings})
                else:
                    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                        figures = process.submit(measure, name, folder, config, texts).result()
            except ImportError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
                continue
            totals[name].update(figures)
            print(f"{name}: {figures['tokens']:,} tokens in {figures['seconds']:.1f} s", file=sys.stderr)
    print_summary(totals, limit)


if __name__ == "__main__":
    main()
