"""The passes that take a model's graph to one of kernels' ops, in order."""

from collections.abc import Callable, Iterator

from convloom.graph import Graph
from convloom.graph.passes.fold_batch_norm import fold_batch_norm
from convloom.graph.passes.merge_branches import merge_branches
from convloom.native.compiler import lowering, simplify
from convloom.native.compiler.bfloat16 import in_bfloat16
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.integers import without_integer_ops

Pass = Callable[[Graph, Machine], Graph]

_WORTH_FOLDING = 100_000  # weights; past this, a copy of them costs more than scaling the outputs

# Training simplifies its own graph, since it must do so before it takes gradients.
INFERENCE: dict[str, Pass] = {
    "merge branches": lambda graph, _: merge_branches(graph),
    "fold batch norm": lambda g, _: fold_batch_norm(g, warn=False, most_weights=_WORTH_FOLDING),
    "shape convolutions": lambda graph, _: simplify.shaped_for_kernels(graph),
    "lower integer ops": without_integer_ops,
    "average early": simplify.averaged_early,
    "expand composite ops": lambda graph, _: simplify.expanded(graph),
    "pool early": lambda graph, _: simplify.pooled_early(graph),
    "separate pools": lambda graph, _: simplify.separated_pools(graph),
    "sum by rows": simplify.summed_by_rows,
    "narrow to bfloat16": in_bfloat16,
}
LOWERING: dict[str, Pass] = {
    "choose algorithms": lowering.with_algorithms,
    "insert copies": lowering.with_copies,
    "give buffers": lowering.with_buffers,
}


def after_each(
    passes: dict[str, Pass], graph: Graph, machine: Machine
) -> Iterator[tuple[str, Graph]]:
    for name, rewrite in passes.items():
        yield name, (graph := rewrite(graph, machine))


def after_all(passes: dict[str, Pass], graph: Graph, machine: Machine) -> Graph:
    for rewrite in passes.values():
        graph = rewrite(graph, machine)
    return graph
