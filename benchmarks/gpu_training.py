"""LeNet's ten epochs on a GPU: convloom against eager PyTorch and torch.compile, side by side.

    python benchmarks/gpu_training.py MNIST_FOLDER

Every contender runs in a process of its own, after one unmeasured run that fills the caches.
They take turns, so that a change in the machine's speed falls on all alike.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from processes import CONVLOOM, measured

EPOCHS, BATCH, RATE = 10, 200, 0.001
SCRIPTS = [
    "eager",
    "eager channels-last",
    "eager channels-last autotune",
    "eager channels-last autotune bfloat16",
    "compile",
    "compile channels-last autotune",
    "compile channels-last autotune optimizer",
]


def pytorch_script(arrays: Path, options: list[str], out: Path) -> None:
    """Data on the device, fused Adam, no wait for the GPU but at each epoch's test."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = "autotune" in options
    layout = torch.channels_last if "channels-last" in options else torch.contiguous_format
    x, y, x_test, y_test = (torch.from_numpy(array).cuda() for array in np.load(arrays).values())
    x, x_test = (((part[:, None] - 33.3) / 78.6).to(memory_format=layout) for part in (x, x_test))
    net = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)),
    ).to("cuda", memory_format=layout)
    compiles_update = "optimizer" in options
    optimizer = torch.optim.Adam(
        net.parameters(), RATE, fused=not compiles_update, capturable=compiles_update
    )

    def loss_of(samples, labels):
        with torch.autocast("cuda", torch.bfloat16, "bfloat16" in options):
            return nn.functional.cross_entropy(net(samples), labels)

    update = optimizer.step
    if "compile" in options:
        loss_of = torch.compile(loss_of, mode="reduce-overhead")
    if compiles_update:
        update = torch.compile(update, mode="reduce-overhead")

    history = ["seconds,test_accuracy"]
    for _ in range(EPOCHS):
        started = time.perf_counter()
        order = torch.randperm(len(x), device="cuda")
        for samples, labels in zip(x[order].split(BATCH), y[order].split(BATCH), strict=True):
            if "compile" in options:
                torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            loss_of(samples, labels).backward()
            update()
        with torch.no_grad():
            accuracy = (net(x_test).argmax(1) == y_test).float().mean().item()
        history.append(f"{time.perf_counter() - started},{accuracy}")
    out.mkdir(exist_ok=True)
    (out / "history.csv").write_text("\n".join(history))


def timed(command: list[str], out: Path) -> tuple[float, float, float, float]:
    """Seconds for the process, for the ten epochs and for the median epoch, and the accuracy."""
    process = measured([*command, f"--out={out}"]).seconds
    history = np.genfromtxt(out / "history.csv", delimiter=",", names=True)
    epochs = history["seconds"]
    return process, epochs.sum(), np.median(epochs), history["test_accuracy"][-1]


def compare(mnist: str, repeats: int, scratch: Path) -> None:
    import torch

    import convloom as cl

    data, arrays = cl.load_data(mnist), scratch / "mnist.npz"
    splits = data.train, data.test
    np.savez(arrays, *(a for s in splits for a in (s.take(slice(None)), s.labels.astype(np.int64))))
    ours = [*CONVLOOM, "train", "lenet", "--data", mnist, "--device=cuda"]
    ours += [f"--epochs={EPOCHS}", f"--batch-size={BATCH}", f"--lr={RATE}", "--optimizer=adam"]
    ours += ["--overwrite"]
    commands = {"convloom": ours}
    for script in SCRIPTS:
        commands[script] = [sys.executable, __file__, str(arrays), "--script", script]

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, median of {repeats}")
    print(f"{'':42}{'process':>9}{'10 epochs':>11}{'an epoch':>10}{'accuracy':>10}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(timed, commands.values(), (scratch / name for name in commands)))
    rounds = [[timed(command, scratch) for command in commands.values()] for _ in range(repeats)]
    results = dict(zip(commands, np.median(rounds, axis=0), strict=True))
    for name in commands:
        process, epochs, epoch, accuracy = results[name]
        print(f"{name:42}{process:8.2f}s{epochs:10.2f}s{epoch:9.3f}s{accuracy:10.2%}", flush=True)
    for kind in "eager", "compile":
        best = np.min([results[name] for name in SCRIPTS if name.startswith(kind)], axis=0)
        process, epochs, epoch, _ = best / results["convloom"]
        print(f"{f'best {kind} / convloom':42}{process:8.2f}x{epochs:10.2f}x{epoch:9.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="a folder of MNIST's IDX files")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--script", help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.script:
        pytorch_script(Path(arguments.mnist), arguments.script.split(), arguments.out)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(arguments.mnist, arguments.repeats, Path(scratch))


if __name__ == "__main__":
    main()
