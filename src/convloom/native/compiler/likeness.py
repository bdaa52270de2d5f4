"""Nets repeat their blocks, and a kernel need be written only once for all that are alike."""

from collections.abc import Hashable, Mapping

from convloom.graph import Node
from convloom.native.kernels.layout import Layout
from convloom.native.kernels.scope import Group


def likeness(
    group: Group, layouts: Mapping[Node, Layout], marked: tuple[frozenset[Node], ...]
) -> tuple[Hashable, list[Node]]:
    """A key that groups share if their kernels are the same, and the nodes in the key's order.

    It holds no values of constants. `marked` are the sets that a kernel may ask about a node.
    """
    numbers: dict[Node, int] = {}
    entries: list[object] = []

    def number(node: Node) -> int:
        if node not in numbers:
            is_operand = node in layouts and node not in group.members
            made = type(node.op) if is_operand else (node.op, *map(number, node.inputs))
            marks = node is group.anchor, *(node in nodes for nodes in marked)
            numbers[node] = len(entries)
            entries.append((made, node.type, layouts.get(node), marks))
        return numbers[node]

    outputs = tuple(map(number, group.outputs))
    return (outputs, tuple(map(number, group.sums)), group.pool_window, tuple(entries)), list(
        numbers
    )
