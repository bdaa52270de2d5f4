"""Threads, forks and the kernel cache."""

import copy
import multiprocessing
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

import convloom as cl
from convloom.api import running
from convloom.graph.passes.initialise import seeded
from convloom.native import compiled, jit, runtime
from convloom.native.choices import overruled
from convloom.native.compiled import Compiled
from convloom.native.executable import Executable
from convloom.training import native
from convloom.training.engine import Batches, Workload
from convloom.training.recipe import Recipe
from tests.nets import random_inputs, random_net


@pytest.fixture(scope="module")
def graph():
    return seeded(cl.load("dscnn").graph, seed=0)


@pytest.fixture
def any_thread_count(monkeypatch):
    """More threads than cores are stopped at any instruction, which is the hard case."""
    for module in (compiled, native):
        monkeypatch.setattr(module, "thread_count", lambda asked: asked)


@pytest.mark.usefixtures("any_thread_count")
def test_inference_gives_the_same_bytes_on_any_number_of_threads(graph):
    x = random_inputs(graph, 10)
    expected = Compiled(graph, 1)(x)
    for threads in (2, 5, 3):
        run = Compiled(graph, threads)
        for count in [10, 1, 4] * 10:
            np.testing.assert_array_equal(run(x[:count]), expected[:count])


@pytest.mark.usefixtures("any_thread_count")
def test_training_gives_the_same_bytes_on_any_number_of_threads():
    layers = [cl.conv(9, 3), cl.batch_norm(), cl.relu(), cl.max_pool(2), cl.dropout(), cl.dense(3)]
    net = seeded(cl.load(layers, (2, 17, 15)).graph, seed=0)
    x, rows = random_inputs(net, 250), np.arange(250, dtype=np.int32)
    rates, totals = np.full(3, 0.01, np.float32), np.array([100, 100, 50], np.int32)
    states = []
    for threads in (1, 2, 5):
        workload = Workload(net, Recipe(batch_size=100), 100, threads=threads)
        engine = native.NativeEngine(workload, workload.initial_state())
        engine.train(Batches(x, rows, rows % 3, rows, None, 0, rates, totals))
        states.append({name: value.tobytes() for name, value in engine.state().items()})
    assert states[0] == states[1] == states[2]
    assert states[0]["0.weight"] != workload.initial_state()["0.weight"].tobytes()


def test_one_model_is_safe_to_call_from_several_threads(graph):
    x, run = random_inputs(graph, 12), Compiled(graph)
    expected = Compiled(graph, 1)(x)
    pieces = [slice(start % 9, start % 9 + 1 + start % 3) for start in range(300)]
    with ThreadPoolExecutor(6) as pool:
        for piece, found in zip(pieces, pool.map(lambda piece: run(x[piece]), pieces), strict=True):
            np.testing.assert_array_equal(found, expected[piece])


def test_a_forked_child_starts_threads_of_its_own(graph):
    x, run = random_inputs(graph, 6), Compiled(graph)
    expected = run(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(run(x), expected)
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_fork_while_another_thread_frees_code_leaves_the_child_able_to_load_code():
    code, inside = jit.object_code([runtime.caller()]), threading.Event()
    libraries = [jit.Library(*code)]

    def slowly():
        if not inside.is_set() and threading.current_thread() is not threading.main_thread():
            inside.set()
            time.sleep(0.2)

    llvm.ffi.register_lock_callback(slowly, slowly)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(libraries.clear)
        assert inside.wait(60)
        child = multiprocessing.get_context("fork").Process(target=jit.Library, args=code)
        child.start()
    llvm.ffi.unregister_lock_callback(slowly, slowly)
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def test_a_fork_during_a_compilation_leaves_the_child_able_to_compile(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path))
    net, inside, optimised = random_net(2), threading.Event(), jit.optimised
    x, run = random_inputs(net, 20), Compiled(net)

    def slowly(*given):
        inside.set()
        time.sleep(0.2)
        return optimised(*given)

    monkeypatch.setattr(jit, "optimised", slowly)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, x)
        inside.wait()
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_array_equal(run(x[:1]), Compiled(net)(x[:1]))
        )
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("layers", ["conv(3, 3), dense(4)", "repeat(700, tanh()), dense(4)"])
@pytest.mark.parametrize("is_free", [False, True], ids=["sized", "free"])
@pytest.mark.filterwarnings("ignore:.*untrained")
def test_a_compiled_model_pickles_and_copies(layers, is_free):
    proto = cl.load(layers, (2, 5, 5)).with_weights().to_onnx()
    if is_free:
        proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    run, x = cl.compile(proto), np.ones((2, 2, 5, 5), np.float32)
    expected = run(x)
    for twin in pickle.loads(pickle.dumps(run)), copy.deepcopy(run), copy.copy(run):
        np.testing.assert_array_equal(twin(x), expected)


@pytest.mark.filterwarnings("ignore:.*untrained")
def test_a_model_of_free_size_keeps_the_recent_shapes_that_fit(monkeypatch):
    run = cl.compile("conv(64, 1), conv(2000, 1)")

    def shapes_kept_after(*widths):
        for width in widths:
            run(np.ones((1, 1, width), np.float32))
        return [shape[-1] for (shape,) in run._recent]

    assert shapes_kept_after(1, 2, 3, 1) == [2, 3, 1]
    monkeypatch.setattr(running, "_BYTES_KEPT", 1.5 * run._recent[((1, 1),)].compiled.bytes_held)
    assert shapes_kept_after(4) == [1, 4]


def test_idle_workers_go_to_sleep(graph):
    Compiled(graph)(random_inputs(graph, 6))

    def is_busy():
        before = time.process_time()
        time.sleep(0.1)
        return time.process_time() - before > 0.005

    assert not all(is_busy() for _ in range(100))


def test_bench_accounts_for_every_multiplication():
    speed = cl.bench("lenet", batch_size=3, seconds=0.01)
    figures = speed.to_json()
    macs = {layer["name"]: layer["macs"] for layer in figures["layers"] if layer["macs"]}
    assert macs["conv1"] == 3 * 86_400
    assert sum(macs.values()) == figures["total"]["macs"] == 3 * 281_600
    assert "samples a second" in repr(speed)


@pytest.mark.parametrize(
    "layer",
    [
        cl.conv(8, 7, stride=2, name="wide"),
        cl.residual(cl.conv(8, 3, padding=1, name="wide"), skip=cl.conv(8, 1)),
    ],
    ids=["in phases", "merged with a branch"],
)
def test_bench_keeps_a_rewritten_layer_in_its_own_row(layer):
    with overruled(lambda topic, best, options: topic == "phases" or best):
        speed = cl.bench([layer], input_shape=(3, 16, 16), seconds=0.01)
    rows = {layer.name: layer.macs for layer in speed.layers}
    assert rows["wide"] > 0
    assert "Copy" not in rows


def test_bench_gives_each_layer_the_ticks_of_its_own_kernels(monkeypatch):
    def ticks(executable, samples):
        return [{"conv1": 3000, "conv2": 6000}.get(name, 0) for name in executable.binary.names]

    monkeypatch.setattr(Executable, "ticks", ticks)
    with overruled(lambda topic, best, options: None if topic == "winograd" else best):
        speed = cl.bench("lenet", seconds=0.01)
    shares = {layer.name: layer.milliseconds / speed.total.milliseconds for layer in speed.layers}
    assert (shares["conv1"], shares["conv2"]) == pytest.approx((1 / 3, 2 / 3), abs=0.01)


def test_every_kernel_is_clocked_when_asked_and_only_then(graph):
    x, run = random_inputs(graph, 1), Compiled(graph)
    run(x)
    assert not any(run.variant(1).ticks(1))
    run.outputs(x, clocked=True)
    assert min(run.variant(1).ticks(1)) > 0
