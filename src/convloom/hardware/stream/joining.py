"""Stages where branches meet. A FIFO on each input holds whichever branch is ahead."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convloom.deployment.operations import PairProduct, PairSum, Pairwise, TermSum
from convloom.hardware.library import hex_of_numbers
from convloom.hardware.stream.circuit import (
    FIFO_LATENCY,
    ChipMemory,
    Parameters,
    Stream,
    Subcircuit,
)
from convloom.hardware.stream.rescaling import rescaled, rescaler_luts, sum_bits
from convloom.hardware.stream.stage import Fold, StreamStage, lane_folds
from convloom.hardware.stream.timing import paced

_FIFOS_LUTS = 100
_ADD_LUTS, _PRODUCT_LUTS = 120, 220
_ADD_LATENCY, _TERMS_LATENCY, _PRODUCT_LATENCY = 5, 4, 7


@dataclass(frozen=True, eq=False)
class PairStage(StreamStage):
    """The sum or the product of two streams, value by value."""

    op: Pairwise

    def folds(self) -> Iterator[Fold]:
        luts = _PRODUCT_LUTS if isinstance(self.op, PairProduct) else _ADD_LUTS
        luts += rescaler_luts(self.op.rescaling)
        return lane_folds(self.op.size, self.op.size, luts, _FIFOS_LUTS)

    def build(self, block: Subcircuit, fold: Fold, inputs: Sequence[Stream]) -> Stream:
        # Both sources keep pace, so the narrower is wide enough.
        lanes = min(x.lanes for x in inputs)
        a, b = (block.with_lanes(x, lanes) for x in inputs)
        taken = np.maximum(a.times, b.times) + FIFO_LATENCY
        a, b = block.queued(a, taken), block.queued(b, taken)
        return rescaled(block, self.op.rescaling, _totals(block, self.op, a, b))


def _totals(block: Subcircuit, op: Pairwise, a: Stream, b: Stream) -> Stream:
    if isinstance(op, TermSum):
        return _term_sums(block, op, a, b)
    if isinstance(op, PairProduct):
        module, latency = "product", _PRODUCT_LATENCY
        own = {"ZERO_A": op.zero_points[0], "ZERO_B": op.zero_points[1]}
    else:
        assert isinstance(op, PairSum)
        module, latency, own = "add", _ADD_LATENCY, {"GAIN_A": op.gains[0], "GAIN_B": op.gains[1]}
    sums = a.after(latency, bits=sum_bits(op.rescaling))
    return block.add(module, {"LANES": a.lanes, **own, "BITS": sums.bits}, [a, b], sums)


def _term_sums(block: Subcircuit, op: TermSum, a: Stream, b: Stream) -> Stream:
    bits = sum_bits(op.rescaling)
    first, second = (
        block.file("terms", hex_of_numbers((terms % (1 << bits)).tolist(), bits))
        for terms in op.terms
    )
    parameters: Parameters = {"LANES": a.lanes, "BITS": bits, "FILE_A": first, "FILE_B": second}
    memory = ChipMemory(len(op.terms[0]), bits, 2 * a.lanes, is_rom=True)
    return block.add("add_terms", parameters, [a, b], a.after(_TERMS_LATENCY, bits=bits), [memory])


@dataclass(frozen=True, eq=False)
class ConcatStage(StreamStage):
    """`turns` times over, a run of values from each source. `runs` are their lengths."""

    runs: tuple[int, ...]
    turns: int
    kind = "concat"

    def folds(self) -> Iterator[Fold]:
        joins = len(self.runs) - 1
        values = self.turns * sum(self.runs)
        return lane_folds(values, math.gcd(*self.runs), 35 * joins, _FIFOS_LUTS * joins)

    def build(self, block: Subcircuit, fold: Fold, inputs: Sequence[Stream]) -> Stream:
        joined, *others = (block.with_lanes(x, fold.lanes) for x in inputs)
        for other in others:
            joined = self._joined(block, joined, other)
        return joined

    def _joined(self, block: Subcircuit, a: Stream, b: Stream) -> Stream:
        ready = np.hstack([x.times.reshape(self.turns, -1) for x in (a, b)])
        taken = paced(ready.ravel() + FIFO_LATENCY, 1, block.period).reshape(ready.shape)
        a_beats, b_beats = (len(x.times) // self.turns for x in (a, b))
        a = block.queued(a, taken[:, :a_beats].ravel())
        b = block.queued(b, taken[:, a_beats:].ravel())
        parameters = {"LANES": a.lanes, "A_BEATS": a_beats, "B_BEATS": b_beats}
        return block.add("concat", parameters, [a, b], replace(a, times=taken.ravel()).after(1))
