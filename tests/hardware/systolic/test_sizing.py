"""What a part gets, and the estimate of its size."""

import json
from collections import Counter

import pytest

import convloom as cl
from convloom.errors import ConvloomError
from convloom.hardware.boards.ports import buses_of
from convloom.hardware.parts import PARTS
from convloom.hardware.synthesis import run_yosys
from convloom.hardware.systolic import Design, largest_design
from convloom.hardware.systolic.sizing import estimate
from tests.hardware.systolic.common import built, deployed
from tests.quantization.common import net

ZYNQ = Design(24, 32, 2048, 1024, ports=4, lut_columns=14, products_per_dsp=2)
TOO_SMALL = {"ecp5-12k", "ice40-up5k"}
# LUTs, flip-flops, DSPs and block RAMs, as Yosys 0.71 counted them.
COUNTED = [
    ("xc7z020", ZYNQ, (32_468, 57_240, 216, 93)),
    ("ecp5-25k", Design(8, 8, 1024, 512, lut_columns=6), (18_725, 17_959, 16, 40)),
    ("ecp5-85k", Design(8, 16, 2048, 2048), (15_860, 24_498, 128, 160)),
]


@pytest.mark.parametrize(("part", "design", "counts"), COUNTED, ids=str)
def test_the_estimate_is_near_yosys_counts(part, design, counts):
    size = estimate(design, PARTS[part])
    assert (size.luts, size.flip_flops) == pytest.approx(counts[:2], rel=0.1)
    assert (size.dsps, size.brams) == counts[2:]


@pytest.mark.parametrize("name", sorted(PARTS.keys() - TOO_SMALL))
def test_a_part_is_spent_but_can_be_routed(name):
    part = PARTS[name]
    size = estimate(largest_design(part=part), part)
    assert size.fits
    assert size.luts <= (0.75 if part.family == "ecp5" else 0.8) * part.luts
    assert size.dsps > part.dsps / 2


@pytest.mark.parametrize("name", sorted(TOO_SMALL))
def test_a_part_that_holds_no_array_is_refused(name):
    with pytest.raises(ConvloomError, match=f"{name} is too small"):
        largest_design(part=PARTS[name])


def test_a_budget_on_a_part_takes_dsps_first():
    design = largest_design(256, PARTS["xc7z020"])
    assert (design.multipliers, design.dsps, design.lut_columns) == (256, 128, 0)


def test_no_register_feeds_a_dsp_and_anything_else(tmp_path):
    """A shared one is placed between its users, and the wire to the farthest sets the clock."""
    top = "convloom_systolic_array"
    script = ["proc", "flatten", "opt -full", "write_json netlist.json"]
    smaller = f"{top} -chparam ROWS 2 -chparam COLUMNS 4 -chparam PARTIAL_BITS 17"
    run_yosys(built(Design(2, 8), tmp_path / "design"), tmp_path, script, smaller)
    cells = json.loads((tmp_path / "netlist.json").read_bytes())["modules"][top]["cells"].values()
    pins = Counter(bit for cell in cells for bits in cell["connections"].values() for bit in bits)
    products = [cell["connections"] for cell in cells if cell["type"] == "$mul"]
    assert [pins[product[side][0]] for product in products for side in "AB"] == [2] * 16


def test_a_zynq_project_connects_all_four_ports(tmp_path):
    model = deployed(net("conv(4, 3)", (3, 5, 5))).model
    plan = cl.export(model, "verilog", tmp_path, board="pynq-z2", arch="systolic")
    assert plan.design == ZYNQ
    buses = buses_of((tmp_path / "rtl/convloom_systolic.v").read_text())
    assert [bus.prefix for bus in buses if bus.is_master] == ZYNQ.buses
    script = (tmp_path / "board/build.tcl").read_text()
    assert all(f"net/{bus} ps/S_AXI_HP" in script for bus in ZYNQ.buses)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ports": 3}, "cannot have 3 memory ports"),
        ({"columns": 24, "ports": 4}, "multiple of 16 columns"),
        ({"lut_columns": 3}, "an even number"),
        ({"lut_columns": 18}, "18 of 16 columns"),
        ({"products_per_dsp": 3}, "cannot make 3 products"),
        ({"revision": 3}, "upgrade convloom"),
    ],
)
def test_settings_that_cannot_be_built(settings, message):
    with pytest.raises(ConvloomError, match=message):
        Design(**settings)


def test_programs_are_told_apart_by_what_they_depend_on():
    assert Design(revision=1).signature == 0x090A1010
    assert len({d.signature for d in (Design(), Design(revision=1), Design(ports=2))}) == 3
    assert Design(lut_columns=4, products_per_dsp=2).signature == Design().signature
