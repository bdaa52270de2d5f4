"""A program is a sequence of levels, which work in turn on the whole batch and item by item.

What one level leaves for a later one is kept for every item, and soon falls out of the cache.
"""

from collections.abc import Iterable
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from convloom.graph import Graph, Node
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.movement import Reshape
from convloom.native.ops import Paired, is_per_item
from convloom.native.tiles import ToTiles


class Scale(IntEnum):
    """What one call of a level's kernels works on."""

    BATCH = 0
    ITEM = 1


class Level(NamedTuple):
    """Levels run in this order: the batch's of round 0, the items' of round 0, and so on."""

    round: int = 0
    scale: Scale = Scale.BATCH

    @property
    def number(self) -> int:
        return self.round * len(Scale) + self.scale


def earliest_level(node: Node, before: Iterable[Level]) -> Level:
    latest = max(before, default=Level())
    scale = Scale.ITEM if is_per_item(node) else Scale.BATCH
    return Level(latest.round + (scale < latest.scale), scale)


def cheap_source(node: Node) -> Node | None:
    """The one large tensor that `node` is made from, if making it costs less than keeping it."""
    if not node.type.batched or not isinstance(node.op, FormulaOp | ToTiles | Reshape | Paired):
        return None
    batched = [x for x in node.inputs if x.type.batched]
    large = [x for x in batched if 8 * x.type.size > node.type.size]
    return large[0] if len(large) == 1 and node.type.size > 1 else None


def recomputed(graph: Graph) -> tuple[Graph, dict[Node, Level]]:
    """Later levels make their own copies of what is cheap to make from a tensor kept anyway.

    y = Relu(x); s = BatchSum(y); Mul(y, s)  ->  s = BatchSum(Relu(x)); Mul(Relu(x), s)

    Also gives the level of each such copy.
    """
    levels: dict[Node, Level] = {}
    for node in graph.nodes:
        levels[node] = earliest_level(node, (levels[x] for x in node.inputs))
    remade: dict[Node, Node] = {}
    for node in graph.nodes:
        if source := cheap_source(node):
            read_later = any(levels[user] > levels[node] for user in graph.users[source])
            if source in remade or read_later:
                remade[node] = source
    new: dict[Node, Node] = {}
    copies: dict[tuple[Node, Level], Node] = {}

    def at_level(node: Node, level: Level) -> Node:
        if level.scale is Scale.BATCH and isinstance(node.op, ToTiles) and graph.only_user(node):
            level = Level(level.round - 1, Scale.ITEM)  # tiles outgrow their source, so come late
        if node not in remade or level == levels[node] or level.scale is Scale.BATCH:
            return new[node]
        if (node, level) not in copies:
            inputs = tuple(at_level(x, level) if x is remade[node] else new[x] for x in node.inputs)
            copies[node, level] = Node(node.op, inputs, node.name)
        return copies[node, level]

    for node in graph.nodes:
        new[node] = node.with_inputs(*(at_level(x, levels[node]) for x in node.inputs))
    graph = replace(graph, outputs=tuple(new[node] for node in graph.outputs))
    return graph, {copy: level for (_, level), copy in copies.items()}
