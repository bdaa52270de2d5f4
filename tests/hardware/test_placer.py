"""The choice among placements, with a stand-in for nextpnr."""

import sys

import pytest

from convloom.errors import ConvloomError
from convloom.hardware.parts import PARTS
from convloom.hardware.synthesis import Placer, Synthesis

NEXTPNR = """
import pathlib, sys, time
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
if flags["--seed"] != "2":
    pathlib.Path(flags["--log"]).write_text("Info: iter=1500 steplen=1.0")
    time.sleep(30)
pathlib.Path(flags["--report"]).write_text('{"fmax": {"aclk": {"achieved": 105}}}')
"""


def test_a_placement_that_never_settles_gives_way_to_the_next_seed(tmp_path):
    part = PARTS["ecp5-25k"]
    placer, counted = (
        Placer(part, 100, (sys.executable, "-c", NEXTPNR)),
        Synthesis(part, 1, 1, 0, 0),
    )
    timed = placer.timed(counted, tmp_path, 1, quiet=True)
    assert (timed.fmax_mhz, timed.seed) == (105, 2)
    with pytest.raises(ConvloomError, match="does not settle from seeds 3 to 5"):
        placer.timed(counted, tmp_path, 3, quiet=True)
