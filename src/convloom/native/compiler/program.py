"""A program: stages of kernels, and a place in memory for everything that they touch."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from convloom.graph import Array, Graph, Node
from convloom.graph.reference import evaluate_known
from convloom.kernels.values import BYTES
from convloom.native.choices import either
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.passes import LOWERING, after_all
from convloom.native.compiler.prefetching import Run, fetch_ahead
from convloom.native.compiler.stages import Stage, in_stages
from convloom.native.compiler.steps import Steps
from convloom.native.kernels.halo import has_whole_rows
from convloom.native.kernels.layout import CACHE_LINE, Layout
from convloom.native.kernels.scope import Buffer, PackedConstant, Workspace
from convloom.native.ops import is_per_item, is_stored_per_item
from convloom.support.arena import Lifetime, plan_arena, plan_centred, plan_with_handovers, round_up

_ROOM_TO_CENTRE = 1.5
_NEAR = 6  # times a core's own cache, for what it can count on in the shared one


class Space(IntEnum):
    CONSTANT = 0
    SHARED = auto()  # one for the whole batch
    KEPT = auto()  # one per item, for what outlives its level
    BUNDLE = auto()  # one per bundle of items, for its share of a weight gradient
    ITEM = auto()  # one per item in progress
    BAND = auto()  # one per thread, holding only the rows of the current band


@dataclass(frozen=True)
class Place:
    space: Space
    offset: int
    per_band: int = 0


class Program:
    """The graph's inputs and outputs have no place: the caller passes their addresses."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        steps = Steps(after_all(LOWERING, graph, machine), machine)
        self.machine, self.graph, self.layouts = machine, steps.graph, steps.layouts
        self._refilled: set[Node] = set()
        stages = in_stages(steps.in_order(), steps.owner, machine.training)
        self.stages = list(self._with_halos(stages, steps))
        self.places: dict[Buffer, Place] = {}
        self.sizes = dict.fromkeys(Space, 0)
        self.fills: list[tuple[Space, int, int, int]] = []  # from, to, and a byte other than 0

        uses: dict[Buffer, list[int]] = defaultdict(list)
        ends = {*self.graph.inputs, *self.graph.outputs}
        for time, stage in enumerate(self.stages):
            for operand in (operand for step in stage.steps for operand in step.operands):
                if isinstance(operand, PackedConstant | Workspace):
                    uses[operand].append(time)
                elif isinstance(operand, Node) and operand not in ends:
                    uses[steps.owner.get(operand, operand)].append(time)

        # Memory whose halo is filled only once is reused only by tensors laid out alike.
        pools: dict[tuple[Space, Hashable], dict[Buffer, Lifetime]] = defaultdict(dict)
        per_band: dict[Buffer, int] = defaultdict(int)
        for operand, times in uses.items():
            first, last = self.stages[times[0]], self.stages[times[-1]]
            if isinstance(operand, Workspace):
                pools[Space.BAND, None][operand] = Lifetime(operand.size, times[0], times[-1])
                continue
            if isinstance(operand, PackedConstant) or operand in steps.known:
                pools[Space.CONSTANT, operand][operand] = Lifetime(self._size(operand), 0, 0)
                continue
            layout, span = self.layouts[operand], (times[0], times[-1])
            space, size = Space.ITEM, layout.bytes
            if not is_stored_per_item(operand):
                space = Space.SHARED
            elif not operand.type.batched:
                space = Space.BUNDLE
            elif first.steps[0].level != last.steps[0].level or not first.steps[0].per_item:
                space = Space.KEPT
            elif layout.ring:
                space = Space.BAND
            elif first is last and (band := self._band_bytes(operand, first)):
                space, size, per_band[operand] = Space.BAND, band, -band
            keeps_halo = layout.has_halo and operand not in self._refilled
            pools[space, layout if keeps_halo else None][operand] = Lifetime(size, *span)

        levels = [stage.steps[0].level for stage in self.stages]
        for (space, kind), lifetimes in pools.items():
            if space is Space.KEPT:  # what a level has just done with is still in cache
                arena = plan_with_handovers(lifetimes, levels, CACHE_LINE)
            else:
                arena = plan_arena(lifetimes, CACHE_LINE)
            if space is Space.ITEM and not machine.training:
                # Threads that share out rows then write over their own, not each other's.
                centred = plan_centred(lifetimes, CACHE_LINE)
                if either("centred arena", centred.size <= arena.size * _ROOM_TO_CENTRE):
                    arena = centred
            for operand, offset in arena.offsets.items():
                self.places[operand] = Place(space, self.sizes[space] + offset, per_band[operand])
            start = self.sizes[space]
            self.sizes[space] += round_up(arena.size, CACHE_LINE)
            if isinstance(kind, Layout) and kind.fill:
                self.fills.append((space, start, self.sizes[space], kind.fill))
        self.places |= {part: self.places[join] for part, join in steps.owner.items()}
        is_far = machine.items * self.sizes[Space.KEPT] > _NEAR * machine.target.cache_bytes
        if machine.training and either("fetch ahead", is_far):
            self._fetch_ahead(steps.owner)
        self.steps = [step for stage in self.stages for step in stage.steps]

    def pitch(self, space: Space) -> int:
        """From one copy to the next: an odd count of cache lines, so that each takes other sets."""
        return self.sizes[space] | CACHE_LINE

    def _fetch_ahead(self, owner: Mapping[Node, Node]) -> None:
        kept = {
            x: Run(place.offset, self._size(owner.get(x, x)))
            for x, place in self.places.items()
            if isinstance(x, Node) and place.space is Space.KEPT
        }
        pitch = self.pitch(Space.KEPT)
        fetch_ahead(self.stages, kept, pitch, self.machine.target, self._row_per_band)

    def _row_per_band(self, table: Array) -> PackedConstant:
        constant = PackedConstant.of(table)
        self.places[constant] = Place(Space.CONSTANT, self.sizes[Space.CONSTANT], table.strides[0])
        self.sizes[Space.CONSTANT] += round_up(constant.size, CACHE_LINE)
        return constant

    def _with_halos(self, stages: Sequence[Stage], steps: Steps) -> Iterator[Stage]:
        """A large tensor's halo is filled before each use, which frees its memory for others."""
        seen: set[Node] = set()
        for stage in stages:
            for node in (steps.owner.get(y, y) for step in stage.steps for y in step.outputs):
                layout = self.layouts[node]
                if not (layout.has_halo and has_whole_rows(layout)) or layout.ring or node in seen:
                    continue
                seen.add(node)
                if is_per_item(node) and either(
                    "refill halo", layout.bytes > self.machine.target.cache_bytes
                ):
                    self._refilled.add(node)
                    yield Stage([steps.filling_halo(node, stage.steps[0].level)])
            yield stage

    def _band_bytes(self, node: Node, stage: Stage) -> int:
        """What one band of a tensor takes, if no more of it is ever needed at once."""
        layout = self.layouts[node]
        rows = max(step.rows_per_part.get(node, 0) for step in stage.steps)
        if not rows or layout.has_halo or layout.order[:1] != [1]:
            return 0
        return stage.band * rows * layout.strides[1] * BYTES[layout.element]

    def constants(self, memory: Array) -> Array:
        """Fill `memory` as the CONSTANT space.

        The largest go first, so that their working copies are gone before all of it is resident.
        """
        places = [item for item in self.places.items() if item[1].space is Space.CONSTANT]
        for operand, place in sorted(places, key=lambda item: -self._size(item[0])):
            own = memory[place.offset :][: self._size(operand)]
            own.fill(0)
            if isinstance(operand, PackedConstant):
                operand.write(own, *map(evaluate_known, operand.sources))
            elif isinstance(operand, Node):
                self.layouts[operand].view(own)[...] = evaluate_known(operand)
        return memory

    def _size(self, operand: Buffer) -> int:
        return self.layouts[operand].bytes if isinstance(operand, Node) else operand.size
