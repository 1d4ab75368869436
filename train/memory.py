"""How much memory a run needs on each device, and the micro-batch and gradient checkpointing that make it fit."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from codexlab.io.errors import first_line
from codexlab.io.progress import warn_once
from codexlab.train.activations import ActivationCounter
from codexlab.train.config import TrainConfig
from codexlab.train.cost import Shape

UNSHARDED = "one device or DDP"
ENGINES = (UNSHARDED, "ZeRO-1", "ZeRO-2", "ZeRO-3", "FSDP2")
USABLE_SHARE = 0.85  # of a device's memory; the rest allows for fragmentation and for the estimate's error

_NF4_BYTES = 0.516  # 4 bits, and the scales
_USEFUL_TOKENS = {"cpu": 2048, "gpu": 16384}  # a larger micro-batch is no faster
_FEWEST_GPU_TOKENS = 2048  # below that, computing activations twice costs less than a smaller micro-batch
# Values of the model's width that a token keeps in each layer: a usual number, and one that no model should reach.
_USUAL_WIDTHS = 36
_MOST_WIDTHS = 128


class Fit(NamedTuple):
    micro_batch_size: int
    gradient_checkpointing: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class MemoryModel:
    """Estimates one device's memory, for micro-batches of the longest sequences."""

    config: TrainConfig  # with its batch size worked out
    shape: Shape
    load_weightless: Callable[[], Any]  # the model as it will be trained, on the meta device
    longest: int  # of the sequences, in tokens
    mean_length: float
    is_padded: bool
    uses_bf16: bool
    devices: int

    def gib(self, fit: Fit, engine: str, offloads: bool = False) -> float:
        rows = self._rows(fit.micro_batch_size)
        autocasts = self.uses_bf16 and engine == UNSHARDED  # the others compute with bf16 copies of all the weights
        activations = self._activation_bytes(rows, fit.gradient_checkpointing, autocasts)
        if engine == UNSHARDED and self._rows(math.inf) <= rows:
            # A step of one micro-batch makes its gradients only as it frees its activations.
            activations = max(0, activations - 4 * self.shape.trained_parameters)
        return (self._weight_bytes(engine, offloads) + activations) / 2**30

    def choose(self, device_gib: float, is_gpu: bool, engine: str, offloads: bool = False) -> Fit:
        """Return the fastest choice that fits, or else the smallest. What the config sets is kept."""
        usable_bytes = USABLE_SHARE * device_gib * 2**30
        room = usable_bytes - self._weight_bytes(engine, offloads)
        for fit in self._choices(is_gpu):
            is_surely_small = self._most_bytes(self._rows(fit.micro_batch_size)) < room / 2
            if is_surely_small or (room > 0 and self.gib(fit, engine, offloads) * 2**30 <= usable_bytes):
                break
        return fit

    def _choices(self, is_gpu: bool) -> Iterator[Fit]:
        """Yield the choices that the config leaves, the fastest first."""
        config = self.config
        sizes = [config.micro_batch_size] if config.micro_batch_size else self._sizes(is_gpu)
        if config.gradient_checkpointing is not None:
            yield from (Fit(size, config.gradient_checkpointing) for size in sizes)
            return
        for size in sizes:
            if size == sizes[0] or not is_gpu or self._rows(size) * self.longest >= _FEWEST_GPU_TOKENS:
                yield Fit(size, gradient_checkpointing=False)
        yield from (Fit(size, gradient_checkpointing=True) for size in sizes)

    def _sizes(self, is_gpu: bool) -> list[int]:
        """Return powers of two, from the largest useful one down."""
        useful_tokens = _USEFUL_TOKENS["gpu" if is_gpu else "cpu"]
        if self.config.rl:  # its size counts whole contexts, and a group that is split reads its prompt again
            largest = max(4, useful_tokens / self.config.context_length)
        else:
            whole_step = 2 * self._rows(math.inf) - 1  # the first power of two that holds it is no larger
            largest = min(max(1, useful_tokens / self.mean_length), whole_step)
        return [2**power for power in range(int(math.log2(largest)), -1, -1)]

    def _rows(self, micro_batch_size: float) -> int:
        """Return how many of the longest sequences a micro-batch of this size amounts to."""
        config = self.config
        assert config.batch_size, "the plan works it out"
        own_sequences = math.ceil(config.batch_size / self.devices)
        if not config.rl:
            return int(min(micro_batch_size, own_sequences))
        group_tokens = self.longest + config.rl.n * (config.rl.max_new_tokens or 0)
        return math.ceil(min(micro_batch_size * config.context_length, own_sequences * group_tokens) / self.longest)

    def _weight_bytes(self, engine: str, offloads: bool) -> float:
        """Return the bytes of the weights, their gradients and the optimiser's state.

        In fp32, a trained parameter takes 16: 4 each for its value, its gradient and Adam's two moments.
        """
        shape, devices = self.shape, self.devices
        working_copy = 2 if self.uses_bf16 else 4  # ZeRO computes with this, beside the fp32 weight that it shards
        optimiser = 0 if offloads else 12 / devices
        per_trained_parameter = {
            # DDP's buckets hold the gradients once more, until the last micro-batch's are copied into them.
            UNSHARDED: 16 if devices == 1 else 20,
            "ZeRO-1": working_copy + 4 + optimiser,
            "ZeRO-2": working_copy + 4 / devices + optimiser,
            "ZeRO-3": (working_copy + 4) / devices + optimiser,
            "FSDP2": 16 / devices,
        }
        total = per_trained_parameter[engine] * shape.trained_parameters

        embeddings = shape.parameters - shape.non_embedding_parameters
        frozen = 0.0
        if lora := self.config.lora:
            per_layer_weight = _NF4_BYTES if lora.quantize else working_copy
            frozen = per_layer_weight * shape.non_embedding_parameters + working_copy * embeddings
        if engine not in ("ZeRO-3", "FSDP2"):
            return total + frozen
        gathered = embeddings + 2 * shape.non_embedding_parameters / max(shape.layers, 1)  # one block runs, one arrives
        return total + frozen / devices + working_copy * gathered

    @functools.cached_property
    def _activation_bytes(self) -> Callable[[int, bool, bool], float]:
        counter = ActivationCounter(self.load_weightless(), self.longest, self.is_padded, self.uses_bf16)

        @functools.cache
        def count(rows: int, checkpoints: bool, autocasts: bool) -> float:
            try:
                return counter.peak_bytes(rows, checkpoints, autocasts)
            except Exception as error:  # a model whose shapes depend on its data can fail in any way
                warn_once(f"this model's activations cannot be counted, so its memory is a guess: {first_line(error)}")
                return self._guessed_bytes(rows, checkpoints)

        return count

    def _guessed_bytes(self, rows: int, checkpoints: bool) -> float:
        layers = self.shape.layers
        widths = layers + _USUAL_WIDTHS if checkpoints else layers * _USUAL_WIDTHS
        return rows * self.longest * widths * self.shape.width * (2 if self.uses_bf16 else 4)

    def _most_bytes(self, rows: int) -> float:
        """Return a bound that needs no counting: in fp32, with all the logits, and the scores of narrow heads."""
        shape = self.shape
        scores = 4 * max(shape.width // 32, 4) * self.longest
        values_per_token = shape.layers * (_MOST_WIDTHS * shape.width + scores) + 4 * shape.vocabulary
        return 4 * rows * self.longest * values_per_token
