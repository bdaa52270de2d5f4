"""A region's machine code, which stops after the forward pass and runs on PyTorch's threads."""

import ctypes
from collections.abc import Sequence
from functools import cache
from weakref import WeakValueDictionary

import torch

from convloom.errors import UnsupportedError
from convloom.native.binary import FIRST_END, Tree
from convloom.native.choices import are_overruled
from convloom.native.compiler.costs import Machine, training_machine
from convloom.native.executable import Call, Executable
from convloom.native.host import host, thread_count
from convloom.native.identity import graph_key
from convloom.native.memory import address
from convloom.native.runtime import MOST_THREADS, Frame
from convloom.native.threads import Team
from convloom.training.backend.region_graph import RegionGraph
from convloom.training.native import binary_of

_LOADED: WeakValueDictionary[tuple[str, int], "RegionProgram"] = WeakValueDictionary()


@cache
def _openmp() -> list[int]:
    """What a `Team` needs of PyTorch's runtime, if it has them. GNU's, LLVM's and Intel's do."""
    library = ctypes.CDLL(torch._C.__file__)
    found = [getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    return [ctypes.cast(f, ctypes.c_void_p).value or 0 for f in found if f] if all(found) else []


def _ends(phases: Sequence[Tree]) -> set[int]:
    """The positions, among the graph's inputs and outputs, of those that the phases touch."""
    steps = (step for stages, _ in phases for steps, _ in stages for step in steps)
    return {slot - FIRST_END for operands, _ in steps for slot, *_ in operands if slot >= FIRST_END}


class RegionProgram:
    """It serves any number of samples, and is tuned for `batch`."""

    def __init__(self, graph: RegionGraph, machine: Machine, key: str) -> None:
        self.batch = machine.items * machine.samples
        self._binary = binary_of(graph.graph, machine, key, thread_count(torch.get_num_threads()))
        phases, inputs = self._binary.whole, len(graph.graph.inputs)
        seeds = range(inputs - len(graph.seeds), inputs)
        gradients = range(self._binary.ends - len(graph.gradients), self._binary.ends)
        backward = (at for at, phase in enumerate(phases) if _ends([phase]) & {*seeds, *gradients})
        self.pause = next(backward, None)
        self.read_late = set() if self.pause is None else _ends(phases[self.pause :])
        if not self.read_late.isdisjoint(range(inputs, gradients.start)):
            raise UnsupportedError("its two passes cannot be run apart")
        self._executable: Executable | None = None
        self._idle: list[Workspace] = []

    @staticmethod
    def of(graph: RegionGraph, samples: int) -> "RegionProgram":
        """One in use for a batch of about this size or more, or else a new one."""
        machine = training_machine(graph.forward, samples, host().target)
        key = graph_key(graph.graph)
        # A smaller last batch is not worth compiling for. A model may well serve single samples.
        usable = (machine.samples, *((1, machine.target.lanes) if graph.seeds else ()))
        for lanes in () if are_overruled() else usable:
            if (program := _LOADED.get((key, lanes))) and samples <= 2 * program.batch:
                return program
        program = RegionProgram(graph, machine, key)
        if not are_overruled():
            _LOADED[key, machine.samples] = program
        return program

    def workspace(self) -> "Workspace":
        """One that nothing else uses, until it is `released`."""
        threads = min(torch.get_num_threads(), MOST_THREADS)
        executable = self._executable
        if executable is None or executable.threads != threads:
            executable = self._executable = Executable(self._binary, threads)
            self.free_memory()
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(executable, self.pause)

    def release(self, workspace: "Workspace") -> None:
        if workspace.executable is self._executable:
            self._idle.append(workspace)

    def free_memory(self) -> None:
        self._idle.clear()


class Workspace:
    """The memory of one forward pass, which holds what its backward pass will need."""

    def __init__(self, executable: Executable, pause: int | None) -> None:
        self.executable, self._pause = executable, pause
        self._call = Call(executable)
        self._team = Team(*functions) if (functions := _openmp()) else None
        if self._team:
            self._call.frame[Frame.POOL] = self._team.address
        self._bounds = (0, 0, 0)

    def forward(self, samples: int, addresses: Sequence[int]) -> None:
        call = self._call
        if call.samples != samples:
            call.prepare(self.executable, samples, False)
            phases = self.executable.tables(call.frame[Frame.ITEMS]).phases
            start, middle = address(phases), phases[: self._pause].nbytes
            self._bounds = start, start + middle, start + phases.nbytes
        self._run(*self._bounds[:2], addresses)

    def backward(self, addresses: Sequence[int]) -> None:
        """It overwrites what the forward pass kept."""
        self._run(*self._bounds[1:], addresses)

    def _run(self, start: int, stop: int, addresses: Sequence[int]) -> None:
        call = self._call
        call.frame[Frame.PHASES], call.frame[Frame.PHASES_END] = start, stop
        call.set_ends(*addresses)
        if self._team and call.threads > 1:
            self._team.run(ctypes.addressof(call.frame), call.threads)
        else:
            call.workers.wake(call.threads)
            call.workers.call(call.entry_argument)
