"""The one way in which a picture is prepared, for training and for prediction alike."""

import numpy as np
from PIL import Image

from convloom.graph import Array, Shape


def resized(batch: Array, shape: Shape) -> Array:
    """uint8 pictures, channels first, stretched to the height and width of `shape`."""
    channels, height, width = shape
    result = np.empty((len(batch), channels, height, width), np.uint8)
    for picture, planes in zip(result, batch, strict=True):
        for channel, plane in enumerate(planes):
            picture[channel] = stretched(Image.fromarray(plane), height, width)
    return result


def stretched(picture: Image.Image, height: int, width: int) -> Array:
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
