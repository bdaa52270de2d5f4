"""Train with the roundings in the loop, so that the weights learn to live with them."""

from dataclasses import replace

import numpy as np

from convloom.graph import Array, Graph, Node, Role, constant, rewritten
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import FakeQuantize, Mul
from convloom.graph.ops.integer import IntConv, Moving, quantization_of
from convloom.graph.ops.movement import Concat
from convloom.graph.rounding import TOP_CODE, weight_step
from convloom.quantization.affine import weight_and_bias, with_weights
from convloom.quantization.conversion import Conversion
from convloom.quantization.pipeline import Calibrated
from convloom.quantization.ranges import Ranges
from convloom.quantization.scheme import TOP_WEIGHT
from convloom.training.loop import fit
from convloom.training.recipe import Recipe

# Parameters are trained as fractions of their full scale, so one rate suits layers of any size.
# It grows with the share of answers that calibration changed: a sound net wants only a nudge.
_RATE_PER_DISAGREEMENT = 0.03
_RATE_LIMITS = (1e-4, 5e-3)


class _Scaled:
    """A parameter held as a fraction of `full`, its full scale in each output channel."""

    def __init__(self, values: Array, full: Array, role: Role) -> None:
        self.full = full.reshape(-1, *[1] * (values.ndim - 1)).astype(np.float32)
        self.fraction = constant(values / self.full, role)

    def restored(self, fraction: Node) -> Node:
        return Mul()(fraction, constant(self.full))


def finetuned(
    ready: Calibrated,
    x: Array,
    labels: Array,
    epochs: int,
    disagreement: float,
    *,
    seed: int = 0,
    threads: int | None = None,
    quiet: bool = False,
) -> Conversion:
    """The conversion after `epochs` of training. Every scale stays as calibration chose it."""
    start = ready.converted()
    parameters = {
        node: _parameters(node, integer)
        for node, integer in start.codes.items()
        if isinstance(node.op, Conv)
    }
    whole = ready.ends.around(_with_roundings(start, parameters))
    ours = {scaled.fraction for pair in parameters.values() for scaled in pair}
    rate = float(np.clip(_RATE_PER_DISAGREEMENT * disagreement, *_RATE_LIMITS))
    recipe = Recipe(lr=rate, schedule="one-cycle", seed=seed)
    frozen = frozenset(whole.parameters) - ours
    trained = fit(
        whole, x, labels, recipe, epochs=epochs, frozen=frozen, threads=threads, quiet=quiet
    )
    values = {old: new.value for old, new in zip(whole.parameters, trained.parameters, strict=True)}

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if node not in parameters:
            return None
        return with_weights(
            node, inputs[0], *(values[p.fraction] * p.full for p in parameters[node])
        )

    new = rewritten(ready.core.nodes, rule)
    core = replace(ready.core, outputs=tuple(new[node] for node in ready.core.outputs))
    statistics = {new[node]: observed for node, observed in ready.statistics.items()}
    grids = {new[node]: start.codes[node] for node in parameters}
    return Conversion(Ranges(core, statistics), ready.takes_bytes, correct_bias=False, grids=grids)


def _parameters(node: Node, integer: Node) -> tuple[_Scaled, _Scaled]:
    op, (*_, shift, divisor) = integer.op, integer.inputs
    assert isinstance(op, IntConv)
    weight, bias = weight_and_bias(node)
    step = weight_step(shift.value, divisor.value, op.source, op.output)
    reach = np.full(len(bias), op.output.scale * TOP_CODE / 16)
    return _Scaled(weight, step * TOP_WEIGHT, "weight"), _Scaled(bias, reach, "bias")


def _with_roundings(start: Conversion, parameters: dict[Node, tuple[_Scaled, _Scaled]]) -> Graph:
    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if node in parameters:
            weight, bias = parameters[node]
            rounded = _rounded(weight.fraction, 1 / TOP_WEIGHT, -TOP_WEIGHT, TOP_WEIGHT)
            inputs = inputs[0], weight.restored(rounded), bias.restored(bias.fraction)
        elif not _rounds(start, node):
            return None
        codes = quantization_of(start.codes[node])
        y = node.with_inputs(*inputs)
        return _rounded(y, codes.scale, -codes.zero_point, TOP_CODE - codes.zero_point)

    new = rewritten(start.core.nodes, rule)
    return replace(start.core, outputs=tuple(new[node] for node in start.core.outputs))


def _rounds(start: Conversion, node: Node) -> bool:
    integer = start.codes.get(node)
    if integer is None or any(start.codes.get(x) is integer for x in node.inputs):
        return False  # a step inside a table, or a ReLU that the clamp does
    return isinstance(node.op, Concat) or not isinstance(node.op, Moving)


def _rounded(x: Node, step: float, low: int, high: int) -> Node:
    return FakeQuantize(low, high)(x, constant(np.full((1,) * x.type.rank, step)))
