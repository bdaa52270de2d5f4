import random

import pytest

import convloom as cl
from convloom.frontends.layers import build
from convloom.graph import Graph, constant, reference
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Add
from convloom.graph.passes.initialise import seeded
from convloom.graph.passes.merge_branches import merge_branches
from tests.native.common import assert_close
from tests.nets import random_inputs


def summed(first, *others):
    return cl.residual(first, skip=summed(*others)) if others else first


def convolutions_left(layers, seed=0):
    graph = seeded(build(layers, (4, 9, 8)), seed)
    draw = random.Random(seed)
    vectors = (node for node in graph.constants if node.type.rank == 1)
    graph = graph.with_values({node: node.value + draw.uniform(0.5, 1) for node in vectors})
    merged, x = merge_branches(graph), random_inputs(graph, 2)
    assert_close(reference.evaluate(merged, x)[0], reference.evaluate(graph, x)[0])
    return sum(isinstance(node.op, Conv) for node in merged.nodes)


def test_a_repvgg_block_is_one_convolution():
    wide, narrow = ([cl.conv(4, k, padding=k // 2, bias=False), cl.batch_norm()] for k in (3, 1))
    assert convolutions_left(summed(wide, cl.batch_norm(), narrow)) == 1


@pytest.mark.parametrize(
    "other",
    [
        [cl.conv(4, 1), cl.relu()],
        [cl.tanh(), cl.conv(4, 1)],
        cl.conv(4, 1, groups=2),
        cl.conv(4, 3, padding=2, dilation=2),
        cl.conv(4, 3, padding=1, pad_mode="replicate"),
    ],
    ids=["an activation", "another input", "other groups", "other taps", "other padding"],
)
def test_branches_that_differ_stay_apart(other):
    assert convolutions_left(summed(cl.conv(4, 3, padding=1), other)) == 2


def test_a_sum_that_starts_from_a_number_is_merged():
    """As when PyTorch exports `out = 0` and then `out += branch(x)`."""
    graph = seeded(build(summed(cl.conv(4, 3, padding=1), cl.conv(4, 1)), (4, 9, 8)), 0)
    wide, narrow = graph.outputs[0].inputs
    graph = Graph(graph.inputs, (Add()(Add()(constant([[[0.5]]]), wide), narrow),))
    merged, x = merge_branches(graph), random_inputs(graph, 2)
    assert_close(reference.evaluate(merged, x)[0], reference.evaluate(graph, x)[0])
    assert sum(isinstance(node.op, Conv) for node in merged.nodes) == 1


def test_a_branch_that_is_read_again_stays():
    block = summed(cl.conv(4, 3, padding=1), cl.conv(4, 1, name="side"))
    assert convolutions_left([block, cl.concat([], cl.recall("side"))]) == 2


@pytest.mark.parametrize("seed", range(40))
def test_random_sums_keep_their_value(seed):
    draw = random.Random(seed)
    stride, groups = draw.randint(1, 2), draw.choice((1, 2, 4))

    def branch():
        kernel, dilation = (draw.randint(1, 4), draw.randint(1, 4)), draw.choice((1, 1, 2))
        settings = {"groups": groups, "bias": draw.random() < 0.5}
        layer = cl.conv(4, kernel, stride, "same", dilation, **settings)
        return [layer, *[cl.batch_norm()] * draw.randint(0, 1)]

    assert convolutions_left(summed(*(branch() for _ in range(4))), seed) <= 4
