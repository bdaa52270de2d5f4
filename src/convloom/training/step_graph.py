"""A training step as two graphs: from samples to gradients, and from gradients to new weights."""

from dataclasses import dataclass, replace

import numpy as np

from convloom.graph import DType, Graph, Input, Node, Shape, TensorType, constant, rewritten
from convloom.graph.expr import Expr, fma, maximum, sqrt
from convloom.graph.ops.elementwise import Add, Identity, Mul
from convloom.graph.ops.formula import FormulaOp, compute
from convloom.graph.ops.movement import Reshape, per_channel, reshaped
from convloom.graph.ops.normalization import BatchNorm
from convloom.graph.ops.reduction import BatchSum, Reduce
from convloom.graph.passes.gradient import gradients
from convloom.native.compiler.simplify import expanded, pooled_early, shaped_for_kernels
from convloom.training.engine import Workload
from convloom.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe


def _variable(shape: Shape = (1,)) -> Node:
    return Input(TensorType(shape, batched=False))()


def _per_sample(dtype: DType = "float32") -> Node:
    return Input(TensorType((1,), dtype))()


@dataclass(frozen=True)
class Normalize(FormulaOp):
    """BatchNorm on a batch's own statistics. Its gradient allows for their dependence on x.

    Inputs: x, scale, shift, mean, 1 / deviation, and each sample's share of the batch.
    """

    def formula(self, *x: Expr) -> Expr:
        value, scale, shift, mean, spread, _ = x
        return fma(value - mean, spread * scale, shift)

    def gradient(self, node: Node, grad: Node) -> tuple[Node | None, ...]:
        x, scale, _, mean, spread, share = node.inputs
        total, elements = BatchSum(tuple(range(1, x.type.rank))), x.type.size // x.shape[0]
        for_shift = total(grad)
        for_scale = Mul()(total(compute(lambda g, x, m: g * (x - m), grad, x, mean)), spread)
        gain = Mul()(scale, spread)
        weight = compute(lambda gain, share: gain * share * (-1 / elements), gain, share)
        offset, slope = Mul()(weight, for_shift), Mul()(weight, Mul()(for_scale, spread))
        operands = grad, gain, offset, slope, x, mean
        for_x = compute(lambda g, gain, a, b, x, m: fma(g, gain, fma(b, x - m, a)), *operands)
        return for_x, for_scale, for_shift, None, None, None


def _batch_statistics(x: Node, share: Node) -> tuple[Node, Node]:
    """The variance is that within samples plus that between them, so nothing large cancels."""
    average = Reduce("mean", tuple(range(1, x.type.rank)))
    own_mean = average(x)
    own_variance = average(compute(lambda x, mean: (x - mean) * (x - mean), x, own_mean))
    mean = BatchSum()(Mul()(own_mean, share))
    within = BatchSum()(Mul()(own_variance, share))  # apart, to be taken while x is in cache
    between = BatchSum()(compute(lambda a, b, w: (a - b) * (a - b) * w, own_mean, mean, share))
    return mean, Add()(within, between)


def normalized_on_batch(
    node: Node, inputs: tuple[Node, ...], share: Node, count: Node, running: dict[Node, Node]
) -> Node:
    """A BatchNorm node in training mode, on new `inputs`. It moves its entries of `running`."""
    op, x = node.op, inputs[0]
    assert isinstance(op, BatchNorm)
    scale, shift, share = (per_channel(v, x.type.rank) for v in (*inputs[1:3], share))
    mean, variance = _batch_statistics(x, share)
    elements = x.type.size // x.shape[0]
    unbiased = compute(
        lambda v, n: v * (n * elements / maximum(n * elements - 1, 1)),
        reshaped(variance, x.shape[:1]),
        count,
    )
    momentum = constant(np.full(1, op.momentum))
    for batches in node.inputs[5:]:
        running[batches] = compute(lambda n: n + 1, running[batches])
        momentum = compute(lambda n: 1 / n, running[batches])
    seen = reshaped(mean, x.shape[:1]), unbiased
    for stored, new in zip(node.inputs[3:5], seen, strict=True):
        operands = running[stored], new, momentum
        running[stored] = compute(lambda old, new, share: old + (new - old) * share, *operands)
    spread = compute(lambda v: 1 / sqrt(v + op.epsilon), variance)
    return Normalize()(x, scale, shift, mean, spread, share, name=node.name)


def simplified(graph: Graph) -> Graph:
    """A forward graph in the form whose gradient is taken."""
    return pooled_early(expanded(shaped_for_kernels(graph)))


class StepGraphs:
    """`gradients` maps (*batch, *parameters, *statistics) to (loss, *gradients, *statistics).

    `batch` is the samples, labels, dropout keys, each sample's weight in the loss and its share
    in the statistics, and the count of samples. Lanes past the batch's end have weight and share 0.
    """

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._samples = Input(replace(workload.graph.inputs[0].type, dtype=workload.sample_type))()
        self._key, self._share, self._count = _per_sample("int32"), _per_sample(), _variable()
        changing = (*workload.parameters.values(), *workload.statistics.values())
        shaped = shaped_for_kernels(workload.forward)
        readers = {node: shaped.only_user(node) or node for node in changing}
        # Each is stored in the shape that its kernel reads.
        self.variables = {
            node: _variable(reader.shape if isinstance(reader.op, Reshape) else node.shape)
            for node, reader in readers.items()
        }

    def logits(self) -> Graph:
        """From (samples, *parameters, *statistics), with running statistics and no dropout."""
        graph = Graph(self._inputs(), (self._forward(None),))
        return simplified(graph)

    def _inputs(self, *batch: Node) -> tuple[Node, ...]:
        return self._samples, *batch, *self.variables.values()

    def gradients(self) -> Graph:
        workload, weight = self._workload, _per_sample()
        label = Input(TensorType(workload.label_shape, workload.label_type))()
        inputs = self._inputs(label, self._key, weight, self._share, self._count)
        running = {node: self.variables[node] for node in workload.statistics.values()}
        forward = Graph(inputs, (self._forward(running), *running.values()))
        logits, *statistics = simplified(forward).outputs
        loss = workload.loss(logits, label, name="loss")
        parameters = [self.variables[node] for node in workload.parameters.values()]
        # The last layer's come first, as they are ready first.
        backward = gradients(loss, weight, parameters)
        return Graph(inputs, (loss, *backward[::-1], *statistics))

    def _forward(self, running: dict[Node, Node] | None) -> Node:
        """The net's output. Given `running` it is in training mode, and moves those statistics."""
        workload = self._workload

        def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
            if isinstance(node.op, Input):
                return Identity()(self._samples)
            if running is not None and node in workload.masks:
                return workload.dropped(node, inputs[0], self._key)
            if running is not None and node in workload.live_norms:
                return normalized_on_batch(node, inputs, self._share, self._count, running)
            return reshaped(self.variables[node], node.shape) if node in self.variables else None

        outputs = (workload.graph if running is None else workload.forward).outputs
        return rewritten(outputs, rule)[outputs[-1]]


def update_graph(recipe: Recipe, size: int) -> Graph:
    """On flat vectors: (*settings, decays, gradient, weights, *moments) to (weights, *moments).

    The settings are the learning rate and Adam's two bias corrections. `decays` is 1 for the
    elements that weight decay shrinks.
    """
    rate, first_correction, second_correction = settings = [_variable() for _ in range(3)]
    grad, weights, *moments = vectors = [_variable((size,)) for _ in range(2 + len(recipe.moments))]
    decays = Input(TensorType((size,), "uint8", batched=False))()
    if recipe.weight_decay:
        decay = compute(lambda w, decays: w * (decays * recipe.weight_decay), weights, decays)
        if recipe.optimizer == "adamw":
            weights = compute(lambda w, decay, rate: w - rate * decay, weights, decay, rate)
        else:
            grad = compute(lambda g, decay: g + decay, grad, decay)
    if recipe.optimizer == "sgd":
        moments = [compute(lambda v, g: v * recipe.momentum + g, v, grad) for v in moments]
        direction = moments[0] if moments else grad
    else:
        b1, b2 = ADAM_BETAS
        moments = [
            compute(lambda m, g: m + (g - m) * (1 - b1), moments[0], grad),
            compute(lambda v, g: v * b2 + g * g * (1 - b2), moments[1], grad),
        ]
        direction = compute(
            lambda m, v, c1, c2: m * c1 / (sqrt(v * c2) + ADAM_EPSILON),
            *moments,
            first_correction,
            second_correction,
        )
    weights = compute(lambda w, rate, step: w - rate * step, weights, rate, direction)
    return Graph((*settings, decays, *vectors), (weights, *moments))
