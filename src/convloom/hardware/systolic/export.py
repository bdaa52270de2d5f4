"""Write a systolic design with its driver and testbench, or only a program for one that exists."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from string import Template

import numpy as np

from convloom.deployment import Deployment, Folder, comment_text, open_folder, write_folder
from convloom.errors import ConvloomError
from convloom.graph.ops.integer import quantization_of
from convloom.graph.types import format_shape
from convloom.hardware.library import modules_used_by
from convloom.hardware.systolic.design import Design
from convloom.hardware.systolic.image import PROGRAM, WEIGHTS, images
from convloom.hardware.systolic.plan import SystolicPlan
from convloom.hardware.systolic.simulation import SOURCES, TOP, cycle_limit, input_file

TARGET = "systolic"
_PACKAGE = Path(__file__).parent


def export_systolic(
    deployment: Deployment, plan: SystolicPlan, out: Path, *, force: bool = False
) -> SystolicPlan:
    """Write the design and the net's memory contents. Only those depend on the net."""
    files: dict[str, str | bytes] = {
        **{f"rtl/{name}": text for name, text in verilog(plan.design).items()},
        **{name: (_PACKAGE / name).read_bytes() for name in SOURCES},
        **images(plan.lowered, plan.schedule, plan.design),
        **_test_vectors(deployment),
        "README.md": _readme(deployment, plan),
    }
    write_folder(out, TARGET, deployment, files, {"top": TOP, **_settings(plan)}, force=force)
    return plan.noting(f"Wrote {out}; its README.md says how to use it.")


def export_program(
    deployment: Deployment, plan: SystolicPlan, out: Path, hardware: Folder, *, force: bool = False
) -> SystolicPlan:
    """Write only the memory contents, for the design in `hardware`."""
    if out.resolve() == hardware.path.resolve():
        raise ConvloomError(
            f"{out} holds the design itself, with the net it was made with; "
            "give --out another folder for this net's program and weights"
        )
    settings = {"hardware": os.path.relpath(hardware.path.resolve(), out.resolve())}
    files = images(plan.lowered, plan.schedule, plan.design)
    write_folder(out, TARGET, deployment, files, settings | _settings(plan), force=force)
    return plan.noting(
        f"Wrote {PROGRAM} and {WEIGHTS} to {out}. They run on the design in {hardware.path}, "
        "with no new bitstream.",
        deployment.input_note,
    )


def open_hardware(path: Path) -> Folder:
    """The folder that holds a design: `path`, or the one that `path`'s program was made for."""
    folder = open_folder(path)
    if folder.target == TARGET and "hardware" in folder.settings:
        design_path = Path(os.path.normpath(path.resolve() / str(folder.settings["hardware"])))
        if not design_path.is_dir():
            raise ConvloomError(
                f"{path} holds only a program, and its design is no longer at {design_path}; "
                "move it back, or export again with --hardware"
            )
        folder = open_folder(design_path)
    if folder.target != TARGET or "hardware" in folder.settings:
        raise ConvloomError(
            f"{folder.path} holds no systolic design, and only those can take another net; "
            "make one with export --to verilog --arch systolic"
        )
    return folder


def design_of(folder: Folder) -> Design:
    try:
        return Design(**{name: int(size) for name, size in folder.settings["design"].items()})
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ConvloomError(f"the manifest of {folder.path} is damaged; export again") from error


def verilog(design: Design) -> dict[str, str]:
    """The modules by file name, with the design's sizes as the top module's defaults."""
    modules = modules_used_by(f"{TOP} top", [_PACKAGE / "rtl"])
    for name, size in asdict(design).items():
        default = rf"(parameter {name.upper()} *= )\d+"
        modules[f"{TOP}.v"] = re.sub(default, rf"\g<1>{size}", modules[f"{TOP}.v"])
    return modules


def _settings(plan: SystolicPlan) -> dict[str, object]:
    return {"design": asdict(plan.design), "cycles": plan.cycles}


def _test_vectors(deployment: Deployment) -> dict[str, bytes]:
    shape = (1, *deployment.core.inputs[0].shape)
    codes = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = b"".join(output.tobytes() for output in deployment.expected(codes))
    return {"tb/input.bin": input_file(codes), "tb/expected.bin": expected}


def _readme(deployment: Deployment, plan: SystolicPlan) -> str:
    outputs = [
        f"| {number} | {comment_text(node.label)} | {format_shape(node.shape)} | "
        f"{quantization_of(node).scale:.9g} | {quantization_of(node).zero_point} |"
        for number, node in enumerate(deployment.core.outputs)
    ]
    return Template((_PACKAGE / "readme.md.in").read_text(encoding="utf-8")).substitute(
        asdict(plan.design),
        name=comment_text(deployment.model.name),
        signature=f"0x{plan.design.signature:08X}",
        cycles=f"{plan.cycles:,}",
        cycle_limit=cycle_limit(plan.cycles),
        input_shape=format_shape(deployment.core.inputs[0].shape),
        input_note=deployment.input_note,
        outputs="\n".join(outputs),
        output_note=deployment.output_note,
        **{f"{name}_at": f"0x{at:08X}" for name, at in asdict(plan.memory).items()},
    )
