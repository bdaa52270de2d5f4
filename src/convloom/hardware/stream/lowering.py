"""Turn an integer graph into stages, keeping track of the order in which each tensor streams.

Pictures stream pixel by pixel, with their channels together. A reshape or a transpose moves
nothing: it only renames the values that pass. A dense layer takes any order, by shuffling its
weights to match, and a `Gather` is added only where a layer needs another order than it gets.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from convloom.errors import UnsupportedError
from convloom.graph import Array, Graph, Input, Node, Shape, Window, format_shape
from convloom.graph.ops.integer import IntAdd, IntAverage, IntConv, IntMul, Table
from convloom.graph.ops.movement import Concat, Pad, Reshape, Take, Transpose
from convloom.graph.ops.pooling import MaxPool
from convloom.graph.rounding import CODES
from convloom.hardware.stream.activation import Activation
from convloom.hardware.stream.convolution import Convolution
from convloom.hardware.stream.joining import Interleave, Sum
from convloom.hardware.stream.moving import FILLED, Entry, Exit, Gather, Padding
from convloom.hardware.stream.pooling import GlobalPool, Pool
from convloom.hardware.stream.scan import Scan
from convloom.hardware.stream.stage import Stage

MAX_VALUES = 1 << 24
MAX_TAPS = 1024  # a window has a table of their offsets


@dataclass(frozen=True, eq=False)
class View:
    """A tensor as `stage` sends it: `order` has the row-major index of each value in turn."""

    stage: Stage
    order: Array


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Each of `stages` comes after its sources."""

    core: Graph
    stages: tuple[Stage, ...]
    views: dict[Node, View]

    def input_bytes(self, codes: Array) -> Array:
        """A row for each sample, in the order of the input port."""
        return codes.reshape(len(codes), -1)[:, self.views[self.core.inputs[0]].order]

    def output_bytes(self, outputs: tuple[Array, ...]) -> Array:
        pairs = zip(self.core.outputs, outputs, strict=True)
        return np.hstack([y.reshape(len(y), -1)[:, self.views[node].order] for node, y in pairs])

    def outputs(self, sent: Array) -> list[Array]:
        """The inverse of `output_bytes`."""
        ends = np.cumsum([node.type.size for node in self.core.outputs])[:-1]
        parts = zip(self.core.outputs, np.split(sent, ends, axis=1), strict=True)
        return [self.tensor(node, part) for node, part in parts]

    def tensor(self, node: Node, sent: Array) -> Array:
        """A batch of `node`, from rows in the order of its stream."""
        return sent[:, _inverse(self.views[node].order)].reshape(len(sent), *node.shape)


def lower(core: Graph) -> Pipeline:
    views: dict[Node, View] = {}
    for node in core.nodes:
        if node.type.batched:
            _check_size(node)
            views[node] = _entry(core, node) if isinstance(node.op, Input) else _view(node, views)

    last, sizes = core.outputs[-1], tuple(node.type.size for node in core.outputs)
    results = tuple(views[node].stage for node in core.outputs)
    joined = Interleave(last, results, sizes, turns=1) if len(results) > 1 else results[0]
    return Pipeline(core, _in_order(Exit(last, (joined,), sum(sizes))), views)


def channels_last(shape: Shape) -> Array:
    """The order in which windows need a tensor."""
    return np.moveaxis(_indices(shape), 0, -1).ravel()


def _indices(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _inverse(order: Array) -> Array:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def _in_order(last: Stage) -> tuple[Stage, ...]:
    done: dict[Stage, None] = {}
    stack = [last]
    while stack:
        if waiting := next((stage for stage in stack[-1].sources if stage not in done), None):
            stack.append(waiting)
        else:
            done[stack.pop()] = None
    return tuple(done)


def _check_size(node: Node) -> None:
    if node.type.size > MAX_VALUES:
        raise UnsupportedError(
            f"cannot stream {node.label}: its {format_shape(node.shape)} values are more than "
            f"{MAX_VALUES:,}; use a smaller input, or --arch systolic"
        )


def _check_taps(node: Node, window: Window) -> None:
    if window.taps > MAX_TAPS:
        raise UnsupportedError(
            f"cannot stream {node.label}: its {format_shape(window.kernel)} window has more than "
            f"{MAX_TAPS:,} cells; split it into two layers with smaller windows"
        )


def _entry(core: Graph, start: Node) -> View:
    """The input comes in the order that suits the first layer, even past a change of layout."""
    order, cells, node = channels_last(start.shape), _indices(start.shape)[np.newaxis], start
    while (user := core.only_user(node)) and isinstance(user.op, Reshape | Transpose | Table):
        node, cells = user, cells if isinstance(user.op, Table) else user.op.evaluate(cells)
    if node.type.rank > 1:
        order = cells.ravel()[channels_last(node.shape)]
    return View(Entry(start, ()), order)


def _view(node: Node, views: dict[Node, View]) -> View:
    x = node.inputs[0]
    match node.op:
        case Reshape():
            return views[x]
        case Transpose() as op:
            moved = op.evaluate(_indices(x.shape)[np.newaxis]).ravel()
            return View(views[x].stage, _inverse(moved)[views[x].order])
        case IntConv() as op:
            return _convolution(op, node, views)
        case MaxPool(window):
            return _pool(node, views[x], Scan(x.shape, window, pad_code=0))
        case IntAverage() as op:
            return _pool(node, views[x], Scan(x.shape, op.window, op.source.zero_point))
        case Table():
            return _activation(node, views[x])
        case IntAdd() as op:
            return _sum(op, node, views)
        case Concat() as op:
            return _concatenation(op, node, views)
        case Pad() as op if scan := _padding_scan(op, x):
            source = _by_pixel(node, views[x], x.shape)
            return View(Padding(node, (source,), scan), channels_last(node.shape))
        case Pad() as op:
            cells = replace(op, value=FILLED).evaluate(_indices(x.shape)[np.newaxis])
            return _gathered(node, views[x], cells, fill=int(op.value))
        case Take() as op:
            return _gathered(node, views[x], op.evaluate(_indices(x.shape)[np.newaxis]))
    what = "a product of two tensors" if isinstance(node.op, IntMul) else type(node.op).__name__
    raise UnsupportedError(
        f"cannot stream {node.label}: there is no hardware for {what}; "
        "take it out of the net, or export --to c"
    )


def _arranged(node: Node, view: View, cells: Array, fill: int = 0) -> Stage:
    """A stage that sends the listed `cells` of a tensor, for the sake of `node`."""
    if np.array_equal(cells, view.order):
        return view.stage
    places = np.where(cells == FILLED, FILLED, _inverse(view.order)[cells])
    return Gather(node, (view.stage,), len(view.order), places, fill)


def _by_pixel(node: Node, view: View, shape: Shape) -> Stage:
    return _arranged(node, view, channels_last(shape))


def _gathered(node: Node, view: View, cells: Array, fill: int = 0) -> View:
    order = channels_last(node.shape)
    return View(_arranged(node, view, cells.ravel()[order], fill), order)


def _padding_scan(op: Pad, x: Node) -> Scan | None:
    """The window that does this padding, if it is of a picture's or a signal's borders."""
    if x.type.rank not in (2, 3) or any(op.widths[0]) or op.mode not in ("constant", "edge"):
        return None
    window = Window.of([1] * (x.type.rank - 1), padding=op.widths[1:])
    return Scan(x.shape, window, int(op.value) if op.mode == "constant" else None)


def _convolution(op: IntConv, node: Node, views: dict[Node, View]) -> View:
    _check_taps(node, op.window)
    x, weight = node.inputs[0], node.inputs[1].value
    scan = Scan(x.shape, op.window, op.source.zero_point)
    padding = _padding_scan(x.op, x.inputs[0]) if isinstance(x.op, Pad) else None
    if padding and not op.window.is_padded:  # the line buffer does the padding on its way
        settings = (op.window.kernel, op.window.stride, op.window.dilation)
        x, scan = x.inputs[0], replace(padding, window=Window.of(*settings, padding.window.padding))

    if x.type.size == x.shape[0] and op.groups == 1:
        source, weight = views[x].stage, weight[:, views[x].order]
    else:
        source = _by_pixel(node, views[x], x.shape)
    by_group = weight.reshape(op.groups, -1, weight.shape[1], op.window.taps).swapaxes(2, 3)
    return View(Convolution(node, (source,), scan, by_group), channels_last(node.shape))


def _pool(node: Node, view: View, scan: Scan) -> View:
    is_global = scan.window.kernel == scan.shape[1:] and not scan.window.is_padded
    if not is_global:
        _check_taps(node, scan.window)
    kind = GlobalPool if is_global else Pool
    return View(kind(node, (_by_pixel(node, view, scan.shape),), scan), channels_last(node.shape))


def _activation(node: Node, view: View) -> View:
    entries = node.inputs[1].value
    if (entries == CODES).all():  # only the meaning of the codes changes
        return view
    tables, rows = np.unique(entries, axis=0, return_inverse=True)
    choices = rows.ravel()[view.order // (node.type.size // len(entries))]
    return View(Activation(node, (view.stage,), tables, choices), view.order)


def _sum(op: IntAdd, node: Node, views: dict[Node, View]) -> View:
    a, b = (views[x] for x in node.inputs)
    alike = node.inputs[0].shape == node.inputs[1].shape and np.array_equal(a.order, b.order)
    order = a.order if alike else channels_last(node.shape)
    sources = tuple(
        _arranged(node, views[x], np.broadcast_to(_indices(x.shape), node.shape).ravel()[order])
        for x in node.inputs
    )
    return View(Sum(node, sources, op.gains), order)


def _concatenation(op: Concat, node: Node, views: dict[Node, View]) -> View:
    """Pictures are joined pixel by pixel. Anything else is sent whole, one after another."""
    turns = 1
    if all(np.array_equal(views[x].order, channels_last(x.shape)) for x in node.inputs):
        turns = math.prod(node.shape[1 : op.axis] if op.axis else node.shape[1:])
    parts = [
        _indices(node.shape).take(span, op.axis).ravel()[views[x].order].reshape(turns, -1)
        for x, span in zip(node.inputs, op.spans(node), strict=True)
    ]
    sources = tuple(views[x].stage for x in node.inputs)
    runs = tuple(part.shape[1] for part in parts)
    return View(Interleave(node, sources, runs, turns), np.hstack(parts).ravel())
