"""Which axis of a sample holds the channels, where nothing but its shape can tell."""

import math

from convloom.errors import ConvloomError
from convloom.graph import Shape, format_shape

MOST_COLOURS = 4


def has_channels_last(shape: Shape) -> bool | None:
    """None where the shape reads as well either way."""
    first_is_few, last_is_few = shape[0] <= MOST_COLOURS, shape[-1] <= MOST_COLOURS
    if first_is_few != last_is_few:
        return last_is_few
    if len(shape) == 3 and shape[0] != shape[2] and shape[1] in (shape[0], shape[2]):
        return shape[0] == shape[1]
    return None


def natural_shape(shape: Shape, holds_pixels: bool) -> Shape:
    """A stored sample's shape with its channels first, and a channel axis if it has none."""
    if len(shape) == 1:
        side = math.isqrt(shape[0])
        return (1, side, side) if holds_pixels and side * side == shape[0] else (1, *shape)
    if len(shape) == 2 and min(shape) > MOST_COLOURS:
        return (1, *shape)
    channels_last = has_channels_last(shape)
    if channels_last is None and shape[0] != shape[-1]:
        moved = (shape[-1], *shape[:-1])
        raise ConvloomError(
            f"samples of {format_shape(shape)} may have their channels first or last; "
            f"say which with --input {format_shape(shape)} or --input {format_shape(moved)}"
        )
    return (shape[-1], *shape[:-1]) if channels_last else shape
