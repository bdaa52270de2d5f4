"""A test mode in which every load and store of every kernel checks its buffer's bounds."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from convloom.kernels.index import Index, Pointer
from convloom.kernels.language import Effect, If, Load, Loop, Store
from convloom.kernels.values import BYTES, Value, number
from convloom.native.compiler.program import Program, Space
from convloom.native.kernels.scope import Count
from convloom.native.memory import address

_FAULT = np.zeros(1, np.int64)


@contextmanager
def bounds_checked():
    """Programs made in the block report a stray access, which fails the block at its end."""
    build, names = Program.__init__, [None]

    def checked(program, *arguments):
        build(program, *arguments)
        for stage in program.stages:
            for step in stage.steps:
                limits = {}
                for operand, pointer in zip(step.operands, step.kernel.parameters, strict=True):
                    if isinstance(pointer, Pointer):
                        names.append(f"{step.name} strays outside {operand}")
                        span = _bytes_allowed(program, stage, step, operand)
                        limits[pointer.base] = *span, len(names) - 1
                body = _with_checks(step.kernel.body, limits)  # steps may share a kernel
                object.__setattr__(step, "kernel", replace(step.kernel, body=body))

    _FAULT[0] = 0
    with mock.patch.object(Program, "__init__", checked):
        yield
    assert not _FAULT[0], names[_FAULT[0]]


def _bytes_allowed(program, stage, step, operand):
    counts = dict(zip(step.operands, step.kernel.parameters, strict=True))
    if operand not in program.layouts:
        return Index(), Index(operand.size)
    layout, place = program.layouts[operand], program.places.get(operand)
    if layout.external:
        left = Index.of(counts.get(Count.SAMPLES_LEFT, 1)).at_most(layout.samples)
        return Index(), left * (operand.type.size * BYTES[layout.element])
    if (
        place and place.space is Space.BAND and place.per_band
    ):  # its address is moved back by the bands before
        start = Index.of(counts[Count.FIRST_PART]) * (-place.per_band // stage.band)
        return start, start - place.per_band
    return Index(), Index(layout.bytes)


def _with_checks(statements, limits):
    checked = []
    for statement in statements:
        if isinstance(statement, Loop | If):
            statement = replace(statement, body=_with_checks(statement.body, limits))
        elif isinstance(statement, Effect) and statement.kind == "pin":
            _follow(statement, limits)
        elif isinstance(statement, Load | Store):
            checked.append(_check(statement.pointer, limits))
        checked.append(statement)
    return checked


def _follow(pin, limits):
    """A pinned address has the limits of the one that it was worked out from."""
    (place,) = pin.operands
    if place.op == "add" and place.operands[0] in limits:
        start, stop, code = limits[place.operands[0]]
        moved = Index.of(place.operands[1])
        limits[pin.name] = start - moved, stop - moved, code


def _check(pointer, limits):
    """A word of narrow inputs may end past its tensor, on weights of zero. Arenas leave room."""
    base = pointer.base if pointer.base in limits else pointer.base.operands[0]  # another item's
    start, stop, code = limits[base]
    offset, size = pointer.offset * BYTES[pointer.element], BYTES[pointer.element]
    strays = (offset < start) | (stop < offset + size)
    lanes = [Value("shuffle", "bool", 1, (strays,), (at,)) for at in range(strays.lanes)]
    shared, varying = offset.split()
    if all(term.op == "lane" for term in varying.terms):  # the two ends tell, and compile sooner
        low, high = map(int, varying.bounds)
        lanes = [shared + low < start, stop < shared + high + size]
    for other in lanes[1:]:
        lanes[0] |= other
    fault = Pointer(number(address(_FAULT), "index"), "index")
    return If(lanes[0], [Store(fault, number(code, "index"))])
