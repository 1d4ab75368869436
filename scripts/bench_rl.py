"""Samples a second and peak memory: `train rl` beside TRL's GRPOTrainer, after a check that their gradients agree.

    pip install --upgrade pip && pip install --group bench
    python scripts/bench_rl.py --problems runs/problems

It has three parts, and each trainer runs in a process of its own. No model is kept.

gradient  codexlab takes a step's gradient, and TRL is handed the same samples and rewards.
speed     Both take steps on the same few problems, and train on every group, even one whose rewards are all equal. They
          have the same reward, temperature, token limit, stops, precision and fused AdamW, with no gradient
          checkpointing and no reference model. Loading is not timed.
skipping  codexlab alone, on all the problems: useful groups a second, with and without replacing the others.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import codexlab
from codexlab.distributed.accelerator import start_accelerator
from codexlab.distributed.devices import usable_gpus
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row
from codexlab.io.progress import silenced
from codexlab.train.build import build_trainer
from codexlab.train.data.sources import open_sources
from codexlab.train.launch import Launch
from codexlab.train.plan import make_plan
from codexlab.train.rl import batches
from codexlab.train.rl.groups import Group
from codexlab.train.trainer import Trainer

PARTS = ("gradient", "speed", "skipping")
PHASES = ("sampling_seconds", "verifying_seconds", "training_seconds")


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(quietly, function, *arguments).result()


def quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    with contextlib.redirect_stdout(sys.stderr), silenced():
        return function(*arguments)


def peak_gib() -> float:
    if usable_gpus():
        return torch.cuda.max_memory_allocated() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def our_trainer(config: codexlab.TrainConfig, folder: Path) -> tuple[Trainer, list[Group]]:
    """Return a trainer, and a list that grows by each group that it draws."""
    drawn: list[Group] = []
    draw_groups = batches.draw_groups

    def watched(*arguments: Any) -> Any:
        wave = draw_groups(*arguments)
        drawn.extend(wave.groups)
        return wave

    mock.patch.object(batches, "draw_groups", watched).start()
    plan = make_plan(config, open_sources(config))
    return build_trainer(start_accelerator(), plan, folder, Launch(plan.config)), drawn


def trl_trainer(config: codexlab.TrainConfig, folder: Path, steps: int, rows: Any, **more: Any) -> Any:
    import trl

    assert config.rl and config.batch_size
    settings = trl.GRPOConfig(
        output_dir=str(folder / "trl"),
        max_steps=steps,
        num_generations=config.rl.n,
        per_device_train_batch_size=config.micro_batch_size,
        gradient_accumulation_steps=config.batch_size * config.rl.n // config.micro_batch_size,
        max_completion_length=config.rl.max_new_tokens,
        temperature=config.rl.temperature,
        learning_rate=config.optim.learning_rate,
        max_grad_norm=1e9,
        optim="adamw_torch_fused",
        model_init_kwargs={"dtype": "float32"},
        bf16=config.precision == "bf16",
        gradient_checkpointing=False,
        disable_dropout=True,
        shuffle_dataset=False,
        use_cpu=not usable_gpus(),
        save_strategy="no",
        logging_steps=1,
        disable_tqdm=True,
    )
    return trl.GRPOTrainer(config.model, args=settings, train_dataset=rows, **more)


def gradient_of(model: Any) -> torch.Tensor:
    return torch.cat([parameter.grad.flatten().cpu() for parameter in model.parameters()])


def our_gradient(config: codexlab.TrainConfig, folder: Path) -> list[Group]:
    trainer, drawn = our_trainer(config, folder)
    steps = (trainer.batches.load(step, trainer.engine) for step in itertools.count(1))
    trainer._forward_backward(next(batch for batch in steps if batch.target_tokens))
    torch.save(gradient_of(trainer.plan.start.model), folder / "gradient.pt")
    return [group for group in drawn if group.is_useful][: config.batch_size]


def compare_with_trl_gradient(config: codexlab.TrainConfig, folder: Path, groups: list[Group]) -> Row:
    import datasets
    import transformers

    # The tokens that token healing forced are a part of the prompt for TRL.
    rollouts: dict[str, Any] = {"prompt_ids": [], "completion_ids": [], "logprobs": None}
    rewards: list[float] = []
    for group in groups:
        rewards += group.rewards
        for sample in group.samples:
            rollouts["prompt_ids"].append([*sample.prompt_ids, *sample.tokens[: sample.forced]])
            rollouts["completion_ids"].append([*sample.tokens[sample.forced :]])

    gradients = []

    class KeepGradient(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *arguments: Any, model: Any, **keywords: Any) -> None:
            gradients.append(gradient_of(model))

    rows = datasets.Dataset.from_dict({"prompt": [str(group.problem) for group in groups]})
    given = {"rollout_func": lambda *_: rollouts, "reward_funcs": lambda **_: rewards, "callbacks": [KeepGradient()]}
    trl_trainer(dataclasses.replace(config, batch_size=len(groups)), folder, 1, rows, **given).train()

    ours, theirs = torch.load(folder / "gradient.pt").double(), gradients[0].double()
    return {
        "samples": len(rewards),
        "trl_norm": float(theirs.norm()),
        "relative_difference": float((ours - theirs).norm() / theirs.norm()),
    }


def our_speed(config: codexlab.TrainConfig, folder: Path, steps: int, trains_every_group: bool) -> Row:
    trainer, drawn = our_trainer(config, folder)
    every_group = mock.patch.object(Group, "is_useful", True)
    with every_group if trains_every_group else contextlib.nullcontext():
        start_time = time.perf_counter()
        rows = [trainer.step() for _ in range(steps)]
        seconds = time.perf_counter() - start_time

    samples = sum(row["samples"] for row in rows)
    useful = sum(group.is_useful for group in drawn)
    return {
        "samples_a_second": samples / seconds,
        "useful_groups_a_minute": 60 * min(useful, sum(row["trained_groups"] for row in rows)) / seconds,
        "useful_share": useful / len(drawn),
        "sample_tokens": sum(row["samples"] * row["sample_tokens"] for row in rows) / samples,
        "reward": sum(row["samples"] * row["reward"] for row in rows) / samples,
        **{phase: sum(row.get(phase, 0) for row in rows) / steps for phase in PHASES},
        "peak_gib": peak_gib(),
    }


def trl_speed(config: codexlab.TrainConfig, folder: Path, steps: int) -> Row:
    """The loop of docs/training-loops.md."""
    import datasets

    assert config.rl and config.batch_size
    export = codexlab.ExportConfig(to="rl", tokenizer=config.model, test_splits=True)
    exported = codexlab.export_problems(config.data_names[0], folder / "exported", export).out
    rows = datasets.load_dataset(str(exported), split="train", cache_dir=str(folder / "cache"))
    with codexlab.Verifier(config.data_names[0]) as verifier:
        trainer = trl_trainer(config, folder, steps, rows, reward_funcs=verifier.reward)
        verifier.add_stops(trainer)
        start_time = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - start_time

    logged = trainer.state.log_history[:steps]
    return {
        "samples_a_second": steps * config.batch_size * config.rl.n / seconds,
        "sample_tokens": sum(row["completions/mean_length"] for row in logged) / steps,
        "reward": sum(row["reward"] for row in logged) / steps,
        "peak_gib": peak_gib(),
    }


def show(part: str, name: str, figures: Row) -> None:
    rounded = {key: float(f"{value:.3g}") for key, value in figures.items()}
    print(json.dumps({"part": part, "trainer": name, **rounded}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--problems", default="humaneval")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--batch_size", type=int, default=8, help="problems in a step")
    parser.add_argument("--micro_batch_size", type=int, default=4)
    parser.add_argument("-n", type=int, default=16)
    parser.add_argument("--max_new_tokens", type=int, default=128)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--skipping_steps", type=int, default=6)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()

    config = codexlab.TrainConfig(
        objective="rl",
        model=options.model,
        data=options.problems,
        rl=codexlab.RLConfig(n=options.n, max_new_tokens=options.max_new_tokens, advantage="grpo"),
        batch_size=options.batch_size,
        micro_batch_size=options.micro_batch_size,
        precision=options.precision,
        epochs=100,
        optim=codexlab.OptimConfig(learning_rate=1e-6, warmup_steps=0),
        validation=codexlab.ValidationConfig(fraction=0),
        test_splits=True,  # the problems are only timed here
    )
    print(json.dumps(vars(options)), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "gradient" in options.parts:
            small_step = dataclasses.replace(config, batch_size=2)
            groups = in_own_process(our_gradient, small_step, folder)
            show("gradient", "both", in_own_process(compare_with_trl_gradient, small_step, folder, groups))

        if "speed" in options.parts:
            problems = [problem for problem in codexlab.load_problems(options.problems) if problem.split != "heldout"]
            spread = problems[:: len(problems) // options.batch_size][: options.batch_size]
            write_jsonl(folder / "few.jsonl", (problem.to_row() for problem in spread))
            few = dataclasses.replace(config, data=str(folder / "few.jsonl"))
            ours = in_own_process(our_speed, few, folder, options.steps, True)
            show("speed", "codexlab", ours)
            theirs = in_own_process(trl_speed, few, folder, options.steps)
            show("speed", "GRPOTrainer", theirs | {"speedup": ours["samples_a_second"] / theirs["samples_a_second"]})

        if "skipping" in options.parts:
            for name, trains_every_group in {"every group": True, "useful groups": False}.items():
                show(
                    "skipping",
                    name,
                    in_own_process(our_speed, config, folder, options.skipping_steps, trains_every_group),
                )


if __name__ == "__main__":
    main()
