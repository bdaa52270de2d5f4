"""A large tensor between a convolution and a window need never exist as a whole.

    Conv 1x1 -> [3 rows of 56] -> depthwise 3x3 -> [1 row] -> Conv 1x1

Each thread keeps the rows under the window in a ring, and the writer runs just ahead of the reader.
A thread that takes a band out of turn first fills its ring again.
"""

from typing import NamedTuple

from convloom.graph import Graph
from convloom.graph.ops.convolution import Conv
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.kernels.halo import has_whole_rows
from convloom.native.kernels.layout import Layout
from convloom.native.kernels.scope import Group
from convloom.native.tiles import ToTiles

_LEAST_WINDOWS = 4  # down the tensor; with fewer, filling a second thread's ring costs too much
_LEAST_ROW = 2048  # elements, which repay a call for each row


class LineBuffer(NamedTuple):
    """Row y of the reader's output needs `rows` rows, from `stride * y + start`."""

    stride: int
    start: int
    rows: int


def line_buffer(
    graph: Graph, writer: Group, reader: Group, layout: Layout, machine: Machine
) -> LineBuffer | None:
    """For the writer's output, which has `layout`. It holds if both kernels go row by row."""
    (x, *others), anchor = writer.outputs, reader.anchor
    if machine.training or others or not (writer.anchor and isinstance(writer.anchor.op, Conv)):
        return None
    if not (anchor and isinstance(anchor.op, Conv | ToTiles) and graph.only_user(x) is anchor):
        return None
    if x is not anchor.inputs[0] or x.type.rank != 3 or not has_whole_rows(layout):
        return None
    down, pooled = anchor.op.window.axes[0], reader.pool_window.planar[0].kernel
    if down.kernel == 1 or reader.outputs[0].shape[1:2] != (anchor.shape[1] // pooled,):
        return None
    rows = (pooled - 1) * down.stride + down.span
    is_large = layout.bytes > machine.target.cache_bytes // 2 and layout.strides[1] >= _LEAST_ROW
    # The writer's own input is then stored whole, so it should be the smaller of the two.
    grows = x.type.size >= writer.anchor.inputs[0].type.size
    if not either("line buffer", is_large and grows and x.shape[1] >= _LEAST_WINDOWS * rows):
        return None
    return LineBuffer(pooled * down.stride, -down.before, rows)
