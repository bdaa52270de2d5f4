"""Training in bfloat16. Products round their operands, and BatchNorm its own. All else is float32.

    Conv(x, w)                ->  DotConv(x, w)
    ConvWeightGradient(x, g)  ->  ConvWeightGradient(Paired(x), Paired(g))

An instruction multiplies pairs along the axis that is summed. That is the channels in a convolution
and its input gradient, and the positions in a weight gradient, which pairs the halves of each row.
"""

import math
from dataclasses import replace
from functools import partial

from convloom.graph import Graph, Node, Window, WindowAxis
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.movement import reshaped
from convloom.graph.ops.reduction import BatchSum, Reduce
from convloom.kernels.values import Dot
from convloom.native.choices import either, quickest
from convloom.native.compiler import winograd
from convloom.native.compiler.costs import Machine
from convloom.native.ops import Copy, DotConv, DotInputGradient, GradientDotConv, Paired


def in_mixed_precision(graph: Graph, machine: Machine) -> Graph:
    """Each product takes bfloat16 if that is estimated to be quicker, its conversions included."""
    if not (machine.bfloat16 and machine.samples == 1 and (dot := machine.target.bfloat16_dot)):
        return graph
    import ml_dtypes  # noqa: F401  (it gives NumPy the type)

    def narrowed(node: Node) -> Node:
        inputs = node.inputs
        match op := node.op:
            case ConvWeightGradient() if op.window.rank and node.shape[1] > 1:
                return _weight_gradient(node, op, machine)
            case Conv() | ConvInputGradient() if inputs[0].shape[0] // op.groups % dot.terms == 0:
                return _product(node, op, dot, machine)
        return node

    waiting = _waiting_for_sums(graph, machine)

    def rule(old: Node, inputs: tuple[Node, ...]) -> Node:
        node = narrowed(old.with_inputs(*inputs))
        return _rounded(node) if old in waiting else node

    return graph.rewrite(rule)


def _waiting_for_sums(graph: Graph, machine: Machine) -> set[Node]:
    """What a BatchNorm takes from a product, in either direction, and keeps for the whole batch."""
    after_product: set[Node] = set()
    waiting: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, Conv) or not after_product.isdisjoint(node.inputs):
            after_product.add(node)
        if node not in after_product or not node.type.batched or node in graph.outputs:
            continue
        ops, spatial = [user.op for user in graph.users[node]], tuple(range(1, node.type.rank))
        sums = [op for op in ops if op in (Reduce("sum", spatial), BatchSum(spatial))]
        others = [op for op in ops if op not in sums]
        if spatial and sums and others and all(isinstance(op, FormulaOp) for op in others):
            is_large = 4 * node.type.size * machine.items > machine.target.cache_bytes
            waiting |= {node} if either("keep as bfloat16", is_large) else set()
    return waiting


def _product(node: Node, op: Conv | ConvInputGradient, dot: Dot, machine: Machine) -> Node:
    x, weight = node.inputs
    if isinstance(op, Conv):
        wide, narrow = node, DotConv(op.window, op.groups, dot=dot)(x, weight, name=node.name)
    elif flipped := winograd.as_convolution(node, op):
        assert isinstance(flipped.op, Conv)
        products = GradientDotConv(flipped.op.window, dot=dot)
        wide, narrow = flipped, products(*flipped.inputs, name=node.name)
    else:
        wide, narrow = node, DotInputGradient(op.window, op.groups, op.shape, dot)(x, weight)
    converting = machine.vectors(x) + machine.vectors(weight) * 4 / machine.items
    cycles = winograd.least_cycles(narrow, machine) + converting
    return narrow if either("bfloat16", cycles < winograd.least_cycles(wide, machine)) else node


def _weight_gradient(node: Node, op: ConvWeightGradient, machine: Machine) -> Node:
    x, grad = node.inputs
    ways = [
        winograd.weight_gradient(node, op, machine),
        _on_pairs(op, x, grad),
        *winograd.rounded_weight_gradients(node, op, machine, _on_pairs),
    ]
    cycles = partial(winograd.cycles_between, given=node.inputs, machine=machine)
    best = quickest("bfloat16 weight gradient", {way: cycles(way) for way in ways})
    return node if best is ways[0] else best


def _on_pairs(op: ConvWeightGradient, x: Node, grad: Node, name: str = "") -> Node:
    shape = op.result(x.type, grad.type).shape
    if grad.shape[-1] % 2 and op.window == Window.of(op.window.kernel) and op.window.taps == 1:
        # All the rows as one have only one position without a partner.
        row = *[1] * (op.window.rank - 1), math.prod(x.shape[1:])
        x, grad = (reshaped(each, (each.shape[0], *row)) for each in (x, grad))
    *others, along = op.window.axes
    half = -(-grad.shape[-1] // 2)
    width = (half - 1) * along.stride + along.span
    x = Paired(op.window.rank, width, -along.before, half * along.stride)(_rounded(x))
    grad = Paired(op.window.rank, half, 0, half)(_rounded(grad))
    window = Window((*others, WindowAxis(along.kernel, along.stride, along.dilation)))
    return reshaped(replace(op, window=window)(x, grad, name=name), shape)


def _rounded(x: Node) -> Node:
    return Copy("bfloat16")(x)
