"""Kernels that visit each element of their output once: maps, and sums along axes or items."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from convloom.graph import Node, Shape, planar_shape
from convloom.graph.ops.reduction import Reduce
from convloom.kernels.contraction import Span, full_runs, zeros
from convloom.kernels.index import Index, lane
from convloom.kernels.values import Value, concatenate, number, shuffle
from convloom.native.kernels.elements import ElementReader, pools_along_memory, write_patch
from convloom.native.kernels.maths import LANE_SUMS, lane_sums
from convloom.native.kernels.reducing import (
    COMBINE,
    accumulator,
    fills_vectors,
    reduced_in_vectors,
    reducing,
)
from convloom.native.kernels.scope import Count, Point, Scope, relabel, vector_runs, vectors

_INDEPENDENT_SUMS = 8  # enough to hide an addition's latency
_MOST_INTERLEAVED = 4
_NEIGHBOURING_VECTORS = 4
_PATCH = 4  # columns


def sweep(scope: Scope, shape: Shape, lanes: int, unroll: int = 1) -> Iterator[list[Point]]:
    """Cover the output in memory order, up to `unroll` neighbouring vectors at a time."""
    own = scope.root.shape
    outer = scope.layouts[scope.root].order
    inner = outer.pop() if outer else None
    if len(own) == 3 and 1 in outer:  # rows first, so that kernels can share bands of them
        outer.sort(key=lambda axis: axis != 1)
    point = [Index()] * len(own)

    def visit(axes: Sequence[int], shared: bool) -> Iterator[list[Point]]:
        if axes:
            with scope.loop(own[axes[0]], shared=shared) as point[axes[0]]:
                yield from visit(axes[1:], False)
        elif inner is None:
            yield [relabel(point, own, shape)]
        else:
            tiling = vector_runs(own[inner], lanes, unroll)
            for start, size in scope.tiles(tiling, shared=shared):
                elements = vectors(start, size, lanes)
                yield [
                    relabel([*point[:inner], at, *point[inner + 1 :]], own, shape)
                    for at in elements
                ]

    yield from visit(outer, True)


def _finish(scope: Scope, anchor: Node, points: Sequence[Point], values: Sequence[Value]) -> None:
    for point, value in zip(points, values, strict=True):
        ElementReader(scope, {point: scope.k.let(value)}).write(point, anchor.shape)


def emit_map(scope: Scope) -> None:
    root, layout = scope.root, scope.layouts[scope.root]
    few_channels = root.type.rank in (2, 3) and 1 < root.shape[0] <= _MOST_INTERLEAVED
    is_dense = few_channels and layout.strides[-1] == root.shape[0] and layout.strides[0] == 1
    if _is_patchwise(scope):
        _emit_map_by_patches(scope)
        return
    if is_dense and scope.lanes > 1 and scope.group.outputs == [root] and root.shape[-1] > 1:
        _emit_interleaving_map(scope)
        return
    terms_in_lanes = any(pools_along_memory(scope, node) for node in scope.group.members)
    if not terms_in_lanes and scope.shares_channels:
        _emit_map_by_channels(scope)
        return
    for (point,) in sweep(scope, root.shape, 1 if terms_in_lanes else scope.store_lanes):
        ElementReader(scope).write(point, root.shape)


def _emit_map_by_channels(scope: Scope) -> None:
    (channels, height, width), lanes = scope.root.shape, scope.store_lanes
    for start, size in scope.tiles(
        vector_runs(channels, lanes, _NEIGHBOURING_VECTORS), shared=True
    ):
        with scope.loop(height) as y, scope.loop(width) as x:
            for channel in vectors(start, size, lanes):
                ElementReader(scope).write((channel, y, x), scope.root.shape)


def _is_patchwise(scope: Scope) -> bool:
    """Whether a map in training takes several columns at a time, to share what they both read."""
    root, layout = scope.root, scope.layouts[scope.root]
    if scope.group.sums:
        return True
    if not (scope.training and root.type.batched and root.type.rank in (2, 3)):
        return False
    operands = (x for member in scope.group.members for x in member.inputs)
    has_shared = any(x.shape[-1:] < root.shape[-1:] for x in operands)
    return has_shared and layout.order[-1:] == [0] and root.shape[0] > _MOST_INTERLEAVED


def _emit_map_by_patches(scope: Scope) -> None:
    shape = channels, height, width = planar_shape(scope.root.shape)
    columns = full_runs(width, width if width < 2 * _PATCH else _PATCH)
    with scope.loop(height, shared=height > 1) as y:
        for x, count in scope.tiles(columns, shared=height == 1):
            for c, size in scope.tiles(vector_runs(channels, scope.lanes, 1)):
                write_patch(scope, {}, [(c + lane(size), y, x + j) for j in range(count)], shape)


def clear_sums(scope: Scope) -> None:
    """Ahead of a written kernel's first part. One thread runs all its parts, in order."""
    k = scope.k
    rest, k.body = k.body, []
    is_first = [scope.count(Count.FIRST_PART).equals(0)] if scope.parts > 1 else []
    with k.when(*is_first):
        for total in scope.group.sums:
            for c, size in scope.tiles(vector_runs(total.shape[0], scope.lanes, 1)):
                place = scope.pointer(total, (c + lane(size), *[0] * (total.type.rank - 1)))
                k.store(place, number(0))
    k.body += rest


def _emit_interleaving_map(scope: Scope) -> None:
    """A few channels would leave lanes idle, so vectors run along a row, one for each channel."""
    root, (channels, *height, width) = scope.root, scope.root.shape
    with scope.loop(math.prod(height), shared=bool(height)) as y:
        for x, size in scope.tiles(vector_runs(width, scope.lanes, 1), shared=not height):
            row, reader = (y,) * len(height), ElementReader(scope)
            points = [(Index(c), *row, x + lane(size)) for c in range(channels)]
            whole = concatenate([reader.typed(root, point).widened(size) for point in points])
            order = tuple(c * size + at for at in range(size) for c in range(channels))
            place = scope.pointer(root, (0, *row, x)) + lane(len(order))
            scope.k.store(place, shuffle(whole, whole, order))


def emit_reduce(scope: Scope, anchor: Node, op: Reduce) -> None:
    (x,) = anchor.inputs
    inner = next((axis for axis in op.axes if fills_vectors(scope, x, axis)), None)
    axes = sorted(op.axes, key=lambda axis: (axis == inner, axis))
    extents, neutral = (
        [x.shape[axis] for axis in axes],
        number(0 if op.kind == "sum" else -math.inf),
    )

    def term(point: Point, along: Point) -> Value:
        moved = dict(zip(axes, along, strict=True))
        return ElementReader(scope).read(x, tuple(moved.get(*at) for at in enumerate(point)))

    if inner is not None:
        for (point,) in sweep(scope, anchor.shape, 1):
            total = reduced_in_vectors(scope, op.kind, neutral, extents, partial(term, point))
            _finish(scope, anchor, [point], [total])
        return
    for points in sweep(scope, anchor.shape, scope.lanes, _INDEPENDENT_SUMS):
        totals = [accumulator(scope, x, point, neutral) for point in points]
        for along, into in reducing(scope.k, op.kind, totals, list(map(Span, extents))):
            for total, point in zip(into, points, strict=True):
                scope.k.assign(total, COMBINE[op.kind](total, term(point, along)))
        _finish(scope, anchor, points, totals)


def _sum_items(scope: Scope, x: Node, points: Sequence[Point]) -> list[Value]:
    k = scope.k
    totals = [zeros(k, 1, scope.pointer(x, point).offset.lanes)[0] for point in points]
    with k.loop(scope.count(Count.ITEMS if x.type.batched else Count.BUNDLES)) as item:
        for total, point in zip(totals, points, strict=True):
            k.assign(total, total + k.load(scope.pointer(x, point, item)))
    return totals


def emit_total(scope: Scope, anchor: Node) -> None:
    for points in sweep(scope, anchor.shape, scope.lanes, _INDEPENDENT_SUMS):
        _finish(scope, anchor, points, _sum_items(scope, anchor.inputs[0], points))


def emit_batch_sum(scope: Scope, anchor: Node) -> None:
    for points in sweep(scope, anchor.shape, 1, LANE_SUMS):
        first, last = points[0], points[-1]
        across = tuple(
            a if a == b else a + lane(len(points)) for a, b in zip(first, last, strict=True)
        )
        _finish(scope, anchor, [across], [lane_sums(_sum_items(scope, anchor.inputs[0], points))])
