"""Write a graph as a torch.fx module: the rules below are PyTorch code, run on proxies."""

import math
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from convloom.errors import UnsupportedError
from convloom.graph import Constant, Graph, Node, Shape, Window, in_order
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.linear import QuantizeLinear
from convloom.graph.ops.matmul import MatMul
from convloom.graph.ops.movement import Concat, Pad, Reshape, Take, Transpose
from convloom.graph.ops.noise import DropMask, RandomMask, noise
from convloom.graph.ops.normalization import BatchNorm, Dropout, Softmax
from convloom.graph.ops.pooling import AvgPool, MaxPool, SumPool
from convloom.graph.ops.reduction import Broadcast, Reduce
from convloom.training.torch.elementwise import Value, apply_elementwise

_CONVOLUTIONS: dict[int, Any] = {1: torch.conv1d, 2: torch.conv2d}
_CONV_LAYERS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d}
_MAX_POOLS: dict[int, Any] = {1: nn.MaxPool1d, 2: nn.MaxPool2d}
_AVG_POOLS: dict[int, Any] = {1: nn.AvgPool1d, 2: nn.AvgPool2d}
_NORMS: dict[int, Any] = {
    1: nn.BatchNorm1d,
    2: nn.BatchNorm1d,
    3: nn.BatchNorm2d,
    4: nn.BatchNorm3d,
}
_REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}


class ModuleWriter:
    """`module` computes the graph, and `layers` says which of its layers a node became.

    Constants are copied, except for those that `tensors` already stand for. The first `unreturned`
    outputs are computed only for the statistics that they move.
    """

    def __init__(
        self,
        graph: Graph,
        device: torch.device | None = None,
        tensors: Mapping[Node, Tensor] | None = None,
        frozen: Container[Node] = (),
        unreturned: int = 0,
    ) -> None:
        self.layers: dict[Node, nn.Module] = {}
        self.tensors = dict(tensors or {})
        self._frozen = frozen
        self._device = device or torch.device("cpu")
        self._root = nn.Module()
        self._code = fx.Graph()
        self._tracer = fx.proxy.GraphAppendingTracer(self._code)
        self._values: dict[Node, Value] = {
            node: self._proxy(self._code.placeholder(f"x{index or ''}"))
            for index, node in enumerate(graph.inputs)
        }
        outputs = tuple(self._computed(node).node for node in graph.outputs)[unreturned:]
        self._code.output(outputs[0] if len(outputs) == 1 else outputs)
        self.module = fx.GraphModule(self._root, self._code, "Net")

    def _proxy(self, node: fx.Node) -> Value:
        return fx.Proxy(node, self._tracer)

    def _computed(self, output: Node) -> Value:
        for node in in_order([output]):
            if node not in self._values and not isinstance(node.op, Constant):
                self._values[node] = self._translated(node)
        return self._value(output)

    def _value(self, node: Node) -> Value:
        """A constant that no layer owns joins the module when it is first read."""
        if node not in self._values:
            self._values[node] = self._stored(node.label, self._tensor(node))
        return self._values[node]

    def _tensor(self, node: Node) -> Tensor:
        if node not in self.tensors:
            tensor = torch.tensor(node.value.copy(), device=self._device)
            if _are_parameters([node]):
                tensor = nn.Parameter(tensor, requires_grad=node not in self._frozen)
            self.tensors[node] = tensor
        return self.tensors[node]

    def _free_name(self, label: str) -> str:
        stem = re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")
        stem = stem if re.match(r"[a-z]", stem) else f"layer_{stem}"
        name, count = stem, 0
        # A last digit keeps clear of Python's keywords and of the attributes that modules have.
        while not name[-1].isdigit() or hasattr(self._root, name):
            count += 1
            name = f"{stem}_{count}"
        return name

    def _stored(self, label: str, tensor: Tensor) -> Value:
        name = self._free_name(label)
        if isinstance(tensor, nn.Parameter):
            self._root.register_parameter(name, tensor)
        else:
            self._root.register_buffer(name, tensor.to(self._device))
        return self._proxy(self._code.get_attr(name))

    def _through(self, layer: nn.Module, node: Node, x: Value) -> Value:
        name = self._free_name(node.label)
        self._root.add_module(name, layer)
        self.layers[node] = layer
        return self._proxy(self._code.call_module(name, (x.node,)))

    def _translated(self, node: Node) -> Value:
        if node.type.quantization or isinstance(node.op, QuantizeLinear):
            raise UnsupportedError(
                f"{node.label} is an int8 layer, and only float models run in PyTorch",
                "use the float model that this one was made from",
            )
        value = self._rule(node)
        if value is not None:
            # Arithmetic on constants ran as a batch of one.
            return value if node.type.batched else value.squeeze(0)
        simpler = node.op.expand(node)
        if simpler is None:
            raise UnsupportedError(f"{node.label}: {type(node.op).__name__} has no PyTorch form")
        return self._computed(simpler)

    def _operand(self, node: Node, position: int) -> Value:
        value = self._value(node.inputs[position])
        return value if node.type.batched else value.unsqueeze(0)

    def _rule(self, node: Node) -> Value | None:
        """The node in PyTorch's own terms, or None if it has to be expanded first."""
        op, x = node.op, self._operand(node, 0)
        match op:
            case FormulaOp():
                others = (self._operand(node, at) for at in range(1, len(node.inputs)))
                operands = zip((x, *others), node.inputs, strict=True)
                floats = [v if n.type.dtype == "float32" else v.float() for v, n in operands]
                return apply_elementwise(op, floats)
            case Conv():
                return self._convolution(op, node, x)
            case BatchNorm():
                return self._batch_norm(op, node, x)
            case MaxPool() | AvgPool() | SumPool():
                return self._pool(op, node, x)
            case Dropout(rate):
                return self._through(nn.Dropout(rate), node, x)
            case RandomMask(shape, rate):
                return x.new_empty((x.size(0), *shape)).bernoulli_(1 - rate) / (1 - rate)
            case DropMask(shape, rate, salt):
                elements = self._stored("elements", torch.arange(math.prod(shape)))
                kept = noise(x.long().reshape(-1, 1), elements, salt) >= op.threshold
                return (kept * (1 / (1 - rate))).reshape(-1, *shape)
            case Softmax(axis, logarithm):
                return torch.log_softmax(x, axis + 1) if logarithm else torch.softmax(x, axis + 1)
            case Reduce(kind, axes):
                return _REDUCTIONS[kind](x, [a + 1 for a in axes], keepdim=True) if axes else x
            case MatMul():
                return torch.matmul(x, self._operand(node, 1))
            case _:
                return self._movement(node, x)

    def _movement(self, node: Node, x: Value) -> Value | None:
        match node.op:
            case Reshape((_,)) if node.inputs[0].shape:
                return x.flatten(1)
            case Reshape(shape):
                return x.reshape(-1, *shape)
            case Transpose(order):
                return x.permute(0, *(axis + 1 for axis in order))
            case Broadcast(shape):
                return x.expand(-1, *shape)
            case Take(axis, range(start=start, stop=stop, step=step)) if step > 0:
                return x[(slice(None),) * (axis + 1) + (slice(start, stop, step),)]
            case Take(axis, elements):
                return self._taken(x, axis, elements)
            case Pad(widths, "constant", value):
                return _padded(x, widths, "constant", value)
            case Concat(axis):
                parts = [self._operand(node, at) for at in range(len(node.inputs))]
                for at, source in enumerate(node.inputs):
                    if node.type.batched and not source.type.batched:
                        batch = next(n for n in node.inputs if n.type.batched)
                        parts[at] = parts[at].expand(self._value(batch).size(0), *source.shape)
                return torch.cat(parts, axis + 1)
        return None

    def _taken(self, x: Value, axis: int, elements: Sequence[int]) -> Value:
        indices = self._stored("elements", torch.tensor(elements))
        # Of the two forms, each device adds up the gradient of only one in a fixed order.
        if self._device.type == "cuda" and len(set(elements)) < len(elements):
            return x[(slice(None),) * (axis + 1) + (indices,)]
        return x.index_select(axis + 1, indices)

    def _edge_padded(self, x: Value, shape: Shape, window: Window) -> Value:
        if self._device.type != "cuda":
            return _padded(x, window.padding, "replicate")
        for axis, widths in enumerate(window.padding, 1):
            if any(widths):
                x = self._taken(x, axis, np.pad(np.arange(shape[axis]), widths, "edge").tolist())
        return x

    def _convolution(self, op: Conv, node: Node, x: Value) -> Value:
        window, (source, *weights) = op.window, node.inputs
        if window.is_padded and op.pad_mode == "replicate":
            x, window = self._edge_padded(x, source.shape, window), window.unpadded()
        elif not _is_symmetric(window):
            x, window = _padded(x, window.padding, "constant"), window.unpadded()
        if not window.rank and op.groups > 1:  # PyTorch has no grouped dense layer
            weight, *bias = map(self._value, weights)
            y = _CONVOLUTIONS[1](x.unsqueeze(2), weight.unsqueeze(2), *bias, groups=op.groups)
            return y.squeeze(2)
        settings = {
            "stride": window.stride,
            "padding": tuple(before for before, _ in window.padding),
            "dilation": window.dilation,
            "groups": op.groups,
        }
        if not _are_parameters(weights):
            operands = (x, *map(self._value, weights))
            if window.rank:
                return _CONVOLUTIONS[window.rank](*operands, **settings)
            return functional.linear(*operands)
        sizes = (source.shape[0], node.shape[0])
        if window.rank:
            layer = _CONV_LAYERS[window.rank](*sizes, window.kernel, **settings, device="meta")
        else:
            layer = nn.Linear(*sizes, device="meta")
        layer.weight = self._tensor(weights[0])
        layer.bias = self._tensor(weights[1]) if weights[1:] else None
        return self._through(layer, node, x)

    def _batch_norm(self, op: BatchNorm, node: Node, x: Value) -> Value | None:
        _, scale, shift, mean, variance, *batches = node.inputs
        if node.type.rank not in _NORMS or mean.inputs or variance.inputs:
            return None
        affine = _are_parameters([scale, shift])
        layer = _NORMS[node.type.rank](
            node.shape[0], op.epsilon, op.momentum, affine, device=self._device
        )
        layer.running_mean, layer.running_var = self._tensor(mean), self._tensor(variance)
        if batches:
            layer.momentum, layer.num_batches_tracked = None, self._tensor(batches[0])
        y = self._through(layer, node, x)
        if affine:
            layer.weight, layer.bias = self._tensor(scale), self._tensor(shift)
            return y
        per_channel = (-1,) + (1,) * (node.type.rank - 1)
        return y * self._value(scale).reshape(per_channel) + self._value(shift).reshape(per_channel)

    def _pool(self, op: MaxPool | AvgPool | SumPool, node: Node, x: Value) -> Value | None:
        window = op.window
        if isinstance(op, MaxPool):
            padding = tuple(before for before, _ in window.padding)
            if not _is_symmetric(window) or any(2 * s.before > s.kernel for s in window.axes):
                x, padding = _padded(x, window.padding, "constant", -math.inf), (0,) * window.rank
            layer = _MAX_POOLS[window.rank](window.kernel, window.stride, padding, window.dilation)
            return self._through(layer, node, x)
        if isinstance(op, AvgPool) and window.is_padded:
            return None
        if window.is_padded:
            x = _padded(x, window.padding, "constant")
        if max(window.dilation) == 1:
            mean = self._through(_AVG_POOLS[window.rank](window.kernel, window.stride), node, x)
            return mean if isinstance(op, AvgPool) else mean * window.taps
        channels = node.shape[0]
        share = 1 / window.taps if isinstance(op, AvgPool) else 1.0
        taps = self._stored("taps", torch.full((channels, 1, *window.kernel), share))
        return _CONVOLUTIONS[window.rank](
            x, taps, None, window.stride, 0, window.dilation, channels
        )


def _are_parameters(nodes: Sequence[Node]) -> bool:
    return all(isinstance(node.op, Constant) and node.op.is_parameter for node in nodes)


def _is_symmetric(window: Window) -> bool:
    return all(before == after for before, after in window.padding)


def _padded(
    x: Value, widths: Sequence[tuple[int, int]], mode: str, value: float | None = None
) -> Value:
    return functional.pad(x, [width for pair in reversed(widths) for width in pair], mode, value)
