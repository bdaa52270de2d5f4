"""The convolutional run of examples/convolution_vs_dense.py against PyTorch, side by side.

    python benchmarks/mnist1d_speed.py [DATA] [--steps N]

Each side makes a whole run: plain SGD at rate 0.01 on batches of 100, with a test every 1,000
steps. convloom runs at its defaults, and its time includes building the step from a warm kernel
cache. PyTorch runs with the fastest of several settings, which a short trial picks.
"""

import argparse
import itertools
import time
from functools import partial

import torch
from side_by_side import print_header, print_row
from torch import nn

import convloom as cl
from convloom.native.host import thread_count

BATCH, RATE, TEST_EVERY, TRIAL_STEPS = 100, 0.01, 1000, 400


def native(data, steps):
    recipe = {"batch_size": BATCH, "optimizer": "sgd", "lr": RATE, "eval_every": TEST_EVERY}
    return cl.train("mnist1d-cnn", data, steps=steps, quiet=True, device="cpu", **recipe).accuracy


def pytorch(data, steps, threads, onednn, fused):
    torch.set_num_threads(threads)
    torch.backends.mkldnn.enabled = onednn
    torch.manual_seed(0)
    blocks = [(nn.Conv1d(inputs, 15, 3, 2), nn.ReLU(inplace=True)) for inputs in (1, 15, 15)]
    net = nn.Sequential(*itertools.chain(*blocks), nn.Flatten(), nn.Linear(60, 10))
    for parameter in net.parameters():
        (nn.init.kaiming_normal_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)
    optimizer = torch.optim.SGD(net.parameters(), RATE, fused=fused)
    x, x_test = (torch.from_numpy(split[:, None]) for split in (data.train[:], data.test[:]))
    y, y_test = (torch.from_numpy(split.labels).long() for split in (data.train, data.test))

    def batches():
        while True:
            order = torch.randperm(len(x))
            yield from zip(x[order].split(BATCH), y[order].split(BATCH), strict=True)

    for step, (signals, labels) in zip(range(1, steps + 1), batches(), strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(signals), labels).backward()
        optimizer.step()
        if step % TEST_EVERY == 0 or step == steps:
            with torch.inference_mode():
                accuracy = (net(x_test).argmax(1) == y_test).float().mean().item()
    return accuracy


def timed(run, steps):
    start = time.perf_counter()
    accuracy = run(steps)
    return time.perf_counter() - start, accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="mnist1d")
    parser.add_argument("--steps", type=int, default=100_000)
    args = parser.parse_args()
    data = cl.load_data(args.data)

    peers = [
        partial(pytorch, data, threads=threads, onednn=onednn, fused=fused)
        for threads, onednn, fused in itertools.product(
            {1, thread_count()}, (False, True), (False, True)
        )
    ]
    for run in (partial(native, data), *peers):
        run(10)
    best = min(peers, key=lambda run: timed(run, TRIAL_STEPS)[0])
    ours, theirs = timed(partial(native, data), args.steps), timed(best, args.steps)

    print(f"{args.steps:,} steps; PyTorch is fastest with {best.keywords}\n")
    print_header("", "seconds", "ms a step", "test error")
    for name, (seconds, accuracy) in (("convloom", ours), ("PyTorch", theirs)):
        print_row(name, seconds, 1000 * seconds / args.steps, f"{1 - accuracy:.1%}")
    print(f"\nratio: {theirs[0] / ours[0]:.1f}x")


if __name__ == "__main__":
    main()
