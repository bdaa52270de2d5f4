"""`convloom train`"""

import signal
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from convloom.cli import options
from convloom.cli.options import DataOption, JsonOption, ModelArgument, keyword, show, with_keywords

_length = partial(keyword, rich_help_panel="Length")
_recipe = partial(keyword, rich_help_panel="Recipe")
_augmenting = partial(keyword, rich_help_panel="Augmentation")
_tuning = partial(keyword, rich_help_panel="Fine-tuning")


@with_keywords(
    options.TASK,
    _length("epochs", int | None, None, "Passes over the data.", show_default="10 or more"),
    _length("steps", int | None, None, "Batches in all, in place of --epochs."),
    _length("eval_every", int | None, None, "Test after every N steps.", show_default="each epoch"),
    _length(
        "validation",
        float | None,
        None,
        "Set this share of the training samples aside, and keep the epoch that does best on them.",
        metavar="FRACTION",
        show_default="none, but 0.1 with --patience",
    ),
    _length("patience", int | None, None, "Stop after N validations with no gain.", metavar="N"),
    _recipe(
        "batch_size",
        int | None,
        None,
        "Samples per step, over all ranks.",
        show_default="64 or less",
    ),
    _recipe("optimizer", str, "adam", "adam, adamw or sgd."),
    _recipe("lr", float | None, None, "The learning rate, or its peak.", show_default="to suit"),
    _recipe(
        "schedule",
        str | None,
        None,
        "constant, cosine or one-cycle.",
        show_default="one-cycle, but constant with --lr",
    ),
    _recipe("momentum", float, 0.0, "For sgd; 0.9 is usual."),
    _recipe(
        "weight_decay", float | None, None, "Of weights only.", show_default="0, but 0.01 for adamw"
    ),
    _recipe("label_smoothing", float, 0.0, "0.1 is usual."),
    _recipe(
        "class_weights",
        str,
        "auto",
        "auto (mild, for uneven classes), balanced, none, or a number for each class.",
    ),
    _augmenting("augment", bool, False, "The usual changes for pictures, sound or signals."),
    _augmenting("shift", int, 0, "Move each sample by up to N elements, at random."),
    _augmenting("flip", bool, False, "Mirror half the samples."),
    _tuning("new_head", bool, False, "Replace the last layer even if it fits."),
    _tuning(
        "freeze",
        str | None,
        None,
        "Keep the first N layers, those up to a name, or with -1 all but one.",
    ),
    _tuning(
        "statistics",
        str,
        "auto",
        "keep or update BatchNorm's. auto keeps those of a large trained net, unless --lr is set.",
    ),
    options.INPUT,
    options.SEED,
    options.THREADS,
    options.DEVICE,
    keyword(
        "precision",
        Literal["float32", "tf32", "bfloat16"],
        "float32",
        "bfloat16 is faster on GPUs and some processors, and tf32 on NVIDIA's GPUs.",
    ),
    keyword("mixed_precision", bool, False, "The same as --precision bfloat16."),
    keyword("resume", bool, False, "Go on from DIR's checkpoint."),
    keyword("overwrite", bool, False, "Replace an earlier run in DIR."),
    *options.NORMALIZATION,
    options.CROPPING,
    *options.CSV_COLUMNS,
    *options.SOUND,
)
def train(
    model: ModelArgument,
    data: DataOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the run's files.")],
    as_json: JsonOption = False,
    **keywords: Any,
) -> None:
    """Train a net, and write model.onnx, history.csv and curves.png."""
    from convloom.training.plotter import head_start

    # torchrun and job schedulers stop a process this way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with head_start(), redirect_stdout(sys.stderr if as_json else sys.stdout):
            from convloom.training import run

            trained = run.train(model, data, out, **keywords)
    except KeyboardInterrupt:
        print("stopped; run the same command with --resume to go on", file=sys.stderr)
        raise typer.Exit(130) from None
    if trained.out:  # under torchrun, only rank 0 has written anything
        show(trained, as_json)
