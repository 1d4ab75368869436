"""The loop: load, step, validate, save."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from codexlab.distributed.accelerator import all_gather, all_reduce_sum, is_launched_with
from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress, say
from codexlab.models.kernels.matmul import matmul_rate
from codexlab.models.kernels.training import speed_up
from codexlab.models.loading import context_limit, resolve_precision
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.prompts import Example
from codexlab.train.batches import IDLE, collate, micro_batches
from codexlab.train.checkpoints import Checkpoints
from codexlab.train.engine import DDPEngine, Engine
from codexlab.train.objectives import OBJECTIVES
from codexlab.train.plan import Plan
from codexlab.train.schedule import learning_rate_at
from codexlab.train.zero import ZeROEngine


class Trainer:
    def __init__(self, accelerator: Any, plan: Plan, folder: Path) -> None:
        self._accelerator = accelerator
        self._plan = plan
        self._config = plan.config
        self._keeps_best = OBJECTIVES[plan.config.objective].is_supervised
        self._checkpoints = Checkpoints(accelerator, folder, plan.config.keep_checkpoints)
        self.state = self._checkpoints.latest()
        uses_bf16 = resolve_precision(plan.config.precision) == "bf16"
        dtype = torch.bfloat16 if uses_bf16 else torch.float32
        stated_flops = 1e12 * (plan.config.device_tflops or 0)
        self._peak_flops = accelerator.num_processes * (stated_flops or matmul_rate(accelerator.device, dtype))
        read = self._checkpoints.reader("step", self.state.step)
        if self.state.step:
            for name, parameter in plan.model.named_parameters():
                parameter.data.copy_(read("weights", name))
        speed_up(
            plan.model,
            accelerator.device,
            gradient_checkpointing=plan.config.gradient_checkpointing,
            compile=plan.config.compile,
        )
        back_end = ZeROEngine if is_launched_with("DEEPSPEED") else DDPEngine
        self.engine: Engine = back_end(accelerator, plan.model, plan.config.optim, uses_bf16)
        if self.state.step:
            self.engine.resume(self.state.step, read)

    def run(self, log: Callable[[Row], None]) -> None:
        config = self._config
        state = self.state
        steps = self._plan.order.steps
        validate_every = config.validation.every_steps or math.ceil(steps / 10)
        if state.step:
            say(f"  resuming after step {state.step}")
        else:
            self._validate(log)
        saved = time.monotonic()
        with _termination_request() as terminated, Progress("training", steps, "steps", state.step) as progress:
            while state.step < steps and not self._has_plateaued():
                metrics = self.step()
                log(metrics)
                if state.step % validate_every == 0 or state.step == steps:
                    self._validate(log)
                progress.advance(note=f"loss {metrics['loss']:.3f}")
                has_waited = time.monotonic() - saved >= 60 * config.checkpoint_minutes
                is_due, must_stop = map(any, all_gather(self._accelerator, has_waited, terminated()))
                if is_due or must_stop:
                    self._checkpoints.save(self.engine, state)
                    saved = time.monotonic()
                if must_stop:
                    raise CodexlabError(f"Terminated, and saved after step {state.step}. The same command resumes.")

    def step(self) -> Row:
        accelerator = self._accelerator
        state = self.state
        plan = self._plan
        began = time.perf_counter()
        step = state.step + 1
        dropout_seed = int(unit_hash(self._config.seed, step, accelerator.process_index) * 2**52)
        torch.manual_seed(dropout_seed)
        examples = [plan.data.train.example(index) for index in self._own(plan.order.batch(step))]
        batches, targets = self._micro_batches(examples)
        total = torch.zeros((), device=accelerator.device)
        for number, batch in enumerate(batches, start=1):
            # The back end averages over processes, and the mean must be over all the step's target tokens.
            scale = 0.0 if batch is IDLE else accelerator.num_processes / targets
            loss = self.engine.accumulate(collate(batch, accelerator.device), scale, number == len(batches))
            total += 0 if batch is IDLE else loss
        learning_rate = learning_rate_at(step, plan.order.steps, plan.learning_rate, self._config.optim)
        grad_norm = self.engine.step(learning_rate)
        summed, flops = all_reduce_sum(accelerator, float(total), plan.shape.flops(examples))
        require(
            math.isfinite(summed) and math.isfinite(grad_norm),
            f"The loss or its gradient is not finite at step {step}. Any checkpoint is intact. "
            "Lower --optim.learning_rate, or use --precision fp32.",
        )
        state.step = step
        state.tokens = state.tokens + targets
        seconds = time.perf_counter() - began
        return {
            "step": step,
            "tokens": state.tokens,
            "loss": summed / targets,
            "learning_rate": learning_rate,
            "grad_norm": grad_norm,
            "tokens_per_second": targets / seconds,
            "flops_utilisation": flops / seconds / self._peak_flops,
        }

    def kept_validation(self) -> Row | None:
        """The held-out measurement of the model that the run ends with."""
        trained = self.state.validations[1:]
        if not trained:
            return None
        return min(trained, key=lambda row: row["heldout_loss"]) if self._keeps_best else trained[-1]

    def final_model(self) -> Any:
        """On the main process, the model with the weights to keep, whole and in fp32. Training cannot go on."""
        parameters = dict(self._plan.model.named_parameters())
        best = self.state.best_step
        read = self._checkpoints.reader("best", best) if best else None
        weights = ((name, read("weights", name)) for name in parameters) if read else self.engine.tensors("weights")
        gathered = {name: tensor.to("cpu") for name, tensor in weights if self._accelerator.is_main_process}
        for name, tensor in gathered.items():
            parameters[name].data = tensor
        return self._plan.model

    def _validate(self, log: Callable[[Row], None]) -> None:
        split = self._plan.data.heldout
        state = self.state
        device = self._accelerator.device
        if not split.size:
            return
        indices = split.spread(self._config.validation.max_sequences)
        examples = [split.example(index) for index in self._own(indices)]
        batches, targets = self._micro_batches(examples)
        own_loss = sum(float(self.engine.measure(collate(batch, device))) * (batch is not IDLE) for batch in batches)
        own_bytes = sum(len(self._plan.codec.decode_bytes(example.target)) for example in examples)
        loss, size = all_reduce_sum(self._accelerator, own_loss, own_bytes)
        require(math.isfinite(loss), f"The held-out loss is not finite at step {state.step}. Any checkpoint is intact.")
        row = {"step": state.step, "heldout_loss": loss / targets, "bits_per_byte": loss / math.log(2) / max(size, 1)}
        state.validations.append(row)
        log(row)
        if self._keeps_best and self.kept_validation() is row:
            self._checkpoints.save_best(self.engine, state)

    def _has_plateaued(self) -> bool:
        best = self.kept_validation()
        since_best = sum(row["step"] > best["step"] for row in self.state.validations) if best else 0
        return since_best >= self._config.validation.patience

    def _own(self, indices: Sequence[int]) -> Sequence[int]:
        return indices[self._accelerator.process_index :: self._accelerator.num_processes]

    def _micro_batches(self, examples: list[Example]) -> tuple[list[Sequence[Example]], int]:
        """As many on this process as on every other, and the target tokens of all processes."""
        widest = context_limit(self._plan.model) or 2**31
        batches = micro_batches(examples, self._config.micro_batch_size, widest, self._accelerator.device)
        counts, targets = all_gather(self._accelerator, len(batches), sum(len(each.target) for each in examples))
        return batches + [IDLE] * (int(counts.max()) - len(batches)), int(targets.sum())


@contextlib.contextmanager
def _termination_request() -> Iterator[Callable[[], bool]]:
    """Turn SIGTERM into a flag, which the loop reads between steps."""
    request = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda *_: request.set())
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield request.is_set
