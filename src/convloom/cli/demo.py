"""`convloom demo`"""

from pathlib import Path
from typing import Annotated

import typer

from convloom.cli.options import show


def demo(
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new or empty folder.", show_default="convloom-demo"),
    ] = None,
) -> None:
    """Take LeNet from its description to verified C and Verilog. It needs no network."""
    from convloom.api.demo import run_demo

    result = run_demo(out)
    show(result)
    if not result.passed:
        raise typer.Exit(1)
