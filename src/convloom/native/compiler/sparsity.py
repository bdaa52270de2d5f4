"""Which convolutions read enough zeros that skipping them pays."""

import numpy as np

from convloom.graph import Node
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Clip, Mul, Relu
from convloom.graph.ops.movement import Concat, Pad
from convloom.graph.reference import evaluate_known
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.winograd import least_cycles
from convloom.native.kernels.elements import VIEWS
from convloom.native.ops import SparseConv


def _is_rectified(x: Node) -> bool:
    match x.op:
        case Relu() | Clip(low=0):
            return True
        case Concat():
            return 2 * sum(y.type.size for y in x.inputs if _is_rectified(y)) > x.type.size
        case Mul():
            return any(_is_rectified(y) for y in x.inputs if y.shape == x.shape)
    return isinstance(x.op, (*VIEWS, Pad)) and _is_rectified(x.inputs[0])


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
