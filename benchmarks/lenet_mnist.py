"""Ten epochs of LeNet on MNIST as whole processes: `convloom train` against a PyTorch script.

    python benchmarks/lenet_mnist.py MNIST_FOLDER [--runs 3]

The script keeps its data in memory, channels last, uses fused Adam, and tests after each epoch.
It draws no plot and saves no model. Also measured: a cold kernel cache, a core that another
process keeps busy, and ONNX Runtime's accuracy on the saved model.
"""

import argparse
import csv
import gzip
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from processes import CONVLOOM, measured

EPOCHS, BATCH, RATE = 10, 200, 0.001


def read_split(folder, prefix):
    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images.astype(np.float32), read(f"{prefix}-labels-idx1-ubyte.gz", 8).astype(np.int64)


def train_with_pytorch(folder):
    import torch
    from torch import nn

    torch.manual_seed(0)
    (x, y), (x_test, y_test) = (
        map(torch.from_numpy, read_split(folder, p)) for p in ("train", "t10k")
    )
    x, x_test = (t.sub_(33.3).div_(78.6).to(memory_format=torch.channels_last) for t in (x, x_test))
    net = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(256, 128), nn.ReLU(True), nn.Linear(128, 64), nn.ReLU(True), nn.Linear(64, 10)),
    ).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), RATE, fused=True)
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimizer.step()
        with torch.inference_mode():
            classes = torch.cat([net(part).argmax(1) for part in x_test.split(500)])
        print(time.perf_counter() - start, (classes == y_test).float().mean().item())


def onnxruntime_accuracy(path, folder):
    import onnxruntime

    x, y = read_split(folder, "t10k")
    session = onnxruntime.InferenceSession(path)
    return (session.run(None, {session.get_inputs()[0].name: x})[0].argmax(1) == y).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--pytorch", action="store_true", help="be the PyTorch script")
    settings = parser.parse_args()
    if settings.pytorch:
        return train_with_pytorch(settings.mnist)

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CONVLOOM_CACHE"] = f"{scratch}/cache"
        folders = (Path(scratch, f"run{n}") for n in itertools.count())

        def ours():
            out = next(folders)
            recipe = f"--epochs {EPOCHS} --batch-size {BATCH} --optimizer adam --lr {RATE}".split()
            run = measured(
                [*CONVLOOM, "train", "lenet", "--data", settings.mnist, *recipe, "--out", out]
            )
            rows = csv.DictReader((out / "history.csv").read_text().splitlines())
            return run, [(float(row["seconds"]), float(row["test_accuracy"])) for row in rows]

        def theirs():
            run = measured([sys.executable, __file__, settings.mnist, "--pytorch"])
            return run, [tuple(map(float, line.split())) for line in run.output.splitlines()]

        cold, _ = ours()
        turns = [(ours(), theirs()) for _ in range(settings.runs)]
        medians = []
        for name, runs in zip(("convloom", "PyTorch"), zip(*turns, strict=True), strict=True):
            whole = statistics.median(run.seconds for run, _ in runs)
            epoch = statistics.median(seconds for _, epochs in runs for seconds, _ in epochs[1:])
            run, epochs = runs[-1]
            times = f"{whole:.2f} s, {epoch:.3f} s an epoch"
            print(f"{name}: {times}, {run.megabytes:.0f} MB, accuracy {epochs[-1][1]:.2%}")
            medians.append((whole, epoch))
        (whole, epoch), (peer_whole, peer_epoch) = medians
        print(f"ratio: {peer_whole / whole:.2f}x whole, {peer_epoch / epoch:.2f}x a steady epoch")
        print(f"cold cache: {cold.seconds - whole:+.2f} s, {cold.megabytes:.0f} MB")

        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                os.sched_setaffinity(busy.pid, {min(os.sched_getaffinity(0))})
                print(f"with one core busy: {ours()[0].seconds / whole:.2f}x as long")
            finally:
                busy.kill()
        model = Path(scratch, "run1", "model.onnx")
        print(f"ONNX Runtime on model.onnx: {onnxruntime_accuracy(model, settings.mnist):.2%}")
    return None


if __name__ == "__main__":
    main()
