"""A tracer that follows parameters too, and notes where gradients stop.

The graph for inference takes whatever PyTorch computes from parameters as a stored value. Here a
parameter is a traced tensor, so that weight normalisation and tied weights stay in the graph.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from convloom.errors import UnsupportedError
from convloom.frontends.importing.layers import computed, scaled
from convloom.frontends.importing.tensor import BatchTensor, per_sample
from convloom.frontends.torch.aten_elementwise import detached
from convloom.frontends.torch.aten_random import random_mask
from convloom.frontends.torch.side_effects import (
    named_tensors,
    random_state,
    torch_random_state,
)
from convloom.frontends.torch.traced import Traced, traced_among
from convloom.frontends.torch.tracing import Tracer, Weights
from convloom.frontends.torch.variables import ModuleState
from convloom.graph import Node
from convloom.graph.ops.normalization import BatchNorm

OWN_LOOP = "train it with a loop of your own, and give convloom the result"


class _Watcher(TorchDispatchMode):
    """Reports the ops on ordinary tensors too."""

    def __init__(self, tracer: "VariableTracer") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tracer = tracer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tracer.intercept(func, args, kwargs or {})


class VariableTracer(Tracer):
    """`norms` are the BatchNorm nodes that use the batch's statistics, in the order called."""

    def __init__(
        self,
        module: nn.Module,
        weights: Weights,
        follows_new_tensors: bool,
        state: ModuleState,
        samples: int,
        for_training: bool,
    ) -> None:
        super().__init__(module, weights, follows_new_tensors)
        self.for_training = for_training
        self.norms: list[Node] = []
        self._module, self._state, self._samples = module, state, samples
        self._stand_ins: dict[int, tuple[torch.Tensor, Traced]] = {}
        self._results: list[tuple[str, Traced]] = []
        self._batched: BatchTensor | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Autograd records nothing, which keeps ops whole, but `no_grad` still shows."""
        module, drawn = self._module, random_state()
        tensors = {key: (id(x), x.data_ptr()) for key, x in named_tensors(module).items()}
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            _Watcher(self),
        ):
            yield
        for key, x in named_tensors(module).items():
            if isinstance(x, Traced) or (id(x), x.data_ptr()) != tensors.get(key):
                raise UnsupportedError(f"forward replaces {key}", OWN_LOOP)
        if random_state() != drawn:
            raise UnsupportedError("forward draws random numbers from Python or NumPy", OWN_LOOP)
        for name, x in self._results:
            if x.grad_fn is not None:  # nothing else gives one while autograd is off
                function = type(x.grad_fn).__name__.removesuffix("Backward")
                raise UnsupportedError(
                    f"{name} is in {function}, an autograd Function with its own backward",
                    f"write it with ordinary ops and detach(), or {OWN_LOOP}",
                )
            if x._backward_hooks:
                raise UnsupportedError(f"the result of {name} has a hook on its gradient", OWN_LOOP)

    def intercept(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kind, place = func.overloadpacket.__name__, self.place or "forward"
        written = args[0] if func._schema.is_mutable else None
        for target in pytree.tree_leaves((written, kwargs.get("out"))):
            if key := self._owner(target):
                if key.endswith(("._u", "._v", "weight_u", "weight_v")):
                    raise UnsupportedError(
                        f"{place} uses spectral_norm, which changes {key} at each step", OWN_LOOP
                    )
                raise UnsupportedError(f"{place} changes {key} in place", OWN_LOOP)
        if kind == "batch_norm" and args[5]:
            for running in filter(torch.is_tensor, args[3:5]):
                self._state.follow(running)
        args, kwargs = pytree.tree_map_only(torch.Tensor, self._stand_in, (args, kwargs))
        if operands := traced_among(args, kwargs):
            self._batched = next((x.value for x in operands if per_sample(x.value)), self._batched)
            return self._with_gradient_flags(func, args, kwargs, operands)
        if kind == "bernoulli_" and (mask := self._bernoulli(*args)):
            self._stand_ins[id(args[0])] = args[0], Traced(mask, self)
            return args[0]
        before = torch_random_state() if torch.Tag.nondeterministic_seeded in func.tags else None
        found = func(*args, **kwargs)
        if before is not None and (kwargs.get("generator") or before != torch_random_state()):
            raise UnsupportedError(f"{place} draws random numbers with {kind}", OWN_LOOP)
        return found

    def _owner(self, x: object) -> str | None:
        if isinstance(x, Traced):
            shared = (
                real for real, y in self._stand_ins.values() if y.place.memory is x.place.memory
            )
            x = next(shared, None)
        return self._state.owner(x) if isinstance(x, torch.Tensor) else None

    def _stand_in(self, x: torch.Tensor) -> torch.Tensor:
        if id(x) not in self._stand_ins and (node := self._state.variables.get(id(x))):
            value = BatchTensor.of(node, node.shape, None)
            traced = Traced(value, self)
            traced.requires_grad = x.requires_grad
            self._stand_ins[id(x)] = x, traced
        if not isinstance(x, Traced):
            self._state.check_is_no_stale_view(x)
        return self._stand_ins[id(x)][1] if id(x) in self._stand_ins else x

    def _bernoulli(self, x: torch.Tensor, p: object = 0.5) -> BatchTensor | None:
        """Zeros and ones for each sample, which is how stochastic depth is written."""
        batched = self._batched
        if not (self.for_training and batched and batched.has_batch_axis):
            return None
        if x.shape[:1] != (self._samples,) or not isinstance(p, float) or not 0 < p <= 1:
            return None
        mask = random_mask(batched, (1, *x.shape[1:]), 1 - p, self._name("bernoulli"))
        return computed(scaled(mask, p))

    def _with_gradient_flags(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[Traced]
    ) -> Any:
        """Run the op, and mark its results as autograd would."""
        learns = any(base.requires_grad for x in operands for base in x.with_bases())
        stops = learns and not torch.is_grad_enabled()
        written = traced_among(args[0]) if func._schema.is_mutable else []
        written = [base for x in written for base in x.with_bases()]
        if stops and self.for_training and any(x.requires_grad for x in written):
            raise UnsupportedError(
                f"{self.layer} works in place, under no_grad, on a tensor that has a gradient",
                "write it as x + (new - x).detach()",
            )
        if stops and self.for_training and written:
            written[0].link = None  # its base would get the value with its gradient
        found = self.dispatch(func, args, kwargs)
        for base in written[1:] if learns and not stops else ():
            base.requires_grad = True
        detaches = func.overloadpacket.__name__ in ("detach", "detach_")
        for x in traced_among(found):
            if not func._schema.is_mutable and any(x is operand for operand in operands):
                continue
            if stops:
                x.value = detached(x.value, self.for_training)
                x.link = None if self.for_training else x.link
            if x.grad_fn is None:
                x.requires_grad = learns and not stops and not detaches and x.is_floating_point()
            self._results.append((self.layer, x))
        return found

    def _converted(
        self, kind: str, func: Any, arguments: dict[str, Any], name: str, **context: Any
    ) -> Any:
        if (
            kind != "batch_norm"
            or not arguments["training"]
            or not per_sample(arguments["x"].value)
        ):
            return super()._converted(kind, func, arguments, name, **context)
        norm = self._running[-1]
        tracks = arguments["running_mean"] is not None
        if tracks and norm in self._state.counters and norm.momentum is None:
            context["batches"] = self._state.follow(self._state.counters[norm], (1,))
            arguments = arguments | {"momentum": 0.0}
        found = super()._converted(kind, func, arguments, name, **context)
        node = found.node
        while not isinstance(node.op, BatchNorm):
            node = node.inputs[0]
        self.norms.append(node)
        return found
