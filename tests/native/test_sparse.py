"""Convolutions that skip the zeros of a ReLU."""

import random
from dataclasses import replace

import numpy as np
import pytest

import convloom as cl
from convloom.frontends.layers import build
from convloom.graph import Input, TensorType, Window, constant, reference
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Mul, Relu, Tanh
from convloom.graph.passes.initialise import seeded
from convloom.kernels.target import AVX2, AVX512, NEON
from convloom.native.choices import overruled
from convloom.native.compiler.costs import Machine
from convloom.native.compiler.sparsity import skipping_zeros
from convloom.native.ops import SparseConv
from tests.native.bounds import bounds_checked
from tests.native.common import TARGETS, assert_close, ops_of, variant
from tests.nets import random_inputs

HALF_BY_HALF = replace(AVX512, product_cycles=1)


def always_skipping(seed=0):
    draw = random.Random(seed)
    fixed = {"skip zeros": True, "phases": False}
    return overruled(lambda topic, best, options: fixed.get(topic, draw.choice(options)))


@pytest.mark.parametrize("seed", range(24))
def test_random_layers_at_the_edges_of_blocks_pairs_and_tiles(seed):
    draw = random.Random(seed)
    target, rank = draw.choice([*TARGETS.values(), HALF_BY_HALF]), draw.choice((0, 1, 2, 2, 2))
    channels = draw.choice((16, 17, 63, 64, 65, 129, 256))
    filters = draw.choice((1, 7, 16, 24, 41, 100))
    sides = [draw.choice((5, 6, 11)) if rank > 1 else draw.choice((5, 130)) for _ in range(rank)]
    window = {name: draw.randint(1, 2) for name in ("stride", "dilation", "padding")}
    layer = cl.conv(filters, draw.randint(1, 3), **window) if rank else cl.dense(filters)
    graph = seeded(build([cl.relu(), layer, cl.tanh()], (channels, *sides)), seed)
    x = random_inputs(graph, 4)
    x += np.reshape([0, 9, -9, -1], (-1, *[1] * (rank + 1)))  # half, no, only and mostly zeros
    with always_skipping(seed), bounds_checked():
        run = variant(graph, samples_in_lanes=False, target=target)
        assert SparseConv in ops_of(graph, target=target)
        assert_close(run(x), reference.evaluate(graph, x)[0])
        np.testing.assert_array_equal(run(x[:1]), run(x)[:1])  # threads share out its parts


def pointwise(activation):
    return seeded(build([activation, cl.conv(192, 1)], (256, 14, 14)), 0)


def test_only_a_rectified_input_has_its_zeros_skipped():
    for target in (AVX2, AVX512, HALF_BY_HALF):
        assert SparseConv in ops_of(pointwise(cl.relu()), target=target)
        assert SparseConv not in ops_of(pointwise(cl.tanh()), target=target)
    assert SparseConv not in ops_of(pointwise(cl.relu()), target=NEON)


def test_a_max_pool_leaves_too_few_zeros_to_skip():
    def ops(*pool):
        layers = [cl.conv(256, 1), cl.relu(), *pool, cl.conv(192, 1)]
        return ops_of(seeded(build(layers, (8, 14, 14)), 0), target=HALF_BY_HALF)

    assert SparseConv in ops()
    assert SparseConv not in ops(cl.max_pool(2))


def test_zeros_are_followed_through_a_long_chain_of_products():
    x = Input(TensorType((256, 14, 14)))()
    for activation, skips in ((Relu(), True), (Tanh(), False)):
        y = activation(x)
        for _ in range(1500):
            y = Mul()(y, y)
        layer = Conv(Window.of((1, 1)))(y, constant(np.ones((192, 256, 1, 1))))
        assert bool(skipping_zeros(layer, Machine(AVX512, 1))) == skips


def test_a_nan_is_not_skipped_and_stays_at_its_position():
    graph = pointwise(cl.relu())
    x = random_inputs(graph, 1)
    x[0, 200, 3, 4] = np.nan
    with always_skipping():
        found = variant(graph, samples_in_lanes=False)(x)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(reference.evaluate(graph, x)[0]))
    assert np.isnan(found).sum() == 192


def test_an_infinite_weight_still_makes_a_nan_of_a_zero():
    graph = pointwise(cl.relu())
    weight = next(node for node in graph.constants if node.type.rank == 4)
    weight.value.setflags(write=True)
    weight.value[5, 7] = np.inf
    with always_skipping():
        found = variant(graph, samples_in_lanes=False)(-np.ones((1, 256, 14, 14), np.float32))
    assert np.isnan(found[0, 5]).all()
    assert np.isnan(found).sum() == 14 * 14
