"""Run a graph with each op's NumPy meaning. Every other back end is tested against this."""

from collections.abc import Iterator, Sequence

import numpy as np

from convloom.graph.graph import Graph
from convloom.graph.node import Constant, Input, Node
from convloom.graph.types import Array


def evaluate_node(node: Node, operands: Sequence[Array]) -> Array:
    if isinstance(node.op, Constant):
        return node.value
    if any(source.type.batched for source in node.inputs):
        result = node.op.evaluate(*operands)
    else:  # arithmetic on constants runs as a batch of one
        result = node.op.evaluate(*(operand[np.newaxis] for operand in operands))[0]
    return np.asarray(result, node.type.dtype)


def trace(graph: Graph, *inputs: Array) -> Iterator[tuple[Node, Array]]:
    """Each node with its value, in order. Values are dropped once their last reader has run."""
    values = {
        node: np.asarray(array, node.type.dtype)
        for node, array in zip(graph.inputs, inputs, strict=True)
    }
    for node in graph.nodes:
        if not isinstance(node.op, Input):
            values[node] = evaluate_node(node, [values[source] for source in node.inputs])
        yield node, values[node]
        for source in set(node.inputs):
            if graph.users[source][-1] is node:
                del values[source]


def evaluate_known(node: Node) -> Array:
    """The value of a node that depends on constants alone."""
    return evaluate(Graph((), (node,)))[0]


def evaluate(graph: Graph, *inputs: Array) -> tuple[Array, ...]:
    found = {node: value for node, value in trace(graph, *inputs) if node in graph.outputs}
    return tuple(found[node] for node in graph.outputs)
