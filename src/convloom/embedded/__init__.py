"""Int8 models as C99 for microcontrollers."""

from convloom.embedded.export import export_c
from convloom.embedded.verify import verify_c

__all__ = ["export_c", "verify_c"]
