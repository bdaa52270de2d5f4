"""Arrays as callers give them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_array(value: Any) -> NDArray[Any]:
    """Unlike `np.asarray`, it takes a PyTorch tensor that is on a GPU or asks for a gradient."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
