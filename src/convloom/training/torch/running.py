"""Run a graph through PyTorch, on NumPy arrays."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convloom.errors import ConvloomError
from convloom.graph import Array, Graph, Node
from convloom.support.options import option
from convloom.training.precision import StepPrecision
from convloom.training.torch.translation import ModuleWriter


@dataclass(frozen=True)
class Placement:
    """A PyTorch device, and the settings under which convloom computes on it."""

    device: torch.device
    threads: int | None = None
    precision: StepPrecision = "float32"
    """Of training steps. All else is float32."""

    @staticmethod
    def on(device: str, threads: int | None, precision: StepPrecision = "float32") -> "Placement":
        """`device` is one of `devices.DEVICES`."""
        return Placement(torch.device(device.removeprefix("torch-")), threads, precision)

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def tensor(self, array: Array) -> Tensor:
        """On the CPU it shares the array's memory, so it is only to be read."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "not writable"
            return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    @contextmanager
    def computing(self, tf32: bool = False) -> Iterator[None]:
        """Repeatable results, whatever the caller's own settings, which are put back after."""
        threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
        torch.set_num_threads(self.threads or threads)
        torch.set_default_dtype(torch.float32)
        try:
            with (
                _repeatable_kernels(tf32),
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(self.device.type, enabled=False),
            ):
                yield
        except torch.OutOfMemoryError as error:
            raise ConvloomError(
                "the GPU is out of memory",
                f"use a smaller batch, input or net, or {option('device', 'cpu')}",
            ) from error
        finally:
            torch.set_num_threads(threads)
            torch.set_default_dtype(dtype)


@contextmanager
def _repeatable_kernels(tf32: bool) -> Iterator[None]:
    """`cudnn.flags` would leave TF32 on for dense layers, and it fails after `fp32_precision`."""
    backends: Any = torch.backends
    settings: list[tuple[Any, str, object]] = [
        (backends.cudnn, "benchmark", False),
        (backends.cudnn, "deterministic", True),
    ]
    if torch.__version__ >= "2.9":
        on_gpu = backends.cudnn.conv, backends.cuda.matmul
        on_cpu = backends.mkldnn.conv, backends.mkldnn.matmul
        settings += [(kind, "fp32_precision", "tf32" if tf32 else "ieee") for kind in on_gpu]
        settings += [(kind, "fp32_precision", "ieee") for kind in on_cpu]
    else:
        settings += [(kind, "allow_tf32", tf32) for kind in (backends.cudnn, backends.cuda.matmul)]
    with ExitStack() as undo:
        for owner, name, value in settings:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class TorchRunner:
    """`tensors` stand in for those constants, so that a runner can follow a net as it trains."""

    def __init__(
        self, graph: Graph, placement: Placement, tensors: Mapping[Node, Tensor] | None = None
    ) -> None:
        self._graph = graph
        self._placement = placement
        with placement.computing():
            self._module = ModuleWriter(graph, placement.device, tensors).module.eval()
        widest = max(node.type.size for node in graph.nodes if node.type.batched)
        self._batch = max(1, (1 << (26 if placement.is_cuda else 21)) // widest)

    def outputs(self, *inputs: Array) -> tuple[Array, ...]:
        with self._placement.computing(), torch.no_grad():
            parts = [
                self._batch_outputs([x[start : start + self._batch] for x in inputs])
                for start in range(0, len(inputs[0]) or 1, self._batch)
            ]
            return tuple(torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))

    def _batch_outputs(self, inputs: list[Array]) -> tuple[Tensor, ...]:
        tensors = map(self._placement.tensor, inputs)
        typed = (
            tensor.float() if node.type.dtype == "float32" else tensor
            for tensor, node in zip(tensors, self._graph.inputs, strict=True)
        )
        outputs = self._module(*typed)
        return outputs if isinstance(outputs, tuple) else (outputs,)
