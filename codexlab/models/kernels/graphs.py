"""CUDA graphs. A decode step is over a thousand small kernels, which a graph launches in one call."""

import warnings
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch

from codexlab.io.errors import first_line
from codexlab.io.progress import warn

Step = Callable[[torch.Tensor], torch.Tensor]


class _CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: torch.Tensor  # a replay reads this tensor
    output: torch.Tensor  # and writes this one


class CudaGraphs:
    """Captures one graph for each shape of step. On other devices, steps simply run."""

    def __init__(self, device: torch.device) -> None:
        self.is_capturing = device.type == "cuda"
        self._captured: dict[Hashable, _CapturedStep] = {}
        self._output_buffer: torch.Tensor | None = None

    def clear(self) -> None:
        """Drop the graphs. Call this when a tensor that the steps use has moved."""
        self._captured.clear()

    def run(self, shape: Hashable, step: Step, inputs: torch.Tensor) -> torch.Tensor:
        """Return `step(inputs)`, which the next call may overwrite. `step` may run twice, so it must be idempotent."""
        if self.is_capturing and shape not in self._captured:
            try:
                self._captured[shape] = self._capture(step, inputs.clone())
            except RuntimeError as error:  # a mixture of experts may read its routing on the host
                warn(f"this model samples without CUDA graphs, which is slower: {first_line(error)}")
                self.is_capturing = False
                self.clear()
        if not self.is_capturing:
            return step(inputs)
        captured = self._captured[shape]
        captured.inputs.copy_(inputs)
        captured.graph.replay()
        return captured.output

    def _capture(self, step: Step, inputs: torch.Tensor) -> _CapturedStep:
        warm_up_output = _warm_up(step, inputs)
        # Outputs lie outside the graphs' memory pool, so all graphs can share that pool and be replayed in any order.
        if self._output_buffer is None or len(self._output_buffer) < len(warm_up_output):
            self._output_buffer = torch.empty_like(warm_up_output)
        output = self._output_buffer[: len(warm_up_output)]
        pool = None
        if self._captured:
            first = next(iter(self._captured.values()))
            pool = first.graph.pool()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):  # NCCL has threads of its own
            output.copy_(step(inputs))
        return _CapturedStep(graph, inputs, output)


def _warm_up(step: Step, inputs: torch.Tensor) -> torch.Tensor:
    """Run the step to load its kernels. Raise if it syncs with the host, which during a capture would be fatal."""
    original_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(inputs)
        finally:
            torch.cuda.set_sync_debug_mode(original_mode)
