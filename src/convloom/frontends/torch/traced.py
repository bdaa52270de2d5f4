"""The tensor that `forward` gets: a shape, a type and a layout, but no data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch.utils import _pytree as pytree

from convloom.errors import UnsupportedError
from convloom.frontends.importing.tensor import BatchTensor, Value

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# Float32 holds masks and counts exactly, and float64 to rounding. Other types round or wrap.
_HELD_AS_FLOAT32 = (torch.float32, torch.float64, torch.bool, torch.int32, torch.int64)

Strides = tuple[int, ...]


class Dispatcher(Protocol):
    device: torch.device

    def dispatch(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


@dataclass
class Memory:
    """What a tensor and its views share. A write through one leaves the others out of date."""

    writes: int = 0


@dataclass(frozen=True)
class Storage:
    """Where a tensor would lie. `strides` are None where they depend on PyTorch's kernels."""

    memory: Memory
    strides: Strides | None

    @staticmethod
    def contiguous(shape: tuple[int, ...]) -> "Storage":
        return Storage(Memory(), _row_major(shape))


@dataclass(frozen=True)
class Link:
    """`take` gives a view's value from its base's, and `put` the base's with a new view in it."""

    base: "Traced"
    take: Callable[[Value], Value]
    put: Callable[[Value, Value], Value]


class Traced(torch.Tensor):
    value: BatchTensor
    tracer: Dispatcher
    place: Storage
    writes_seen: int
    link: Link | None = None

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls,
        value: BatchTensor,
        tracer: Dispatcher,
        place: Storage | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> "Traced":
        place = place or Storage.contiguous(value.shape)
        self: Traced = cls._make_wrapper_subclass(
            cls, value.shape, place.strides, dtype=dtype, device=tracer.device
        )
        self.value, self.tracer, self.place = value, tracer, place
        self.writes_seen = place.memory.writes
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        return traced_among(args, kwargs)[0].tracer.dispatch(func, args, kwargs)

    @property
    def is_stale(self) -> bool:
        return self.writes_seen != self.place.memory.writes

    def holds(self, value: BatchTensor) -> None:
        self.value, self.writes_seen = value, self.place.memory.writes

    def with_bases(self) -> list["Traced"]:
        return [self, *(self.link.base.with_bases() if self.link else ())]

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, _: torch.Tensor) -> None:
        """PyTorch would swap the contents, and tell the dispatcher nothing."""
        raise UnsupportedError(
            "forward assigns to the .data of a tensor", "write it as x + (new - x).detach()"
        )

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> torch.Tensor:
        """PyTorch's method trusts the strides, even where we do not know them."""
        if self.place.strides is not None and self.is_contiguous(memory_format=memory_format):
            return self
        found: torch.Tensor = torch.ops.aten.contiguous(self, memory_format=memory_format)
        return found

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(size={tuple(self.shape)})"


def traced_among(*arguments: Any) -> list[Traced]:
    return [x for x in pytree.tree_leaves(arguments) if isinstance(x, Traced)]


def without_data(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What PyTorch says that an op returns, as tensors with no data."""
    args, kwargs = pytree.tree_map_only(torch.Tensor, _hollow, (args, kwargs))
    return func(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))


def _hollow(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _row_major(shape: tuple[int, ...]) -> Strides:
    return tuple(torch.empty(shape, device="meta").stride())


def result_dtype(
    kind: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], asked: torch.dtype | None
) -> torch.dtype:
    """The type of an op's first result. It refuses one that float32 cannot stand for."""
    floats = [x.dtype for x in traced_among(args, kwargs) if x.is_floating_point()]
    if func._schema.is_mutable:
        dtype: torch.dtype = args[0].dtype
    elif asked or kind in _COMPARISONS:
        dtype = asked or torch.bool
    else:
        dtype = (
            floats[0] if floats else pytree.tree_leaves(without_data(func, args, kwargs))[0].dtype
        )
    if kind in ("copy", "fill", "index_put") and not dtype.is_floating_point:
        raise UnsupportedError(f"it assigns to a tensor of dtype={dtype}")
    makes_constant = kind.startswith("new_") or kind.endswith("_like")
    if kind == "_to_copy":
        is_held = dtype in (*_HELD_AS_FLOAT32, torch.float16, torch.bfloat16)
    else:
        is_held = dtype in _HELD_AS_FLOAT32 and not (floats and dtype in (torch.int32, torch.int64))
    if not (is_held or makes_constant):
        raise UnsupportedError(f"it computes in dtype={dtype}")
    return dtype


def result_storage(
    kind: str,
    func: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    shapes: list[tuple[int, ...]],
) -> list[Storage]:
    """Where each of an op's results lies. One that may or may not be a view counts as one."""
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    x = tensors[0]
    if "dropout" in kind and isinstance(x, Traced) and not (args[1] and args[2]):
        return [x.place]  # it gives back its very input
    if isinstance(x, Traced) and (func.is_view or kind in ("clone", "_to_copy")):
        if x.place.strides is None:
            memory = x.place.memory if func.is_view else Memory()
            return [Storage(memory, None) for _ in shapes]
        source = _hollow(x)
        found = pytree.tree_leaves(func(source, *args[1:], **_layout_only(kwargs)))
        return [
            Storage(
                x.place.memory if y.untyped_storage() is source.untyped_storage() else Memory(),
                y.stride(),
            )
            for y in found
        ]
    strides = (x.place.strides if isinstance(x, Traced) else x.stride() for x in tensors)
    plain = all(s == _row_major(x.shape) for s, x in zip(strides, tensors, strict=True))
    return [Storage.contiguous(shape) if plain else Storage(Memory(), None) for shape in shapes]


def _layout_only(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name not in ("device", "pin_memory")}
