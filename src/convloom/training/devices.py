"""Where the arithmetic runs: in our own kernels ("cpu"), or through PyTorch."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Protocol

from convloom.errors import ConvloomError
from convloom.frontends.torch.installed import has_torch, require_torch
from convloom.graph import Array, Graph
from convloom.graph.ops.linear import QuantizeLinear
from convloom.support.options import check_choice, option
from convloom.training import agreement

DEVICES = ("auto", "cpu", "cuda", "mps", "torch-cpu")
# For each core: it finishes a smaller job sooner than PyTorch imports and the GPU starts.
_MACS_WORTH_A_GPU = 1.5e11


class Inference(Protocol):
    def outputs(self, *inputs: Array) -> tuple[Array, ...]: ...


# One of DEVICES, or what runs a graph elsewhere, as on an FPGA board.
Device = str | Callable[[Graph], Inference]


def resolved(device: str) -> str:
    """The device that "auto" stands for here. Any other is checked."""
    check_choice("device", device, DEVICES)
    if device == "auto":
        return "cuda" if has_torch() and _driver_sees_a_gpu() and _usable("cuda") else "cpu"
    asked, or_cpu = option("device", device), f"or use {option('device', 'cpu')}"
    if device != "cpu":
        require_torch(asked)
    if device == "cuda" and not _usable(device):
        remedy = (
            "install a CUDA build of PyTorch (see pytorch.org/get-started)"
            if _driver_sees_a_gpu()
            else "it needs an NVIDIA GPU, its driver and a CUDA build of PyTorch"
        )
        raise ConvloomError(f"{asked}: PyTorch sees no GPU", f"{remedy}, {or_cpu}")
    if device == "mps" and not _usable(device):
        raise ConvloomError(
            f"{asked}: PyTorch sees no Apple GPU", f"it needs a Mac with Apple silicon, {or_cpu}"
        )
    return device


def runner(
    graph: Graph, device: Device = "auto", threads: int | None = None, samples: int = 1
) -> Inference:
    """`graph` as a function. "auto" takes a GPU only for a float net, and for enough `samples`."""
    if callable(device):
        return device(graph)
    if device != "auto":
        return _on(graph, resolved(device), threads)
    from convloom.native.host import thread_count

    macs = samples * sum(node.op.macs(node) for node in graph.nodes)
    small = macs < _MACS_WORTH_A_GPU * thread_count(threads)
    device = "cpu" if small or computes_integers(graph) else resolved(device)
    return _on(graph, device, threads) if device == "cpu" else _OnTrial(graph, device, threads)


def _on(graph: Graph, device: str, threads: int | None) -> Inference:
    if device == "cpu":
        from convloom.native.compiled import Compiled, Outline

        return Compiled(graph, threads, outline=Outline.of(graph, keyed=True))
    from convloom.training.torch.running import Placement, TorchRunner

    return TorchRunner(graph, Placement.on(device, threads))


class _OnTrial:
    """Runs on `device` if its first batch agrees with the CPU's, and else on the CPU."""

    def __init__(self, graph: Graph, device: str, threads: int | None) -> None:
        self._graph, self._device, self._threads = graph, device, threads
        self._chosen: Inference | None = None

    def outputs(self, *inputs: Array) -> tuple[Array, ...]:
        self._chosen = self._chosen or self._tried([x[: agreement.SAMPLES] for x in inputs])
        return self._chosen.outputs(*inputs)

    def _tried(self, inputs: list[Array]) -> Inference:
        on = cache(lambda device: _on(self._graph, device, self._threads))
        expected = on("cpu").outputs(*inputs)

        def compare() -> str:
            found = on(self._device).outputs(*inputs)
            return next(filter(None, map(agreement.outputs_difference, expected, found)), "")

        if reason := agreement.objection(compare):
            agreement.warn_of_fallback(self._device, reason)
        return on("cpu" if reason else self._device)


def computes_integers(graph: Graph) -> bool:
    """Whether it is quantised, by us or by another tool. Only our own kernels run such a graph."""
    return any(
        node.type.quantization or isinstance(node.op, QuantizeLinear) for node in graph.nodes
    )


def _usable(device: str) -> bool:
    import torch

    return torch.cuda.is_available() if device == "cuda" else torch.backends.mps.is_available()


def _driver_sees_a_gpu() -> bool:
    """Ask NVIDIA's driver itself, so that a machine with no GPU never imports PyTorch."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)
