"""A kernel under construction, with the tensors that it reads and writes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import cast

import numpy as np

from convloom.graph import Array, DType, Node, Shape, Window
from convloom.graph.ops.movement import Reshape
from convloom.kernels.contraction import runs
from convloom.kernels.index import Index, IndexLike, Pointer, lane
from convloom.kernels.language import Kernel
from convloom.kernels.target import Target
from convloom.kernels.values import BYTES, ElementType, Value, concatenate, shuffle
from convloom.native.choices import either
from convloom.native.kernels.layout import CACHE_LINE, Layout
from convloom.native.ops import ELEMENTS

Point = tuple[Index, ...]
_LONGEST_SHUFFLED_STRIDE = 4
_FEW_POSITIONS, _DEEP_BYTES = 64, 64 * 1024


@dataclass(eq=False)
class Group:
    """The nodes of one kernel. It stores `outputs`, which have one shape but for axes of size 1.

    An `anchor` is an op that needs loops of its own, and the rest is its epilogue. A pool
    between the two takes its windows from the anchor's registers. `sums` add up, by channel,
    values that it has at hand as it stores its outputs.
    """

    outputs: list[Node]
    members: list[Node] = field(default_factory=list)
    anchor: Node | None = None
    pool_window: Window = field(default_factory=Window)
    sums: list[Node] = field(default_factory=list)

    @property
    def results(self) -> list[Node]:
        return self.outputs + self.sums


class Count(Enum):
    """The numbers that a kernel may ask for."""

    FIRST_PART = auto()
    LAST_PART = auto()
    SAMPLES_LEFT = auto()  # from the first of this item to the end of the batch
    ITEMS = auto()
    ITEM_BYTES = auto()  # from one item's kept tensors to the next's
    KEPT = auto()  # the address of this item's
    BUNDLES = auto()
    BUNDLE_BYTES = auto()  # from one bundle's sums to the next's
    TURN = auto()  # how many items of its bundle came before this one


@dataclass(frozen=True, eq=False)
class PackedConstant:
    """`size` bytes of constants in an order that a kernel chose: `write(zeros, *values)`."""

    size: int
    write: Callable[..., None]
    sources: tuple[Node, ...] = ()

    @staticmethod
    def of(values: Array) -> "PackedConstant":
        content = np.frombuffer(values.tobytes(), np.uint8)
        return PackedConstant(len(content), partial(np.copyto, src=content))


@dataclass(frozen=True, eq=False)
class Workspace:
    """`size` bytes that a call has to itself."""

    size: int


Buffer = Node | PackedConstant | Workspace
Operand = Buffer | Count


@dataclass
class Scope:
    """A kernel's work is cut into `parts`, and a call does a range of them."""

    group: Group
    target: Target
    samples: int  # in the lanes: 1, or all of them
    items: int  # in a usual batch
    layouts: Mapping[Node, Layout]
    known: frozenset[Node]
    training: bool = False
    is_bundled: bool = False  # several items add to one weight gradient
    k: Kernel = field(default_factory=Kernel)
    parts: int = 1
    operands: dict[Operand, Pointer | Index] = field(default_factory=dict)
    # For each tensor, r if part p touches only its rows r * p to r * (p + 1), else 0.
    rows_per_part: dict[Node, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # on the schedule, for a reader
    item: Index | None = None  # the one in hand, where a call works on all of them
    far: frozenset[Node] = frozenset()  # the tensors that other levels use, so not in cache
    tiles_per_row: int = 0  # if set, to touch a far element is to prefetch it for the next tile
    _part: Value | None = None
    _arrays: dict[tuple[Node, str], PackedConstant] = field(default_factory=dict)
    _prefetched: set[tuple[Node, Index]] = field(default_factory=set)

    @property
    def root(self) -> Node:
        return self.group.outputs[0]

    @property
    def lanes(self) -> int:
        """The lanes that are free for an axis of the tensor."""
        return 1 if self.samples > 1 and self.root.type.batched else self.target.lanes

    @property
    def store_lanes(self) -> int:
        """As `lanes`, but enough to fill a vector with the output's own type."""
        return 1 if self.lanes == 1 else self.lanes * 4 // BYTES[self.layouts[self.root].element]

    @property
    def shares_channels(self) -> bool:
        """Whether threads each take channels, as they do in the products around a deep map."""
        root = self.root
        if self.training or self.samples > 1 or root.type.rank != 3 or not root.type.batched:
            return False
        return either("share channels", is_deep(root)) and self.layouts[root].strides[0] == 1

    def count(self, which: Count, low: float = 0, high: float = math.inf) -> Index:
        if which not in self.operands:
            self.operands[which] = self.k.index_parameter(which.name.lower(), (low, high))
        found = self.operands[which]
        assert isinstance(found, Index)
        return found

    def base(self, operand: Buffer, element: ElementType) -> Pointer:
        if operand not in self.operands:
            self.operands[operand] = self.k.pointer_parameter("data", element)
        found = self.operands[operand]
        assert isinstance(found, Pointer)
        return found

    def array(self, owner: Node, name: str, values: Array) -> Pointer:
        """Where the kernel finds a constant array, which is stored once for its owner and name."""
        if (owner, name) not in self._arrays:
            self._arrays[owner, name] = PackedConstant.of(values)
        return self.base(self._arrays[owner, name], ELEMENTS[cast(DType, values.dtype.name)])

    def load(self, pointer: Pointer) -> Value:
        """Lanes that lie a few elements apart are picked from whole vectors."""
        shared, varying = pointer.offset.split()
        lanes, stride = varying.lanes, sum(varying.terms.values())
        if (
            lanes < 4
            or not 1 < stride <= _LONGEST_SHUFFLED_STRIDE
            or varying != lane(lanes) * stride
        ):
            return self.k.load(pointer)
        last = (lanes - 1) * stride + 1 - lanes  # the last vector ends with the last lane
        starts = [*range(0, last, lanes), last]
        first = replace(pointer, offset=shared)
        whole = concatenate([self.k.load(first + start + lane(lanes)) for start in starts])
        overlap = len(starts) * lanes - last - lanes
        places = range(0, lanes * stride, stride)
        return shuffle(whole, whole, tuple(at + overlap * (at >= last) for at in places))

    def pointer(self, node: Node, point: Sequence[IndexLike], item: Index | None = None) -> Pointer:
        """Where a stored element lies, for this item or another. It may be in the halo."""
        layout = self.layouts[node]
        sample = lane(layout.samples)
        if layout.external and layout.samples > 1:  # lanes past the batch's end repeat its last
            sample = sample.at_most(self.count(Count.SAMPLES_LEFT, 1) - 1)
        pointer = self.base(node, layout.element) + layout.index(point)
        item = self.item if item is None and node.type.batched else item
        if item is not None:
            pitch = Count.ITEM_BYTES if node.type.batched else Count.BUNDLE_BYTES
            away = item.value * self.count(pitch).value
            pointer = Pointer(pointer.base + away, pointer.element, pointer.offset)
        rows = self._rows(Index.of(point[1])) if len(point) == 3 else 0
        self.rows_per_part[node] = rows if self.rows_per_part.get(node, rows) == rows else 0
        return pointer + sample * layout.sample_stride

    def prefetch(self, node: Node, point: Sequence[IndexLike]) -> None:
        """Start to fetch an element, if the tensor is too large to be in cache."""
        layout = self.layouts[node]
        is_near = layout.bytes < self.target.cache_bytes and node not in self.far
        if is_near or layout.external or layout.order[:1] != [1] or self.item is not None:
            return
        offset = layout.index(point).split()[0]
        line = offset - offset.constant % (CACHE_LINE // BYTES[layout.element])
        if (node, line) not in self._prefetched:
            self._prefetched.add((node, line))
            self.k.effect("prefetch", self.base(node, layout.element) + offset)

    def prefetch_epilogue(self, shape: Shape, point: Sequence[IndexLike]) -> None:
        """The same, for all that the kernel stores or adds at a point of its anchor's `shape`."""
        read = (
            x for node in self.group.members if node is not self.group.anchor for x in node.inputs
        )
        for node in dict.fromkeys([self.root, *read]):
            if node.shape == shape and node in self.layouts:
                self.prefetch(node, point)

    def fetch(self, node: Node, point: Sequence[IndexLike], item: Index | None = None) -> None:
        """Start to fetch an element. It need not exist."""
        rows = dict(self.rows_per_part)
        pointer = self.pointer(node, point, item)
        self.k.effect("prefetch", pointer.first_lane)
        self.rows_per_part = rows

    def fetch_for_next_tile(self, node: Node, point: Point) -> None:
        if self.tiles_per_row and node in self.far and len(point) == 3 and node.shape[2] > 1:
            self.prefetch(node, (*point[:2], point[2] + -(-node.shape[2] // self.tiles_per_row)))

    def _rows(self, row: Index) -> int:
        if self._part is None or (rows := row.terms.get(self._part, 0)) < 1:
            return 0
        low, high = (row - Index.of(self._part) * rows).bounds
        return rows if low >= 0 and high < rows else 0

    def _share(self, parts: int) -> tuple[Index, Index]:
        self.parts = parts
        if parts == 1:
            return Index(0), Index(1)
        if self.layouts[self.root].ring:  # its reader also asks for rows of the halo
            first = self.count(Count.FIRST_PART, -math.inf).at_least(0)
            return first, self.count(Count.LAST_PART, -math.inf).at_most(parts)
        first = self.count(Count.FIRST_PART, 0, parts - 1)
        return first, self.count(Count.LAST_PART, 1).at_most(parts)

    @contextmanager
    def loop(self, count: int, *, shared: bool = False) -> Iterator[Index]:
        """0 to `count`. A `shared` loop is the one whose rounds are the kernel's parts."""
        first, last = self._share(count) if shared else (0, count)
        with self.k.loop(last, first) as counter:
            if shared:
                self._part = next(iter(counter.terms), None)
            yield counter

    def tiles(
        self, tiling: Sequence[tuple[int, int]], *, shared: bool = False
    ) -> Iterator[tuple[Index, int]]:
        """The start and size of each tile, given runs of (how many, of what size)."""
        total = sum(count for count, _ in tiling)
        first, last = self._share(total) if shared else (Index(0), Index(total))
        done = start = 0
        for count, size in tiling:
            with self.k.loop(last.at_most(done + count), first.at_least(done)) as tile:
                yield (tile - done) * size + start, size
            done, start = done + count, start + count * size


def is_deep(x: Node) -> bool:
    """Whether it has so few positions, and so many channels, that its products go by filters."""
    positions, size = math.prod(x.shape[1:]), x.type.size * BYTES[ELEMENTS[x.type.dtype]]
    return positions <= _FEW_POSITIONS and size >= _DEEP_BYTES


def only_relabels(node: Node) -> bool:
    """Whether `node` is a reshape that only adds or drops axes of size 1."""
    return isinstance(node.op, Reshape) and (
        [n for n in node.shape if n > 1] == [n for n in node.inputs[0].shape if n > 1]
    )


def relabel(point: Sequence[IndexLike], source: Shape, target: Shape) -> Point:
    """The same element in a shape that differs only by axes of size 1."""
    kept = iter(at for at, size in zip(point, source, strict=True) if size > 1)
    return tuple(Index.of(next(kept) if size > 1 else 0) for size in target)


def may_lie_inside(point: Point, shape: Shape) -> bool:
    return all(at.bounds[0] < size for at, size in zip(point, shape, strict=True))


def vector_runs(extent: int, lanes: int, largest: int) -> list[tuple[int, int]]:
    """Runs of tiles of up to `largest` vectors, sized in elements. The last vector may be short."""
    *whole, (count, size) = [(n, size * lanes) for n, size in runs(-(-extent // lanes), largest)]
    short = -extent % lanes
    ending = [(count - 1, size), (1, size - short)] if short else [(count, size)]
    return [run for run in whole + ending if run[0]]


def vectors(start: Index, size: int, lanes: int) -> list[Index]:
    """`size` elements from `start`, as vectors."""
    return [start + at + lane(min(lanes, size - at)) for at in range(0, size, lanes)]
