"""Why a net does not fit together, and how to mend it."""

from collections.abc import Sequence

from convloom.errors import ShapeError
from convloom.graph import Graph, Input, Node, Op, in_order


class BrokenNetError(ShapeError):
    """`layer` cannot take `operands`. Everything that they depend on is `sound`."""

    def __init__(self, layer: str, operands: Sequence[Node], problem: str, fix: str = "") -> None:
        super().__init__(f"{layer}: {problem}" + (f"; {fix}" if fix else ""))
        self.layer = layer
        self.operands = tuple(node for node in operands if node.type.batched)

    @property
    def sound(self) -> Graph:
        inputs = (node for node in in_order(self.operands) if isinstance(node.op, Input))
        return Graph(tuple(inputs), self.operands)


def checked(op: Op, *inputs: Node, name: str = "") -> Node:
    """`op(*inputs)`, with a diagnosis if they do not fit."""
    try:
        return op(*inputs, name=name)
    except ShapeError as error:
        raise BrokenNetError(name, inputs, str(error)) from None
