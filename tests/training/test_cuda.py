"""What only a GPU can show. Tests elsewhere that take a `device` run on one too."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import convloom as cl
from convloom.graph.passes.initialise import initialised
from convloom.training import devices
from convloom.training.torch import convolutions, engine
from convloom.training.torch.running import TorchRunner
from tests.training.backend.common import assert_as_eager, batch, loss_of, small_net
from tests.training.common import RICH_NET, assert_same_weights, trained

pytestmark = [
    pytest.mark.usefixtures("cuda"),
    pytest.mark.filterwarnings("error::convloom.errors.ConvloomWarning"),
]


def pictures(count=70, side=24):
    x = np.random.default_rng(0).integers(0, 256, (count, 3, side, side), np.uint8)
    labels = np.arange(count) % 4
    return x, labels, x[:20], labels[:20]


@pytest.mark.parametrize("net", ["resnet8", "dscnn", "mobilenetv2"])
def test_auto_keeps_the_gpu(net):
    assert cl.train(net, pictures(side=64), epochs=1, quiet=True).device == "cuda"


def test_auto_keeps_the_gpu_for_many_predictions():
    graph = initialised(cl.load("resnet18").graph, seed=0)
    run = devices.runner(graph, samples=10_000)
    run.outputs(pictures(20, 224)[0].astype(np.float32))
    assert isinstance(run._chosen, TorchRunner)


def test_a_large_step_in_float32_is_told_of_the_faster_precisions(capsys):
    for net, precision, told in (
        ("resnet8", "float32", True),
        ("resnet8", "tf32", False),
        ("lenet", "float32", False),
    ):
        cl.train(net, pictures(side=64), steps=1, batch_size=64, device="cuda", precision=precision)
        assert ("this GPU is faster with precision='tf32'" in capsys.readouterr().out) == told


OVERLAPPING = {
    "nearest": nn.Upsample(scale_factor=3),
    "bilinear": nn.Upsample(scale_factor=3, mode="bilinear"),
    "reflect": nn.ReflectionPad2d(2),
    "replicate": nn.Conv2d(8, 8, 5, padding=2, padding_mode="replicate"),
    "max pool": nn.MaxPool2d(3, 1, 1),
    "adaptive pool": nn.AdaptiveAvgPool2d(5),
    "transposed": nn.ConvTranspose2d(8, 8, 4, 2),
    "depthwise": nn.Conv2d(8, 8, 3, groups=8),
}


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
@pytest.mark.parametrize("name", OVERLAPPING)
def test_gradients_that_overlap_add_up_the_same_each_time(name, precision):
    torch.manual_seed(0)
    middle = copy.deepcopy(OVERLAPPING[name])
    head = nn.Conv2d(8, 4, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    net = cl.from_torch(nn.Sequential(nn.Conv2d(3, 8, 3), middle, *head), (3, 24, 24))
    settings = {"data": pictures(), "optimizer": "sgd", "lr": 0.1}
    first, again = (trained(net, device="cuda", precision=precision, **settings) for _ in range(2))
    assert_same_weights(first.model, again.model, 0)
    tolerance = 5e-4 if precision == "float32" else 2e-2
    assert_same_weights(first.model, trained(net, **settings).model, tolerance)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_mobile_net_takes_the_same_steps_with_channels_last(monkeypatch, optimizer):
    block = "conv(32, 1), relu6(), conv(32, 3, 1, 1, groups=32), tanh(), conv(16, 1, bias=False)"
    net = f"conv(16, 3, 2), residual({block}), batch_norm(), conv(24, 1, 2), tanh(), dense(4)"
    settings = {"data": pictures(), "optimizer": optimizer, "lr": 1e-3}
    monkeypatch.setattr(convolutions, "_MACS_WORTH_CHANNELS_LAST", 0)
    first, again = (trained(net, device="cuda", **settings) for _ in range(2))
    assert_same_weights(first.model, again.model, 0)
    assert_same_weights(first.model, trained(net, **settings).model, 5e-4)


def test_tf32_rounds_the_steps_and_not_the_tests():
    exact, rounded = (
        trained("resnet8", pictures(), device="cuda", precision=precision, steps=1, lr=0)
        for precision in ("float32", "tf32")
    )
    losses = [run.history[0].train_loss for run in (exact, rounded)]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=1e-2)
    x, labels = map(torch.tensor, pictures()[2:])
    on_cpu = nn.functional.cross_entropy(torch.tensor(rounded.model(x)), labels)
    assert rounded.loss == pytest.approx(on_cpu.item(), rel=1e-5)


def test_a_set_too_large_for_the_gpu_gives_the_same_bytes(monkeypatch):
    resident = trained(RICH_NET, device="cuda", shift=1)
    monkeypatch.setattr(engine, "_RESIDENT_SHARE", 0)
    assert_same_weights(resident.model, trained(RICH_NET, device="cuda", shift=1).model, 0)


def test_runs_leave_no_memory_behind():
    held = []
    for _ in range(3):
        trained(RICH_NET, device="cuda")
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[0]


def test_running_out_of_memory_is_explained(request):
    request.addfinalizer(lambda: torch.cuda.set_per_process_memory_fraction(1.0))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    with pytest.raises(cl.ConvloomError, match="the GPU is out of memory"):
        trained("resnet18", pictures(side=96), device="cuda", batch_size=64)


def test_another_thread_may_use_the_gpu_meanwhile():
    done = threading.Event()

    def load_batches():
        while not done.is_set():
            assert torch.ones(1 << 16).pin_memory().cuda().sum().item() == 1 << 16

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load_batches)
        try:
            run = trained(RICH_NET, device="cuda")
        finally:
            done.set()
    loading.result()
    assert_same_weights(run.model, trained(RICH_NET, device="cuda").model, 0)


def test_the_compile_back_end_leaves_cuda_tensors_to_pytorch():
    def loop(net, model):
        for samples in 19, 7:
            loss_of(model(batch(samples).cuda()).cpu()).backward()
        return torch.rand(1, device="cuda")

    graphs = assert_as_eager(lambda: small_net().insert(3, nn.Dropout(0.3)).cuda(), loop)
    assert graphs and not any(graph.regions for graph in graphs)
