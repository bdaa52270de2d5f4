"""Rewrites that keep a graph's meaning and leave cheaper ops. They come before gradients."""

from dataclasses import replace

import numpy as np

from convloom.errors import UnsupportedError
from convloom.graph import Graph, Node, Op, Window, WindowAxis, in_order
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Add, Clip, LeakyRelu, Relu
from convloom.graph.ops.integer import IntConv
from convloom.graph.ops.movement import Pad, Reshape, Take
from convloom.graph.ops.pooling import AvgPool, MaxPool
from convloom.graph.ops.reduction import Reduce
from convloom.graph.ops.unknown import Unknown
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.fusion import fits_epilogue
from convloom.native.ops import Rescale, Saturate

_READS_PER_STORE = 4
_SHORT_SIDE, _SMALL_MAP = 8, 20_000


def expanded(graph: Graph) -> Graph:
    """Only primitive ops, and no node twice.

    Conv(x, w, bias)  ->  Add(Conv(x, w), bias)
    AvgPool(x)        ->  Mul(SumPool(x), 1 / taps)
    """
    seen: dict[tuple[Op, tuple[Node, ...]], Node] = {}
    done: dict[Node, Node] = {node: node for node in graph.inputs}

    def visit(output: Node, layer: str = "") -> Node:
        for node in in_order([output], done):
            if node in done:
                continue
            if isinstance(node.op, Unknown):
                raise UnsupportedError(f"convloom cannot run {node.label} ({node.op.kind})")
            new = node.with_inputs(*(done[source] for source in node.inputs))
            new = new.named(layer) if layer and not new.name else new
            if simpler := new.op.expand(new):
                done[node] = visit(simpler, new.name)
            else:
                done[node] = seen.setdefault((new.op, new.inputs), new)
            done[done[node]] = done[node]
        return done[output]

    return replace(graph, outputs=tuple(map(visit, graph.outputs)))


def shaped_for_kernels(graph: Graph) -> Graph:
    """Convolutions take over the flattening or the zero padding in front of them.

    dense(Reshape(x), w)  ->  Reshape(Conv(x, Reshape(w))), with a window that covers x
    Conv(Pad(x), w)       ->  Conv(x, w), with more padding
    """

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        op = node.op
        if not isinstance(op, Conv | IntConv):
            return None
        x, weight, *rest = inputs
        if not op.window.rank and isinstance(x.op, Reshape) and x.inputs[0].type.rank in (2, 3):
            (image,) = x.inputs
            if op.groups == 1:
                whole = Reshape((weight.shape[0], *image.shape))(weight)
                covering = replace(op, window=Window.of(image.shape[1:]))
                return Reshape(node.shape)(covering(image, whole, *rest, name=node.name))
        if (isinstance(op, IntConv) or op.pad_mode == "zeros") and (pad := _spatial_zeros(x)):
            window = op.window.padded_by(pad.widths[1:])
            return replace(op, window=window)(x.inputs[0], weight, *rest, name=node.name)
        if 1 < op.groups == x.shape[0] < node.shape[0]:
            # Several filters a channel are a depthwise convolution of repeated channels.
            elements = np.arange(op.groups).repeat(node.shape[0] // op.groups)
            repeated = Take(0, tuple(elements.tolist()))(x)
            return replace(op, groups=len(elements))(repeated, weight, *rest, name=node.name)
        return None

    return graph.rewrite(rule)


def _spatial_zeros(x: Node) -> Pad | None:
    zero = x.type.quantization.zero_point if x.type.quantization else 0
    match x.op:
        case Pad(mode="constant", widths=((0, 0), *_)) as pad if pad.value == zero:
            return pad
    return None


def pooled_early(graph: Graph) -> Graph:
    """A function that never falls moves after a max pool, where it runs on fewer elements.

    MaxPool(Relu(Add(x, bias)))  ->  Relu(Add(MaxPool(x), bias))
    """

    def sink(old: Node, x: Node, pool: Node) -> Node:
        # Bytes take a quarter of the memory, so only a pool that stays in registers passes them.
        stays = old.type.dtype != "float32" and not fits_epilogue(pool)
        if graph.only_user(old) and _never_falls(old) and not stays:
            return x.with_inputs(sink(old.inputs[0], x.inputs[0], pool), *x.inputs[1:])
        return pool.with_inputs(x)

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if isinstance(node.op, MaxPool) and max(node.op.window.dilation) == 1:
            return sink(node.inputs[0], inputs[0], node)
        return None

    return graph.rewrite(rule)


def averaged_early(graph: Graph, machine: Machine) -> Graph:
    """A 1x1 convolution moves after an average pool, where it runs on fewer elements.

    AvgPool(Conv1x1(x))  ->  Conv1x1(AvgPool(x))
    """

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, AvgPool) or node.op.window.is_padded:
            return None
        (y,) = inputs
        is_pointwise = type(y.op) is Conv and y.op.window == Window.of((1,) * y.op.window.rank)
        if not is_pointwise or not graph.only_user(node.inputs[0]):
            return None
        pool = node.with_inputs(y.inputs[0])
        early = y.with_inputs(pool, *y.inputs[1:])
        # The pool then has the input's channels, which costs much if its windows overlap.
        before, after = (sum(map(machine.cycles, pair)) for pair in ((y, node), (pool, early)))
        return early if either("average early", after < before) else None

    return graph.rewrite(rule)


def separated_pools(graph: Graph) -> Graph:
    """A large max pool takes the maxima down its columns once for all the windows that share them.

    MaxPool 9x9 (x)  ->  MaxPool 1x9 (MaxPool 9x1 (x))
    """

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, MaxPool) or node.op.window.rank < 2:
            return None
        down, across = node.op.window.axes
        reads = down.kernel * across.stride + across.kernel + _READS_PER_STORE
        if not either("separate pool", reads < node.op.window.taps):
            return None
        columns = MaxPool(Window((down, WindowAxis())))(*inputs, name=node.name)
        return MaxPool(Window((WindowAxis(), across)))(columns, name=node.name)

    return graph.rewrite(rule)


def summed_by_rows(graph: Graph, machine: Machine) -> Graph:
    """A global pool first takes each row, which the thread that has just written it still holds.

    Reduce(1, 2)(x)  ->  Reduce(1)(Reduce(2)(x))
    """

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        op = node.op
        if not isinstance(op, Reduce) or op.axes != (1, 2) or inputs[0].type.rank != 3:
            return None
        (x,) = inputs
        is_large = (
            machine.samples == 1 and min(x.shape[1:]) > _SHORT_SIDE and x.type.size > _SMALL_MAP
        )
        if not either("rows first", is_large):
            return None
        return Reduce(op.kind, (1,))(Reduce(op.kind, (2,))(x, name=node.name), name=node.name)

    return graph.rewrite(rule)


def _never_falls(node: Node) -> bool:
    if isinstance(node.op, Add | Rescale):
        x, other = node.inputs
        return x.type.batched and x.shape == node.shape and other.type.size == other.shape[0]
    return isinstance(node.op, Relu | Clip | Saturate) or (
        isinstance(node.op, LeakyRelu) and node.op.slope >= 0
    )
