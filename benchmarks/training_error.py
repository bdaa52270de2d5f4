"""How far bfloat16 moves a first step from float32's, beside how far PyTorch's autocast does.

    python benchmarks/training_error.py [--batch N] MODEL...

Each error is the length of the difference from PyTorch in float32, over the length of that result.
"""

import argparse

import numpy as np
import torch
from side_by_side import print_header, print_row, with_weights

from convloom.training.engine import Batches, Workload
from convloom.training.native import NativeEngine
from convloom.training.recipe import Recipe
from convloom.training.torch.engine import TorchEngine
from convloom.training.torch.running import Placement


def first_step(engine, x, workload):
    """The loss and the gradient."""
    before, rows = engine.state(), np.arange(len(x))
    labels = (rows % workload.graph.outputs[0].type.size).astype(np.int32)
    rates, totals = np.ones(1, np.float32), np.full(1, len(x), np.int32)
    loss = engine.train(Batches(x, rows, labels, labels, None, 0, rates, totals))
    after, names = engine.state(), workload.parameters
    return loss, np.concatenate([(before[name] - after[name]).ravel() for name in names])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--batch", type=int, default=32)
    settings = parser.parse_args()
    print_header("net", "engine", "error of the loss", "of the gradient")
    for name in settings.models:
        model, batch = with_weights(name), settings.batch
        x = np.random.default_rng(0).standard_normal((batch, *model.input_shape), np.float32)
        workload = Workload(model.graph, Recipe(batch, optimizer="sgd", lr=1), batch)
        state, cpu = workload.initial_state(), torch.device("cpu")
        exact = first_step(TorchEngine(workload, state, Placement(cpu, None)), x, workload)
        engines = {
            "convloom, float32": NativeEngine(workload, state),
            "convloom, bfloat16": NativeEngine(workload, state, precision="bfloat16"),
            "PyTorch, autocast": TorchEngine(workload, state, Placement(cpu, None, "bfloat16")),
        }
        for label, engine in engines.items():
            pairs = zip(first_step(engine, x, workload), exact, strict=True)
            errors = (
                np.linalg.norm(found - wanted) / np.linalg.norm(wanted) for found, wanted in pairs
            )
            print_row(name, label, *map(float, errors))


if __name__ == "__main__":
    main()
