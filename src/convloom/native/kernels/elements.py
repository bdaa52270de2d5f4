"""The value of any fused node at one point. A point may hold lanes, and then so does the value."""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, reduce, singledispatch

import numpy as np

from convloom.graph import Node, Op, Shape, WindowAxis
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.movement import Pad, Reshape, Take, Transpose
from convloom.graph.ops.noise import DropMask, noise
from convloom.graph.ops.pooling import MaxPool, Pool, PoolGradient, SumPool, WindowArgMax
from convloom.graph.ops.reduction import Broadcast
from convloom.graph.rounding import LARGEST_SOFTMAX_TOTAL, softmax_code, softmax_term
from convloom.kernels.contraction import Span, points, zeros
from convloom.kernels.index import Index, IndexLike, Pointer, lane
from convloom.kernels.language import all_of
from convloom.kernels.values import (
    LIMITS,
    ElementType,
    Value,
    apply,
    equal,
    high_product,
    maximum,
    minimum,
    number,
    saturate,
    where,
)
from convloom.native.kernels.lookup import looked_up, permutes
from convloom.native.kernels.maths import primitive
from convloom.native.kernels.reducing import (
    COMBINE,
    accumulator,
    fills_vectors,
    reduced_in_vectors,
    reducing,
)
from convloom.native.kernels.scope import (
    Count,
    Point,
    Scope,
    may_lie_inside,
    only_relabels,
    relabel,
)
from convloom.native.ops import (
    ELEMENTS,
    ChannelTable,
    Copy,
    ExactQuotient,
    FixedRescale,
    InBatch,
    IntegerFormula,
    IntegerSum,
    IntegerSumPool,
    Paired,
    Saturate,
    SoftmaxShare,
    SoftmaxTotal,
)

_UNROLLED_TAPS = 9
_expression = lru_cache(FormulaOp.expression)


class ElementReader:
    """Reads nodes within one block of a kernel. `held` gives the elements of its anchor."""

    def __init__(self, scope: Scope, held: Mapping[Point, Value] | None = None) -> None:
        self.scope, self.held = scope, held or {}
        self._seen = ChainMap[tuple[Node, Point], Value]()

    def inner(self) -> "ElementReader":
        """A reader for a nested block, whose values do not outlive it."""
        inner = ElementReader(self.scope, self.held)
        inner._seen = self._seen.new_child()
        return inner

    def raw(self, node: Node, point: Point) -> Value:
        """The element in the type that it is stored or summed in."""
        if (node, point) not in self._seen:
            if node is self.scope.group.anchor:
                value = self.held[point]
            elif node in self.scope.layouts and node not in self.scope.group.outputs:
                self.scope.fetch_for_next_tile(node, point)
                value = self.scope.load(self.scope.pointer(node, point))
            else:
                value = element(node.op, node, point, self)
            self._seen[node, point] = value
        return self._seen[node, point]

    def read(self, node: Node, point: Point) -> Value:
        """The element as a float."""
        value = self.raw(node, point)
        if value.op == "saturate":  # a byte that stays in its register need not be packed
            low, high = LIMITS[value.element]
            clamped = minimum(maximum(value.operands[0], low), high)
            return apply("round", clamped) if clamped.element == "f32" else clamped.cast("f32")
        return value.cast("f32")

    def whole(self, node: Node, point: Point) -> Value:
        """An element that is a whole number, as int32. The node may be broadcast."""
        value = self.raw(node, _broadcast(point, node.shape))
        if value.op == "saturate" and value.operands[0].element == "i32":
            low, high = LIMITS[value.element]
            return minimum(maximum(value.operands[0], low), high)
        return value.cast("i32")

    def typed(self, node: Node, point: Point) -> Value:
        """The element in the type in which the node's own is worked on."""
        return self.raw(node, point).cast(_working_type(node))

    def look_up(self, table: Node, points: Sequence[Point]) -> list[Value]:
        codes = [self.raw(table.inputs[0], point) for point in points]
        found = looked_up(self.scope, table, codes, [(*point, Index())[0] for point in points])
        self._seen |= {(table, point): value for point, value in zip(points, found, strict=True)}
        return found

    def write(self, point: Sequence[IndexLike], shape: Shape) -> None:
        """Compute and store the group's outputs at a point of `shape`."""
        for node in self.scope.group.outputs:
            own = relabel(point, shape, node.shape)
            self.scope.fetch_for_next_tile(node, own)
            self.scope.k.store(self.scope.pointer(node, own), self.raw(node, own))


def _working_type(node: Node) -> ElementType:
    return "f32" if node.type.dtype == "bfloat16" else ELEMENTS[node.type.dtype]


def write_patch(
    scope: Scope, held: Mapping[Point, Value], points: Sequence[Point], shape: Shape
) -> None:
    """Run the epilogue on an anchor's elements, whose rows and columns are their last two axes."""
    down, across = (axis.kernel for axis in scope.group.pool_window.planar)
    pooled = (*shape[:-2], shape[-2] // down, shape[-1] // across)
    points = [
        (*leading, y // down, x // across)
        for *leading, y, x in points
        if y % down == 0 and x % across == 0
    ]
    points = [point for point in points if may_lie_inside(point, pooled)]
    tests = [[*y.inside(pooled[-2]), *x.inside(pooled[-1])] for *_, y, x in points]
    reader = ElementReader(scope, held)
    for node in reversed(scope.group.members) if points and not any(tests) else ():
        is_table = isinstance(node.op, ChannelTable) and permutes(node, scope.target)
        if is_table and node.type.size == math.prod(pooled):  # all at once, to fill its vectors
            reader.look_up(node, [relabel(point, pooled, node.shape) for point in points])
    if scope.training:
        _write_by_channel(reader, dict(zip(points, tests, strict=True)), pooled)
        return
    for point, conditions in zip(points, tests, strict=True):
        with scope.k.when(*conditions):
            reader.inner().write(point, pooled)


def _write_by_channel(
    patch: ElementReader, tests: Mapping[Point, Sequence[Value]], shape: Shape
) -> None:
    """A channel's points share its statistics, and add to the group's sums together."""
    scope, k = patch.scope, patch.scope.k
    for channel, own in itertools.groupby(tests, lambda point: point[0]):
        shared, sums = patch.inner(), scope.group.sums
        places = [scope.pointer(y, (channel, *[0] * (y.type.rank - 1))) for y in sums]
        subtotals = [zeros(k, 1, place.offset.lanes)[0] for place in places]
        for point in own:
            with k.when(*tests[point]):
                reader = shared.inner() if tests[point] else shared
                reader.write(point, shape)
                for (x,), subtotal in zip((y.inputs for y in sums), subtotals, strict=True):
                    k.assign(subtotal, subtotal + reader.read(x, relabel(point, shape, x.shape)))
        for place, subtotal in zip(places, subtotals, strict=True):
            k.store(place, k.load(place) + subtotal)


def address(scope: Scope, node: Node, point: Point) -> Pointer:
    """Where an element lies, through any views between `node` and memory."""
    while node not in scope.layouts:
        node, point = node.inputs[0], source_point(node.op, node, point, scope)
    return scope.pointer(node, point)


def flat_index(point: Sequence[Index], shape: Shape) -> Index:
    return sum((at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(point)), Index())


def _broadcast(point: Point, shape: Shape) -> Point:
    return tuple(at if size > 1 else Index() for at, size in zip(point, shape, strict=True))


VIEWS = (Reshape, Transpose, Take, Broadcast)


@singledispatch
def source_point(op: Op, node: Node, point: Point, scope: Scope) -> Point:
    """The element of its input that a view shows at `point`."""
    raise NotImplementedError(type(op))


@source_point.register
def _(op: Reshape, node: Node, point: Point, scope: Scope) -> Point:
    source = node.inputs[0].shape
    if only_relabels(node):
        return relabel(point, op.shape, source)
    rest, found = flat_index(point, op.shape), []
    for size in reversed(source[1:]):
        rest, at = divmod(rest, size)
        found.append(at)
    return (rest, *reversed(found))


@source_point.register
def _(op: Transpose, node: Node, point: Point, scope: Scope) -> Point:
    return tuple(point[axis] for axis in op.inverse().order)


@source_point.register
def _(op: Broadcast, node: Node, point: Point, scope: Scope) -> Point:
    return _broadcast(point, node.inputs[0].shape)


@source_point.register
def _(op: Take, node: Node, point: Point, scope: Scope) -> Point:
    at, indices = point[op.axis], op.indices
    if isinstance(indices, range):
        at = at * indices.step + indices.start
    elif (repeats := indices.count(0)) and indices == tuple(
        i // repeats for i in range(len(indices))
    ):
        at = at // repeats
    else:
        table = scope.array(node, "indices", np.array(indices, np.int32))
        found = scope.k.load(table + at).cast("index")
        found.bounds = (min(indices), max(indices))
        at = Index.of(found)
    return (*point[: op.axis], at, *point[op.axis + 1 :])


@singledispatch
def element(op: Op, node: Node, point: Point, reader: ElementReader) -> Value:
    return reader.raw(node.inputs[0], source_point(op, node, point, reader.scope))


@element.register
def _(op: FormulaOp, node: Node, point: Point, reader: ElementReader) -> Value:
    operands = [reader.read(x, _broadcast(point, x.shape)) for x in node.inputs]
    value = _expression(op, len(operands)).interpret(operands, number, primitive)
    # A name ends the printer's recursion. A rounding stays visible, to merge with a conversion.
    return value if value.op in ("round", "number") else reader.scope.k.let(value)


@element.register
def _(op: Copy, node: Node, point: Point, reader: ElementReader) -> Value:
    return reader.raw(node.inputs[0], point)


@element.register
def _(op: Saturate, node: Node, point: Point, reader: ElementReader) -> Value:
    if op.dtype == "float32":
        return element.dispatch(FormulaOp)(op, node, point, reader)
    read = reader.whole if isinstance(node.inputs[0].op, IntegerFormula) else reader.read
    return saturate(read(node.inputs[0], point), ELEMENTS[op.dtype])


@element.register
def _(op: IntegerSum, node: Node, point: Point, reader: ElementReader) -> Value:
    terms = (reader.whole(x, point) * gain for x, gain in zip(node.inputs, op.gains, strict=True))
    return (reduce(Value.__add__, terms) + op.offset) >> op.shift


@element.register
def _(op: FixedRescale, node: Node, point: Point, reader: ElementReader) -> Value:
    total, multiplier, half, right, *left = (reader.whole(x, point) for x in node.inputs)
    high = high_product(total << left[0] if left else total, multiplier)
    if op.form == "any":
        rest = high - (high >> right << right)
        up = (rest + (high >> 31) + 1 > half) & (half > 0)
        y = where(up, (high >> right) + 1, high >> right)
    else:
        y = (high + half + (high >> 31) if op.form == "small" else high + half) >> right
    return reader.scope.k.let(y + op.offset if op.offset else y)


def _power(node: Node, point: Point, reader: ElementReader) -> Value:
    x, top, powers, *_ = node.inputs
    distance = reader.scope.k.let((reader.whole(top, point) - reader.whole(x, point)).cast("index"))
    return reader.scope.k.load(
        reader.scope.array(node, "powers", powers.value) + Index.of(distance)
    )


@element.register
def _(op: SoftmaxTotal, node: Node, point: Point, reader: ElementReader) -> Value:
    k, x = reader.scope.k, node.inputs[0]
    total = accumulator(reader.scope, x, point, number(0, "i32"))
    with k.loop(x.shape[-1]) as at:
        term = softmax_term(_power(node, (*point[:-1], at), reader.inner()))
        k.assign(total, minimum(total + term, LARGEST_SOFTMAX_TOTAL))
    return k.let(total)


@element.register
def _(op: SoftmaxShare, node: Node, point: Point, reader: ElementReader) -> Value:
    def product(a: Value, b: Value) -> Value:
        return reader.scope.k.let(high_product(a, b))

    total = reader.whole(node.inputs[3], point)
    return reader.scope.k.let(softmax_code(_power(node, point, reader), total, product, where))


@element.register
def _(op: ExactQuotient, node: Node, point: Point, reader: ElementReader) -> Value:
    multiple, bias = (reader.raw(x, _broadcast(point, x.shape)) for x in node.inputs)
    return ((multiple * op.inverse) >> op.shift) + bias


@element.register
def _(op: Pad, node: Node, point: Point, reader: ElementReader) -> Value:
    inner = tuple(at - before for at, (before, _) in zip(point, op.widths, strict=True))
    return _read_or(reader, node.inputs[0], inner, op.value)


def _read_or(reader: ElementReader, x: Node, point: Point, outside: float) -> Value:
    axes = list(zip(point, x.shape, strict=True))
    value = reader.typed(x, tuple(at.clamped(size) for at, size in axes))
    tests = [test for at, size in axes for test in at.inside(size)]
    return where(all_of(*tests), value, outside) if tests else value


@element.register
def _(op: Paired, node: Node, point: Point, reader: ElementReader) -> Value:
    (x,), halves = node.inputs, []
    for offset in (op.first, op.first + op.apart):
        at, size = point[op.axis] * op.step + offset, x.shape[op.axis]
        value = reader.raw(x, (*point[: op.axis], at.clamped(size), *point[op.axis + 1 :]))
        bits = value.cast("bf16").bitcast("i16").cast("i32")
        halves.append(where(all_of(*tests), bits, 0) if (tests := at.inside(size)) else bits)
    return halves[0] & 0xFFFF | halves[1] << 16


@element.register
def _(op: ChannelTable, node: Node, point: Point, reader: ElementReader) -> Value:
    return reader.look_up(node, [point])[0]


@element.register
def _(op: DropMask, node: Node, point: Point, reader: ElementReader) -> Value:
    key = reader.raw(node.inputs[0], (Index(),))
    drawn = noise(key, flat_index(point, op.shape).value.cast("i32"), op.salt)
    return where(drawn < op.threshold, 0, 1 / (1 - op.rate))


@element.register
def _(op: InBatch, node: Node, point: Point, reader: ElementReader) -> Value:
    left = reader.scope.count(Count.SAMPLES_LEFT, 1)
    return where(lane(reader.scope.samples) < left, 1, 0)


def _lowest(x: Node) -> float:
    return -math.inf if _working_type(x) == "f32" else np.iinfo(x.type.dtype).min


def pools_along_memory(scope: Scope, node: Node) -> bool:
    """Whether `node` is a pool whose windows each take a whole run of neighbouring elements."""
    if not isinstance(node.op, Pool) or isinstance(node.op, WindowArgMax):
        return False
    (x,), window = node.inputs, node.op.window
    is_whole = window.kernel[-1] == x.shape[-1] and not window.is_padded
    return is_whole and window.taps > _UNROLLED_TAPS and fills_vectors(scope, x, x.type.rank - 1)


def _tap_spans(op: Pool) -> list[Span]:
    return [Span(size, unrolled=op.window.taps <= _UNROLLED_TAPS) for size in op.window.kernel]


def _tap_value(op: Pool, x: Node, point: Point, tap: Point, reader: ElementReader) -> Value:
    window = op.window
    sources = [
        at * axis.stride + offset * axis.dilation - axis.before
        for at, offset, axis in zip(point[1:], tap, window.axes, strict=True)
    ]
    reader = reader if window.taps <= _UNROLLED_TAPS else reader.inner()
    if not window.is_padded:
        return reader.typed(x, (point[0], *sources))
    if isinstance(op, MaxPool) and max(window.dilation) == 1:  # the edge is in the window too
        return reader.typed(x, (point[0], *map(Index.clamped, sources, x.shape[1:])))
    zero = op.zero if isinstance(op, IntegerSumPool) else 0
    return _read_or(
        reader, x, (point[0], *sources), zero if isinstance(op, SumPool) else _lowest(x)
    )


@element.register
def _(op: Pool, node: Node, point: Point, reader: ElementReader) -> Value:
    k, (x,), sum_type = reader.scope.k, node.inputs, _working_type(node)
    kind = "sum" if isinstance(op, SumPool) else "max"
    neutral, spans = number(0 if kind == "sum" else _lowest(x), sum_type), _tap_spans(op)

    def term(tap: Point) -> Value:
        return _tap_value(op, x, point, tap, reader).cast(sum_type)

    if op.window.taps <= _UNROLLED_TAPS:
        total = reduce(COMBINE[kind], map(term, points(k, spans)))
    elif pools_along_memory(reader.scope, node) and all(at.lanes == 1 for at in point):
        total = reduced_in_vectors(reader.scope, kind, neutral, op.window.kernel, term)
    else:
        variable = accumulator(reader.scope, x, point, neutral)
        for tap, (into,) in reducing(k, kind, [variable], spans):
            k.assign(into, COMBINE[kind](into, term(tap)))
        total = k.let(variable)
    return total - op.zero * op.window.taps if isinstance(op, IntegerSumPool) and op.zero else total


@element.register
def _(op: WindowArgMax, node: Node, point: Point, reader: ElementReader) -> Value:
    k, (x,) = reader.scope.k, node.inputs
    best, argmax = (accumulator(reader.scope, x, point, number(n)) for n in (-math.inf, 0))
    for tap in points(k, _tap_spans(op)):
        value, position = _tap_value(op, x, point, tap, reader), flat_index(tap, op.window.kernel)
        if position != 0:
            k.assign(argmax, where(value > best, position.value.cast("f32"), argmax))
        k.assign(best, value if position == 0 else maximum(value, best))
    return k.let(argmax)


def _windows_over(
    at: Index, axis: WindowAxis, count: int
) -> Iterator[tuple[Index, Index, list[Value]]]:
    """Each window that may hold an element: its position, the tap, and tests that it does."""
    last, offset = divmod(at + axis.before, axis.stride)
    overlaps = -(-axis.span // axis.stride)
    candidates = [(last - back, offset + back * axis.stride) for back in range(overlaps)]
    if count < overlaps:
        candidates = [(Index(position), at - axis.source(position, 0)) for position in range(count)]
    for position, within in candidates:
        tap, between = divmod(within, axis.dilation)
        tests = position.inside(count) + tap.inside(axis.kernel) + between.inside(1)
        yield position.clamped(count), tap, tests


@element.register
def _(op: PoolGradient, node: Node, point: Point, reader: ElementReader) -> Value:
    grad, *argmax = node.inputs
    parts = []
    for axes in itertools.product(*map(_windows_over, point[1:], op.window.axes, grad.shape[1:])):
        positions, taps, axis_tests = zip(*axes, strict=True)
        source = (point[0], *positions)
        tests = [test for tests in axis_tests for test in tests]
        if argmax:
            tap = flat_index(taps, op.window.kernel).value.cast("f32")
            tests.append(equal(reader.read(argmax[0], source), tap))
        value = reader.read(grad, source)
        parts.append(where(all_of(*tests), value, 0) if tests else value)
    return reduce(Value.__add__, parts)
