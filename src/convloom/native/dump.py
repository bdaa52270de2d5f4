"""Every stage of a compilation as text: graphs, fused groups, loop nests, LLVM IR and assembly."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from convloom.errors import ConvloomError
from convloom.graph import Node
from convloom.graph.text import graph_text, node_names, nodes_text
from convloom.kernels.text import kernel_text, parameter_names
from convloom.native import jit
from convloom.native.codegen import optimised
from convloom.native.compiled import Compiled
from convloom.native.compiler.passes import INFERENCE, LOWERING, after_each
from convloom.native.compiler.program import Program
from convloom.native.compiler.steps import Step
from convloom.native.host import host
from convloom.native.kernels.scope import Count, Operand, Workspace
from convloom.support.files import write_atomically
from convloom.support.wording import counted, printable

_MARK = "Written by convloom bench"


def write_stages(compiled: Compiled, batch_size: int, folder: Path) -> None:
    """Files are numbered in order. Those of an earlier dump are replaced, and no others."""
    files = {}
    for number, (name, text) in enumerate(_stages(compiled, batch_size)):
        path = folder / f"{number:02}-{name.replace(' ', '-')}"
        if path.exists() and _MARK.encode() not in path.read_bytes()[:100]:
            raise ConvloomError(
                f"{path} is not part of a dump, and would be lost", "name another folder"
            )
        files[path] = f"{';' if path.suffix == '.ll' else '#'} {_MARK}\n{text}\n"
    for path, text in files.items():
        write_atomically(path, text)


def _stages(compiled: Compiled, batch_size: int) -> Iterator[tuple[str, str]]:
    in_lanes = compiled.variant(batch_size).binary.samples
    yield "graph.txt", graph_text(compiled.graph)
    for name, graph in after_each(INFERENCE | LOWERING, compiled.graph, compiled.machine(in_lanes)):
        yield f"{name}.txt", graph_text(graph)
    program = compiled.program(in_lanes)
    names = node_names(program.graph)
    text, symbols = jit.print_module([step.kernel for step in program.steps], host())
    titles = {
        step: f"{symbol}: {printable(step.name)}"
        for step, symbol in zip(program.steps, symbols, strict=True)
    }
    groups = (f"{titles[step]}\n{_indented(_group(step, names))}" for step in program.steps)
    yield "fused groups.txt", "\n\n".join(groups)
    yield "loop nests.txt", "\n\n".join(_loop_nests(program, titles, names))
    machine = jit.target_machine(host())
    yield "kernels.ll", text
    yield "kernels.s", machine.emit_assembly(optimised(text, machine))


def _indented(*lines: str) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def _listed(nodes: Sequence[Node], names: Mapping[Node, str]) -> str:
    return ", ".join(names[node] for node in nodes)


def _group(step: Step, names: Mapping[Node, str]) -> str:
    members = nodes_text(reversed(step.group.members), names)
    return f"{members}\nstore {_listed(step.outputs, names)}"


def _loop_nests(
    program: Program, titles: Mapping[Step, str], names: Mapping[Node, str]
) -> Iterator[str]:
    yield f"{program.machine.target}\nAn item is {counted(program.machine.samples, 'sample')}."
    for number, stage in enumerate(program.stages):
        parts = counted(stage.parts, "part")
        yield f"Stage {number}: {parts}, of which a thread takes {stage.band} at a time"
        for step in stage.steps:
            operands = zip(parameter_names(step.kernel), step.operands, strict=True)
            remarks = [f"about {step.cycles:,.0f} cycles", *step.remarks]
            remarks += [f"{name} is {_operand(x, program, names)}" for name, x in operands]
            body = _indented(*(f"# {remark}" for remark in remarks), kernel_text(step.kernel))
            yield f"{titles[step]}\n{body}"


def _operand(operand: Operand, program: Program, names: Mapping[Node, str]) -> str:
    if isinstance(operand, Count):
        return f"the {operand.name.lower().replace('_', ' ')}"
    if isinstance(operand, Workspace):
        return f"{operand.size:,} bytes of workspace"
    if not isinstance(operand, Node):
        sources = f" from {_listed(operand.sources, names)}" if operand.sources else ""
        return f"{operand.size:,} bytes packed{sources}"
    layout, place = program.layouts[operand], program.places.get(operand)
    where = (
        f"in the {place.space.name.lower()} space at {place.offset}" if place else "the caller's"
    )
    halo = f", in a halo of {layout.fill}" if layout.has_halo else ""
    ring = f", {layout.ring} rows at a time" if layout.ring else ""
    return f"{names[operand]}, with strides {layout.strides}{halo}{ring}, {where}"
