"""Shuffle the 40 positions of every MNIST-1D signal in one fixed way.

A dense net never knew which inputs were neighbours, so it loses nothing. A convolutional net is
built on that knowledge, and loses its whole advantage.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import convloom as cl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="mnist1d")
parser.add_argument("--steps", type=int, default=50_000)
parser.add_argument("--plot", default="shuffled_positions.png")
args = parser.parse_args()

data = cl.load_data(args.data)
x_train, x_test = data.train[:], data.test[:]
orders = {"in order": np.arange(40), "shuffled": np.random.default_rng(0).permutation(40)}
recipe = {"steps": args.steps, "batch_size": 100, "optimizer": "sgd", "lr": 0.01}
nets = ("mnist1d-cnn", "mnist1d-mlp")

figure = Figure(figsize=(9, 4), layout="constrained")
signal, bars = figure.subplots(1, 2)
for place, (name, order) in enumerate(orders.items()):
    arrays = (x_train[:, order], data.train.labels, x_test[:, order], data.test.labels)
    runs = [cl.train(net, arrays, eval_every=args.steps, quiet=True, **recipe) for net in nets]
    errors = [100 * (1 - run.accuracy) for run in runs]
    for net, error in zip(nets, errors, strict=True):
        print(f"{net}, {name}: test error {error:.1f}%")
    signal.plot(x_test[0, order], label=name)
    bars.bar_label(bars.bar(np.arange(2) + 0.4 * place, errors, 0.4), fmt="%.1f")

signal.set(title="One signal", xlabel="position")
signal.legend()
bars.set(title="Test error (%)", xticks=[0.2, 1.2], xticklabels=nets)
figure.savefig(args.plot)
