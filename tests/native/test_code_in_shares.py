"""Other processes generate shares of the code. Whatever becomes of them, the result is the same."""

import shlex
import signal
import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest

import convloom as cl
from convloom.graph.passes.initialise import seeded
from convloom.native import jit
from convloom.native.binary import Binary
from convloom.native.compiled import Compiled
from convloom.native.executable import Executable
from convloom.native.memory import address, aligned

REAL = f'{shlex.quote(sys.executable)} "$@"'


@pytest.fixture(scope="module")
def program():
    graph = seeded(cl.load("conv(4, 3), relu(), conv(2, 1), softmax()", "2x5x5").graph, 0)
    return Compiled(graph).program(1)


@pytest.fixture(autouse=True)
def small_shares(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_LEAST_SHARE", 1)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def executable(tmp_path, monkeypatch):
    def install(script, name="python3"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(tmp_path / name))

    return install


def shares_made_here(program):
    """It also checks that they give the bytes of the code made whole, once stored and read."""
    whole, x = Binary.of(program), np.ones((1, 2, 5, 5), np.float32)
    with mock.patch.object(jit, "optimised", wraps=jit.optimised) as made_here:
        stored = b"".join(map(bytes, Binary.of(program, cores=3).to_parts()))
    content = aligned(len(stored))[: len(stored)]
    content[:] = np.frombuffer(stored, np.uint8)
    results = np.zeros((2, 18), np.float32)
    for binary, y in zip((whole, Binary.from_bytes(content)), results, strict=True):
        Executable(binary, threads=1).run(1, [address(x), address(y)])
    assert results[0].any()
    np.testing.assert_array_equal(*results)
    return made_here.call_count


def test_helpers_import_nothing_from_the_working_folder(program, tmp_path):
    for name in ("random", "functools", "llvmlite"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(1)")
    assert shares_made_here(program) == 1


def test_cached_shares_start_no_helper(program):
    shares_made_here(program)

    with mock.patch.object(subprocess, "Popen") as started:
        assert shares_made_here(program) == 0
    assert not started.called


@pytest.mark.parametrize("script", ["exit 1", "kill -9 $$", f"{REAL} | head -c 200"])
def test_a_failed_helpers_share_is_made_here(script, program, executable):
    executable(script)
    assert shares_made_here(program) == 3


@pytest.mark.parametrize(("module", "name"), [(sys, "executable"), (tempfile, "tempdir")])
def test_so_is_that_of_a_helper_that_cannot_start(module, name, program, monkeypatch):
    monkeypatch.setattr(module, name, "missing/python")
    assert shares_made_here(program) == 3


def test_a_program_that_embeds_python_is_not_run_again(program, executable, tmp_path):
    executable("touch started", name="editor")
    assert len(Binary.of(program, cores=3).code) == 1
    assert not (tmp_path / "started").exists()


def test_a_helper_that_reads_nothing_raises_no_sigpipe(executable):
    executable("exit 1")
    caught = mock.Mock()
    before = signal.signal(signal.SIGPIPE, caught)
    try:
        graph = cl.load("conv(32, 3), relu(), conv(32, 3), relu(), conv(32, 3)", "32x16x16").graph
        Binary.of(Compiled(seeded(graph, 0)).program(1), cores=2)
    finally:
        signal.signal(signal.SIGPIPE, before)
    assert not caught.called


def test_an_interrupt_ends_the_helpers_and_makes_no_more_code(program, executable, monkeypatch):
    executable("exec sleep 5")
    helpers, start = [], subprocess.Popen

    def noted(*args, **kwargs):
        helpers.append(start(*args, **kwargs))
        return helpers[-1]

    monkeypatch.setattr(subprocess, "Popen", noted)
    monkeypatch.setattr(jit, "optimised", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        Binary.of(program, cores=3)
    assert jit.optimised.call_count == 1
    assert [helper.wait() for helper in helpers] == [-signal.SIGKILL] * 2
