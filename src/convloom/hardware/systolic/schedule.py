"""From stages to the commands that run them, and the weight image that the commands read."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import product

import numpy as np

from convloom.errors import UnsupportedError
from convloom.graph.rounding import CODES
from convloom.graph.types import Array
from convloom.hardware.systolic.commands import (
    NOTHING,
    Command,
    Finish,
    Load,
    Lookup,
    Loops,
    Multiply,
    Region,
    Scale,
    Store,
)
from convloom.hardware.systolic.design import LANES, Design
from convloom.hardware.systolic.layout import Tensor
from convloom.hardware.systolic.lowering import MAX_MEMORY_BYTES, Layer, Lowered
from convloom.hardware.systolic.stage import Stage
from convloom.hardware.systolic.tiling import Tiling, best_tiling
from convloom.hardware.systolic.timing import BURST_CELLS, QUEUE_DEPTH
from convloom.hardware.systolic.wiring import Slot, Wiring

MAX_COMMANDS = 2_000_000
# Blocks up to this size are stored once however often they recur, as identities and tables do.
_SHARED_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Schedule:
    """`owners` holds the number of the layer that each command works for.

    The first cell of `weights` is left free for a stamp.
    """

    commands: list[Command]
    owners: list[int]
    weights: bytearray
    weights_address: int


@dataclass(frozen=True)
class _Step:
    """One filling of the tile buffer, and the weights that it meets."""

    slots: list[Slot]
    tap_rows: range
    tap_columns: range
    weights: Region


def schedule(lowered: Lowered, design: Design) -> Schedule:
    scheduler = _Scheduler(design, lowered.cells)
    for number, layer in enumerate(lowered.layers):
        scheduler.add_layer(number, layer)
    return scheduler.finish()


class _Scheduler:
    def __init__(self, design: Design, tensor_cells: int) -> None:
        self.design = design
        address = math.ceil(tensor_cells / BURST_CELLS) * BURST_CELLS
        self.result = Schedule([], [], bytearray(LANES), address)
        self.stored: dict[bytes, Region] = {}
        self.layer = 0
        # The last job's output commands. They go between the next job's, since all at once they
        # would fill their queue and hold up the loads behind them.
        self.waiting: deque[tuple[Command, int]] = deque()
        self.settings: dict[type[Command], Region] = {}
        self.stores_planned = self.stores_issued = 0
        # For each cell of the tensors, how many stores must be complete before it is read.
        self.ready_after = np.zeros(tensor_cells, np.int32)

    def add_layer(self, number: int, layer: Layer) -> None:
        self.layer = number
        for stage in layer.stages:
            wiring = Wiring(stage, self.design)
            tiling = best_tiling(wiring)
            work = [(outputs, self._steps(wiring, tiling, outputs)) for outputs in tiling.outputs]
            settings = self._settings(stage)
            self._check_size(layer, tiling, sum(len(steps) for _, steps in work))
            for rows, columns, (outputs, steps) in product(tiling.rows, tiling.columns, work):
                self._multiply(wiring, rows, columns, len(outputs), steps)
                self._store(stage, layer.tensor, rows, columns, outputs, settings)

    def finish(self) -> Schedule:
        self._release(len(self.waiting))
        self._issue(Finish(region=NOTHING, after=self.stores_planned), self.layer)
        return self.result

    def _check_size(self, layer: Layer, tiling: Tiling, steps: int) -> None:
        per_tile = steps * (self.design.banks + 1) + 2 * math.ceil(layer.stages[0].outputs / LANES)
        commands = len(self.result.commands) + len(tiling.rows) * len(tiling.columns) * per_tile
        if commands > MAX_COMMANDS:
            raise UnsupportedError(
                f"by {layer.name} the program passes {MAX_COMMANDS:,} commands on this "
                f"{self.design}; use more multipliers or a smaller input"
            )
        if self.result.weights_address * LANES + len(self.result.weights) > MAX_MEMORY_BYTES:
            raise UnsupportedError(
                f"by {layer.name} the tensors and weights need over 2 GiB; use a smaller net"
            )

    def _constant(self, values: Array) -> Region:
        """Put `values` in the weight image."""
        content = values.tobytes()
        is_small = len(content) <= _SHARED_BYTES
        if is_small and content in self.stored:
            return self.stored[content]
        image = self.result.weights
        region = Region(self.result.weights_address + len(image) // LANES, len(content) // LANES)
        image.extend(content)
        if is_small:
            self.stored[content] = region
        return region

    def _steps(self, wiring: Wiring, tiling: Tiling, outputs: range) -> list[_Step]:
        steps = []
        for slots, matrices in wiring.tiles(outputs):
            for rows, columns in product(tiling.tap_rows, tiling.tap_columns):
                taps = np.s_[:, rows.start : rows.stop, columns.start : columns.stop]
                weights = matrices if wiring.stage.shares_weights else matrices[taps]
                steps.append(_Step(slots, rows, columns, self._constant(weights)))
        return steps

    def _settings(self, stage: Stage) -> list[tuple[Command, ...]]:
        """The commands that prepare for storing each plane."""
        scales = [Scale(region=self._constant(cells)) for cells in _by_plane(stage.scale_cells())]
        if stage.table is None:
            return [(scale,) for scale in scales]
        tables = _by_plane(np.broadcast_to(stage.table, (stage.outputs, len(CODES))))
        return [
            (scale, Lookup(region=self._constant(table.T)))
            for scale, table in zip(scales, tables, strict=True)
        ]

    def _multiply(
        self, wiring: Wiring, rows: range, columns: range, outputs: int, steps: list[_Step]
    ) -> None:
        down, across = wiring.stage.rows, wiring.columns
        for done, step in enumerate(steps):
            # Under one tap row, the rows that a stride skips are never needed.
            skip = down.stride if len(step.tap_rows) == 1 else 1
            tile_rows = down.cells(rows, step.tap_rows)[::skip]
            cells = across.cells(columns, step.tap_columns)
            tile_columns = range(cells.start, cells.stop + wiring.pixels - 1)
            self._load(wiring, step.slots, tile_rows, tile_columns)
            pitch = len(tile_columns)
            loops = Loops.of(
                wiring.pixels - 1,
                (across.sums(len(columns)), across.stride),
                (down.sums(len(rows)), down.stride // skip * pitch),
                (len(step.tap_columns), across.dilation),
                (len(step.tap_rows), down.dilation * pitch),
                (math.ceil(outputs / self.design.columns), 0),
            )
            command = Multiply(
                region=step.weights,
                loops=loops,
                shares_weights=wiring.stage.shares_weights,
                starts_sums=done == 0,
                completes_sums=done == len(steps) - 1,
            )
            self._issue(command, self.layer)
            self._release(max(QUEUE_DEPTH // 2, math.ceil(len(self.waiting) / (len(steps) - done))))

    def _load(self, wiring: Wiring, slots: list[Slot], rows: range, columns: range) -> None:
        source = wiring.stage.source
        inner_rows, inner_columns = _inner(rows, source.height), _inner(columns, source.width)
        for bank, slot in enumerate(slots):
            region, after = NOTHING, 0
            if inner_rows and inner_columns:
                corner = rows[inner_rows.start] * slot.pitch + columns[inner_columns.start]
                pitch = rows.step * slot.pitch
                region = Region(slot.address + corner, len(inner_columns), len(inner_rows), pitch)
                after = int(self.ready_after[region.extent].max())
            while self.stores_issued < after:
                self._release(QUEUE_DEPTH // 2)
            is_last = bank == len(slots) - 1
            command = Load(
                region=region.joined(),
                after=after,
                height=len(rows),
                width=len(columns),
                inner_rows=inner_rows,
                inner_columns=inner_columns,
                fill=wiring.stage.fill,
                # Spare banks meet weights of 0, but in a simulator 0 times unknown is unknown.
                banks=range(bank, self.design.banks if is_last else bank + 1),
                first_lane=slot.first_lane,
                fold=wiring.fold,
                completes_tile=is_last,
            )
            self._issue(command, self.layer)

    def _store(
        self,
        stage: Stage,
        tensor: Tensor,
        rows: range,
        columns: range,
        outputs: range,
        settings: list[tuple[Command, ...]],
    ) -> None:
        down, across = stage.rows, stage.columns
        pitch = across.sums(len(columns))
        column_loop = (len(columns), across.pool.stride)
        row_loop = (len(rows), down.pool.stride * pitch)
        if stage.pools:
            window_row = (across.pool.kernel, across.pool.dilation)
            loops = (
                window_row,
                (down.pool.kernel, down.pool.dilation * pitch),
                column_loop,
                row_loop,
            )
        else:
            loops = ((across.repeat, 0), column_loop, (down.repeat, 0), row_loop)
        top = stage.corner[0] + rows.start * down.repeat
        left = stage.corner[1] + columns.start * across.repeat
        height, width = len(rows) * down.repeat, len(columns) * across.repeat

        planes = range(outputs.start // LANES, math.ceil(outputs.stop / LANES))
        for plane in planes:
            for setting in settings[plane]:
                if self.settings.get(type(setting)) != setting.region:
                    self.settings[type(setting)] = setting.region
                    self.waiting.append((setting, self.layer))
            block, panel = divmod(plane - planes.start, self.design.panels)
            region = Region(tensor.cell(plane, top, left), width, height, tensor.pitch)
            command = Store(
                region=region.joined(),
                loops=Loops.of(block * down.sums(len(rows)) * pitch, *loops),
                panel=panel,
                looks_up=stage.table is not None,
                pools=stage.pools,
                frees_sums=plane == planes[-1],
            )
            self.waiting.append((command, self.layer))
            self.stores_planned += 1
            self.ready_after[region.extent] = self.stores_planned

    def _release(self, count: int) -> None:
        for _ in range(min(count, len(self.waiting))):
            self._issue(*self.waiting.popleft())

    def _issue(self, command: Command, layer: int) -> None:
        self.result.commands.append(command)
        self.result.owners.append(layer)
        self.stores_issued += isinstance(command, Store)


def _inner(cells: range, size: int) -> range:
    """The positions among `cells` of those that are not padding."""
    before, within = (len(range(cells.start, min(n, cells.stop), cells.step)) for n in (0, size))
    return range(before, within)


def _by_plane(values: Array) -> Array:
    """Rows that belong to channels, in planes. The last plane is filled up with its last row."""
    spare = [(0, -len(values) % LANES)] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, spare, "edge").reshape(-1, LANES, *values.shape[1:])
