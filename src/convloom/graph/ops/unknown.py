"""A stand-in for a foreign op, so that the rest of its net can still be explained."""

from dataclasses import dataclass

from convloom.errors import UnsupportedError
from convloom.graph.node import Op
from convloom.graph.types import Array, Shape, TensorType


@dataclass(frozen=True)
class Unknown(Op):
    """An op that is not counted and cannot run. `kind` is its name where it came from.

    `shape` is None where that is unknown too; the node then has the shape of a scalar.
    An empty `reason` marks an op that is unknown only because the shape of its input is.
    """

    kind: str
    shape: Shape | None = None
    reason: str = ""

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.shape or ())

    def evaluate(self, *inputs: Array) -> Array:
        raise UnsupportedError(f"convloom cannot run {self.kind}")
