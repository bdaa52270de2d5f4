"""In training, each kernel of a level fetches part of what later kernels will take from memory.

A level's kept tensors come from memory for every item. Left alone, the kernel that first touches
one would wait for it, and memory would idle during the products. So they are fetched in the order
of their use, at one pace through all of an item's kernels, and on into the next item.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convloom.graph import Array, Node
from convloom.kernels.target import Target
from convloom.native.compiler.stages import Stage
from convloom.native.compiler.steps import Step
from convloom.native.kernels.lookahead import FASTEST_PACE, PACE_BITS, Lookahead
from convloom.native.kernels.scope import Count, PackedConstant

_LEAST_RUN = 1024  # bytes
_SPARE_LEAD = 0.25  # of an item


class Run(NamedTuple):
    """Bytes of an item's kept memory."""

    start: int
    size: int


class _Call(NamedTuple):
    step: Step
    band: int
    share: float  # of the step's work


def fetch_ahead(
    stages: Sequence[Stage],
    kept: Mapping[Node, Run],
    pitch: int,
    target: Target,
    row_per_band: Callable[[Array], PackedConstant],
) -> None:
    """Give the stages kernels that fetch ahead. Items lie `pitch` bytes apart."""
    steps = [step for stage in stages for step in stage.steps if step.per_item]
    kernels = {id(step.kernel): step.kernel for step in steps}
    paced = {key: Lookahead(kernel, target) for key, kernel in kernels.items()}
    tables: dict[Step, Array] = {}
    each = (stage for stage in stages if stage.steps[0].per_item)
    for _, level in itertools.groupby(each, lambda stage: stage.steps[0].level):
        calls = [
            _Call(step, band, min(stage.band, step.parts - band * stage.band) / step.parts)
            for stage in level
            for band, step in itertools.product(range(stage.bands), stage.steps)
        ]
        cycles = np.array([paced[id(call.step.kernel)].cycles * call.share for call in calls])
        tables |= _tables(calls, cycles, kept, pitch)

    def fetching(step: Step) -> Step:
        if step not in tables:
            return step
        operands = (*step.operands, Count.KEPT, row_per_band(tables[step]))
        return replace(step, kernel=paced[id(step.kernel)].kernel, operands=operands)

    for stage in stages:
        stage.steps = list(map(fetching, stage.steps))


def _needs(calls: Sequence[_Call], kept: Mapping[Node, Run]) -> tuple[list[Run], Array]:
    """The runs in the order of first use, and how many bytes each call is the first to touch."""
    runs: list[Run] = []
    first_touched: dict[Step, int] = {}
    for step in dict.fromkeys(call.step for call in calls):
        touched = dict.fromkeys(kept[x] for x in step.operands if isinstance(x, Node) and x in kept)
        new = [run for run in touched if run.size >= _LEAST_RUN and run not in runs]
        first_touched[step] = sum(run.size for run in new)
        runs += new
    return runs, np.array([first_touched[call.step] * call.share for call in calls])


def _shared_out(runs: Sequence[Run], middles: Array, can_fetch: Array) -> tuple[Array, Array]:
    """For each call, its one run or -1, and how many items ahead. `middles` count bytes fetched.

    It is the run in which the middle of the call's share falls. A run that a long call passes over
    takes the nearest call that another can spare.
    """
    ends = np.cumsum([run.size for run in runs])
    items_ahead, within = np.divmod(middles, ends[-1])
    which = np.where(can_fetch, np.searchsorted(ends, within), -1)
    for number in sorted(set(range(len(runs))).difference(which.tolist())):
        is_spare = can_fetch & (np.bincount(which + 1)[which + 1] > 1)
        if is_spare.any():
            items = (middles - ends[number] + runs[number].size / 2) / ends[-1]
            at = np.where(is_spare, abs(items - items.round()), np.inf).argmin()
            which[at], items_ahead[at] = number, items[at].round()
    return which, items_ahead


def _tables(
    calls: Sequence[_Call], cycles: Array, kept: Mapping[Node, Run], pitch: int
) -> dict[Step, Array]:
    """For each band of the steps that fetch anything: the offset to start at, and the pace."""
    runs, needed = _needs(calls, kept)
    if not runs or not cycles.any():
        return {}
    fetched = cycles * (needed.sum() / cycles.sum())
    before = np.cumsum(fetched) - fetched
    # What a call needs is there when it starts, even if the estimates are rather wrong.
    lead = max(np.cumsum(needed) - before) + _SPARE_LEAD * needed.sum()
    middles = lead + before + fetched / 2
    which, items_ahead = _shared_out(runs, middles, cycles > 0)
    middles -= items_ahead * needed.sum()
    tables = {call.step: np.zeros((call.band + 1, 2), np.int64) for call in calls}
    for number, run in enumerate(runs):
        serving = np.flatnonzero(which == number).tolist()
        serving.sort(key=middles.__getitem__)
        done, total = 0, cycles[serving].sum()
        for at in serving:
            start = run.start + items_ahead[at] * pitch + run.size * done / total
            pace = np.ceil(min(run.size / total, FASTEST_PACE) * (1 << PACE_BITS))
            tables[calls[at].step][calls[at].band] = start, pace
            done += cycles[at]
    return {step: table for step, table in tables.items() if table.any()}
