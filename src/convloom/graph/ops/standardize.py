"""The step that instance, group and layer normalisation share."""

from dataclasses import dataclass

import numpy as np

from convloom.graph.node import Node, Op, constant
from convloom.graph.ops.elementwise import Add, Div, Mul, Sqrt, Sub
from convloom.graph.ops.reduction import Reduce, check_axis
from convloom.graph.types import Array, TensorType


@dataclass(frozen=True)
class Standardize(Op):
    """Bring each sample to mean 0 and variance 1 along `axes`."""

    axes: tuple[int, ...]
    epsilon: float = 1e-5

    def result(self, *inputs: TensorType) -> TensorType:
        for axis in self.axes:
            check_axis(axis, inputs[0])
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        axes = tuple(axis + 1 for axis in self.axes)
        mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon))

    def expand(self, node: Node) -> Node | None:
        (x,) = node.inputs
        mean = Reduce("mean", self.axes)
        centred = Sub()(x, mean(x))
        epsilon = constant(np.full((1,) * x.type.rank, self.epsilon))
        return Div()(centred, Sqrt()(Add()(mean(Mul()(centred, centred)), epsilon)))
