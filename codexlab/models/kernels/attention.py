"""A decode step's attention over a paged KV cache: chooses a kernel for each layer. Scores always stay in fp32."""

from collections.abc import Callable, Sequence

from torch import Tensor

from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.c_attention import CAttention, suits_c
from codexlab.models.kernels.tiled_attention import TiledAttention
from codexlab.models.kernels.tiles import Tiles

_Kernel = Callable[[Tensor, Tensor, Tensor, AttentionForm], Tensor]  # takes the query, the keys and the values


class DecodeAttention:
    """The attention of one step. Indices and masks are computed once, and shared by all layers."""

    def __init__(self, tilings: Sequence[Tiles[Tensor]], positions: Tensor, uses_triton: bool) -> None:
        self._tilings = tilings
        self._positions = positions
        self._uses_triton = uses_triton
        self._kernels: dict[tuple[int | None, bool], _Kernel] = {}

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, form: AttentionForm) -> Tensor:
        uses_c = suits_c(query, values)
        variant = (form.window, uses_c)
        if variant not in self._kernels:
            if self._uses_triton:
                from codexlab.models.kernels.triton_attention import TritonAttention

                self._kernels[variant] = TritonAttention(self._tilings, self._positions)
            elif uses_c:
                self._kernels[variant] = CAttention(self._tilings, self._positions, form.window)
            else:
                self._kernels[variant] = TiledAttention(self._tilings, self._positions, form.window, query.dtype)
        return self._kernels[variant](query, keys, values, form)
