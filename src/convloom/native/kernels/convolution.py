"""The kernel of a convolution, a dense layer or their input gradient, with its epilogue."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from convloom.graph import Node, planar_shape
from convloom.graph.ops.convolution import Conv
from convloom.kernels.contraction import Pair, Span, contract, full_runs
from convloom.kernels.index import Index, Pointer
from convloom.kernels.values import Dot, Value, concatenate, number
from convloom.native.kernels.depthwise import MOST_HELD_TAPS, VECTORS_PER_LOAD, add_columns
from convloom.native.kernels.elements import write_patch
from convloom.native.kernels.nest import LoopOrder, Nest, Outputs, Strip
from convloom.native.kernels.scope import Scope, relabel, vectors
from convloom.native.kernels.sweeps import UNROLLED_TAPS
from convloom.native.kernels.weights import PackedWeights, StoredWeights
from convloom.native.ops import ELEMENTS


class ConvolutionKernel:
    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node, self.nest = scope, node, Nest(scope, node)
        self.x, self.channels = node.inputs[0], self.nest.channels
        self.weights = StoredWeights(scope, node)
        is_packed = node.inputs[1] in scope.known and isinstance(node.op, Conv)
        self._whole_rows = is_packed and self._taps_are_adjacent()
        if is_packed:
            self.weights = PackedWeights(scope, node, self.nest.channel_runs, self._whole_rows)

    def _taps_are_adjacent(self) -> bool:
        """Whether a tap's channels follow the last tap's, so that a row of taps is one run."""
        channels, strides = self.channels, self.scope.layouts[self.x].strides
        (across, *_), run = self.nest.sweeps[1], strides[0] * channels.inputs
        if channels.depthwise or strides[-1] * across.per_tap != run:
            return False
        saves_products = channels.inputs % channels.terms != 0
        return saves_products or not across.skips_taps(self.nest.tile.columns * self.nest.pool[1])

    def emit(self) -> None:
        scope = self.scope
        for outputs, rows, columns in self.nest:
            self._prefetch_next_row(outputs, rows, columns)
            for scope.item in self.nest.items:
                if scope.item is not None:
                    self._prefetch_for_batch(outputs, rows, columns)
            sums, count = self._sums(outputs, rows, columns), rows.count * columns.count
            for at, scope.item in enumerate(self.nest.items):
                self._finish([vector[at * count :] for vector in sums], outputs, rows, columns)

    def _finish(
        self, sums: Sequence[Sequence[Value]], outputs: Outputs, rows: Strip, columns: Strip
    ) -> None:
        scope, planar, held, points = self.scope, planar_shape(self.node.shape), {}, []
        places = [(rows.output(i), columns.output(j)) for i, j in _positions(rows, columns)]
        # Narrow results are finished several vectors at a time, to fill one when stored.
        together = scope.store_lanes // scope.lanes
        for at, channel in enumerate(self._vectors(outputs, together)):
            for position, place in enumerate(places):
                parts = [vector[position] for vector in sums[at * together :][:together]]
                total = concatenate(parts).first(channel.lanes * scope.samples)
                points.append((channel, *place))
                held[relabel(points[-1], planar, self.node.shape)] = total
        write_patch(scope, held, points, planar)

    def _vectors(self, outputs: Outputs, together: int = 1) -> list[Index]:
        first = outputs.group * self.channels.outputs + outputs.start
        return vectors(first, outputs.size, self.scope.lanes * together)

    def _sums(self, outputs: Outputs, rows: Strip, columns: Strip) -> list[Sequence[Value]]:
        """For each vector of channels, the sum at each position of each item."""
        k, count = self.scope.k, rows.count * columns.count * len(self.nest.items)
        starts = map(self._initial, self._vectors(outputs), self.weights.vectors(outputs))
        sums = [[k.variable(start, "sum") for _ in range(count)] for start in starts]
        if self.channels.depthwise and self.channels.dot:
            self._add_columns(self.channels.dot, sums, outputs, rows, columns)
            return [list(map(k.let, vector)) for vector in sums]
        totals = self._contract([*itertools.chain(*sums)], outputs, rows, columns)
        return [totals[start : start + count] for start in range(0, len(totals), count)]

    def _contract(
        self, sums: list[Value], outputs: Outputs, rows: Strip, columns: Strip
    ) -> list[Value]:
        k, channels, positions = self.scope.k, self.channels, _positions(rows, columns)
        own, taps = self._vectors(outputs), len(columns.sweep.taps)
        # With one position, every weight is read once and in order, which needs no help.
        reuses_weights = self.nest.loop_order is not LoopOrder.ROWS_COLUMNS_FILTERS
        reuses_weights &= self.node.type.size > self.node.shape[0]

        def inputs(c: Index, u: Index, v: Index) -> list[Pointer]:
            found = [
                self._input(c, rows.source(i, u), columns.source(j, v), item=item)
                for item in self.nest.items
                for i, j in positions
            ]
            return [replace(x, word="i32") for x in found] if channels.dot else found

        def products(u: Index, v: Index, c: Index) -> list[Pair]:
            step = rows.tap(u), columns.tap(v), c
            weights = self.weights.at(outputs, step)
            if channels.depthwise:
                return [(w, x) for o, w in zip(own, weights, strict=True) for x in inputs(o, u, v)]
            if isinstance(self.weights, PackedWeights) and reuses_weights:
                self.weights.prefetch(outputs, step, self.nest.progress(rows, columns))
            elif self.scope.item is not None:  # the items take turns to fetch the next weights
                turn = len(weights) + self.nest.turn % len(weights)
                k.effect("prefetch", weights[0].first_lane + turn * self.scope.lanes)
            shared = inputs(outputs.group * channels.inputs + c * channels.terms, u, v)
            return [(w, x) for w in weights for x in shared]

        def row_of_products(u: Index) -> list[Pair]:
            return [pair for v in range(taps) for pair in products(u, Index(v), Index())]

        if channels.depthwise and 0 < taps <= UNROLLED_TAPS:  # a row's taps share their loads
            spans = [rows.taps(unrolled=len(rows.sweep.taps) <= 3)]
            return contract(k, sums, spans, row_of_products)
        depth = channels.words(taps if self._whole_rows else 1)
        unrolled = taps * depth <= UNROLLED_TAPS
        across = Span(1) if self._whole_rows else columns.taps(unrolled=unrolled)
        spans = [rows.taps(unrolled=False), across, Span(depth, unrolled=depth <= UNROLLED_TAPS)]
        return contract(k, sums, spans, products, channels.dot)

    def _add_columns(
        self, dot: Dot, sums: list[list[Value]], outputs: Outputs, rows: Strip, columns: Strip
    ) -> None:
        height, width = len(rows.sweep.taps), len(columns.sweep.taps)
        positions, k = _positions(rows, columns), self.scope.k
        blocks = full_runs(width, MOST_HELD_TAPS)
        for at, channel in enumerate(self._vectors(outputs, VECTORS_PER_LOAD)):
            own = slice(at * VECTORS_PER_LOAD, (at + 1) * VECTORS_PER_LOAD)
            for top, count in self.scope.tiles(full_runs(height, dot.terms)):
                for left, taps in self.scope.tiles(blocks):
                    steps = ((top // dot.terms, left + v, Index()) for v in range(taps))
                    weights = [self.weights.at(outputs, step)[own] for step in steps]
                    sources = [
                        [
                            tuple(
                                self._input(
                                    channel, rows.source(i, top + u), columns.source(j, left + v)
                                )
                                for u in range(count)
                            )
                            for v in range(taps)
                        ]
                        for i, j in positions
                    ]
                    add_columns(k, dot, sums[own], weights, sources)

    def _input(self, channel: Index, *place: Index, item: Index | None = None) -> Pointer:
        return self.scope.pointer(self.x, (channel, *place[3 - self.x.type.rank :]), item)

    def _initial(self, channel: Index, padded: Index) -> Value:
        lanes, (_, _, *bias) = padded.lanes * self.scope.samples, self.node.inputs
        if not bias:
            return number(0, ELEMENTS[self.node.type.dtype]).widened(lanes)
        return self.scope.k.load(self.scope.pointer(bias[0], (channel,))).extended(lanes)

    def _prefetch_for_batch(self, outputs: Outputs, rows: Strip, columns: Strip) -> None:
        """The tile's own results, and its share of the next group's inputs."""
        scope, channels, spatial = self.scope, self.channels, 3 - self.x.type.rank
        for channel, (i, j) in itertools.product(self._vectors(outputs), _positions(rows, columns)):
            place = (rows.output(i), columns.output(j))[spatial:]
            scope.fetch(self.node, (channel, *place))
            if channels.groups > 1:
                own = (channel - outputs.group * channels.outputs).split()[0]
                ahead = (
                    outputs.group + 1
                ) * channels.inputs + own * channels.inputs // channels.outputs
                scope.fetch(self.x, (ahead, *place))

    def _prefetch_next_row(self, outputs: Outputs, rows: Strip, columns: Strip) -> None:
        """A tile strides through memory in a way that the processor does not foresee.

        That hurts the outputs, and the inputs of a depthwise layer, which does little with each.
        """
        scope, down, own = self.scope, rows.sweep, self._vectors(outputs)
        if self.x.type.rank < 3 or self.nest.loop_order is LoopOrder.FILTERS_ROWS_COLUMNS:
            return
        for channel, j in itertools.product(own, range(columns.count)):
            below = channel, rows.output(rows.count), columns.output(j)
            scope.prefetch_epilogue(self.node.shape, below)
        if self.channels.depthwise:
            lowest = rows.source(0, Index(len(down.taps) - 1 if down.per_tap > 0 else 0))
            left, width = columns.source(0, Index()), columns.count * columns.sweep.per_output
            for channel, i, j in itertools.product(own, range(down.per_output), range(width)):
                scope.prefetch(self.x, (channel, lowest + 1 + i, left + j))


def _positions(rows: Strip, columns: Strip) -> list[tuple[int, int]]:
    return list(itertools.product(range(rows.count), range(columns.count)))
