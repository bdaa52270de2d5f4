"""Convolutions as matrix products, where that is faster than cuDNN's repeatable kernels.

Its fast kernels for a weight's gradient add in no fixed order, and for some shapes the others
leave most of the GPU idle.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from convloom.graph.ops.convolution import Conv
from convloom.training.engine import Workload
from convloom.training.precision import StepPrecision

_MOST_THIN_INPUTS = 160  # channels times taps
_MOST_PATCH_BYTES = 512 << 20
_MACS_WORTH_CHANNELS_LAST = 4e9  # for which cuDNN first compiles depthwise kernels, in seconds


def gains_from_channels_last(workload: Workload, precision: StepPrecision) -> bool:
    """Tensor cores always do. In float32, a large step does that is mostly 1x1 convolutions."""
    if precision != "float32":
        return True
    layers = [(node.op, node) for node in workload.graph.nodes if isinstance(node.op, Conv)]
    macs = sum(op.macs(node) for op, node in layers)
    pointwise = sum(op.macs(node) for op, node in layers if op.window.kernel == (1, 1))
    return 2 * pointwise > macs and workload.batch * macs > _MACS_WORTH_CHANNELS_LAST


def replace_convolutions(module: nn.Module, precision: StepPrecision, channels_last: bool) -> None:
    """Tensor cores have good kernels of their own, for all but a single channel."""
    for name, layer in list(module.named_children()):
        if not isinstance(layer, nn.Conv1d | nn.Conv2d) or layer.groups > 1:
            continue
        is_pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
        is_thin = layer.weight.requires_grad and layer.weight[0].numel() <= _MOST_THIN_INPUTS
        if is_pointwise and channels_last and precision == "float32":
            module.add_module(name, PointwiseConvolution(layer))
        elif is_thin and (precision == "float32" or layer.in_channels == 1):
            module.add_module(name, ThinConvolution(layer))


class PointwiseConvolution(nn.Module):
    """With channels last, a 1x1 convolution is a dense layer on a view."""

    def __init__(self, layer: nn.Conv1d | nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        down, across = self.layer.stride
        pixels = x[:, :, ::down, ::across].movedim(1, -1)
        y = functional.linear(pixels, self.layer.weight.flatten(1), self.layer.bias)
        return y.movedim(-1, 1)


class ThinConvolution(nn.Module):
    """With few inputs to a filter, its gradient is a product of small matrices for each sample."""

    def __init__(self, layer: nn.Conv1d | nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Any:
        layer, weight = self.layer, self.layer.weight
        patch_bytes = 4 * x.numel() * math.prod(layer.kernel_size) / math.prod(layer.stride)
        if not 0 < patch_bytes <= _MOST_PATCH_BYTES:  # a rank may get no samples
            return layer(x)
        return _Convolve.apply(x, weight, layer.bias, layer)  # type: ignore[no-untyped-call]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, layer: nn.Module) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.layer = layer
        return layer(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), layer = grads, ctx.layer
        x, weight = (saved.to(grad.dtype) for saved in ctx.saved_tensors)  # as autocast did
        for_x = for_bias = None
        if ctx.needs_input_grad[0]:
            window = layer.stride, layer.padding, layer.dilation, False, layer.output_padding
            for_x, _, _ = torch.ops.aten.convolution_backward(
                grad, x, weight, None, *window, groups=1, output_mask=(True, False, False)
            )
        rows = grad.flatten(2)
        for_weight = torch.bmm(rows, _patches(x, layer).mT).sum(0, dtype=torch.float32)
        if ctx.needs_input_grad[2]:  # in two steps, as one would use a block for each channel
            for_bias = rows.sum(2, dtype=torch.float32).sum(0)
        return for_x, for_weight.view(weight.shape), for_bias, None


def _patches(x: Tensor, layer: Any) -> Tensor:
    """Samples by a filter's inputs by positions."""
    settings: Any = layer.kernel_size, layer.dilation, layer.padding, layer.stride
    if x.ndim == 3:
        x = x.unsqueeze(2)
        settings = tuple((row, *each) for row, each in zip((1, 1, 0, 1), settings, strict=True))
    # `unfold` launches a kernel for each sample, so the samples pass as channels of one.
    return functional.unfold(x.flatten(0, 1), *settings).view(len(x), layer.weight[0].numel(), -1)
