"""The loop: load, step, validate, save."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from codexlab.distributed.accelerator import all_gather, all_reduce_sum
from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import Progress, say, warn
from codexlab.models.kernels.matmul import allowing_tf32, matmul_rate
from codexlab.models.kernels.training import Kernels, repays_compiling
from codexlab.models.loading import context_limit, resolve_precision
from codexlab.outputs.fingerprints import unit_hash
from codexlab.train.checkpoints import Checkpoints
from codexlab.train.data.batches import IDLE, Batch, StaticShapes, collate, deal
from codexlab.train.engines.engine import DDPEngine, Engine, trained_parameters
from codexlab.train.engines.zero import ZeROEngine
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.objectives import OBJECTIVES
from codexlab.train.plan import Plan
from codexlab.train.preview import choose_preview
from codexlab.train.schedule import learning_rate_at
from codexlab.train.validation import Validation


class _Work(NamedTuple):
    batches: list[tuple[Batch, bool]]  # this process's, each with whether it is idle
    targets: int  # of all processes
    flops: float


class Trainer:
    def __init__(self, accelerator: Any, plan: Plan, folder: Path, zero: Row | None = None) -> None:
        config = plan.config
        model = plan.start.model
        self._accelerator = accelerator
        self._plan = plan
        self._config = config
        self.checkpoints = Checkpoints(accelerator, folder, config, plan.order.steps)
        self.state = self.checkpoints.latest()
        read = self.checkpoints.reader("step", self.state.step)
        uses_bf16 = resolve_precision(config.precision) == "bf16"
        dtype = torch.bfloat16 if uses_bf16 else torch.float32
        self._uses_tf32 = accelerator.device.type == "cuda" and not uses_bf16
        with allowing_tf32(self._uses_tf32):
            device_flops = 1e12 * (config.device_tflops or 0) or matmul_rate(accelerator.device, dtype)
        self._peak_flops = accelerator.num_processes * device_flops
        self._sampler = LiveSampler(plan.start, accelerator.device)
        self._validation = Validation(accelerator, plan, self._sampler)
        self._preview = choose_preview(plan, shards_weights=bool(zero and zero["stage"] == 3))
        # A multimodal model's towers. An engine may shard or round them, and they must be saved as they came.
        self._frozen = {} if config.lora else _frozen_weights(model)
        self._has_one_length = not OBJECTIVES[config.objective].is_supervised
        self.kernels = Kernels(
            model, accelerator.device, gradient_checkpointing=config.gradient_checkpointing, compile=self._compiles()
        )
        rows = min(config.micro_batch_size, -(-plan.order.batch_size // accelerator.num_processes))
        limits = (config.context_length, context_limit(model) or 0)
        self._shapes = StaticShapes(rows, limits) if self.kernels.is_compiled else None
        self._prefetched: _Work | None = None
        with self.kernels.uncompiled():
            self.engine: Engine = (
                ZeROEngine(accelerator, model, config.optim, uses_bf16, zero)
                if zero
                else DDPEngine(accelerator, model, config.optim, uses_bf16)
            )
            self._written_before = self._write_preview()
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
                if is_due or must_stop or state.step == self.checkpoints.last_stable_step:
                    self.checkpoints.save(self.engine, state)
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
        work = self._prefetched or self._load(step)
        targets = work.targets
        losses = torch.zeros(2, device=accelerator.device)
        with self.kernels.learning(
            tf32=self._uses_tf32, has_one_length=self._has_one_length, must_compile=bool(self._config.compile)
        ):
            for number, (batch, is_idle) in enumerate(work.batches, start=1):
                # The back end averages over processes, and the mean must be over all the step's target tokens.
                scale = 0.0 if is_idle else accelerator.num_processes / targets
                loss = self.engine.accumulate(batch, scale, number == len(work.batches))
                losses += 0 if is_idle else loss
        learning_rate = learning_rate_at(step, plan.order.steps, plan.learning_rate, self._config.optim)
        norm = self.engine.step(learning_rate)
        self._prefetched = self._load(step + 1) if step < plan.order.steps else None  # while a GPU works off its queue
        *own_losses, grad_norm = torch.cat([losses, norm[None]]).tolist()  # the step's one wait for the device
        summed, auxiliary, flops = all_reduce_sum(accelerator, *own_losses, work.flops)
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

    def preview(self) -> Row | None:
        """A held-out example as the starting model wrote it, and as the one that the run ends with does."""
        with self.kernels.uncompiled():
            after = self._write_preview() if self.state.best_step is None else self.state.written_by_best
        if self._preview is None or self._written_before is None or after is None:
            return None
        return self._preview.as_row(self._written_before, after)

    def put_kept_weights(self) -> None:
        """Into the main process's model, whole and in fp32. Training cannot go on."""
        parameters = trained_parameters(self._plan.start.model)
        best = self.state.best_step
        read = None if best is None else self.checkpoints.reader("best", best)
        weights = ((name, read("weights", name)) for name in parameters) if read else self.engine.tensors("weights")
        gathered = {name: tensor.to("cpu") for name, tensor in weights if self._accelerator.is_main_process}
        for name, tensor in (gathered | self._frozen).items():
            self._plan.start.model.get_parameter(name).data = tensor

    def _write_preview(self) -> str | None:
        if self._preview is None:
            return None
        try:
            (completions,) = self._sampler.complete(self.engine, [self._preview.request], self._preview.sampling)
        except Exception as error:  # a model that trains may still fail to sample, in any way
            warn(f"no example will be shown at the end, since sampling failed: {first_line(error)}")
            return None
        return completions[0].completion

    def _compiles(self) -> bool:
        plan = self._plan
        if self._config.compile is not None or not self._has_one_length:
            return bool(self._config.compile)
        sequences = plan.order.steps * plan.order.batch_size
        flops = sequences * plan.start.shape.flops([plan.example(plan.order.batch(1)[0])])
        return repays_compiling(plan.start.model, self._accelerator.device, flops / self._peak_flops)

    def _load(self, step: int) -> _Work:
        accelerator = self._accelerator
        plan = self._plan
        own_draws = plan.order.batch(step)[accelerator.process_index :: accelerator.num_processes]
        examples = list(map(plan.example, own_draws))
        groups, targets = deal(accelerator, examples, self._config.micro_batch_size, plan.start.model)
        batches = [(collate(group, accelerator.device, self._shapes), group is IDLE) for group in groups]
        return _Work(batches, targets, plan.start.shape.flops(examples))

    def _validate(self, log: Callable[[Row], None]) -> None:
        state = self.state
        with self.kernels.uncompiled():
            row = self._validation.measure(self.engine, state.step)
        if row:
            kept = [each for each in state.validations if each["step"] == state.best_step]
            state.validations.append(row)
            log(row)
            if self._validation.best([*kept, row]) is row:
                with self.kernels.uncompiled():
                    state.written_by_best = self._write_preview() if state.step else self._written_before
                self.checkpoints.save_best(self.engine, state)


def _frozen_weights(model: Any) -> dict[str, torch.Tensor]:
    return {name: parameter.data for name, parameter in model.named_parameters() if not parameter.requires_grad}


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
