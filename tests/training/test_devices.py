"""`auto` keeps a GPU only if it agrees with the CPU. PyTorch's CPU device plays the GPU here."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

from convloom.errors import ConvloomWarning
from convloom.graph.ops.elementwise import Relu
from convloom.training import devices, loop, precision
from convloom.training.torch import elementwise
from convloom.training.torch.running import Placement, TorchRunner
from tests.training.common import RICH_NET, TORCH_DEVICES, assert_same_weights, bars, trained


@pytest.fixture
def gpu(monkeypatch):
    """A function that gives the stand-in another ReLU."""
    monkeypatch.setattr(devices, "_driver_sees_a_gpu", lambda: True)
    monkeypatch.setattr(devices, "_usable", lambda device: True)
    monkeypatch.setattr(devices, "_MACS_WORTH_A_GPU", 0)
    monkeypatch.setattr(precision, "_has_tensor_cores", lambda device: device == "cuda")
    monkeypatch.setattr(Placement, "on", lambda _, *rest: Placement(torch.device("cpu"), *rest))
    return lambda relu: monkeypatch.setitem(elementwise._FUNCTIONS, Relu(), relu)


def wrong_value(x):
    return x.relu() * 1.1


def wrong_gradient(x):
    return x.relu().detach() + (x - x.detach())


def not_a_number(x):
    return x * float("nan")


def failure(x):
    raise RuntimeError("CUDA error: no kernel image is available")


@pytest.mark.filterwarnings("error::convloom.errors.ConvloomWarning")
@pytest.mark.parametrize(
    "settings", [{}, {"optimizer": "sgd", "lr": 1e-6}, {"mixed_precision": True}]
)
def test_a_gpu_that_agrees_is_kept_and_the_trial_leaves_no_trace(gpu, settings):
    net = "conv(4, 3), batch_norm(), relu(), flatten(), dropout(0.2), dense(3)"
    run = trained(net, device="auto", batch_size=32, **settings)
    assert run.device == "cuda"
    assert_same_weights(run.model, trained(net, device="cuda", batch_size=32, **settings).model, 0)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("relu", [wrong_value, wrong_gradient, not_a_number, failure])
def test_training_leaves_a_gpu_that_disagrees(gpu, relu, optimizer):
    gpu(relu)
    with pytest.warns(ConvloomWarning, match="cuda did not give the CPU's result"):
        run = trained(RICH_NET, device="auto", optimizer=optimizer)
    assert run.device == "cpu"
    assert_same_weights(run.model, trained(RICH_NET, optimizer=optimizer).model, 0)


@pytest.mark.parametrize("relu", [wrong_value, not_a_number, failure])
def test_inference_leaves_a_gpu_that_disagrees(gpu, relu):
    graph, x = trained().model.graph, bars()[0]
    gpu(relu)
    with pytest.warns(ConvloomWarning, match="the CPU is used instead"):
        found = devices.runner(graph).outputs(x)
    np.testing.assert_array_equal(found, devices.runner(graph, "cpu").outputs(x))


def test_inference_keeps_a_gpu_that_agrees(gpu):
    run = devices.runner(trained().model.graph)
    run.outputs(bars()[0])
    assert isinstance(run._chosen, TorchRunner)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="fp32_precision came with PyTorch 2.9")
def test_tf32_is_off_while_computing_and_the_callers_choice_comes_back(request):
    kinds = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    for kind, value in zip(
        (*kinds, torch.backends.cudnn.rnn), ("tf32", "tf32", "ieee"), strict=True
    ):
        request.addfinalizer(partial(setattr, kind, "fp32_precision", kind.fp32_precision))
        kind.fp32_precision = value
    with Placement.on("torch-cpu", 1).computing():
        assert [kind.fp32_precision for kind in kinds] == ["ieee", "ieee"]
        assert torch.backends.cudnn.deterministic
    assert [kind.fp32_precision for kind in kinds] == ["tf32", "tf32"]
    assert not torch.backends.cudnn.deterministic


def test_blocks_that_are_read_ahead_come_in_order(gpu, monkeypatch):
    whole = trained(RICH_NET, device="cuda", shift=1, eval_every=4)
    monkeypatch.setitem(loop._BLOCK_MACS, "gpu", 0)
    in_steps = trained(RICH_NET, device="cuda", shift=1, eval_every=4)
    assert [row.train_loss for row in in_steps.history] == [row.train_loss for row in whole.history]
    assert_same_weights(in_steps.model, whole.model, 0)


@contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.autocast, in_float64])
def test_the_callers_modes_change_nothing(mode, device):
    with mode(device.removeprefix("torch-")) if mode is torch.autocast else mode():
        run = trained(RICH_NET, device=device)
    expected = trained(RICH_NET, device=device)
    assert run.loss == expected.loss
    assert_same_weights(run.model, expected.model, 0)


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_a_cpu_trains_in_float32_when_asked_for_tf32(device):
    with pytest.warns(ConvloomWarning, match="a CPU cannot multiply tf32"):
        run = trained(device=device, precision="tf32")
    assert_same_weights(run.model, trained(device=device).model, 0)


def test_a_tensor_that_asks_for_a_gradient_is_an_input():
    model, x = trained().model, bars()[0].astype(np.float32)
    np.testing.assert_array_equal(model(torch.tensor(x, requires_grad=True)), model(x))
