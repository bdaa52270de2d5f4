"""Winograd's convolution as a rewrite: y = A' [(G w G') * (B' x B)] A, tile by tile.

A tile of n x n products stands for m x m x r x r, with m outputs and r taps a side and
n = m + r - 1. The products, summed over the input channels, are a grouped 1x1 convolution. Each
gradient is the same steps transposed.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from convloom.graph import (
    Constant,
    Graph,
    Input,
    Node,
    Op,
    Shape,
    TensorType,
    Window,
    WindowAxis,
    in_order,
    planar_shape,
)
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.movement import Reshape, Scatter, Take, Transpose, per_channel, reshaped
from convloom.kernels.target import BFLOAT16_PAIRS
from convloom.kernels.values import Dot
from convloom.native.choices import quickest
from convloom.native.compiler.cook_toom import (
    IDENTITY,
    ONE_AXIS_POINT_COUNTS,
    POINT_COUNTS,
    WHOLE_POINT_COUNTS,
    Transform,
    transform,
)
from convloom.native.compiler.costs import Machine
from convloom.native.ops import (
    DTYPES,
    Copy,
    DirectConv,
    DotConv,
    DotInputGradient,
    ExactQuotient,
    GradientDotConv,
    SparseConv,
    dot_of,
    is_depthwise,
    largest_products,
)
from convloom.native.tiles import FromTiles, ToTiles, transposed

_WORTHWHILE = 0.9  # of the direct time, since estimates are rough and the direct way rounds less
_WORTHWHILE_IN_GROUPS = 0.55  # with so few products, the tiles' way between cores shows
_LONG_KERNEL = 5  # taps; a shorter one gains too little by ten points
_POINTWISE = Window.of((1, 1))


def _picture(x: Node, leading: int = 1) -> Node:
    return reshaped(x, x.shape[:leading] + (1,) * (leading + 2 - x.type.rank) + x.shape[leading:])


@dataclass(frozen=True)
class _Method:
    window: Window
    rows: Transform
    columns: Transform
    name: str
    dot: Dot | None = None  # of the products

    @property
    def points(self) -> int:
        return self.rows.points * self.columns.points

    def _axes(self, x: Node) -> Iterator[tuple[WindowAxis, Transform, int]]:
        return zip(
            self.window.planar, (self.rows, self.columns), _picture(x).shape[1:], strict=True
        )

    def tiles(self, x: Node, fill: int = 0) -> Node:
        axes = tuple(
            WindowAxis(t.points, t.outputs, 1, s.before, s.after + -s.output_size(size) % t.outputs)
            for s, t, size in self._axes(x)
        )
        op = ToTiles(self.rows.inputs, self.columns.inputs, Window(axes), fill)
        return op(_picture(x), name=self.name)

    def filters(self, weight: Node) -> Node:
        weight = _picture(weight, 2)
        op = ToTiles(self.rows.weights, self.columns.weights, Window.of(weight.shape[2:]))
        return op(weight, name=self.name)

    def spread(self, grad: Node) -> Node:
        axes = (
            WindowAxis(t.outputs, t.outputs, after=-n % t.outputs) for _, t, n in self._axes(grad)
        )
        matrices = transposed(self.rows.results), transposed(self.columns.results)
        return ToTiles(*matrices, Window(tuple(axes)))(_picture(grad), name=self.name)

    def forward(self, node: Node) -> Node:
        x, weight, *bias = node.inputs
        tiles = self.tiles(x, node.op.fill if isinstance(node.op, DotConv) else 0)
        assert isinstance(node.op, Conv)
        pointwise = Conv(_POINTWISE, self.points * node.op.groups)
        if self.dot:
            pointwise = DotConv(_POINTWISE, self.points, dot=self.dot)
            tiles = Copy(DTYPES[self.dot.inputs])(tiles)
        gather = FromTiles(self.rows.results, self.columns.results, _picture(node).shape[1:])
        y = gather(pointwise(tiles, self.filters(weight), name=self.name), name=self.name)
        if bias:
            y = ExactQuotient(self.gain)(y, per_channel(bias[0], y.type.rank))
        return reshaped(y, node.shape)

    @property
    def gain(self) -> int:
        return self.rows.gain * self.columns.gain

    def overflows(self, node: Node) -> bool:
        """Whether whole numbers could outgrow int16 in a transform, or int32 in the result."""
        growth = np.prod([np.abs(t.weights).sum(1).max() for t in (self.rows, self.columns)])
        return (
            bool(growth * 128 >= 1 << 15)
            or largest_products(node) << ExactQuotient(self.gain).shift >= 1 << 31
        )

    def weight_gradient(self, node: Node, apply: Callable[..., Node] = Op.__call__) -> Node:
        x, grad = node.inputs
        products = ConvWeightGradient(_POINTWISE, self.points)
        matrices = transposed(self.rows.weights), transposed(self.columns.weights)
        gather = FromTiles(*matrices, _picture(node, 2).shape[2:])
        sums = apply(products, self.tiles(x), self.spread(grad), name=self.name)
        return reshaped(gather(sums, name=self.name), node.shape)

    def mirrored_weight_gradient(self, x: Node, grad: Node, shape: Shape) -> Node:
        """For a method that takes the input gradient as a convolution, whose tiles it shares.

        That convolution's own weight gradient, with x as the seed, is the one wanted, flipped.
        """
        products = ConvWeightGradient(_POINTWISE, self.points)
        rows, columns = (transposed(t.weights)[::-1] for t in (self.rows, self.columns))
        gather = FromTiles(rows, columns, planar_shape(shape[1:])[1:])
        sums = products(self.spread(x), self.tiles(grad), name=self.name)
        return reshaped(gather(sums, name=self.name), shape)

    def input_gradient(self, node: Node) -> Node:
        """The input's tiles overlap, so their gradients are added where they do."""
        grad, weight = node.inputs
        spread = self.spread(grad)
        _, height, width = spread.shape
        back = ConvInputGradient(
            _POINTWISE, self.points, (self.points * node.shape[0], height, width)
        )
        matrices = transposed(self.rows.inputs), transposed(self.columns.inputs)
        patches = FromTiles(*matrices, (height * self.rows.points, width * self.columns.points))
        x = patches(back(spread, self.filters(weight), name=self.name), name=self.name)
        for axis, (along, t, size) in enumerate(self._axes(node), 1):
            if t is not IDENTITY or along.padded(size) > size:
                starts = range(0, spread.shape[axis] * t.outputs, t.outputs)
                places = tuple(start + element for start in starts for element in range(t.points))
                x = Scatter(axis, places, places[-1] + 1)(x)
                x = Take(axis, range(along.before, along.before + size))(x)
        return reshaped(x, node.shape)


def _methods(node: Node, machine: Machine) -> list[_Method]:
    if not isinstance(op := node.op, Conv):
        return []
    if op.window.taps == 1 or max(op.window.stride + op.window.dilation) > 1:
        return []
    if op.groups > 1 and (machine.training or isinstance(op, DotConv) or is_depthwise(node)):
        return []
    dot, sizes = None, POINT_COUNTS
    if whole := node.type.dtype == "int32":
        dot = machine.target.int16_dot
        sizes = WHOLE_POINT_COUNTS if dot else ()
    elif isinstance(op, DotConv):  # more points would round too badly for bfloat16
        dot, sizes = op.dot, POINT_COUNTS[: 2 if isinstance(op, GradientDotConv) else 1]
    elif machine.training and _LONG_KERNEL <= op.window.taps == max(op.window.kernel):
        sizes = ONE_AXIS_POINT_COUNTS
    rows, columns = (
        [transform(taps, n, whole=whole) for n in sizes if n > taps] if taps > 1 else [IDENTITY]
        for taps in (axis.kernel for axis in op.window.planar)
    )
    pairs = itertools.product(rows, columns)
    methods = [_Method(op.window, *pair, node.name, dot) for pair in pairs]
    return [method for method in methods if not (whole and method.overflows(node))]


def cycles_between(result: Node, given: tuple[Node, ...], machine: Machine) -> float:
    """Weights that change are transformed once for all the items of a batch."""
    return sum(
        machine.cycles(node) * (1 if node.type.batched else machine.training / machine.items)
        for node in in_order([result], given)
        if not isinstance(node.op, Take | Transpose | Reshape)
    )


def _timed(node: Node, machine: Machine) -> dict[_Method | None, float]:
    methods = _methods(node, machine)
    timed = {
        method: cycles_between(method.forward(node), node.inputs, machine) for method in methods
    }
    share = (
        _WORTHWHILE_IN_GROUPS if isinstance(node.op, Conv) and node.op.groups > 1 else _WORTHWHILE
    )
    direct: dict[_Method | None, float] = {None: machine.cycles(node) * share}
    return direct | timed


def least_cycles(node: Node, machine: Machine) -> float:
    return min(_timed(node, machine).values())


def _best(node: Node, machine: Machine) -> _Method | None:
    return quickest("winograd", _timed(node, machine)) if _methods(node, machine) else None


def _of_forward(
    op: ConvInputGradient | ConvWeightGradient, x: Node, weight: Node, name: str, machine: Machine
) -> _Method | None:
    stand_ins = Input(TensorType(x.shape))(), Constant(weight.shape)()
    return _best(Conv(op.window, op.groups)(*stand_ins, name=name), machine)


def as_convolution(node: Node, op: ConvInputGradient) -> Node | None:
    """At stride 1, an input gradient also is a convolution with the flipped weights."""
    grad, weight = node.inputs
    if op.groups > 1 or op.window.taps == 1 or max(op.window.stride + op.window.dilation) > 1:
        return None
    padding = [(s.span - 1 - s.before, s.span - 1 - s.after) for s in op.window.axes]
    if min(map(min, padding)) < 0:
        return None
    weight = Copy(batched=False)(Transpose((1, 0, *range(2, weight.type.rank)))(weight))
    for axis, size in enumerate(op.window.kernel, 2):
        weight = Take(axis, range(size - 1, -1, -1))(weight)
    return Conv(Window.of(op.window.kernel, padding=padding))(grad, weight, name=node.name)


def _input_gradient(
    node: Node, op: ConvInputGradient, machine: Machine
) -> tuple[Node, _Method | None]:
    """With the method, if it is that of a convolution with the flipped weights."""
    grad, weight = node.inputs
    if not (method := _of_forward(op, node, weight, node.name, machine)):
        return node, None
    x = Input(node.type)()
    cycles = partial(cycles_between, given=(x, grad, weight), machine=machine)
    # Each way is timed with its weight gradient, which pays for the transform that they share.
    usual = cycles(method.weight_gradient(ConvWeightGradient(op.window, 1)(x, grad)))
    timed: dict[tuple[Node, _Method | None], float] = {
        (node, None): machine.cycles(node) * _WORTHWHILE + usual
    }
    overlapping = method.input_gradient(node)
    timed[overlapping, None] = cycles(overlapping) + usual - machine.cycles(method.spread(grad))
    if (flipped := as_convolution(node, op)) and (method := _best(flipped, machine)):
        tiled, mirrored = (
            method.forward(flipped),
            method.mirrored_weight_gradient(x, grad, weight.shape),
        )
        timed[tiled, None] = cycles(tiled) + usual
        timed[tiled, method] = cycles(tiled) + cycles(mirrored) - machine.cycles(method.tiles(grad))
    return quickest("input gradient", timed)


def rounded_weight_gradients(
    node: Node, op: ConvWeightGradient, machine: Machine, apply: Callable[..., Node]
) -> list[Node]:
    """Each way whose products bear rounding. `apply(op, x, grad, name=)` makes those products."""
    stand_ins = Input(TensorType(node.inputs[0].shape))(), Constant(node.shape)()
    forward = GradientDotConv(op.window, op.groups, dot=BFLOAT16_PAIRS)(*stand_ins, name=node.name)
    return [method.weight_gradient(node, apply) for method in _methods(forward, machine)]


def weight_gradient(node: Node, op: ConvWeightGradient, machine: Machine) -> Node:
    method = _of_forward(op, node.inputs[0], node, node.name, machine)
    return method.weight_gradient(node) if method else node


def with_winograd(graph: Graph, machine: Machine) -> Graph:
    """Each convolution, and each of its gradients, in the way that is estimated to be quickest."""
    tiled: dict[tuple[Node, Window, Shape], _Method] = {}  # by gradient, window and weights' shape

    def products(old: Node, inputs: tuple[Node, ...]) -> Node:
        node = old.with_inputs(*inputs)
        match op := node.op:
            case DirectConv() | SparseConv() | DotInputGradient():
                return node
            case Conv() if method := _best(node, machine):
                return method.forward(node)
            case ConvInputGradient():
                result, method = _input_gradient(node, op, machine)
                if method:
                    tiled[inputs[0], op.window, inputs[1].shape] = method
                return result
        return node

    def weight_gradients(old: Node, inputs: tuple[Node, ...]) -> Node:
        node = old.with_inputs(*inputs)
        if not isinstance(op := node.op, ConvWeightGradient) or dot_of(node):
            return node
        if method := tiled.get((old.inputs[1], op.window, node.shape)):
            return method.mirrored_weight_gradient(inputs[0], inputs[1], node.shape)
        return weight_gradient(node, op, machine)

    graph = graph.rewrite(products)
    return graph.rewrite(weight_gradients) if machine.training else graph
