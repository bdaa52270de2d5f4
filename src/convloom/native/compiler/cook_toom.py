"""The matrices of Winograd's convolution along one axis: y = A' [(G w) * (B' x)].

They evaluate polynomials at n points, of which the last is infinity, and interpolate the product.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce

import numpy as np

from convloom.native.tiles import Matrix, transposed

# Each is used with its negative, after 0. Near-reciprocals round several times better than 1 and
# 2. More than eight points on each of two axes would round too badly, but ten on one round less
# than half as much as those do.
_POINTS = {4: ("1",), 6: ("3/4", "3/2"), 8: ("1", "2", "1/2"), 10: ("3/8", "3/4", "5/4", "5/2")}
_WHOLE_POINTS = {4: ("1",), 6: ("1", "2")}
ONE_AXIS_POINT_COUNTS, WHOLE_POINT_COUNTS = tuple(_POINTS), tuple(_WHOLE_POINTS)
POINT_COUNTS = ONE_AXIS_POINT_COUNTS[:-1]


@dataclass(frozen=True)
class Transform:
    inputs: Matrix  # B'
    weights: Matrix  # G
    results: Matrix  # A'
    gain: int = 1  # the results are this many times the convolution

    @property
    def points(self) -> int:
        return len(self.inputs)

    @property
    def outputs(self) -> int:
        return len(self.results)


IDENTITY = Transform(((1.0,),), ((1.0,),), ((1.0,),))


@cache
def transform(taps: int, size: int, *, whole: bool = False) -> Transform:
    """It gives size - taps + 1 outputs. With `whole`, every entry is a whole number."""
    positive = (_WHOLE_POINTS if whole else _POINTS)[size]
    points = [Fraction(0), *(sign * Fraction(p) for p in positive for sign in (1, -1))]
    others = [[q for q in points if q != p] for p in points]

    def vanishing_at(roots: list[Fraction]) -> tuple[float, ...]:
        factors = (np.array([-float(root), 1]) for root in roots)
        return (*reduce(np.convolve, factors).tolist(), 0.0)[:size]

    def powers(count: int, scales: list[Fraction], last: int) -> Matrix:
        pairs = zip(points, scales, strict=True)
        finite = (tuple(float(p**i * scale) for i in range(count)) for p, scale in pairs)
        return (*finite, (*[0.0] * (count - 1), float(last)))

    scales = [
        1 / math.prod((p - q for q in rest), start=Fraction(1))
        for p, rest in zip(points, others, strict=True)
    ]
    inputs, ones = tuple(map(vanishing_at, [*others, points])), [Fraction(1)] * len(points)
    if not whole:
        return Transform(
            inputs, powers(taps, scales, 1), transposed(powers(size - taps + 1, ones, 1))
        )
    # The fractions move to the results, where a common multiple clears them.
    gain = math.lcm(*(scale.denominator for scale in scales))
    results = powers(size - taps + 1, [gain * scale for scale in scales], gain)
    return Transform(inputs, powers(taps, ones, 1), transposed(results), gain)
