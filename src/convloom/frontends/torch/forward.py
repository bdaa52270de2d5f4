"""One call of a module's `forward` on traced tensors, as a graph or a diagnosis."""

from collections.abc import Sequence
from contextlib import nullcontext

from torch import nn
from torch.utils import _pytree as pytree

from convloom.errors import ConvloomError
from convloom.frontends.diagnosis import BrokenNetError, checked
from convloom.frontends.importing.limits import check_tensor
from convloom.frontends.importing.tensor import Batch, BatchMixedError, BatchTensor
from convloom.frontends.importing.unknown import refuse_unknown
from convloom.frontends.torch.new_tensors import NewTensors
from convloom.frontends.torch.side_effects import on_one_device
from convloom.frontends.torch.traced import Traced
from convloom.frontends.torch.tracing import TraceEndedError, Tracer
from convloom.graph import Graph, Node, Shape, format_shape
from convloom.graph.ops.movement import Reshape
from convloom.support.names import Names


def traced_forward(
    module: nn.Module, tracer: Tracer, shapes: Sequence[Shape], samples: int, lenient: bool = False
) -> Graph:
    names, name = Names(), type(module).__name__
    inputs = []
    for shape in shapes:
        check_tensor(shape, "the input")
        inputs.append(BatchTensor.input(names.fresh("input"), (1, *shape), Batch(0, samples)))
    try:
        traced = [Traced(x, tracer) for x in inputs]
        new_tensors = NewTensors(traced[0]) if tracer.follows_new_tensors else nullcontext()
        with on_one_device(module), tracer.following_modules(), new_tensors:
            returned = module(*traced)
        outputs = _outputs(tracer, returned, name)
    except TraceEndedError as ended:
        if not lenient:
            refuse_unknown(tracer.unknown, name)
        outputs = (ended.node,)
    except BatchMixedError:
        raise _mixed(tracer, tracer.last or inputs[0]) from None
    except BrokenNetError:
        if tracer.last and tracer.last.ndim > 1 and tracer.last.single[0] > 1 and tracer.regrouping:
            raise _mixed(tracer, tracer.last) from None
        raise
    except (ConvloomError, MemoryError):
        raise
    except Exception as error:
        last = tracer.last or inputs[0]
        problem = f"PyTorch raised {type(error).__name__}: {error}"
        raise BrokenNetError(tracer.place or "forward", [last.node], problem) from error
    return Graph(tuple(x.node for x in inputs), outputs)


def _outputs(tracer: Tracer, returned: object, name: str) -> tuple[Node, ...]:
    leaves = [x for x in pytree.tree_leaves(returned) if x is not None]
    if not leaves or not all(isinstance(x, Traced) for x in leaves):
        raise ConvloomError(
            f"{name}.forward must return tensors that it computes from its input, "
            f"but returns a {type(returned).__name__}"
        )
    results = [tracer.result(x) for x in leaves]
    if not all(x.has_batch_axis for x in results):
        raise BatchMixedError
    return tuple(x.node for x in results)


def _mixed(tracer: Tracer, last: BatchTensor) -> ConvloomError:
    """Most often a `view` with a wrong size has regrouped the batch, some layers earlier."""
    if tracer.regrouping is None or last.has_batch_axis:
        return BrokenNetError(
            tracer.layer,
            [last.node],
            "it works across the samples of the batch",
            "axis 0 is the batch: count channels and classes from dim=1",
        )
    name, x, shape = tracer.regrouping
    if len(shape) > 1 and shape[0] == -1:
        try:
            checked(Reshape(shape[1:]), x.node, name=name)
        except BrokenNetError as error:
            return error
    return BrokenNetError(
        name,
        [x.node],
        f"it turns a batch of {format_shape(x.shape)} into {shape}, "
        "so the batch was merged with another axis or moved",
        "keep the batch as axis 0, as in flatten(x, 1) or x.view(len(x), -1)",
    )
