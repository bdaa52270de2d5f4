"""The kernels of Winograd's transforms: a small matrix down each column, then along each row."""

from collections.abc import Iterator, Sequence
from functools import cache, reduce

from convloom.graph import Node, Shape
from convloom.graph.ops.tiles import FromTiles, Matrix, ToTiles
from convloom.kernels.cells import Cells, write_patch
from convloom.kernels.contraction import runs
from convloom.kernels.index import Index, lane
from convloom.kernels.language import Kernel
from convloom.kernels.scope import Point, Scope, relabel, vector_runs
from convloom.kernels.values import Value, fma

Terms = tuple[tuple[float, Value], ...]


def _combine(terms: Terms) -> Value:
    """A weighted sum in the fewest instructions: a weight of 1 starts it for free."""
    (weight, first), *others = sorted(terms, key=lambda term: term[0] != 1)

    def add(total: Value, term: tuple[float, Value]) -> Value:
        weight, value = term
        return (
            total + value
            if weight == 1
            else total - value
            if weight == -1
            else fma(value, weight, total)
        )

    return reduce(add, others, first if weight == 1 else first * weight)


def _transform(k: Kernel, matrix: Matrix, cells: Sequence[Value]) -> list[Value]:
    """matrix @ cells. Points come as p and -p, so columns or rows pair up and share work."""
    columns = list(zip(*matrix, strict=True))
    paired = [i for i in range(1, len(columns) - 1, 2) if _mirrored(columns[i], columns[i + 1])]
    results = []
    for index, row in enumerate(matrix):
        terms = {i: (weight, cells[i]) for i, weight in enumerate(row) if weight}
        for i in paired:
            if terms.pop(i + 1, None):
                terms[i] = (
                    row[i],
                    cells[i] + cells[i + 1] if row[i] == row[i + 1] else cells[i] - cells[i + 1],
                )
        first = index - (index + 1) % 2
        if not paired and 0 < first < len(matrix) - 1 and _mirrored(*matrix[first : first + 2]):
            even, odd = (
                tuple((w, cells[i]) for i, w in enumerate(matrix[first]) if w and i % 2 == parity)
                for parity in (0, 1)
            )
            factor = odd[-1][0]
            rest = _combine(tuple((weight / factor, cell) for weight, cell in odd))
            results.append(
                _combine(((1, _combine(even)), (factor if index == first else -factor, rest)))
            )
        else:
            results.append(_combine(tuple(terms.values())))
    return [k.let(result) for result in results]


@cache
def _mirrored(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return (
        len(a) > 1
        and all(x == (-y if i % 2 else y) for i, (x, y) in enumerate(zip(a, b, strict=True)))
        and any(a[1::2])
        and any(a[::2])
    )


def _tiles(scope: Scope, leading: Shape, grid: Shape) -> Iterator[tuple[Point, Index, Index]]:
    """Each vector of channels of each tile. Weights have a second leading axis, and one tile."""
    channels, *inputs = leading
    lanes = scope.lanes
    tiling = vector_runs(channels, lanes, runs(-(-channels // lanes), 1))
    with (
        scope.loop(inputs[0] if inputs else 1, shared=bool(inputs)) as other,
        scope.loop(grid[0], shared=not inputs and grid[0] > 1) as y,
        scope.loop(grid[1], shared=not inputs and grid[0] == 1) as x,
    ):
        for start, size in scope.tiles(tiling):
            yield (start + lane(size), other)[: len(leading)], y, x


def emit_to_tiles(scope: Scope, node: Node, op: ToTiles) -> None:
    k, (image,), (down, across) = scope.k, node.inputs, op.window.slides
    for (c, *rest), y, x in _tiles(scope, image.shape[:-2], node.shape[-2:]):
        top, left = y * down.stride - down.before, x * across.stride - across.before
        columns = []
        for j in range(across.kernel):
            cells = [
                Cells(scope).read(image, (c, *rest, top + i, left + j)) for i in range(down.kernel)
            ]
            columns.append(_transform(k, op.rows, cells))
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, value in enumerate(_transform(k, op.columns, row)):
                channel = c + (i * len(op.columns) + j) * image.shape[0]
                point = relabel((channel, *rest, y, x), node.shape, node.shape)
                Cells(scope, {point: value}).write(point, node.shape)


def emit_from_tiles(scope: Scope, node: Node, op: FromTiles) -> None:
    k, (tiles,) = scope.k, node.inputs
    height, width = len(op.rows[0]), len(op.columns[0])
    pool_rows = scope.group.pool_window.planar[0].kernel
    for (c, *rest), y, x in _tiles(scope, node.shape[:-2], tiles.shape[-2:]):
        columns = []
        for j in range(width):
            channels = [c + (i * width + j) * node.shape[0] for i in range(height)]
            cells = [Cells(scope).raw(tiles, (channel, *rest, y, x)) for channel in channels]
            columns.append(_transform(k, op.rows, cells))
        rows = list(zip(*columns, strict=True))
        for top in range(0, len(rows), pool_rows):
            patch = {
                (c, *rest, y * len(rows) + i, x * len(op.columns) + j): value
                for i in range(top, top + pool_rows)
                for j, value in enumerate(_transform(k, op.columns, rows[i]))
            }
            held = {relabel(cell, node.shape, node.shape): value for cell, value in patch.items()}
            write_patch(scope, held, list(patch), node.shape)
