"""Starting weights for training, and seeded stand-ins for trained ones."""

import numpy as np
import pytest

import convloom as cl
from convloom.graph.reference import trace
from convloom.passes.initialise import initialised, seeded
from convloom.presets import build_preset
from tests.nets import random_inputs, random_net


def sizes(graph):
    """The root mean square after each layer with weights, on noise."""
    values = trace(graph, random_inputs(graph, 8, seed=1))
    return [np.sqrt(np.mean(value**2)) for node, value in values if node.op.macs(node)]


def test_a_deep_rectified_net_starts_with_a_steady_scale():
    graph = initialised(cl.load("repeat(12, dense(256), batch_norm(), relu())", (256,)).graph)
    assert min(sizes(graph)) > 0.7
    assert max(sizes(graph)) < 2.8


def test_weights_with_no_rectifier_after_them_keep_the_variance():
    graph = initialised(cl.load("repeat(8, dense(256))", (256,)).graph)
    assert sizes(graph) == pytest.approx([1] * 8, rel=0.15)


@pytest.mark.parametrize("name", ["lenet5", "resnet8", "dscnn", "mobilenetv2"])
def test_seeded_presets_stay_near_unit_scale(name):
    found = sizes(seeded(build_preset(name, (3, 40, 40))))
    assert min(found) > 0.5
    assert max(found) < 2


@pytest.mark.parametrize("seed", range(10))
def test_seeded_random_nets_stay_near_unit_scale(seed):
    assert all(0.4 < size < 2.5 for size in sizes(random_net(seed)))


@pytest.mark.parametrize("fill", [initialised, seeded])
def test_the_seed_decides_and_values_set_by_hand_stay(fill):
    graph = cl.load("conv(1, 1, weights=7), dense(3)", (1, 4)).graph
    first, again, other = ([p.value.tolist() for p in fill(graph, s).parameters] for s in (0, 0, 1))
    assert first == again != other
    assert first[:2] == [[[[7]]], [0]]


@pytest.mark.parametrize("fill", [initialised, seeded])
def test_a_net_too_big_for_memory_is_refused(fill):
    graph = cl.load("dense(1000000)", "1x1000x1000").graph
    with pytest.raises(cl.ConvloomError, match=r"fc1\.weight alone has 1,000,000,000,000"):
        fill(graph)
