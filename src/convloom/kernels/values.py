"""The pure expressions of the kernel language. Scalars widen to vectors as they meet them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

ElementType = Literal["f32", "bf16", "i32", "u32", "i16", "i8", "u8", "bool", "index"]
BYTES: dict[ElementType, int] = {
    "f32": 4, "bf16": 2, "i32": 4, "u32": 4, "i16": 2, "i8": 1, "u8": 1, "index": 8,
}  # fmt: skip
LIMITS: dict[ElementType, tuple[int, int]] = {"u8": (0, 255), "i8": (-128, 127)}
UNBOUNDED = (-math.inf, math.inf)
ANY_LANE = -1


@dataclass(frozen=True)
class Dot:
    """A dot product of the narrow numbers in each 32-bit lane, added to that lane's sum."""

    inputs: ElementType
    weights: ElementType
    sums: ElementType
    instructions: int = 1

    @property
    def terms(self) -> int:
        return 4 // BYTES[self.inputs]


class Value:
    """`op` applied to `operands`. Equal expressions are equal, so a printer emits them once.

    Leaves:  number (`detail`), lane (0, 1, 2...), name and variable (`detail` is the identifier).
    Binary:  add sub mul div rem min max and or xor shl shr less equal.
    Others:  where sqrt round fma splat cast bitcast shuffle (`detail` lists the lanes).
    Native:  dot (`detail` is the `Dot`), saturate, permute, high_product, bit_mask, lowest_bit.
    """

    __slots__ = (
        "_hash",
        "_key",
        "bounds",
        "detail",
        "element",
        "lanes",
        "mutable",
        "op",
        "operands",
    )

    def __init__(
        self,
        op: str,
        element: ElementType,
        lanes: int = 1,
        operands: tuple["Value", ...] = (),
        detail: Any = None,
        bounds: tuple[float, float] = UNBOUNDED,
    ) -> None:
        self.op, self.element, self.lanes = op, element, lanes
        self.operands, self.detail, self.bounds = operands, detail, bounds
        self.mutable = op == "variable"
        for operand in operands:
            self.mutable |= operand.mutable
        self._key = op, element, lanes, detail, operands
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._key == other._key

    def __add__(self, other: "Operand") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return apply("sub", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return apply("div", self, other)

    def __and__(self, other: "Operand") -> "Value":
        return apply("and", self, other)

    def __or__(self, other: "Operand") -> "Value":
        return apply("or", self, other)

    def __xor__(self, other: "Operand") -> "Value":
        return apply("xor", self, other)

    def __lshift__(self, other: "Operand") -> "Value":
        return apply("shl", self, other)

    def __rshift__(self, other: "Operand") -> "Value":
        return apply("shr", self, other)

    def __lt__(self, other: "Operand") -> "Value":
        return apply("less", self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return apply("less", other, self)

    def cast(self, element: ElementType) -> "Value":
        """The same number in another type. Floats are cut towards zero."""
        return self if element == self.element else Value("cast", element, self.lanes, (self,))

    def bitcast(self, element: ElementType) -> "Value":
        """The same bits, in as many lanes as they fill."""
        return Value(
            "bitcast", element, self.lanes * BYTES[self.element] // BYTES[element], (self,)
        )

    def widened(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise ValueError(f"a vector of {self.lanes} lanes met one of {lanes}")
        if self.op == "number":
            return Value("number", self.element, lanes, detail=self.detail)
        return Value("splat", self.element, lanes, (self,))

    def extended(self, lanes: int) -> "Value":
        """With more lanes, of no particular value."""
        if self.lanes in (1, lanes):
            return self.widened(lanes)
        return shuffle(self, self, (*range(self.lanes), *[ANY_LANE] * (lanes - self.lanes)))

    def part(self, start: int, lanes: int) -> "Value":
        """At most `lanes` lanes, from `start`."""
        kept = tuple(range(start, min(start + lanes, self.lanes)))
        return self if len(kept) == self.lanes else shuffle(self, self, kept)

    def first(self, lanes: int) -> "Value":
        return self.part(0, lanes)


Operand = Value | float


@cache
def number(value: float, element: ElementType = "f32") -> Value:
    return Value("number", element, detail=float(value) if element == "f32" else int(value))


def apply(op: str, *operands: Operand, bounds: tuple[float, float] = UNBOUNDED) -> Value:
    """Python numbers take the type of the other operands, or else float."""
    element: ElementType = "f32"
    lanes = 1
    for x in operands:
        if isinstance(x, Value):
            lanes = max(lanes, x.lanes)
            element = element if op == "where" and x is operands[0] else x.element
    values = [x if isinstance(x, Value) else number(x, element) for x in operands]
    result: ElementType = "bool" if op in ("less", "equal") else element
    return Value(op, result, lanes, tuple([x.widened(lanes) for x in values]), None, bounds)


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    return apply("where", condition, then, otherwise)


def equal(a: Operand, b: Operand) -> Value:
    return apply("equal", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """A NaN in `a` comes through."""
    return apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return apply("min", a, b)


def fma(a: Operand, b: Operand, total: Operand) -> Value:
    """a * b + total, in one rounding where the processor can."""
    return apply("fma", a, b, total)


def dot_product(dot: Dot, inputs: Value, weights: Value, total: Value) -> Value:
    """`inputs` and `weights` are 32-bit words."""
    operands = inputs.widened(total.lanes), weights.widened(total.lanes), total
    return Value("dot", dot.sums, total.lanes, operands, dot)


def high_product(a: Operand, b: Operand) -> Value:
    """a * b / 2**31 of 32-bit integers, with halves rounded up."""
    return apply("high_product", a, b)


def bit_mask(tests: Value) -> Value:
    """A number whose bit i is lane i."""
    return Value("bit_mask", "index", 1, (tests,))


def lowest_bit(mask: Value, bits: int) -> Value:
    """Which is the lowest that is set, in a number of `bits` bits other than 0."""
    return apply("lowest_bit", mask, bounds=(0, bits - 1))


def saturate(x: Value, element: ElementType) -> Value:
    """The byte nearest to a number that fits 32 bits, with halves rounded to even."""
    return Value("saturate", element, x.lanes, (x,))


def shuffle(a: Value, b: Value, lanes: tuple[int, ...]) -> Value:
    """The listed lanes of `a` followed by `b`."""
    return Value("shuffle", a.element, len(lanes), (a, b), lanes)


def concatenate(values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    half = 1 << (len(values) - 1).bit_length() - 1
    a, b = concatenate(values[:half]), concatenate(values[half:])
    width = max(a.lanes, b.lanes, 2)
    order = (*range(a.lanes), *range(width, width + b.lanes))
    return shuffle(a.extended(width), b.extended(width), order)
