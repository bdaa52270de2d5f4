"""The statements of the kernel language, and the builder that kernels are written with.

Python's `for` unrolls; `with k.loop(n)` and the generators below emit a loop.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from convloom.kernels.index import Index, IndexLike, Pointer
from convloom.kernels.values import UNBOUNDED, ElementType, Value


@dataclass(frozen=True)
class Load:
    """A `pinned` load is neither moved nor merged, which keeps a register tile from spilling."""

    name: Value
    pointer: Pointer
    pinned: bool = False


@dataclass(frozen=True)
class Store:
    pointer: Pointer
    value: Value


@dataclass(frozen=True)
class Let:
    """Declare a name or a variable, with its value."""

    name: Value
    value: Value


@dataclass(frozen=True)
class Assign:
    variable: Value
    value: Value


@dataclass(frozen=True)
class Loop:
    counter: Value
    start: Index
    stop: Index
    body: list["Statement"]
    at_most: float = math.inf  # rounds, where the bounds of its ends do not tell

    @property
    def rounds(self) -> float:
        return min(self.at_most, (self.stop - self.start).bounds[1])


@dataclass(frozen=True)
class If:
    """With `repeat`, a while loop."""

    condition: Value
    body: list["Statement"]
    repeat: bool = False


@dataclass(frozen=True)
class Effect:
    """What only a processor's printer knows: atomics, calls, prefetches and the float mode."""

    kind: str
    name: Value
    operands: tuple[Value | Pointer, ...]


Statement = Load | Store | Let | Assign | Loop | If | Effect


@dataclass
class Kernel:
    """A function under construction. Its parameters are pointers and indices."""

    parameters: list[Pointer | Value] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)
    names: int = 0

    def _name(
        self,
        hint: str,
        element: ElementType,
        lanes: int = 1,
        bounds: tuple[float, float] = UNBOUNDED,
        op: str = "name",
    ) -> Value:
        self.names += 1
        return Value(op, element, lanes, detail=(hint, self.names), bounds=bounds)

    def pointer_parameter(self, hint: str, element: ElementType) -> Pointer:
        pointer = Pointer(self._name(hint, "index"), element)
        self.parameters.append(pointer)
        return pointer

    def index_parameter(self, hint: str, bounds: tuple[float, float] = UNBOUNDED) -> Index:
        name = self._name(hint, "index", bounds=bounds)
        self.parameters.append(name)
        return Index.of(name)

    def load(self, pointer: Pointer, hint: str = "x", *, pinned: bool = False) -> Value:
        name = self._name(hint, pointer.word or pointer.element, pointer.offset.lanes)
        self.body.append(Load(name, pointer, pinned))
        return name

    def store(self, pointer: Pointer, value: Value) -> None:
        self.body.append(Store(pointer, value.cast(pointer.element).widened(pointer.offset.lanes)))

    def let(self, value: Value, hint: str = "t") -> Value:
        """Compute `value` here, and name it."""
        name = self._name(hint, value.element, value.lanes, value.bounds)
        self.body.append(Let(name, value))
        return name

    def variable(self, initial: Value, hint: str = "v") -> Value:
        """An expression that holds a variable reads it when its statement runs."""
        variable = self._name(hint, initial.element, initial.lanes, op="variable")
        self.body.append(Let(variable, initial))
        return variable

    def assign(self, variable: Value, value: Value) -> None:
        self.body.append(Assign(variable, value.widened(variable.lanes)))

    def effect(self, kind: str, *operands: Value | Pointer) -> Value:
        name = self._name(kind, "index")
        self.body.append(Effect(kind, name, operands))
        return name

    @contextmanager
    def _block(self, statement: Loop | If) -> Iterator[None]:
        self.body.append(statement)
        outer, self.body = self.body, statement.body
        try:
            yield
        finally:
            self.body = outer

    @contextmanager
    def loop(
        self, stop: IndexLike, start: IndexLike = 0, hint: str = "i", at_most: float = math.inf
    ) -> Iterator[Index]:
        start, stop = Index.of(start), Index.of(stop)
        bounds = start.bounds[0], stop.bounds[1] - 1
        if stop - start == 1:
            yield start
            return
        if bounds[0] == bounds[1]:
            with self.when(start < stop):
                yield Index(int(bounds[0]))
            return
        counter = self._name(hint, "index", bounds=bounds)
        with self._block(Loop(counter, start, stop, [], at_most)):
            yield Index.of(counter)

    @contextmanager
    def when(self, *conditions: Value, repeat: bool = False) -> Iterator[None]:
        """Run the block if all the conditions hold; with `repeat`, for as long as they do."""
        if not conditions:
            yield
            return
        with self._block(If(all_of(*conditions), [], repeat)):
            yield


def all_of(first: Value, *others: Value) -> Value:
    return first & all_of(*others) if others else first
