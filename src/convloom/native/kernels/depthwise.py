"""A depthwise convolution of bytes. One dot product takes a column of taps, from four rows."""

import itertools
from collections.abc import Sequence

from convloom.kernels.index import Pointer, lane
from convloom.kernels.language import Kernel
from convloom.kernels.values import Dot, Value, concatenate, dot_product, shuffle

VECTORS_PER_LOAD = 2  # four such loads fill the two registers that a byte shuffle reads
MOST_HELD_TAPS = 7


def _words(k: Kernel, rows: Sequence[Pointer], lanes: int) -> list[Value]:
    """Vectors in which each 32-bit lane holds one channel's bytes, one from each of `rows`."""
    channels = rows[0].offset.lanes
    if len(rows) == 1:
        first = rows[0].first_lane
        parts = (first + at + lane(min(lanes, channels - at)) for at in range(0, channels, lanes))
        return [k.load(part).cast("i32").extended(lanes) for part in parts]
    width = -(-channels // lanes) * lanes
    loaded = [k.load(row).extended(width) for row in rows]
    upper = concatenate(loaded[:2])
    lower = concatenate(loaded[2:]).extended(2 * width) if loaded[2:] else upper
    starts = [min(row, len(rows) - 1) * width for row in range(4)]  # a spare row weighs nothing
    orders = (
        tuple(start + channel for channel in range(at, at + lanes) for start in starts)
        for at in range(0, channels, lanes)
    )
    return [k.let(shuffle(upper, lower, order).bitcast("i32")) for order in orders]


def add_columns(
    k: Kernel,
    dot: Dot,
    sums: Sequence[Sequence[Value]],
    weights: Sequence[Sequence[Pointer]],
    columns: Sequence[Sequence[tuple[Pointer, ...]]],
) -> None:
    """sums[vector][position] += weights[tap][vector] · columns[position][tap], for every tap.

    Neighbouring positions read the same columns, and each is interleaved once.
    """
    readers: dict[tuple[Pointer, ...], list[tuple[int, int]]] = {}
    for position, tap in itertools.product(range(len(sums[0])), range(len(weights))):
        readers.setdefault(columns[position][tap], []).append((position, tap))
    held = [[k.load(pointer, "w", pinned=True) for pointer in tap] for tap in weights]
    for rows, uses in readers.items():
        for vector, word in enumerate(_words(k, rows, sums[0][0].lanes)):
            for position, tap in uses:
                total = sums[vector][position]
                k.assign(total, dot_product(dot, word, held[tap][vector], total))
