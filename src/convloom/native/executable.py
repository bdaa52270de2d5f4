"""A binary loaded into this process: its code, the runtime's tables, and arenas for calls."""

import ctypes
import itertools
import struct
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from convloom.graph import Array
from convloom.native import runtime
from convloom.native.binary import BUNDLES, FIRST_END, ITEMS, SAMPLES, SLOT, Binary, Tree
from convloom.native.compiler.program import Space
from convloom.native.jit import Library
from convloom.native.kernels.layout import CACHE_LINE
from convloom.native.memory import address, zeroed
from convloom.native.runtime import Frame
from convloom.native.threads import workers
from convloom.support.arena import round_up

_WORTH_WAKING = 60_000  # the least cycles that repay waking other threads for a call
_ENDS = int(Frame.SLOTS) + FIRST_END


class CallTables:
    """The tables that the runtime walks: phases, their stages, their steps, and their operands."""

    def __init__(self, phases: Sequence[Tree], functions: Sequence[int]) -> None:
        stages = [stage for children, _ in phases for stage in children]
        steps = [step for children, _ in stages for step in children]
        steps = [Tree(step[0], (at, 0)) for step, at in zip(steps, functions, strict=True)]
        self.operands = np.array([row for children, _ in steps for row in children], np.int64)
        self.steps = _table(steps, self.operands)
        self.stages = _table(stages, self.steps)
        self.phases = _table(phases, self.stages)
        self.most_operands = max(len(operands) for operands, _ in steps)


def _table(rows: Sequence[Tree], below: Array) -> Array:
    """Each row starts with the addresses between which its children lie in the table `below`."""
    sizes = (len(children) * below.strides[0] for children, _ in rows)
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=address(below)))
    return np.array([(*span, *row[1]) for span, row in zip(spans, rows, strict=True)], np.int64)


class Executable:
    """It may be called from several threads at once: each call has an arena of its own."""

    def __init__(self, binary: Binary, threads: int) -> None:
        self.binary, self.threads = binary, threads
        self._library = Library(binary.code, binary.symbols)
        self._whole = CallTables(binary.whole, self._library.addresses)
        self._split = binary.split and CallTables(binary.split, self._library.addresses)
        self._idle: list[Call] = []

    @property
    def bytes_held(self) -> int:
        return self.binary.constants.nbytes + sum(call.arena_bytes for call in self._idle)

    def release(self) -> None:
        """Give back the arenas of finished calls. The next call makes its own."""
        self._idle.clear()

    def tables(self, items: int) -> CallTables:
        """Whole items need no meetings, unless too few of them would leave threads idle."""
        busy = items / (-(-items // self.threads) * self.threads)
        return self._split if self._split and busy <= 0.8 else self._whole

    def ticks(self, samples: int) -> list[int]:
        """The clock ticks that each step has taken in all `clocked` calls of this size."""
        tables = self.tables(-(-samples // self.binary.samples))
        return [int(row[runtime.StepRow.TICKS]) for row in tables.steps]

    def run(self, samples: int, addresses: Iterable[int], clocked: bool = False) -> None:
        """Run on the contiguous inputs and outputs that lie at `addresses`."""
        try:
            call = self._idle.pop()
        except IndexError:
            call = Call(self)
        if call.samples != samples or call.clocked is not clocked:
            call.prepare(self, samples, clocked)
        call.set_ends(*addresses)
        if call.threads > 1:
            call.workers.wake(call.threads)
        call.workers.call(call.entry_argument)
        self._idle.append(call)


class Call:
    """A frame, and the memory that it points to."""

    def __init__(self, executable: Executable) -> None:
        self.workers = workers()
        self.frame = (ctypes.c_int64 * (_ENDS + executable.binary.ends))()
        self.arguments = (ctypes.c_int64 * 1)(ctypes.addressof(self.frame))
        self.entry_argument = ctypes.addressof(self.arguments)
        ends = struct.Struct(f"{executable.binary.ends}q")
        self.set_ends = partial(ends.pack_into, self.frame, 8 * _ENDS)
        self.samples, self.clocked, self.threads = -1, False, 1
        words = len(runtime.Counter) + executable.tables(1).most_operands
        size = round_up(8 * words, 2 * CACHE_LINE)
        self._scratch = zeroed(size * executable.threads)
        self._memory = {Space.CONSTANT: executable.binary.constants}
        self.frame[Frame.POOL] = self.workers.address
        self.frame[Frame.ARGUMENTS], self.frame[Frame.ARGUMENT_BYTES] = address(self._scratch), size

    @property
    def arena_bytes(self) -> int:
        return sum(len(own) for space, own in self._memory.items() if space is not Space.CONSTANT)

    def prepare(self, executable: Executable, samples: int, clocked: bool) -> None:
        binary, frame = executable.binary, self.frame
        items = -(-samples // binary.samples)
        bundles, tables = min(items, binary.bundles or items), executable.tables(items)
        is_split = tables is executable._split
        self.threads = executable.threads if items * binary.cycles > _WORTH_WAKING else 1
        self._reserve(binary, Space.SHARED, 1)
        self._reserve(binary, Space.KEPT, items)
        self._reserve(binary, Space.BUNDLE, bundles)
        self._reserve(binary, Space.ITEM, 1 if is_split else self.threads)
        self._reserve(binary, Space.BAND, self.threads)
        for space, memory in self._memory.items():
            frame[Frame.SLOTS + SLOT[space]] = address(memory)
        frame[Frame.PHASES] = address(tables.phases)
        frame[Frame.PHASES_END] = address(tables.phases) + tables.phases.nbytes
        frame[Frame.ITEMS] = frame[Frame.SLOTS + ITEMS] = items
        frame[Frame.BUNDLES] = frame[Frame.SLOTS + BUNDLES] = bundles
        frame[Frame.ROUNDS] = items if is_split else 1
        frame[Frame.THREADS], frame[Frame.CLOCKED] = self.threads, clocked
        frame[Frame.SLOTS + SAMPLES] = samples
        self.samples, self.clocked = samples, clocked

    def _reserve(self, binary: Binary, space: Space, copies: int) -> None:
        size = copies * binary.pitches[space]
        if space not in self._memory or len(self._memory[space]) < size + CACHE_LINE:
            self._memory[space] = zeroed(size)
            each = self._memory[space][:size].reshape(copies, -1)
            for owner, start, stop, byte in binary.fills:
                if owner == space:
                    each[:, start:stop] = byte
