"""Which function writes the kernel of a group, and what it needs of its operands."""

from convloom.graph import Node
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.reduction import BatchSum, Reduce
from convloom.native.kernels import mapping, winograd
from convloom.native.kernels.convolution import ConvolutionKernel
from convloom.native.kernels.layout import Halo
from convloom.native.kernels.outer_products import OuterProducts
from convloom.native.kernels.scope import Scope
from convloom.native.kernels.sparse import SparseKernel
from convloom.native.kernels.sweeps import sweeps
from convloom.native.kernels.transposing import Transposition
from convloom.native.kernels.weight_gradient import WeightGradient
from convloom.native.ops import SparseConv, Total
from convloom.native.tiles import FromTiles, ToTiles

# These read their operands by address, so the operands must be in memory and not the caller's.
ADDRESSING = (Conv, ConvInputGradient, ConvWeightGradient, ToTiles, FromTiles, BatchSum, Total)
ANCHORS = (*ADDRESSING, Reduce)


def halo(node: Node) -> Halo:
    """The zeros that `node` reads around the last axes of its first operand."""
    match node.op:
        case Conv(window=window) | ConvInputGradient(window=window):
            axes = [zip(*(sweep.halo for sweep in axis), strict=True) for axis in sweeps(node)]
            return tuple((max(before), max(after)) for before, after in axes)[2 - window.rank :]
        case ConvWeightGradient(window=window) | ToTiles(window=window):
            return window.padding
    return ()


def emit(scope: Scope) -> None:
    _emit_loops(scope)
    if scope.group.sums:
        mapping.clear_sums(scope)


def _emit_loops(scope: Scope) -> None:
    anchor = scope.group.anchor
    if anchor is None and not scope.group.sums and (transposition := Transposition.of(scope)):
        transposition.emit(scope)
        return
    if anchor is None:
        mapping.emit_map(scope)
        return
    match anchor.op:
        case SparseConv():
            SparseKernel(scope, anchor).emit()
        case Conv() | ConvInputGradient():
            ConvolutionKernel(scope, anchor).emit()
        case ConvWeightGradient() as op:
            (WeightGradient if scope.samples > 1 else OuterProducts)(scope, anchor, op).emit()
        case ToTiles() as op:
            winograd.emit_to_tiles(scope, anchor, op)
        case FromTiles() as op:
            winograd.emit_from_tiles(scope, anchor, op)
        case Reduce() as op:
            mapping.emit_reduce(scope, anchor, op)
        case BatchSum() if scope.samples > 1:
            mapping.emit_batch_sum(scope, anchor)
        case BatchSum() | Total():
            mapping.emit_total(scope, anchor)
