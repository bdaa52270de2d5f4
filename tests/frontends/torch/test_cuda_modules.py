"""Modules and tensors that are on a GPU when they are given."""

import numpy as np
import pytest
import torch
from torch import nn

import convloom as cl
from tests.frontends.helpers import normal
from tests.frontends.torch.test_from_torch import PICTURE_NETS
from tests.training.common import assert_same_weights, bars, trained
from tests.training.modules import DATA, REFUSED, SHAPE, TRAINABLE, Middle, X, around, conv

pytestmark = pytest.mark.usefixtures("cuda")


def filled(m, x):
    y = torch.zeros(x.shape, device=x.device)
    y[:, :2] = m.conv(x)[:, :2]
    return y


WITH_DEVICES = {
    "moves its input": lambda m, x: m.conv(x.cuda()),
    "follows a weight": lambda m, x: m.conv(x.to(m.conv.weight.device).type_as(m.conv.weight)),
    "follows its input": lambda m, x: x + (torch.ones(4, device=x.device) * m.conv.bias)[:, None],
    "new_ones": lambda m, x: x + (x.new_ones(4) * m.conv.bias)[:, None],
    "fills a new tensor": filled,
}


@pytest.mark.parametrize("name", WITH_DEVICES)
def test_forward_may_name_devices(name):
    net = around(lambda: Middle(WITH_DEVICES[name], conv=conv())).cuda()
    model = cl.from_torch(net, SHAPE)
    np.testing.assert_allclose(model(X), net(torch.tensor(X).cuda()).detach().cpu(), atol=3e-3)
    trained(model, DATA, device="cuda")


@pytest.mark.parametrize("name", PICTURE_NETS)
def test_a_module_imports_as_it_does_from_the_cpu(name):
    net, x = PICTURE_NETS[name](), normal(3, 4, 6, 8)
    net.register_buffer("somewhere", torch.zeros(1))
    expected = cl.from_torch(net, x.shape[1:])(x)
    torch.testing.assert_close(cl.from_torch(net.cuda(), x.shape[1:])(x), expected)


@pytest.mark.parametrize("name", TRAINABLE)
def test_a_module_trains_as_it_does_from_the_cpu(name):
    settings = {"steps": 3, "optimizer": "sgd", "lr": 0.1, "device": "cuda"}
    runs = [trained(around(TRAINABLE[name]).to(at), DATA, **settings) for at in ("cpu", "cuda")]
    torch.testing.assert_close(runs[1].state_dict(), runs[0].state_dict())


# Moving a parameter cuts it off from its views.
@pytest.mark.parametrize("cause", [cause for cause in REFUSED if "view that" not in cause])
def test_what_cannot_train_from_the_cpu_is_refused(cause):
    with pytest.raises(cl.ConvloomError):
        trained(around(REFUSED[cause]).cuda(), DATA)


def test_data_parallel_stands_for_its_module():
    net = nn.DataParallel(around(conv).cuda())
    run = trained(net, DATA)
    assert_same_weights(run.model, trained(around(conv), DATA).model, 0)
    net.load_state_dict(run.state_dict())
    assert net.device_ids


def test_random_numbers_from_the_gpu_are_not_taken_for_constants():
    def noisy(m, x):
        return x + torch.randn(4, 1, 1, device="cuda") if m.training else x

    def chancy(m, x):
        return x * 2 if torch.rand(1, device="cuda") < 0.999 else x

    net, state = around(lambda: Middle(noisy)).cuda(), torch.cuda.get_rng_state()
    with pytest.raises(cl.ConvloomError, match="draws random numbers with randn"):
        trained(net, DATA)
    assert torch.equal(state, torch.cuda.get_rng_state())
    with pytest.raises(cl.ConvloomError, match="on chance"):
        cl.from_torch(around(lambda: Middle(chancy)).cuda(), SHAPE)


def test_the_seed_decides_weights_that_a_script_draws_on_the_gpu(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "net = nn.Sequential(nn.Conv2d(1, 4, 3, device='cuda'), nn.Flatten(), nn.LazyLinear(3))\n"
        "net.cuda()\n"
    )
    first, again, other = (trained(f"{tmp_path}/net.py:net", seed=s, lr=0) for s in (1, 1, 2))
    assert first.loss == again.loss != other.loss


def test_tensors_on_the_gpu_are_data():
    data = tuple(torch.tensor(x).cuda() for x in bars())
    model = trained(data=data).model
    assert_same_weights(model, trained().model, 0)
    np.testing.assert_array_equal(model(data[0]), model(bars()[0]))
    assert cl.predict(model, data[0]).to_json() == cl.predict(model, bars()[0]).to_json()
