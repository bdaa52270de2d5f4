"""Convolution and dense layers: a window, a multiply-accumulate array and a rescaler."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convloom.graph import Array
from convloom.hardware.library import hex_of_bytes
from convloom.hardware.stream.circuit import Block, Memory, Parameters, Stream
from convloom.hardware.stream.rescaling import RESCALER_LUTS, Rescaling
from convloom.hardware.stream.scan import Scan
from convloom.hardware.stream.stage import MAX_PARALLEL, Fold, Stage, batch_sizes, lane_counts
from convloom.hardware.stream.timing import spread

_LATENCY = 7  # and a cycle for each level of the adder tree
_MAX_MULTIPLIERS = 8192  # so that a word of weights is within Verilog's 65,536 bits


@dataclass(frozen=True, eq=False)
class Convolution(Stage):
    """`weight` is shaped (groups, filters of a group, taps, channels of a group)."""

    scan: Scan
    weight: Array

    @property
    def kind(self) -> str:
        groups, _, _, channels = self.weight.shape
        if not self.scan.window.rank:
            return "dense"
        return "depthwise" if groups > 1 and channels == 1 else "conv"

    @property
    def macs(self) -> int:
        return self.scan.pixels * self.weight.size

    @cached_property
    def rescaling(self) -> Rescaling:
        return Rescaling.of(self.node)

    def folds(self) -> Iterator[Fold]:
        """Part of one group at a time, or several whole ones: outputs then leave in order."""
        groups, filters, taps, channels = self.weight.shape
        shares = [
            (1, *share) for share in itertools.product(batch_sizes(filters), lane_counts(channels))
        ]
        shares += [(count, filters, channels) for count in lane_counts(groups)[1:]]
        for share, taps_at_once in itertools.product(shares, batch_sizes(taps)):
            if fold := self._fold(*share, taps_at_once):
                yield fold

    def _fold(self, groups: int, filters: int, channels: int, taps: int) -> Fold | None:
        units, terms, lanes = groups * filters, taps * channels, groups * channels
        if max(units, terms, lanes) > MAX_PARALLEL or units * terms > _MAX_MULTIPLIERS:
            return None
        fold = Fold(cycles=0, luts=0, lanes=lanes, taps=taps, groups=groups, filters=filters)
        slices, passes, steps = self._loops(fold)
        # The units' sums must have left by the time that the next are ready.
        widths = lane_counts(math.gcd(units, groups * self.weight.shape[1]))
        out_lanes = next((n for n in widths if units <= n * steps), None)
        if out_lanes is None:
            return None
        adders = 40 + units * (30 + 14 * terms)
        return replace(
            fold,
            cycles=self.scan.cycles(lanes, slices * passes * steps),
            luts=self.scan.luts(lanes, taps) + adders + out_lanes * RESCALER_LUTS,
            out_lanes=out_lanes,
            multipliers=units * terms,
        )

    def _loops(self, fold: Fold) -> tuple[int, int, int]:
        """Slices of the channels, passes over each slice, and beats in a pass."""
        groups, filters, taps, channels = self.weight.shape
        steps = math.ceil(taps / fold.taps) * channels * fold.groups // fold.lanes
        return groups // fold.groups, math.ceil(filters / fold.filters), steps

    def build(self, block: Block, fold: Fold, inputs: Sequence[Stream]) -> Stream:
        slices, passes, steps = self._loops(fold)
        cells = self.scan.build(block, fold, inputs[0], slices=slices, passes=passes, steps=steps)
        channels, outputs = fold.lanes // fold.groups, fold.groups * self.weight.shape[1]
        words = self._weight_words(fold)
        parameters: Parameters = {
            "GROUPS": fold.groups,
            "FILTERS": fold.filters,
            "TAPS": fold.taps,
            "CHANNELS": channels,
            "STEPS": steps,
            "SLICES": slices,
            "OUTPUTS": outputs,
            "OUT_LANES": fold.out_lanes,
            "SUM_BITS": self.rescaling.sum_bits,
            "FILE": block.file("weights", hex_of_bytes(words)),
        }
        beats = fold.groups * fold.filters // fold.out_lanes
        times = spread(cells.times, beats).reshape(-1, passes * beats)[
            :, : outputs // fold.out_lanes
        ]
        latency = _LATENCY + (fold.taps * channels - 1).bit_length()
        sums = replace(cells, times=times.ravel(), lead=cells.lead + beats).after(
            latency, lanes=fold.out_lanes, bits=self.rescaling.sum_bits
        )
        memory = Memory(len(words), 8 * fold.multipliers)
        return self.rescaling.build(block, block.add("mac", parameters, [cells], sums, [memory]))

    def _weight_words(self, fold: Fold) -> Array:
        """A row for each beat, a weight for each multiplier. Spare filters and taps get zeros."""
        _, filters, taps, _ = self.weight.shape
        spare = ((0, 0), (0, -filters % fold.filters), (0, -taps % fold.taps), (0, 0))
        weight = np.pad(self.weight, spare)
        at_once = (fold.groups, fold.filters, fold.taps, fold.lanes // fold.groups)
        split = [
            n
            for size, part in zip(weight.shape, at_once, strict=True)
            for n in (size // part, part)
        ]
        return weight.reshape(split).transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(-1, fold.multipliers)
