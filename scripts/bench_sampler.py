"""Useful tokens a second: codexlab's sampler beside transformers' `generate` and CTranslate2, at one precision.

    pip install --group bench
    python scripts/bench_sampler.py --temperature 0.8
    python scripts/bench_sampler.py --fresh 300M --precision bf16    a random model; no downloads; uses a GPU

A useful token is one that a sample draws up to its stop. Every sampler starts from the same ids, draws from the same
nucleus and ends a sample at the paper's stops. Loading is not timed. The limit is the rate of large matmuls
over two operations for each parameter; sharing histories between samples can exceed it.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from fresh import SIZES, save_fresh

import codexlab
from codexlab.models.kernels.matmul import matmul_rate
from codexlab.models.loading import load_model
from codexlab.problems.problem import PAPER_STOPS
from codexlab.problems.prompts import Prompt, encode_prompt
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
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


def ours(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Run:
    sampler = Sampler.load(folder, config)

    def run(texts: list[str]) -> int:
        requests = [Request(text, text, PAPER_STOPS, range(config.n)) for text in texts]
        return sum(each.num_tokens for completions in sampler.complete(requests) for each in completions)

    return run


def generate(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Run:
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
    return lambda texts: sum(one(encode_prompt(codec, text)) for text in texts)


def ctranslate2(folder: str, codec: Codec, config: codexlab.SamplingConfig) -> Run:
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

    return lambda texts: sum(one(encode_prompt(codec, text)) for text in texts)


def main() -> None:
    peers = {peer.__name__: peer for peer in (ctranslate2, generate)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--fresh", choices=SIZES, help="non-embedding parameters of a random model to use instead")
    parser.add_argument("--problems", type=int, default=8, help="how many of HumanEval's, from the start")
    parser.add_argument("-n", type=int, default=100)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--max_new_tokens", type=int, default=128)
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument("--peers", nargs="*", choices=peers, default=list(peers))
    given = parser.parse_args()
    settings = {name: getattr(given, name) for name in ("n", "temperature", "max_new_tokens", "precision")}
    config = codexlab.SamplingConfig(**settings)
    texts = [problem.prompt for problem in load_problem_set("humaneval", given.problems).problems]

    with tempfile.TemporaryDirectory() as scratch:
        folder = save_fresh(given.fresh, Path(scratch)) if given.fresh else given.model
        codec, parameters = Codec(load_tokenizer(folder)), load_model(folder).num_parameters()
        dtype, side = getattr(torch, DTYPES[given.precision]), 2048 if DEVICE == "cpu" else None
        limit = matmul_rate(torch.device(DEVICE), dtype, side, repeats=8) / (2 * parameters)
        print(json.dumps({"device": DEVICE, "parameters": parameters, **settings, "limit": round(limit)}), flush=True)
        rates: list[float] = []
        for name, load in {"codexlab": ours, **{name: peers[name] for name in given.peers}}.items():
            try:
                run = load(folder, codec, config)
            except ImportError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
                continue
            if DEVICE == "cuda":
                run(texts[:1])  # kernels load on first use
            began = time.perf_counter()
            tokens = run(texts)
            seconds = time.perf_counter() - began
            rates.append(tokens / seconds)
            figures = {"tokens_a_second": rates[-1], "of_limit": rates[-1] / limit, "speedup": rates[0] / rates[-1]}
            figures = {"tokens": tokens, "seconds": seconds, **figures}
            print(json.dumps({"sampler": name, **{key: round(each, 2) for key, each in figures.items()}}), flush=True)
            del run


if __name__ == "__main__":
    main()
