"""The kernel of a weight gradient with channels in the lanes: a sum of outer products.

A register tile holds vectors of filters, by input channels or taps. Positions are taken in blocks,
so that a block's gradients stay in the nearest cache while the tiles of every input pass over them.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from convloom.graph import Node, planar_shape
from convloom.graph.ops.convolution import ConvWeightGradient
from convloom.kernels.contraction import Pair, Span, contract, fits, runs, tile_cycles, zeros
from convloom.kernels.index import Index
from convloom.kernels.target import NEAREST_CACHE, Target
from convloom.kernels.values import where
from convloom.native.choices import choose, either, quickest
from convloom.native.kernels.scope import Count, Point, Scope, vector_runs, vectors
from convloom.native.kernels.weight_gradient import Range, nested
from convloom.native.ops import dot_of, is_depthwise, is_per_item

_MOST_SHARING_COLUMNS = 8
_LEAST_BAND = 20  # positions, or storing the sums would take much of the time


@dataclass(frozen=True)
class OuterTile:
    vectors: int  # of filters
    inputs: int
    rows: int  # of taps
    columns: int


@dataclass(frozen=True)
class _Block:
    """The positions that a tile sums before it is stored."""

    first_item: Index
    items: Span
    rows: Range

    @property
    def number(self) -> Index:
        return self.first_item + self.rows[0]


def outer_tiles(node: Node, target: Target) -> dict[OuterTile, float]:
    """Each tile that fits the registers, with its cycles for one item."""
    op, depthwise = node.op, is_depthwise(node)
    assert isinstance(op, ConvWeightGradient)
    groups = 1 if depthwise else op.groups
    units = -(-node.shape[0] // groups // target.lanes)
    extents = units, *planar_shape(node.shape[1:])
    _, inputs, height, width = extents
    positions = math.prod(node.inputs[1].shape[1:])

    def cycles(sizes: tuple[int, ...]) -> float:
        total = 0.0
        for axes in itertools.product(*map(runs, extents, sizes)):
            counts, (units, *others) = zip(*axes, strict=True)
            step = tile_cycles(units, math.prod(others), positions)
            total += math.prod(counts) * step * (1 + 0.1 / units)  # more reread less of x
        return groups * total

    shapes = set()
    for count in range(1, 2 if depthwise else min(units, 6) + 1):
        for others in range(1, target.registers - (4 if depthwise else 0)):
            if fits(target, count, others):
                shapes.add((count, min(others, inputs), 1, 1))
                shapes.add((count, 1, max(1, min(others // width, height)), min(others, width)))
    return {OuterTile(*sizes): cycles(sizes) for sizes in sorted(shapes)}


class OuterProducts:
    def __init__(self, scope: Scope, node: Node, op: ConvWeightGradient) -> None:
        self.scope, self.node, self.depthwise = scope, node, is_depthwise(node)
        self.x, self.grad = node.inputs
        self.down, self.across = op.window.planar
        self.groups = 1 if self.depthwise else op.groups
        self.outputs, self.inputs = node.shape[0] // self.groups, node.shape[1]
        _, self.height, self.width = planar_shape(self.grad.shape)
        self.tile = quickest("tile", outer_tiles(node, scope.target))
        self.own_item = is_per_item(node)
        scope.remarks.append(f"a register tile of {self.tile}")

    def emit(self) -> None:
        """The larger of the weights and an item's operands is walked once, by the outer loop."""
        scope, tile, grouped = self.scope, self.tile, self.groups > 1
        panels = vector_runs(self.outputs, scope.lanes, tile.vectors)
        if self._is_banded():
            with scope.loop(self.height, shared=True) as y, scope.loop(self.groups) as group:
                for panel in scope.tiles(panels):
                    self._emit_panel(group, _Block(Index(), Span(1), (y, 1)), panel)
            return
        with scope.loop(self.groups, shared=grouped) as group:
            if self.own_item:
                for block in self._blocks():
                    for panel in scope.tiles(panels):
                        self._emit_panel(group, block, panel)
            else:
                for panel in scope.tiles(panels, shared=not grouped):
                    for block in self._blocks():
                        self._emit_panel(group, block, panel)

    def _is_banded(self) -> bool:
        """Whether to go row by row, in step with the kernels that make the rows."""
        if not self.own_item or self.x.type.rank < 3:
            return False
        is_small = 4 * self.node.type.size <= self.scope.target.cache_bytes // 4
        return either("banded weight gradient", is_small and self.width >= _LEAST_BAND)

    def _blocks(self) -> Iterator[_Block]:
        scope, row = self.scope, 4 * self.scope.lanes * self.tile.vectors * self.width
        rows = choose("block", max(1, NEAREST_CACHE // row), range(1, 2 * self.height + 2))
        if self.own_item:
            yield from (_Block(Index(), Span(1), at) for at in scope.tiles(runs(self.height, rows)))
            return
        items, together = scope.count(Count.ITEMS), max(1, rows // self.height)
        with scope.k.loop((items + together - 1) // together) as block:
            first = block * together
            span = Span((first + together).at_most(items), first, at_most=together)
            span = span if together > 1 else Span(first + 1, first)
            yield from (_Block(first, span, at) for at in scope.tiles(runs(self.height, rows)))

    def _emit_panel(self, group: Index, block: _Block, panel: Range) -> None:
        tile = self.tile
        inner = (
            runs(self.down.kernel, tile.rows),
            runs(self.across.kernel, tile.columns),
            runs(self.inputs, tile.inputs),
        )
        filters = vectors(group * self.outputs + panel[0], panel[1], self.scope.lanes)
        for ky, kx, c in nested(self.scope, *inner):
            self._emit_tile(group, block, filters, c, ky, kx)

    def _emit_tile(self, group: Index, block: _Block, filters: list[Index], *own: Range) -> None:
        scope, k, spatial = self.scope, self.scope.k, 3 - self.x.type.rank
        lanes = scope.lanes
        others = list(itertools.product(*([at + i for i in range(n)] for at, n in own)))
        sums = [zeros(k, 1, o.lanes)[0] for _ in others for o in filters]
        spare = (scope.target.registers - 2 - len(sums)) // len(filters) if own[2][1] > 1 else 1
        most = max(1, min(spare, _MOST_SHARING_COLUMNS))
        columns = max(n for n in range(1, most + 1) if self.width % n == 0)

        def products(item: Index, y: Index, step: Index) -> list[Pair]:
            which = None if self.own_item else item
            pairs = []
            for x in (step * columns + i for i in range(columns)):
                grads = [scope.pointer(self.grad, (o, *(y, x)[spatial:]), which) for o in filters]
                for c, ky, kx in others:
                    source = [
                        at * slide.stride + tap * slide.dilation - slide.before
                        for at, tap, slide in ((y, ky, self.down), (x, kx, self.across))
                    ][spatial:]
                    channel = filters[0] if self.depthwise else group * self.inputs + c
                    element = scope.pointer(self.x, (channel, *source), which)
                    pairs += [(grad, element) for grad in grads]
                    if (c, ky, kx) == others[-1] and not self.depthwise:
                        turn = filters[0] + own[0][0] // self.tile.inputs % len(filters) * lanes
                        self._fetch_ahead(
                            block, which, (channel, *source), (turn, *(y, x)[spatial:])
                        )
            return pairs

        places = [(o, c, *tap[spatial:]) for (c, *tap), o in itertools.product(others, filters)]
        for point in places:
            scope.fetch(self.node, point)
        top, height = block.rows
        spans = [block.items, Span(top + height, top), Span(self.width // columns)]
        totals = contract(k, sums, spans, products, dot_of(self.node))
        earlier = block.number
        if self.own_item and scope.is_bundled:
            earlier += scope.count(Count.TURN)
        for point, total in zip(places, totals, strict=True):
            place = scope.pointer(self.node, point)
            if earlier != 0:
                total = total + where(earlier.equals(0), 0, k.load(place))
            k.store(place, total)

    def _fetch_ahead(self, block: _Block, item: Index | None, x: Point, grad: Point) -> None:
        """A block's lines lie too far apart for the processor to foresee the next block's."""
        scope = self.scope
        if self.groups > 1:
            scope.fetch(self.x, (x[0] + self.inputs, *x[1:]), item)
            scope.fetch(self.grad, (grad[0] + self.tile.vectors * scope.lanes, *grad[1:]), item)
        elif item is not None:
            scope.fetch(self.x, x, item + block.items.length)
            scope.fetch(self.grad, grad, item + block.items.length)
