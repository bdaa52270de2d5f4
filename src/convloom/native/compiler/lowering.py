"""The last rewrites: choose each convolution's algorithm, and say where copies and totals are."""

from dataclasses import replace

from convloom.graph import Graph, Input, Node, Op
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.movement import Concat, Take
from convloom.graph.ops.reduction import BatchSum, Reduce
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.mixed_precision import in_mixed_precision
from convloom.native.compiler.polyphase import without_stride
from convloom.native.compiler.simplify import expanded
from convloom.native.compiler.sparsity import skipping_zeros
from convloom.native.compiler.winograd import with_winograd
from convloom.native.kernels.elements import VIEWS
from convloom.native.kernels.emit import ADDRESSING, ANCHORS
from convloom.native.kernels.scope import only_relabels
from convloom.native.ops import (
    Copy,
    DotConv,
    ItemWeightGradient,
    Paired,
    Stationary,
    Total,
    TransposedCopy,
    dot_of,
    is_depthwise,
    known_nodes,
)

_LEAST_POSITIONS = 12  # of an item, for its products to hide the load and store of each sum


def with_algorithms(graph: Graph, machine: Machine) -> Graph:
    """Each convolution stays direct, or takes Winograd's method where that is quicker.

    Conv3x3(x, w)  ->  FromTiles(Conv1x1(ToTiles(x), ToTiles(w)))
    """
    graph = expanded(graph)
    graph = graph.rewrite(lambda n, inputs: without_stride(n.with_inputs(*inputs), machine))
    if machine.training:
        graph = in_mixed_precision(graph, machine)
    known = known_nodes(graph)

    def rule(old: Node, inputs: tuple[Node, ...]) -> Node | None:
        node = old.with_inputs(*inputs)
        return skipping_zeros(node, machine) if known.issuperset(old.inputs[1:]) else None

    return with_winograd(graph.rewrite(rule), machine)


def with_copies(graph: Graph, machine: Machine) -> Graph:
    """Kernels that read by address get operands in their own layout, and batch sums two steps.

    Conv(input, w)            ->  Conv(Copy(input), w)
    ConvWeightGradient(x, g)  ->  Total(ItemWeightGradient(x, g))
    """

    known = known_nodes(graph)

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        op = node.op
        if isinstance(op, BatchSum) and op.axes:
            return BatchSum()(Reduce("sum", op.axes)(*inputs))
        if isinstance(op, ADDRESSING):
            inputs = tuple(Copy()(x, name=x.name) if _is_callers(x) else x for x in inputs)
        if isinstance(op, Conv) and not _can_read(node, inputs[0]):
            inputs = (Copy()(inputs[0]), *inputs[1:])
        if isinstance(op, Conv | ConvInputGradient) and machine.training:
            x, weight = inputs
            if dot_of(node) and x.type.dtype != "bfloat16":
                x = Copy("bfloat16")(x)
            is_packed = isinstance(op, Conv) and node.inputs[1] in known
            inputs = x, _changing_weights(node, weight, machine, is_packed)
        if isinstance(op, ConvWeightGradient) and _sums_each_item(node, machine):
            return Total()(ItemWeightGradient(op.window, op.groups)(*inputs, name=node.name))
        return node.with_inputs(*inputs)

    return expanded(graph.rewrite(rule))


def _sums_each_item(gradient: Node, machine: Machine) -> bool:
    """Keep whichever is smaller until the batch is done: each bundle's sums, or its operands."""
    sums, grad = gradient.type.size, gradient.inputs[1]
    operands: float = sum(x.type.size for x in gradient.inputs) * machine.samples
    has_depth = grad.type.size >= _LEAST_POSITIONS * grad.shape[0]
    if has_depth and 4 * sums <= machine.target.cache_bytes // 2:
        operands *= machine.bundle
    return either("sum each item", (4 if machine.samples > 1 else 2) * sums < operands)


def _changing_weights(node: Node, weight: Node, machine: Machine, is_packed: bool) -> Node:
    """Weights with the product's outputs side by side, for lanes, and stationary if that pays."""
    if dot_of(node) and not is_packed:  # each weight is found at the word that holds it
        axis = 0 if isinstance(node.op, ConvInputGradient) else 1
        count = weight.shape[axis]
        words = Paired(axis, count // 2, first=0, apart=1, step=2)(weight)
        weight = Take(axis, tuple(at // 2 for at in range(count)))(words)
    elif machine.samples == 1 and isinstance(node.op, ConvInputGradient) and not is_depthwise(node):
        weight = TransposedCopy()(weight)
    elif isinstance(weight.op, VIEWS) and not only_relabels(weight):
        weight = Copy(batched=False)(weight)
    if either("stationary weights", machine.holds_weights_still(node)):
        return Stationary(weight.shape)(weight)
    return weight


def _is_callers(x: Node) -> bool:
    return isinstance(x.op, Input) and x.type.batched


def _can_read(convolution: Node, x: Node) -> bool:
    readable = ("float32", "bfloat16") if is_depthwise(convolution) else ("float32",)
    return isinstance(convolution.op, DotConv) or x.type.dtype in readable


def with_buffers(graph: Graph, machine: Machine) -> Graph:
    """Each part of a Concat, and each output, is a copy that stands for a place in memory.

    Concat(a, b), Relu(a)  ->  a2 = Copy(a); Concat(a2, Copy(b)), Relu(a2)

    Fusion then makes most of them the store of the kernel before. This pass comes last, since
    equal copies must stay apart.
    """
    graph = _nested_concats(graph)
    homes = {} if machine.training else _homes(graph)
    housed = set(homes.values())

    def own_regions(node: Node, inputs: tuple[Node, ...]) -> Node:
        copy = Copy(node.type.dtype, node.type.batched)
        if isinstance(node.op, Concat):
            inputs = tuple(x if (node, at) in homes else copy(x) for at, x in enumerate(inputs))
        new = node.with_inputs(*inputs)
        return copy(new) if node in housed and not isinstance(node.op, Concat) else new

    graph = graph.rewrite(own_regions)
    known = known_nodes(graph)
    outputs: list[Node] = []
    for y in graph.outputs:
        computed_in_place = isinstance(y.op, (FormulaOp, *ANCHORS)) and y not in known
        own = computed_in_place and not y.type.batched and y not in outputs
        outputs.append(y if own else Copy(y.type.dtype, y.type.batched)(y))
    return replace(graph, outputs=tuple(outputs))


def _nested_concats(graph: Graph) -> Graph:
    """Concat(a, b), Concat(a, b, c)  ->  ab = Concat(a, b); Concat(ab, c)"""
    joins: dict[tuple[Op, tuple[Node, ...]], Node] = {}

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, Concat):
            return None
        start = joins.get((node.op, inputs[:-1]))
        joins[node.op, inputs] = node.with_inputs(*((start, inputs[-1]) if start else inputs))
        return joins[node.op, inputs]

    return graph.rewrite(rule)


def _homes(graph: Graph) -> dict[tuple[Node, int], Node]:
    """The parts, by Concat and position, that all their readers find inside that Concat."""
    homes: dict[Node, tuple[Node, int]] = {}
    for join in graph.nodes:
        for at, part in enumerate(join.inputs if join.op == Concat(0) else ()):
            is_computed = not isinstance(part.op, (*VIEWS, Concat, Input))
            if part.type.batched and (is_computed or part.op == Concat(0)):
                homes.setdefault(part, (join, at))
    return {place: part for part, place in homes.items()}
