from pathlib import Path
from typing import Annotated

import typer

from convloom.cli.options import JsonOption, show


def synth(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Exported Verilog.")],
    part: Annotated[str, typer.Option(help="xc7z020, xc7a35t, ecp5-25k or ecp5-85k.")],
    seed: Annotated[int, typer.Option(min=1, help="Another seed gives another placement.")] = 1,
    keep: Annotated[
        Path | None, typer.Option(help="Leave the tools' logs and netlists in this new folder.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Count a design's FPGA resources with Yosys, and find its clock on ECP5 with nextpnr."""
    from rich.console import Console

    from convloom.hardware import synthesis

    with Console(stderr=True).status("Synthesising, which takes minutes"):
        result = synthesis.synth(folder, part, seed=seed, keep=keep)
    show(result, as_json)
    if not result.fits:
        raise typer.Exit(1)
