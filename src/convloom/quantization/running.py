"""Run a graph on many samples, in batches, by whichever engine finishes first."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from convloom.graph import Array, Graph, reference

_BATCH_CELLS = 1 << 23
_WORTH_COMPILING = 2e9  # about as many MACs as NumPy does while a net is being compiled
_MACS_PER_CELL = 40  # what writing one cell costs NumPy


def batches(graph: Graph, x: Array) -> Iterator[tuple[Array, ...]]:
    """The graph's outputs for a few samples at a time."""
    cells = sum(node.type.size for node in graph.nodes if node.type.batched)
    work = len(x) * (sum(node.op.macs(node) for node in graph.nodes) + cells * _MACS_PER_CELL)
    run: Callable[[Array], tuple[Array, ...]] = partial(reference.evaluate, graph)
    if work > _WORTH_COMPILING:
        from convloom.native.compiled import Compiled

        run = Compiled(graph).outputs
    size = max(1, _BATCH_CELLS // cells)
    for start in range(0, len(x), size):
        with np.errstate(all="ignore"):
            outputs = run(np.asarray(x[start : start + size], graph.inputs[0].type.dtype))
        yield outputs


def outputs_of(graph: Graph, x: Array) -> tuple[Array, ...]:
    return tuple(map(np.concatenate, zip(*batches(graph, x), strict=True)))
