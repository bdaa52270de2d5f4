"""Cross-layer equalisation: let narrow channels use more of the codes that they share.

relu(g x) = g relu(x) for g > 0, so a convolution can multiply a channel by g if the next ones
divide their weights for it by g. That shrinks the channel's rounding error and coarsens those
weights, so each junction takes the strength at which the two errors sum least, which may be none.
"""

import math

import numpy as np

from convloom.graph import Array, Graph, Node, rewritten
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Add, LeakyRelu
from convloom.graph.ops.movement import Pad, Reshape
from convloom.graph.ops.pooling import Pool
from convloom.graph.rounding import TOP_CODE
from convloom.quantization.affine import along_inputs, weight_and_bias, with_weights
from convloom.quantization.calibration import Observed, Statistics
from convloom.quantization.kinds import clamp_limits, computed_inputs
from convloom.quantization.scheme import TOP_WEIGHT

# A channel's gain is its spare room to one of these powers.
_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 0.9)
_WORTHWHILE = 1.05  # more strength must cut the error by this much
_HEADROOM = 2.0  # without it, MobileNetV2 lost 4 dB on pictures unlike those it was calibrated on
_MAX_ROOM = 1e6
_SAMPLED_ROWS = 256
_TINY = 1e-30


def equalized(core: Graph, statistics: Statistics) -> tuple[Graph, Statistics]:
    gains: dict[Node, Array] = {}
    for junction in _junctions(core):
        gain = _best_gain(core, junction, statistics)
        if np.ptp(gain):
            gains |= {node: _spread(gain, node) for node in junction}

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, Conv) or gains.keys().isdisjoint((node, node.inputs[0])):
            return None
        weight, bias = weight_and_bias(node)
        if node.inputs[0] in gains:
            weight = weight / along_inputs(gains[node.inputs[0]], node)
        if node in gains:
            weight, bias = (weight.T * gains[node]).T, bias * gains[node]
        return with_weights(node, inputs[0], weight, bias)

    new = rewritten(core.nodes, rule)
    return Graph(core.inputs, tuple(new[node] for node in core.outputs)), {
        new[node]: observed.scaled(gains[node]) if node in gains else observed
        for node, observed in statistics.items()
    }


def _junctions(core: Graph) -> list[list[Node]]:
    """Sets of tensors that must share one gain, where only convolutions write and read the set.

    Most are a convolution and its ReLU. Adds join all the tensors of a residual stage into one.
    """
    sets: dict[Node, list[Node]] = {}
    for node in core.nodes:
        if node.type.batched:
            sources = computed_inputs(node) if _passes_gain(node) else []
            joined = [*dict.fromkeys(member for x in sources for member in sets[x]), node]
            sets |= dict.fromkeys(joined, joined)

    def is_closed(node: Node) -> bool:
        neighbours = (node, *core.users[node])
        adaptable = all(isinstance(x.op, Conv) or _passes_gain(x) for x in neighbours)
        return adaptable and node not in core.outputs

    distinct = (members for node, members in sets.items() if members[0] is node)
    return [members for members in distinct if all(map(is_closed, members))]


def _passes_gain(node: Node) -> bool:
    # A Clip's limits do not scale, but no gain takes a calibrated value past them.
    if limits := clamp_limits(node.op):
        return limits[0] <= 0 <= limits[1]
    if isinstance(node.op, Pad):
        return not node.op.value and not any(node.op.widths[0])
    if isinstance(node.op, Add):
        return all(x.type.batched and x.shape == node.shape for x in node.inputs)
    flattens = isinstance(node.op, Reshape) and node.type.rank == 1
    return flattens or isinstance(node.op, LeakyRelu | Pool)


def _spread(gain: Array, step: Node) -> Array:
    """Flattening turns each channel into several."""
    return np.repeat(gain, step.shape[0] // len(gain))


def _best_gain(core: Graph, junction: list[Node], statistics: Statistics) -> Array:
    channels = math.gcd(*(node.shape[0] for node in junction))
    room = np.min([_room(statistics[x], channels) for x in junction if x in statistics], axis=0)
    readers = [user for x in junction for user in core.users[x] if isinstance(user.op, Conv)]
    candidates = [(room**strength).astype(np.float32) for strength in _STRENGTHS]

    def noise(gain: Array) -> float:
        inputs = ((conv, conv.inputs[0]) for conv in readers)
        return sum(_noise(conv, statistics[x], _spread(gain, x)) for conv, x in inputs)

    noises = list(map(noise, candidates))
    good = np.array(noises) <= min(noises) * _WORTHWHILE
    return np.asarray(candidates[good.argmax()])


def _room(observed: Observed, channels: int) -> Array:
    """How far each channel could grow inside its tensor's range. A silent one is left alone."""
    low, high = observed.range
    below = np.minimum(observed.low, 0) / min(low, -_TINY)
    above = np.maximum(observed.high, 0) / max(high, _TINY)
    used = np.maximum(below, above).reshape(channels, -1).max(1)
    return np.where(used > 0, np.clip(1 / np.maximum(used * _HEADROOM, _TINY), 1, _MAX_ROOM), 1)


def _noise(conv: Node, x: Observed, gain: Array) -> float:
    """The variance that rounding `x` and the weights adds to the outputs, up to a constant."""
    weight = conv.inputs[1].value
    rows = slice(None, None, -(-len(weight) // _SAMPLED_ROWS))

    def per_input(values: Array) -> Array:
        return np.broadcast_to(along_inputs(values, conv), weight.shape)[rows]

    scaled = (weight[rows] / per_input(gain)).reshape(len(weight[rows]), -1)
    low, high = x.range
    input_step = (max(high, 0) - min(low, 0)) / TOP_CODE
    weight_step = np.abs(scaled).max(1) / TOP_WEIGHT
    signal = per_input(x.variance * gain**2).reshape(scaled.shape).sum(1)
    return float(input_step**2 * np.square(scaled).sum() + weight_step**2 @ signal)
