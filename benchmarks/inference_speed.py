"""Inference through `cl.compile` against ONNX Runtime, OpenVINO, ncnn and LiteRT, side by side.

    python benchmarks/inference_speed.py [--precision float32|bfloat16|int8] [--seed N] [MODEL...]

MODELs, such as other people's ONNX files, are timed at batch 1 instead of the usual nets. Each peer
has its own file with a fixed batch, and counts at its best setting and number of threads.
"""

import argparse
import itertools
import random
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import peers
from side_by_side import (
    best_of_each,
    drawn_nets,
    medians,
    print_header,
    print_row,
    print_summary,
    with_weights,
)

import convloom as cl
from convloom.graph.ops.integer import float_tail
from convloom.native.host import thread_count
from convloom.quantization import quantize_graph

SMALL = ("lenet", "resnet8", "dscnn")
PEERS = {
    "float32": ("ORT", "OpenVINO", "ncnn"),
    "bfloat16": ("OpenVINO",),
    "int8": ("ORT", "OpenVINO", "ncnn", "LiteRT"),
}
FLOAT_ERROR = 1e-3
INPUTS = 8
ONE_THREAD_MAY_WIN = 100_000_000  # MACs in a call


def error(ours, theirs):
    """The largest difference, as a share of the largest output.

    A tensor counts as at least a thousandth of the largest, since ONNX Runtime's sigmoid has an
    absolute error that swamps a tensor of scores near zero.
    """
    if [a.size for a in ours] != [b.size for b in theirs]:
        return float("inf")
    least = max(np.abs(b).max() for b in theirs) / 1000
    return max(
        np.abs(a - b.reshape(a.shape)).max() / max(np.abs(b).max(), least)
        for a, b in zip(ours, theirs, strict=True)
    )


def our_int8(model, x, folder):
    """With scales per channel wherever they help, which is the slowest form that we write."""
    if not (path := folder / "int8.onnx").exists():
        cl.Model(quantize_graph(model.graph, x, channel_tables=True)).save(path)
    return path


def race(name, model, batch, settings, folder):
    """The best time of each side, and how far each side's answers are from exact."""
    x = np.random.default_rng(0).standard_normal((batch, *model.input_shape), np.float32)
    x = x.astype(model.graph.inputs[0].type.dtype)
    proto = onnx.load(name) if name.endswith(".onnx") else model.to_onnx()
    path = peers.with_fixed_shape(proto, x.shape, folder / "float.onnx")
    is_small = batch * sum(n.op.macs(n) for n in model.graph.nodes) < ONE_THREAD_MAY_WIN
    threads = {settings.threads, 1} if is_small else {settings.threads}
    calls = peers.contenders(settings.precision, path, x, threads)
    if settings.precision == "int8":
        calls["ours in float32", 0] = partial(cl.compile(model, settings.threads).outputs, x)
        run = cl.compile(path := our_int8(model, x, folder), settings.threads)
        allowed = 1e-6 if float_tail(run.model.graph) else 0
    else:
        run = cl.compile(model, settings.threads, precision=settings.precision)
        allowed = FLOAT_ERROR
    exact = peers.with_onnxruntime(path, x, 1)()
    errors = [error(call(), exact) for call in (partial(run.outputs, x), *calls.values())][:2]
    calls = {key: call for key, call in calls.items() if call()}
    if settings.precision == "float32":
        calls = {key: call for key, call in calls.items() if error(call(), exact) < FLOAT_ERROR}
    if not errors[0] <= (3 * errors[1] if settings.precision == "bfloat16" else allowed):
        raise SystemExit(f"convloom and ONNX Runtime differ by {errors[0]:.2g} on {name}")
    # Our loops depend on where the zeros are, which the processor could learn from a single input.
    inputs = itertools.cycle([np.roll(x, shift, -1) for shift in range(INPUTS)])
    return best_of_each(medians({("convloom", 0): lambda: run(next(inputs)), **calls})), errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--input", help="a sample's shape, for a file that leaves it free")
    parser.add_argument("--precision", choices=PEERS, default="float32")
    parser.add_argument("--files", type=Path, help="a folder that keeps the converted files")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    parser.add_argument("--threads", type=int, default=thread_count())
    settings = parser.parse_args()

    drawn, names = drawn_nets(settings.seed), PEERS[settings.precision]
    cases = [(name, 1) for name in settings.models]
    cases = cases or [(name, batch) for name in (*SMALL, *drawn) for batch in (1, 256)]
    extras = {"int8": ["ours in float32"], "bfloat16": ["our error", "its error"]}
    print(f"seed {settings.seed}, {settings.threads} threads, median ms\n")
    print_header("net", "batch", "convloom", *names, "ratio", *extras.get(settings.precision, ()))
    ratios = []
    for name, batch in cases:
        model, stem = drawn.get(name) or with_weights(name, settings.input), Path(name).stem
        with tempfile.TemporaryDirectory() as scratch:
            own = f"{stem}-{settings.seed}" if name in drawn else stem
            folder = (settings.files or Path(scratch)) / f"{own}-{batch}"
            folder.mkdir(parents=True, exist_ok=True)
            times, errors = race(name, model, batch, settings, folder)
        ratios.append(min(times[peer] for peer in names if peer in times) / times["convloom"])
        figures = [times.get(side, "no file") for side in ("convloom", *names)]
        extra = {"int8": [times.get("ours in float32")], "bfloat16": [f"{e:.1%}" for e in errors]}
        print_row(stem, batch, *figures, f"{ratios[-1]:.2f}x", *extra.get(settings.precision, ()))
    print()
    print_summary("all", ratios)


if __name__ == "__main__":
    main()
