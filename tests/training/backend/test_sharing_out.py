"""What we do not support stays in PyTorch, the rest is compiled, and the user is told."""

import logging
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import convloom as cl
from convloom.training.backend import entry
from tests.training.backend.common import (
    assert_as_eager,
    assert_compiled,
    batch,
    loss_of,
    sgd_steps,
    small_net,
)
from tests.training.modules import REFUSED, TRAINABLE, Middle, around, conv


def writes_through_a_view(m, x):
    part, same = x[:, 1:3], x.add_(1)
    whole = x.cumsum(1)
    part.mul_(whole[:, :2].clone())
    return x + same


def breaks_the_graph(m, x):
    y = m.conv(x)
    return y * 2 if y.sum() > 0 else y + x


def uses_places(m, x):
    top, places = x.max(1, keepdim=True)
    return x * top + places


def with_length_unknown(m, x):
    return x + x[x > 0].mean()


def follows_its_mean(m, x):
    y = (x - m.level).tanh()
    m.level.lerp_(x.detach().mean(0), 0.5)
    return y


# To the back end, each of these is the same as another.
ALIKE = {
    *("reused cumulative", "frozen scale", "held by train", "stops tracking", "old weight norm"),
    *("parametrised", "pruned", "data", "cache", "branch", "low rank", "is in Reversal"),
    *("forward replaces 1.level", "cannot be trained", "1 uses spectral_norm", "randn_like"),
    *("counts its calls in 1.calls", "from Python or NumPy", "view that was made earlier"),
}
MIDDLES = {
    **{name: make for name, make in TRAINABLE.items() if name not in ALIKE},
    **{f"refused: {name}": make for name, make in REFUSED.items() if name not in ALIKE},
    "moving buffer": lambda: Middle(follows_its_mean, level=torch.ones(4, 4, 4)),
    "unknown op": lambda: Middle(lambda m, x: x + x.sort(1)[0].cumsum(2)),
    "write after a cut": lambda: Middle(writes_through_a_view),
    "graph break": lambda: Middle(breaks_the_graph, conv=conv()),
    "places": lambda: Middle(uses_places),
    "unknown length": lambda: Middle(with_length_unknown),
    "batch moved": lambda: Middle(lambda m, x: (x.transpose(0, 1) * 2).cumsum(1).transpose(0, 1)),
    "mask leaves": lambda: Middle(lambda m, x: x * (x > 0).cumsum(1)),
    "other types": lambda: Middle(lambda m, x: (x.double() / 3).float() + x.half().float()),
    "hidden draws": lambda: Middle(
        lambda m, x: F.gumbel_softmax(x) + F.alpha_dropout(x, 0.2, True)
    ),
    "draws within an op": lambda: Middle(lambda m, x: F.feature_alpha_dropout(x, 0.2, True)),
    "layouts": lambda: Middle(lambda m, x: x.permute(0, 3, 1, 2).exp().cumsum(1).mT),
}


# Dynamo captures these only if it may not break the graph, and those not at all.
WHOLE = {"unknown length"}
NOT_CAPTURED = {"cumulative", "refused: 1 has a hook"}


@pytest.mark.parametrize("name", MIDDLES)
def test_a_module_trains_as_in_eager_mode(name):
    graphs = assert_as_eager(lambda: around(MIDDLES[name]), tolerance=1e-4, fullgraph=name in WHOLE)
    if name not in NOT_CAPTURED:
        assert_compiled(graphs)


@pytest.mark.parametrize("preset", ["lenet", "mnist1d-cnn", "mnist1d-mlp"])
def test_a_preset_trains_as_in_eager_mode(preset):
    model = cl.load(preset)

    def loop(net, compiled):
        sgd_steps(net, compiled, shape=model.input_shape)

    assert_compiled(assert_as_eager(lambda: cl.to_torch(model).train(), loop))


def test_the_log_and_the_report_name_what_pytorch_kept(caplog):
    def make():
        volume = nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 1, 1), nn.Flatten(1, 2)
        return around(lambda: nn.Sequential(*volume))

    with caplog.at_level(logging.WARNING, "convloom"):
        (graph,) = assert_as_eager(make)
    assert (len(graph.regions), graph.layers_in_pytorch) == (2, 1)
    assert "conv3d in 1.1: it is 3-D" in caplog.text
    assert "conv3d in 1.1: it is 3-D" in str(cl.backend_report(clear=True))
    assert "Nothing has run" in str(cl.backend_report())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_go_to_pytorch(dtype):
    def loop(net, model):
        loss_of(model(batch().to(dtype))).backward()

    (graph,) = assert_as_eager(lambda: small_net().to(dtype), loop, tolerance=0)
    assert not graph.regions
    assert f"it reads {dtype} on cpu" in graph.in_pytorch


def test_autocast_goes_to_pytorch():
    def loop(net, model):
        with torch.autocast("cpu"):
            y = model(batch())
        loss_of(y.float()).backward()
        return y

    (graph,) = assert_as_eager(small_net, loop, tolerance=0)
    assert "autocast is on" in graph.in_pytorch


def test_other_devices_go_to_pytorch():
    torch.compiler.reset()
    net = small_net().to("meta")
    torch.compile(net, backend="convloom")(batch().to("meta")).sum().backward()
    assert net[0].weight.grad.is_meta
    assert "it reads torch.float32 on meta" in cl.backend_report().graphs[-1].in_pytorch


def test_a_number_that_keeps_changing_is_not_compiled_in():
    def loop(net, model):
        for step in range(6):
            net[1].gain = 1 + step / 7
            loss_of(model(batch())).backward()

    graphs = assert_as_eager(lambda: around(lambda: Middle(lambda m, x: x * m.gain)), loop)
    assert_compiled(graphs)
    assert len(graphs) <= 3


def test_past_some_sizes_new_ones_stay_in_pytorch(monkeypatch):
    def loop(net, model):
        for length in (9, 10, 11, 12, 9):
            loss_of(model(batch(4, (2, length)))).backward()

    monkeypatch.setattr(entry, "MOST_SAMPLE_SHAPES", 2)
    graphs = assert_as_eager(lambda: nn.Sequential(nn.Conv1d(2, 3, 3)), loop, dynamic=True)
    assert [graph.layers_in_pytorch for graph in graphs] == [0, 0, 1, 1]


def test_a_setting_is_refused_by_name():
    torch.compiler.reset()
    with pytest.raises(Exception, match="takes no mode='max-autotune'"):
        torch.compile(small_net(), backend="convloom", mode="max-autotune")(batch())


DISTRIBUTED = """
import copy, sys, torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

rank = int(sys.argv[2])
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=2, rank=rank)
torch.manual_seed(0)

class Net(nn.Sequential):
    def forward(self, x):  # within DistributedDataParallel, Dynamo skips PyTorch's own `forward`
        return super().forward(x)

eager = Net(
    nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(),
    nn.Linear(64, 600), nn.Tanh(), nn.Linear(600, 600), nn.Linear(600, 3),  # two buckets
)
outside, inside = copy.deepcopy(eager), copy.deepcopy(eager)
assert "convloom" not in sys.modules
models = {
    eager: DistributedDataParallel(eager),
    outside: torch.compile(DistributedDataParallel(outside, bucket_cap_mb=1), backend="convloom"),
    inside: DistributedDataParallel(torch.compile(inside, backend="convloom")),
}
for net, model in models.items():
    torch.compiler.reset()
    torch.manual_seed(rank)
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    for samples in (10, 10, 3 + rank):
        optimizer.zero_grad()
        y = model(torch.randn(samples, 3, 6, 6))
        y.sin().mean().backward()
        optimizer.step()
    torch.testing.assert_close(net.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-5)
    if net is not eager:
        graphs = sys.modules["convloom"].backend_report(clear=True).graphs
        assert len(graphs) >= (4 if net is outside else 2), graphs  # two sizes, and its buckets
        assert all(graph.regions and not graph.layers_in_pytorch for graph in graphs), graphs
distributed.destroy_process_group()
"""


def test_two_processes_train_as_in_eager_mode_with_no_import(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", DISTRIBUTED, tmp_path / "meeting"]
    jobs = [
        subprocess.Popen([*command, rank], env=environment, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    for job in jobs:
        _, errors = job.communicate(timeout=600)
        assert job.returncode == 0, errors
