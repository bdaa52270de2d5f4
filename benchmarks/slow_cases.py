"""Two things that slow other runtimes: denormal weights, and threads on a small net.

python benchmarks/slow_cases.py
"""

from dataclasses import replace
from functools import partial

import numpy as np
from side_by_side import medians, with_weights

import convloom as cl


def slowdown(usual, other, x):
    times = medians({"usual": partial(usual, x), "other": partial(other, x)}, seconds=0.03)
    return times["other"] / times["usual"]


def main():
    lenet = with_weights("lenet")
    tiny = {node: node.value * np.float32(1e-39) for node in lenet.graph.parameters}
    denormal = replace(lenet, graph=lenet.graph.with_values(tiny))
    x = np.ones((64, *lenet.input_shape), np.float32)
    ratio = slowdown(cl.compile(lenet), cl.compile(denormal), x)
    print(f"LeNet with weights near 1e-40: {ratio:.2f}x the usual time")

    for width in (16, 32, 64, 128):
        layers = [cl.repeat(3, cl.conv(width, 3, padding="same"), cl.relu()), cl.dense(10)]
        model, x = with_weights(layers, (3, 8, 8)), np.ones((1, 3, 8, 8), np.float32)
        ratio = slowdown(cl.compile(model, threads=1), cl.compile(model), x)
        print(f"width {width}, default threads: {ratio:.2f}x the time of one thread")


if __name__ == "__main__":
    main()
