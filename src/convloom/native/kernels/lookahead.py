"""A kernel that, beside its own work, fetches a run of memory for a later one at an even pace."""

import math
from collections.abc import Sequence
from dataclasses import replace

from convloom.kernels.index import Pointer
from convloom.kernels.language import Assign, If, Kernel, Load, Loop, Statement, Store
from convloom.kernels.target import Target
from convloom.native.kernels.layout import CACHE_LINE

PACE_BITS = 8  # a pace counts bytes a cycle, with this many bits after the point
FASTEST_PACE = 8  # memory gives one core no more
_CYCLES_PER_PREFETCH = 12
_CYCLES_PER_LOAD, _CYCLES_PER_STORE = 2, 4  # of a whole line, beyond the nearest cache


class Lookahead:
    """Its `kernel` takes two more arguments: an address, and a row with an offset and a pace.

    `cycles` is about how long all its parts take, if a line of sums takes one.
    """

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self._lines = 4 * target.lanes / CACHE_LINE  # in a vector
        k = self.kernel = Kernel(list(kernel.parameters), [], kernel.names)
        base, row = k.index_parameter("kept").value, k.pointer_parameter("ahead", "index")
        self._cursor, self._pace = k.variable(base + k.load(row), "ahead"), k.load(row + 1)
        self._prefetches: dict[int, list[Statement]] = {}
        body, self.cycles = self._paced(kernel.body, in_loop=False)
        k.body += body

    def _own_cycles(self, statement: Statement) -> float:
        match statement:
            case Assign():
                return self._lines
            case Load(pinned=False, name=name) if name.lanes > 1:
                return _CYCLES_PER_LOAD * self._lines
            case Store():
                return _CYCLES_PER_STORE * self._lines
        return 0

    def _paced(self, body: Sequence[Statement], in_loop: bool) -> tuple[list[Statement], float]:
        """The statements with prefetches spread among them, and the cycles that those stand for."""
        own = list(map(self._own_cycles, body))
        total = sum(own) if in_loop else 0
        count = max(1, round(total / _CYCLES_PER_PREFETCH)) if total else 0
        each = max(1, round(total / max(count, 1)))
        paced: list[Statement] = []
        cycles, elapsed, issued = float(count * each), 0.0, 0
        for statement, cost in zip(body, own, strict=True):
            if isinstance(statement, Loop | If):
                rounds = statement.rounds if isinstance(statement, Loop) else 1
                inner, spent = self._paced(statement.body, in_loop or isinstance(statement, Loop))
                cycles += spent * rounds
                statement = replace(statement, body=inner)
            paced.append(statement)
            elapsed += cost
            while count and issued < math.ceil(elapsed / total * count):
                paced += self._prefetch(each)
                issued += 1
        return paced, cycles

    def _prefetch(self, cycles: int) -> list[Statement]:
        """It moves the cursor on by what `cycles` allow. That stride is worked out at the start."""
        if cycles not in self._prefetches:
            k = self.kernel
            stride = k.let(self._pace * cycles >> PACE_BITS)
            k.effect("prefetch", Pointer(self._cursor, "u8"))
            k.assign(self._cursor, self._cursor + stride)
            k.body, self._prefetches[cycles] = k.body[:-2], k.body[-2:]
        return self._prefetches[cycles]
