"""Lifetimes to offsets: the one planner behind native code, C and the peak that `explain` gives."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Generic, TypeVar

import numpy as np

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
    """Largest first packs most nets best, but a chain of like sizes packs better in its order."""
    by_size = sorted(lifetimes, key=lambda key: -lifetimes[key].size)
    by_time = sorted(by_size, key=lambda key: lifetimes[key].first)
    plans = (_placed(keys, lifetimes, alignment) for keys in (by_size, by_time))
    return min(plans, key=lambda plan: plan.size)


def plan_centred(lifetimes: Mapping[Key, Lifetime], alignment: int = 1) -> Arena[Key]:
    """Those that share memory share its middle, so no first half lies on a second half."""
    slots: list[list[Key]] = []
    sizes: list[int] = []
    for key, life in sorted(lifetimes.items(), key=lambda item: item[1].first):
        free = [at for at, slot in enumerate(slots) if lifetimes[slot[-1]].last < life.first]
        at = min(
            free, key=lambda at: (max(life.size - sizes[at], 0), sizes[at]), default=len(slots)
        )
        if at == len(slots):
            slots, sizes = [*slots, []], [*sizes, 0]
        slots[at].append(key)
        sizes[at] = max(sizes[at], round_up(life.size, alignment))
    offsets = {
        key: start + (size - lifetimes[key].size) // (2 * alignment) * alignment
        for slot, size, start in zip(slots, sizes, accumulate(sizes, initial=0), strict=False)
        for key in slot
    }
    return Arena(offsets, sum(sizes))


def plan_with_handovers(
    lifetimes: Mapping[Key, Lifetime], periods: Sequence[Hashable], alignment: int = 1
) -> Arena[Key]:
    """Each takes the place of the last of its size to end in the period of its own first step."""
    chains: dict[Key, Lifetime] = {}
    heads: dict[Key, Key] = {}
    for key, life in sorted(lifetimes.items(), key=lambda item: item[1].first):
        ended = {
            head: chain.last
            for head, chain in chains.items()
            if chain.size == life.size
            and chain.last < life.first
            and periods[chain.last] == periods[life.first]
        }
        head = heads[key] = max(ended, key=ended.__getitem__, default=key)
        chains[head] = replace(chains.get(head, life), last=life.last)
    arena = plan_arena(chains, alignment)
    return Arena({key: arena.offsets[head] for key, head in heads.items()}, arena.size)


def _placed(keys: list[Key], lifetimes: Mapping[Key, Lifetime], alignment: int) -> Arena[Key]:
    """Each goes in the lowest gap left by those before it that it is alive with."""
    lives = [lifetimes[key] for key in keys]
    firsts, lasts = (
        np.array([life.first for life in lives]),
        np.array([life.last for life in lives]),
    )
    spans: list[tuple[int, int]] = []
    for placed, life in enumerate(lives):
        alive = np.flatnonzero((firsts[:placed] <= life.last) & (lasts[:placed] >= life.first))
        offset = 0
        for start, end in sorted(spans[other] for other in alive.tolist()):
            if offset + life.size <= start:
                break
            offset = max(offset, round_up(end, alignment))
        spans.append((offset, offset + life.size))
    offsets = {key: start for key, (start, _) in zip(keys, spans, strict=True)}
    return Arena(offsets, max((end for _, end in spans), default=0))
