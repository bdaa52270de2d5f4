"""The largest array for a budget of multipliers or for a part, and about what it takes of one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from convloom.errors import ConvloomError, UnsupportedError
from convloom.hardware.parts import LUT_SHARE, FpgaPart, ram_blocks
from convloom.hardware.synthesis import Synthesis
from convloom.hardware.systolic.design import COLUMN_COUNTS, LANES, ROW_COUNTS, Design
from convloom.support.options import option

# A longer, thinner array leaves most of its columns idle on most layers.
_MAX_ASPECT = 4
# Depths of the tile buffer and the accumulators, deepest first, since that makes least traffic.
_DEPTHS = ((2048, 2048), (2048, 1024), (1024, 1024), (1024, 512), (512, 512))
# In the 7 series, a LUT multiplier's carry chains pass through so many more LUTs than Yosys counts.
_CARRY_LUTS = 22
# nextpnr adds a tenth to an ECP5's LUTs as it packs them.
_LUT_SHARES = {"xc7": LUT_SHARE, "ecp5": 0.75}
# One port keeps up with a smaller array.
_MULTIPLIERS_FOR_PORTS = 256


@dataclass(frozen=True)
class _Costs:
    """Of one resource, for each thing that a design has. Fitted to Yosys's counts."""

    fixed: float
    port: float
    column: float
    dsp_multiplier: float
    lut_multiplier: float

    def of(self, design: Design) -> int:
        in_luts = design.rows * design.lut_columns
        multipliers = in_luts * self.lut_multiplier
        multipliers += (design.multipliers - in_luts) * self.dsp_multiplier
        rest = self.fixed + design.ports * self.port + design.columns * self.column
        return int(round(multipliers + rest, -2))


_LUTS = {"xc7": _Costs(9400, 250, 125, 9, 43), "ecp5": _Costs(10300, 400, 150, 20, 125)}
_FLIP_FLOPS = {"xc7": _Costs(9900, 400, 200, 25, 90), "ecp5": _Costs(9400, 400, 250, 68, 90)}


def estimate(design: Design, part: FpgaPart) -> Synthesis:
    """What `synth` would count, with no tool run."""
    blocks = 2 * design.columns * ram_blocks(design.sum_depth, 32)
    blocks += design.banks * ram_blocks(2 * design.tile_depth, 8 * design.bank_lanes)
    # The buffers of the readers and the writer, and the lanes' tables, which only LUT6s hold well.
    blocks += (3 + design.weight_ports) * ram_blocks(128, 64) + LANES * (part.family != "xc7")
    luts, flip_flops = (costs[part.family].of(design) for costs in (_LUTS, _FLIP_FLOPS))
    return Synthesis(part, luts, flip_flops, design.dsps, blocks * part.brams / part.ram_blocks)


def largest_design(multipliers: int | None = None, part: FpgaPart | None = None) -> Design:
    """The most multipliers that the budget and the part allow, as square as can be."""
    if multipliers is not None and multipliers < LANES:
        raise ConvloomError(
            f"a systolic array needs at least {LANES} multipliers, not {multipliers}",
            f"raise {option('multipliers')}, or use {option('arch', 'stream')}",
            needed=LANES,
            got=multipliers,
        )
    if part is None:
        return next(_shapes(multipliers or Design().multipliers))
    shapes = _shapes(math.inf) if part.family in _LUTS else ()
    fitting = list(filter(None, (_on_part(shape, part) for shape in shapes)))
    if not fitting:
        raise UnsupportedError(
            f"{part.name} is too small for a systolic array's buffers and control",
            "use a smaller net, or a larger part",
        )
    most = max(fitting[0].multipliers, part.dsps)
    if multipliers and multipliers > most:
        raise UnsupportedError(
            f"{part.name} has room for {most} multipliers, not {multipliers:,}",
            f"ask for fewer, or leave out {option('multipliers')}",
            needed=multipliers,
            got=most,
        )
    return next(design for design in fitting if design.multipliers <= (multipliers or most))


def _shapes(multipliers: float) -> Iterator[Design]:
    shapes = (
        Design(rows, columns)
        for rows in ROW_COUNTS
        for columns in COLUMN_COUNTS
        if rows * columns <= multipliers
        and (columns == LANES if rows < LANES else rows <= columns <= _MAX_ASPECT * rows)
    )
    return iter(sorted(shapes, key=lambda shape: (shape.multipliers, shape.rows), reverse=True))


def _on_part(shape: Design, part: FpgaPart) -> Design | None:
    """DSPs take as many pairs of columns as they can, and LUTs the rest."""
    in_dsps = part.dsps * part.products_per_dsp // (2 * shape.rows) * 2
    ports = part.memory_ports if shape.multipliers >= _MULTIPLIERS_FOR_PORTS else 1
    shape = replace(
        shape,
        ports=min(ports, 2) if shape.panels % 2 else ports,
        lut_columns=max(0, shape.columns - in_dsps),
        products_per_dsp=part.products_per_dsp,
    )
    for tile_depth, sum_depth in _DEPTHS:
        design = replace(shape, tile_depth=tile_depth, sum_depth=sum_depth)
        size = estimate(design, part)
        carries = _CARRY_LUTS * design.rows * design.lut_columns * (part.family == "xc7")
        can_route = size.luts + carries <= _LUT_SHARES[part.family] * part.luts
        # Block RAM gets a margin too, for the rest of the system.
        if size.fits and can_route and size.brams <= LUT_SHARE * part.brams:
            return design
    return None
