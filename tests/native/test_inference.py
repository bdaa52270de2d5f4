"""Whole nets in both variants against the NumPy reference, and the contract of a compiled model."""

import numpy as np
import pytest

import convloom as cl
from convloom.errors import ConvloomError
from convloom.frontends.layers import build
from convloom.graph import Graph, Input, Quantization, TensorType, Window, constant, reference
from convloom.graph.ops import elementwise
from convloom.graph.ops.integer import IntConv, coded
from convloom.graph.ops.movement import Concat, DepthToSpace, Reshape, Transpose
from convloom.graph.passes.initialise import seeded
from convloom.graph.rounding import BYTES
from convloom.kernels.target import AVX2, AVX512_VNNI
from convloom.native.choices import overruled
from convloom.native.compiled import Compiled
from convloom.native.compiler.integers import needs_integers
from convloom.native.compiler.program import Space
from convloom.native.ops import DotConv
from convloom.native.tiles import ToTiles
from convloom.quantization import quantize_graph
from tests.native.common import assert_both_variants_match_reference, assert_close, ops_of, variant
from tests.nets import random_inputs, random_net


def net(layers, shape):
    return seeded(build(layers, shape), seed=0)


def single(op, shape=(1,)):
    x = Input(TensorType(shape))()
    return Graph((x,), (op(x),))


@pytest.mark.parametrize("seed", range(20))
def test_random_nets(seed):
    graph = random_net(seed, head=seed % 2, max_side=14 + seed % 3 * 8)
    assert_both_variants_match_reference(graph, random_inputs(graph, 19))


@pytest.mark.parametrize("seed", range(100, 110))
def test_random_int8_nets_are_exact(seed):
    graph = random_net(seed, head=seed % 2)
    x = random_inputs(graph, 19)
    graph = quantize_graph(graph, x[:4])
    (expected,) = reference.evaluate(graph, x)
    for in_lanes in {False, not any(map(needs_integers, graph.nodes))}:
        # A float tail may round differently, but one wrong code is thousands of times this.
        assert_close(variant(graph, samples_in_lanes=in_lanes)(x), expected, 1e-6)


WIDE = {
    "winograd with a fused pool and ragged tiles": (
        [cl.conv(27, 3, padding="same"), cl.relu(), cl.max_pool(2), cl.conv(33, 5), cl.max_pool(2)],
        (19, 23, 37),
    ),
    "rows fused through a bottleneck larger than the cache": (
        [
            cl.conv(72, 1),
            cl.relu6(),
            cl.conv(72, 3, 2, "same", groups=72),
            cl.conv(20, 1),
            cl.conv(50, 1),
        ],
        (11, 60, 50),
    ),
    "weights larger than the cache": (
        [cl.conv(170, 3, 2, "same"), cl.relu(), cl.conv(130, 3, padding="same"), cl.dense(90)],
        (130, 7, 9),
    ),
    "a long signal": ([cl.conv(20, 9, 4), cl.tanh(), cl.conv(30, 3), cl.max_pool(4)], (2, 3001)),
    "several filters a channel": ([cl.conv(18, 3, groups=6), cl.upsample(2)], (6, 9, 8)),
}


@pytest.mark.parametrize("name", WIDE)
def test_wide_nets(name):
    graph = net(*WIDE[name])
    assert_both_variants_match_reference(graph, random_inputs(graph, 9))


def test_a_bottleneck_passes_its_rows_through_a_small_band():
    graph = net(*WIDE["rows fused through a bottleneck larger than the cache"])
    assert 0 < Compiled(graph).program(1).sizes[Space.BAND] < 4 * 72 * 30 * 25 / 2


@pytest.mark.parametrize("target", [AVX2, AVX512_VNNI], ids=["int16", "bytes"])
@pytest.mark.parametrize(("channels", "points"), [(115, 36), (116, 24), (461, 16)])
def test_integer_winograd_takes_the_largest_tile_whose_sums_fit(channels, points, target):
    """Products may wrap around 32 bits, but a sum times its tile's power of two may not."""
    draw = np.random.default_rng(0)
    weights = np.ones((3, channels, 3, 3)) * np.reshape([1, -1, 1], (3, 1, 1, 1))
    weights[2] = draw.choice([-1, 1], weights[2].shape)
    x = draw.choice(np.uint8([0, 255]), (3, channels, 6, 7))
    x[0], x[1, :, ::2] = 255, 255
    # The bias brings the largest sums back to codes that show a small error.
    top = 127 * 255 * 9 * channels
    vectors = [-top, top, 0], [0, 0, 0], [1, 1, 8191]
    operands = [
        constant(127 * weights, dtype="int8"),
        *(constant(v, dtype="int32") for v in vectors),
    ]
    codes = Input(coded(x.shape[1:], BYTES))()
    op = IntConv(BYTES, Quantization(1, 128), Window.of((3, 3), padding=[(1, 1)] * 2))
    graph = Graph((codes,), (op(codes, *operands),))
    with overruled(lambda topic, best, options: options[-1] if topic == "winograd" else best):
        run = Compiled(graph, target=target)
        (products,) = (n.op for n in run.program(1).graph.nodes if isinstance(n.op, DotConv))
        np.testing.assert_array_equal(run(x), reference.evaluate(graph, x)[0])
    assert products.groups == points


def test_int8_sums_held_in_floats_never_go_through_winograd():
    graph = seeded(cl.load("lenet").graph, seed=0)
    x = random_inputs(graph, 64)
    quantized = quantize_graph(graph, x)
    with overruled(lambda topic, best, options: options[-1] if topic == "winograd" else best):
        assert ToTiles in ops_of(graph, samples_in_lanes=True)
        assert ToTiles not in ops_of(quantized, samples_in_lanes=True)
        int8_run = variant(quantized, samples_in_lanes=True)
    np.testing.assert_array_equal(int8_run(x), reference.evaluate(quantized, x)[0])


def test_movement_constants_and_repeated_outputs():
    x, other = Input(TensorType((12, 3, 5)))(), Input(TensorType((12, 1, 1), "uint8"))()
    shuffled = Reshape((12, 3, 5))(Transpose((1, 0, 2))(Reshape((3, 4, 15))(x)))
    joined = Concat(1)(constant(np.ones((12, 2, 5))), elementwise.Mul()(shuffled, other))
    graph = Graph((x, other), (DepthToSpace(2)(joined), joined, joined, x, other))
    draw = np.random.default_rng(0)
    arrays = random_inputs(graph, 11), draw.integers(256, size=(11, 12, 1, 1), dtype=np.uint8)
    assert_both_variants_match_reference(graph, *arrays)


@pytest.mark.parametrize(
    ("op", "exact"),
    [
        (elementwise.Exp(), np.exp),
        (elementwise.Log(), np.log),
        (elementwise.Tanh(), np.tanh),
        (elementwise.Sigmoid(), lambda x: 1 / (1 + np.exp(-x))),
        (elementwise.Relu(), lambda x: np.maximum(x, 0)),
    ],
)
def test_functions_are_accurate_over_their_whole_range(op, exact):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 100, 2000), [np.inf, np.nan]]
    )
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(
        Compiled(single(op, x.shape))(x[None])[0], expected, rtol=5e-7, atol=1e-37
    )


def test_denormals_are_flushed_inside_a_call_and_only_there():
    tiny = np.full((1, 1), 1e-40, np.float32)
    x = Input(TensorType((1,)))()
    assert Compiled(Graph((x,), (elementwise.Add()(x, x),)))(tiny) == 0
    assert tiny + tiny > 0


def test_any_batch_runs_on_two_variants_and_returns_fresh_arrays():
    graph = seeded(cl.load("lenet").graph, seed=0)
    x, run = random_inputs(graph, 70), Compiled(graph)
    (expected,) = reference.evaluate(graph, x)
    results = {count: run(x[:count]) for count in (70, 1, 2, 3, 8, 17, 64, 33, 0)}
    assert len(run._variants) == 2
    assert results.pop(0).shape == (0, 10)
    for count, found in results.items():
        assert_close(found, expected[:count])


def test_views_lists_and_other_number_types_are_converted():
    graph = net([cl.conv(4, 3)], (2, 6, 6))
    x, run = np.arange(3 * 2 * 6 * 12).reshape(3, 2, 6, 12)[::-1, ..., ::2], Compiled(graph)
    expected = run(np.array(x, np.float32))
    frozen = np.array(x, np.float32)
    frozen.flags.writeable = False
    for given in (x, x.tolist(), x.astype(">f4"), np.asfortranarray(x, np.float32), frozen):
        np.testing.assert_array_equal(run(given), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([np.zeros((3, 5, 7))], r"takes Nx3x5x7, but gets 3x5x7; add a batch axis"),
        ([np.zeros((2, 5, 7, 3))], "it wants channels first"),
        ([np.zeros((2, 3, 5, 8))], "but gets 2x3x5x8"),
        ([np.full((1, 3, 5, 7), 0.5)], "takes int8, which cannot hold these float64 values"),
        ([np.full((1, 3, 5, 7), 200)], "cannot hold these int64 values"),
        (["digit.png"], "takes an array of numbers"),
        ([], "takes 1 input, not 0"),
    ],
)
def test_a_wrong_input_is_named(given, message):
    x = Input(TensorType((3, 5, 7), "int8"))()
    with pytest.raises(ConvloomError, match=message):
        Compiled(Graph((x,), (elementwise.Relu()(x),)))(*given)
