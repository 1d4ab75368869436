"""The loop: load, step, validate, save."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from codexlab.distributed.accelerator import all_gather, all_reduce_sum
from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress, say
from codexlab.models.kernels.matmul import matmul_rate
from codexlab.models.kernels.training import speed_up
from codexlab.models.loading import resolve_precision
from codexlab.outputs.fingerprints import unit_hash
from codexlab.train.batches import IDLE, collate, deal
from codexlab.train.checkpoints import Checkpoints
from codexlab.train.engine import DDPEngine, Engine, trained_parameters
from codexlab.train.plan import Plan
from codexlab.train.schedule import learning_rate_at
from codexlab.train.validation import Validation
from codexlab.train.zero import ZeROEngine


class Trainer:
    def __init__(self, accelerator: Any, plan: Plan, folder: Path, zero: Row | None = None) -> None:
        config = plan.config
        model = plan.start.model
        self._accelerator = accelerator
        self._plan = plan
        self._config = config
        self._checkpoints = Checkpoints(accelerator, folder, config, plan.order.steps)
        self.state = self._checkpoints.latest()
        read = self._checkpoints.reader("step", self.state.step)
        uses_bf16 = resolve_precision(config.precision) == "bf16"
        dtype = torch.bfloat16 if uses_bf16 else torch.float32
        stated_flops = 1e12 * (config.device_tflops or 0)
        self._peak_flops = accelerator.num_processes * (stated_flops or matmul_rate(accelerator.device, dtype))
        self._validation = Validation(accelerator, plan)
        speed_up(
            model, accelerator.device, gradient_checkpointing=config.gradient_checkpointing, compile=config.compile
        )
        self.engine: Engine = (
            ZeROEngine(accelerator, model, config.optim, uses_bf16, zero)
            if zero
            else DDPEngine(accelerator, model, config.optim, uses_bf16)
        )
        if self.state.step:
            self.engine.resume(self.state.step, read)

    def run(self, log: Callable[[Row], None]) -> None:
        state = self.state
        steps = self._plan.order.steps
        if state.step:
            say(f"  resuming after step {state.step}")
        else:
            self._validate(log)
        saved = time.monotonic()
        with _termination_request() as terminated, Progress("training", steps, "steps", state.step) as progress:
            while state.step < steps and not self._validation.has_plateaued(state.validations):
                metrics = self.step()
                log(metrics)
                self._validate(log)
                progress.advance(note=_note(metrics, state.validations))
                has_waited = time.monotonic() - saved >= 60 * self._config.checkpoint_minutes
                is_due, must_stop = map(any, all_gather(self._accelerator, has_waited, terminated()))
                if is_due or must_stop or state.step == self._checkpoints.last_stable_step:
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
        own_draws = plan.order.batch(step)[accelerator.process_index :: accelerator.num_processes]
        examples = list(map(plan.example, own_draws))
        batches, targets = deal(accelerator, examples, self._config.micro_batch_size, plan.start.model)
        losses = torch.zeros(2, device=accelerator.device)
        for number, batch in enumerate(batches, start=1):
            # The back end averages over processes, and the mean must be over all the step's target tokens.
            scale = 0.0 if batch is IDLE else accelerator.num_processes / targets
            loss = self.engine.accumulate(collate(batch, accelerator.device), scale, number == len(batches))
            losses += 0 if batch is IDLE else loss
        learning_rate = learning_rate_at(step, plan.order.steps, plan.learning_rate, self._config.optim)
        grad_norm = self.engine.step(learning_rate)
        summed, auxiliary, flops = all_reduce_sum(accelerator, *losses.tolist(), plan.start.shape.flops(examples))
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
            "loss": (summed + auxiliary) / targets,
            **({"aux_loss": auxiliary / targets} if auxiliary else {}),
            "learning_rate": learning_rate,
            "grad_norm": grad_norm,
            "tokens_per_second": targets / seconds,
            "flops_utilisation": flops / seconds / self._peak_flops,
        }

    def kept_validation(self) -> Row:
        """The measurement of the model that the run ends with."""
        step = self.state.step if self.state.best_step is None else self.state.best_step
        return next((row for row in self.state.validations if row["step"] == step), {"step": step})

    def put_kept_weights(self) -> None:
        """Into the main process's model, whole and in fp32. Training cannot go on."""
        parameters = trained_parameters(self._plan.start.model)
        best = self.state.best_step
        read = None if best is None else self._checkpoints.reader("best", best)
        weights = ((name, read("weights", name)) for name in parameters) if read else self.engine.tensors("weights")
        gathered = {name: tensor.to("cpu") for name, tensor in weights if self._accelerator.is_main_process}
        for name, tensor in gathered.items():
            parameters[name].data = tensor

    def _validate(self, log: Callable[[Row], None]) -> None:
        state = self.state
        if row := self._validation.measure(self.engine, state.step):
            kept = [each for each in state.validations if each["step"] == state.best_step]
            state.validations.append(row)
            log(row)
            if self._validation.best([*kept, row]) is row:
                self._checkpoints.save_best(self.engine, state)


def _note(metrics: Row, validations: list[Row]) -> str:
    latest = {key: value for row in validations for key, value in row.items()}
    parts = [f"loss {metrics['loss']:.3f}"]
    parts += [f"held-out {latest['heldout_loss']:.3f}"] if "heldout_loss" in latest else []
    parts += [f"{key} {value:.1%}" for key, value in latest.items() if key.startswith("pass@")]
    return ", ".join([*parts, f"{metrics['tokens_per_second']:,.0f} tokens/s"])


@contextlib.contextmanager
def _termination_request() -> Iterator[Callable[[], bool]]:
    """Turn SIGTERM into a flag, which the loop reads between steps."""
    request = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda *_: request.set())
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield request.is_set
