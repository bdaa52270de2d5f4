"""The product of two computed matrices. A product with stored weights is a `Conv`."""

from dataclasses import dataclass

import numpy as np

from convloom.errors import ShapeError
from convloom.graph.node import Node, Op
from convloom.graph.ops.elementwise import Mul
from convloom.graph.ops.formula import broadcast_shape
from convloom.graph.ops.movement import reshaped
from convloom.graph.ops.reduction import Reduce
from convloom.graph.types import Array, TensorType, format_shape


@dataclass(frozen=True)
class MatMul(Op):
    """Multiplies the matrices on the last two axes. The axes before them broadcast."""

    def result(self, *inputs: TensorType) -> TensorType:
        a, b = inputs
        if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(
                f"cannot multiply {format_shape(a.shape)} by {format_shape(b.shape)}: "
                "the columns of the first must be as many as the rows of the second"
            )
        stack = broadcast_shape(a.shape[:-2], b.shape[:-2])
        return TensorType((*stack, a.shape[-2], b.shape[-1]), batched=a.batched or b.batched)

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])

    def expand(self, node: Node) -> Node | None:
        a, b = node.inputs
        products = Mul()(reshaped(a, (*a.shape, 1)), reshaped(b, (*b.shape[:-2], 1, *b.shape[-2:])))
        return reshaped(Reduce("sum", (a.type.rank - 1,))(products), node.shape)

    def macs(self, node: Node) -> int:
        return node.type.size * node.inputs[0].shape[-1]
