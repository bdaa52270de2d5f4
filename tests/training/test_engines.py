"""Each engine against a PyTorch script written by hand, and the engines against each other."""

import numpy as np
import pytest
import torch
from torch import nn

import convloom as cl
from convloom.data import load_data
from convloom.training import augment
from convloom.training.process_group import SINGLE_PROCESS
from convloom.training.recipe import Recipe
from convloom.training.sampler import Sampler
from convloom.training.torch import engine
from convloom.training.torch.convolutions import replace_convolutions
from convloom.training.torch.running import Placement
from tests.nets import random_inputs, random_net
from tests.training.common import (
    DEVICES,
    RICH_NET,
    TORCH_DEVICES,
    assert_same_weights,
    bars,
    trained,
    values,
)

STEPS = 20
RECIPES = {
    "adam": {"optimizer": "adam", "weight_decay": 0.01},
    "adamw": {"optimizer": "adamw", "weight_decay": 0.1, "schedule": "one-cycle"},
    "sgd": {"optimizer": "sgd", "label_smoothing": 0.1},
    "momentum": {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.01, "schedule": "cosine"},
}


def script(net, data, recipe):
    """The loss of each step, as a user of PyTorch would train `net` on our order of samples."""
    weights = [p for p in net.parameters() if p.ndim > 1]
    others = [p for p in net.parameters() if p.ndim == 1]
    groups = [{"params": weights}, {"params": others, "weight_decay": 0}]
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    extra = {"momentum": recipe.momentum} if recipe.optimizer == "sgd" else {}
    optimizer = kind[recipe.optimizer](groups, recipe.lr, weight_decay=recipe.weight_decay, **extra)
    schedules = torch.optim.lr_scheduler
    if recipe.schedule == "one-cycle":
        schedule = schedules.OneCycleLR(optimizer, recipe.lr, STEPS, cycle_momentum=False)
    elif recipe.schedule == "cosine":
        schedule = schedules.CosineAnnealingLR(optimizer, STEPS)
    else:
        schedule = schedules.LambdaLR(optimizer, lambda step: 1)

    split = load_data(data).train.stored()
    sampler = Sampler.of(recipe, len(split), 1, STEPS, None)
    losses = []
    for step in range(STEPS):
        block = sampler.block(range(step, step + 1), split, SINGLE_PROCESS)
        logits, labels = net(torch.tensor(block.samples())), torch.tensor(block.labels).long()
        smoothing = recipe.label_smoothing
        if logits.shape[1] == 1:
            targets = labels * (1 - smoothing) + smoothing / 2
            loss = nn.functional.binary_cross_entropy(logits[:, 0], targets)
        else:
            loss = nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "outputs"), [*((name, 3) for name in RECIPES), ("sgd", 1)])
def test_twenty_steps_track_a_pytorch_script(name, outputs, device):
    x, labels, x_test, test_labels = bars(classes=max(outputs, 2))
    data = x / np.float32(128), labels, x_test / np.float32(128), test_labels
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(1, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, outputs),
        *[nn.Sigmoid()] * (outputs == 1),
    )
    run = trained(net, data, steps=STEPS, eval_every=1, device=device, **RECIPES[name])

    expected = script(net.train(), data, Recipe(16, lr=0.01, **RECIPES[name]))
    np.testing.assert_allclose([row.train_loss for row in run.history], expected, rtol=2e-4)
    assert_same_weights(run.model, cl.from_torch(net.eval(), (1, 8, 8)), 2e-4)


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_the_engines_agree_with_dropout_and_augmentation(device):
    settings = {"steps": STEPS, "eval_every": 1, "shift": 1, "flip": True, "lr": 0.003}
    ours, theirs = (trained(RICH_NET, device=name, **settings) for name in ("cpu", device))
    for row, other in zip(ours.history, theirs.history, strict=True):
        assert row.train_loss == pytest.approx(other.train_loss, rel=2e-4)
        assert row.test_loss == pytest.approx(other.test_loss, rel=2e-4)
    assert_same_weights(ours.model, theirs.model, 5e-4)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("seed", range(6))
def test_the_engines_agree_on_random_nets(seed, device):
    graph = random_net(seed)
    x = random_inputs(graph, 44)
    labels = np.arange(44) % graph.outputs[0].type.size
    settings = {"data": (x, labels, x, labels), "optimizer": "sgd", "batch_size": 19}
    ours, theirs = (trained(graph, device=name, **settings) for name in ("cpu", device))
    assert_same_weights(ours.model, theirs.model, 2e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_decides_the_bytes(device):
    first, again, other = (
        b"".join(v.tobytes() for v in values(trained(RICH_NET, seed=seed, device=device).model))
        for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.filterwarnings("ignore:this processor cannot multiply bfloat16")
@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_learns(device):
    assert trained(RICH_NET, device=device, mixed_precision=True, epochs=4).accuracy == 1


@pytest.mark.parametrize("shape", [(3, 5, 6), (2, 9)])
def test_moves_are_shifts_and_mirrors_in_numpy_and_in_pytorch(shape):
    random = np.random.default_rng(0)
    samples = random.integers(0, 256, (20, *shape), np.uint8)
    moves = random.integers((-2, -2, 0), (3, 3, 2), (20, 3), np.int32)
    moves[:, 0] *= len(shape) == 3
    found = augment.moved(samples, moves)
    for sample, (down, across, flip), result in zip(samples, moves, found, strict=True):
        sample = sample[..., ::-1] if flip else sample
        for axis, by in ((-1, across), (-2, down)):
            sample = sample.take(np.arange(sample.shape[axis]) + by, axis, mode="clip")
        np.testing.assert_array_equal(result, sample)
    on_device = engine.moved(torch.from_numpy(samples), torch.from_numpy(moves))
    np.testing.assert_array_equal(on_device, found)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("seed", range(10))
def test_a_convolution_as_matrix_products_has_pytorchs_gradients(seed, device):
    draw, rank = np.random.default_rng(seed), 1 + seed % 2 if seed < 8 else 2
    kernel, stride, padding, dilation = map(tuple, draw.integers(1, 4, (4, rank)).tolist())
    kernel, padding = (kernel, padding) if seed < 8 else (1, 0)
    kind = nn.Conv1d if rank == 1 else nn.Conv2d
    torch.manual_seed(seed)
    placement = Placement.on(device, 1)
    net = nn.Sequential(kind(3, 5, kernel, stride, padding, dilation, bias=seed % 3 > 0))
    x = torch.randn(4, 3, *(9, 11)[:rank], device=placement.device, requires_grad=True)
    net.to(placement.device)
    with placement.computing():
        expected = torch.autograd.grad(net(x).sin().sum(), [x, *net.parameters()])
        replace_convolutions(net, "float32", channels_last=True)
        found = torch.autograd.grad(net(x).sin().sum(), [x, *net.parameters()])
    assert type(net[0]).__name__ == ("ThinConvolution" if seed < 8 else "PointwiseConvolution")
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
