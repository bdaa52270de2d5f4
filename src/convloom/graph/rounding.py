"""The one way that integers are rescaled. Every divisor is odd, so no value lands on a tie."""

import numpy as np

from convloom.graph.types import Array, Quantization

TOP_CODE = 255
CODES = np.arange(TOP_CODE + 1, dtype=np.uint8)
BYTES = Quantization(1.0, 0)  # a model whose first codes are these takes raw bytes

# n / D is at least 1 / (2 D) from a tie. Up to this D, that is more than four float32 roundings
# can move a value under 256, so a float multiply and convert gives the same code.
MAX_DIVISOR = 8191
MAX_ADD_DIVISOR = 255  # ONNX Runtime's Add rounds more often than its convolution does


def rescale(total: Array, shift: Array | int, divisor: Array | int, zero_point: int) -> Array:
    """The code nearest to total * 2**shift / divisor + zero_point."""
    nearest = ((total.astype(np.int64) << shift) + divisor // 2) // divisor
    return np.asarray(np.clip(nearest + zero_point, 0, TOP_CODE), np.uint8)


def weight_step(shift: Array, divisor: Array, source: Quantization, output: Quantization) -> Array:
    """What 1 in an integer weight is worth, for each output channel of a convolution."""
    return np.asarray(output.scale * 2.0**shift / (source.scale * divisor))


def to_codes(real: Array, quantization: Quantization) -> Array:
    """As ONNX's QuantizeLinear: a float32 division, with halves rounded to even."""
    steps = np.rint(real.astype(np.float32) / np.float32(quantization.scale))
    return np.asarray(np.fmin(np.fmax(steps + quantization.zero_point, 0), TOP_CODE), np.uint8)


def to_real(codes: Array, quantization: Quantization) -> Array:
    return (codes.astype(np.float32) - quantization.zero_point) * np.float32(quantization.scale)


def signed_bits(low: int, high: int) -> int:
    """The width of the narrowest two's complement number that holds `low` to `high`."""
    return 1 + max(max(high, 0).bit_length(), max(-low - 1, 0).bit_length())
