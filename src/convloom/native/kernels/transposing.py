"""A copy between the caller's array and a tensor whose lanes run along that array's outermost axis.

Those are samples, a picture's channels, or a weight's outputs. The array is a matrix with a row for
each, and square blocks of it are transposed in registers, so that both sides move whole vectors.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from convloom.graph import Input, Node
from convloom.graph.ops.elementwise import Identity
from convloom.graph.ops.movement import Reshape, Transpose
from convloom.kernels.index import Index, IndexLike, Pointer, lane
from convloom.kernels.language import Kernel
from convloom.kernels.values import Value, shuffle
from convloom.native.kernels.scope import Count, Scope, vector_runs
from convloom.native.kernels.weight_gradient import Range, nested
from convloom.native.ops import Copy

_LEAST_SIDE = 8  # of the matrix
_BLOCKS_TO_SHARE = 8


@dataclass(frozen=True)
class Transposition:
    array: Node
    tensor: Node
    rows: int
    row_axis: int | None  # of the tensor; None for the samples
    column_axes: Sequence[int]  # innermost first
    outer_axes: Sequence[int] = ()  # of a stack of such matrices, outermost first

    @staticmethod
    def of(scope: Scope) -> "Transposition | None":
        """The kernel's whole work, if it is one."""
        chain = [scope.root]
        while len(chain) == 1 or chain[-1] not in scope.layouts:
            if not isinstance(chain[-1].op, Copy | Identity | Reshape | Transpose):
                return None
            chain.append(chain[-1].inputs[0])
        kinds = {(x.type.dtype, x.type.batched) for x in chain}
        if len(scope.group.outputs) > 1 or kinds != {("float32", scope.root.type.batched)}:
            return None
        if _is_array(scope, chain[-1]):
            chain.reverse()
        array, tensor, order = chain[0], chain[-1], _axis_order(chain)
        if order is None or not _is_array(scope, array) or _is_array(scope, tensor):
            return None
        layout = scope.layouts[tensor]
        if layout.samples > 1:
            is_wide = tensor.type.size >= _LEAST_SIDE
            return (
                Transposition(array, tensor, layout.samples, None, order[::-1]) if is_wide else None
            )
        at = next((at for at, axis in enumerate(order) if layout.strides[axis] == 1), None)
        if at is None or (at and tensor.type.batched):
            return None
        axis, columns = order[at], order[:at:-1]
        found = Transposition(array, tensor, tensor.shape[axis], axis, columns, order[:at])
        return found if min(found.rows, found._columns) >= _LEAST_SIDE else None

    def emit(self, scope: Scope) -> None:
        lanes = scope.target.lanes
        down, across = (vector_runs(n, lanes, 1) for n in (self.rows, self._columns))
        scope.rows_per_part[self.array] = 0
        if self.outer_axes:
            count = math.prod(self.tensor.shape[axis] for axis in self.outer_axes)
            with scope.loop(count, shared=True) as matrix:
                for rows, columns in nested(scope, down, across):
                    self._emit_block(scope, rows, columns, matrix)
        elif self.rows >= _BLOCKS_TO_SHARE * lanes:
            for rows in scope.tiles(down, shared=True):
                for columns in scope.tiles(across):
                    self._emit_block(scope, rows, columns)
        else:
            for columns in scope.tiles(across, shared=True):
                for rows in scope.tiles(down):
                    self._emit_block(scope, rows, columns)

    @property
    def _columns(self) -> int:
        return math.prod(self.tensor.shape[axis] for axis in self.column_axes)

    def _emit_block(self, scope: Scope, rows: Range, columns: Range, matrix: IndexLike = 0) -> None:
        k, (top, height), (left, width) = scope.k, rows, columns
        sources = [
            self._row(scope, top + i + matrix * self.rows) + left + lane(width)
            for i in range(height)
        ]
        targets = [self._column(scope, matrix, top + lane(height), left + j) for j in range(width)]
        if self.array is scope.root:
            sources, targets = targets, sources
        vectors = _transposed(k, [k.load(source) for source in sources], scope.target.lanes)
        # Rows past a batch's end have the address of its last sample, whose own row must win.
        for target, vector in reversed(list(zip(targets, vectors, strict=False))):
            k.store(target, vector.first(len(sources)))

    def _row(self, scope: Scope, row: Index) -> Pointer:
        if self.row_axis is None:
            row = row.at_most(scope.count(Count.SAMPLES_LEFT, 1) - 1)
        return scope.base(self.array, "f32") + row * self._columns

    def _column(self, scope: Scope, matrix: IndexLike, rows: Index, column: Index) -> Pointer:
        point = [
            rows if axis == self.row_axis else Index() for axis in range(self.tensor.type.rank)
        ]
        for flat, axes in ((column, self.column_axes), (Index.of(matrix), self.outer_axes[::-1])):
            for axis in axes:
                is_last = axis == axes[-1]
                flat, point[axis] = (
                    (flat, flat) if is_last else divmod(flat, self.tensor.shape[axis])
                )
        return scope.pointer(self.tensor, point)


def _is_array(scope: Scope, x: Node) -> bool:
    return scope.layouts[x].external or (isinstance(x.op, Input) and x.type.rank == 1)


def _axis_order(chain: Sequence[Node]) -> list[int] | None:
    """The last node's axes longer than 1, as they lie in the first, which is row-major."""

    def long_axes(x: Node) -> list[int]:
        return [axis for axis, size in enumerate(x.shape) if size > 1]

    order = long_axes(chain[0])
    for near, far in itertools.pairwise(chain):
        op = far.op if far.inputs[:1] == (near,) else near.op
        before, after = long_axes(near), long_axes(far)
        if isinstance(op, Transpose):
            moved = op.inverse().order if far.inputs[:1] == (near,) else op.order
            order = [moved[axis] for axis in order]
        elif order == before:
            order = after
        elif [near.shape[axis] for axis in before] == [far.shape[axis] for axis in after]:
            order = [after[before.index(axis)] for axis in order]
        else:
            return None
    return order


def _transposed(k: Kernel, rows: Sequence[Value], size: int) -> list[Value]:
    """Each round swaps the two off-diagonal blocks within every block of twice their side."""
    vectors = [rows[min(i, len(rows) - 1)].extended(size) for i in range(size)]
    for side in (1 << power for power in range(size.bit_length() - 1)):
        upper = tuple(size + i - side if i & side else i for i in range(size))
        lower = tuple(size + i if i & side else i + side for i in range(size))
        for i in (i for i in range(size) if not i & side):
            a, b = vectors[i], vectors[i + side]
            vectors[i], vectors[i + side] = k.let(shuffle(a, b, upper)), k.let(shuffle(a, b, lower))
    return vectors
