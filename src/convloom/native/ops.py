"""Ops that appear only on the way to native code."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from convloom.graph import Graph, Input, Node, Op
from convloom.graph.expr import Expr, clamp, fma, rint
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.formula import FormulaOp, broadcast_shape
from convloom.graph.ops.integer import Table
from convloom.graph.ops.movement import Reshape
from convloom.graph.ops.pooling import SumPool
from convloom.graph.reference import evaluate_known
from convloom.graph.rounding import (
    LARGEST_SOFTMAX_TOTAL,
    TOP_CODE,
    FixedPoint,
    softmax_code,
    softmax_term,
)
from convloom.graph.types import Array, DType, TensorType
from convloom.kernels.target import BFLOAT16_PAIRS, INT16_PAIRS
from convloom.kernels.values import Dot, ElementType

DTYPES: dict[ElementType, DType] = {
    "f32": "float32",
    "bf16": "bfloat16",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u8": "uint8",
}
ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}
_REACH: WeakKeyDictionary[Node, int] = WeakKeyDictionary()
_ROWS: WeakKeyDictionary[Op, tuple[Array, Array]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Copy(FormulaOp):
    """The same numbers in a buffer of their own, of `dtype`."""

    dtype: DType = "float32"
    batched: bool = True

    def formula(self, *x: Expr) -> Expr:
        return x[0]

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, self.dtype, self.batched)


@dataclass(frozen=True)
class RowMajorCopy(Copy):
    """An output for the whole batch, such as a weight gradient, laid out as the caller's array."""

    batched: bool = False
    position: int = 0  # keeps two equal outputs apart


@dataclass(frozen=True)
class TransposedCopy(Copy):
    """Weights with their second axis innermost, which is in the lanes of an input gradient."""

    batched: bool = False


@dataclass(frozen=True)
class InBatch(Op):
    """1 for each sample, and 0 in the lanes past the batch's end, which repeat the last one."""

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType((1,))


@dataclass(frozen=True)
class DirectConv(Conv):
    """A convolution of whole numbers in floats. It is exact only if computed as it is written."""


@dataclass(frozen=True)
class SparseConv(Conv):
    """A convolution that skips the inputs that are zero."""


@dataclass(frozen=True)
class DotConv(Conv):
    """A convolution of narrow numbers, padded with `fill`. Integer sums start from a bias."""

    dot: Dot = INT16_PAIRS
    fill: int = 0

    def result(self, *inputs: TensorType) -> TensorType:
        return replace(super().result(*inputs), dtype=DTYPES[self.dot.sums])

    def evaluate(self, *inputs: Array) -> Array:
        x, *weights = (operand.astype(np.float64) for operand in inputs)
        padded = self.window.pad(x, self.fill)
        return Conv(self.window.unpadded(), self.groups).evaluate(padded, *weights)

    def expand(self, node: Node) -> Node | None:
        return None


@dataclass(frozen=True)
class GradientDotConv(DotConv):
    """An input gradient as a convolution. No activation reads it, so it may round more."""


@dataclass(frozen=True)
class DotInputGradient(ConvInputGradient):
    dot: Dot


def dot_of(node: Node) -> Dot | None:
    """The instruction by which a product multiplies narrow numbers, if it does."""
    if isinstance(node.op, ConvWeightGradient):
        return BFLOAT16_PAIRS if node.inputs[0].type.dtype == "int32" else None
    return node.op.dot if isinstance(node.op, DotConv | DotInputGradient) else None


@dataclass(frozen=True)
class Paired(Op):
    """`count` words of two bfloat16 along `axis`. Word i holds element `first + i * step`, and the
    one `apart` from it. Zeros lie beyond the ends.
    """

    axis: int
    count: int
    first: int
    apart: int
    step: int = 1

    def result(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        shape = (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :])
        return TensorType(shape, "int32", x.batched)

    def evaluate(self, *inputs: Array) -> Array:
        x = np.moveaxis(inputs[0], self.axis + 1, -1)
        at = self.first + np.arange(self.count)[:, np.newaxis] * self.step + (0, self.apart)
        pairs = np.where((at >= 0) & (at < x.shape[-1]), x.take(at, -1, mode="clip"), 0)
        words = np.ascontiguousarray(pairs, "bfloat16").view(np.int32)[..., 0]
        return np.moveaxis(words, -1, self.axis + 1)


def largest_products(node: Node) -> int:
    """A bound on any sum of an integer convolution's products, whatever codes it is given."""
    if (source := node.inputs[1]) not in _REACH:
        weight = evaluate_known(source).reshape(source.shape[0], -1)
        _REACH[source] = int(np.abs(weight, dtype=np.int16).sum(1, dtype=np.int64).max())
    return _REACH[source] * TOP_CODE


def largest_sum(node: Node) -> int:
    """The same with the bias."""
    bias = evaluate_known(node.inputs[2])
    return largest_products(node) + int(np.abs(bias, dtype=np.int64).max())


@dataclass(frozen=True)
class IntegerSumPool(SumPool):
    """The window's sum of x - `zero`, in int32. Padding adds nothing."""

    zero: int

    def result(self, *inputs: TensorType) -> TensorType:
        return replace(super().result(*inputs), dtype="int32")

    def evaluate(self, *inputs: Array) -> Array:
        return super().evaluate(inputs[0].astype(np.int32) - self.zero)


@dataclass(frozen=True)
class ExactQuotient(Op):
    """Inputs: multiples of `divisor` that may have wrapped around 32 bits, and a bias to add.

    An odd factor has an inverse modulo 2**32, so only the factors of 2 cost any of the range.
    """

    divisor: int

    @property
    def shift(self) -> int:
        return (self.divisor & -self.divisor).bit_length() - 1

    @property
    def inverse(self) -> int:
        return pow(self.divisor >> self.shift, -1, 1 << 32)

    def result(self, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        multiples, bias = inputs
        shifted = (multiples.astype(np.int64) * self.inverse).astype(np.int32)
        return np.asarray((shifted >> self.shift) + bias)


class IntegerFormula(Op):
    """Works element by element, with broadcasting, on whole numbers. It gives int32."""

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType(broadcast_shape(*(x.shape for x in inputs)), "int32")


@dataclass(frozen=True)
class IntegerSum(IntegerFormula):
    """The sum of `offset` and of each input times its gain, shifted right."""

    gains: tuple[int, ...]
    offset: int = 0
    shift: int = 0

    def evaluate(self, *inputs: Array) -> Array:
        terms = (x.astype(np.int64) * gain for x, gain in zip(inputs, self.gains, strict=True))
        return np.asarray(sum(terms, self.offset)).astype(np.int32) >> self.shift


@dataclass(frozen=True)
class FixedRescale(IntegerFormula):
    """`FixedPoint`, plus `offset`. Inputs: a sum, multiplier, 2**right / 2, right, and any left.

    How it shifts right is `form`: "any" serves every case, "small" needs shifts of at least 1 and
    sums under 2**30, and "positive" may also misround a result below 0.
    """

    offset: int
    form: Literal["any", "small", "positive"]

    def evaluate(self, *inputs: Array) -> Array:
        total, multiplier, _, right, *left = inputs
        return FixedPoint(multiplier, left[0] if left else 0, right)(total) + self.offset


@dataclass(frozen=True)
class SoftmaxTotal(Op):
    """Each row's total. Inputs: codes, the largest of each row, and `FixedSoftmax`'s powers."""

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[1].shape, "int32")

    def evaluate(self, *inputs: Array) -> Array:
        x, top, powers = inputs
        terms = softmax_term(powers[(top - x).astype(np.intp)].astype(np.int64))
        return np.asarray(np.minimum(terms.sum(-1, keepdims=True), LARGEST_SOFTMAX_TOTAL))


@dataclass(frozen=True)
class SoftmaxShare(Op):
    """Inputs: those of `SoftmaxTotal`, and its result. It gives codes."""

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, "int32")

    def evaluate(self, *inputs: Array) -> Array:
        x, top, powers, total = inputs
        return np.asarray(softmax_code(powers[(top - x).astype(np.intp)], total.astype(np.int64)))


@dataclass(frozen=True)
class Rescale(FormulaOp):
    """Inputs: a sum, and a positive factor for each channel. Their product, plus `offset`."""

    offset: int

    def formula(self, *x: Expr) -> Expr:
        return fma(x[0], x[1], self.offset) if self.offset else x[0] * x[1]


@dataclass(frozen=True)
class Saturate(FormulaOp):
    """The nearest whole number from `low` to `high`, which for bytes are the ends of `dtype`."""

    low: int
    high: int
    dtype: DType

    def formula(self, *x: Expr) -> Expr:
        return rint(clamp(x[0], self.low, self.high))

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, self.dtype, inputs[0].batched)


@dataclass(frozen=True)
class ChannelTable(Op):
    """entries[channel, x + offset]. A single row of entries serves all channels."""

    offset: int

    @staticmethod
    def rows(node: Node) -> tuple[Array, Array]:
        """The distinct rows, and which of them each channel has."""
        entries = node.inputs[1].op
        if entries not in _ROWS:
            _ROWS[entries] = Table.distinct_rows(node.inputs[1].value)
        return _ROWS[entries]

    def result(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, inputs[1].dtype)

    def evaluate(self, *inputs: Array) -> Array:
        x, entries = inputs
        rows = np.arange(len(entries)).reshape(-1, *[1] * (x.ndim - 2))
        return np.asarray(entries[rows, x.astype(np.intp) + self.offset])


@dataclass(frozen=True)
class ItemWeightGradient(ConvWeightGradient):
    """A weight gradient that each item sums on its own, while its operands are still in cache."""


@dataclass(frozen=True)
class Total(Op):
    """The sum of the items' weight gradients. In NumPy the whole batch is one item."""

    def result(self, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


@dataclass(frozen=True)
class Stationary(Reshape):
    """Weights too large to be read again for each item. Each tile of them serves all in turn."""

    def expand(self, node: Node) -> Node | None:
        return None


def is_stored_per_item(node: Node) -> bool:
    """An item is the unit of a thread's work: one sample, or one vector of samples."""
    return node.type.batched or isinstance(node.op, ItemWeightGradient)


def is_per_item(node: Node) -> bool:
    """Whether a call of its kernel works on one item, and not on the whole batch."""
    return is_stored_per_item(node) and not any(isinstance(x.op, Stationary) for x in node.inputs)


def is_depthwise(node: Node) -> bool:
    """Whether each channel of a convolution, or of its gradients, reads only its own."""
    assert isinstance(node.op, Conv | ConvInputGradient | ConvWeightGradient)
    return 1 < node.op.groups == node.shape[0] == node.inputs[0].shape[0]


def stand_in(node: Node) -> Node:
    """One node for all with this op and these types of input, by which to remember estimates."""
    return _stand_in(node.op, tuple(x.type for x in node.inputs))


@lru_cache(maxsize=4096)
def _stand_in(op: Op, types: tuple[TensorType, ...]) -> Node:
    return Node(op, tuple(Input(each)() for each in types))


def known_nodes(graph: Graph) -> frozenset[Node]:
    """Those that depend on constants alone. NumPy computes them, once."""
    known: set[Node] = set()
    for node in graph.nodes:
        if not (node.type.batched or isinstance(node.op, Input)) and known.issuperset(node.inputs):
            known.add(node)
    return frozenset(known)
