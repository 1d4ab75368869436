"""Samples from the model in training, with the weights that it has at the moment."""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from codexlab.models.kernels.matmul import allowing_tf32
from codexlab.models.kernels.patches import fuse_for_sampling, fuse_gelus, unfuse
from codexlab.models.loading import twin_of
from codexlab.problems.sample import Completion
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.train.engines.engine import Engine
from codexlab.train.plan import Plan


class LiveSampler:
    """Must be created before the model is compiled or sharded."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        model = plan.start.model
        self._codec = plan.start.codec
        self._device = device
        self._uses_tf32 = device.type == "cuda" and plan.uses_bf16  # DDP's weights are in fp32 even then

        self._model = twin_of(model)  # without the hooks and kernels of training
        fuse_gelus(self._model)

    def complete(self, engine: Engine, requests: Sequence[Request], config: SamplingConfig) -> list[list[Completion]]:
        """Return each request's samples. Every process must call this, even with no request, to gather the weights."""
        with self.with_present_weights(engine, config) as sampler:
            return list(sampler.complete(requests)) if requests else []

    @contextlib.contextmanager
    def with_present_weights(
        self, engine: Engine, config: SamplingConfig, context_length: int | None = None
    ) -> Iterator[Sampler]:
        """Yield a sampler, which may be used until the weights change. Every process must enter this context."""
        with engine.whole_weights(), allowing_tf32(self._uses_tf32):
            # Moving a model keeps its parameters but replaces its buffers, so the copy's have stayed behind.
            for module in self._model.modules():
                for name, buffer in module.named_buffers(recurse=False):
                    module._buffers[name] = buffer.to(self._device)

            # Repacked weights take the room that the gradients have between steps. One sample would not repay them.
            fused_layers = fuse_for_sampling(self._model) if config.n > 1 else []
            try:
                yield Sampler(self._model, self._codec, config, context_length)
            finally:
                unfuse(fused_layers)
