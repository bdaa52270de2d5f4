"""Where a convolution's kernel finds its weights."""

from collections.abc import Sequence

import numpy as np

from convloom.graph import Array, Node, planar_shape
from convloom.graph.ops.convolution import ConvInputGradient
from convloom.kernels.index import Index, Pointer
from convloom.native.kernels.elements import address
from convloom.native.kernels.layout import CACHE_LINE
from convloom.native.kernels.nest import Outputs, Progress
from convloom.native.kernels.scope import PackedConstant, Scope, vectors
from convloom.native.kernels.tiling import Channels
from convloom.native.ops import DTYPES
from convloom.support.arena import round_up

Step = tuple[Index, Index, Index]  # of the sum: a tap's row and column, and an input channel


class StoredWeights:
    """Weights that are read where they lie, as they must be while they change."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node, self.channels = scope, node, Channels.of(node)

    def vectors(self, outputs: Outputs) -> list[Index]:
        """The channels of a tile, counted from its start."""
        return vectors(Index(), outputs.size, self.scope.lanes)

    def at(self, outputs: Outputs, step: Step) -> list[Pointer]:
        """A pointer for each vector of the tile."""
        weight, channels, (*tap, c) = self.node.inputs[1], self.channels, step
        own, c = [outputs.start + o for o in self.vectors(outputs)], c * channels.terms
        if isinstance(self.node.op, ConvInputGradient) and not channels.depthwise:
            elements = [(outputs.group * channels.inputs + c, o) for o in own]
        else:
            elements = [(outputs.group * channels.outputs + o, c) for o in own]
        return [
            address(self.scope, weight, (*element, *tap[4 - weight.type.rank :]))
            for element in elements
        ]


class PackedWeights(StoredWeights):
    """Known weights, tile after tile in the order of use, each padded to whole vectors.

    A step of the sum takes a 32-bit word of weights for each output. A word holds neighbouring
    channels: with `whole_rows`, those of a whole row of taps. Depthwise, it holds a column of taps.
    """

    def __init__(
        self, scope: Scope, node: Node, tiles: Sequence[tuple[int, int]], whole_rows: bool
    ) -> None:
        super().__init__(scope, node)
        channels, self._whole_rows = self.channels, whole_rows
        self.sizes = [round_up(size, scope.lanes) for count, size in tiles for _ in range(count)]
        _, height, width = planar_shape(node.inputs[1].shape[1:])
        self.columns, self.depth = (
            (1, channels.words(width)) if whole_rows else (width, channels.words())
        )
        rows = -(-height // channels.terms) if channels.depthwise else height
        self.steps = rows * self.columns * self.depth
        words = channels.groups * sum(self.sizes) * self.steps
        table = PackedConstant(4 * words, self._arrange, (node.inputs[1],))
        self.base = scope.base(table, "i32" if channels.dot else "f32")

    def _in_words(self, weight: Array) -> Array:
        """As (group, output, step, term)."""
        channels, terms = self.channels, self.channels.terms
        shape = (channels.groups, channels.outputs, *planar_shape(weight.shape[1:]))
        weight = weight.reshape(shape).transpose(0, 1, 3, 4, 2)  # the inputs last
        if channels.depthwise and terms > 1:
            weight = weight[..., 0].swapaxes(2, 3)
        elif self._whole_rows:
            weight = weight.reshape(*weight.shape[:3], -1)
        if spare := -weight.shape[-1] % terms:
            weight = np.pad(weight, [(0, 0)] * (weight.ndim - 1) + [(0, spare)])
        if channels.depthwise and terms > 1:
            weight = weight.reshape(*weight.shape[:3], -1, terms).swapaxes(2, 3)
        return weight.reshape(*shape[:2], self.steps, terms)

    def _arrange(self, memory: Array, weight: Array) -> None:
        dot, groups = self.channels.dot, self.channels.groups
        typed = weight.astype(DTYPES[dot.weights if dot else "f32"], copy=False)
        words = np.ascontiguousarray(self._in_words(typed)).view(np.int32)[..., 0]
        packed, start = memory.view(np.int32).reshape(groups, -1), 0
        for size in self.sizes:
            tile = words[:, start : start + size].swapaxes(1, 2)
            place = packed[:, start * self.steps : (start + size) * self.steps]
            place.reshape(groups, self.steps, size)[..., : tile.shape[2]] = tile
            start += size

    def vectors(self, outputs: Outputs) -> list[Index]:
        channels, lanes = self.channels, self.scope.lanes
        is_cut = channels.depthwise and not channels.dot  # to the lanes of its input
        used = channels.lanes_used(outputs.size, self.scope.target, lanes)
        return vectors(Index(), outputs.size if is_cut else used, lanes)

    def _width(self, outputs: Outputs) -> int:
        return round_up(outputs.size, self.scope.lanes)

    def _tile(self, outputs: Outputs) -> Pointer:
        return self.base + (outputs.group * sum(self.sizes) + outputs.start) * self.steps

    def _number(self, step: Step) -> Index:
        row, column, channel = step
        return (row * self.columns + column) * self.depth + channel

    def at(self, outputs: Outputs, step: Step) -> list[Pointer]:
        start = self._tile(outputs) + self._number(step) * self._width(outputs)
        return [start + o for o in self.vectors(outputs)]

    def prefetch(self, outputs: Outputs, step: Step, progress: Progress) -> None:
        """Fetch the next tile of weights at an even pace while this one is used."""
        words = self._width(outputs) * self.steps
        pace = -(-self._width(outputs) * progress.own // progress.total)
        ahead = words + progress.done * (words // progress.total) + self._number(step) * pace
        for line in range(0, pace, CACHE_LINE // 4):
            self.scope.k.effect("prefetch", self._tile(outputs) + ahead + line)
