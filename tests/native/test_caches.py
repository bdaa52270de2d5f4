"""Compiled kernels and models on disk: used when they are sound, and never when they are not."""

import os
import pickle
import runpy
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

import convloom as cl
from convloom.api import model_files
from convloom.graph import reference
from convloom.native import compiled, identity, jit
from convloom.native.compiled import Compiled
from convloom.native.disk_cache import DiskCache
from convloom.support.files import cache_folder
from tests.native.common import assert_close
from tests.nets import random_inputs, random_net


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` is a list that grows with each call of that function."""

    def count(owner, name):
        made, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: made.append(1) or function(*given))
        return made

    return count


@pytest.fixture
def saved():
    net = random_net(1)
    cl.Model(net).save("net.onnx")
    x = random_inputs(net, 40)
    return net, x, reference.evaluate(net, x)[0]


def damaged(good):
    middle = len(good) // 2
    return b"", good[:-9], good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]


def test_cached_kernels_are_used_and_heal_themselves(calls):
    net = random_net(1)
    x = random_inputs(net, 1)
    expected, compiles = Compiled(net)(x), calls(jit, "optimised")
    path = max(cache_folder("kernels").iterdir(), key=lambda path: path.stat().st_size)
    good = path.read_bytes()
    for content in (good, *damaged(good)):
        path.write_bytes(content)
        compiles.clear()
        np.testing.assert_array_equal(Compiled(net)(x), expected)
        assert (path.read_bytes(), len(compiles)) == (good, content != good)


def test_a_file_that_was_compiled_before_is_neither_read_nor_compiled(saved, calls):
    _, x, expected = saved
    first = cl.compile("net.onnx")
    results = first(x[:1]), first(x)
    work = calls(compiled, "Program"), calls(model_files, "load")
    shutil.copy("net.onnx", "renamed.onnx")
    run = cl.compile("renamed.onnx")
    for result in results:
        np.testing.assert_array_equal(run(x[: len(result)]), result)
    assert work == ([], [])
    assert_close(results[1], expected)
    assert run.model.name == "renamed"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(run))(x), results[1])


def test_a_model_in_memory_is_found_by_its_graph_and_weights(saved, calls):
    net, x, expected = saved
    cl.compile(net)(x)
    programs = calls(compiled, "Program")
    assert_close(cl.compile(random_net(1))(x), expected)
    assert not programs
    weight = net.parameters[-1]
    changed = net.with_values({weight: weight.value + 1})
    assert_close(cl.compile(changed)(x), reference.evaluate(changed, x)[0])


def test_every_damaged_entry_is_made_again(saved):
    _, x, expected = saved
    cl.compile("net.onnx")(x)
    for path in list(cache_folder("models").iterdir()):
        for content in damaged(path.read_bytes()):
            path.write_bytes(content)
            assert_close(cl.compile("net.onnx")(x), expected)


def test_another_installation_or_processor_does_not_share_an_entry(saved, calls, monkeypatch):
    cl.compile("net.onnx")(saved[1][:1])
    programs, own = calls(compiled, "Program"), identity.host()
    monkeypatch.setattr(identity, "host", lambda: replace(own, cpu="another"))
    identity.compiler_key.cache_clear()
    cl.compile("net.onnx")(saved[1][:1])
    identity.compiler_key.cache_clear()
    assert len(programs) == 1


def test_a_process_that_outlives_an_upgrade_keeps_the_key_of_the_code_that_it_runs(tmp_path):
    (tmp_path / "native").mkdir()
    module = shutil.copy(identity.__file__, tmp_path / "native")
    (tmp_path / "kernel.py").write_text("old")
    finished, running = (runpy.run_path(module)["compiler_key"] for _ in range(2))
    before = finished()
    (tmp_path / "kernel.py").write_text("newer")
    assert running() == before != runpy.run_path(module)["compiler_key"]()


def test_a_compiled_model_outlives_its_file_which_then_gives_its_new_answers(saved):
    net, x, expected = saved
    cl.compile("net.onnx")
    run, orphan = cl.compile("net.onnx"), cl.compile("net.onnx")
    changed = net.with_values({net.parameters[-1]: net.parameters[-1].value + 1})
    cl.Model(changed).save("net.onnx")
    assert_close(run(x), expected)
    assert_close(cl.compile("net.onnx")(x), reference.evaluate(changed, x)[0])
    shutil.rmtree(cache_folder("models"))
    with pytest.raises(cl.ConvloomError, match="has changed since it was compiled"):
        orphan(x)


def test_weights_in_another_file_are_read_each_time(saved):
    _, x, expected = saved
    settings = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load("net.onnx"), "net.onnx", **settings)
    assert_close(cl.compile("net.onnx")(x), expected)
    weights = np.fromfile("weights", np.float32)
    np.where(abs(weights) > 1e-20, weights / 2, weights).tofile("weights")
    halved = cl.load("net.onnx").graph
    assert_close(cl.compile("net.onnx")(x), reference.evaluate(halved, x)[0])


def test_a_cache_that_cannot_be_written_costs_only_time(saved, monkeypatch):
    _, x, expected = saved
    monkeypatch.setenv("CONVLOOM_CACHE", "net.onnx")
    assert_close(cl.compile("net.onnx")(x), expected)


def test_a_cache_drops_what_was_used_longest_ago():
    cache = DiskCache("small", limit=3500)
    for key in "abc":
        cache.write(key, key.encode() * 1000)
        for path in cache_folder("small").iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert cache.read("a").tobytes() == b"a" * 1000
    cache.write("d", b"d" * 1000)
    assert [key for key in "abcd" if cache.read(key) is not None] == ["a", "c", "d"]


def test_a_cache_removes_nothing_that_it_did_not_write():
    mine = cache_folder("models") / "trained.onnx"
    mine.parent.mkdir(parents=True)
    mine.write_bytes(bytes(5000))
    cache = DiskCache("models", limit=3500)
    cache.write("a", b"a" * 1000)
    assert mine.exists()
    assert cache.read("a") is not None
