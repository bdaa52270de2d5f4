"""What only an int8 model has: the error that each layer leaves, and a plan for hardware."""

from collections.abc import Sequence
from dataclasses import dataclass

from convloom.deployment import integer_core
from convloom.errors import ConvloomError
from convloom.hardware.stream import plan_stream
from convloom.model import Model
from convloom.wording import byte_size


@dataclass(frozen=True)
class Row:
    """`share` is the length of the row's bar, from 0 to 1."""

    cells: Sequence[str]
    share: float


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    summary: str
    headings: Sequence[str] = ()
    rows: Sequence[Row] = ()


def int8_sections(model: Model) -> list[Section]:
    return [_hardware(model)]


def _hardware(model: Model) -> Section:
    title = "Hardware plan"
    try:
        plan = plan_stream(integer_core(model.graph))
    except ConvloomError as error:
        return Section("hardware", title, f"There is none: {error}.")
    rows = [
        Row(
            (
                layer.name,
                layer.kind,
                f"{layer.multipliers:,}" if layer.multipliers else "",
                f"{layer.utilisation:.0%}" if layer.utilisation else "",
                byte_size(layer.memory_bits // 8) if layer.memory_bits else "",
                f"{layer.cycles:,}",
            ),
            layer.cycles / plan.cycles,
        )
        for layer in plan.layers
    ]
    summary = " ".join(("The streaming design that export --to verilog builds.", *plan.summary))
    headings = ("Stage", "Kind", "Multipliers", "Busy", "Memory", "Cycles per sample")
    return Section("hardware", title, summary, headings, rows)
