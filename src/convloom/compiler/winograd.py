"""Winograd's convolution as a rewrite: y = A' [(G w G') * (B' x B)] A, tile by tile.

A tile of n x n products replaces m x m x r x r, for m outputs and r taps a side (n = m + r - 1).
The matrices come from evaluating polynomials at n points, of which the last is infinity.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

import numpy as np

from convloom.compiler.costs import Machine
from convloom.graph import Constant, Node, Slide, Window, constant
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.formula import compute
from convloom.graph.ops.lowered import Copy, ExactConv
from convloom.graph.ops.movement import Take, Transpose, reshaped
from convloom.graph.ops.tiles import FromTiles, Matrix, ToTiles
from convloom.graph.reference import evaluate_known
from convloom.graph.rounding import TOP_CODE

# Near-reciprocal points round several times better than 1 and 2. More than six round badly.
_POINTS = {
    1: (),
    4: (0, 1, -1),
    6: (0, Fraction(5, 8), Fraction(-5, 8), Fraction(3, 2), Fraction(-3, 2)),
}
_WORTHWHILE = 0.85  # of the direct time, since estimates are rough and the direct way is exact


@dataclass(frozen=True)
class _Axis:
    outputs: int
    inputs: Matrix  # B'
    weights: Matrix  # G
    results: Matrix  # A'


@cache
def _axis(taps: int, cells: int, gain: int) -> _Axis:
    points = [Fraction(point) for point in _POINTS[cells]]
    outputs = cells - taps + 1

    def vanishing(roots: list[Fraction]) -> tuple[float, ...]:
        coefficients = np.polynomial.polynomial.polyfromroots(list(map(float, roots))).tolist()
        return (*coefficients, *[0.0] * (cells - len(coefficients)))

    def powers(count: int, scales: list[Fraction], last: int) -> Matrix:
        finite = (
            tuple(float(p**i * s) for i in range(count))
            for p, s in zip(points, scales, strict=True)
        )
        return (*finite, (*[0.0] * (count - 1), float(last)))

    others = [[q for q in points if q != p] for p in points]
    scales = [
        gain / math.prod((p - q for q in rest), start=Fraction(1))
        for p, rest in zip(points, others, strict=True)
    ]
    results = _transposed(powers(outputs, [Fraction(1)] * len(points), 1))
    return _Axis(
        outputs, tuple(map(vanishing, [*others, points])), powers(taps, scales, gain), results
    )


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _choices(node: Node) -> Iterator[tuple[_Axis, _Axis]]:
    """Integers allow only the points 0, 1 and -1, with G doubled."""
    op = node.op
    assert isinstance(op, Conv)
    if (
        op.groups > 1
        or max(op.window.stride + op.window.dilation, default=1) > 1
        or op.window.taps == 1
    ):
        return
    exact = isinstance(op, ExactConv)
    sizes = [
        [_axis(1, 1, 1)]
        if slide.kernel == 1
        else [
            _axis(slide.kernel, n, 1 + exact)
            for n in ((4,) if exact else (4, 6))
            if n > slide.kernel
        ]
        for slide in op.window.planar
    ]
    yield from itertools.product(sizes[0], sizes[1])


def _picture(x: Node, leading: int = 1) -> Node:
    return reshaped(x, x.shape[:leading] + (1,) * (leading + 2 - x.type.rank) + x.shape[leading:])


def _tiled(x: Node, window: Window, axes: tuple[_Axis, _Axis], name: str) -> Node:
    x, slides = _picture(x), []
    for slide, axis, size in zip(window.planar, axes, x.shape[1:], strict=True):
        extra = -slide.output_size(size) % axis.outputs
        slides.append(Slide(len(axis.inputs), axis.outputs, 1, slide.before, slide.after + extra))
    return ToTiles(axes[0].inputs, axes[1].inputs, Window(tuple(slides)))(x, name=name)


def _convolved(node: Node, axes: tuple[_Axis, _Axis]) -> tuple[Node, Node, Node, Node]:
    """The input's tiles, their products, the sums, and those in the shape of `node`."""
    op, (x, weight, *bias), (rows, columns) = node.op, node.inputs, axes
    assert isinstance(op, Conv)
    weight = _picture(weight, 2)
    tiles = _tiled(x, op.window, axes, node.name)
    filters = ToTiles(rows.weights, columns.weights, Window.of(weight.shape[2:]))(weight)
    mix = replace(op, window=Window.of((1, 1)), groups=len(rows.inputs) * len(columns.inputs))
    gain = rows.weights[-1][-1] * columns.weights[-1][-1]
    if bias:  # the cell of the point 1 reaches every output with weight 1
        starts = np.zeros((len(rows.inputs), len(columns.inputs), node.shape[0]))
        starts[min(1, len(rows.inputs) - 1), min(1, len(columns.inputs) - 1)] = bias[0].value * gain
        start = constant(starts.ravel(), dtype="int32")
        products = mix(Copy("int16")(tiles), filters, start, name=node.name)
    else:
        products = mix(tiles, filters, name=node.name)
    sums = FromTiles(rows.results, columns.results, _picture(node).shape[1:])(
        products, name=node.name
    )
    y = sums if gain == 1 else compute(lambda total: total * (1 / gain), sums)
    return tiles, products, sums, reshaped(y, node.shape)


def _best(node: Node, direct: Node, machine: Machine) -> tuple[_Axis, _Axis] | None:
    timed = {axes: sum(map(machine.cycles, _convolved(node, axes)[:3])) for axes in _choices(node)}
    worthwhile = [axes for axes in timed if timed[axes] < machine.cycles(direct) * _WORTHWHILE]
    return min(worthwhile, key=timed.__getitem__, default=None)


def _overflows(node: Node) -> bool:
    weight, bias = (evaluate_known(source).astype(np.int64) for source in node.inputs[1:])
    reach = np.abs(weight).reshape(len(weight), -1).sum(1) * TOP_CODE + np.abs(bias)
    return bool(4 * reach.max() >= 1 << 31)


def _as_convolution(node: Node, op: ConvInputGradient) -> Node | None:
    """At stride 1, an input gradient convolves with the flipped weights."""
    grad, weight = node.inputs
    padding = [(s.kernel - 1 - s.before, s.kernel - 1 - s.after) for s in op.window.slides]
    plain = op.groups == 1 and set(op.window.stride + op.window.dilation) == {1}
    if not plain or min(map(min, padding)) < 0:
        return None
    weight = Transpose((1, 0, *range(2, weight.type.rank)))(weight)
    for axis, size in enumerate(op.window.kernel, 2):
        weight = Take(axis, range(size - 1, -1, -1))(weight)
    return Conv(Window.of(op.window.kernel, padding=padding))(grad, weight, name=node.name)


def _weight_gradient(node: Node, window: Window, axes: tuple[_Axis, _Axis]) -> Node:
    """The transposes of the forward steps, in reverse. The input's tiles are the forward pass's."""
    (x, grad), (rows, columns) = node.inputs, axes
    grad = _picture(grad)
    patches = [
        Slide(a.outputs, a.outputs, after=-n % a.outputs)
        for a, n in zip(axes, grad.shape[1:], strict=True)
    ]
    spread = ToTiles(
        _transposed(rows.results), _transposed(columns.results), Window(tuple(patches))
    )
    products = ConvWeightGradient(Window.of((1, 1)), len(rows.inputs) * len(columns.inputs))
    taps = tuple(slide.kernel for slide in window.planar)
    gather = FromTiles(_transposed(rows.weights), _transposed(columns.weights), taps)
    tiles = _tiled(x, window, axes, node.name), spread(grad, name=node.name)
    return reshaped(gather(products(*tiles, name=node.name)), node.shape)


def with_winograd(node: Node, machine: Machine) -> Node:
    """A convolution or one of its gradients in the quicker of the two ways."""
    match op := node.op:
        case Conv() if axes := _best(node, node, machine):
            if not (isinstance(op, ExactConv) and _overflows(node)):
                return _convolved(node, axes)[-1]
        case ConvInputGradient() if forward := _as_convolution(node, op):
            if axes := _best(forward, node, machine):
                return _convolved(forward, axes)[-1]
        case ConvWeightGradient():
            forward = Conv(op.window, op.groups)(node.inputs[0], Constant(node.shape)())
            if axes := _best(forward, forward, machine):
                return _weight_gradient(node, op.window, axes)
    return node
