"""The engine that takes its steps through PyTorch: on a GPU, or on the CPU for tests."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from convloom.graph import Array, Constant, Graph, Input, Node, TensorType, planar_shape, rewritten
from convloom.graph.ops.normalization import BatchNorm, CumulativeBatchNorm
from convloom.training.engine import Batches, State, Workload
from convloom.training.process_group import connection_errors
from convloom.training.recipe import ADAM_BETAS, ADAM_EPSILON
from convloom.training.torch.convolutions import gains_from_channels_last, replace_convolutions
from convloom.training.torch.cuda_graph import Captured
from convloom.training.torch.losses import summed_loss
from convloom.training.torch.running import Placement, TorchRunner
from convloom.training.torch.translation import ModuleWriter

_RESIDENT_SHARE = 0.25  # of the GPU's memory, for the training set


class TorchEngine:
    def __init__(self, workload: Workload, state: State, placement: Placement) -> None:
        self._workload = workload
        self._placement = placement
        # On a CPU, channels last can corrupt PyTorch 2.13's heap.
        gains = gains_from_channels_last(workload, placement.precision)
        self._channels_last = placement.is_cuda and gains
        device = placement.device
        with placement.computing():
            self._loss = summed_loss(workload.loss, workload.graph.outputs[0].shape, device)
            self._state = {name: self._copied(array) for name, array in state.items()}
            for name in workload.parameters:
                self._state[name] = nn.Parameter(self._state[name])
            self._steps_taken = torch.zeros(len(workload.parameters), device=device)
            tensors = self._tensors()
            self._runner = TorchRunner(workload.graph, placement, tensors)
            self._module = self._in_training_mode(tensors)
        self._processes = distributed.get_world_size() if workload.all_reduce else 1
        # With momentum=None, PyTorch reads the count of batches on the host, which no capture may.
        cumulative = any(isinstance(node.op, CumulativeBatchNorm) for node in workload.live_norms)
        self._captures = placement.is_cuda and not cumulative
        self._captured: Captured | None = None
        self._resident: tuple[Array, Tensor] | None = None

    def _tensors(self) -> dict[Node, Tensor]:
        """Those that training and testing share."""
        workload = self._workload
        changing = workload.parameters | workload.statistics
        tensors = {node: self._state[name] for name, node in changing.items()}
        # DistributedDataParallel waits for a gradient of each parameter that asks for one.
        for node in {*workload.graph.parameters, *workload.forward.parameters} - tensors.keys():
            tensors[node] = nn.Parameter(self._copied(node.value), requires_grad=False)
        return tensors

    def _in_training_mode(self, tensors: dict[Node, Tensor]) -> nn.Module:
        workload, placement = self._workload, self._placement
        unreturned = len(workload.forward.outputs) - 1
        translation = ModuleWriter(
            _with_masks(workload), placement.device, tensors, unreturned=unreturned
        )
        for node, layer in translation.layers.items():
            if isinstance(node.op, BatchNorm):
                layer.train(node.inputs[3] in workload.statistics.values())
        if placement.device.type != "mps":  # on a CPU too, so that tests without a GPU cover it
            replace_convolutions(translation.module, placement.precision, self._channels_last)
        if not workload.all_reduce:
            return translation.module
        # Each process keeps its own running statistics, as under the native engine.
        syncs = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
        apart: dict[str, Any] = {syncs: False}
        return nn.parallel.DistributedDataParallel(translation.module, **apart)

    def train(self, block: Batches) -> Array:
        workload, tensor = self._workload, self._placement.tensor
        with self._placement.computing(tf32=self._placement.precision == "tf32"):
            self._steps_taken.fill_(block.first_step)
            labels = block.labels.reshape(-1, *workload.label_shape)
            per_sample = [self._samples(block), tensor(labels)]
            if workload.masks:
                per_sample.append(tensor(block.keys))
            rates = tensor(block.rates)
            losses = torch.empty_like(rates)
            for step, total in enumerate(block.totals.tolist()):
                batch = [x[step * workload.batch : (step + 1) * workload.batch] for x in per_sample]
                losses[step] = self._take_step(total, rates[step], batch)
            return losses.cpu().numpy()

    def logits(self, samples: Array) -> Array:
        return self._runner.outputs(samples)[0]

    def state(self) -> State:
        return {
            name: np.array(tensor.detach().cpu().numpy(), order="C")
            for name, tensor in self._state.items()
        }

    def _copied(self, array: Array) -> Tensor:
        tensor = torch.tensor(array.copy(), device=self._placement.device)
        if tensor.ndim == 4 and self._channels_last:
            return tensor.to(memory_format=torch.channels_last)
        return tensor

    def _samples(self, block: Batches) -> Tensor:
        """The block's samples, gathered and augmented on the device if the set fits there."""
        tensor = self._placement.tensor
        if self._placement.is_cuda:
            memory = torch.cuda.get_device_properties(self._placement.device).total_memory
            if block.source.nbytes > _RESIDENT_SHARE * memory:
                return tensor(block.samples())
        if self._resident is None or self._resident[0] is not block.source:
            self._resident = block.source, tensor(block.source)
        samples = self._resident[1].index_select(0, tensor(block.rows))
        return samples if block.moves is None else moved(samples, tensor(block.moves))

    def _take_step(self, total: int, rate: Tensor, batch: list[Tensor]) -> Tensor:
        if self._workload.all_reduce:
            with connection_errors():
                return self._step(total, rate, *batch)
        if not self._captures or total != self._workload.batch:
            return self._step(total, rate, *batch)
        if self._captured is None:
            self._captured = Captured(
                lambda *arguments: self._step(total, *arguments),
                [rate, *batch],
                [*self._state.values(), self._steps_taken],
            )
        return self._captured(rate, *batch)

    def _step(self, total: int, rate: Tensor, x: Tensor, labels: Tensor, *keys: Tensor) -> Tensor:
        self._module.zero_grad()
        placement = self._placement
        is_mixed = placement.precision == "bfloat16"
        with torch.autocast(placement.device.type, torch.bfloat16, is_mixed, cache_enabled=False):
            logits = self._module(x.float(), *keys)
        loss = self._loss(logits.float(), labels)
        # DistributedDataParallel averages over the processes, where a sum is wanted.
        # Scaling by a gradient argument instead would import SymPy, which takes half a second.
        torch.autograd.backward(loss * (self._processes / total))
        with torch.no_grad():
            self._update(rate)
        return loss.detach()

    def _update(self, rate: Tensor) -> None:
        """PyTorch's fused optimisers as functions, so that their state is ours to save."""
        recipe = self._workload.recipe
        groups: dict[float, list[tuple[str, Tensor]]] = {}
        for (name, node), taken in zip(
            self._workload.parameters.items(), self._steps_taken, strict=True
        ):
            is_weight = isinstance(node.op, Constant) and node.op.role == "weight"
            groups.setdefault(recipe.weight_decay if is_weight else 0.0, []).append((name, taken))
        for decay, members in groups.items():
            names, steps = map(list, zip(*members, strict=True))
            parameters = [self._state[name] for name in names]
            gradients = [_gradient(parameter) for parameter in parameters]
            moments = [[self._state[f"{name}.{kind}"] for name in names] for kind in recipe.moments]
            settings: dict[str, Any] = {"lr": rate, "weight_decay": decay, "maximize": False}
            if recipe.optimizer == "sgd":
                velocities: list[Any] = moments[0] if moments else []
                settings |= {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": False}
                sgd(parameters, gradients, velocities, fused=True, **settings)
            else:
                update = adamw if recipe.optimizer == "adamw" else adam
                beta1, beta2 = ADAM_BETAS
                settings |= {"beta1": beta1, "beta2": beta2, "eps": ADAM_EPSILON, "amsgrad": False}
                first, second = moments
                update(parameters, gradients, first, second, [], steps, fused=True, **settings)


def moved(samples: Tensor, moves: Tensor) -> Tensor:
    """`augment.moved`, as two gathers on the device."""
    pictures = samples.reshape(len(samples), *planar_shape(tuple(samples.shape[1:])))
    height, width = pictures.shape[2:]
    down, across, flips = moves.long().reshape(-1, 3, 1, 1, 1).unbind(1)
    rows = (torch.arange(height, device=moves.device)[:, None] + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=moves.device) + across).clamp(0, width - 1)
    columns = torch.where(flips > 0, width - 1 - columns, columns)
    pictures = pictures.gather(2, rows.expand_as(pictures))
    return pictures.gather(3, columns.expand_as(pictures)).reshape(samples.shape)


def _with_masks(workload: Workload) -> Graph:
    """The graph with a second input, the samples' keys, if it has any Dropout to draw from it."""
    keys = Input(TensorType((1,), "int32"))(name="keys")

    def masked(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        return workload.dropped(node, inputs[0], keys) if node in workload.masks else None

    graph = workload.forward
    new = rewritten(graph.outputs, masked)
    inputs = (*graph.inputs, keys) if workload.masks else graph.inputs
    return Graph(inputs, tuple(new[node] for node in graph.outputs))


def _gradient(parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
