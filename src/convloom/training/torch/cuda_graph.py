"""A whole training step as one CUDA graph, so that its many small kernels cost one launch."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

_REHEARSALS = 3  # as in PyTorch's notes on CUDA graphs


class Captured:
    """`step`, for arguments of the shapes of `examples`. Each call overwrites the last result.

    `changed` are the tensors that a step updates. Capture needs rehearsals, in which libraries
    choose their kernels, and what that does to them is undone.
    """

    def __init__(
        self, step: Callable[..., Tensor], examples: Sequence[Tensor], changed: Sequence[Tensor]
    ) -> None:
        self._arguments = [example.clone() for example in examples]
        saved = [tensor.detach().clone() for tensor in changed]
        stream = _capture_stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_REHEARSALS):
                step(*self._arguments)
        torch.cuda.current_stream().wait_stream(stream)
        self._graph = torch.cuda.CUDAGraph()
        # By default any other thread that uses the GPU, as a DataLoader's does, ends the capture.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._result = step(*self._arguments)
        for tensor, value in zip(changed, saved, strict=True):
            tensor.detach().copy_(value)

    def __call__(self, *arguments: Tensor) -> Tensor:
        for slot, argument in zip(self._arguments, arguments, strict=True):
            slot.copy_(argument)
        self._graph.replay()
        return self._result


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """cuBLAS keeps tens of megabytes for each stream that it has ever run on."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
