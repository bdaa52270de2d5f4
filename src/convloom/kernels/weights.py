"""Where a convolution's kernel finds its weights."""

from collections.abc import Sequence

import numpy as np

from convloom.graph import Array, Node, planar_shape
from convloom.graph.ops.convolution import ConvInputGradient
from convloom.kernels.cells import address
from convloom.kernels.index import Index, Pointer, lane
from convloom.kernels.scope import Scope, Table
from convloom.kernels.tiling import Channels
from convloom.passes.arena import round_up


class StoredWeights:
    """Weights that are read where they lie, as they must be while they change."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node, self.channels = scope, node, Channels.of(node)

    def vectors(self, size: int) -> list[Index]:
        """The outputs of a tile of `size`, counted from its start."""
        lanes = self.scope.lanes
        return [at + lane(min(lanes, size - at)) for at in range(0, size, lanes)]

    def at(
        self, group: Index, start: Index, size: int, ky: Index, kx: Index, c: Index
    ) -> list[Pointer]:
        """One tap and input channel, for each vector of the tile from `start`."""
        weight, channels = self.node.inputs[1], self.channels
        backward = isinstance(self.node.op, ConvInputGradient) and not channels.depthwise
        tap = (ky, kx)[4 - weight.type.rank :]
        cells = [
            (group * channels.inputs + c, start + o)
            if backward
            else (group * channels.outputs + start + o, c)
            for o in self.vectors(size)
        ]
        return [address(self.scope, weight, (*cell, *tap)) for cell in cells]

    def prefetch(
        self,
        group: Index,
        start: Index,
        size: int,
        ky: Index,
        kx: Index,
        c: Index,
        done: Index,
        own: int,
        positions: int,
    ) -> None:
        pass


class PackedWeights(StoredWeights):
    """Known weights, tile after tile in the order of use, each padded to whole vectors."""

    def __init__(self, scope: Scope, node: Node, tiles: Sequence[tuple[int, int]]) -> None:
        super().__init__(scope, node)
        self.sizes = [round_up(size, scope.lanes) for count, size in tiles for _ in range(count)]
        _, self.height, self.width = planar_shape(node.inputs[1].shape[1:])
        self.steps = self.height * self.width * self.channels.depth
        words = self.channels.groups * sum(self.sizes) * self.steps
        table = Table(4 * words, self._arrange, (node.inputs[1],))
        self.base = scope.base(table, "i32" if self.channels.paired else "f32")

    def _arrange(self, weight: Array) -> Array:
        channels = self.channels
        pair, dtype = (2, np.int16) if channels.paired else (1, np.float32)
        cells = weight.reshape(channels.groups, channels.outputs, channels.inputs, -1)
        packed = np.zeros((channels.groups, sum(self.sizes) * self.steps * pair), dtype)
        start = 0
        for size in self.sizes:
            tile = cells[:, start : start + size].transpose(0, 3, 2, 1)  # group, tap, input, output
            place = packed[:, start * self.steps * pair : (start + size) * self.steps * pair]
            place = place.reshape(channels.groups, -1, channels.depth, size, pair)
            for half in range(pair):
                part = tile[:, :, half::pair]
                place[:, :, : part.shape[2], : part.shape[3], half] = part
            start += size
        return packed

    def vectors(self, size: int) -> list[Index]:
        whole = size if self.channels.depthwise else round_up(size, self.scope.lanes)
        return super().vectors(whole)

    def at(
        self, group: Index, start: Index, size: int, ky: Index, kx: Index, c: Index
    ) -> list[Pointer]:
        step = (ky * self.width + kx) * self.channels.depth + c
        tile = self.base + (group * sum(self.sizes) + start) * self.steps
        return [tile + step * round_up(size, self.scope.lanes) + o for o in self.vectors(size)]

    def prefetch(
        self,
        group: Index,
        start: Index,
        size: int,
        ky: Index,
        kx: Index,
        c: Index,
        done: Index,
        own: int,
        positions: int,
    ) -> None:
        """Fetch the next tile of weights at an even pace while this one is used."""
        width = round_up(size, self.scope.lanes)
        step = (ky * self.width + kx) * self.channels.depth + c
        following = self.base + (group * sum(self.sizes) + start + width) * self.steps
        pace = -(-width * own // positions)
        for line in range(0, pace, 16):
            ahead = done * (width * self.steps // positions) + step * pace + line
            self.scope.k.effect("prefetch", following + ahead)
