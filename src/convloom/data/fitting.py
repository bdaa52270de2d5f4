"""Fitting samples to a model's input: the one path that training, eval and predict all take."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from convloom.data.dataset import Dataset, Split
from convloom.data.layout import MOST_COLOURS, has_channels_last
from convloom.data.samples import Mapped, Samples
from convloom.errors import ConvloomError, ShapeError
from convloom.graph import Array, Shape, format_shape

if TYPE_CHECKING:
    from convloom.model import Model


@dataclass(frozen=True)
class Step:
    """One change to a batch of samples, and how to tell the user of it."""

    change: Callable[[Array], Array]
    note: str = ""


def fit(data: Dataset, model: "Model") -> Dataset:
    """`data` with samples of exactly the model's input shape, and notes on what that took.

    Bytes stay bytes for a float model; `astype` to the input's type is all that is left to do.
    """
    if len(model.graph.inputs) != 1:
        raise ConvloomError(
            f"the model has {len(model.graph.inputs)} inputs, and data can feed only one; "
            "call convloom.compile(model) with an array for each"
        )
    wanted = model.graph.inputs[0].type
    steps = _shaping(data, wanted.shape, model.channels_last)
    steps += _typing(data, wanted.dtype)
    notes = tuple(step.note for step in steps if step.note)
    fitted = _mapped(data, lambda samples: _after(steps, samples))
    return replace(fitted, notes=data.notes + notes, channels_first=not model.channels_last)


def described(model: "Model", data: Dataset) -> "Model":
    """`model` with what `eval` and `predict` must know of the fitted data that it trained on."""
    picture = replace(model.picture, white=_white(data.train))
    return replace(model, classes=data.classes, picture=picture)


def _white(split: Split) -> float | None:
    if split.dtype == np.uint8:
        return 255.0
    values = split.spread(256).take(slice(None))
    if values.min() < 0 or values.max() > 255:
        return None
    return 1.0 if values.max() <= 1 else 255.0


def _mapped(data: Dataset, change: Callable[[Samples], Samples]) -> Dataset:
    def changed(split: Split) -> Split:
        return replace(split, samples=change(split.samples))

    test = changed(data.test)
    train = test if data.train is data.test else changed(data.train)
    whole = None if data.whole is None else changed(data.whole)
    return replace(data, train=train, test=test, whole=whole)


def _after(steps: list[Step], samples: Samples) -> Samples:
    for step in steps:
        samples = Mapped(samples, step.change)
    return samples


def _reshape(shape: Shape, note: str = "") -> Step:
    return Step(lambda batch: batch.reshape(len(batch), *shape), note)


CHANNELS_TO_FRONT = Step(lambda batch: np.moveaxis(batch, -1, 1), "channels moved first")
CHANNELS_TO_BACK = Step(lambda batch: np.moveaxis(batch, 1, -1), "channels moved last")


def _shaping(data: Dataset, wanted: Shape, channels_last: bool) -> list[Step]:
    given = data.test.shape
    if channels_last:
        other_way, turn = (wanted[-1], *wanted[:-1]), CHANNELS_TO_BACK
    else:
        other_way, turn = (*wanted[1:], wanted[0]), CHANNELS_TO_FRONT

    if data.channels_first and channels_last and given == other_way:
        return [turn]
    if given == wanted:
        if given == other_way and len(given) > 1 and not data.channels_first:
            order = "last" if channels_last else "first"
            note = f"samples of {format_shape(given)} are ambiguous: read as channels {order}"
            return [_reshape(wanted, note)]
        return []
    if _without_ones(given) == _without_ones(wanted):
        return [_reshape(wanted)]
    if given == other_way and not data.channels_first:
        return [turn]
    if math.prod(given) == math.prod(wanted):
        if len(_without_ones(given)) == 1:
            return [_reshape(wanted, f"rows read as {format_shape(wanted)}")]
        if len(_without_ones(wanted)) == 1:
            return [_reshape(wanted, f"samples of {format_shape(given)} flattened")]

    if steps := _resizing(data, other_way if channels_last else wanted):
        return [*steps, turn] if channels_last else steps
    layout = ", channels last" if channels_last else ""
    raise ShapeError(
        f"{data.name} has samples of {format_shape(given)}, but the model takes "
        f"{format_shape(wanted)}{layout}; use data of that shape, or a model built for this "
        "data (a preset or layer list takes its shape from --input)"
    )


def _resizing(data: Dataset, wanted: Shape) -> list[Step]:
    """Steps to `wanted`, channels first, for pictures of its colours but another size."""
    given = data.test.shape
    if data.test.dtype != np.uint8 or len(wanted) != 3 or wanted[0] > MOST_COLOURS:
        return []
    if len(given) == 3 and not data.channels_first and has_channels_last(given) is None:
        return []
    shape = data.shape
    if len(shape) != 3 or shape[0] != wanted[0]:
        return []
    from convloom.data.pixels import resized

    turned = len(given) == 3 and given != shape
    note = f"resized from {format_shape(shape[1:])} to {format_shape(wanted[1:])}"
    resize = Step(lambda batch: resized(batch, wanted), note)
    return [CHANNELS_TO_FRONT if turned else _reshape(shape), resize]


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _typing(data: Dataset, wanted: str) -> list[Step]:
    given = data.test.dtype
    if wanted == "float32" or given == wanted:
        return []
    if given == np.uint8 and wanted == "int8":
        return [Step(lambda batch: (batch ^ 0x80).view(np.int8), "128 subtracted, for int8 input")]

    def to_codes(batch: Array) -> Array:
        with np.errstate(invalid="ignore"):
            codes = batch.astype(wanted)
        if not np.array_equal(codes, batch):
            raise ConvloomError(
                f"the model takes {wanted} codes, but {data.name} holds the value "
                f"{batch[codes != batch][0]:g}; give uint8 pictures, or whole numbers in range"
            )
        return codes

    return [Step(to_codes)]
