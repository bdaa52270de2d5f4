"""`convloom quantize`"""

from pathlib import Path
from typing import Annotated

import typer

from convloom.cli.options import (
    BgrOption,
    CropOption,
    DataOption,
    InputOption,
    JsonOption,
    MeanOption,
    ModelArgument,
    SeedOption,
    StdOption,
    ThreadsOption,
    show,
)


def quantize(
    model: ModelArgument,
    data: DataOption,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the int8 ONNX file.")],
    finetune: Annotated[
        int, typer.Option(min=0, metavar="EPOCHS", help="Train on, with the roundings in the loop.")
    ] = 0,
    samples: Annotated[
        int, typer.Option(min=1, help="The most training samples to calibrate on.")
    ] = 512,
    input_shape: InputOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
    crop: CropOption = False,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an int8 model, and report what was lost where."""
    from convloom.quantization import run

    result = run.quantize(
        model,
        data,
        out,
        finetune=finetune,
        samples=samples,
        input_shape=input_shape,
        mean=mean,
        std=std,
        bgr=bgr,
        crop=crop,
        seed=seed,
        threads=threads,
    )
    show(result, as_json)
