"""Each algorithm, layout and target in turn, on the shapes at the edges of tiles and vectors."""

import itertools
import random

import numpy as np
import pytest

import convloom as cl
from convloom.frontends.layers import build
from convloom.graph import reference
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.pooling import SumPool
from convloom.graph.passes.initialise import seeded
from convloom.native.choices import overruled
from convloom.native.compiled import Compiled
from convloom.native.kernels.layout import Layout
from convloom.native.tiles import ToTiles
from tests.native import fuzzing
from tests.native.bounds import bounds_checked
from tests.native.common import (
    TARGETS,
    assert_both_variants_match_reference,
    assert_close,
    ops_of,
    variant,
)
from tests.nets import random_inputs


def with_winograd_points(points, seed):
    """That many points a side, or the direct method for 0. All else is chosen at random."""
    draw = random.Random(seed)

    def rule(topic, best, options):
        if topic != "winograd":
            return draw.choice(options)
        wanted = (m for m in options if m and m.rows.points == m.columns.points == points)
        return next(wanted, None)

    return overruled(rule)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("in_lanes", [False, True], ids=["channels in lanes", "samples in lanes"])
@pytest.mark.parametrize("points", [0, 4, 6, 8])
def test_a_3x3_convolution_at_the_edges_of_its_tiles(points, in_lanes, target):
    draw, tile = random.Random(f"{points} {in_lanes} {target}"), max(points - 2, 2)
    lanes = TARGETS[target].lanes
    edges = [1, 2, tile - 1, tile + 1]
    for seed, sides in enumerate(
        [(1, draw.choice(edges)), (draw.choice(edges[1:]), 1), (tile + 1, max(tile - 1, 3))]
    ):
        pool = [cl.max_pool(2)] * (min(sides) > 1)
        layers = [cl.conv(lanes + draw.randint(-1, 1), 3), cl.tanh(), *pool]
        graph = seeded(build(layers, (draw.randint(1, 3), sides[0] + 2, sides[1] + 2)), seed)
        x = random_inputs(graph, lanes + 1)
        with with_winograd_points(points, seed), bounds_checked():
            run = variant(graph, samples_in_lanes=in_lanes, target=TARGETS[target])
            assert_close(run(x), reference.evaluate(graph, x)[0], 5e-5)
            ops = ops_of(graph, samples_in_lanes=in_lanes, target=TARGETS[target])
        assert (ToTiles in ops) == bool(points)


@pytest.mark.parametrize("seed", range(120))
def test_random_float_graphs_agree_with_onnx_runtime(seed):
    fuzzing.check(seed, int8=False, bounds=seed % 2)


@pytest.mark.parametrize("seed", range(80))
def test_random_int8_graphs_have_the_bytes_of_onnx_runtime(seed):
    fuzzing.check(seed, int8=True, bounds=seed % 2)


def test_the_bounds_check_sees_an_access_one_element_too_far(monkeypatch):
    graph = seeded(build([cl.conv(16, 1), cl.conv(16, 1)], (16, 4, 4)), 0)
    index, calls = Layout.index, itertools.count()
    monkeypatch.setattr(Layout, "index", lambda *given: index(*given) - (next(calls) == 0))
    with pytest.raises(AssertionError, match="strays outside"), bounds_checked():
        variant(graph, samples_in_lanes=False)(np.zeros((2, 16, 4, 4))[1:])


def test_a_single_element_whose_halo_outgrows_the_cache():
    layers = [cl.conv(1, 1), cl.conv(1, 3, padding=200, dilation=200)]
    graph = seeded(build(layers, (2, 1, 1)), 0)
    x = random_inputs(graph, 2)
    with overruled(lambda topic, best, options: options[-1] if topic == "loop order" else best):
        assert_both_variants_match_reference(graph, x, target=TARGETS["avx2"])


def always(*topics):
    """The last option on these topics, which is never the plain one."""
    return overruled(lambda topic, best, options: options[-1] if topic in topics else best)


@pytest.mark.parametrize(
    ("layer", "topics"),
    [
        (cl.conv(36, 3, padding=1, groups=3), ["winograd"]),
        (cl.conv(20, 7, stride=2, padding=3), ["phases", "winograd"]),
        (cl.conv(20, (5, 3), stride=(3, 2)), ["phases", "winograd"]),
    ],
    ids=["grouped", "a stem", "uneven strides"],
)
def test_winograd_takes_groups_and_strides(layer, topics):
    graph = seeded(build([layer, cl.relu()], (6, 21, 16)), 0)
    x = random_inputs(graph, 2)
    with always(*topics), bounds_checked():
        assert ToTiles in ops_of(graph)
        assert_close(
            variant(graph, samples_in_lanes=False)(x), reference.evaluate(graph, x)[0], 5e-5
        )


@pytest.mark.parametrize(
    ("pool", "sides"),
    [(cl.avg_pool(2), (4, 3)), (cl.avg_pool(3, stride=2, padding=1), (9, 7))],
    ids=["whole windows", "padding would thin the bias"],
)
def test_a_1x1_convolution_runs_after_an_average(pool, sides):
    graph = seeded(build([cl.conv(5, 1), pool], (4, 9, 7)), 0)
    assert_both_variants_match_reference(graph, random_inputs(graph, 3))
    nodes = Compiled(graph).program(1).graph.nodes
    assert [node.shape[1:] for node in nodes if isinstance(node.op, Conv)] == [sides]


@pytest.mark.parametrize("shape", [(256, 20, 20), (256, 400)])
def test_an_average_of_overlapping_windows_stays_on_the_fewer_channels(shape):
    graph = build([cl.conv(4, 1), cl.avg_pool(7, stride=1)], shape)
    nodes = Compiled(seeded(graph, 0)).program(1).graph.nodes
    assert [node.shape[0] for node in nodes if isinstance(node.op, SumPool)] == [4]


def test_threads_share_the_copy_of_a_stem_s_phases():
    graph = seeded(build([cl.conv(64, 11, stride=4, padding=2)], (3, 227, 227)), 0)
    with always("phases"):
        first, *_ = Compiled(graph).program(1).stages
    assert first.steps[0].outputs[0].shape[0] == 4 * 4 * 3
    assert first.bands > 2
