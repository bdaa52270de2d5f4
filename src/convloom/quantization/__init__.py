"""Float models to int8: fold, calibrate, choose scales without ties, and say what was lost."""

from convloom.quantization.pipeline import quantize_graph

__all__ = ["quantize_graph"]
