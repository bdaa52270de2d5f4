"""A stage of the pipeline, and the ways of folding its work onto more or less hardware."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convloom.graph import Node
from convloom.hardware.stream.circuit import Block, Stream

# Simulators and synthesis tools stop unrolling a generate loop at about twice this.
MAX_PARALLEL = 512


@dataclass(frozen=True)
class Fold:
    """How much of a stage's work is done at once, and what that costs.

    A beat into the stage has `lanes` values. A window reads `taps` such beats at once. In a
    convolution they belong to `groups` groups, each of which feeds `filters` filters.
    `luts` is a rough count of six-input LUTs for the logic.
    """

    cycles: int
    luts: int
    lanes: int = 1
    taps: int = 1
    groups: int = 1
    filters: int = 1
    out_lanes: int = 1
    multipliers: int = 0


@dataclass(frozen=True, eq=False)
class Stage:
    """Turns the streams of `sources` into one. `node` is the layer that it works for."""

    node: Node
    sources: tuple["Stage", ...]

    @property
    def kind(self) -> str:
        raise NotImplementedError

    @property
    def macs(self) -> int:
        return 0

    def folds(self) -> Iterator[Fold]:
        raise NotImplementedError

    def build(self, block: Block, fold: Fold, inputs: Sequence[Stream]) -> Stream:
        raise NotImplementedError


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def lane_counts(unit: int) -> list[int]:
    """The widths of a stream whose beats must not straddle runs of `unit` values."""
    return [lanes for lanes in divisors(unit) if lanes <= MAX_PARALLEL]


def batch_sizes(count: int) -> list[int]:
    """For each number of batches that `count` things can take, the smallest batch that does it."""
    sizes = range(1, min(count, MAX_PARALLEL) + 1)
    return sorted({math.ceil(count / math.ceil(count / size)) for size in sizes})


def lane_folds(values: int, unit: int, luts_a_lane: int, luts: int = 30) -> Iterator[Fold]:
    """The folds of a stage that only passes `values` along."""
    return (Fold(values // n, luts + luts_a_lane * n, n) for n in lane_counts(unit))
