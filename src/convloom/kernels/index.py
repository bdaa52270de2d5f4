"""Indices and pointers, kept as sums of terms so that strides and bounds can be read off.

A vector access is an index that holds `lane(n)`. Its coefficient settles the kind: 1 is a plain
vector, none is a scalar, and anything else is a gather or a scatter.
"""

import math
from dataclasses import dataclass
from functools import cache, reduce

from convloom.kernels.values import ElementType, Value, apply, number


class Index:
    """constant + the sum of coefficient * term."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Value, int] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}

    @staticmethod
    def of(value: "IndexLike | Value") -> "Index":
        if isinstance(value, Value):
            return Index(0, {value: 1})
        return value if isinstance(value, Index) else Index(value)

    def __eq__(self, other: object) -> bool:
        other = Index(other) if isinstance(other, int) else other
        return (
            isinstance(other, Index)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return hash((self.constant, sum(self.terms.values())))  # cheap, and distinct enough

    def __add__(self, other: "IndexLike") -> "Index":
        if not isinstance(other, Index):
            return Index(self.constant + other, self.terms)
        if not (self.terms and other.terms):
            return Index(self.constant + other.constant, self.terms or other.terms)
        terms = dict(self.terms)
        for term, coefficient in other.terms.items():
            if total := terms.get(term, 0) + coefficient:
                terms[term] = total
            else:
                del terms[term]
        return Index(self.constant + other.constant, terms)

    __radd__ = __add__

    def __mul__(self, factor: int) -> "Index":
        if factor == 1:
            return self
        terms = {term: coefficient * factor for term, coefficient in self.terms.items() if factor}
        return Index(self.constant * factor, terms)

    __rmul__ = __mul__

    def __sub__(self, other: "IndexLike") -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        """Floor division. Only the terms that `divisor` does not divide cost an instruction."""
        if divisor == 1:
            return self, Index()
        whole = Index(0, {t: c // divisor for t, c in self.terms.items() if c % divisor == 0})
        rest = self - whole * divisor
        low, high = rest.bounds
        shift = int(low // divisor) if math.isfinite(low) else 0  # unbounded ones are counts
        whole, rest, high = whole + shift, rest - shift * divisor, high - shift * divisor
        if high < divisor:
            return whole, rest
        top = high // divisor if math.isfinite(high) else high
        return (
            whole + Index.of(apply("div", rest.value, divisor, bounds=(0, top))),
            Index.of(apply("rem", rest.value, divisor, bounds=(0, divisor - 1))),
        )

    def __floordiv__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[1]

    def __lt__(self, other: "IndexLike") -> Value:
        return self.value < Index.of(other).value

    def equals(self, other: "IndexLike") -> Value:
        return apply("equal", self.value, Index.of(other).value)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that it can have."""
        low: float = self.constant
        high = low
        for term, coefficient in self.terms.items():
            low += coefficient * term.bounds[coefficient < 0]
            high += coefficient * term.bounds[coefficient > 0]
        return low, high

    @property
    def lanes(self) -> int:
        return max([1] + [term.lanes for term in self.terms])

    @property
    def value(self) -> Value:
        parts = [term if c == 1 else term * c for term, c in self.terms.items()]
        if self.constant or not parts:
            parts.append(number(self.constant, "index"))
        return reduce(Value.__add__, parts)

    def split(self) -> tuple["Index", "Index"]:
        """The part that all lanes share, and the part that differs."""
        shared = {term: c for term, c in self.terms.items() if term.lanes == 1}
        varying = {term: c for term, c in self.terms.items() if term.lanes > 1}
        return Index(self.constant, shared), Index(0, varying)

    def at_most(self, limit: "IndexLike") -> "Index":
        limit = Index.of(limit)
        low, high = (self - limit).bounds
        if high <= 0 or low >= 0:
            return self if high <= 0 else limit
        low, high = map(min, self.bounds, limit.bounds)
        return Index.of(apply("min", self.value, limit.value, bounds=(low, high)))

    def at_least(self, limit: "IndexLike") -> "Index":
        limit = Index.of(limit)
        low, high = (self - limit).bounds
        if high <= 0 or low >= 0:
            return limit if high <= 0 else self
        low, high = map(max, self.bounds, limit.bounds)
        return Index.of(apply("max", self.value, limit.value, bounds=(low, high)))

    def clamped(self, size: int) -> "Index":
        return self.at_least(0).at_most(size - 1)

    def inside(self, size: int) -> list[Value]:
        """The tests for 0 <= self < size that its bounds do not already settle."""
        low, high = self.bounds
        return ([Index(-1) < self] if low < 0 else []) + ([self < size] if high >= size else [])


IndexLike = Index | int


@cache
def lane(count: int) -> Index:
    """0, 1, ... count - 1, across a vector."""
    return Index.of(Value("lane", "index", count, bounds=(0, count - 1))) if count > 1 else Index()


@dataclass(frozen=True)
class Pointer:
    """`offset` elements past `base`. With `word`, an access moves that type instead."""

    base: Value
    element: ElementType
    offset: Index = Index()  # noqa: RUF009  (an Index is never changed)
    word: ElementType | None = None

    @property
    def first_lane(self) -> "Pointer":
        return Pointer(self.base, self.element, self.offset.split()[0], self.word)

    def __add__(self, offset: IndexLike) -> "Pointer":
        return Pointer(self.base, self.element, self.offset + offset, self.word)
