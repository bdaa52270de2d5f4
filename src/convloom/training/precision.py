"""The precision of training steps, and which devices have it."""

import warnings
from typing import Literal, get_args

from convloom.errors import ConvloomWarning
from convloom.support.options import check_choice, option
from convloom.training.engine import Workload

StepPrecision = Literal["float32", "tf32", "bfloat16"]

_MACS_WORTH_ROUNDING = 1e9  # in a batch's forward pass; a smaller step waits on launches


def check_step_precision(precision: StepPrecision) -> None:
    check_choice("precision", precision, get_args(StepPrecision))


def on_device(precision: StepPrecision, device: str) -> StepPrecision:
    """`precision`, or float32 with a warning. The native engine asks its processor itself."""
    needs_a_gpu = precision == "tf32" or (precision == "bfloat16" and device == "cuda")
    if needs_a_gpu and not _has_tensor_cores(device):
        owner = "this GPU" if device in ("cuda", "mps") else "a CPU"
        message = f"{owner} cannot multiply {precision}, so the model trains in float32"
        warnings.warn(message, ConvloomWarning, stacklevel=2)
        return "float32"
    return precision


def speed_note(workload: Workload, device: str, precision: StepPrecision) -> str:
    """PyTorch rounds convolutions to TF32 unasked, so its users expect that speed."""
    macs = workload.batch * sum(node.op.macs(node) for node in workload.graph.nodes)
    if precision != "float32" or macs < _MACS_WORTH_ROUNDING or not _has_tensor_cores(device):
        return ""
    return (
        f"this GPU is faster with {option('precision', 'tf32')}, which is PyTorch's default, "
        f"or {option('precision', 'bfloat16')}"
    )


def _has_tensor_cores(device: str) -> bool:
    """Those for TF32 and bfloat16 came with Ampere. Older GPUs emulate bfloat16, slowly."""
    if device != "cuda":
        return False
    import torch

    return torch.cuda.get_device_capability() >= (8, 0)
