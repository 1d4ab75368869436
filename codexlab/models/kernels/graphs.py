"""A decoding step is over a thousand small kernels. As a CUDA graph they are launched in one call."""

import warnings
from collections.abc import Callable, Hashable

import torch

from codexlab.io.errors import first_line
from codexlab.io.progress import warn

Step = Callable[[torch.Tensor], torch.Tensor]


class Graphs:
    """Steps may be run twice, so they must be idempotent. Each result is overwritten by the next."""

    def __init__(self, device: torch.device) -> None:
        self.is_capturing = device.type == "cuda"
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}
        self._output: torch.Tensor | None = None

    def clear(self) -> None:
        """For when a tensor that the steps use has moved."""
        self._captured.clear()

    def run(self, shape: Hashable, step: Step, inputs: torch.Tensor) -> torch.Tensor:
        if self.is_capturing and shape not in self._captured:
            try:
                self._captured[shape] = self._capture(step, inputs.clone())
            except RuntimeError as error:  # a mixture of experts may read its routing on the host
                warn(f"this model samples without CUDA graphs, which is slower: {first_line(error)}")
                self.is_capturing = False
                self.clear()
        if not self.is_capturing:
            return step(inputs)
        graph, static_inputs, output = self._captured[shape]
        static_inputs.copy_(inputs)
        graph.replay()
        return output

    def _capture(self, step: Step, inputs: torch.Tensor) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]:
        # Results lie outside the graphs' memory, so all graphs can share it and be replayed in any order.
        result = _without_syncs(step, inputs)
        if self._output is None or len(self._output) < len(result):
            self._output = torch.empty_like(result)
        output = self._output[: len(result)]
        pool = next((graph.pool() for graph, _, _ in self._captured.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):  # NCCL has threads of its own
            output.copy_(step(inputs))
        return graph, inputs, output


def _without_syncs(step: Step, inputs: torch.Tensor) -> torch.Tensor:
    """Loads the kernels, and fails on a sync now, since one during a capture cannot be recovered from."""
    usual = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(inputs)
        finally:
            torch.cuda.set_sync_debug_mode(usual)
