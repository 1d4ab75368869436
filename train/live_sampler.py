"""Samples from the model in training, with the weights that it has at the moment."""

import copy
import itertools
from collections.abc import Sequence

import torch

from codexlab.problems.sample import Completion
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.train.engines.engine import Engine
from codexlab.train.start import Start


class LiveSampler:
    def __init__(self, start: Start, device: torch.device) -> None:
        """Made before the model is compiled or sharded."""
        self._codec = start.codec
        self._device = device
        # The same weights in modules of its own, without the hooks and kernels that training adds.
        shared = itertools.chain(start.model.parameters(), start.model.buffers())
        self._model = copy.deepcopy(start.model, {id(tensor): tensor for tensor in shared})

    def complete(self, engine: Engine, requests: Sequence[Request], config: SamplingConfig) -> list[list[Completion]]:
        """Every process must call this, even with no request, since sharded weights are gathered."""
        with engine.whole_weights():
            for module in self._model.modules():
                for name, buffer in module.named_buffers(recurse=False):
                    module._buffers[name] = buffer.to(self._device)
            return list(Sampler(self._model, self._codec, config).complete(requests)) if requests else []
