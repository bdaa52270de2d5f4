"""Turn what exporters write back into the layers that their users wrote."""

from dataclasses import replace

from convloom.graph import Constant, Graph, Node, Window, constant
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Add, HardSigmoid, HardSwish, Mul, Sigmoid, Silu
from convloom.graph.ops.movement import Pad
from convloom.graph.ops.pooling import AvgPool
from convloom.passes.fold_batch_norm import channel_values
from convloom.passes.fold_constants import fold_constants
from convloom.passes.layout import absorb_transposes


def tidied(graph: Graph) -> Graph:
    graph = absorb_transposes(_share_constants(fold_constants(graph)))
    return _share_constants(_fuse(graph))


def _share_constants(graph: Graph) -> Graph:
    """Parameters that are the same memory are one parameter, as in a layer that is used twice."""
    first: dict[object, Node] = {}

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, Constant) or node.op.role == "fixed":
            return None
        place = node.value.__array_interface__["data"][0]
        return first.setdefault((place, node.shape, node.value.strides, node.op.role), node)

    return graph.rewrite(rule)


def _fuse(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        match node.op:
            case Add() | Mul():
                for x, other in ((0, 1), (1, 0)):
                    alone = graph.only_user(node.inputs[x]) is not None
                    if alone and (fused := _fused_pair(node, inputs[x], inputs[other])):
                        return fused
            case Conv() | AvgPool() if isinstance(inputs[0].op, Pad):
                return _with_padding(node.with_inputs(*inputs), inputs[0].op)
        return None

    return graph.rewrite(rule)


def _fused_pair(node: Node, x: Node, other: Node) -> Node | None:
    """A sum or product of `x`, which nothing else reads, with `other`, as one layer."""
    if isinstance(node.op, Mul):
        return _gated(x, other, node.name)
    bias = channel_values(other, x)
    if not isinstance(x.op, Conv) or len(x.inputs) > 2 or bias is None:
        return None
    assert isinstance(other.op, Constant)
    if other.type.size != x.shape[0] and other.op.role == "fixed":
        return None
    return x.with_inputs(*x.inputs, constant(bias, "bias", f"{x.name}.bias"))


def _gated(gate: Node, x: Node, name: str) -> Node | None:
    match gate.op:
        case Sigmoid() if gate.inputs == (x,):
            return Silu()(x, name=name)
        case HardSigmoid(slope, 0.5) if gate.inputs == (x,) and abs(slope - 1 / 6) < 1e-7:
            return HardSwish()(x, name=name)
    return None


def _with_padding(node: Node, pad: Pad) -> Node | None:
    """A convolution or an average that does for itself the padding that comes before it."""
    op, (padded, *weights) = node.op, node.inputs
    assert isinstance(op, Conv | AvgPool)
    widths = pad.widths[1:]
    if any(pad.widths[0]) or not op.window.rank:
        return None
    slides = (
        replace(slide, before=slide.before + before, after=slide.after + after)
        for slide, (before, after) in zip(op.window.slides, widths, strict=True)
    )
    window = Window(tuple(slides))
    zeros = pad.mode == "constant" and not pad.value
    if isinstance(op, AvgPool):
        fits = all(max(slide.before, slide.after) < slide.span for slide in window.slides)
        if not zeros or op.counted or not fits:
            return None
        op = AvgPool(window, widths)
    elif zeros and op.pad_mode == "zeros":
        op = replace(op, window=window)
    elif pad.mode == "edge" and not op.window.is_padded:
        op = replace(op, window=window, pad_mode="replicate")
    else:
        return None
    return op(*padded.inputs, *weights, name=node.name)
