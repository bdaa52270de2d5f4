"""A strided convolution as one of stride 1, which Winograd's method can take.

The elements that lie a stride apart are a phase, and each phase becomes channels of its own:

    Conv 7x7 stride 2 on 3 channels  ->  Conv 4x4 on 12 channels, of half the height and width
"""

import math

from convloom.graph import Constant, Node, Shape, Window
from convloom.graph.ops.convolution import Conv, ConvWeightGradient
from convloom.graph.ops.movement import Pad, Reshape, Take, Transpose
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.winograd import least_cycles
from convloom.native.ops import Copy, DirectConv, DotConv

_WORTHWHILE = 0.6  # of the direct time, since the phases and their tiles also take memory


def without_stride(node: Node, machine: Machine) -> Node | None:
    """A convolution or its weight gradient in phases, if that is estimated to be quicker."""
    op = node.op
    if not isinstance(op, Conv | ConvWeightGradient) or op.groups > 1 or op.window.rank != 2:
        return None
    if isinstance(op, DirectConv | DotConv):
        return None
    window, (x, other) = op.window, node.inputs[:2]
    has_taps_to_share = all(1 < a.stride < a.kernel and a.dilation == 1 for a in window.axes)
    if not has_taps_to_share or node.type.dtype != "float32":
        return None
    weight = other if isinstance(op, Conv) else Constant(node.shape)()
    taps = tuple(-(-axis.kernel // axis.stride) for axis in window.axes)
    sizes = [n + k - 1 for n, k in zip(window.output_shape(x.shape[1:]), taps, strict=True)]
    phases = _phases(x, window.stride, [axis.before for axis in window.axes], tuple(sizes))
    filters = _phases(weight, window.stride, [0, 0], taps)
    forward = Conv(Window.of(taps))(phases, filters, name=node.name)
    moving = phases.type.size * (2 if machine.samples > 1 or x.shape[0] < 8 else 0.2)
    direct = machine.cycles(Conv(window)(x, weight))
    if not either("phases", least_cycles(forward, machine) + moving < direct * _WORTHWHILE):
        return None
    if isinstance(op, Conv):
        return forward
    gradient = ConvWeightGradient(Window.of(taps), 1)(phases, other, name=node.name)
    return _merged(gradient, window.stride, node.shape)


def _phases(x: Node, strides: Shape, before: list[int], sizes: Shape) -> Node:
    """(..., channels, rows, columns)  ->  (..., phases * channels, *sizes)"""
    *leading, channels = x.shape[:-2]
    first, widths = len(leading), [(0, 0)] * (len(leading) + 1)
    for axis, (stride, start, size) in enumerate(
        zip(strides, before, sizes, strict=True), first + 1
    ):
        if start + x.shape[axis] > size * stride:
            x = Take(axis, range(max(size * stride - start, 1)))(x)
        widths.append((start, size * stride - start - x.shape[axis]))
    x = Pad(tuple(widths))(x) if any(map(any, widths)) else x
    x = Reshape((*leading, channels, sizes[0], strides[0], sizes[1], strides[1]))(x)
    x = Transpose((*range(first), *(first + axis for axis in (2, 4, 0, 1, 3))))(x)
    x = Reshape((*leading, math.prod(strides) * channels, *sizes))(x)
    return Copy(batched=x.type.batched)(x)


def _merged(weights: Node, strides: Shape, shape: Shape) -> Node:
    """The inverse of `_phases`, for weights."""
    (outputs, inputs, height, width), (rows, columns) = shape, weights.shape[2:]
    x = Transpose((0, 3, 4, 1, 5, 2))(Reshape((outputs, *strides, inputs, rows, columns))(weights))
    x = Reshape((outputs, inputs, rows * strides[0], columns * strides[1]))(x)
    return Take(3, range(width))(Take(2, range(height))(x))
