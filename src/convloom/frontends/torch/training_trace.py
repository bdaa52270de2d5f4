"""How a module trains: `forward` traced in both modes, or the reason why it cannot be."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from convloom.errors import ConvloomError, UnsupportedError
from convloom.frontends.importing.tensor import same_graph
from convloom.frontends.importing.tidy import tidied
from convloom.frontends.importing.unknown import refuse_unknown
from convloom.frontends.torch.forward import traced_forward
from convloom.frontends.torch.side_effects import (
    attributes_restored,
    generators_restored,
    modes_restored,
    numbers,
)
from convloom.frontends.torch.tracing import Weights
from convloom.frontends.torch.variable_tracing import OWN_LOOP, VariableTracer
from convloom.frontends.torch.variables import (
    ModuleState,
    check_statistics,
    variables_as_constants,
)
from convloom.graph import Graph, Shape
from convloom.graph.modes import Modes, ModuleRecord

_BATCH_SIZES = (2, 7)  # far apart, so that an attribute which holds the size is no counter


def module_record(
    module: nn.Module,
    shapes: Sequence[Shape],
    weights: Weights,
    graph: Graph,
    follows_new_tensors: bool,
) -> ModuleRecord:
    """A module that cannot be trained can still be run, so a refusal is kept for later."""
    try:
        with (
            modes_restored(module),
            attributes_restored(module),
            redirect_stdout(io.StringIO()),
            generators_restored(),
        ):
            entries = module.state_dict().items()
            state = {key: weights.array(x) if torch.is_tensor(x) else x for key, x in entries}
            return ModuleRecord(graph, state, _modes(module, shapes, weights, follows_new_tensors))
    except ConvloomError as error:
        cause, remedy = error.problem or str(error), error.remedy
    except (
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:  # as for sparse tensors, which have no array
        cause, remedy = f"tracing it raised {type(error).__name__}: {error}", OWN_LOOP
    problem = f"{type(module).__name__} cannot be trained as PyTorch would train it: {cause}"
    return ModuleRecord(graph, {}, refusal=(problem, remedy))


def _modes(
    module: nn.Module, shapes: Sequence[Shape], weights: Weights, follows_new_tensors: bool
) -> Modes:
    # A module that is wholly in eval mode, as pretrained ones come, holds no layer there.
    held = [child for child in module.modules() if module.training and not child.training]
    module.train()
    for child in held:
        child.training = False
    _check_hooks(module)
    _check_scripted_norms(module)
    state = ModuleState(module)
    for norm in module.modules():  # counting a batch must not touch the user's tensor
        if isinstance(norm, _BatchNorm) and norm.num_batches_tracked is not None:
            state.counters[norm] = norm.num_batches_tracked
            norm.num_batches_tracked = norm.num_batches_tracked.clone()

    def trace(samples: int, for_training: bool) -> tuple[Graph, int]:
        tracer = VariableTracer(module, weights, follows_new_tensors, state, samples, for_training)
        with tracer.watching():
            graph = traced_forward(module, tracer, shapes, samples)
        graph = replace(graph, outputs=(*tracer.norms, *graph.outputs))
        refuse_unknown(graph.nodes, "it")
        return graph, len(tracer.norms)

    history, traces = [numbers(module)], []
    for samples in _BATCH_SIZES:
        traces.append(trace(samples, for_training=True))
        history.append(numbers(module))
    _check_counters(*history)
    (training, norms), (again, _) = traces
    if not same_graph(training, again):
        raise UnsupportedError(
            "in training mode its result depends on the size of the batch, or on earlier steps",
            OWN_LOOP,
        )
    module.eval()
    evaluation, _ = trace(2, for_training=False)
    # Tidied as one graph, the two share their frozen weights too.
    both = tidied(Graph(evaluation.inputs + training.inputs, evaluation.outputs + training.outputs))
    inputs, outputs = len(evaluation.inputs), len(evaluation.outputs)
    evaluation = Graph(both.inputs[:inputs], both.outputs[:outputs])
    training = Graph(both.inputs[inputs:], both.outputs[outputs:])
    check_statistics(training)
    arrays = {key: weights.array(tensor) for key, tensor in state.followed.items()}
    constants = variables_as_constants(both, arrays)
    return Modes(evaluation, training, norms, frozenset()).with_variables(constants)


def _check_hooks(module: nn.Module) -> None:
    hooked = [
        path or "the module"
        for path, child in module.named_modules()
        if child._backward_hooks or child._backward_pre_hooks
    ]
    hooked += [
        key
        for key, x in module.named_parameters()
        if x._backward_hooks or x._post_accumulate_grad_hooks
    ]
    if nn.modules.module._global_backward_hooks or nn.modules.module._global_backward_pre_hooks:
        hooked.append("every module")
    if hooked:
        raise UnsupportedError(
            f"{hooked[0]} has a hook on its gradient", f"remove it, or {OWN_LOOP}"
        )


def _check_scripted_norms(module: nn.Module) -> None:
    for path, child in module.named_modules():
        is_scripted = isinstance(child, torch.jit._script.RecursiveScriptModule)
        if is_scripted and child.training and hasattr(child, "num_batches_tracked"):
            raise UnsupportedError(
                f"{path or 'it'} is a BatchNorm in TorchScript",
                "give the module as it was before torch.jit",
            )


def _check_counters(*history: dict[str, float]) -> None:
    """A counter may switch a branch on at some later step, which no trace would show."""
    first, second, third = history
    for name in sorted(first.keys() & second.keys() & third.keys()):
        if second[name] - first[name] == third[name] - second[name] != 0:
            raise UnsupportedError(f"forward counts its calls in {name}", OWN_LOOP)
