"""The loops around a convolution's register tile, and their order."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from convloom.graph import Node
from convloom.graph.ops.convolution import Conv, ConvInputGradient
from convloom.kernels.contraction import Span, fits, runs
from convloom.kernels.index import Index
from convloom.native.choices import choose
from convloom.native.kernels.scope import Count, Scope, vector_runs
from convloom.native.kernels.sweeps import Sweep, sweeps
from convloom.native.kernels.tiling import Channels, choose_tile
from convloom.native.ops import is_per_item

_REGISTERS_BESIDE_EPILOGUE = 17
_MOST_ITEMS = 6  # in a tile; each takes a register for its address


class LoopOrder(Enum):
    """Outermost first. The further out the filters are, the longer a tile of weights is reused."""

    FILTERS_ROWS_COLUMNS = auto()
    ROWS_FILTERS_COLUMNS = auto()
    ROWS_COLUMNS_FILTERS = auto()


@dataclass(frozen=True)
class Outputs:
    """`size` output channels of a group, from its channel `start`."""

    group: Index
    start: Index
    size: int


@dataclass(frozen=True)
class Strip:
    """`count` consecutive outputs of a sweep."""

    sweep: Sweep
    first: Index
    count: int

    def output(self, j: int) -> Index:
        return (self.first + j) * self.sweep.outputs.step + self.sweep.outputs.start

    def source(self, j: int, u: Index) -> Index:
        return self.sweep.source(self.first + j, u)

    def tap(self, u: Index) -> Index:
        return u * self.sweep.taps.step + self.sweep.taps.start

    def taps(self, *, unrolled: bool) -> Span:
        whole = len(self.sweep.taps)
        if unrolled or not self.sweep.skips_taps(self.count):
            return Span(whole, unrolled=unrolled)
        start, stop = self.sweep.live_taps(self.first, self.count)
        return Span(stop, start)


@dataclass(frozen=True)
class Progress:
    """Of the `total` positions that a tile of weights serves: those `done`, and a tile's `own`."""

    done: Index
    own: int
    total: int


class Nest:
    """The larger operand is walked once, by the outer loop. The other is reread from cache."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.channels, self.sweeps = scope, Channels.of(node), sweeps(node)
        self.pool = [axis.kernel for axis in scope.group.pool_window.planar]
        target = scope.target
        if self.channels.depthwise and scope.group.sums:  # the epilogue is half of the work
            target = replace(target, registers=min(target.registers, _REGISTERS_BESIDE_EPILOGUE))
        self.tile = choose_tile(node, scope.group.pool_window, target, scope.lanes)
        self.channel_runs = vector_runs(self.channels.outputs, scope.lanes, self.tile.vectors)
        heights = [len(down.outputs) // self.pool[0] for down in self.sweeps[0]]
        rows = self.tile.rows if all(height % self.tile.rows == 0 for height in heights) else 1
        self.rows, self.bands = rows * self.pool[0], heights[0] // rows
        self.loop_order, self._per_item = LoopOrder.FILTERS_ROWS_COLUMNS, is_per_item(node)
        if self._per_item:
            self.loop_order = choose("loop order", self._best_order(node), LoopOrder)
        columns = self.tile.columns * self.pool[1]
        # A dense layer has one position, so the items of a batch fill its tile.
        counts = range(1, 2 if self._per_item or self.channels.depthwise else _MOST_ITEMS + 1)
        fitting = (n for n in counts if fits(target, n * self.rows * columns, self.tile.vectors))
        self._together = choose("items in a tile", max(fitting, default=1), counts)
        self.items: list[Index | None] = [None]  # those of the tile in hand
        self.turn = Index()  # counts the tiles of items
        tile = f"{self.rows} x {columns} positions x {self.tile.vectors} vectors"
        order = self.loop_order.name.lower().replace("_", ", ")
        scope.remarks.append(f"loops over {order}, with a register tile of {tile}")

    def _best_order(self, node: Node) -> LoopOrder:
        x, weight = node.inputs[:2]
        width, cache = 4 // self.channels.terms, self.scope.target.cache_bytes
        weights = width * weight.type.size
        elements = width * (x.type.size + node.type.size) * self.scope.samples
        assert isinstance(node.op, Conv | ConvInputGradient)
        if node.op.groups > 1 and node.op.window.taps > 1 and self.scope.shares_channels:
            return LoopOrder.FILTERS_ROWS_COLUMNS
        if node.op.groups > 1 and weights <= 2 * cache and not self.scope.training:
            elements *= 2  # by filters, Winograd's tiles would pass between cores, and back
        if weights > max(elements, cache // 4) or node.type.size == node.shape[0]:
            return LoopOrder.FILTERS_ROWS_COLUMNS
        if weights > cache // 32 and self.scope.samples == 1:
            return LoopOrder.ROWS_FILTERS_COLUMNS
        return LoopOrder.ROWS_COLUMNS_FILTERS

    def __iter__(self) -> Iterator[tuple[Outputs, Strip, Strip]]:
        if self.loop_order is LoopOrder.FILTERS_ROWS_COLUMNS:
            for outputs in self._outputs(shared=True):
                for top in self._tops_of_all_items():
                    yield from ((outputs, *strips) for strips in self._strips(top))
            return
        by_columns = self.bands == 1 and all(len(axis) == 1 for axis in self.sweeps)
        for top in self._tops(shared=not by_columns):
            if self.loop_order is LoopOrder.ROWS_FILTERS_COLUMNS and not by_columns:
                for outputs in self._outputs():
                    yield from ((outputs, *strips) for strips in self._strips(top))
            else:
                for strips in self._strips(top, shared=by_columns):
                    yield from ((outputs, *strips) for outputs in self._outputs())

    def _outputs(self, *, shared: bool = False) -> Iterator[Outputs]:
        grouped = self.channels.groups > 1
        with self.scope.loop(self.channels.groups, shared=shared and grouped) as group:
            for start, size in self.scope.tiles(self.channel_runs, shared=shared and not grouped):
                yield Outputs(group, start, size)

    def _tops(self, *, shared: bool) -> Iterator[Index]:
        with self.scope.loop(self.bands, shared=shared) as band:
            yield band * self.rows

    def _tops_of_all_items(self) -> Iterator[Index]:
        if self._per_item:
            yield from self._tops(shared=False)
            return
        count, together = self.scope.count(Count.ITEMS), self._together
        with self.scope.k.loop((count + together - 1) // together) as self.turn:
            first = self.scope.item = self.turn * together
            # Past the batch's end, its last item is computed again.
            self.items = [first, *((first + n).at_most(count - 1) for n in range(1, together))]
            yield from self._tops(shared=False)

    def _strips(self, top: Index, *, shared: bool = False) -> Iterator[tuple[Strip, Strip]]:
        for down, across in itertools.product(*self.sweeps):
            widths = runs(len(across.outputs) // self.pool[1], self.tile.columns)
            with self.scope.k.when(*top.inside(len(down.outputs))):
                for x, count in self.scope.tiles(widths, shared=shared):
                    columns = Strip(across, x * self.pool[1], count * self.pool[1])
                    yield Strip(down, top, self.rows), columns

    def progress(self, rows: Strip, columns: Strip) -> Progress:
        width, own = len(columns.sweep.outputs), rows.count * columns.count
        done = columns.first * rows.count
        if self.loop_order is LoopOrder.FILTERS_ROWS_COLUMNS:
            return Progress(rows.first * width + done, own, len(rows.sweep.outputs) * width)
        return Progress(done, own, rows.count * width)
