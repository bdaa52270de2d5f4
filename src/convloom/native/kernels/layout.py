"""Where each element of a tensor lies in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convloom.graph import Array, DType, Shape, TensorType
from convloom.kernels.index import Index, IndexLike
from convloom.kernels.language import all_of
from convloom.kernels.values import BYTES, ElementType, apply
from convloom.native.ops import ELEMENTS
from convloom.support.arena import round_up

CACHE_LINE = 64
Halo = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Layout:
    """Strides count elements. An item's `samples` lie side by side, unless it is `external`."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: DType
    size: int
    origin: int = 0
    samples: int = 1
    has_halo: bool = False
    fill: int = 0  # the byte that the halo holds
    external: bool = False
    ring: int = 0  # if set, only this many rows are held, and after them one of halo

    @property
    def sample_stride(self) -> int:
        return math.prod(self.shape) if self.external else 1

    @property
    def element(self) -> ElementType:
        return ELEMENTS[self.dtype]

    @property
    def bytes(self) -> int:
        return round_up(self.size * BYTES[self.element], CACHE_LINE)

    @property
    def order(self) -> list[int]:
        """The axes longer than 1, outermost first."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        return sorted(axes, key=lambda axis: -self.strides[axis])

    def index(self, point: Sequence[IndexLike]) -> Index:
        if self.ring:
            point = [point[0], self._place_in_ring(Index.of(point[1])), *point[2:]]
        return (
            Index.of(sum(at * s for at, s in zip(point, self.strides, strict=True))) + self.origin
        )

    def _place_in_ring(self, row: Index) -> Index:
        if not (tests := row.inside(self.shape[1])):
            return row % self.ring
        place = (row % self.ring).value
        return Index.of(apply("where", all_of(*tests), place, self.ring, bounds=(0, self.ring)))

    def in_ring(self, rows: int) -> "Layout":
        row = self.strides[1]
        return replace(self, ring=rows, size=(rows + 1) * row, origin=self.origin % row)

    def region(self, axis: int, start: int, shape: Shape) -> "Layout":
        return replace(self, shape=shape, origin=self.origin + start * self.strides[axis])

    def view(self, memory: Array) -> Array:
        """The tensor inside the array of bytes that holds it."""
        width = BYTES[self.element]
        strides = [stride * width for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, memory, self.origin * width, strides)


def row_major(tensor: TensorType, samples: int = 1) -> Layout:
    """As the caller's arrays are: one whole sample after another."""
    strides = tuple(math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.rank))
    return Layout(
        tensor.shape, strides, tensor.dtype, tensor.size * samples, 0, samples, external=True
    )


def packed(
    tensor: TensorType, samples: int = 1, halo: Halo = (), fill: int = 0, *, planar: bool = False
) -> Layout:
    """Samples innermost, then channels, unless `planar`. `halo` pads the last axes."""
    axes = list(range(tensor.rank))
    channel_axes = 0 if planar else max(1, tensor.rank - 2)
    inner_first = axes[:channel_axes] + axes[channel_axes:][::-1]
    margins = ((0, 0),) * (tensor.rank - len(halo)) + halo
    width = BYTES[ELEMENTS[tensor.dtype]]
    strides, stride = [0] * tensor.rank, samples
    for axis in inner_first:
        strides[axis] = stride
        stride *= tensor.shape[axis] + sum(margins[axis])
        if stride * width % 1024 == 0:
            stride += CACHE_LINE // width  # or neighbours would crowd into a few cache sets
    origin = sum(before * s for (before, _), s in zip(margins, strides, strict=True))
    has_halo = any(map(any, halo))
    shape, dtype = tensor.shape, tensor.dtype
    return Layout(shape, tuple(strides), dtype, stride, origin, samples, has_halo, fill % 256)


def packed_transposed(weights: TensorType) -> Layout:
    """As `packed`, with the parts of the first two axes swapped."""
    first, second, *taps = weights.shape
    swapped = packed(weights.shaped((second, first, *taps)))
    inner, outer, *others = swapped.strides
    return replace(swapped, shape=weights.shape, strides=(outer, inner, *others))
