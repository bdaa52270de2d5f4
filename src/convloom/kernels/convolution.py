"""The kernel of a convolution, a dense layer or their input gradient, with its epilogue."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from convloom.graph import Node, planar_shape
from convloom.graph.ops.convolution import Conv
from convloom.kernels.cells import write_patch
from convloom.kernels.contraction import Pair, Span, contract, runs
from convloom.kernels.index import Index, Pointer
from convloom.kernels.scope import Scope, relabel, vector_runs, vectors
from convloom.kernels.sweeps import UNROLLED_TAPS, Sweep, sweeps
from convloom.kernels.tiling import Channels, choose_tile
from convloom.kernels.values import Value, number
from convloom.kernels.weights import PackedWeights, StoredWeights


@dataclass(frozen=True)
class Strip:
    """`count` consecutive outputs of a sweep."""

    sweep: Sweep
    first: Index
    count: int

    def output(self, j: int) -> Index:
        return (self.first + j) * self.sweep.outputs.step + self.sweep.outputs.start

    def tap(self, u: Index) -> Index:
        return u * self.sweep.taps.step + self.sweep.taps.start

    def taps(self, *, unrolled: bool) -> Span:
        """Skipping taps that read only zeros pays where it saves more than its branches cost."""
        whole = len(self.sweep.taps)
        if unrolled or self.sweep.mean_taps(self.count) > 0.97 * whole:
            return Span(whole, unrolled=unrolled)
        start, stop = self.sweep.live_taps(self.first, self.count)
        return Span(stop, start)


class Convolution:
    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node, self.channels = scope, node, Channels.of(node)
        self.x, weight = node.inputs[:2]
        self.pool = [slide.kernel for slide in scope.group.pool_window.planar]
        self.tile = choose_tile(node, scope.group.pool_window, scope.target, scope.lanes)
        outputs, lanes = self.channels.outputs, scope.lanes
        self.channel_runs = vector_runs(
            outputs, lanes, runs(-(-outputs // lanes), self.tile.vectors)
        )
        self.weights = (
            PackedWeights(scope, node, self.channel_runs)
            if weight in scope.known and isinstance(node.op, Conv)
            else StoredWeights(scope, node)
        )
        self.sweeps = sweeps(node)
        heights = [len(down.outputs) // self.pool[0] for down in self.sweeps[0]]
        whole = all(height % self.tile.rows == 0 for height in heights)
        self.rows = (self.tile.rows if whole else 1) * self.pool[0]
        self.bands = heights[0] * self.pool[0] // self.rows
        self.order = self._order()

    def _order(self) -> Literal["channels", "rows", "tiles"]:
        """What a tile of weights serves before the next: every position, a row, or one tile."""
        weights, cache = 4 * self.node.inputs[1].type.size, self.scope.target.cache_bytes
        cells = 4 * (self.x.type.size + self.node.type.size) * self.scope.samples
        if weights > max(cells, cache // 4) or self.node.type.size == self.node.shape[0]:
            return "channels"
        return "rows" if weights > cache // 32 and self.scope.samples == 1 else "tiles"

    def emit(self) -> None:
        for channel, rows, columns in self._tiles():
            self._emit_tile(*channel, rows, columns)

    def _tiles(self) -> Iterator[tuple[tuple[Index, Index, int], Strip, Strip]]:
        """The larger operand is walked once, by the outer loop. The other is reread from cache."""
        if self.order == "channels":
            for channel in self._channels(shared=True):
                for band in self._bands(shared=False):
                    yield from ((channel, *strips) for strips in self._strips(band, shared=False))
            return
        by_columns = self.bands == 1 and all(len(axis) == 1 for axis in self.sweeps)
        for band in self._bands(shared=not by_columns):
            if self.order == "rows" and not by_columns:
                for channel in self._channels(shared=False):
                    yield from ((channel, *strips) for strips in self._strips(band, shared=False))
            else:
                for strips in self._strips(band, shared=by_columns):
                    yield from ((channel, *strips) for channel in self._channels(shared=False))

    def _channels(self, *, shared: bool) -> Iterator[tuple[Index, Index, int]]:
        grouped = self.channels.groups > 1
        with self.scope.loop(self.channels.groups, shared=shared and grouped) as group:
            for start, size in self.scope.tiles(self.channel_runs, shared=shared and not grouped):
                yield group, start, size

    def _bands(self, *, shared: bool) -> Iterator[Index]:
        with self.scope.loop(self.bands, shared=shared) as band:
            yield band * self.rows

    def _strips(self, top: Index, *, shared: bool) -> Iterator[tuple[Strip, Strip]]:
        for down, across in itertools.product(*self.sweeps):
            widths = runs(len(across.outputs) // self.pool[1], self.tile.columns)
            with self.scope.k.when(*top.inside(len(down.outputs))):
                for x, count in self.scope.tiles(widths, shared=shared):
                    columns = Strip(across, x * self.pool[1], count * self.pool[1])
                    yield Strip(down, top, self.rows), columns

    def _share(self, rows: Strip, columns: Strip) -> tuple[Index, int, int]:
        """Of the positions that use a tile's weights in one visit: those done, its own, and all."""
        width, own = len(columns.sweep.outputs), rows.count * columns.count
        if self.order == "channels":
            return (
                rows.first * width + columns.first * rows.count,
                own,
                len(rows.sweep.outputs) * width,
            )
        return columns.first * rows.count, own, rows.count * width

    def _input(self, *point: Index) -> Pointer:
        rank = self.x.type.rank
        pointer = self.scope.pointer(self.x, (point[0], *point[4 - rank :]))
        return replace(pointer, word="i32") if self.channels.paired else pointer

    def _emit_tile(
        self, group: Index, start: Index, size: int, rows: Strip, columns: Strip
    ) -> None:
        scope, channels = self.scope, self.channels
        first = group * channels.outputs + start
        outputs = vectors(first, size, scope.lanes)
        positions = list(itertools.product(range(rows.count), range(columns.count)))
        sums = [
            scope.k.variable(self._initial(o, whole.lanes), "sum")
            for o, whole in zip(outputs, self.weights.vectors(size), strict=True)
            for _ in positions
        ]

        def inputs(c: Index, u: Index, v: Index) -> list[Pointer]:
            down, across = rows.sweep.source, columns.sweep.source
            return [
                self._input(c, down(rows.first + i, u), across(columns.first + j, v))
                for i, j in positions
            ]

        def products(u: Index, v: Index, c: Index) -> list[Pair]:
            weights = self.weights.at(group, start, size, rows.tap(u), columns.tap(v), c)
            if channels.depthwise:
                own = zip(outputs, weights, strict=True)
                return [(w, x) for o, w in own for x in inputs(o, u, v)]
            if self.order != "tiles":
                self.weights.prefetch(group, start, size, u, v, c, *self._share(rows, columns))
            shared = inputs(group * channels.inputs + c * (1 + channels.paired), u, v)
            return [(w, x) for w in weights for x in shared]

        self._prefetch_next_row(outputs, rows, columns)
        taps = len(columns.sweep.taps)
        if channels.depthwise and 0 < taps <= UNROLLED_TAPS:  # a whole row shares its loads
            totals = contract(
                scope.k,
                sums,
                [rows.taps(unrolled=len(rows.sweep.taps) <= 3)],
                lambda u: [pair for v in range(taps) for pair in products(u, Index(v), Index())],
            )
        else:
            spans = [
                rows.taps(unrolled=False),
                columns.taps(unrolled=taps * channels.depth <= UNROLLED_TAPS),
                Span(channels.depth, unrolled=channels.depth <= UNROLLED_TAPS),
            ]
            if (
                spans[1].stop == taps
                and not spans[1].unrolled
                and self._channels_run_on(columns.sweep)
            ):
                spans[1:] = Span(1), Span(taps * channels.depth)
            totals = contract(scope.k, sums, spans, products)

        cells = [(o, rows.output(i), columns.output(j)) for o in outputs for i, j in positions]
        planar = planar_shape(self.node.shape)
        held = {
            relabel(cell, planar, self.node.shape): total.first(max(cell[0].lanes, scope.samples))
            for cell, total in zip(cells, totals, strict=True)
        }
        write_patch(scope, held, cells, planar)

    def _prefetch_next_row(self, outputs: list[Index], rows: Strip, columns: Strip) -> None:
        """A tile strides through memory in a way that the processor does not foresee.

        That hurts the outputs, and the inputs of a depthwise layer, which does little with each.
        """
        scope, down, across = self.scope, rows.sweep, columns.sweep
        if self.x.type.rank < 3 or self.order == "channels":
            return
        if scope.root.shape == self.node.shape:
            for o, j in itertools.product(outputs, range(columns.count)):
                scope.prefetch(scope.root, (o, rows.output(rows.count), columns.output(j)))
        if self.channels.depthwise:
            below = (
                rows.first * down.per_output
                + max(down.source(0, u) for u in (0, len(down.taps) - 1))
                + 1
            )
            left, width = across.source(columns.first, Index()), columns.count * across.per_output
            for o, i, j in itertools.product(outputs, range(down.per_output), range(width)):
                scope.prefetch(self.x, (o, below + i, left + j))

    def _channels_run_on(self, across: Sweep) -> bool:
        """Whether a tap's channels follow the last tap's, in both operands, so one loop serves."""
        strides, channels = self.scope.layouts[self.x].strides, self.channels
        run = strides[0] * channels.depth * (1 + channels.paired)
        packed = isinstance(self.weights, PackedWeights)
        return packed and not channels.depthwise and strides[-1] * across.per_tap == run

    def _initial(self, output: Index, lanes: int) -> Value:
        lanes = max(lanes, self.scope.samples)
        if not self.channels.paired:
            return number(0).widened(lanes)
        bias = self.scope.k.load(self.scope.pointer(self.node.inputs[2], (output,)))
        return bias.extended(lanes)
