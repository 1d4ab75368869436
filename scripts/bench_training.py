"""Target tokens a second and peak memory: Codex beside transformers' Trainer, and the rest beside TRL's SFTTrainer.

    pip install --upgrade pip && pip install --group bench
    python scripts/bench_training.py
    python scripts/bench_training.py --fresh 300M --precision bf16 --batch_size 32 --micro_batch_size 8 --steps 20

The second uses a GPU if there is one, and downloads nothing. Both sides start from the same weights and get the same
examples in the same steps, with the same micro-batch size, dropout, precision and fused AdamW. Each runs in a process
of its own, and its first two steps are not timed. The first losses show that both compute the same thing.
With packing, TRL regroups the same examples into rows of 1,024 tokens, so its first step is another one.

Codex trains on the standard library. Codex-S and LoRA train on HumanEval, and chat on the same problems as
conversations of one to three turns. No model is kept. The matmul rate is the best of eight large matmuls by torch's
default library. A CPU has a second one, oneDNN, so the share of the faster is given too.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from fresh import SIZES, library_texts, save_fresh, save_tokens

import codexlab
from codexlab.distributed.devices import usable_gpus
from codexlab.io.files import write_jsonl
from codexlab.io.progress import silenced
from codexlab.models.kernels.matmul import measure_matmul_flops
from codexlab.problems.prompts import Example, chat_reply, chat_request
from codexlab.train.data.sources import open_sources
from codexlab.train.plan import Plan, make_plan

DEVICE = torch.device("cuda" if usable_gpus() else "cpu")
PACKING = "SFTTrainer with packing"
PEERS = {"codex": ["Trainer"], **{case: ["SFTTrainer", PACKING] for case in ("codex-s", "lora", "chat")}}
Timings = tuple[list[float], list[int], float]  # when each step ended, the target tokens by then, and the first loss


def now() -> float:
    torch.get_device_module(DEVICE.type).synchronize()
    return time.perf_counter()


def examples_of(plan: Plan, steps: range) -> list[Example]:
    return [plan.example(draw) for step in steps for draw in plan.order.batch(step)]


def completion_mask(example: Example) -> list[int]:
    """Return 1 for each token that is learnt, and 0 for each that is masked. The parts take turns."""
    mask = []
    for number, part in enumerate(example.parts()):
        mask += [number % 2] * len(part)
    return mask


def ours(plan: Plan, steps: int, folder: Path) -> Timings:
    from codexlab.distributed.accelerator import start_accelerator
    from codexlab.train.build import build_trainer
    from codexlab.train.launch import Launch

    trainer = build_trainer(start_accelerator(), plan, folder, Launch(plan.config))
    rows, ends = zip(*((trainer.step(), now()) for _ in range(steps)), strict=True)
    return list(ends), [row["tokens"] for row in rows], rows[0]["loss"]


def peer(name: str, plan: Plan, steps: int, folder: Path) -> Timings:
    import transformers

    config, model, ends, tokens, counted = plan.config, plan.start.adapter or plan.start.model, [], [], []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *arguments: object, **keywords: object) -> None:
            ends.append(now())
            tokens.append(sum(counted))

    settings = {
        "output_dir": str(folder / "peer"),
        "max_steps": steps,
        "per_device_train_batch_size": config.micro_batch_size,
        "gradient_accumulation_steps": config.batch_size // config.micro_batch_size,
        "train_sampling_strategy": "sequential",
        "learning_rate": plan.learning_rate,
        "optim": "adamw_torch_fused",
        "bf16": config.precision == "bf16",
        "gradient_checkpointing": False,
        "use_cpu": DEVICE.type == "cpu",
        "save_strategy": "no",
        "logging_steps": 1,
        "disable_tqdm": True,
    }
    examples, shared = examples_of(plan, range(1, steps + 1)), {"callbacks": [Clock()]}
    ids = [list(example.context + example.target) for example in examples]
    model.config.use_cache = False
    if config.objective == "codex":
        data = [{"input_ids": row, "labels": row} for row in ids]
        trainer = transformers.Trainer(model, transformers.TrainingArguments(**settings), None, data, **shared)
    else:
        import trl
        from datasets import Dataset

        masks = [completion_mask(example) for example in examples]
        shared |= {"train_dataset": Dataset.from_dict({"input_ids": ids, "completion_mask": masks})}
        settings |= {"completion_only_loss": True, "max_length": None}
        if name == PACKING:  # about as many tokens in a step, and no more in a micro-batch
            rows = max(1, round(sum(map(len, ids)) / steps / 1024))
            settings |= {"packing": True, "max_length": 1024, "train_sampling_strategy": "random"}
            settings |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": rows}
        trainer = trl.SFTTrainer(
            model, trl.SFTConfig(**settings), processing_class=plan.start.codec.tokenizer, **shared
        )
    training_step = trainer.training_step

    def counting_step(model: object, inputs: dict, *more: object) -> object:
        counted.append(int((inputs["labels"][:, 1:] >= 0).sum()))
        return training_step(model, inputs, *more)

    trainer.training_step = counting_step
    trainer.train()
    return ends, tokens, trainer.state.log_history[0]["loss"]


def measure(name: str, config: codexlab.TrainConfig, steps: int, folder: Path) -> dict[str, float]:
    with contextlib.redirect_stdout(sys.stderr), silenced():
        plan = make_plan(config, open_sources(config))
        run = (plan, steps + 2, folder)
        ends, tokens, first_loss = ours(*run) if name == "codexlab" else peer(name, *run)
    speed = (tokens[-1] - tokens[1]) / (ends[-1] - ends[1])
    timed = examples_of(plan, range(3, steps + 3))
    on_cpu = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "tokens_a_second": speed,
        "gflops": speed * plan.start.shape.flops(timed) / sum(example.target_tokens for example in timed) / 1e9,
        "peak_gib": (on_cpu if DEVICE.type == "cpu" else torch.cuda.max_memory_allocated()) / 2**30,
        **({} if name == PACKING else {"first_loss": first_loss}),
    }


def write_conversations(path: Path) -> str:
    turns = (
        [
            {"role": "user", "content": chat_request(problem)},
            {"role": "assistant", "content": chat_reply(problem, problem.canonical_solution)},
        ]
        for problem in codexlab.load_problems("humaneval")
    )
    chats = ([*itertools.chain(*itertools.islice(turns, size))] for size in itertools.cycle([1, 2, 1, 3]))
    write_jsonl(path, ({"messages": messages} for messages in itertools.takewhile(bool, chats)))
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--fresh", choices=SIZES, help="non-embedding parameters of a random model to use instead")
    parser.add_argument("--objectives", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--context_length", type=int, default=256, help="of Codex")
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--micro_batch_size", type=int, default=4)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()
    if options.batch_size % options.micro_batch_size:
        parser.error("the peers need a batch_size that is a multiple of micro_batch_size")
    shared = {name: getattr(options, name) for name in ("batch_size", "micro_batch_size", "precision")}
    shared |= {"epochs": 100, "optim": codexlab.OptimConfig(learning_rate=1e-5, warmup_steps=0)}
    shared["test_splits"] = True  # HumanEval is only timed here, and no model is kept

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = save_fresh(options.fresh, folder / "fresh", library_texts()) if options.fresh else options.model
        tokens = save_tokens(model, folder / "tokens", library_texts("**/[a-c]*.py"))
        data = {
            "codex": {"data": tokens, "context_length": options.context_length},
            "codex-s": {"objective": "codex-s", "data": "humaneval"},
            "lora": {"objective": "codex-s", "data": "humaneval", "lora": codexlab.LoraConfig(rank=16)},
            "chat": {"objective": "codex-s", "data": write_conversations(folder / "chats.jsonl")},
        }
        dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
        side = 2048 if DEVICE.type == "cpu" else None
        matmul, fastest = (
            measure_matmul_flops(DEVICE, dtype, side, 8, any_library) / 1e9 for any_library in (False, True)
        )
        peaks = {"matmul_gflops": round(matmul), "fastest_library_gflops": round(fastest)}
        print(json.dumps({"device": DEVICE.type, **vars(options), **peaks}), flush=True)
        for objective in options.objectives:
            config, speeds = codexlab.TrainConfig(model=model, **data[objective], **shared), []
            for name in ("codexlab", *PEERS[objective]):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    try:
                        figures = process.submit(measure, name, config, options.steps, folder).result()
                    except ImportError as error:
                        print(f"{name} is left out: {error}", file=sys.stderr)
                        continue
                speeds.append(figures["tokens_a_second"])
                figures |= {"of_matmul": figures["gflops"] / matmul, "of_fastest": figures["gflops"] / fastest}
                figures["speedup"] = speeds[0] / speeds[-1]
                rounded = {key: round(value, 3) for key, value in figures.items()}
                print(json.dumps({"objective": objective, "trainer": name, **rounded}), flush=True)


if __name__ == "__main__":
    main()
