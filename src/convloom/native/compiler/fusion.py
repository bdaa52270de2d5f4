"""Cut a lowered graph into kernels, so that as few tensors as possible are stored.

    Conv -> Add -> Relu -> MaxPool 2x2 -> Transpose -> Sigmoid -> Conv
    [------------ kernel ------------]    (a view)    [kernel]   [kernel]

Nodes are visited from the outputs back. Each one does the first of these that it can:

1. It joins the kernel of its readers, if that computes no element of it twice. So its readers are
   all in one kernel, and either all read it element by element, or all through the same reduction:
   a `Reduce`, or a pool whose windows do not overlap.
2. A view (a reshape, transpose, slice, broadcast or pad) joins no kernel. Each reader turns it into
   arithmetic on indices, unless the reader is one that walks memory by address.
3. It is stored, and starts a new kernel.

An anchor is an op with loops of its own, such as a convolution. A kernel has at most one, and what
comes after it is its epilogue, which works on registers. The only reduction that fits an epilogue
is one small pool. An anchor's inputs are always stored, except those of a `Reduce`.
"""

from typing import NamedTuple

from convloom.graph import Graph, Input, Node, Window
from convloom.graph.ops.convolution import Conv, ConvWeightGradient
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.movement import Concat, Pad
from convloom.graph.ops.pooling import Pool, WindowArgMax
from convloom.graph.ops.reduction import Reduce
from convloom.native.kernels.elements import VIEWS
from convloom.native.kernels.emit import ADDRESSING, ANCHORS
from convloom.native.kernels.scope import Group, only_relabels
from convloom.native.ops import (
    ChannelTable,
    ExactQuotient,
    FixedRescale,
    IntegerFormula,
    Rescale,
    Saturate,
    SparseConv,
    is_per_item,
)
from convloom.native.tiles import FromTiles

_RESCALING = ExactQuotient, FixedRescale, Rescale, Saturate
_ELEMENTWISE = FormulaOp, IntegerFormula, ChannelTable, ExactQuotient
_MOST_MEMBERS = 24
_MOST_FUSED_TAPS = 4  # a pool's whole window must fit the register tile, with room for channels


class _Position(NamedTuple):
    """Where a node is computed: in which kernel, and inside which of its reductions, if any."""

    group: Group
    reduction: Node | None = None


def fused(
    graph: Graph, known: frozenset[Node], stored: frozenset[Node] = frozenset()
) -> dict[Node, Group]:
    """Each stored node, with the nodes of its kernel. Those in `stored` join no other's."""
    groups = _Fusion(graph, known, stored).groups
    narrow = frozenset(filter(None, (_narrowed(graph, node) for node in groups))).difference(groups)
    return _Fusion(graph, known, stored | narrow).groups if narrow else groups


def _narrowed(graph: Graph, sums: Node) -> Node | None:
    """The bytes that integer sums are rescaled to. Given the choice, those are stored instead."""
    node: Node | None = sums if sums.type.dtype == "int32" else None
    while node and (node := graph.only_user(node)) and isinstance(node.op, _RESCALING):
        if isinstance(node.op, Saturate):
            return node
    return None


class _Fusion:
    def __init__(self, graph: Graph, known: frozenset[Node], stored: frozenset[Node]) -> None:
        self.graph, self._stored = graph, stored
        self.groups: dict[Node, Group] = {}
        self._positions: dict[Node, _Position] = {}
        for node in reversed(graph.nodes):
            if node not in known and not isinstance(node.op, Input | Concat):
                self._visit(node)

    def _visit(self, node: Node) -> None:
        readers = self.graph.users[node]
        self._merge_argmax_with_its_pool(readers)
        wanted = {self._where_read(node, reader) for reader in readers}
        position = wanted.pop() if len(wanted) == 1 else None
        if position and node not in self._stored and self._can_join(node, position):
            self._add(node, position)
        elif not _is_view(node) or any(_needs_memory(node, reader) for reader in readers):
            self.groups[node] = Group([node])
            self._add(node, _Position(self.groups[node]))

    def _where_read(self, node: Node, reader: Node) -> _Position | None:
        """Where `reader` could compute each element of `node` just once, if anywhere."""
        if reader not in self._positions or is_per_item(reader) != is_per_item(node):
            return None
        position, op = self._positions[reader], reader.op
        if isinstance(op, _ELEMENTWISE) or only_relabels(reader):
            return position if reader.type.size == node.type.size else None
        if isinstance(op, WindowArgMax) and reader is not position.group.outputs[0]:
            reader = next(pool for pool in self.graph.users[node] if pool is not reader)
        if isinstance(op, Reduce) or (isinstance(op, Pool) and _tiles_exactly(op.window)):
            return _Position(position.group, reader)
        return None

    def _can_join(self, node: Node, position: _Position) -> bool:
        group, reduction = position
        if node in self.graph.outputs and (reduction or not isinstance(node.op, FormulaOp)):
            return False
        if _is_view(node) and not only_relabels(node):
            return False
        if not isinstance(node.op, ANCHORS):
            return len(group.members) < _MOST_MEMBERS
        if group.anchor or isinstance(node.op, ConvWeightGradient):
            return False
        return reduction is None or self._can_pool_in_registers(node, reduction)

    def _can_pool_in_registers(self, anchor: Node, pool: Node) -> bool:
        if not isinstance(pool.op, Pool) or self._positions[pool].reduction:
            return False
        if not fits_epilogue(pool) or pool.inputs[0].shape != anchor.shape:
            return False
        if isinstance(anchor.op, FromTiles):
            sizes = zip(anchor.op.patch, pool.op.window.planar, strict=True)
            return all(size % axis.kernel == 0 for size, axis in sizes)
        return isinstance(anchor.op, Conv) and not isinstance(anchor.op, SparseConv)

    def _add(self, node: Node, position: _Position) -> None:
        group, reduction = self._positions[node] = position
        group.members.append(node)
        if node in self.graph.outputs and node not in self.groups:
            self._store_too(node, group)  # as an optimiser's moments are
        if isinstance(node.op, ANCHORS):
            group.anchor = node
            if reduction and isinstance(reduction.op, Pool):
                group.pool_window = reduction.op.window

    def _store_too(self, node: Node, group: Group) -> None:
        self.groups[node] = group
        group.outputs.append(node)

    def _merge_argmax_with_its_pool(self, readers: list[Node]) -> None:
        """A max pool and its argmax read the same windows, so one kernel stores both."""
        if len(readers) != 2:
            return
        pool, argmax = sorted(readers, key=lambda reader: isinstance(reader.op, WindowArgMax))
        if (
            isinstance(argmax.op, WindowArgMax)
            and isinstance(pool.op, Pool)
            and pool.op.window == argmax.op.window
            and argmax in self.groups
            and self._positions[pool].reduction is None
        ):
            self._store_too(argmax, self._positions[pool].group)
            self._add(argmax, self._positions[pool])


def fits_epilogue(pool: Node) -> bool:
    assert isinstance(pool.op, Pool)
    return _tiles_exactly(pool.op.window) and pool.op.window.taps <= _MOST_FUSED_TAPS


def _is_view(node: Node) -> bool:
    return isinstance(node.op, (*VIEWS, Pad))


def _tiles_exactly(window: Window) -> bool:
    return window == Window.of(window.kernel, window.kernel)


def _needs_memory(view: Node, reader: Node) -> bool:
    """Samples are read with a halo and in words, which needs memory. Weights can stay views."""
    return isinstance(reader.op, ADDRESSING) and (view.type.batched or isinstance(view.op, Pad))
