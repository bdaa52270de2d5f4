"""The engine that trains with convloom's own kernels."""

import gc
import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convloom.graph import Array, Constant, Graph, Node
from convloom.kernels.target import Target
from convloom.native.binary import Binary
from convloom.native.compiler.costs import Machine, training_machine
from convloom.native.compiler.program import Program, Space
from convloom.native.executable import Executable
from convloom.native.host import host, thread_count
from convloom.native.identity import entry_key, graph_key
from convloom.native.kernels.layout import CACHE_LINE, packed
from convloom.native.memory import address, zeroed
from convloom.native.precision import Precision, supported_precision
from convloom.support.arena import round_up
from convloom.support.forking import cached_property
from convloom.training.engine import Batches, State, Workload
from convloom.training.recipe import ADAM_BETAS
from convloom.training.step_graph import StepGraphs, update_graph

_LARGE_STATE = 8 << 20  # bytes of parameters, past which their copies take the arenas' place


def binary_of(graph: Graph, machine: Machine, key: str, threads: int) -> Binary:
    """From the disk, or else compiled on as many cores as the run will use."""
    # Each full collection would walk all the kernels so far, which adds a fifth to the time.
    collects = gc.isenabled()
    gc.disable()
    try:
        return Binary.cached(entry_key(key, machine), lambda: Program(graph, machine), threads)
    finally:
        if collects:
            gc.enable()


class _Flat:
    """Tensors one after another, each laid out as the kernels want it. The gaps stay zero."""

    def __init__(self, nodes: Mapping[str, Node], graphs: StepGraphs, suffix: str = "") -> None:
        layouts = [packed(graphs.variables[node].type) for node in nodes.values()]
        *starts, size = itertools.accumulate((layout.bytes for layout in layouts), initial=0)
        memory = zeroed(size)
        self.vector = memory[:size].view(np.float32)
        self.address = address(memory)
        self.addresses = [self.address + start for start in starts]
        self._tensors = {
            name + suffix: (layout.view(memory[start:]), node.shape)
            for (name, node), layout, start in zip(nodes.items(), layouts, starts, strict=True)
        }

    def filled(self, values: State) -> "_Flat":
        for name, (tensor, _) in self._tensors.items():
            tensor[...] = values[name].reshape(tensor.shape)
        return self

    def values(self) -> State:
        return {name: t.copy().reshape(shape) for name, (t, shape) in self._tensors.items()}


class NativeEngine:
    """Sums belong to items, not to threads, so a run's bytes do not depend on how many it had."""

    def __init__(
        self,
        workload: Workload,
        state: State,
        target: Target | None = None,
        precision: Precision = "float32",
    ) -> None:
        target = target or host().target
        bfloat16 = supported_precision(precision, target) == "bfloat16"
        self.workload, self._graphs = workload, StepGraphs(workload)
        self._machine = training_machine(workload.forward, workload.batch, target, bfloat16)
        self._width = self._machine.samples * self._machine.items
        self._parameters = _Flat(workload.parameters, self._graphs).filled(state)
        self._statistics = _Flat(workload.statistics, self._graphs).filled(state)
        self._moments = [
            _Flat(workload.parameters, self._graphs, f".{name}").filled(state)
            for name in workload.recipe.moments
        ]
        self._gradient = _Flat(workload.parameters, self._graphs)
        self._executables: list[Executable] = []
        self._variables = self._parameters.addresses + self._statistics.addresses
        self._staged = np.empty(
            (self._width, *workload.graph.inputs[0].shape), workload.sample_type
        )

    def _compiled(self, graph: Graph, *, may_round: bool = False) -> Executable:
        """Tests are in float32, as the model that is saved will be."""
        machine = self._machine if may_round else replace(self._machine, bfloat16=False)
        threads = thread_count(self.workload.threads)
        binary = binary_of(graph, machine, graph_key(graph), threads)
        self._executables.append(Executable(binary, threads))
        return self._executables[-1]

    @cached_property
    def _backward(self) -> Executable:
        return self._compiled(self._graphs.gradients(), may_round=True)

    @cached_property
    def _forward(self) -> Executable:
        return self._compiled(self._graphs.logits())

    @cached_property
    def _update(self) -> Executable:
        return self._compiled(update_graph(self.workload.recipe, len(self._gradient.vector)))

    @cached_property
    def _decays(self) -> Array:
        """1 for each element of the parameters that weight decay shrinks."""
        starts = [(at - self._gradient.address) // 4 for at in self._gradient.addresses]
        spans = itertools.pairwise([*starts, len(self._gradient.vector)])
        decays = np.zeros(len(self._gradient.vector), np.uint8)
        for node, (start, stop) in zip(self.workload.parameters.values(), spans, strict=True):
            if self.workload.recipe.weight_decay and isinstance(node.op, Constant):
                decays[start:stop] = node.op.role == "weight"
        return decays

    def train(self, block: Batches) -> Array:
        steps, batch, lanes = len(block.rates), self.workload.batch, self._machine.samples
        source, rows = block.source, block.rows
        if block.moves is not None:
            source, rows = block.samples(), np.arange(len(rows))
        counts = np.clip(len(rows) - batch * np.arange(steps), 0, batch)
        present = np.arange(self._width) < counts[:, np.newaxis]

        def by_step(values: Array, dtype: type) -> Array:
            """Spare lanes repeat a real sample, so that they hold nothing that is not finite."""
            shape = present.shape + values.shape[1:]
            table: Array = np.full(shape, values[0] if len(values) else 0, dtype)
            table[present] = values
            return table

        def shares(totals: Array) -> Array:
            return (present / np.maximum(totals, 1)[:, np.newaxis]).astype(np.float32)

        rows, losses = by_step(rows, np.int64), np.zeros(present.shape, np.float32)
        taken = block.first_step + 1 + np.arange(steps)
        settings = [block.rates, *(1 / (1 - beta**taken) for beta in ADAM_BETAS)]
        tables = [
            by_step(block.labels, np.dtype(self.workload.label_type).type),
            by_step(block.keys, np.int32),
            shares(block.totals),
            shares(counts),
            counts.astype(np.float32),
            losses,
            *(column.astype(np.float32) for column in settings),
        ]
        places = np.stack([address(t) + t.strides[0] * np.arange(steps) for t in tables], axis=1)

        staged, variables = address(self._staged), self._variables
        results = self._gradient.addresses[::-1] + self._statistics.addresses
        updated = [flat.address for flat in (self._parameters, *self._moments)]
        vectors = [address(self._decays), self._gradient.address, *updated, *updated]
        for step_rows, count, place in zip(rows, counts.tolist(), places.tolist(), strict=True):
            *inputs, loss, rate, first, second = place
            if count:
                source.take(step_rows, axis=0, out=self._staged, mode="clip")
                self._backward.run(
                    round_up(count, lanes), [staged, *inputs, *variables, loss, *results]
                )
            else:
                self._gradient.vector[:] = 0
            if self.workload.all_reduce:
                self.workload.all_reduce(self._gradient.vector)
            self._update.run(1, [rate, first, second, *vectors])
        return np.asarray(np.where(present, losses, 0).sum(1, dtype=np.float64))

    def logits(self, samples: Array) -> Array:
        samples = np.ascontiguousarray(samples, self.workload.sample_type)
        logits = np.empty((len(samples), *self.workload.graph.outputs[0].shape), np.float32)
        # What waits for large weights is kept for every sample of a call.
        keeps = self._forward.binary.pitches[Space.KEPT] > CACHE_LINE
        step = self._width if keeps else max(len(samples), 1)
        for start in range(0, len(samples), step):
            x, y = samples[start : start + step], logits[start:]
            self._forward.run(len(x), [address(x), *self._variables, address(y)])
        return logits

    def state(self) -> State:
        if self._gradient.vector.nbytes > _LARGE_STATE:
            for executable in self._executables:
                executable.release()
        flats = self._parameters, self._statistics, *self._moments
        return {name: value for flat in flats for name, value in flat.values().items()}
