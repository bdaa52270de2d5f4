"""Train on centred digits, and test on digits moved by up to four pixels.

A convolution's output moves with its input, so a dense layer after it is still thrown, with or
without small pools. Only pooling over the whole map makes a net forget where a feature was.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import convloom as cl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="mnist-sample")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--plot", default="shifted_digits.png")
args = parser.parse_args()

NETS = {
    "dense": "dense(128), relu(), dense(10)",
    "convolution": "conv(8, 5), relu(), conv(16, 5), relu(), dense(10)",
    "convolution and pooling": (
        "conv(8, 5), relu(), max_pool(2), conv(16, 5), relu(), max_pool(2), dense(10)"
    ),
    "convolution and global pooling": (
        "conv(8, 5, padding='same'), relu(), max_pool(2), conv(32, 7, padding='same'), relu(), "
        "global_max_pool(), dense(10)"
    ),
}
SHIFTS = range(5)


def shifted(digits, pixels):
    """The digits moved up, down, left and right, with black filling in behind them."""
    height, width = digits.shape[1:]
    padded = np.pad(digits, [(0, 0), (pixels, pixels), (pixels, pixels)])
    corners = [(2 * pixels, pixels), (0, pixels), (pixels, 2 * pixels), (pixels, 0)]
    return np.concatenate([padded[:, y : y + height, x : x + width] for y, x in corners])


data = cl.load_data(args.data)
digits, labels = data.test[:], np.tile(data.test.labels, 4)
figure = Figure(layout="constrained")
axes = figure.add_subplot(xlabel="shift (pixels)", ylabel="test accuracy (%)", xticks=SHIFTS)

print(f"{'shift in pixels':32}" + "".join(f"{pixels:7}" for pixels in SHIFTS))
for name, layers in NETS.items():
    model = cl.train(layers, data, epochs=args.epochs, quiet=True).model
    scores = [cl.evaluate(model, (shifted(digits, pixels), labels)).accuracy for pixels in SHIFTS]
    print(f"{name:32}" + "".join(f"{score:7.1%}" for score in scores))
    axes.plot(SHIFTS, 100 * np.array(scores), marker="o", label=name)

axes.legend()
figure.savefig(args.plot)
