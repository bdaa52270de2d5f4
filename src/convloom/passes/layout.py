"""Absorb the transposes of a channels-last net."""

from convloom.graph import Graph, Node
from convloom.graph.ops.formula import Cellwise
from convloom.graph.ops.movement import Pad, Reshape, Take, Transpose


def is_channels_last(graph: Graph, x: Node) -> bool:
    """Whether the net moves the last axis of its input `x` to the front before it uses it."""
    rank = x.type.rank
    pending, seen = [x], {x}
    while pending and rank in (2, 3):
        source = pending.pop()
        for user in set(graph.users[source]) - seen:
            seen.add(user)
            match user.op:
                case Transpose(order) if order[0] == rank - 1:
                    return True
                case Reshape(shape) if shape == (1, *source.shape[:-1]) != source.shape:
                    return True
                case Cellwise() | Pad() | Take() if user.type.rank == rank:
                    pending.append(user)
    return False
