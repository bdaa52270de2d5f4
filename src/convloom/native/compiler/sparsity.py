"""Which convolutions read enough zeros that skipping them pays."""

import numpy as np

from convloom.graph import Node, in_order
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Add, Clip, Mul, Relu
from convloom.graph.ops.movement import Concat, Pad
from convloom.graph.ops.pooling import MaxPool
from convloom.graph.reference import evaluate_known
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.winograd import least_cycles
from convloom.native.kernels.elements import VIEWS
from convloom.native.ops import SparseConv


def _passed_on(x: Node) -> list[Node]:
    """The inputs whose zeros are zeros of `x`."""
    match x.op:
        case Concat():
            return list(x.inputs)
        case Mul():
            return [y for y in x.inputs if y.shape == x.shape]
    return [x.inputs[0]] if isinstance(x.op, (*VIEWS, Pad)) else []


def _is_maximum(x: Node) -> bool:
    while isinstance(x.op, Add) and not x.inputs[1].type.batched:
        x = x.inputs[0]
    return isinstance(x.op, MaxPool)


def _is_rectified(x: Node) -> bool:
    found: dict[Node, bool] = {}
    for node in in_order([x], sources=_passed_on):
        rectified = [y for y in _passed_on(node) if found[y]]
        match node.op:
            case Relu() | Clip(low=0):  # the largest of a window is seldom negative
                found[node] = not _is_maximum(node.inputs[0])
            case Concat():
                found[node] = 2 * sum(y.type.size for y in rectified) > node.type.size
            case _:
                found[node] = bool(rectified)
    return found[x]


def skipping_zeros(node: Node, machine: Machine) -> Node | None:
    """For a node whose weights are known."""
    op, target = node.op, machine.target
    if type(op) is not Conv or op.groups > 1 or machine.samples > 1 or machine.training:
        return None
    if node.inputs[0].shape[0] < target.lanes or not _is_rectified(node.inputs[0]):
        return None
    sparse = SparseConv(op.window)(*node.inputs, name=node.name)
    pays = target.masks_lanes and machine.cycles(sparse) < least_cycles(node, machine)
    if not either("skip zeros", pays):
        return None
    # Zero times an infinite weight is NaN, and skipping it would hide that.
    return sparse if np.isfinite(evaluate_known(node.inputs[1])).all() else None
