"""Count an exported design's resources with Yosys, and time it with nextpnr where it can."""

import json
import math
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from convloom.deployment import Folder
from convloom.deployment.report import text_table
from convloom.errors import ConvloomError
from convloom.hardware.parts import FpgaPart
from convloom.support.files import PathLike
from convloom.support.options import option
from convloom.support.report import Report, plain_console
from convloom.support.tools import find_tool, run_tool

FPGA_TOOLS = 'in a clone of convloom, run: pip install ".[fpga]"'
# For a design with no board: a package, its pins, and the clock in MHz to aim at.
_BARE = {"ecp5": ("CABGA381", 197, 100), "ice40": ("sg48", 39, 36)}
# A placement that misses the target by little is tried again, as seeds differ by about that much.
_NEAR_MISS, _PLACEMENTS = 0.9, 3
# The static placer settles in about 600 steps. Where it leaves block RAMs overlapping, it runs on.
_MAX_PLACER_STEPS = 1500

_FLOWS = {
    "xc7": [
        "synth_xilinx -family xc7 -flatten -noiopad",
        "splitnets",
        "write_verilog -noattr netlist.v",
    ],
    "ecp5": ["synth_ecp5 -json netlist.json"],
    "ice40": ["synth_ice40 -dsp -json netlist.json"],
}

# How much of each resource a cell takes, by a pattern for its type. LUTs used as memory count.
_CELLS: dict[str, dict[str, float]] = {
    "luts": {
        r"LUT[1-6]|INV|SRL16E|SRLC32E|RAM(32|64)X1S|SB_LUT4": 1,
        r"CCU2C|RAM(32|64)X1D|RAM128X1S": 2,
        r"RAM(32|64)M|RAM128X1D|RAM256X1S": 4,
        r"TRELLIS_DPR16X4": 6,
    },
    "flip_flops": {r"FD[RSCP]E|TRELLIS_FF|SB_DFF\w*": 1},
    "dsps": {r"DSP48E1|MULT18X18D|SB_MAC16": 1},
    "brams": {r"RAMB36E1|DP16KD|PDPW16KD|SB_RAM40_4K": 1, r"RAMB18E1": 0.5},
}


@dataclass(frozen=True, repr=False)
class Synthesis(Report):
    """`brams` are the part's own, where a RAMB18 is half a RAMB36. An iCE40's `luts` are cells."""

    part: FpgaPart
    luts: int
    flip_flops: int
    dsps: int
    brams: float
    fmax_mhz: float | None = None
    seed: int | None = None

    @staticmethod
    def of(part: FpgaPart, cells: Mapping[str, int]) -> "Synthesis":
        """From the number of cells of each type."""
        luts, flip_flops, dsps, brams = (_count(cells, resource) for resource in _CELLS)
        return Synthesis(part, int(luts), int(flip_flops), int(dsps), brams)

    @property
    def usage(self) -> list[tuple[str, float, int]]:
        """Each resource, with how much is used and how much the part has."""
        return [
            (self.part.lut_name, self.luts, self.part.luts),
            ("flip-flops", self.flip_flops, self.part.flip_flops),
            ("DSPs", self.dsps, self.part.dsps),
            (self.part.bram_name, self.brams, self.part.brams),
        ]

    @property
    def fits(self) -> bool:
        return all(used <= available for _, used, available in self.usage)

    @property
    def verdict(self) -> str:
        if not self.fits:
            return (
                f"It does not fit {self.part.name}: export it with "
                f"{option('part', self.part.name)} or fewer {option('multipliers')}, "
                "or choose a larger part."
            )
        if self.fmax_mhz is None:
            return "Yosys gives 7-series counts but no timing: for the clock, run Vivado."
        return (
            f"Placed and routed by nextpnr at the slowest speed grade, from seed {self.seed}: "
            f"{self.fmax_mhz:.1f} MHz."
        )

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "part": self.part.name, "fits": self.fits, "note": self.verdict}

    def __rich__(self) -> RenderableType:
        rows = ((name, f"{n:,.10g}", f"{of:,}", f"{n / of:.0%}") for name, n, of in self.usage)
        table = text_table(("", "used", self.part.name, "share"), rows, words=1)
        return Group(table, Text(self.verdict))


def synth_part(
    exported: Folder, part: FpgaPart, seed: int, keep: PathLike | None, quiet: bool
) -> Synthesis:
    """The design in `rtl/` alone, with no board around it."""
    top = top_module(exported)
    if part.family == "xc7":
        with workplace(keep) as work:
            return count_cells(exported, part, work, top, quiet)
    package, pins, mhz = _BARE[part.family]
    placer = Placer.on(part, package, mhz)
    with workplace(keep) as work:
        result = count_cells(exported, part, work, top, quiet)
        if _statistics(work)["num_port_bits"] > pins and result.fits:
            _keep_buses_inside(work / "netlist.json", top)
        return placer.timed(result, work, seed, quiet)


def count_cells(
    exported: Folder, part: FpgaPart, work: Path, top: str, quiet: bool, sources: str = "rtl/*.v"
) -> Synthesis:
    """Run Yosys, which leaves its netlist in `work`."""
    with step("Synthesis with Yosys", quiet):
        commands = [*_FLOWS[part.family], "tee -q -o cells.json stat -json"]
        run_yosys(exported, work, commands, top, sources)
    return Synthesis.of(part, _statistics(work)["num_cells_by_type"])


def run_yosys(
    exported: Folder, work: Path, commands: Sequence[str], top: str = "", sources: str = "rtl/*.v"
) -> None:
    """Copy the design into `work`, read it, and run `commands`.

    The WebAssembly build of Yosys sees only relative paths, hence the copy.
    """
    top = top or top_module(exported)
    yosys = find_fpga_tool("yosys")
    for name in ("rtl", "weights", "board"):
        if (exported.path / name).is_dir():
            shutil.copytree(exported.path / name, work / name)
    script = [f"read_verilog -defer {sources}", f"hierarchy -top {top}", *commands]
    (work / "synth.ys").write_text("\n".join(script) + "\n", encoding="utf-8")
    command = [yosys, "-q", "-l", "yosys.log", "-s", "synth.ys"]
    run_tool(command, work, "Yosys cannot synthesise the design", "mend it or export again")


def find_fpga_tool(name: str) -> str:
    return find_tool(f"yowasp-{name}", name, advice=FPGA_TOOLS)


@contextmanager
def step(title: str, quiet: bool) -> Iterator[None]:
    """Shows on standard error what is running, and then how long it took."""
    console, start = plain_console(stderr=True, quiet=quiet), time.monotonic()
    columns = SpinnerColumn(), TextColumn(title), TimeElapsedColumn()
    hidden = quiet or not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=hidden) as progress:
        progress.add_task(title, total=None)
        yield
    console.print(f"{title}: {time.monotonic() - start:.0f} s")


def top_module(exported: Folder) -> str:
    if exported.target == "c":
        raise ConvloomError(f"{exported.path} holds C", "give a folder exported as Verilog")
    if "hardware" in exported.settings:
        raise ConvloomError(
            f"{exported.path} holds only a program", "give the folder of its design"
        )
    top = exported.settings.get("top")
    if not isinstance(top, str) or not re.fullmatch(r"\w+", top, re.ASCII):
        raise ConvloomError(f"the manifest of {exported.path} names no top module", "export again")
    return top


@contextmanager
def workplace(keep: PathLike | None) -> Iterator[Path]:
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="convloom-") as temporary:
            yield Path(temporary)
        return
    path = Path(keep)
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise ConvloomError(f"{path} is in the way", f"give {option('keep')} a new or empty folder")
    path.mkdir(parents=True, exist_ok=True)
    yield path


def _count(cells: Mapping[str, int], resource: str) -> float:
    return sum(
        count * size
        for cell, count in cells.items()
        for pattern, size in _CELLS[resource].items()
        if re.fullmatch(pattern, cell)
    )


def _statistics(work: Path) -> Any:
    return json.loads((work / "cells.json").read_bytes())["design"]


def _keep_buses_inside(file: Path, top: str) -> None:
    """Give a pin to the clock alone. nextpnr's --out-of-context would deny it a global net."""
    netlist = json.loads(file.read_bytes())
    module = netlist["modules"][top]
    module["ports"] = {name: port for name, port in module["ports"].items() if name == "aclk"}
    file.write_text(json.dumps(netlist), encoding="utf-8")


class _UnsettledError(ConvloomError):
    """A placement that was given up."""


@dataclass(frozen=True)
class Placer:
    """nextpnr for one chip. The flag `writes`, if given, leaves each result in routed-SEED.txt."""

    part: FpgaPart
    mhz: float
    command: tuple[str, ...]
    writes: str = ""

    @staticmethod
    def on(part: FpgaPart, package: str, mhz: float, *flags: str, variant: str = "") -> "Placer":
        """Make it first, so that a missing tool is named before minutes of synthesis."""
        family, device = part.name.split("-")
        command = [
            find_fpga_tool(f"nextpnr-{family}"),
            f"--{variant}{device}",
            "--package",
            package,
        ]
        command += ["--json", "netlist.json", "--freq", str(mhz), "--timing-allow-fail", "--quiet"]
        # The default placer can strand a DSP far from its registers and so miss the clock.
        command += ["--placer", "static"] * (family == "ecp5")
        return Placer(part, mhz, (*command, *flags))

    def timed(self, counted: Synthesis, work: Path, first_seed: int, quiet: bool) -> Synthesis:
        """Adds the best clock and its seed, if the netlist in `work` fits."""
        if self.part.family == "ice40":
            cells = self._run(work, first_seed, "--pack-only")["utilization"]["ICESTORM_LC"]
            counted = replace(counted, luts=cells["used"])
        if not counted.fits:
            return counted
        clocks = {}
        for seed in range(first_seed, first_seed + _PLACEMENTS):
            title = f"Place and route with nextpnr, from seed {seed}"
            with step(title, quiet), suppress(_UnsettledError):
                clocks[seed] = self.route(work, seed)
            if clocks and not _NEAR_MISS * self.mhz <= max(clocks.values()) < self.mhz:
                break
        if not clocks:
            raise ConvloomError(
                f"nextpnr's placer does not settle from seeds {first_seed} to {seed}",
                f"try {option('seed', seed + 1)}, or a smaller design",
            )
        best = max(clocks, key=clocks.__getitem__)
        return replace(counted, fmax_mhz=clocks[best], seed=best)

    def route(self, work: Path, seed: int) -> float:
        """The clock in MHz, rounded down so that a miss never reads as met."""
        flags = [self.writes, f"routed-{seed}.txt"] * bool(self.writes)
        if not (clocks := self._run(work, seed, *flags)["fmax"]):
            raise ConvloomError(
                "synthesis left no clocked logic", "verify the design, or export again"
            )
        return math.floor(10 * min(float(clock["achieved"]) for clock in clocks.values())) / 10

    def _run(self, work: Path, seed: int, *flags: str) -> Any:
        report, log = f"timing-{seed}.json", work / f"nextpnr-{seed}.log"

        def watch() -> None:
            if log.exists() and f"iter={_MAX_PLACER_STEPS} ".encode() in log.read_bytes():
                raise _UnsettledError(f"nextpnr's placer does not settle from seed {seed}")

        command = [*self.command, *flags, "--seed", str(seed), "--report", report]
        command += ["--log", log.name]
        failure = f"nextpnr cannot place the design on {self.part.name}"
        remedy = "check any pins that it names, or try a smaller design"
        run_tool(command, work, failure, remedy, watch)
        return json.loads((work / report).read_bytes())
