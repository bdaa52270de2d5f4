"""Draw a graph with one row per tensor, and one lane for each tensor that is still awaited."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from convloom.analysis.operations import sources
from convloom.graph import Node

ROW_HEIGHT = 40
_MARGIN = 14
_LANE_WIDTH = 16
_WIDEST = 96


@dataclass(frozen=True)
class Diagram:
    """In pixels. `edges` are SVG paths, and `dots` the centre of each row's node."""

    width: float
    height: int
    dots: list[tuple[float, float]]
    edges: list[str]


def draw(nodes: Sequence[Node]) -> Diagram:
    last_reader = {source: node for node in nodes for source in sources(node)}
    lanes: dict[Node, int] = {}
    busy: set[int] = set()
    for node in nodes:
        freed = {lanes[source] for source in sources(node) if last_reader[source] is node}
        busy -= freed
        lanes[node] = min(freed) if freed else next(lane for lane in count() if lane not in busy)
        if node in last_reader:
            busy.add(lanes[node])

    widest = max(lanes.values())
    pitch = min(_LANE_WIDTH, _WIDEST / max(widest, 1))
    dots = {
        node: (round(_MARGIN + lanes[node] * pitch, 1), (row + 0.5) * ROW_HEIGHT)
        for row, node in enumerate(nodes)
    }
    edges = [_edge(dots[source], dots[node]) for node in nodes for source in sources(node)]
    return Diagram(2 * _MARGIN + widest * pitch, len(nodes) * ROW_HEIGHT, [*dots.values()], edges)


def _edge(start: tuple[float, float], end: tuple[float, float]) -> str:
    """Down the source's own lane, and across during the last row."""
    (x0, y0), (x1, y1) = start, end
    bend = y1 - ROW_HEIGHT / 2
    return f"M{x0} {y0}V{y1 - ROW_HEIGHT}C{x0} {bend} {x1} {bend} {x1} {y1}"
