"""A small convolutional net against a dense one thirty times its size, on MNIST-1D.

Both fit the training signals. Only the one that shares its weights between positions does well on
new ones. After Prince, Understanding Deep Learning, chapter 10.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import convloom as cl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="mnist1d")
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--plot", default="convolution_vs_dense.png")
args = parser.parse_args()

data = cl.load_data(args.data)
recipe = {"steps": args.steps, "batch_size": 100, "optimizer": "sgd", "lr": 0.01}
figure = Figure(layout="constrained")
axes = figure.add_subplot(xlabel="step", ylabel="test error (%)", ylim=(0, 90), title="MNIST-1D")

for net, colour in (("mnist1d-cnn", "C0"), ("mnist1d-mlp", "C1")):
    errors = []
    for seed in range(args.seeds):
        run = cl.train(
            net, data, seed=seed, eval_every=max(args.steps // 100, 1), quiet=True, **recipe
        )
        curve = [100 * (1 - row.test_accuracy) for row in run.history]
        steps = [row.step for row in run.history]
        axes.plot(steps, curve, colour, alpha=0.6, label=None if seed else net)
        errors.append(curve[-1])
    parameters = sum(node.type.size for node in run.model.graph.parameters)
    each = ", ".join(f"{error:.1f}" for error in errors)
    print(
        f"{net}: {parameters:,} parameters, "
        f"test error {np.mean(errors):.1f}% ± {np.std(errors):.1f} ({each})"
    )

axes.legend()
figure.savefig(args.plot)
