"""Follow a module's `forward` through PyTorch's dispatcher, and build our graph as it goes.

`forward` gets tensors that have a shape and no data, and the dispatcher reports each op on them.
`torch.fx` and `torch.export` give a whole graph or none; this keeps the sound part of a broken
net, follows branches on shapes, and computes nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from convloom.errors import ShapeError, UnsupportedError
from convloom.frontends.diagnosis import BrokenNetError
from convloom.frontends.importing.limits import MAX_NODES, LimitError, check_tensor
from convloom.frontends.importing.tensor import BatchTensor, Value, per_sample
from convloom.frontends.importing.unknown import NO_SUCH_OP, unknown_result
from convloom.frontends.torch import aten_layers, aten_movement, aten_norms, aten_random  # noqa: F401 (converters)
from convloom.frontends.torch.aten import CONVERTERS, bound, converted
from convloom.frontends.torch.aten_elementwise import unequal
from convloom.frontends.torch.new_tensors import WritesToConstantError
from convloom.frontends.torch.side_effects import named_tensors
from convloom.frontends.torch.traced import (
    Link,
    Storage,
    Traced,
    result_dtype,
    result_storage,
    traced_among,
    without_data,
)
from convloom.frontends.torch.views import putting_back, refresh, write
from convloom.graph import Array, Node, Shape
from convloom.graph.ops.unknown import Unknown
from convloom.support.names import Names

_OWN_PADDING = (nn.Conv1d, nn.Conv2d)
_READS_A_VALUE = ("item", "is_nonzero", "_local_scalar_dense", "equal")
_WRITES_TO_CONSTANT = "writes in place into a tensor that is not computed from the input"
_STALE = "it reads a tensor that was changed in place through a slice or a view"


class TraceEndedError(Exception):
    """`forward` cannot go on past `node`, an unknown op whose result has no known shape."""

    def __init__(self, node: Node) -> None:
        self.node = node


class Weights:
    """Copies of PyTorch's tensors. One tensor gives one array, so shared layers stay shared."""

    def __init__(self) -> None:
        self._copies: dict[object, tuple[torch.Tensor, Array]] = {}

    def array(self, tensor: torch.Tensor) -> Array:
        key = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        values = (
            tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None).numpy()
        )
        # `forward` may have changed a tensor in place since it was last read.
        if key not in self._copies or not _same_bytes(self._copies[key][1], values):
            self._copies[key] = (
                tensor,
                np.array(values, order="C"),
            )  # held, so that its address is not reused
        return self._copies[key][1]


def _same_bytes(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


class Tracer:
    """Converts each op as it is dispatched, and remembers enough to say what went wrong.

    `layer` and `last` are the latest name and tensor. `regrouping` is the name, input and new shape
    of the latest op that took the batch off axis 0.
    """

    for_training = False

    def __init__(self, module: nn.Module, weights: Weights, follows_new_tensors: bool) -> None:
        self.follows_new_tensors = follows_new_tensors
        # `forward` may make a tensor on its input's device, and combine that with a weight.
        on_gpu = (x.device for x in named_tensors(module).values() if x.is_cuda)
        self.device = next(on_gpu, torch.device("cpu"))
        self.unknown: list[Node] = []
        self.layer = ""
        self.last: BatchTensor | None = None
        self.regrouping: tuple[str, BatchTensor, Shape] | None = None
        self._weights = weights
        self._paths = {id(child): path for path, child in module.named_modules()}
        sized = filterfalse(nn.parameter.is_lazy, module.parameters())
        self._parameters = {parameter.data_ptr() for parameter in sized}
        self._running: list[nn.Module] = []
        self._names = Names()
        self._outer_name: str | None = None
        self._ops = 0

    @property
    def place(self) -> str:
        """The path of the module that is running."""
        return self._paths[id(self._running[-1])] if self._running else ""

    @contextmanager
    def following_modules(self) -> Iterator[None]:
        def enter(module: nn.Module, _: object) -> None:
            if id(module) in self._paths:
                self._running.append(module)

        def leave(module: nn.Module, *_: object) -> None:
            if id(module) in self._paths:
                self._running.pop()

        with (
            nn.modules.module.register_module_forward_pre_hook(enter),
            nn.modules.module.register_module_forward_hook(leave),
        ):
            yield

    def dispatch(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._ops += 1
        if self._ops > MAX_NODES:
            raise LimitError("forward runs too many ops", MAX_NODES)
        kind = func.overloadpacket.__name__
        writes = func._schema.is_mutable
        kind = kind.removesuffix("_") if writes else kind
        operands = traced_among(args, kwargs)
        for x in operands:
            refresh(x)
        if any(per_sample(x.value) for x in operands):
            name = self.layer = self._outer_name or self._name(kind)
        else:  # arithmetic on parameters uses up no name, so a layer has one name in every graph
            name = self.layer = f"{self.place}.{kind.strip('_')}".lstrip(".")
        if writes and not (self.follows_new_tensors or traced_among(args[0])):
            raise WritesToConstantError(f"{name} {_WRITES_TO_CONSTANT}")
        try:
            _check_traceable(kind, operands, args[0] if writes else None, _has_out(func))
            if writes and kind in ("transpose", "t"):
                raise UnsupportedError("it turns its input in place", f"write x = x.{kind}(...)")
            if kind == "index_put" and any(x.dtype != torch.bool for x in traced_among(args[1])):
                raise UnsupportedError("its indices must be stored in the model, not computed")
            if kind not in CONVERTERS:
                return self._decomposed(func, args, kwargs, name)
            arguments = bound(func._schema, args, kwargs)
            found = self._converted(kind, func, arguments, name)
            dtype = result_dtype(kind, func, args, kwargs, arguments.get("dtype"))
            if dtype == torch.bool and kind in ("add", "sum", "_to_copy"):
                found = unequal(name, found, 0)
            shapes = [x.shape for x in pytree.tree_leaves(found)]
            places = [] if writes else result_storage(kind, func, args, kwargs, shapes)
        except UnsupportedError as error:
            op = Unknown(kind, None, str(error) or NO_SUCH_OP)
            hollow = _shapes_of(func, args, kwargs)
            found, places, arguments = self._unknown(op, name, operands, hollow), [], {}
            if func.is_view:  # so that a write through it is not lost
                places = [
                    Storage(operands[0].place.memory, None) for _ in pytree.tree_leaves(found)
                ]
            dtype = pytree.tree_leaves(hollow)[0].dtype
        except BrokenNetError:
            raise
        except ShapeError as error:
            sources = [x.value.node for x in operands]
            raise BrokenNetError(name, sources, error.problem, error.remedy) from None
        if writes and isinstance(args[0], Traced):
            return self._overwritten(args[0], found)
        source = operands[0].value
        if isinstance(found, BatchTensor) and source.has_batch_axis and not found.has_batch_axis:
            asked = tuple(args[1]) if kind in ("view", "reshape") else found.shape
            self.regrouping = name, source, asked
        remaining = iter(places)
        results = pytree.tree_map(
            lambda x: self._wrapped(x, name, next(remaining, None), dtype), found
        )
        self._link(kind, func, arguments, pytree.tree_leaves(results))
        return results

    def _link(self, kind: str, func: Any, arguments: dict[str, Any], results: list[Any]) -> None:
        """Tie each result that is a view to its base."""
        base = arguments.get("x")
        if not isinstance(base, Traced) or (kind == "detach" and self.for_training):
            return

        def take(position: int, whole: Value) -> Any:
            values = {**arguments, "x": whole}
            found = converted(kind, func._schema, values, name="", for_training=self.for_training)
            return pytree.tree_leaves(found)[position]

        shapes = [tuple(x.shape) for x in results]
        for position, x in enumerate(results):
            if isinstance(x, Traced) and x.place.memory is base.place.memory:
                put = putting_back(kind, arguments, shapes[:position])
                x.link = put and Link(base, partial(take, position), put)

    def _name(self, kind: str) -> str:
        """A layer of torch.nn gives its name to its op. A function is named within its module."""
        module = self._running[-1] if self._running else None
        is_layer = type(module).__module__.startswith("torch.nn") and self.place
        if is_layer and not (kind == "pad" and isinstance(module, _OWN_PADDING)):
            return self._names.fresh(self.place)
        return self._names.fresh(f"{self.place}.{kind.strip('_')}".lstrip("."))

    def _converted(
        self, kind: str, func: Any, arguments: dict[str, Any], name: str, **context: Any
    ) -> Any:
        learned = any(map(self._is_parameter, pytree.tree_leaves(arguments)))
        values = pytree.tree_map_only(torch.Tensor, self._value, arguments)
        context |= {"name": name, "learned": learned, "for_training": self.for_training}
        return converted(kind, func._schema, values, **context)

    def _is_parameter(self, x: object) -> bool:
        if not isinstance(x, torch.Tensor) or isinstance(x, Traced):
            return False
        return x.data_ptr() in self._parameters

    def _value(self, x: torch.Tensor) -> Value:
        return x.value if isinstance(x, Traced) else self._weights.array(x)

    def _decomposed(self, func: Any, args: Any, kwargs: dict[str, Any], name: str) -> Any:
        """The op as PyTorch itself builds it from simpler ones, if we know all of those."""
        outer, known = self._outer_name, len(self.unknown)
        self._outer_name = name
        try:
            found = func.decompose(*args, **kwargs)
        except TraceEndedError:
            found = NotImplemented
        finally:
            self._outer_name = outer
        if found is NotImplemented or len(self.unknown) > known:
            ops = (node.op for node in self.unknown[known:])
            reason = next((op.reason for op in ops if isinstance(op, Unknown)), "")
            del self.unknown[known:]
            raise UnsupportedError(reason)
        return found

    def _unknown(self, op: Unknown, name: str, operands: list[Traced], shapes: Any) -> Any:
        def result(shape: Shape | None) -> BatchTensor:
            found = unknown_result(op, [x.value for x in operands], shape, name)
            self.unknown.append(found.node)
            if not isinstance(found, BatchTensor):
                raise TraceEndedError(found.node)
            return found

        if shapes is None:
            return result(None)
        return pytree.tree_map_only(torch.Tensor, lambda x: result(tuple(x.shape)), shapes)

    def _wrapped(
        self, x: Value, name: str, place: Storage | None, dtype: torch.dtype
    ) -> torch.Tensor:
        if not isinstance(x, BatchTensor):
            return torch.tensor(x).to(self.device, dtype)
        check_tensor(x.single, name)
        self.last = x
        return Traced(x, self, place, dtype)

    def _overwritten(self, x: Traced, value: BatchTensor) -> Traced:
        if value.shape != x.value.shape:
            raise BrokenNetError(
                value.node.name,
                value.node.inputs or [x.value.node],
                "it works in place, and cannot change the shape of its input",
                "write it as x = x + y, or with the method that has no trailing _",
            )
        write(x, value)
        self.last = value
        return x

    def result(self, x: Traced) -> BatchTensor:
        """An output of `forward`."""
        refresh(x)
        if not x.is_stale:
            return x.value
        op = Unknown("output", x.value.node.shape, _STALE)
        return replace(x.value, node=op(x.value.node, name="output"))


def _check_traceable(kind: str, operands: list[Traced], written: object, has_out: bool) -> None:
    if kind in _READS_A_VALUE:
        raise UnsupportedError("forward's course depends on the values of a tensor")
    if any(x.is_stale for x in operands):
        raise UnsupportedError(_STALE)
    if has_out:
        raise UnsupportedError("it is given out=")
    if written is not None and not isinstance(written, Traced):
        raise UnsupportedError(f"it {_WRITES_TO_CONSTANT}")


def _has_out(func: Any) -> bool:
    return any(argument.is_out for argument in func._schema.arguments)


def _shapes_of(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`without_data`, or None if PyTorch cannot say."""
    if func._schema.is_mutable and (_has_out(func) or not isinstance(args[0], Traced)):
        return None
    try:
        found = without_data(func, args, kwargs)
    except (RuntimeError, ValueError, TypeError, IndexError):
        return None
    return found if all(map(torch.is_tensor, pytree.tree_leaves(found))) else None
