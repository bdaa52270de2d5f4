"""The kernel of a convolution, a dense layer or their input gradient, with its epilogue."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from convloom.graph import Node, planar_shape
from convloom.graph.ops.convolution import Conv
from convloom.kernels.cells import write_patch
from convloom.kernels.contraction import Pair, Span, contract, runs
from convloom.kernels.index import Index, Pointer
from convloom.kernels.scope import Scope, relabel, vector_runs, vectors
from convloom.kernels.sweeps import Sweep, sweeps
from convloom.kernels.tiling import Channels, choose_tile
from convloom.kernels.values import Value, number
from convloom.kernels.weights import PackedWeights, StoredWeights

_UNROLLED_STEPS = 5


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

    def emit(self) -> None:
        """The larger operand is walked once, in the outer loop; the other is reread from cache."""
        weights = self.node.inputs[1].type.size
        cells = (self.x.type.size + self.node.type.size) * self.scope.samples
        heavy = weights > max(cells, self.scope.target.cache_bytes // 16)
        if heavy or self.node.type.size == self.node.shape[0]:
            for channel in self._channel_tiles(shared=True):
                for rows, columns in self._position_tiles(shared=False):
                    self._emit_tile(*channel, rows, columns)
        else:
            for rows, columns in self._position_tiles(shared=True):
                for channel in self._channel_tiles(shared=False):
                    self._emit_tile(*channel, rows, columns)

    def _channel_tiles(self, *, shared: bool) -> Iterator[tuple[Index, Index, int]]:
        grouped = self.channels.groups > 1
        with self.scope.loop(self.channels.groups, shared=shared and grouped) as group:
            for start, size in self.scope.tiles(self.channel_runs, shared=shared and not grouped):
                yield group, start, size

    def _position_tiles(self, *, shared: bool) -> Iterator[tuple[Strip, Strip]]:
        scope, (downs, acrosses) = self.scope, sweeps(self.node)
        rows = self.tile.rows * self.pool[0]
        if any(len(down.outputs) // self.pool[0] % self.tile.rows for down in downs):
            rows = self.pool[0]
        bands = len(downs[0].outputs) // rows
        by_columns = shared and bands == len(downs) == len(acrosses) == 1
        with scope.loop(bands, shared=shared and not by_columns) as band:
            for down, across in itertools.product(downs, acrosses):
                width = len(across.outputs) // self.pool[1]
                with scope.k.when(*(band * rows).inside(len(down.outputs))):
                    for x, count in scope.tiles(runs(width, self.tile.columns), shared=by_columns):
                        columns = Strip(across, x * self.pool[1], count * self.pool[1])
                        yield Strip(down, band * rows, rows), columns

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
            shared = inputs(group * channels.inputs + c * (1 + channels.paired), u, v)
            return [(w, x) for w in weights for x in shared]

        taps = len(columns.sweep.taps)
        if channels.depthwise and 0 < taps <= _UNROLLED_STEPS:  # a whole row shares its loads
            totals = contract(
                scope.k,
                sums,
                [rows.taps(unrolled=len(rows.sweep.taps) <= 3)],
                lambda u: [pair for v in range(taps) for pair in products(u, Index(v), Index())],
            )
        else:
            spans = [
                rows.taps(unrolled=False),
                columns.taps(unrolled=taps * channels.depth <= _UNROLLED_STEPS),
                Span(channels.depth, unrolled=channels.depth <= _UNROLLED_STEPS),
            ]
            totals = contract(scope.k, sums, spans, products)

        cells = [(o, rows.output(i), columns.output(j)) for o in outputs for i, j in positions]
        planar = planar_shape(self.node.shape)
        held = {
            relabel(cell, planar, self.node.shape): total.first(max(cell[0].lanes, scope.samples))
            for cell, total in zip(cells, totals, strict=True)
        }
        write_patch(scope, held, cells, planar)

    def _initial(self, output: Index, lanes: int) -> Value:
        lanes = max(lanes, self.scope.samples)
        if not self.channels.paired:
            return number(0).widened(lanes)
        bias = self.scope.k.load(self.scope.pointer(self.node.inputs[2], (output,)))
        return bias.extended(lanes)
