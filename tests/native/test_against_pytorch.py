"""Values and gradients of the kernels and of the NumPy meanings, on random geometries."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from convloom.graph import Graph, Input, TensorType, Window, WindowAxis, reference
from convloom.graph.ops import elementwise
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.loss import BinaryCrossEntropy, SoftmaxCrossEntropy, SquaredError
from convloom.graph.ops.movement import Concat, Pad, Take, Transpose
from convloom.graph.ops.normalization import LocalResponseNorm, Softmax
from convloom.graph.ops.pooling import AvgPool, MaxPool
from convloom.graph.ops.reduction import Reduce
from convloom.graph.passes.gradient import gradients
from convloom.native.binary import Binary
from convloom.native.choices import overruled
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.program import Program, Space
from convloom.native.compiler.simplify import expanded, pooled_early
from convloom.native.executable import Executable
from convloom.native.host import host
from convloom.native.memory import address, zeroed
from convloom.native.tiles import ToTiles
from convloom.training.torch.losses import summed_loss
from tests.native.bounds import bounds_checked
from tests.native.common import assert_close
from tests.native.fuzzing import at_random


def run_natively(graph, arrays, lanes=None):
    """Batches are whole vectors, and tensors without a batch lie in the kernels' own layout."""
    lanes = lanes or host().target.lanes
    program = Program(graph, Machine(host().target, lanes, len(arrays[0]) // lanes, training=True))
    views = []
    for node in (*program.graph.inputs, *program.graph.outputs):
        if node.type.batched:
            memory = np.empty((len(arrays[0]), *node.shape), node.type.dtype)
            views.append((memory, memory))
        else:
            memory = zeroed(program.layouts[node].bytes)
            views.append((memory, program.layouts[node].view(memory)))
    for (_, view), array in zip(views, arrays, strict=False):
        view[...] = array
    Executable(Binary.of(program), threads=2).run(
        len(arrays[0]), [address(memory) for memory, _ in views]
    )
    return [view for _, view in views[len(arrays) :]], program


def check(ours, theirs, shape, *parameter_shapes, draw_x=None):
    """`ours` builds a node and `theirs` is the same in PyTorch. The output gradient is random."""
    draw, samples = np.random.default_rng(0), 2 * host().target.lanes
    inputs = [Input(TensorType(shape))()]
    inputs += [Input(TensorType(each, batched=False))() for each in parameter_shapes]
    (y,) = pooled_early(expanded(Graph(tuple(inputs), (ours(*inputs),)))).outputs
    seed = Input(TensorType(y.shape))()
    graph = Graph((*inputs, seed), (y, *gradients(y, seed, inputs)))
    shapes = [(samples, *shape), *parameter_shapes, (samples, *y.shape)]
    arrays = [draw.standard_normal(each, np.float32) for each in shapes]
    arrays[0] = draw_x(arrays[0]) if draw_x else arrays[0]

    *leaves, grad = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays)
    result = theirs(*leaves)
    expected = [t.detach().numpy() for t in (result, *torch.autograd.grad(result, leaves, grad))]
    with bounds_checked():
        by_channels, _ = run_natively(graph, arrays, 1)
        by_samples, program = run_natively(graph, arrays, host().target.lanes)
    for found in (by_channels, by_samples, reference.evaluate(graph, *arrays)):
        for part, wanted in zip(found, expected, strict=True):
            assert_close(part, wanted)
    return program


@st.composite
def windows(draw, most_kernel=5, most_dilation=3):
    """A window, and spatial sizes that it fits."""
    axes, sizes = [], []
    for _ in range(draw(st.integers(1, 2))):
        kernel, stride = draw(st.integers(1, most_kernel)), draw(st.sampled_from([1, 1, 2, 3]))
        dilation = draw(st.integers(1, most_dilation)) if draw(st.booleans()) else 1
        before, after = (draw(st.integers(0, kernel - 1)) for _ in range(2))
        axes.append(WindowAxis(kernel, stride, dilation, before, after))
        sizes.append(axes[-1].span + draw(st.integers(0, 9)))
    return Window(tuple(axes)), tuple(sizes)


def padded(x, window, **settings):
    return F.pad(x, [width for pair in window.padding[::-1] for width in pair], **settings)


def torch_conv(window, groups=1, mode="constant"):
    conv = (F.conv1d, F.conv2d)[window.rank - 1]
    return lambda x, *weights: conv(
        padded(x, window, mode=mode),
        *weights,
        stride=window.stride,
        dilation=window.dilation,
        groups=groups,
    )


@settings(max_examples=40)
@given(
    windows(), st.sampled_from([1, 1, 2, 5]), st.integers(1, 7), st.integers(1, 9), st.booleans()
)
def test_convolution(geometry, groups, inputs, outputs, replicate):
    window, sizes = geometry
    op = Conv(window, groups, "replicate" if replicate else "zeros")
    theirs = torch_conv(window, groups, "replicate" if replicate else "constant")
    shapes = (groups * outputs, inputs, *window.kernel), (groups * outputs,)
    check(op, theirs, (groups * inputs, *sizes), *shapes)


@settings(max_examples=10)
@given(windows(), st.integers(2, 11))
def test_depthwise_convolution(geometry, channels):
    window, sizes = geometry
    shapes = (channels, *sizes), (channels, 1, *window.kernel)
    check(Conv(window, channels), torch_conv(window, channels), *shapes)


@pytest.mark.parametrize(
    ("kernel", "padding", "sizes"),
    [
        ((3, 3), [(1, 1), (1, 1)], (13, 18)),
        ((3, 3), [(0, 2), (3, 0)], (4, 6)),
        ((5, 5), None, (12, 12)),
        ((2, 4), [(0, 1), (1, 2)], (15, 15)),
        ((1, 5), [(1, 0), (2, 2)], (5, 24)),
        ((5,), [(2, 2)], (63,)),
        ((9,), [(4, 3)], (21,)),
    ],
)
def test_winograd_and_its_gradients_stay_within_2e_5(kernel, padding, sizes):
    window = Window.of(kernel, padding=padding)
    with overruled(lambda topic, best, options: options[-1] if topic == "winograd" else best):
        program = check(Conv(window), torch_conv(window), (21, *sizes), (26, 21, *kernel))
    assert any(isinstance(node.op, ToTiles) for node in program.graph.nodes)


@pytest.mark.parametrize("seed", range(16))
def test_gradients_at_the_edges_of_tiles_with_every_choice_made_at_random(seed):
    draw = np.random.default_rng(seed)
    kernel, outputs = draw.choice([1, 2, 3, 3, 3], 2), draw.choice([1, 1, 2, 3, 5, 7], 2)
    before = draw.integers(kernel) * (outputs > 2)
    window = Window.of(kernel.tolist(), padding=[(int(n), 0) for n in before])
    sizes, (inputs, filters) = (outputs + kernel - 1 - before).tolist(), draw.integers(1, 6, 2)
    shapes = (int(inputs), *sizes), (int(filters), int(inputs), *window.kernel)
    with at_random(seed):
        check(Conv(window), torch_conv(window), *shapes)


@pytest.mark.parametrize(
    ("window", "sizes"),
    [
        (Window.of((7, 7), (2, 2), padding=[(3, 3), (3, 3)]), (16, 13)),
        (Window.of((5, 4), (3, 2), padding=[(0, 1), (2, 0)]), (12, 7)),
        (Window.of((4,), (3,), padding=[(1, 0)]), (17,)),
    ],
)
def test_a_strided_convolution_in_phases(window, sizes):
    with overruled(lambda topic, best, options: topic == "phases" or best):
        program = check(Conv(window), torch_conv(window), (3, *sizes), (5, 3, *window.kernel))
    windows = (node.op.window for node in program.graph.nodes if hasattr(node.op, "groups"))
    assert {step for window in windows for step in window.stride} == {1}


@pytest.mark.parametrize("sizes", [(70, 9), (2, 80), (300,)])
def test_a_window_that_covers_its_input_needs_no_halo(sizes):
    window = Window.of(sizes)
    program = check(Conv(window), torch_conv(window), (2, *sizes), (3, 2, *sizes))
    assert program.sizes[Space.ITEM] + program.sizes[Space.KEPT] < 3 * 2 * np.prod(sizes) * 4 * 16


@settings(max_examples=8)
@given(st.integers(1, 70), st.integers(1, 40))
def test_dense(inputs, outputs):
    check(Conv(), F.linear, (inputs,), (outputs, inputs), (outputs,))


@settings(max_examples=20)
@given(windows(most_kernel=4, most_dilation=1), st.booleans())
def test_max_pool_sends_ties_to_the_first_element(geometry, ties):
    window, sizes = geometry
    pool = (F.max_pool1d, F.max_pool2d)[window.rank - 1]

    def theirs(x):
        return pool(padded(x, window, value=-torch.inf), window.kernel, window.stride)

    check(MaxPool(window), theirs, (3, *sizes), draw_x=np.round if ties else None)


@settings(max_examples=12)
@given(windows(most_kernel=4, most_dilation=1), st.booleans())
def test_average_pool(geometry, padding_counts):
    window, sizes = geometry

    def pool(x):
        return (F.avg_pool1d, F.avg_pool2d)[window.rank - 1](
            padded(x, window), window.kernel, window.stride
        )

    def theirs(x):
        return pool(x) / (1 if padding_counts else pool(torch.ones_like(x)))

    check(AvgPool(window, window.padding if padding_counts else ()), theirs, (3, *sizes))


UNARY = {
    elementwise.Relu(): F.relu,
    elementwise.Clip(0, 6): F.relu6,
    elementwise.LeakyRelu(0.1): lambda x: F.leaky_relu(x, 0.1),
    elementwise.Sigmoid(): torch.sigmoid,
    elementwise.HardSigmoid(): F.hardsigmoid,
    elementwise.HardSwish(): F.hardswish,
    elementwise.Silu(): F.silu,
    elementwise.Tanh(): torch.tanh,
    elementwise.Exp(): torch.exp,
    Softmax(1): lambda x: x.softmax(2),
    Softmax(0, logarithm=True): lambda x: x.log_softmax(1),
    LocalResponseNorm(3, alpha=0.1): lambda x: F.local_response_norm(x, 3, alpha=0.1),
    Reduce("mean", (1, 2)): lambda x: x.mean((2, 3), keepdim=True),
    Reduce("max", (1, 2)): lambda x: x.amax((2, 3), keepdim=True),
    Transpose((2, 0, 1)): lambda x: x.permute(0, 3, 1, 2),
    Take(1, (0, 0, 3, 1, 0)): lambda x: x[:, :, [0, 0, 3, 1, 0]],
    Take(2, range(5, 0, -2)): lambda x: x[..., [5, 3, 1]],
    Pad(((0, 0), (1, 2), (3, 0)), "reflect"): lambda x: F.pad(x, (3, 0, 1, 2), "reflect"),
    Pad(((1, 0), (0, 2), (1, 1)), value=3): lambda x: F.pad(x, (1, 1, 0, 2, 1, 0), value=3),
}


@pytest.mark.parametrize("op", UNARY, ids=lambda op: type(op).__name__)
def test_ops_of_one_tensor(op):
    check(op, UNARY[op], (5, 4, 6), draw_x=lambda x: 3 * x)


@pytest.mark.parametrize(
    ("op", "theirs"),
    [
        (elementwise.Add(), torch.add),
        (elementwise.Sub(), torch.sub),
        (elementwise.Mul(), torch.mul),
        (elementwise.Div(), torch.div),
        (elementwise.Maximum(), torch.maximum),
        (elementwise.PRelu(), lambda x, slope: F.prelu(x, slope.flatten())),
    ],
)
def test_broadcasting(op, theirs):
    check(op, theirs, (5, 4, 6), (5, 1, 1))


@pytest.mark.parametrize("axis", range(3))
def test_branches_that_join(axis):
    def ours(x):
        return Concat(axis)(x, elementwise.Tanh()(x), x)

    check(ours, lambda x: torch.cat([x, x.tanh(), x], axis + 1), (3, 4, 5))


def softmax_loss(x, y, **settings):
    return F.cross_entropy(x, y[:, 0].long(), reduction="none", ignore_index=255, **settings)


def sigmoid_loss(x, y, smoothing=0.0, **settings):
    target = y * (1 - smoothing) + smoothing / 2
    return F.binary_cross_entropy_with_logits(x, target, reduction="none", **settings) * (y < 2)


WEIGHTS = (0.5, 2.0, 3.0)
W = torch.tensor(WEIGHTS)


@pytest.mark.parametrize(
    ("loss", "shape", "values", "theirs"),
    [
        (SoftmaxCrossEntropy(0.1), (7,), range(7), partial(softmax_loss, label_smoothing=0.1)),
        (
            SoftmaxCrossEntropy(0.1, WEIGHTS),
            (3,),
            range(3),
            partial(softmax_loss, weight=W, label_smoothing=0.1),
        ),
        (
            SoftmaxCrossEntropy(0.1, WEIGHTS),
            (3, 4, 5),
            (0, 1, 2, 255),
            partial(softmax_loss, weight=W, label_smoothing=0.1),
        ),
        (BinaryCrossEntropy(0.1), (1,), (0, 1), partial(sigmoid_loss, smoothing=0.1)),
        (BinaryCrossEntropy(0, WEIGHTS), (3,), (0, 1), partial(sigmoid_loss, pos_weight=W)),
        (
            BinaryCrossEntropy(0, (6,), (2,)),
            (1, 9),
            (0, 1, 255),
            partial(sigmoid_loss, weight=W[1], pos_weight=W[2]),
        ),
        (SquaredError(WEIGHTS), (3,), range(50), lambda x, y: ((x - y) / W) ** 2),
        (SquaredError(), (2, 3, 4), range(256), lambda x, y: (x - y) ** 2),
    ],
)
def test_losses(loss, shape, values, theirs):
    draw, samples = np.random.default_rng(0), host().target.lanes
    x = 30 * draw.standard_normal((samples, *shape), np.float32)
    dtype = "int32" if len(shape) == 1 else "uint8"
    labels = draw.choice(values, (samples, *loss.label_shape(shape))).astype(dtype)
    kinds = [(shape,), (labels.shape[1:], dtype), ((1,),)]
    inputs = tuple(Input(TensorType(*kind))() for kind in kinds)
    node = loss(*inputs[:2])
    graph = Graph(inputs, (node, *gradients(node, inputs[2], inputs[:1])))

    outputs = torch.tensor(x, requires_grad=True)
    expected = theirs(outputs, torch.tensor(labels)).reshape(samples, -1).mean(1, keepdim=True)
    expected.sum().backward()
    arrays = x, labels, np.ones((samples, 1), np.float32)
    native = [run_natively(graph, arrays, lanes)[0] for lanes in (1, samples)]
    for losses, grad in (*native, reference.evaluate(graph, *arrays)):
        assert_close(losses, expected.detach().numpy())
        assert_close(grad, outputs.grad.numpy())
    total = summed_loss(loss, shape, torch.device("cpu"))(outputs, torch.tensor(labels))
    assert total.item() == pytest.approx(expected.sum().item(), rel=1e-5)
