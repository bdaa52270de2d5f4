"""Pretrained ResNet-18 and MobileNetV2 against PyTorch, and what importing and compiling cost.

    python benchmarks/imported_models.py RESNET18.safetensors MOBILENETV2.safetensors

The weights are named in torch_twins.py. Each time is that of a fresh process with an empty kernel
cache, from before `import convloom` to the first result.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch_twins import INPUT_SHAPE, MobileNetV2, ResNet18, export, pretrained

import convloom as cl

COLD_START = """
import json, sys, time
start = time.perf_counter()
import numpy, convloom
model = convloom.load(sys.argv[1])
loaded = time.perf_counter()
convloom.compile(model)(numpy.zeros((1, *model.input_shape), "float32"))
nodes = sum(bool(node.inputs) for node in model.graph.nodes)
print(json.dumps([nodes, loaded - start, time.perf_counter() - loaded]))
"""


def report_agreement(net, path):
    x = np.random.default_rng(0).standard_normal((4, *INPUT_SHAPE), np.float32)
    with torch.no_grad():
        expected = net(torch.from_numpy(x)).numpy()
    for route, model in [("ONNX file", path), ("from_torch", cl.from_torch(net, INPUT_SHAPE))]:
        error = np.abs(cl.compile(model)(x) - expected).max() / np.abs(expected).max()
        print(f"{path.stem:14} {route:11} differs from PyTorch by {error:.1e} of the largest logit")


def report_cold_start(path):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"CONVLOOM_CACHE": cache}
        output = subprocess.check_output([sys.executable, "-c", COLD_START, path], env=environment)
    nodes, loading, compiling = json.loads(output)
    print(
        f"{path.stem:14} {nodes:5} nodes: import {loading:.2f} s + compile {compiling:.2f} s "
        f"= {loading + compiling:.2f} s"
    )


def varied_net(layers):
    """No two layers have one shape, so no kernel can serve twice."""
    return [[cl.conv(8 + index, 3, padding="same"), cl.relu()] for index in range(layers)]


def deep_net(layers):
    """The same ten widths over and over. Each layer's own slope keeps its last kernel distinct."""
    return [
        [cl.conv(8 + index % 10 * 11, 3, padding="same"), cl.leaky_relu((1 + index) / 1000)]
        for index in range(layers)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("resnet18", type=Path)
    parser.add_argument("mobilenetv2", type=Path)
    weights = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for net, source in [(ResNet18(), weights.resnet18), (MobileNetV2(), weights.mobilenetv2)]:
            path = folder / f"{type(net).__name__}.onnx"
            export(pretrained(net, source), path)
            report_agreement(net, path)
            report_cold_start(path)
        for net in (deep_net, varied_net):
            for layers in (10, 100):
                path = folder / f"{net.__name__}-{layers}.onnx"
                cl.export(net(layers), "onnx", path, input_shape=(3, 16, 16))
                report_cold_start(path)


if __name__ == "__main__":
    main()
