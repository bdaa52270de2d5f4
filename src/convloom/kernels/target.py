"""All that the kernel generator knows of a processor."""

from dataclasses import dataclass, replace

from convloom.kernels.values import Dot

NEAREST_CACHE = 20 * 1024  # the bytes of any first-level cache that one operand can count on

# x86's older product of bytes saturates, so without VNNI the exact form is pairs of int16.
INT16_PAIRS = Dot("i16", "i16", "i32", instructions=2)
FUSED_INT16_PAIRS = Dot("i16", "i16", "i32")  # vpdpwssd
UNSIGNED_BYTES = Dot("u8", "i8", "i32")  # vpdpbusd
SIGNED_BYTES = Dot("i8", "i8", "i32")  # sdot
BFLOAT16_PAIRS = Dot("bf16", "bf16", "f32")  # vdpbf16ps


@dataclass(frozen=True)
class Target:
    lanes: int  # 32-bit values in a vector
    registers: int
    fma: bool = True  # without it, each product needs a register of its own
    cache_bytes: int = 512 * 1024  # what one core can count on having to itself
    integer_dot: Dot = INT16_PAIRS
    int16_dot: Dot | None = INT16_PAIRS  # for Winograd's method, whose sums outgrow bytes
    bfloat16_dot: Dot | None = None
    permutes_bytes: bool = False  # one instruction looks bytes up in a table of two vectors
    masks_lanes: bool = False  # one instruction gathers a bit from each lane
    product_cycles: float = 0.5  # 1 where a vector is worked on half by half

    @property
    def least_lanes(self) -> int:
        """Of a product. With fewer it is no quicker."""
        return self.lanes // 2 if self.product_cycles == 1 else self.lanes


SSE = Target(lanes=4, registers=16, fma=False)
AVX2 = Target(lanes=8, registers=16, masks_lanes=True)
AVX_VNNI = replace(AVX2, integer_dot=UNSIGNED_BYTES, int16_dot=FUSED_INT16_PAIRS)
AVX512 = Target(lanes=16, registers=32, cache_bytes=1024 * 1024, masks_lanes=True)
AVX512_VNNI = replace(
    AVX512, integer_dot=UNSIGNED_BYTES, int16_dot=FUSED_INT16_PAIRS, permutes_bytes=True
)
NEON = Target(lanes=4, registers=32)
NEON_DOT = replace(NEON, integer_dot=SIGNED_BYTES, int16_dot=None)
