"""Simulate an exported systolic folder as it stands, and compare it with the integer reference."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np

from convloom.data.progress import progress_bar
from convloom.deployment import Deployment, Folder, Verification, compare
from convloom.errors import ConvloomError
from convloom.graph import Array, Node
from convloom.hardware.systolic.export import design_of, open_hardware
from convloom.hardware.systolic.lowering import lower
from convloom.hardware.systolic.simulation import Runs, Simulator

# Enough work for one simulator process to be worth starting: a few seconds.
_CYCLES_PER_BATCH = 3_000_000


def verify_systolic(
    folder: Folder, deployment: Deployment, codes: Array, *, stalls: bool = False
) -> Verification:
    """Cycles run from the start command to the interrupt. Samples do not overlap."""
    core, design = deployment.core, design_of(folder)
    predicted = folder.settings.get("cycles")
    if not isinstance(predicted, int) or predicted < 1:
        raise ConvloomError(f"the manifest of {folder.path} is damaged; export again")
    executable = Simulator.build(open_hardware(folder.path).path)
    simulator = Simulator(executable, folder.path, predicted, stalls)
    runs = _run_in_batches(simulator, codes)

    *edges, size = accumulate(node.type.size for node in core.outputs)
    if runs.outputs.shape[1] != size:
        raise ConvloomError(f"the program in {folder.path} is another net's; export again")

    def probe(sample: int) -> dict[Node, Array]:
        memory = simulator.memory_after(codes[sample])
        return {
            layer.nodes[-1]: memory.take(layer.tensor.addresses(), mode="clip")
            for layer in lower(core, design).layers
            if not layer.is_partial
        }

    cycles = round(float(runs.cycles.mean()))
    macs = sum(node.op.macs(node) for node in core.nodes)
    figures = {
        "cycles_per_sample": cycles,
        "latency_cycles": cycles,
        "predicted_cycles": predicted,
        "multipliers": design.multipliers,
        "utilisation": macs / (cycles * design.multipliers),
        "bytes_read": int(runs.bytes_read[0]),
        "bytes_written": int(runs.bytes_written[0]),
    }
    outputs = np.split(runs.outputs, edges, 1)
    return compare(f"the {design}", deployment, codes, outputs, probe, figures)


def _run_in_batches(simulator: Simulator, codes: Array) -> Runs:
    size = math.ceil(_CYCLES_PER_BATCH / simulator.predicted_cycles)
    batches = [codes[start : start + size] for start in range(0, len(codes), size)]
    done = []
    with (
        progress_bar("Simulating", len(codes)) as advance,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):
        for runs in pool.map(simulator.run, batches):
            done.append(runs)
            advance(len(runs.cycles))
    return Runs(*map(np.concatenate, zip(*done, strict=True)))
