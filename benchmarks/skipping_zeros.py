"""One layer after a ReLU, on one core: the kernel that skips zeros against the dense one.

python benchmarks/skipping_zeros.py
"""

import itertools

import numpy as np
from side_by_side import medians, print_header, print_row, with_weights

import convloom as cl
from convloom.kernels.target import AVX2
from convloom.native.choices import overruled
from convloom.native.compiled import Compiled
from convloom.native.host import host

SHAPE, FILTERS, SHARES = (1024, 14, 14), 256, (0, 0.25, 0.5, 0.75)


def compiled(target, skips):
    """The pool keeps the output small. Both sides also pay for laying out the input."""
    layers = [cl.relu(), cl.conv(FILTERS, 1), cl.global_avg_pool()]
    with overruled(lambda topic, best, options: skips if topic == "skip zeros" else best):
        run = Compiled(with_weights(layers, SHAPE).graph, 1, target)
        run.variant(1)
    return run


def speed_up(dense, sparse, share):
    draw = np.random.default_rng(0)
    inputs = itertools.cycle(draw.random((16, 1, *SHAPE), np.float32) - share)
    times = medians({run: lambda run=run: run(next(inputs)) for run in (dense, sparse)})
    return f"{times[dense] / times[sparse]:.2f}x"


def main():
    print_header("zeros", *(f"{share:.0%}" for share in SHARES))
    for name, target in {host().cpu: host().target, "AVX2": AVX2}.items():
        dense, sparse = (compiled(target, skips) for skips in (False, True))
        print_row(name, *(speed_up(dense, sparse, share) for share in SHARES))


if __name__ == "__main__":
    main()
