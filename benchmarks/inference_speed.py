"""Inference through `cl.compile` against ONNX Runtime, OpenVINO and ncnn, side by side.

    python benchmarks/inference_speed.py [--int8] [--seed N] [--only NAME...] [MODEL...]

Each peer gets a file with a fixed batch, full float32, and the better of one thread and all.
MODELs, such as other people's ONNX files, are timed at batch 1 instead of the usual nets.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its own stub, which sends nothing
# ruff: noqa: E402

import ncnn
import numpy as np
import onnx
import onnxruntime
import openvino
import pnnx
from onnxruntime import quantization
from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed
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
from convloom.model import Model
from convloom.native.host import thread_count
from convloom.quantization import quantize_graph

SMALL, LARGE = ("lenet", "resnet8", "dscnn"), ("resnet18", "mobilenetv2")


def saved(model, x, path):
    model.save(path)
    proto = onnx.load(path)
    make_input_shape_fixed(proto.graph, proto.graph.input[0].name, x.shape)
    onnx.save(proto, path)
    return path


def with_onnxruntime(path, x, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    return partial(session.run, None, {session.get_inputs()[0].name: x})


def with_openvino(path, x, threads):
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(x, shared_memory=True))
    return lambda: request.infer(share_outputs=True).to_tuple()


def with_ncnn(path, x, threads):
    """ncnn has no batches, so it takes one sample after another."""
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.load_param(str(path.with_suffix(".ncnn.param")))
    net.load_model(str(path.with_suffix(".ncnn.bin")))
    names = sorted(net.output_names(), key=lambda name: (len(name), name))

    def one(sample):
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(sample))
        return [np.array(extractor.extract(name)[1]) for name in names]

    return lambda: [np.stack(outputs) for outputs in zip(*map(one, x), strict=True)]


def converted_for_ncnn(model, x, folder):
    path = saved(model, x[:1], folder / "single.onnx")
    converter = Path(pnnx.__file__).with_name("pnnx")
    done = subprocess.run([converter, path.name, "fp16=0"], cwd=folder, capture_output=True)
    return path if done.returncode == 0 else None


def ordinary_int8(path, x):
    """As ONNX Runtime's own tool quantises: int8 weights, whose products may saturate."""

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{onnx.load(path).graph.input[0].name: x}])

        def get_next(self):
            return next(self.batches, None)

    out, unsigned = path.with_name("ordinary.onnx"), quantization.QuantType.QUInt8
    quantization.quantize_static(path, out, Reader(), per_channel=True, activation_type=unsigned)
    return out


def agree(ours, theirs, tolerance):
    allowed = tolerance * max(np.abs(output).max() for output in ours)
    return len(ours) == len(theirs) and all(
        a.size == b.size and np.abs(a - b.reshape(a.shape)).max() <= allowed
        for a, b in zip(ours, theirs, strict=True)
    )


def race(model, batch, threads, int8, folder):
    x = np.random.default_rng(0).standard_normal((batch, *model.input_shape), np.float32)
    x = x.astype(model.graph.inputs[0].type.dtype)
    path = saved(model, x, folder / "float.onnx")
    if int8:
        ordinary = ordinary_int8(path, x)
        model = Model(quantize_graph(model.graph, x))
        peers = {
            "ORT": (with_onnxruntime, saved(model, x, folder / "exact.onnx"), 0),
            "ORT, own int8": (with_onnxruntime, ordinary, None),
            "OpenVINO, own int8": (with_openvino, ordinary, None),
        }
    else:
        peers = {
            "ORT": (with_onnxruntime, path, 1e-4),
            "OpenVINO": (with_openvino, path, 1e-3),
            "ncnn": (with_ncnn, converted_for_ncnn(model, x, folder), 1e-3),
        }
    run = cl.compile(model, threads)
    ours = run.outputs(x)
    contenders = {("convloom", threads): partial(run, x)}
    for peer, (prepare, file, tolerance) in peers.items():
        for count in {1, threads} if file else ():
            call = prepare(file, x, count)
            if tolerance is None or agree(ours, call(), tolerance):
                contenders[peer, count] = call
            elif peer == "ORT":
                raise SystemExit("convloom and ONNX Runtime disagree")
    times = best_of_each(medians(contenders))
    return times["convloom"], {peer: times.get(peer, "does not convert") for peer in peers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--input", help="a sample's shape, for a file that leaves it free")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    parser.add_argument("--threads", type=int, default=thread_count())
    settings = parser.parse_args()

    drawn = drawn_nets(settings.seed)
    cases = [(name, batch) for name in (*SMALL, *drawn) for batch in (1, 256)]
    cases += [(name, 1) for name in LARGE]
    if settings.models:
        cases = [(name, 1) for name in settings.models]
    print(f"seed {settings.seed}, {settings.threads} threads, median ms\n")
    ratios = {}
    for name, batch in cases:
        if settings.only and name not in settings.only:
            continue
        model = drawn.get(name) or with_weights(name, settings.input)
        with tempfile.TemporaryDirectory() as folder:
            ours, peers = race(model, batch, settings.threads, settings.int8, Path(folder))
        if not ratios:
            print_header("net", "batch", "convloom", *peers, "ratio")
        timed = [time for time in peers.values() if isinstance(time, float)]
        ratio = ratios[name, batch] = (peers["ORT"] if settings.int8 else min(timed)) / ours
        print_row(Path(name).stem, batch, ours, *peers.values(), f"{ratio:.2f}x")
    print()
    print_summary("all", list(ratios.values()))
    print_summary("named", [ratio for (name, _), ratio in ratios.items() if name in SMALL + LARGE])


if __name__ == "__main__":
    main()
