"""A compiled program as plain data: object code, constants, and the calls to make.

It holds no addresses, graph or kernels, so it can be stored, and loaded in another process.
"""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convloom.graph import Array, Node
from convloom.native.compiler.program import Program, Space
from convloom.native.compiler.stages import Stage
from convloom.native.compiler.steps import Step
from convloom.native.disk_cache import MODELS
from convloom.native.jit import object_code
from convloom.native.kernels.scope import Count, Operand
from convloom.native.memory import aligned
from convloom.native.runtime import Counter

_WORTH_SHARING = 8_000  # the least cycles that repay sharing a phase with waiting threads

# The slots of a call's frame. The addresses of the graph's inputs and outputs come last.
ZERO, SAMPLES, ITEMS, BUNDLES, *_SPACE_SLOTS, FIRST_END = range(5 + len(Space))
SLOT = dict(zip(Space, _SPACE_SLOTS, strict=True))


class _Argument(NamedTuple):
    """A row of the table of operands."""

    slot: int = ZERO
    offset: int = 0
    counter: int = Counter.ITEM
    stride: int = 0
    per_band: int = 0


class Tree(NamedTuple):
    """A row of one of the runtime's tables: its rows in the next table, and its other fields."""

    children: Sequence[Any]
    fields: Sequence[int]


@dataclass(frozen=True, eq=False)
class Binary:
    constants: Array
    code: Sequence[bytes]  # object files
    symbols: Sequence[str]  # for each step, as are `names`
    names: Sequence[str]
    cycles: float  # for one item
    samples: int  # in an item
    bundles: int  # the most that the items make, or 0 for one each
    ends: int  # inputs and outputs
    pitches: Sequence[int]  # for each space, the bytes from one copy to the next
    fills: Sequence[Sequence[int]]  # a space, two offsets, and the byte that lies between them
    whole: Sequence[Tree]  # the phases, if threads share out the items
    split: Sequence[Tree] | None  # or if they share out the stages of one item after another

    @staticmethod
    def of(program: Program, cores: int = 1) -> "Binary":
        steps = program.steps
        code, symbols = object_code([step.kernel for step in steps], cores)
        splits = all(step.per_item for step in steps)
        return Binary(
            constants=program.constants(aligned(program.sizes[Space.CONSTANT])),
            code=code,
            symbols=symbols,
            names=[step.name for step in steps],
            cycles=sum(step.cycles for step in steps),
            samples=program.machine.samples,
            bundles=program.machine.bundles,
            ends=len(program.graph.inputs) + len(program.graph.outputs),
            pitches=list(map(program.pitch, Space)),
            fills=program.fills,
            whole=_Planner(program, split=False).phases(),
            split=_Planner(program, split=True).phases() if splits else None,
        )

    @staticmethod
    def cached(key: str, program: Callable[[], Program], cores: int = 1) -> "Binary":
        """From the disk, or else built and left there. With an empty `key` it is only built."""
        if key and (stored := MODELS.read(key)) is not None:
            return Binary.from_bytes(stored)
        binary = Binary.of(program(), cores)
        if key:
            MODELS.write(key, *binary.to_parts())
        return binary

    def to_parts(self) -> tuple[bytes | Array, ...]:
        """The constants go first, so that they can be used where they are read."""
        fields = {k: v for k, v in vars(self).items() if k not in ("constants", "code")}
        starts = np.cumsum([len(self.constants), *map(len, self.code)], dtype=np.int64)
        ending = np.append(starts, len(starts)).tobytes()
        return self.constants, *self.code, json.dumps(fields).encode(), ending

    @staticmethod
    def from_bytes(content: Array) -> "Binary":
        end = -8 * (int(content[-8:].view(np.int64)[0]) + 1)
        constants, *code, fields = np.split(content[:end], content[end:-8].view(np.int64))
        return Binary(constants, [part.tobytes() for part in code], **json.loads(fields.tobytes()))


class _Planner:
    def __init__(self, program: Program, *, split: bool) -> None:
        self.program, self.split = program, split
        ends = (*program.graph.inputs, *program.graph.outputs)
        self._end_slots = {node: slot for slot, node in enumerate(ends, FIRST_END)}

    def phases(self) -> list[Tree]:
        def level(stage: Stage) -> object:
            return stage.steps[0].level if self._per_item(stage) else stage

        phases = [list(members) for _, members in itertools.groupby(self.program.stages, level)]
        return [Tree(list(map(self._stage, phase)), self._sharing(phase)) for phase in phases]

    def _stage(self, stage: Stage) -> Tree:
        steps = [
            Tree([self._operand(operand, stage, step) for operand in step.operands], ())
            for step in stage.steps
        ]
        return Tree(steps, (stage.bands,))

    def _per_item(self, stage: Stage) -> bool:
        return stage.steps[0].per_item and not self.split

    def _sharing(self, phase: Sequence[Stage]) -> tuple[bool, int, bool]:
        per_item = self._per_item(phase[0])
        is_bundled = any(Count.TURN in step.operands for stage in phase for step in stage.steps)
        share = self.program.machine.bundle if is_bundled else 1 if per_item else 1 / phase[0].bands
        task = sum(stage.cycles for stage in phase) * share
        return per_item, max(2, math.ceil(_WORTH_SHARING / task)), is_bundled

    def _count(self, count: Count, stage: Stage) -> _Argument:
        machine, pitch = self.program.machine, self.program.pitch
        return {
            Count.FIRST_PART: _Argument(per_band=stage.band),
            Count.LAST_PART: _Argument(offset=stage.band, per_band=stage.band),
            Count.SAMPLES_LEFT: _Argument(SAMPLES, stride=-machine.samples),
            Count.ITEMS: _Argument(ITEMS),
            Count.ITEM_BYTES: _Argument(offset=pitch(Space.KEPT)),
            Count.BUNDLES: _Argument(BUNDLES),
            Count.BUNDLE_BYTES: _Argument(offset=pitch(Space.BUNDLE)),
            Count.TURN: _Argument(counter=Counter.TURN, stride=1),
            Count.KEPT: _Argument(SLOT[Space.KEPT], stride=pitch(Space.KEPT)),
        }[count]

    def _operand(self, operand: Operand, stage: Stage, step: Step) -> _Argument:
        program = self.program
        if step.fills and operand in (Count.FIRST_PART, Count.LAST_PART):
            stride, start, rows = step.fills
            if operand is Count.LAST_PART:
                return _Argument(offset=start + rows, per_band=stride)
            held = rows - stride
            return _Argument(ZERO, start + held, Counter.RESTARTS, -held, stride)
        if isinstance(operand, Count):
            return self._count(operand, stage)
        if isinstance(operand, Node) and operand in self._end_slots:
            size = program.layouts[operand].size * np.dtype(operand.type.dtype).itemsize
            return _Argument(self._end_slots[operand], stride=size * operand.type.batched)
        place = program.places[operand]
        counter = {
            Space.KEPT: Counter.ITEM if step.per_item else None,
            Space.BUNDLE: Counter.BUNDLE if step.per_item else None,
            Space.ITEM: None if self.split else Counter.THREAD,
            Space.BAND: Counter.THREAD,
        }.get(place.space)
        stride = 0 if counter is None else program.pitch(place.space)
        return _Argument(SLOT[place.space], place.offset, counter or 0, stride, place.per_band)
