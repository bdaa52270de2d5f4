"""Rows and columns that are computed or supplied, and that no window ever reads."""

from collections.abc import Iterator

import numpy as np

from convloom.analysis.operations import window_of
from convloom.graph import Array, Graph, Node, Slide, format_shape

_MOST_CELLS = 1 << 24


def unread_cells(graph: Graph) -> Iterator[tuple[Node, str]]:
    """The first reader of each such tensor, with a sentence on what is lost."""
    for x, users in graph.users.items():
        windows = [window for user in users if (window := window_of(user))]
        if not x.type.batched or not users or len(windows) < len(users) or x in graph.outputs:
            continue
        if max(max(window.padded_shape(x.shape[1:])) for window in windows) > _MOST_CELLS:
            continue
        losses = []
        for axis, noun in enumerate(("row", "column") if x.type.rank == 3 else ("cell",)):
            size = x.shape[axis + 1]
            read = np.logical_or.reduce([_read(window.slides[axis], size) for window in windows])
            if not read.all():
                losses.append(_loss(read, noun))
        if losses:
            lost = " or ".join(losses)
            yield users[0], f"never reads {lost} of its {format_shape(x.shape)} input"


def _read(slide: Slide, size: int) -> Array:
    read = np.zeros(slide.padded(size), bool)
    positions = slide.output_size(size)
    # The cells form a grid of positions by taps; loop over its shorter side.
    (few, step), (many, stride) = sorted(
        [(slide.kernel, slide.dilation), (positions, slide.stride)]
    )
    for start in range(0, few * step, step):
        read[start : start + (many - 1) * stride + 1 : stride] = True
    return read[slide.before : slide.before + size]


def _loss(read: Array, noun: str) -> str:
    lost = int((~read).sum())
    if read[: len(read) - lost].all():
        return f"the last {noun}" if lost == 1 else f"the last {lost} {noun}s"
    return f"{lost:,} of the {len(read):,} {noun}s"
