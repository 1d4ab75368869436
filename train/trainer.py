"""The training loop.

A `Trainer` is handed three parts, and does not know how any of them works:

    batches   gives each step's micro-batches                  data/loader.py
    loss      turns a micro-batch into a sum over its targets  losses.py
    engine    holds the weights and the optimiser              engines/

The objective chooses the first two (objectives.py), and the launcher chooses the third. build.py puts them together.
"""

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from codexlab.distributed.accelerator import all_gather, all_reduce_sum
from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress, say, warn
from codexlab.models.kernels.training import Kernels
from codexlab.outputs.fingerprints import unit_hash
from codexlab.train.checkpoints import Checkpoints, TrainState
from codexlab.train.data.loader import BatchSource, Microbatch, StepBatch
from codexlab.train.engines.engine import Engine
from codexlab.train.losses import Loss
from codexlab.train.out_of_memory import free_cached_memory, is_out_of_memory, out_of_memory_error
from codexlab.train.plan import Plan
from codexlab.train.preview import Preview
from codexlab.train.schedule import learning_rate_at
from codexlab.train.validation import Validation

Log = Callable[[Row], None]


@dataclasses.dataclass(kw_only=True)
class Trainer:
    """Trains one model. Every process of a launch has a trainer, and they all make the same calls in the same order."""

    accelerator: Any
    plan: Plan

    batches: BatchSource
    loss: Loss
    engine: Engine

    state: TrainState  # how far the run has got
    checkpoints: Checkpoints
    validation: Validation
    preview: Preview

    kernels: Kernels
    may_checkpoint_activations: bool  # unless the user has turned that off
    uses_tf32: bool
    peak_flops: float  # a second, of all devices together

    def train(self, log: Log) -> None:
        """Take steps until the plan's last one, or until validation stops improving or the batches run out."""
        try:
            self._take_steps(log)
        except BaseException:
            if self.accelerator.num_processes == 1:  # otherwise the others may never join in
                self.checkpoints.finish_saving(waits=True)
            raise
        self.checkpoints.finish_saving(waits=True)

    def _take_steps(self, log: Log) -> None:
        state = self.state
        total_steps = self.plan.order.steps
        checkpoint_seconds = 60 * self.plan.config.checkpoint_minutes

        if state.step:
            say(f"  resuming after step {state.step}")
        else:
            self._validate(log)  # the starting model is the one to beat

        last_saved = time.monotonic()
        with _catch_sigterm() as sigterm, Progress("training", total_steps, "steps", state.step) as progress:
            while not self._has_ended():
                metrics = self.step()
                log(metrics)
                self._validate(log)
                progress.advance(note=_progress_note(metrics, state.validations))

                # Clocks and signals differ between the processes, but all must save at the same step.
                is_time_to_save = time.monotonic() - last_saved >= checkpoint_seconds
                is_time_to_save, must_stop = self._on_any_process(is_time_to_save, sigterm.is_set())
                if is_time_to_save or must_stop or state.step == self.checkpoints.last_stable_step:
                    state.batches = self.batches.state()
                    self.checkpoints.save(self.engine, state)
                    last_saved = time.monotonic()
                self.checkpoints.finish_saving(waits=must_stop)
                if must_stop:
                    raise CodexlabError(f"Terminated, and saved after step {state.step}. The same command resumes.")

    def step(self) -> Row:
        """Update the weights once, and return the step's metrics."""
        config = self.plan.config
        step = self.state.step + 1
        start_time = time.perf_counter()

        # Dropout depends only on the step and the process, so a resumed run draws what an unbroken run would.
        torch.manual_seed(int(unit_hash(config.seed, step, self.accelerator.process_index) * 2**52))

        batch = self.batches.load(step, self.engine)
        metrics: Row = {}
        if batch.target_tokens:
            metrics = self._update(step, batch, start_time)
        else:  # even a gradient of zero would move the weights, through Adam's momentum and the weight decay
            self.state.skipped_steps += 1

        self.state.step = step
        self.state.tokens += batch.target_tokens
        return {"step": step, "tokens": self.state.tokens, **metrics, **batch.metrics}

    def _has_ended(self) -> bool:
        if self.state.step >= self.plan.order.steps:
            return True
        return self.validation.has_plateaued(self.state.validations) or self.batches.has_run_out()

    def _update(self, step: int, batch: StepBatch, start_time: float) -> Row:
        """Take the optimiser's step on this batch, and return its metrics."""
        total_steps = self.plan.order.steps
        loaded_time = time.perf_counter()
        loss_sums = self._forward_backward_within_memory(batch)
        learning_rate = learning_rate_at(step, total_steps, self.plan.learning_rate, self.plan.config.optim)
        device_grad_norm = self.engine.step(learning_rate)

        # A GPU is still working through its queue, so the host has time to get the next batch ready.
        if step < total_steps:
            self.batches.prefetch(step + 1)

        # This is the only place where a step waits for the device.
        *own_losses, grad_norm = torch.cat([loss_sums, device_grad_norm[None]]).tolist()
        *losses, flops = all_reduce_sum(self.accelerator, *own_losses, batch.flops)
        require(
            math.isfinite(losses[0]) and math.isfinite(grad_norm),
            f"The loss or its gradient is not finite at step {step}. Any checkpoint is intact. "
            "Lower --optim.learning_rate, or use --precision fp32.",
        )

        end_time = time.perf_counter()
        seconds = end_time - start_time
        return {
            **self.loss.metrics(losses, batch.target_tokens),
            "learning_rate": learning_rate,
            "grad_norm": grad_norm,
            "tokens_per_second": batch.target_tokens / seconds,
            "flops_utilisation": flops / seconds / self.peak_flops,
            "training_seconds": end_time - loaded_time,
        }

    def _forward_backward_within_memory(self, batch: StepBatch) -> torch.Tensor:
        """On running out of memory, start the step again with less. Under DDP, the other processes need not know."""
        while True:
            try:
                return self._forward_backward(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # Only here, once the error is gone, are the failed pass's tensors freed.
            self._save_memory()
            batch = dataclasses.replace(batch, microbatches=[Microbatch(tensors, False) for tensors in batch.regroup()])

    def _save_memory(self) -> None:
        """Halve the micro-batch, or else turn gradient checkpointing on. Neither changes the result."""
        size = self.batches.micro_batch_size
        may_checkpoint = not self.kernels.checkpoints_activations and self.may_checkpoint_activations
        if size == 1 and not may_checkpoint:
            raise out_of_memory_error(self.kernels.checkpoints_activations)
        flag = f"--micro_batch_size {size // 2}" if size > 1 else "--gradient_checkpointing"
        require(
            self.engine.discard_gradients(),
            f"A device ran out of memory while the processes were exchanging tensors. Add {flag} to the same command. "
            "If the launcher sets a micro-batch size or accumulation steps, remove those and add "
            f"--batch_size {self.plan.order.batch_size}. The run resumes from any checkpoint, with the same result.",
        )

        if size > 1:
            self.batches.micro_batch_size = size // 2
        else:
            self.kernels.checkpoint_activations()
            self.loss.train()  # only layers that are told of training keep no activations
        free_cached_memory()
        warn(f"the device ran out of memory, so the run goes on with {flag}.")

    def _forward_backward(self, batch: StepBatch) -> torch.Tensor:
        """Accumulate the gradient of the mean loss, and return the loss's terms, summed over this process's targets."""
        # The mean is over the target tokens of the whole step. The engine averages gradients over the processes, so
        # multiplying by their number turns that average back into a sum.
        scale = self.accelerator.num_processes / batch.target_tokens
        loss_sums = torch.zeros(self.loss.num_terms, device=self.accelerator.device)

        must_compile = bool(self.plan.config.compile)
        has_one_length = self.batches.has_one_length
        with self.kernels.training_step(tf32=self.uses_tf32, has_one_length=has_one_length, must_compile=must_compile):
            for microbatch in batch.microbatches:
                is_last = microbatch is batch.microbatches[-1]
                if microbatch.is_idle:  # it only keeps this process in step with the others
                    self.engine.accumulate(microbatch.tensors, 0.0, is_last)
                else:
                    loss_sums += self.engine.accumulate(microbatch.tensors, scale, is_last)
        return loss_sums

    def _validate(self, log: Log) -> None:
        """Take any measurement that is due after this step, and save the weights if they are the best so far."""
        state = self.state
        with self.kernels.uncompiled():
            measurement = self.validation.measure(self.engine, state.step, self.batches.has_run_out())
        if measurement is None:
            return

        best_so_far = state.validation_at(state.best_step)
        state.validations.append(measurement)
        log(measurement)

        if self.validation.is_better(measurement, best_so_far):
            with self.kernels.uncompiled():
                state.written_by_best = self.preview.complete(self.engine) if state.step else self.preview.before
            self.checkpoints.save_best(self.engine, state)

    def _on_any_process(self, *conditions: bool) -> list[bool]:
        """Return, for each condition, whether it holds on at least one process."""
        return [any(by_process) for by_process in all_gather(self.accelerator, *conditions)]


def _progress_note(metrics: Row, validations: list[Row]) -> str:
    latest: Row = {}  # the last value of each measure; not all are measured equally often
    for measurement in validations:
        latest |= measurement

    if "reward" in metrics:  # a policy's loss says nothing of its progress
        parts = [f"reward {metrics['reward']:.2f}", f"useful groups {metrics['useful_groups']:.0%}"]
    else:
        parts = [f"loss {metrics['loss']:.3f}"]
    if "heldout_loss" in latest:
        parts.append(f"held-out {latest['heldout_loss']:.3f}")
    for name, value in latest.items():
        if name.startswith("pass@"):
            parts.append(f"{name} {value:.1%}")
    if "tokens_per_second" in metrics:
        parts.append(f"{metrics['tokens_per_second']:,.0f} tokens/s")
    return ", ".join(parts)


@contextlib.contextmanager
def _catch_sigterm() -> Iterator[threading.Event]:
    """Turn SIGTERM into a flag, which the loop reads between steps."""
    sigterm = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            previous_handler = signal.signal(signal.SIGTERM, lambda *_: sigterm.set())
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield sigterm
