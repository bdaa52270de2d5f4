"""End a model at one or more of its layers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from convloom.errors import ConvloomError
from convloom.graph import Graph, Node, in_order
from convloom.graph.ops.elementwise import Identity, Log
from convloom.graph.ops.integer import Dequantize
from convloom.graph.ops.movement import Reshape
from convloom.graph.passes.logits import pre_softmax
from convloom.model import Model
from convloom.support.options import option


def cut(model: Model, layers: str | Sequence[str]) -> Model:
    """The model whose outputs are `layers`, by their names in `explain`.

    It is fed as before. What it knew of its outputs goes, unless they still score its classes.
    """
    is_one = isinstance(layers, str) or not isinstance(layers, Iterable)
    names = tuple(dict.fromkeys([str(layers)] if is_one else layers))
    nodes, old = model.tensors(names), model.graph
    if not nodes or any(node in old.inputs for node in nodes):
        raise ConvloomError(
            f"{option('until')} leaves nothing of {model.name}", "name a layer after its input"
        )
    if nodes == old.outputs:
        return model
    kept = set(in_order(nodes))
    graph = Graph(tuple(x for x in old.inputs if x in kept), tuple(map(_real, nodes)), names)
    tflite = model.tflite and replace(model.tflite, graph=graph, cuts=(*model.tflite.cuts, names))
    scores = bool(model.classes) and not model.head and _are_scores(nodes, old)
    layer_names = {node.name for node in kept}
    return replace(
        model,
        graph=graph,
        tflite=tflite,
        classes=model.classes * scores,
        task=model.task if scores else None,
        head=None,
        scaling=None,
        threshold=None,
        losses=tuple(loss for loss in model.losses if loss.name in layer_names),
        unbatched=model.unbatched & {x.name for x in graph.inputs},
    )


def _real(node: Node) -> Node:
    codes = node.type.quantization
    return Dequantize(codes)(node, name=f"{node.label}.real") if codes else node


def _are_scores(nodes: tuple[Node, ...], graph: Graph) -> bool:
    """Whether no more than a softmax, a sigmoid or a change of type or shape follows."""
    last: Node | None = graph.outputs[0] if len(graph.outputs) == 1 else None
    while last and (last,) != nodes:
        is_plain = isinstance(last.op, Dequantize | Identity | Log | Reshape)
        last = last.inputs[0] if is_plain else pre_softmax(last)
    return last is not None
