"""A strided convolution as one of stride 1, which Winograd's method can take.

The elements that lie a stride apart are a phase, and each phase becomes channels of its own:

    Conv 7x7 stride 2 on 3 channels  ->  Conv 4x4 on 12 channels, of half the height and width
"""

import math
import operator
from itertools import chain

from convloom.graph import Constant, Input, Node, Shape, Window
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.movement import Pad, Reshape, Take, Transpose
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.winograd import least_cycles
from convloom.native.ops import Copy, DirectConv, DotConv

_WORTHWHILE = 0.6  # of the direct time, since the phases and their tiles also take memory


def without_stride(node: Node, machine: Machine) -> Node | None:
    """A convolution or one of its gradients in phases, if that is estimated to be quicker."""
    op = node.op
    if not isinstance(op, Conv | ConvInputGradient | ConvWeightGradient) or op.groups > 1:
        return None
    if isinstance(op, DirectConv | DotConv) or node.type.dtype != "float32":
        return None
    if not op.window.rank or not (
        machine.training or (isinstance(op, Conv) and op.window.rank == 2)
    ):
        return None
    window, (x, other) = op.window, node.inputs[:2]
    if not all(1 < axis.stride < axis.kernel and axis.dilation == 1 for axis in window.axes):
        return None
    image = Input(node.type)() if isinstance(op, ConvInputGradient) else x
    weight = Constant(node.shape)() if isinstance(op, ConvWeightGradient) else other
    taps = tuple(-(-axis.kernel // axis.stride) for axis in window.axes)
    sizes = [n + k - 1 for n, k in zip(window.output_shape(image.shape[1:]), taps, strict=True)]
    before, unpadded = [axis.before for axis in window.axes], [0] * window.rank
    phases = _phases(image, window.stride, before, tuple(sizes)).named(node.name)
    filters = _phases(weight, window.stride, unpadded, taps)
    forward = Conv(Window.of(taps))(phases, filters, name=node.name)
    moving = phases.type.size * (2 if machine.samples > 1 or image.shape[0] < 8 else 0.2)
    direct = machine.cycles(Conv(window)(image, weight))
    if not either("phases", least_cycles(forward, machine) + moving < direct * _WORTHWHILE):
        return None
    if isinstance(op, Conv):
        return forward
    if isinstance(op, ConvInputGradient):
        gradient = ConvInputGradient(Window.of(taps), 1, phases.shape)(x, filters, name=node.name)
        return _merged(gradient, window.stride, before, node.shape)
    gradient = ConvWeightGradient(Window.of(taps), 1)(phases, other, name=node.name)
    return _merged(gradient, window.stride, unpadded, node.shape)


def _order(first: int, rank: int) -> Transpose:
    """(..., channels, size, phase, size, phase)  ->  (..., phase, phase, channels, size, size)"""
    end = first + 1 + 2 * rank
    return Transpose((*range(first), *range(first + 2, end, 2), first, *range(first + 1, end, 2)))


def _phases(x: Node, strides: Shape, before: list[int], sizes: Shape) -> Node:
    """(..., channels, rows, columns)  ->  (..., phases * channels, *sizes)"""
    *leading, channels = x.shape[: -len(strides)]
    first, widths = len(leading), [(0, 0)] * (len(leading) + 1)
    for axis, (stride, start, size) in enumerate(
        zip(strides, before, sizes, strict=True), first + 1
    ):
        if start + x.shape[axis] > size * stride:
            x = Take(axis, range(max(size * stride - start, 1)))(x)
        widths.append((start, size * stride - start - x.shape[axis]))
    x = Pad(tuple(widths))(x) if any(map(any, widths)) else x
    x = Reshape((*leading, channels, *chain(*zip(sizes, strides, strict=True))))(x)
    x = Reshape((*leading, math.prod(strides) * channels, *sizes))(_order(first, len(strides))(x))
    return Copy(batched=x.type.batched)(x)


def _merged(x: Node, strides: Shape, before: list[int], shape: Shape) -> Node:
    """The gradient of `_phases`, for its input of `shape`."""
    rank = len(strides)
    (*leading, channels), sizes = shape[:-rank], x.shape[-rank:]
    x = _order(len(leading), rank).inverse()(Reshape((*leading, *strides, channels, *sizes))(x))
    x = Reshape((*leading, channels, *map(operator.mul, sizes, strides)))(x)
    for axis, start in enumerate(before, len(leading) + 1):
        if (unread := start + shape[axis] - x.shape[axis]) > 0:
            x = Pad(tuple((0, unread * (at == axis)) for at in range(len(shape))))(x)
        x = Take(axis, range(start, start + shape[axis]))(x)
    return x
