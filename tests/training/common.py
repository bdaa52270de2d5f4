"""Small data and nets, and the devices that this machine has."""

import subprocess
import sys

import numpy as np
import torch

import convloom as cl

GPUS = ["cuda"] * torch.cuda.is_available()
TORCH_DEVICES = ["torch-cpu", *GPUS]
DEVICES = ["cpu", *TORCH_DEVICES]

PLAIN_NET = "conv(4, 3), relu(), max_pool(2), flatten(), dense(3)"
RICH_NET = (
    "conv(4, 3, bias=False), batch_norm(), relu(), "
    "residual(conv(4, 3, padding='same', groups=2), tanh()), "
    "max_pool(2), flatten(), dropout(0.25), dense(3)"
)


def bars(count=90, classes=3, seed=0):
    """Noisy 1x8x8 bytes, in which class c has row 2c bright: x_train, y_train, x_test, y_test."""
    random = np.random.default_rng(seed)
    labels = np.arange(count + 30) % classes
    x = random.integers(0, 120, (len(labels), 1, 8, 8), np.uint8)
    x[np.arange(len(labels)), 0, 2 * labels] += 130
    return x[:count], labels[:count], x[count:], labels[count:]


def saved(path, data):
    np.savez(path, **dict(zip(("x_train", "y_train", "x_test", "y_test"), data, strict=True)))
    return path


def trained(net=PLAIN_NET, data=None, out=None, **settings):
    defaults = {"batch_size": 16, "lr": 0.01, "threads": 1, "device": "cpu", "quiet": True}
    length = {} if "steps" in settings else {"epochs": 2}
    return cl.train(net, bars() if data is None else data, out, **defaults | length | settings)


def values(model):
    return [node.value for node in model.graph.constants]


def assert_same_weights(model, other, tolerance):
    for ours, theirs in zip(values(model), values(other), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def command(*arguments):
    return [sys.executable, "-m", "convloom", "train", *map(str, arguments)]


def run_command(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False)
