"""A Sobel filter, set by hand, on a picture whose left half is 0 and right half is 1.

It finds the edge down the middle. With zero padding it also finds one along the right border,
which is not in the picture: the padding made it.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import convloom as cl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="sobel_edge.png")
args = parser.parse_args()

SOBEL_X = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]
picture = np.zeros((1, 1, 8, 8), np.float32)
picture[..., 4:] = 1

maps = {"the picture": picture[0, 0]}
for mode in ("zeros", "replicate"):
    layer = cl.conv(1, 3, padding="same", pad_mode=mode, weights=SOBEL_X, bias=False)
    run = cl.compile(cl.load([layer], input_shape=(1, 8, 8)))
    maps[f"padding: {mode}"] = run(picture)[0, 0]

figure = Figure(figsize=(10, 3.7), layout="constrained")
for axes, (title, values) in zip(figure.subplots(1, 3), maps.items(), strict=True):
    print(f"{title}\n{values.astype(int)}\n")
    axes.imshow(values, cmap="RdBu_r", vmin=-6, vmax=6)
    axes.set(title=title, xticks=[], yticks=[])
    for (row, column), value in np.ndenumerate(values.astype(int)):
        axes.text(column, row, value, ha="center", va="center")
figure.savefig(args.plot)
