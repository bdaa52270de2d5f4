"""A step per kernel, in the order of running, with the layout of each stored tensor."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from convloom.graph import Graph, Node, in_order
from convloom.graph.ops.movement import Concat
from convloom.graph.ops.reduction import Reduce
from convloom.kernels.language import Kernel
from convloom.native.choices import either
from convloom.native.compiler.absorbing import fused_for_training
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.fusion import fused
from convloom.native.compiler.levels import Level, earliest_level, recomputed
from convloom.native.compiler.likeness import likeness
from convloom.native.compiler.line_buffers import LineBuffer, line_buffer
from convloom.native.kernels.emit import emit, halo
from convloom.native.kernels.halo import emit_halo
from convloom.native.kernels.layout import Layout, packed, packed_transposed, row_major
from convloom.native.kernels.scope import Group, Operand, PackedConstant, Scope
from convloom.native.ops import (
    DotConv,
    DotInputGradient,
    Paired,
    RowMajorCopy,
    Stationary,
    TransposedCopy,
    is_per_item,
    known_nodes,
)
from convloom.native.tiles import ToTiles

_FEW_CHANNELS = 4  # below this, lanes are better spent along a row


@dataclass(frozen=True, eq=False)
class Step:
    """A kernel and what to call it with. Steps of one `level` need no barrier between items."""

    name: str
    kernel: Kernel
    operands: tuple[Operand, ...]
    group: Group
    parts: int
    rows_per_part: Mapping[Node, int]
    level: Level
    cycles: float
    remarks: Sequence[str]
    fills: LineBuffer | None = None  # for the next step to read

    @property
    def outputs(self) -> list[Node]:
        return self.group.results

    @property
    def per_item(self) -> bool:
        return is_per_item(self.outputs[0])


class Steps:
    """A Concat has no step: its inputs are regions of it. The outermost one is their `owner`."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        graph, self._delayed = recomputed(graph)
        self.graph, self.machine = graph, machine
        self.known = known_nodes(graph)
        self._scopes: dict[Hashable, tuple[Scope, list[Node]]] = {}
        if machine.training:
            self.groups = fused_for_training(graph, self.known, self._delayed)
        else:
            self.groups = fused(graph, self.known)
        joins = [n for n in graph.nodes if isinstance(n.op, Concat) and n not in self.known]
        self.owner: dict[Node, Node] = {}
        for join in reversed(joins):
            self.owner |= dict.fromkeys(join.inputs, self.owner.get(join, join))
        stored = [*graph.inputs, *self.groups, *joins, *self.known]
        self.layouts = {node: self._layout(node) for node in stored if node not in self.owner}
        for join in reversed(joins):
            assert isinstance(join.op, Concat)
            for part, span in zip(join.inputs, join.op.spans(join), strict=True):
                self.layouts[part] = self.layouts[join].region(join.op.axis, span.start, part.shape)

    def _layout(self, node: Node) -> Layout:
        if isinstance(node.op, Stationary):
            return self._layout(node.inputs[0])
        if isinstance(node.op, TransposedCopy) or (
            isinstance(node.op, Paired) and not node.op.axis
        ):
            return packed_transposed(node.type)
        if not node.type.batched:
            return row_major(node.type) if isinstance(node.op, RowMajorCopy) else packed(node.type)
        samples = self.machine.samples
        if node in self.graph.inputs or node in self.graph.outputs:
            return row_major(node.type, samples)
        held = [node, *(part for part, owner in self.owner.items() if owner is node)]
        readers = [user for x in held for user in self.graph.users[x] if user.inputs[0] is x]
        widest = tuple(
            (max(before for before, _ in axis), max(after for _, after in axis))
            for axis in zip(*filter(None, map(halo, readers)), strict=True)
        )
        if dots := [user.op for user in readers if isinstance(user.op, DotConv)]:
            return packed(node.type, samples, widest, dots[0].fill)
        fill = next((user.op.fill for user in readers if isinstance(user.op, ToTiles)), 0)
        anchor = self.groups[node].anchor if node in self.groups else None
        free = samples == 1 and (anchor is None or isinstance(anchor.op, Reduce))
        free &= not any(isinstance(user.op, DotInputGradient) for user in readers)
        planar = free and either("planar", node.shape[:1] < (_FEW_CHANNELS,))
        return packed(node.type, samples, widest, fill, planar=planar)

    def _sources(self, node: Node) -> list[Node]:
        """What must run first. An anchor's own input comes last, so the two can share bands."""
        if node in self.known:
            return []
        if node not in self.groups:
            return list(node.inputs)
        group = self.groups[node]
        if node is not group.outputs[0]:
            return [group.outputs[0]]
        members = sorted(group.members, key=lambda member: member is group.anchor)
        return [x for member in members for x in reversed(member.inputs) if x not in group.members]

    def in_order(self) -> list[Step]:
        levels = self._levels()
        firsts = (n for n in levels if n in self.groups and n is self.groups[n].outputs[0])
        groups = deque(self.groups[node] for node in firsts)
        steps: list[Step] = []
        while groups:
            group = groups.popleft()
            level = levels[group.outputs[0]]
            if groups and (pair := self._through_line_buffer(group, groups[0], level)):
                groups.popleft()
                steps += pair
            else:
                steps.append(self._step(group, level))
        return sorted(steps, key=lambda step: step.level)

    def _through_line_buffer(self, writer: Group, reader: Group, level: Level) -> list[Step]:
        """Both steps, or neither if the tensor between them is better stored whole."""
        x = writer.outputs[0]
        whole = self.layouts[x]
        if not (buffer := line_buffer(self.graph, writer, reader, whole, self.machine)):
            return []
        self.layouts[x] = whole.in_ring(buffer.rows)
        pair = [replace(self._step(writer, level), fills=buffer), self._step(reader, level)]
        if all(step.rows_per_part[step.outputs[0]] == 1 for step in pair):
            return pair
        self.layouts[x] = whole
        return []

    def _levels(self) -> dict[Node, Level]:
        """Each as early as it can be. What is made from weights alone waits until it is read."""
        levels: dict[Node, Level] = {}
        for node in in_order(self.graph.outputs, sources=self._sources):
            before = [self._delayed.get(node, Level()), *(levels[x] for x in self._sources(node))]
            levels[node] = max(before)
            if node in self.groups and node is self.groups[node].outputs[0]:
                levels[node] = earliest_level(node, before)
        read: dict[Node, list[Level]] = defaultdict(list)
        for node in reversed(levels):
            is_large = node.type.size * 4 > self.machine.target.cache_bytes // 4
            if levels[node] == Level() and is_large and read[node]:
                levels[node] = Level(min(read[node]).round)
            is_view = node not in self.layouts
            for x in self._sources(node):
                read[x] += read[node] if is_view else [levels[node]]
        self._spans = {node: {levels[node], *read[node]} for node in levels if node.type.batched}
        self._made = levels
        return levels

    def _far(self, group: Group, level: Level) -> frozenset[Node]:
        """The tensors that a kernel finds or leaves in memory, since other levels use them."""
        written = (y for y in group.outputs if len(self._spans.get(y, ())) > 1)
        read = (x for member in group.members for x in member.inputs if x in self._spans)
        return frozenset([*written, *(x for x in read if self._made[x] != level)])

    def filling_halo(self, node: Node, level: Level) -> Step:
        group = Group([node], [node])
        cycles = (self.layouts[node].size - node.type.size * self.machine.samples) / 4
        return replace(self._step(group, level, emit_halo), cycles=cycles, remarks=["its halo"])

    def _written(
        self, group: Group, level: Level, write: Callable[[Scope], None]
    ) -> tuple[Scope, dict[Operand, Operand]]:
        """A scope with the group's kernel. If it is another's, also the operands to swap in."""
        machine = self.machine
        scope = Scope(
            group, machine.target, machine.samples, machine.items, self.layouts, self.known
        )
        if not machine.training or write is not emit:
            write(scope)
            return scope, {}
        scope.training, scope.is_bundled = True, machine.bundles > 0
        scope.far = self._far(group, level)
        key, nodes = likeness(group, self.layouts, (self.known, scope.far))
        if key in self._scopes:
            scope, originals = self._scopes[key]
            return scope, dict(zip(originals, nodes, strict=True))
        write(scope)
        if not any(isinstance(operand, PackedConstant) for operand in scope.operands):
            self._scopes[key] = scope, nodes
        return scope, {}

    def _step(self, group: Group, level: Level, write: Callable[[Scope], None] = emit) -> Step:
        machine = self.machine
        scope, own = self._written(group, level, write)
        named = sorted(group.members, key=lambda node: (not node.name, node is not group.anchor))
        is_stationary = group.outputs[0].type.batched and not is_per_item(group.outputs[0])
        return Step(
            name=named[0].label,
            kernel=scope.k,
            operands=tuple(own.get(operand, operand) for operand in scope.operands),
            group=group,
            parts=scope.parts,
            rows_per_part={cast(Node, own.get(x, x)): n for x, n in scope.rows_per_part.items()},
            level=level,
            remarks=scope.remarks,
            cycles=sum(map(machine.cycles, group.members))
            * (machine.items if is_stationary else 1),
        )
