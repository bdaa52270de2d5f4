"""Aligned memory and its addresses."""

import ctypes
from typing import Any

import numpy as np

from convloom.graph import Array
from convloom.kernels.layout import CACHE_LINE


def address(array: Any) -> int:
    """Of a contiguous array. The first way is several times quicker, but needs a writable one."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except TypeError:
        return int(array.ctypes.data)


def zeroed(size: int) -> Array:
    """Bytes that start a cache line, with one to spare. Untouched pages cost nothing."""
    memory = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    return memory[-address(memory) % CACHE_LINE :][: size + CACHE_LINE]
