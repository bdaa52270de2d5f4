"""Lifetimes to offsets: the one planner behind native code, C and the peak that `explain` gives."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Lifetime:
    """`size` bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Arena(Generic[Key]):
    offsets: dict[Key, int]
    size: int


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def plan_arena(lifetimes: Mapping[Key, Lifetime], alignment: int = 1) -> Arena[Key]:
    """Place the largest first, each in the lowest gap left by those that it is alive with."""
    offsets: dict[Key, int] = {}
    taken: dict[int, list[tuple[int, int]]] = {}  # by step, so long chains take linear time
    for key, life in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        steps = range(life.first, life.last + 1)
        offset = 0
        for start, end in sorted({span for step in steps for span in taken.get(step, ())}):
            if offset + life.size <= start:
                break
            offset = max(offset, round_up(end, alignment))
        offsets[key] = offset
        for step in steps:
            taken.setdefault(step, []).append((offset, offset + life.size))
    return Arena(offsets, max((offsets[k] + lifetimes[k].size for k in offsets), default=0))
