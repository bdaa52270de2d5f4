"""The register tile of a convolution, chosen by its estimated time."""

import math
from dataclasses import dataclass
from functools import lru_cache

from convloom.graph import Node, Window, planar_shape
from convloom.graph.ops.convolution import Conv, ConvInputGradient
from convloom.kernels.contraction import fits, runs, tile_cycles
from convloom.kernels.target import NEAREST_CACHE, Target
from convloom.kernels.values import Dot
from convloom.native.choices import quickest
from convloom.native.kernels.depthwise import MOST_HELD_TAPS, VECTORS_PER_LOAD
from convloom.native.kernels.sweeps import UNROLLED_TAPS, Sweep, sweeps
from convloom.native.ops import dot_of, is_depthwise, stand_in
from convloom.support.arena import round_up

_CYCLES_PER_FAR_VECTOR = 2.1
_STREAMED_VECTORS = 4
SPARSE_BLOCK = 64  # channels, each with a bit of a mask
SPARSE_STRETCH = 56  # positions whose sums wait between blocks; more would crowd the weights out
_SPARSE_WEIGHTS = 24 * 1024  # the bytes of a block that stay in the nearest cache
_CYCLES_PER_SPARSE_LOOP = 8  # of a mispredicted end; the products in flight hide the rest


@dataclass(frozen=True)
class Channels:
    """`groups` times, `outputs` channels that each sum over `inputs` channels.

    A depthwise convolution is one group whose outputs each read their own channel.
    """

    groups: int
    outputs: int
    inputs: int
    depthwise: bool
    dot: Dot | None

    @staticmethod
    def of(node: Node) -> "Channels":
        assert isinstance(node.op, Conv | ConvInputGradient)
        groups = node.op.groups
        outputs, inputs = node.shape[0] // groups, node.inputs[0].shape[0] // groups
        dot = dot_of(node)
        if is_depthwise(node) and (dot is None or dot.terms == 4):
            return Channels(1, groups, 1, depthwise=True, dot=dot)
        return Channels(groups, outputs, inputs, depthwise=False, dot=dot)

    @property
    def terms(self) -> int:
        """The inputs in a 32-bit word, which one instruction multiplies."""
        return self.dot.terms if self.dot else 1

    def lanes_used(self, outputs: int, target: Target, lanes: int) -> int:
        """By the products of that many outputs, whose last vector is padded."""
        return round_up(outputs, lanes if self.dot else min(lanes, target.least_lanes))

    def words(self, taps: int = 1) -> int:
        """The words that hold the channels of `taps` adjacent taps."""
        return -(-taps * self.inputs // self.terms)


@dataclass(frozen=True)
class Tile:
    """Rows and columns of the pooled output, by vectors: of channels, or of one's samples."""

    rows: int
    columns: int
    vectors: int
    cycles: float  # for the whole item


def choose_tile(node: Node, pool: Window, target: Target, lanes: int) -> Tile:
    return quickest("tile", _tiles(stand_in(node), pool, target, lanes))


@lru_cache(maxsize=1024)
def _tiles(node: Node, pool: Window, target: Target, lanes: int) -> dict[Tile, float]:
    channels = Channels.of(node)
    (down, *_), (across, *_) = sweeps(node)
    pool_rows, pool_columns = (axis.kernel for axis in pool.planar)
    height, width = len(down.outputs) // pool_rows, len(across.outputs) // pool_columns
    units = -(-channels.outputs // lanes)
    # Every sweep is taken to cost what the first does.
    repeats = channels.groups * planar_shape(node.shape)[1] * planar_shape(node.shape)[2]
    repeats //= len(down.outputs) * len(across.outputs)
    widest = 1 if across.covers_input else min(width, target.registers)
    shapes = [(1, columns) for columns in range(1, widest + 1)]
    if widest == width and not (channels.depthwise or down.covers_input):
        shapes += [(rows, width) for rows in range(2, 5) if height % rows == 0]
    # With one position, large weights come at memory's pace, and narrow tiles share out better.
    waits = height * width == 1 and 4 * node.inputs[1].type.size > target.cache_bytes // 4
    most = min(units, _STREAMED_VECTORS if waits and lanes > 1 else target.registers)
    options = []
    for rows, columns in shapes:
        taps = down.mean_taps(rows * pool_rows) * across.mean_taps(columns * pool_columns)
        for vectors in range(1, most + 1):
            if not _fits(channels, across, target, rows * columns * pool.taps, vectors):
                break
            sizes = [
                (wide * deep, rows * span * pool.taps, size)
                for wide, span in runs(width, columns)
                for deep, size in runs(units, vectors)
            ]
            cycles = sum(n * _cycles(channels, across, taps, *size) for n, *size in sizes)
            steps = taps * _words_per_tap(channels, across)
            if lanes > 1 and 4 * lanes * vectors * steps > NEAREST_CACHE:
                fetching = -(-width // columns) * units * steps * _CYCLES_PER_FAR_VECTOR
                # Every tile rereads its weights from further away.
                cycles = max(cycles, fetching + cycles / 20)
            cycles *= channels.lanes_used(channels.outputs, target, lanes) / (units * lanes)
            cycles *= repeats * height / rows * (1 + len(sizes) / 200)  # each size is more code
            options.append(Tile(rows, columns, vectors, cycles))
    return {tile: tile.cycles for tile in options}


def sparse_tile(node: Node, target: Target) -> Tile:
    """Two positions, of which half the inputs are taken to be zero."""
    filters, *sizes = planar_shape(node.shape)
    depth = node.inputs[1].type.size // filters
    blocks, units = -(-depth // SPARSE_BLOCK), -(-filters // target.lanes)

    def cycles(vectors: int) -> float:
        alone, both = (
            max(n * target.product_cycles, 4) for n in (1.1 * vectors + 0.7, 2 * vectors)
        )
        masks = 2 * depth / target.lanes
        total = depth / 4 * (2 * alone + both) + masks + blocks * 3 * _CYCLES_PER_SPARSE_LOOP
        # Other estimates count half a cycle for a product.
        return (total + blocks * vectors * 2) / (2 * target.product_cycles)

    most = min(
        units, (target.registers - 4) // 2, _SPARSE_WEIGHTS // (4 * target.lanes * SPARSE_BLOCK)
    )
    pairs = -(-math.prod(sizes) // 2)
    tiles = (
        Tile(1, 2, vectors, pairs * sum(n * cycles(size) for n, size in runs(units, vectors)))
        for vectors in range(1, most + 1)
    )

    def shared_out(tile: Tile) -> float:
        """With one stretch, threads have only the tiles to share, which should be even."""
        count = -(-units // tile.vectors)
        return tile.cycles * (1 + count % 2 / count * (count > 1 and 2 * pairs <= SPARSE_STRETCH))

    return quickest("tile", {tile: shared_out(tile) for tile in tiles})


def _words_per_tap(channels: Channels, across: Sweep) -> float:
    adjacent = max(len(across.taps), 1) if channels.groups == across.per_tap == 1 else 1
    return channels.words(adjacent) / adjacent / (channels.terms if channels.depthwise else 1)


def _fits(channels: Channels, across: Sweep, target: Target, positions: int, vectors: int) -> bool:
    if not channels.depthwise:
        spare = channels.dot.instructions - 1 if channels.dot else 0
        return fits(target, positions, vectors, spare)
    held = min(len(across.taps), UNROLLED_TAPS) + 2
    if channels.dot:  # the weights, and for each vector of inputs a shuffle's pattern and source
        held = min(vectors, VECTORS_PER_LOAD) * (min(len(across.taps), MOST_HELD_TAPS) + 2) + 1
    return positions * vectors + held <= target.registers


def _cycles(channels: Channels, across: Sweep, taps: float, positions: int, vectors: int) -> float:
    terms = channels.terms
    packing = positions * -(-vectors // terms) * (terms - 1) / 2
    if not channels.depthwise:
        depth = taps * _words_per_tap(channels, across)
        return tile_cycles(positions, vectors, depth, channels.dot) + packing
    # Along a row, neighbouring outputs share their loads.
    kernel = max(len(across.taps), 1)
    inputs = min(positions * kernel, across.per_output * (positions - 1) + kernel)
    if channels.dot:
        shuffles = inputs * (vectors + 2 * -(-vectors // VECTORS_PER_LOAD))
        step = max((positions * vectors * kernel + shuffles) / 3, 2 * kernel) + kernel * vectors / 2
        return step * math.ceil(taps / kernel / terms) + positions * vectors + packing + 8
    step = max(positions * vectors * kernel / 2, (kernel + inputs) * vectors / 2 * 1.2, 4 * kernel)
    return step * taps / kernel + positions * vectors + 8
