"""Samples from the model in training, with the weights that it has at the moment."""

import copy
from collections.abc import Sequence

import torch

from codexlab.problems.sample import Completion
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.train.engines.engine import Engine
from codexlab.train.start import Start


class LiveSampler:
    """Must be created before the model is compiled or sharded."""

    def __init__(self, start: Start, device: torch.device) -> None:
        self._codec = start.codec
        self._device = device

        # The copy shares the model's tensors, but has modules of its own, without the hooks and kernels of training.
        shared_tensors = [*start.model.parameters(), *start.model.buffers()]
        self._model = copy.deepcopy(start.model, memo={id(tensor): tensor for tensor in shared_tensors})

    def complete(self, engine: Engine, requests: Sequence[Request], config: SamplingConfig) -> list[list[Completion]]:
        """Return each request's samples. Every process must call this, even with no request, to gather the weights."""
        with engine.whole_weights():
            # Moving a model keeps its parameters but replaces its buffers, so the copy's have stayed behind.
            for module in self._model.modules():
                for name, buffer in module.named_buffers(recurse=False):
                    module._buffers[name] = buffer.to(self._device)
            if not requests:
                return []
            return list(Sampler(self._model, self._codec, config).complete(requests))
