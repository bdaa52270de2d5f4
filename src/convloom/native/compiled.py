"""A graph as a function of NumPy arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convloom.errors import ConvloomError, ShapeError
from convloom.graph import Array, DType, Graph, Shape, format_shape
from convloom.graph.reference import evaluate_known
from convloom.kernels.target import Target
from convloom.native.binary import Binary
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.integers import needs_integers
from convloom.native.compiler.passes import INFERENCE, LOWERING, after_all
from convloom.native.compiler.program import Program
from convloom.native.disk_cache import MODELS
from convloom.native.executable import Executable
from convloom.native.host import host, thread_count
from convloom.native.identity import entry_key, graph_key
from convloom.native.memory import address
from convloom.native.precision import Precision, supported_precision
from convloom.support.arrays import as_array
from convloom.support.forking import COMPILING, cached_property
from convloom.support.wording import counted

Tensors = tuple[tuple[Shape, DType], ...]

_LARGEST_ITEM_BYTES = 8 << 20  # of a tensor; past this, one sample at a time always wins


class Outline(NamedTuple):
    """All that a call needs to know of a graph whose code is in the cache."""

    key: str
    inputs: Tensors
    results: Tensors  # the outputs that depend on the inputs
    outputs: int

    @staticmethod
    def of(graph: Graph, *, keyed: bool) -> "Outline":
        inputs, results = (
            tuple((node.shape, node.type.dtype) for node in nodes)
            for nodes in (graph.inputs, _computed(graph).outputs)
        )
        return Outline(graph_key(graph) if keyed else "", inputs, results, len(graph.outputs))

    @staticmethod
    def from_json(fields: list[Any]) -> "Outline":
        key, *tensors, outputs = fields
        inputs, results = (tuple((tuple(s), dtype) for s, dtype in each) for each in tensors)
        return Outline(key, inputs, results, outputs)


def _computed(graph: Graph) -> Graph:
    return replace(
        graph, outputs=tuple(y for y in graph.outputs if y.type.batched), output_names=()
    )


class Compiled:
    """Takes any number of samples, and may be called from several threads at once.

    It has at most two variants, each built when first needed: one with channels in the lanes, and
    for batches of a narrow net one with samples in them. With an `outline` that has a key, they are
    kept on disk, and `graph` may be a function that is called only if one is not there.
    """

    def __init__(
        self,
        graph: Graph | Callable[[], Graph],
        threads: int | None = None,
        target: Target | None = None,
        precision: Precision = "float32",
        outline: Outline | None = None,
    ) -> None:
        self._source, self._settings = graph, (threads, target, precision)
        self.threads, self.target = thread_count(threads), target or host().target
        self.precision = supported_precision(precision, self.target)
        self.outline = outline or Outline.of(self.graph, keyed=False)
        self._variants: dict[int, Executable] = {}
        self._last: tuple[Shape, object, Executable, tuple[Shape, Any]] | None = None
        self._inputs = [(shape, np.dtype(dtype)) for shape, dtype in self.outline.inputs]
        self._results = [(shape, np.dtype(dtype)) for shape, dtype in self.outline.results]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles again, for the processor that it finds itself on."""
        return Compiled, (self.graph, *self._settings)

    @property
    def graph(self) -> Graph:
        return self._source() if callable(self._source) else self._source

    @property
    def bytes_held(self) -> int:
        weights = () if callable(self._source) else self._source.constants
        variants = list(self._variants.values())
        return sum(node.value.nbytes for node in weights) + sum(v.bytes_held for v in variants)

    @cached_property
    def _constant_outputs(self) -> list[Array | None]:
        return [None if y.type.batched else evaluate_known(y) for y in self.graph.outputs]

    def __call__(self, *inputs: Array) -> Array | tuple[Array, ...]:
        outputs = self.run(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def outputs(self, *inputs: Array, clocked: bool = False) -> tuple[Array, ...]:
        return self.run(inputs, clocked)

    def run(self, inputs: tuple[Array, ...], clocked: bool = False) -> tuple[Array, ...]:
        # A small net takes less time than the general checks, which a repeated call can skip.
        if len(inputs) == 1 and (last := self._last) and not clocked:
            (x,), (shape, dtype, executable, result) = inputs, last
            if type(x) is np.ndarray and x.shape == shape and x.dtype is dtype and x.flags.carray:
                y = np.empty(*result)
                executable.run(shape[0], (address(x), address(y)))
                return (y,)
        return self._checked_outputs(inputs, clocked)

    def _checked_outputs(self, inputs: tuple[Array, ...], clocked: bool) -> tuple[Array, ...]:
        if len(inputs) != len(self._inputs):
            raise ShapeError(
                f"the model takes {counted(len(self._inputs), 'input')}, not {len(inputs)}",
                needed=len(self._inputs),
                got=len(inputs),
            )
        arrays: list[Array] = []
        for x, (shape, dtype) in zip(inputs, self._inputs):  # noqa: B905
            if type(x) is not np.ndarray or x.dtype is not dtype or not x.flags.carray:
                x = _converted(x, dtype)
            if x.shape[1:] != shape or not x.ndim or (arrays and len(x) != len(arrays[0])):
                raise ShapeError(
                    f"the model takes Nx{format_shape(shape)}, but gets {format_shape(x.shape)}",
                    _remedy(x.shape, shape),
                    needed=shape,
                    got=x.shape,
                )
            arrays.append(x)
        samples = len(arrays[0])
        for shape, dtype in self._results:
            arrays.append(np.empty((samples, *shape), dtype))
        results = arrays[len(inputs) :]
        if samples and results:
            executable = self.variant(samples)
            executable.run(samples, map(address, arrays), clocked=clocked)
            if len(inputs) == self.outline.outputs == 1:
                x, y = arrays
                self._last = x.shape, x.dtype, executable, (y.shape, y.dtype)
        if len(results) == self.outline.outputs:
            return tuple(results)
        return tuple(results.pop(0) if y is None else y.copy() for y in self._constant_outputs)

    def variant(self, samples: int) -> Executable:
        lanes = self.target.lanes
        pays = 2 * samples > lanes and samples > -(-samples // lanes) * self._item_cost
        return self._variants.get(lanes if pays else 1) or self._built(lanes if pays else 1)

    def _built(self, in_lanes: int) -> Executable:
        with COMPILING:
            if in_lanes not in self._variants:
                self._variants[in_lanes] = Executable(self._binary(in_lanes), self.threads)
            return self._variants[in_lanes]

    def _cache_key(self, subject: str) -> str:
        return entry_key(self.outline.key, subject, self.precision, self.target)

    def _binary(self, in_lanes: int) -> Binary:
        return Binary.cached(self._cache_key(f"binary {in_lanes}"), lambda: self.program(in_lanes))

    def machine(self, in_lanes: int) -> Machine:
        return Machine(self.target, in_lanes, bfloat16=self.precision == "bfloat16")

    def program(self, in_lanes: int) -> Program:
        machine = self.machine(in_lanes)
        return Program(after_all(INFERENCE, _computed(self.graph), machine), machine)

    @cached_property
    def _item_cost(self) -> float:
        """The time of a vector of samples, in single samples."""
        key = self._cache_key("item cost")
        if key and (stored := MODELS.read(key)) is not None:
            return float(stored.tobytes())
        cost = self._estimated_item_cost(_computed(self.graph))
        if key:
            MODELS.write(key, str(cost).encode())
        return cost

    def _estimated_item_cost(self, graph: Graph) -> float:
        nodes, lanes = graph.nodes, self.target.lanes
        largest = max(node.type.size for node in nodes if node.type.batched) * 4 * lanes
        if largest > _LARGEST_ITEM_BYTES or any(map(needs_integers, nodes)):
            return float("inf")

        def cycles(machine: Machine) -> float:
            lowered = after_all(INFERENCE | LOWERING, graph, machine)
            return sum(machine.cycles(node) for node in lowered.nodes if node.type.batched)

        return cycles(self.machine(lanes)) / cycles(self.machine(1))


def _converted(given: ArrayLike, dtype: np.dtype[Any]) -> Array:
    x = as_array(given)
    if x.dtype.kind not in "biuf":
        raise ConvloomError(f"the model takes an array of numbers, not of {x.dtype}")
    with np.errstate(invalid="ignore"):
        converted = np.require(x, dtype, ("C_CONTIGUOUS", "ALIGNED"))
    if dtype.kind != "f" and x.dtype != dtype and (converted != x).any():
        raise ConvloomError(
            f"the model takes {dtype}, which cannot hold these {x.dtype} values",
            "scale and round them as the model expects",
            needed=dtype,
            got=x.dtype,
        )
    return converted


def _remedy(given: Shape, sample: Shape) -> str:
    if given == sample:
        return "add a batch axis, as in x[None]"
    if given[1:] == sample:
        return "every input needs the same number of samples"
    if len(sample) > 1 and given[1:] == (*sample[1:], sample[0]):
        return "it wants channels first, so use np.moveaxis(x, -1, 1)"
    if len(sample) > 1 and given[1:] == (sample[-1], *sample[:-1]):
        return "it wants channels last, so use np.moveaxis(x, 1, -1)"
    return ""
