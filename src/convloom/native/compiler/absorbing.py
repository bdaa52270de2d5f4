"""In training, a kernel takes over the passes that would walk its output, or beside it, again.

    g = InputGradient(...) where y > 0     Reduce(g), Reduce(g * (x - mean)), y = Relu(Normalize(x))
    [--------- kernel ----------------]    [----- the same kernel, while g is in registers --------]

That is what a BatchNorm costs beside its products, so it is worth a kernel with several results.
"""

import math
from collections.abc import Mapping

from convloom.graph import Graph, Input, Node
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.reduction import BatchSum, Reduce
from convloom.native.choices import either
from convloom.native.compiler.fusion import fused
from convloom.native.compiler.levels import Level, earliest_level
from convloom.native.kernels.scope import Group, only_relabels
from convloom.native.ops import Paired, is_per_item
from convloom.native.tiles import FromTiles, ToTiles

_MOST_POSITIONS = 4096  # each patch adds to one running sum, whose error grows with their count
_LEAST_CHANNELS = 4  # with fewer, a map is quicker with a row in the lanes


def fused_for_training(
    graph: Graph, known: frozenset[Node], delayed: Mapping[Node, Level]
) -> dict[Node, Group]:
    """As `fused`. `delayed` are the copies that a later level makes for itself."""
    # Without a step for the whole batch, threads may share an item, and would race for its sums.
    if not any(isinstance(node.op, BatchSum) for node in graph.nodes):
        return fused(graph, known)
    sums = list(filter(_is_sum_by_channel, graph.nodes))
    absorption = _Absorption(graph, fused(graph, known, frozenset(sums)), delayed)
    for node in sums:
        absorption.absorb_sum(node)
    for node in delayed:
        absorption.absorb_copy(node)
    return absorption.groups


def _is_sum_by_channel(node: Node) -> bool:
    if node.op != Reduce("sum", tuple(range(1, node.type.rank))) or not node.type.batched:
        return False
    channels, *sizes = node.inputs[0].shape
    return (
        len(sizes) <= 2 and channels >= _LEAST_CHANNELS and 1 < math.prod(sizes) <= _MOST_POSITIONS
    )


def _works_in_place(node: Node) -> bool:
    return isinstance(node.op, FormulaOp) or only_relabels(node)


def _operands(group: Group) -> list[Node]:
    return [x for member in group.members for x in member.inputs if x not in group.members]


class _Absorption:
    def __init__(
        self, graph: Graph, groups: dict[Node, Group], delayed: Mapping[Node, Level]
    ) -> None:
        self._graph, self.groups = graph, groups
        self._owners = {member: group for group in groups.values() for member in group.members}
        self._levels: dict[Node, Level] = {}
        for node in graph.nodes:
            before = delayed.get(node, Level()), *(self._levels[x] for x in node.inputs)
            self._levels[node] = earliest_level(node, before)

    def absorb_sum(self, total: Node) -> None:
        """Into the kernel that writes the one operand of it which its level makes."""
        guest = self.groups[total]
        fresh = {x for x in _operands(guest) if self._levels[x] == self._levels[total]}
        if len(fresh) != 1 or not all(x is total or _works_in_place(x) for x in guest.members):
            return
        (source,) = fresh
        host = self.groups.get(source)
        if not host or source is not host.outputs[0] or source.shape != total.inputs[0].shape:
            return
        if self._can_host(host) and either("sum in epilogue", True):
            host.sums.append(total)
            self._merge(guest, host)

    def absorb_copy(self, copy: Node) -> None:
        """Into the kernel that reads it element by element, if only weight gradients also do."""
        guest = self.groups.get(copy)
        if not guest or guest.results != [copy] or not all(map(_works_in_place, guest.members)):
            return
        readers = [x for x in self._graph.users[copy] if not self._is_for_weights(x)]
        host, *others = {self._owners.get(x) for x in readers} or {None}
        if others or not host or not self._can_host(host) or host.pool_window.taps > 1:
            return
        root = host.outputs[0]
        is_alike = (root.shape, self._levels[root]) == (copy.shape, self._levels[copy])
        members = (x for x in host.members if x is not host.anchor and x not in host.sums)
        is_alike &= all(map(_works_in_place, (*readers, *members)))
        if is_alike and either("copy in epilogue", True):
            host.outputs.append(copy)
            self._merge(guest, host)

    def _is_for_weights(self, node: Node) -> bool:
        if isinstance(node.op, ToTiles | Paired) or only_relabels(node):
            return all(map(self._is_for_weights, self._graph.users[node]))
        return isinstance(node.op, ConvWeightGradient)

    def _can_host(self, group: Group) -> bool:
        """Whether its kernel works patch by patch, and on no array of the caller's."""
        if group.anchor:
            is_patchwise = isinstance(group.anchor.op, Conv | ConvInputGradient | FromTiles)
            return is_patchwise and is_per_item(group.anchor)
        root = group.outputs[0]
        is_external = any(isinstance(x.op, Input) and x.type.batched for x in _operands(group))
        return root.type.rank in (2, 3) and not is_external and root not in self._graph.outputs

    def _merge(self, guest: Group, host: Group) -> None:
        host.members += guest.members
        self._owners |= dict.fromkeys(guest.members, host)
        self.groups[guest.outputs[0]] = host
