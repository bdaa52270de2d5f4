"""All that the kernel generator knows of a processor."""

from dataclasses import dataclass

NEAREST_CACHE = 20 * 1024  # the bytes of any first-level cache that one operand can count on


@dataclass(frozen=True)
class Target:
    lanes: int  # 32-bit values in a vector
    registers: int
    fma: bool = True  # without it, each product needs a register of its own
    cache_bytes: int = 512 * 1024  # what one core can count on having to itself


SSE = Target(lanes=4, registers=16, fma=False)
AVX2 = Target(lanes=8, registers=16)
AVX512 = Target(lanes=16, registers=32, cache_bytes=1024 * 1024)
NEON = Target(lanes=4, registers=32)
