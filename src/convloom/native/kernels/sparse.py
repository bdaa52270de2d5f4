"""The kernel of a convolution that skips the zeros in its input, which a ReLU makes half of it.

A mask has a bit for each nonzero in a block of channels, and a loop walks its bits. That loads a
vector of weights for each product, so a block's weights must stay in the nearest cache, and two
positions go together: where both have a number, one load serves two products.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from convloom.graph import Node, planar_shape
from convloom.kernels.contraction import zeros
from convloom.kernels.index import Index, Pointer, lane
from convloom.kernels.language import Kernel
from convloom.kernels.values import (
    BYTES,
    Value,
    bit_mask,
    concatenate,
    equal,
    fma,
    lowest_bit,
    number,
    where,
)
from convloom.native.choices import either
from convloom.native.kernels.elements import write_patch
from convloom.native.kernels.layout import CACHE_LINE
from convloom.native.kernels.nest import Outputs
from convloom.native.kernels.scope import Scope, Workspace, relabel, vector_runs, vectors
from convloom.native.kernels.sweeps import sweeps
from convloom.native.kernels.tiling import SPARSE_BLOCK, SPARSE_STRETCH, sparse_tile
from convloom.native.kernels.weights import PackedWeights
from convloom.support.arena import round_up

_SHORTEST_ROW = 10  # that repays bringing a block of weights near


def _pinned(k: Kernel, pointer: Pointer) -> Pointer:
    """The same place, worked out here and not again inside a loop."""
    offset = pointer.offset * BYTES[pointer.element]
    return Pointer(k.effect("pin", pointer.base + offset.value), pointer.element)


class SparseKernel:
    """Positions are counted row by row, and taken a stretch at a time."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node, self.x = scope, node, node.inputs[0]
        (self.down,), (self.across,) = sweeps(node)
        self.planar = filters, self.height, self.width = planar_shape(node.shape)
        tile = sparse_tile(node, scope.target)
        self.filter_runs = vector_runs(filters, scope.lanes, tile.vectors)

        strides = scope.layouts[self.x].strides
        whole_rows = strides[-1] * self.across.per_tap == self.x.shape[0] * strides[0]
        self.weights = PackedWeights(scope, node, self.filter_runs, whole_rows)
        self.depth, self.columns = self.weights.depth, self.weights.columns
        self.blocks_per_tap = -(-self.depth // SPARSE_BLOCK)
        self.block = min(self.depth, round_up(-(-self.depth // self.blocks_per_tap), scope.lanes))
        self.blocks = len(self.down.taps) * self.columns * self.blocks_per_tap

        are_near = 4 * node.inputs[1].type.size <= scope.target.cache_bytes // 2
        self.by_rows = either("sparse rows", are_near and min(self.planar[1:]) >= _SHORTEST_ROW)
        self.positions = self.width * (1 if self.by_rows else self.height)
        self.stretches = -(-self.positions // SPARSE_STRETCH)
        if not self.by_rows and filters <= tile.vectors * scope.lanes:  # or one thread would do all
            self.stretches = max(self.stretches, min(2, self.positions // _SHORTEST_ROW))
        self.stretch = round_up(-(-self.positions // self.stretches), 2)
        self.waiting = Workspace(4 * self.stretch * tile.vectors * scope.lanes)
        order = "rows, filters" if self.by_rows else "filters, positions"
        scope.remarks.append(
            f"loops over {order}, and skips the zeros of 2 positions x {tile.vectors} vectors"
        )

    def emit(self) -> None:
        k = self.scope.k
        for outputs, top, first in self._stretches():
            count = (self.positions - first).at_most(self.stretch)
            with k.loop(self.blocks) as block:
                upcoming = list(map(k.variable, self._masks(top, first, block)))
                with k.loop((count + 1) // 2) as pair:
                    masks, at = list(map(k.let, upcoming)), first + 2 * pair
                    # A pair ahead, so that the loops' ends are known long before their products.
                    ahead = self._masks(top, at + 2, block)
                    for variable, mask in zip(upcoming, ahead, strict=True):
                        k.assign(variable, mask)
                    self._prefetch(outputs, top, at, block)
                    sums = self._sums(outputs, top, at, block, masks)
                    self._finish(outputs, top, at, block, pair, sums)

    def _stretches(self) -> Iterator[tuple[Outputs, Index, Index]]:
        """A tile of filters, the row that positions count from, and the stretch's first."""
        scope, each = self.scope, self.stretches
        if self.by_rows:
            with scope.loop(self.height, shared=True) as top, scope.loop(each) as stretch:
                for start, size in scope.tiles(self.filter_runs):
                    yield Outputs(Index(), start, size), top, stretch * self.stretch
            return
        done = parts = 0
        numbered = scope.tiles([(count * each, 1) for count, _ in self.filter_runs], shared=True)
        for (part, _), (count, size) in zip(numbered, self.filter_runs, strict=True):
            tile, stretch = divmod(part - parts, each)
            yield Outputs(Index(), tile * size + done, size), Index(), stretch * self.stretch
            done, parts = done + count * size, parts + count * each

    def _place(self, top: Index, position: Index) -> tuple[Index, Index]:
        """Its row and column. Those past the last stand for the last."""
        row, column = divmod(position.at_most(self.positions - 1), self.width)
        return top + row, column

    def _step(self, block: Index) -> tuple[Index, Index, Index]:
        """A block's tap and first channel. The last one of a tap overlaps the one before."""
        tap, within = divmod(block, self.blocks_per_tap)
        return *divmod(tap, self.columns), (within * self.block).at_most(self.depth - self.block)

    def _input(self, top: Index, position: Index, block: Index, within: Index) -> Pointer:
        (row, column), (u, v, channel) = self._place(top, position), self._step(block)
        place = self.down.source(row, u), self.across.source(column, v)
        return self.scope.pointer(self.x, (channel + within, *place[3 - self.x.type.rank :]))

    def _masks(self, top: Index, first: Index, block: Index) -> Iterator[Value]:
        k, channels = self.scope.k, vectors(Index(), self.block, self.scope.lanes)
        # Spare lanes need a value, or LLVM may take the whole mask to have none.
        padding = [number(0).widened(spare) for spare in [-self.block % 16] if spare]
        overlap = block % self.blocks_per_tap * self.block - self._step(block)[2]
        for position in (first, first + 1):
            inputs = [k.load(self._input(top, position, block, at)) for at in channels]
            zero = bit_mask(equal(concatenate([*inputs, *padding]), 0))
            mask = (zero ^ -1) & (1 << self.block) - 1
            yield k.effect("pin", mask & number(-1, "index") << overlap.value)

    def _sums(
        self, outputs: Outputs, top: Index, first: Index, block: Index, masks: Sequence[Value]
    ) -> list[list[Value]]:
        k, (left, right), own = self.scope.k, masks, self.weights.vectors(outputs)
        sums = [[zeros(k, 1, vector.lanes)[0] for vector in own] for _ in masks]
        starts = [_pinned(k, self._input(top, first + j, block, Index())) for j in (0, 1)]
        weights = _pinned(k, self.weights.at(outputs, self._step(block))[0].first_lane)
        width = round_up(outputs.size, self.scope.lanes)
        pitch = self.scope.layouts[self.x].strides[0]
        if self.positions % 2:
            right = where(first + 1 < self.positions, right, 0)
        both = k.let(left & right)
        for mask, sides in ((left ^ both, (0,)), (both, (0, 1)), (right ^ both, (1,))):
            rest = k.variable(mask)
            with k.when(equal(rest, 0) ^ 1, repeat=True):
                bit = Index.of(k.let(lowest_bit(rest, self.block)))
                k.assign(rest, rest & rest - 1)
                inputs = [k.load(starts[j] + bit * pitch, pinned=True) for j in sides]
                row = _pinned(k, weights + bit * width)
                for at, vector in enumerate(own):
                    weight = k.load(row + vector, "w", pinned=len(sides) > 1)
                    for j, x in zip(sides, inputs, strict=True):
                        k.assign(sums[j][at], fma(weight, x, sums[j][at]))
        return sums

    def _finish(
        self,
        outputs: Outputs,
        top: Index,
        first: Index,
        block: Index,
        pair: Index,
        sums: Sequence[Sequence[Value]],
    ) -> None:
        scope, k = self.scope, self.scope.k
        if self.blocks > 1:
            totals = [total for side in sums for total in side]
            start = scope.base(self.waiting, "f32") + pair * len(totals) * scope.lanes
            places = [start + at * scope.lanes + lane(x.lanes) for at, x in enumerate(totals)]
            with k.when(Index() < block):
                for place, total in zip(places, totals, strict=True):
                    k.assign(total, total + k.load(place))
            with k.when(block < self.blocks - 1):
                for place, total in zip(places, totals, strict=True):
                    k.store(place, total)
        channels = vectors(outputs.start, outputs.size, scope.lanes)
        for j, side in enumerate(sums):
            tests = [block.equals(self.blocks - 1)] * (self.blocks > 1)
            with k.when(*tests, *(first + j).inside(self.positions) * (j and self.positions % 2)):
                points = [(channel, *self._place(top, first + j)) for channel in channels]
                held = {
                    relabel(point, self.planar, self.node.shape): k.let(x).first(point[0].lanes)
                    for point, x in zip(points, side, strict=True)
                }
                write_patch(scope, held, points, self.planar)

    def _prefetch(self, outputs: Outputs, top: Index, first: Index, block: Index) -> None:
        """The pair's outputs in the next row, or else its share of the next block of weights."""
        scope, k = self.scope, self.scope.k
        if self.by_rows:
            with k.when(block < 1):
                for channel, j in product(
                    vectors(outputs.start, outputs.size, scope.lanes), (0, 1)
                ):
                    scope.prefetch_epilogue(self.node.shape, (channel, top + 1, first + j))
            return
        words = round_up(outputs.size, scope.lanes) * self.block
        pace = -(-words // self.stretch)
        start = self.weights.at(outputs, self._step(block))[0].first_lane + words + first * pace
        with k.when(*first.inside(self.stretch)):
            for line in range(0, 2 * pace, CACHE_LINE // 4):
                k.effect("prefetch", start + line)
