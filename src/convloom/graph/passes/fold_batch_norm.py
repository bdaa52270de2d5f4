"""Fold BatchNorm, and any other per-channel scale or shift, into the layer before it.

With g = scale / sqrt(variance + epsilon), BatchNorm(W·x + b) = (g·W)·x + g·(b - mean) + shift.

    Relu(BatchNorm(Conv(x, W, b)))  ->  Relu(Conv(x, W2, b2))
"""

import math
import warnings

import numpy as np

from convloom.errors import ConvloomWarning, UnsupportedError
from convloom.graph import Array, Graph, Node, constant
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Add, Div, Mul, Sub
from convloom.graph.ops.normalization import BatchNorm
from convloom.graph.passes.fold_constants import has_value
from convloom.support.wording import listed


def fold_batch_norm(graph: Graph, *, warn: bool = True, most_weights: float = math.inf) -> Graph:
    """Each folded layer keeps its name. One whose output something else reads stays as it is."""
    untrained: list[str] = []

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if isinstance(node.op, BatchNorm) and not all(map(has_value, inputs[1:])):
            raise UnsupportedError(
                f"cannot fold {node.label}: it has no statistics", "train the model first"
            )
        position = next((i for i, x in enumerate(inputs) if x.type.batched), 0)
        if not inputs or not takes_folding(inputs[position]):
            return None
        if inputs[position].inputs[1].type.size > most_weights:
            return None
        step = affine(node, inputs, position) if graph.only_user(node.inputs[position]) else None
        if step and isinstance(node.op, BatchNorm) and _looks_untrained(*inputs[3:]):
            untrained.append(node.label)
        return scaled_layer(inputs[position], *step) if step else None

    folded = graph.rewrite(rule)
    if untrained and warn:
        warnings.warn(
            f"the statistics of {listed(untrained, 1)} look untrained (every mean 0, every "
            "variance 1); train the model, or load its weights, before you rely on its answers",
            ConvloomWarning,
            stacklevel=2,
        )
    return folded


def channel_values(operand: Node, x: Node) -> Array | None:
    """The value of `operand` for each channel of `x`, if it is a constant that has no others."""
    if not has_value(operand) or not x.shape or operand.shape[0] not in (1, x.shape[0]):
        return None
    if operand.type.size != operand.shape[0]:
        return None
    values = operand.value.reshape(-1)
    return values if len(values) == x.shape[0] else np.repeat(values, x.shape[0])


def takes_folding(x: Node) -> bool:
    return isinstance(x.op, Conv) and all(map(has_value, x.inputs[1:]))


def _looks_untrained(mean: Node, variance: Node) -> bool:
    return not mean.value.any() and bool((variance.value == 1).all())


def affine(node: Node, inputs: tuple[Node, ...], position: int) -> tuple[Array, Array] | None:
    """The gain and offset per channel that `node` applies to its input at `position`."""
    if isinstance(node.op, BatchNorm):
        scale, shift, mean, variance = (x.value.astype(np.float64) for x in inputs[1:])
        gain = scale / np.sqrt(variance + node.op.epsilon)
        return gain, shift - mean * gain
    if not isinstance(node.op, Add | Sub | Mul | Div):
        return None
    values = channel_values(inputs[1 - position], inputs[position])
    if values is None or not np.isfinite(values).all():
        return None
    values = values.astype(np.float64)
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    match node.op:
        case Add():
            return ones, values
        case Sub():
            return (-ones, values) if position else (ones, -values)
        case Mul():
            return values, zeros
    return None if position or not values.all() else (1 / values, zeros)


def scaled_layer(layer: Node, gain: Array, offset: Array) -> Node:
    x, weight, *bias = layer.inputs
    if (gain != 1).any():
        scaled = weight.value * gain.astype(np.float32).reshape(-1, *[1] * (weight.type.rank - 1))
        weight = constant(scaled, "weight", weight.name)
    shift = bias[0].value * gain + offset if bias else offset
    return layer.with_inputs(x, weight, constant(shift, "bias", f"{layer.name}.bias"))
