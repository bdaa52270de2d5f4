"""A training step with channels in the lanes, as large nets take it, in float32 and bfloat16."""

import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch

import convloom as cl
from convloom.errors import ConvloomWarning
from convloom.frontends.layers import build
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.loss import SoftmaxCrossEntropy
from convloom.graph.passes.initialise import seeded
from convloom.kernels.target import AVX2, AVX512, BFLOAT16_PAIRS, NEON
from convloom.native.choices import overruled
from convloom.native.compiler.costs import Machine, training_machine
from convloom.native.compiler.program import Program, Space
from convloom.native.kernels.scope import Count
from convloom.native.memory import aligned
from convloom.native.tiles import ToTiles
from convloom.training import native
from convloom.training.engine import Batches, Workload
from convloom.training.native import NativeEngine
from convloom.training.recipe import Recipe
from convloom.training.step_graph import StepGraphs
from convloom.training.torch.engine import TorchEngine
from convloom.training.torch.running import Placement
from tests.native.bounds import bounds_checked
from tests.nets import random_inputs, random_net

BATCH = 5
WITH_PAIRS = [replace(target, bfloat16_dot=BFLOAT16_PAIRS) for target in (AVX512, AVX2)]


def in_channels(seed=None, **fixed):
    """Every other choice is the usual one or, with a seed, made at random."""
    draw = random.Random(seed)

    def rule(topic, best, options):
        if topic == "lanes":
            return next(machine for machine in options if machine.samples == 1)
        if topic == "items in a tile" and len(options) == 1:
            return best
        return fixed.get(topic, best if seed is None else draw.choice(options))

    return overruled(rule)


def workload_of(graph, threads=2, frozen=()):
    recipe = Recipe(BATCH, optimizer="sgd", lr=1)
    return Workload(graph, recipe, BATCH, frozen=frozenset(frozen), threads=threads)


def changes(engine_type, workload, *settings):
    """What a step, of one sample short of a batch, does to the state. Also the logits before it."""
    before, x = workload.initial_state(), random_inputs(workload.graph, BATCH + 2)
    engine, rows = engine_type(workload, before, *settings), np.arange(BATCH - 1)
    labels = (rows % workload.graph.outputs[0].type.size).astype(np.int32)
    logits, totals = engine.logits(x), np.full(1, len(rows), np.int32)
    engine.train(Batches(x, rows, labels, labels, None, 0, np.ones(1, np.float32), totals))
    after = engine.state()
    return np.concatenate([(after[name] - before[name]).ravel() for name in before]), logits


def pytorchs(workload):
    return changes(TorchEngine, workload, Placement(torch.device("cpu"), 1))


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def smooth_net(seed):
    """With no kinks, a rounded forward pass moves the gradient no further than itself."""
    draw = random.Random(seed)
    rank, layers = draw.choice((1, 2, 2)), []
    for _ in range(3):
        kernel, stride = draw.choice(((1, 1), (1, 2), (3, 1), (3, 1), (3, 2), (4, 2)))
        groups = draw.choice((1, 1, 2)) if layers else 1
        filters = draw.choice((4, 6, 20, 32))
        layers += [
            cl.conv(filters, kernel, stride=stride, padding="same", groups=groups),
            cl.tanh(),
        ]
    shape = draw.choice((3, 4)), *(draw.randint(5, 11) for _ in range(rank))
    return seeded(build([*layers, cl.flatten(), cl.dense(4)], shape), seed)


@pytest.mark.parametrize("seed", range(6))
def test_random_nets_take_the_step_that_pytorch_takes(seed):
    graph = random_net(seed, max_side=10)
    target = replace((AVX512, AVX2, NEON)[seed % 3], cache_bytes=1024 << seed % 2 * 10)
    workload = workload_of(graph)
    with in_channels(seed), bounds_checked():
        found = changes(NativeEngine, workload, target)
    for ours, theirs in zip(found, pytorchs(workload), strict=True):
        assert error(ours, theirs) < 1e-4


@pytest.mark.parametrize(
    ("kernel", "padding", "shape"),
    [(3, 1, "2x9x7"), ((2, 5), (0, 1), "2x6x9"), (4, "same", "2x13")],
)
def test_both_gradients_share_the_tiles_of_their_seed(kernel, padding, shape):
    second = cl.conv(5, kernel, padding=padding)
    graph = seeded(cl.load([cl.conv(3, 1), cl.tanh(), second, cl.flatten()], shape).graph, 0)
    workload = workload_of(graph)

    def last_method(topic, best, options):
        if topic in ("lanes", "winograd", "input gradient"):
            return options[-1]
        return {"bundles": 2, "sum each item": True}.get(topic, best)

    with overruled(last_method), bounds_checked():
        found, _ = changes(NativeEngine, workload)
        program = Program(StepGraphs(workload).gradients(), Machine(AVX2, 1, BATCH, True))
    tiled = [n for n in program.graph.nodes if isinstance(n.op, ToTiles) and n.type.batched]
    assert len(tiled) == 3  # x for the forward pass, the seed, and x for the weight gradient
    assert error(found, pytorchs(workload)[0]) < 1e-4


@pytest.mark.parametrize("together", [3, 6])
def test_the_items_of_a_batch_share_a_dense_layers_tile(together):
    graph = seeded(cl.load("conv(5, 2), flatten(), dense(20), relu(), dense(3)", "2x4x4").graph, 0)
    workload = workload_of(graph)
    with in_channels(**{"stationary weights": True, "items in a tile": together}), bounds_checked():
        found = changes(NativeEngine, workload)
    for ours, theirs in zip(found, pytorchs(workload), strict=True):
        assert error(ours, theirs) < 1e-4


@pytest.mark.parametrize("shape", ["3x9x11", "3x21"])
def test_batch_norms_sums_take_no_pass_of_their_own(shape):
    block = "conv(20, 3, padding=1, bias=False), batch_norm(), relu(), "
    workload = workload_of(seeded(cl.load(block * 2 + "conv(2, 3), flatten()", shape).graph, 0))
    with in_channels(band=1), bounds_checked():
        found, _ = changes(NativeEngine, workload)
    assert error(found, pytorchs(workload)[0]) < 1e-4
    program = Program(StepGraphs(workload).gradients(), Machine(AVX2, 1, BATCH, True))
    sums = [len(step.group.sums) for step in program.steps if step.group.sums]
    assert sums == [1, 1, 2, 2]  # each layer's mean, and for each its scale's and shift's gradient


def test_kernels_fetch_what_their_level_keeps_before_it_is_needed():
    net = "conv(16, 3, padding=1), batch_norm(), relu(), " * 2 + "flatten()"
    workload = workload_of(seeded(cl.load(net, "16x16x16").graph, 0))
    program = Program(StepGraphs(workload).gradients(), Machine(AVX512, 1, 256, True))
    memory = program.constants(aligned(program.sizes[Space.CONSTANT]))
    pitch, touched, fetched = program.pitch(Space.KEPT), defaultdict(set), defaultdict(set)
    for stage in program.stages:
        for step in (step for step in stage.steps if step.per_item):
            for x in step.operands:
                place = program.places.get(x)
                if place and place.space is Space.KEPT and x.type.size > 1000:
                    touched[step.level].add((place.offset, program.layouts[x].bytes))
            if Count.KEPT in step.operands:
                table = memory[program.places[step.operands[-1]].offset :][: 16 * stage.bands]
                rows = table.view(np.int64).reshape(-1, 2).tolist()
                fetched[step.level] |= {start % pitch for start, pace in rows if pace}
    assert len(touched) >= 5
    for level, runs in touched.items():
        if any(
            isinstance(s.group.anchor and s.group.anchor.op, Conv)
            for s in program.steps
            if s.level == level
        ):
            assert {start for start, _ in runs} <= fetched[level]
        assert all(any(0 <= at - start < size for start, size in runs) for at in fetched[level])


def test_batch_norm_keeps_bfloat16_and_sums_in_float32():
    net = "conv(16, 3, bias=False), batch_norm(), tanh(), " * 2 + "flatten(), dense(4)"
    workload = workload_of(seeded(cl.load(net, "4x9x9").graph, 0))
    only_keeping = {"keep as bfloat16": True, "bfloat16": False}
    with in_channels(**only_keeping), bounds_checked():
        found, _ = changes(NativeEngine, workload, WITH_PAIRS[0], "bfloat16")
    assert 1e-4 < error(found, pytorchs(workload)[0]) < 0.01


@pytest.mark.parametrize("seed", range(6))
def test_bfloat16_stays_near_float32(seed):
    graph = smooth_net(seed)
    workload = workload_of(graph, frozen=graph.parameters[2:4] if seed % 3 == 0 else ())
    with in_channels(seed, bfloat16=True), bounds_checked():
        found = changes(NativeEngine, workload, WITH_PAIRS[seed % 2], "bfloat16")
    step, logits = map(error, found, pytorchs(workload))
    assert logits < 1e-4 < step < 0.02


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_new_engine_goes_on_with_the_same_bytes(precision):
    workload, rows = workload_of(smooth_net(5)), np.arange(BATCH)
    x, labels = random_inputs(workload.graph, BATCH), (rows % 4).astype(np.int32)
    rates, totals = np.full(1, 0.1, np.float32), np.full(1, BATCH, np.int32)
    block = Batches(x, rows, labels, labels, None, 0, rates, totals)
    with in_channels(bfloat16=True):
        unbroken = NativeEngine(workload, workload.initial_state(), WITH_PAIRS[0], precision)
        unbroken.train(block)
        resumed = NativeEngine(workload, unbroken.state(), WITH_PAIRS[0], precision)
        assert unbroken.train(block) == resumed.train(block)
    np.testing.assert_equal(unbroken.state(), resumed.state())


@pytest.mark.parametrize("bundles", [0, 3])
def test_the_bytes_do_not_depend_on_the_threads(bundles):
    graph = seeded(
        cl.load("conv(32, 3), batch_norm(), relu(), conv(40, 3), flatten()", "3x26x26").graph, 0
    )
    with in_channels(bundles=bundles):
        one, two = (changes(NativeEngine, workload_of(graph, threads))[0] for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_a_processor_without_bfloat16_trains_in_float32_and_says_so():
    workload = workload_of(smooth_net(1))
    with pytest.warns(ConvloomWarning, match="runs in float32"):
        found, _ = changes(NativeEngine, workload, AVX2, "bfloat16")
    assert error(found, pytorchs(workload)[0]) < 1e-4


def test_a_second_run_compiles_nothing(monkeypatch):
    first = changes(NativeEngine, workload_of(smooth_net(2)))
    monkeypatch.setattr(native, "Program", None)
    again = changes(NativeEngine, workload_of(smooth_net(2)))
    np.testing.assert_array_equal(first[0], again[0])


def test_a_changed_setting_never_runs_the_step_of_another():
    def varied(norm="", rate=0.5, seed=0, frozen=(), loss=None, **recipe):
        net = f"conv(4, 3), batch_norm({norm}), dropout({rate}), flatten(), dense(3)"
        graph = seeded(cl.load(net, "2x4x4").graph, seed)
        workload = workload_of(graph, frozen=[c for c in graph.constants if c.op.role in frozen])
        return replace(workload, recipe=replace(workload.recipe, **recipe), given_loss=loss)

    for settings in (
        {},
        {"weight_decay": 0.1},
        {"weight_decay": 0.2},
        {"label_smoothing": 0.1},
        {"loss": SoftmaxCrossEntropy(weights=(1.0, 2.0, 3.0))},
        {"loss": SoftmaxCrossEntropy(weights=(1.0, 2.0, 4.0))},
        {"rate": 0.25},
        {"norm": "momentum=0.5"},
        {"frozen": ("mean", "variance")},
        {"frozen": ("weight",)},
        {"frozen": ("weight",), "seed": 1},
    ):
        workload = varied(**settings)
        for ours, theirs in zip(changes(NativeEngine, workload), pytorchs(workload), strict=True):
            assert error(ours, theirs) < 1e-4, settings


def test_transformed_weights_share_their_memory():
    layers = [cl.conv(128, 3, padding="same"), cl.relu()] * 5 + [cl.flatten()]
    workload = workload_of(seeded(build(layers, (128, 8, 8)), 0))
    with in_channels():
        machine = training_machine(workload.forward, 32, AVX512)
    program = Program(StepGraphs(workload).gradients(), machine)
    shared = [node for node, place in program.places.items() if place.space is Space.SHARED]
    assert program.sizes[Space.SHARED] < sum(program.layouts[node].bytes for node in shared) / 2
