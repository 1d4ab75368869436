"""Count the bytes that a GPU would move in one step of the sampler, and time the host's part. It needs no GPU.

    python scripts/count_decode_step.py

The model has Qwen2.5-Coder-1.5B's shape, in bf16, with no weights. Every operation counts all that it reads and writes,
as if nothing stayed in the GPU's cache. The Triton kernel's bytes are worked out from its arguments. How much a draw
reads depends on the logits, so those are a small real model's on HumanEval's solutions, padded to the vocabulary.
"""

import argparse
import collections
import contextlib
import json
import math
import random
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import codexlab
from codexlab.models.kernels import c_compiler, triton_attention
from codexlab.models.kernels.attention import DecodeAttention
from codexlab.models.kernels.patches import fuse_for_sampling, use_fp32_logits
from codexlab.models.loading import load_model
from codexlab.sampling.decoder import Branch
from codexlab.sampling.drawing import Drawer
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.request import Request
from codexlab.sampling.scheduler import Scheduler, SchedulerLimits
from codexlab.sampling.shared_prefix import SharedPrefixDecoder
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

SHAPE = transformers.Qwen2Config(
    vocab_size=151_936,
    hidden_size=1536,
    intermediate_size=8960,
    num_hidden_layers=28,
    num_attention_heads=12,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)
SAMPLES_PER_PROMPT = 100
DRAWN_ROWS = 500  # the draw runs on real numbers, so it is counted on so many rows and scaled up
MOVE_NOTHING = {"empty", "empty_like", "new_empty", "_unsafe_view", "lift_fresh"}
WRITE_ONLY = {"new_zeros", "new_full", "zeros_like"}
GATHERS = {"index", "index_select", "gather", "embedding"}  # these read as much of their source as they write
SCATTERS = {"index_copy_", "index_put_"}  # these write as much as they are given
MATMULS = {"mm", "addmm", "bmm", "linear"}


def size(values: Any) -> int:
    """Return the bytes of the tensors among these values. A broadcast dimension is read once."""
    total = 0
    for tensor in tree_leaves(values):
        if isinstance(tensor, Tensor):
            lengths = [length for length, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
            total += math.prod(lengths) * tensor.element_size()
    return total


class Traffic(TorchDispatchMode):
    """Adds up bytes by the part of the step."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes: collections.Counter[str] = collections.Counter()
        self.part: str | None = None

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **options or {})
        name = function.overloadpacket.__name__
        if function.is_view or name in MOVE_NOTHING:
            moved = 0
        elif name in WRITE_ONLY:
            moved = size(result)
        elif name in GATHERS:
            moved = size(arguments[1:]) + 2 * size(result)
        elif name in SCATTERS:
            moved = 2 * size(arguments[1:])
        else:
            moved = size(arguments) + size(result)
        self.bytes[self.part or ("matmuls" if name in MATMULS else "between the matmuls")] += moved
        return result

    def counting_as(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any) -> Any:
            with mock.patch.object(self, "part", part):
                return function(*arguments)

        return counted


@contextlib.contextmanager
def gpu_kernels(traffic: Traffic, options: argparse.Namespace) -> Iterator[None]:
    """Stand in for the kernels that only a GPU has."""

    def launch(*arguments: Any, GROUP: int, FEATURES: int, QUERY_BLOCK: int, **_: Any) -> None:
        query, keys, _, outputs, logsumexps, heads, _, lanes, *_ = arguments[7:]
        if lanes == 1:
            slots_read = options.rows * options.new_tokens
        else:  # each block of a band's queries reads the prompt
            bands = options.rows // SAMPLES_PER_PROMPT * math.ceil(SAMPLES_PER_PROMPT / lanes)
            slots_read = bands * math.ceil(lanes * GROUP / QUERY_BLOCK) * options.prompt_tokens
        cache_bytes = slots_read * heads * (2 * FEATURES * keys.element_size() + 8)
        traffic.bytes["attention"] += cache_bytes + size(query) + 2 * size([outputs, logsumexps])

    def rms_norm(inputs: Tensor, *_: Any) -> Tensor:
        return inputs.clone()

    with (
        mock.patch.object(triton_attention, "paged_attention", collections.defaultdict(lambda: launch)),
        mock.patch.object(torch.nn.functional, "rms_norm", rms_norm),
        mock.patch.object(Tensor, "is_cuda", True),  # so that matmuls give fp32 with no copy of their inputs
        mock.patch.object(DecodeAttention, "__call__", traffic.counting_as("attention", DecodeAttention.__call__)),
    ):
        yield


def weightless_model() -> Any:
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(SHAPE, dtype=torch.bfloat16).eval()
    fuse_for_sampling(model)
    use_fp32_logits(model)
    return model


def count_decoding(options: argparse.Namespace, uses_triton: bool) -> collections.Counter[str]:
    cache = KVCache(10**7, options.new_tokens)
    decoder = SharedPrefixDecoder(weightless_model(), options.rows, cache, uses_triton)
    branches = []
    for _ in range(options.rows // SAMPLES_PER_PROMPT):
        prefix = decoder.prefill((1,) * options.prompt_tokens)
        branches += [Branch(prefix, (1,)) for _ in range(SAMPLES_PER_PROMPT)]
    for _ in range(options.new_tokens - 1):
        placed = cache.append_slots(branches, options.rows)
        branches = [Branch(branch.prefix, (*branch.tokens, 1), branch.state) for branch in placed]

    planned = decoder.plan(branches, options.rows)
    traffic = Traffic()
    with gpu_kernels(traffic, options), traffic:
        planned.run()
    return traffic.bytes


def real_logits(name: str, codec: Codec) -> Tensor:
    model = load_model(name)
    parts: list[Tensor] = []
    for problem in codexlab.load_problems("humaneval"):
        ids = torch.tensor([codec.encode(problem.prompt + problem.canonical_solution)])
        parts.append(model(ids).logits[0, len(codec.encode(problem.prompt)) :])
        if sum(map(len, parts)) >= DRAWN_ROWS:
            break
    logits = torch.cat(parts)[:DRAWN_ROWS]
    return torch.nn.functional.pad(logits, (0, SHAPE.vocab_size - logits.shape[1]), value=float(logits.min()))


def count_drawing(options: argparse.Namespace, codec: Codec) -> float:
    logits = real_logits(options.model, codec)
    whole_vocabulary = mock.Mock(token_bytes=range(SHAPE.vocab_size))
    drawer = Drawer(whole_vocabulary, options.temperature, options.top_p, is_policy=False)
    with mock.patch.object(c_compiler, "compiled", return_value=None), Traffic() as traffic:
        drawer.draw(logits, [[random.Random(row)] for row in range(DRAWN_ROWS)], {})
    return traffic.bytes.total() * options.rows / DRAWN_ROWS


def time_host(options: argparse.Namespace, codec: Codec) -> dict[str, float]:
    """Run the scheduler with a model that takes no time. Only while it draws does a GPU wait for the host."""
    logits = torch.zeros(options.rows, 64)
    decoder = SharedPrefixDecoder(weightless_model(), options.rows, KVCache(10**7, 2 * options.new_tokens))
    config = codexlab.SamplingConfig(max_new_tokens=2 * options.new_tokens)
    limits = SchedulerLimits(options.rows, options.rows, 10**6, 10**6, fewest_to_halve=1024)
    prompt = "<|endoftext|>" + " x" * options.prompt_tokens
    requests = [Request(str(row), prompt, ("\ndef",), range(100)) for row in range(options.rows // SAMPLES_PER_PROMPT)]
    drawing_seconds, draw = [], Drawer.draw

    def timed_draw(drawer: Drawer, logits: Tensor, generators: Any, _: Any) -> Any:
        start_time = time.process_time()
        draws = draw(drawer, logits, generators, {})
        drawing_seconds.append(time.process_time() - start_time)
        return draws

    with (
        mock.patch.object(decoder, "_last_logits", lambda *_: logits[:1]),
        mock.patch.object(decoder, "_run", lambda *_: logits),
        mock.patch.object(Drawer, "draw", timed_draw),
        # The draw's tensors are the GPU's work, but its random numbers are the host's.
        mock.patch("codexlab.sampling.drawing.draw", host_side_of_draw),
    ):
        start_time = time.process_time()
        groups = list(Scheduler(decoder, codec, set(), config, limits).run(requests, lambda _: None))
        seconds = time.process_time() - start_time
    tokens = sum(sample.num_tokens for group in groups for sample in group)
    return {"in all": 1e6 * seconds / tokens, "while the GPU waits": 1e6 * sum(drawing_seconds) / tokens}


def host_side_of_draw(logits: Tensor, rows: Any, generators: Any, *_: Any) -> Tensor:
    uniform = torch.tensor([(generator.random(), generator.random()) for generator in generators])
    return (32 + 32 * uniform[:, 0]).long().clamp(max=63)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--prompt_tokens", type=int, default=150)
    parser.add_argument("--new_tokens", type=int, default=80, help="each row's, by this step")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--top_p", type=float, default=0.95)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="it gives the logits for the draw")
    options = parser.parse_args()
    codec = Codec(load_tokenizer(options.model))

    moved: dict[str, float] = {**count_decoding(options, uses_triton=True), "drawing": count_drawing(options, codec)}
    moved["the whole step"] = sum(moved.values())
    moved["attention without Triton"] = count_decoding(options, uses_triton=False)["attention"]
    print("GB moved", json.dumps({part: round(count / 1e9, 1) for part, count in moved.items()}))
    microseconds = time_host(options, codec)
    print("host microseconds a token", json.dumps({part: round(value, 1) for part, value in microseconds.items()}))


if __name__ == "__main__":
    main()
