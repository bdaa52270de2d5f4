"""Tensors that are held a few rows at a time."""

import random

import numpy as np
import pytest

import convloom as cl
from convloom.frontends.layers import build
from convloom.graph import reference
from convloom.graph.passes.initialise import seeded
from convloom.native import binary, executable
from convloom.native.choices import overruled
from convloom.native.compiled import Compiled
from convloom.native.compiler.program import Space
from convloom.native.kernels.nest import LoopOrder
from convloom.quantization import quantize_graph
from tests.native.bounds import bounds_checked
from tests.native.common import BYTE_TARGETS, TARGETS, assert_close, variant
from tests.nets import random_inputs


def row_by_row(seed):
    draw = random.Random(seed)
    fixed = {"line buffer": True, "sparse rows": True, "phases": False, "share channels": False}

    def rule(topic, best, options):
        if topic == "tile":
            options = [tile for tile in options if tile.rows == 1]
        if topic == "loop order":
            return LoopOrder.ROWS_FILTERS_COLUMNS
        return fixed.get(topic, draw.choice(options))

    return overruled(rule)


def rings(program):
    return [layout.ring for layout in program.layouts.values() if layout.ring]


@pytest.mark.parametrize("seed", range(24))
def test_random_windows_read_a_ring_whichever_thread_takes_each_row(seed, monkeypatch):
    monkeypatch.setattr(binary, "_WORTH_SHARING", 1)
    monkeypatch.setattr(executable, "_WORTH_WAKING", 0)
    draw, int8 = random.Random(seed), seed % 3 == 0
    target = draw.choice([*(BYTE_TARGETS if int8 else TARGETS).values()])
    channels = draw.choice((16, 18, 40))
    window = {"stride": draw.randint(1, 3), "dilation": draw.choice((1, 1, 2))}
    window |= {"padding": draw.randint(0, 3), "groups": draw.choice((1, 2, channels))}
    layers = [
        [cl.conv(channels, 1, stride=draw.randint(1, 2)), cl.relu()],
        [cl.conv(channels, draw.randint(2, 4), **window), *[cl.max_pool(2)] * (seed % 4 == 1)],
        cl.conv(5, 1),
    ]
    graph = seeded(build(layers, (3, draw.randint(60, 70), 26)), seed)
    x = random_inputs(graph, 4)
    graph = quantize_graph(graph, x) if int8 else graph
    (expected,) = reference.evaluate(graph, x)
    with row_by_row(seed), bounds_checked():
        run = variant(graph, samples_in_lanes=False, target=target)
        together = run(x)
        assert_close(together, expected, 0 if int8 else 5e-5)
        for sample in [0, 1, 2, 3] * 10:
            np.testing.assert_array_equal(run(x[[sample]]), together[[sample]])
    with row_by_row(seed):
        assert rings(run.program(1))


def test_an_inverted_residual_is_one_stage_that_never_holds_its_wide_tensor():
    wide = [cl.conv(144, 1), cl.relu(), cl.conv(144, 3, padding=1, groups=144), cl.relu()]
    graph = seeded(build([wide, cl.conv(24, 1)], (24, 56, 56)), 0)
    for target in TARGETS.values():
        program = Compiled(graph, target=target).program(1)
        assert rings(program) == [3]
        assert max(len(stage.steps) for stage in program.stages) >= 3
        assert program.sizes[Space.ITEM] + program.sizes[Space.BAND] < 4 * 144 * 56 * 56 / 2
