"""Max and average pools, over windows or over the whole picture."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convloom.graph.ops.integer import IntAverage
from convloom.hardware.stream.circuit import Block, Memory, Stream
from convloom.hardware.stream.rescaling import RESCALER_LUTS, Rescaling
from convloom.hardware.stream.scan import Scan
from convloom.hardware.stream.stage import Fold, Stage, lane_counts, lane_folds

_MEAN_LUTS = 25


@dataclass(frozen=True, eq=False)
class Pool(Stage):
    scan: Scan

    @property
    def kind(self) -> str:
        return "avg pool" if isinstance(self.node.op, IntAverage) else "max pool"

    def folds(self) -> Iterator[Fold]:
        channels, cells = self.scan.shape[0], self.scan.window.taps
        for lanes, taps in itertools.product(lane_counts(channels), lane_counts(cells)):
            cycles = self.scan.cycles(lanes, channels // lanes * cells // taps)
            luts = self.scan.luts(lanes, taps) + lanes * (15 + 12 * taps + self._finishing_luts)
            yield Fold(cycles, luts, lanes, taps)

    def build(self, block: Block, fold: Fold, inputs: Sequence[Stream]) -> Stream:
        slices, steps = self.scan.shape[0] // fold.lanes, self.scan.window.taps // fold.taps
        cells = self.scan.build(block, fold, inputs[0], slices=slices, passes=1, steps=steps)
        parameters = {"LANES": fold.lanes, "TAPS": fold.taps, "STEPS": steps, **self._arithmetic}
        latency = 2 + (fold.taps - 1).bit_length()
        results = cells.after(latency, lanes=fold.lanes, bits=parameters["BITS"])
        return self._finished(block, block.add("pool", parameters, [cells], results))

    @property
    def _arithmetic(self) -> dict[str, int]:
        op = self.node.op
        if not isinstance(op, IntAverage):
            return {"MAXIMUM": 1, "BITS": 8}
        return {"BITS": 8 + op.plain_shift if op.plain_shift else Rescaling.of(self.node).sum_bits}

    @property
    def _finishing_luts(self) -> int:
        op = self.node.op
        if not isinstance(op, IntAverage):
            return 0
        return _MEAN_LUTS if op.plain_shift else RESCALER_LUTS

    def _finished(self, block: Block, results: Stream) -> Stream:
        """Maxima are codes already. Sums are shifted where that is exact, or else divided."""
        op = self.node.op
        if not isinstance(op, IntAverage):
            return results
        if not op.plain_shift:
            return Rescaling.of(self.node).build(block, results)
        parameters = {
            "LANES": results.lanes,
            "SHIFT": op.plain_shift,
            "ZERO_POINT": op.output.zero_point,
        }
        return block.add("mean", parameters, [results], results.after(1))


@dataclass(frozen=True, eq=False)
class GlobalPool(Pool):
    """Its one window is the picture, so it needs no line buffer."""

    @property
    def kind(self) -> str:
        return "global avg" if isinstance(self.node.op, IntAverage) else "global max"

    def folds(self) -> Iterator[Fold]:
        channels = self.scan.shape[0]
        return lane_folds(channels * self.scan.window.taps, channels, 45 + self._finishing_luts)

    def build(self, block: Block, fold: Fold, inputs: Sequence[Stream]) -> Stream:
        x = block.with_lanes(inputs[0], fold.lanes)
        words = self.scan.shape[0] // x.lanes
        parameters = {"LANES": x.lanes, "WORDS": words, "PIXELS": self.scan.window.taps}
        parameters |= self._arithmetic
        results = replace(x, times=x.times[-words:]).after(1, bits=parameters["BITS"])
        memory = Memory(words, results.width)
        return self._finished(block, block.add("global_pool", parameters, [x], results, [memory]))
