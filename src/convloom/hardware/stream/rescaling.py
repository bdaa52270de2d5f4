"""From sums to codes: the widths that the sums need, and the settings of the rescaler."""

from dataclasses import dataclass

import numpy as np

from convloom.graph import Array, Node
from convloom.graph.ops.integer import IntAdd, IntAverage, IntConv, quantization_of
from convloom.graph.rounding import signed_bits
from convloom.hardware.library import hex_of_numbers
from convloom.hardware.stream.circuit import Block, Memory, Parameters, Stream

RESCALER_LUTS = 300
_LATENCY = 15
_CODE_BITS = 9  # as a signed number


@dataclass(frozen=True, eq=False)
class Rescaling:
    """The hardware sums raw codes. `constant` is what the op's sum has beyond that: the bias, less
    the zero points' share. Each array has a value per channel, or one for all."""

    low: Array
    high: Array
    constant: Array
    shift: Array
    divisor: Array
    zero_point: int

    @staticmethod
    def of(node: Node) -> "Rescaling":
        match op := node.op:
            case IntConv():
                weight, bias, shift, divisor = (x.value for x in node.inputs[1:])
                totals = weight.reshape(len(weight), -1).sum(1, dtype=np.int64)
                settings = [bias - op.source.zero_point * totals, shift, divisor]
            case IntAverage():
                settings = [-op.source.zero_point * op.window.taps, op.shift, op.divisor]
            case IntAdd():
                settings = [op.total(0, 0), 0, op.divisor]
            case _:
                raise TypeError(f"{node} has no sum to rescale")
        constant, shift, divisor = (np.array(x, np.int64, ndmin=1) for x in settings)
        low, high = (end - constant for end in op.accumulator_range(node))
        return Rescaling(low, high, constant, shift, divisor, quantization_of(node).zero_point)

    @property
    def sum_bits(self) -> int:
        return max(signed_bits(int(self.low.min()), int(self.high.max())), _CODE_BITS)

    def build(self, block: Block, sums: Stream) -> Stream:
        offset = (self.constant << self.shift) + self.divisor // 2 + self.zero_point * self.divisor
        low, high = ((end << self.shift) + offset for end in (self.low, self.high))
        divisor_bits = int(self.divisor.max()).bit_length()
        shift_bits = max(int(self.shift.max()).bit_length(), 1)
        offset_bits = max(
            signed_bits(int(low.min()), int(high.max())), sums.bits, divisor_bits + _CODE_BITS
        )

        bits = offset_bits + shift_bits + divisor_bits
        fields = zip(offset.tolist(), self.shift.tolist(), self.divisor.tolist(), strict=True)
        settings = [
            (addend % (1 << offset_bits) << shift_bits | shift) << divisor_bits | divisor
            for addend, shift, divisor in fields
        ]
        words = packed(settings * sums.lanes if len(settings) == 1 else settings, sums.lanes, bits)
        parameters: Parameters = {
            "LANES": sums.lanes,
            "WORDS": len(words),
            "SUM_BITS": sums.bits,
            "OFFSET_BITS": offset_bits,
            "SHIFT_BITS": shift_bits,
            "DIVISOR_BITS": divisor_bits,
            "FILE": block.file("rescale", hex_of_numbers(words, sums.lanes * bits)),
        }
        memory = Memory(len(words), sums.lanes * bits)
        return block.add("requantize", parameters, [sums], sums.after(_LATENCY), [memory])


def packed(values: list[int], lanes: int, bits: int) -> list[int]:
    """Words of `lanes` values each, the first lowest."""
    return [
        sum(value << lane * bits for lane, value in enumerate(values[at : at + lanes]))
        for at in range(0, len(values), lanes)
    ]
