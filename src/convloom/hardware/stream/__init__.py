"""The streaming architecture: every layer has hardware of its own, and all work at once.

`lowering` turns the integer graph into stages, `folding` shares out the multipliers, and each stage
then adds its modules to a `circuit`, whose `timing` sizes the buffers.
"""

from convloom.hardware.stream.export import export_stream
from convloom.hardware.stream.plan import Plan, plan_stream
from convloom.hardware.stream.verification import verify_stream

__all__ = ["Plan", "export_stream", "plan_stream", "verify_stream"]
