"""A graph as a function of NumPy arrays."""

import threading
from dataclasses import replace
from functools import cached_property

import numpy as np

from convloom.compiler.costs import Machine
from convloom.compiler.integers import centred, needs_integers
from convloom.compiler.lowering import lowered
from convloom.compiler.program import Program
from convloom.compiler.simplify import expanded, pooled_early, shaped_for_kernels
from convloom.errors import ShapeError
from convloom.graph import Array, Graph, format_shape
from convloom.graph.reference import evaluate_known
from convloom.kernels.target import Target
from convloom.native.executable import Executable
from convloom.native.host import host, thread_count
from convloom.native.memory import address
from convloom.passes.fold_batch_norm import fold_batch_norm

_LARGEST_VECTOR_OF_SAMPLES = (
    8 << 20
)  # bytes of one tensor; past it one sample at a time always wins


class Compiled:
    """Takes any number of samples. There are at most two variants, each built when first needed:

    one with channels in the lanes, and for batches of a narrow net one with samples in them.
    """

    def __init__(
        self, graph: Graph, threads: int | None = None, target: Target | None = None
    ) -> None:
        self.graph, self.threads = graph, thread_count(threads)
        self.target = target or host().target
        self._computed = [y for y in graph.outputs if y.type.batched]
        self._variants: dict[int, Executable] = {}
        self._building = threading.Lock()
        self._inputs = [(x.shape, np.dtype(x.type.dtype)) for x in graph.inputs]
        self._results = [(y.shape, np.dtype(y.type.dtype)) for y in self._computed]

    def __call__(self, *inputs: Array) -> Array | tuple[Array, ...]:
        outputs = self.outputs(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def outputs(self, *inputs: Array, clocked: bool = False) -> tuple[Array, ...]:
        arrays = self._checked(inputs)
        samples = len(arrays[0])
        results = [np.empty((samples, *shape), dtype) for shape, dtype in self._results]
        if samples and results:
            self.variant(samples)(samples, [*map(address, arrays + results)], clocked=clocked)
        if len(results) == len(self.graph.outputs):
            return tuple(results)
        return tuple(
            results.pop(0) if y.type.batched else evaluate_known(y).copy()
            for y in self.graph.outputs
        )

    def _checked(self, inputs: tuple[Array, ...]) -> list[Array]:
        if len(inputs) != len(self._inputs):
            raise ShapeError(f"the model takes {len(self._inputs)} inputs, not {len(inputs)}")
        arrays = []
        for given, (shape, dtype) in zip(inputs, self._inputs, strict=True):
            array = np.ascontiguousarray(given, dtype)
            if array.shape[1:] != shape or (arrays and len(array) != len(arrays[0])):
                raise ShapeError(_misfit(array.shape, shape))
            arrays.append(array)
        return arrays

    def variant(self, samples: int) -> Executable:
        lanes = self.target.lanes
        in_lanes = (
            lanes if 2 * samples > lanes and samples > -(-samples // lanes) * self._item_cost else 1
        )
        if in_lanes not in self._variants:
            with self._building:
                if in_lanes not in self._variants:
                    program = Program(self._simplified(in_lanes), Machine(self.target, in_lanes))
                    self._variants[in_lanes] = Executable(program, self.threads)
        return self._variants[in_lanes]

    def _simplified(self, in_lanes: int) -> Graph:
        graph = replace(self.graph, outputs=tuple(self._computed), output_names=())
        graph = shaped_for_kernels(fold_batch_norm(graph, warn=False))
        return pooled_early(expanded(centred(graph, prefer_pairs=in_lanes == 1)))

    @cached_property
    def _item_cost(self) -> float:
        """The time of a vector of samples, in single samples."""
        nodes, lanes = self.graph.nodes, self.target.lanes
        largest = max(node.type.size for node in nodes if node.type.batched) * 4 * lanes
        if largest > _LARGEST_VECTOR_OF_SAMPLES or any(map(needs_integers, nodes)):
            return float("inf")

        def cycles(in_lanes: int) -> float:
            machine = Machine(self.target, in_lanes)
            graph = lowered(self._simplified(in_lanes), machine)
            return sum(machine.cycles(node) for node in graph.nodes if node.type.batched)

        return cycles(lanes) / cycles(1)


def _misfit(given: tuple[int, ...], sample: tuple[int, ...]) -> str:
    message = f"the model takes Nx{format_shape(sample)}, but gets {format_shape(given)}"
    if given == sample:
        return f"{message}; add a batch axis, as in x[None]"
    if given[1:] == sample:
        return f"{message}; every input needs the same number of samples"
    if len(sample) > 1 and given[1:] == (*sample[1:], sample[0]):
        return f"{message}; it wants channels first, so use np.moveaxis(x, -1, 1)"
    if len(sample) > 1 and given[1:] == (sample[-1], *sample[:-1]):
        return f"{message}; it wants channels last, so use np.moveaxis(x, 1, -1)"
    return message
