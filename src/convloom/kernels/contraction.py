"""The one register-tiled sum of products: every convolution, dense layer and gradient is this."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from convloom.kernels.index import Index, IndexLike, Pointer
from convloom.kernels.language import Kernel
from convloom.kernels.target import Target
from convloom.kernels.values import Dot, ElementType, Value, dot_product, fma, number

Pair = tuple[Pointer, Pointer]

_LONGEST_PLAIN_CONTRACTION = 5000  # terms; subtotals take registers from the tile
_LONGEST_SUBTOTAL, _FAN_IN = 512, 64


@dataclass(frozen=True)
class Span:
    """An axis to sum over. An `unrolled` one has constant ends."""

    stop: IndexLike
    start: IndexLike = 0
    unrolled: bool = False
    hint: str = "i"
    at_most: float = math.inf  # points, where the bounds of its ends do not tell

    @property
    def length(self) -> int:
        """The most points that it can have, or 1 if only the caller knows."""
        most = min(self.at_most, Index.of(self.stop - self.start).bounds[1])
        return max(1, int(most)) if math.isfinite(most) else 1


def points(k: Kernel, spans: Sequence[Span]) -> Iterator[tuple[Index, ...]]:
    """Every point of a loop nest, outermost axis first."""
    if not spans:
        yield ()
        return
    span, *inner = spans
    if span.unrolled:
        for at in range(Index.of(span.start).constant, Index.of(span.stop).constant):
            yield from ((Index(at), *rest) for rest in points(k, inner))
    else:
        with k.loop(span.stop, span.start, span.hint, span.at_most) as counter:
            yield from ((counter, *rest) for rest in points(k, inner))


def zeros(k: Kernel, count: int, lanes: int = 1, element: ElementType = "f32") -> list[Value]:
    return [k.variable(number(0, element).widened(lanes), "sum") for _ in range(count)]


def summing(
    k: Kernel, sums: Sequence[Value], spans: Sequence[Span], longest: int = _FAN_IN
) -> Iterator[tuple[tuple[Index, ...], Sequence[Value]]]:
    """Every point of `spans`, with the variables to which its terms go on their way to `sums`.

    A float sum of more than `longest` terms is a tree of subtotals, or its rounding error would
    grow with its length.
    """
    lengths = [span.length for span in spans]
    if sums[0].element != "f32" or math.prod(lengths) <= longest:
        yield from ((point, sums) for point in points(k, spans))
        return
    outer, *inner = spans
    if lengths[0] == 1:
        for at in points(k, [outer]):
            yield from ((at + rest, into) for rest, into in summing(k, sums, inner, longest))
        return
    longest = min(longest, _LONGEST_SUBTOTAL)
    step = max(1, longest // math.prod(lengths[1:]), -(-lengths[0] // _FAN_IN))
    with k.loop(-(-lengths[0] // step)) as block:
        start = block * step + outer.start
        part = Span((start + step).at_most(outer.stop), start, at_most=step)
        subtotals = [zeros(k, 1, total.lanes)[0] for total in sums]
        yield from summing(k, subtotals, [part, *inner], longest)
        for total, subtotal in zip(sums, subtotals, strict=True):
            k.assign(total, total + subtotal)


def contract(
    k: Kernel,
    sums: Sequence[Value],
    spans: Sequence[Span],
    pairs: Callable[..., Sequence[Pair]],
    dot: Dot | None = None,
) -> list[Value]:
    """At each point of `spans`, add the product of `pairs(*point)[i]` to `sums[i % len(sums)]`.

    With `dot`, a pair is a word of weights and a word of inputs. The operand with fewer distinct
    elements is held in registers, and the other is streamed past it. The other order spills.
    """
    for point, into in summing(k, sums, spans, _LONGEST_PLAIN_CONTRACTION):
        step = pairs(*point)
        if swapped := len({a for a, _ in step}) > len({b for _, b in step}):
            step = [(b, a) for a, b in step]
        streamed: dict[Pointer, list[tuple[Pointer, Value]]] = {}
        for position, (a, b) in enumerate(step):
            streamed.setdefault(b, []).append((a, into[position % len(sums)]))
        held: dict[Pointer, Value] = {}
        for b, partners in streamed.items():
            for a, _ in partners:
                held[a] = held.get(a) or k.load(a, "a", pinned=True)
            passing = k.load(b, "b", pinned=True)
            for a, total in partners:
                if dot:
                    x, weights = (held[a], passing) if swapped else (passing, held[a])
                    k.assign(total, dot_product(dot, x, weights, total))
                else:
                    factors = held[a].cast(total.element), passing.cast(total.element)
                    k.assign(total, fma(*factors, total))
    return [k.let(total) for total in sums]


def runs(extent: int, largest: int) -> list[tuple[int, int]]:
    """Cut `extent` into the fewest tiles of at most `largest`, evenly: (how many, of what size)."""
    count = -(-extent // largest)
    size, longer = divmod(extent, count)
    return [run for run in ((longer, size + 1), (count - longer, size)) if run[0]]


def full_runs(extent: int, size: int) -> list[tuple[int, int]]:
    """As `runs`, but only the last tile is short of `size`."""
    return [run for run in ((extent // size, size), (1, extent % size)) if all(run)]


def fits(target: Target, rows: int, columns: int, spare: int = 0) -> bool:
    """Whether a tile of sums, its held operand and one streamed element stay in registers."""
    held = min(rows, columns)
    return rows * columns + held + 1 + max(spare, not target.fma) <= target.registers


def tile_cycles(rows: int, columns: int, depth: float, dot: Dot | None = None) -> float:
    """A tile's time on a core that starts two products, two loads and five instructions a cycle.

    A product has a latency of 4, unless a second instruction adds it to the sum.
    """
    products, loads = rows * columns, rows + columns
    if dot and dot.instructions > 1:
        step = (dot.instructions * products + loads + 3) / 5
    else:
        step = max(products / 2, loads / 2 * 1.2, 4) + loads * 0.03
    return step * depth + products + 8
