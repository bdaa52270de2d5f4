"""The kernel language as LLVM text. A kernel takes one address: that of its 64-bit arguments."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from convloom.kernels.index import Index, Pointer, lane
from convloom.kernels.language import Assign, Effect, If, Kernel, Let, Load, Loop, Statement, Store
from convloom.kernels.values import ANY_LANE, BYTES, ElementType, Value
from convloom.native.host import Processor
from convloom.native.instructions import selected

_TYPES: dict[ElementType, str] = {
    "f32": "float", "bf16": "i16", "i32": "i32", "u32": "i32", "i16": "i16", "i8": "i8",
    "u8": "i8", "bool": "i1", "index": "i64",
}  # fmt: skip
# For floats, signed integers and unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "udiv", "udiv"),
    "rem": ("frem", "urem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
}
_INTRINSICS = {"sqrt": "sqrt", "round": "rint", "fma": "fmuladd"}
_INTRINSIC_BYTES = {"i8": 1, "i16": 2, "bfloat": 2, "i32": 4, "float": 4}
_X86_FLUSH_DENORMALS, _ARM_FLUSH_DENORMALS = 0x8040, 1 << 24


@cache
def _type(element: ElementType, lanes: int = 1) -> str:
    return _TYPES[element] if lanes == 1 else f"<{lanes} x {_TYPES[element]}>"


def _type_of(value: Value) -> str:
    return _type(value.element, value.lanes)


def _mask(lanes: Sequence[int]) -> str:
    entries = ("i32 poison" if at == ANY_LANE else f"i32 {at}" for at in lanes)
    return f"<{len(lanes)} x i32> <{', '.join(entries)}>"


@cache
def _number(value: Value) -> str:
    text = str(value.detail)
    if value.element == "f32":
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", np.float32(value.detail)).hex()
    return text if value.lanes == 1 else f"splat ({_TYPES[value.element]} {text})"


def function_body(kernel: Kernel, processor: Processor) -> str:
    printer = _Printer(processor)
    for position, parameter in enumerate(kernel.parameters):
        slot = printer.emit(f"getelementptr i64, ptr %arguments, i64 {position}")
        name = parameter.base if isinstance(parameter, Pointer) else parameter
        printer.known[name] = printer.emit(f"load i64, ptr {slot}")
    printer.block(kernel.body)
    return "\n".join(["{", *printer.slots.values(), *printer.lines, "ret void", "}"])


def module_text(bodies: dict[str, str]) -> str:
    """LLVM declares intrinsics by itself."""
    attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
    functions = (f"define void @{name}(ptr %arguments) #0 {body}" for name, body in bodies.items())
    return "\n".join([*functions, f"attributes #0 = {{ {attributes} }}"])


class _Printer:
    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.lines: list[str] = []
        self.slots: dict[str, str] = {}
        self.known: dict[Value | Pointer, str] = {}
        self.labels = 0

    def emit(self, instruction: str) -> str:
        register = f"%r{len(self.lines)}"
        self.lines.append(f"{register} = {instruction}")
        return register

    def typed(self, value: Value) -> str:
        return f"{_type_of(value)} {self.value(value)}"

    def slot(self, name: str, kind: str) -> str:
        self.slots.setdefault(name, f"%{name} = alloca {kind}")
        return f"ptr %{name}"

    def variable(self, variable: Value) -> str:
        return self.slot(f"v{variable.detail[1]}", _type_of(variable))

    def value(self, value: Value) -> str:
        if value.op == "number":
            return _number(value)
        if value.mutable:
            return self._compute(value)
        if (register := self.known.get(value)) is None:
            register = self.known[value] = self._compute(value)
        return register

    def _compute(self, value: Value) -> str:
        if simpler := selected(value, self.processor):
            return self.value(simpler)
        op, operands, kind = value.op, value.operands, _type_of(value)
        match op:
            case "variable":
                return self.emit(f"load {kind}, {self.variable(value)}")
            case "lane":
                return f"<{', '.join(f'i64 {at}' for at in range(value.lanes))}>"
            case "splat":
                first = self.emit(f"insertelement {kind} poison, {self.typed(operands[0])}, i32 0")
                return self.emit(
                    f"shufflevector {kind} {first}, {kind} poison, {_mask([0] * value.lanes)}"
                )
            case "shuffle" if value.lanes == 1:
                return self.emit(f"extractelement {self.typed(operands[0])}, i32 {value.detail[0]}")
            case "shuffle":
                return self.emit(f"shufflevector {self._list(operands)}, {_mask(value.detail)}")
            case "where":
                return self.emit(f"select {self._list(operands)}")
            case "max" | "min":
                a, b = operands
                test = self.typed(a < b if op == "max" else b < a)
                return self.emit(f"select {test}, {self.typed(b)}, {self.typed(a)}")
            case "bitcast":
                return self.emit(f"bitcast {self.typed(operands[0])} to {kind}")
            case "cast":
                return self._cast(operands[0], value)
            case "bit_mask":
                bits = f"i{operands[0].lanes}"
                mask = self.emit(f"bitcast {self.typed(operands[0])} to {bits}")
                return mask if bits == kind else self.emit(f"zext {bits} {mask} to {kind}")
            case "lowest_bit":
                return self.emit(f"call {kind} @llvm.cttz({self.typed(operands[0])}, i1 true)")
            case "pick":
                return self.emit(f"extractelement {self._list(operands)}")
            case "intrinsic":
                return self._intrinsic(value)
            case "fma" if value.element != "f32":
                return self.value(operands[0] * operands[1] + operands[2])
            case "sqrt" | "round" | "fma":
                return self.emit(f"call {kind} @llvm.{_INTRINSICS[op]}({self._list(operands)})")
        a, b = operands
        instruction = _BINARY[op][0 if a.element == "f32" else 2 if a.element[0] == "u" else 1]
        return self.emit(f"{instruction} {self.typed(a)}, {self.value(b)}")

    def _list(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.typed, values))

    def _cast(self, source: Value, result: Value) -> str:
        ends = source.element, result.element
        if "f32" in ends and "i32" not in ends:  # only this width converts in one instruction
            return self.value(source.cast("i32").cast(result.element))
        if source.op == "round":
            return self.emit(f"call {_type_of(result)} @llvm.lrint({self._list(source.operands)})")
        if "f32" in ends:
            instruction = "fptosi" if source.element == "f32" else "sitofp"
        elif BYTES[source.element] < BYTES[result.element]:
            instruction = "zext" if source.element[0] == "u" else "sext"
        else:
            instruction = "trunc" if BYTES[source.element] > BYTES[result.element] else "bitcast"
        return self.emit(f"{instruction} {self.typed(source)} to {_type_of(result)}")

    def _intrinsic(self, call: Value) -> str:
        """Operands and the result are the same bits as the types that the intrinsic declares."""
        result, *kinds = (
            f"<{x.lanes * BYTES[x.element] // _INTRINSIC_BYTES[element]} x {element}>"
            for x, element in zip(
                (call, *call.operands), call.detail.signature.split(), strict=True
            )
        )
        operands = ", ".join(
            f"{kind} {self._as(self.value(x), _type_of(x), kind)}"
            for x, kind in zip(call.operands, kinds, strict=True)
        )
        found = self.emit(f"call {result} @llvm.{call.detail.name}({operands})")
        return self._as(found, result, _type_of(call))

    def _as(self, register: str, kind: str, wanted: str) -> str:
        return register if kind == wanted else self.emit(f"bitcast {kind} {register} to {wanted}")

    def address(self, pointer: Pointer, offset: Index | None = None) -> str:
        """Addresses that differ by a constant share the rest of their arithmetic."""
        offset = pointer.offset if offset is None else offset
        key, kind = (
            Pointer(pointer.base, pointer.element, Index(0, offset.terms)),
            _TYPES[pointer.element],
        )
        if (start := self.known.get(key)) is None:
            base = self.emit(f"inttoptr {self.typed(pointer.base)} to ptr")
            start = self.emit(f"getelementptr {kind}, ptr {base}, {self.typed(key.offset.value)}")
            if not (pointer.base.mutable or key.offset.value.mutable):
                self.known[key] = start
        return self.emit(f"getelementptr {kind}, ptr {start}, i64 {offset.constant}")

    def addresses(self, pointer: Pointer) -> list[str]:
        """One address for a scalar or a plain vector, or else one per lane."""
        shared, varying = pointer.offset.split()
        lanes, found = varying.lanes, []
        if varying == lane(lanes):
            return [self.address(pointer, shared)]
        for at in range(lanes):
            own = Index()
            for term, coefficient in varying.terms.items():
                picked = Index.of(
                    at if term.op == "lane" else Value("shuffle", "index", 1, (term,), (at,))
                )
                own += picked * coefficient
            found.append(self.address(pointer, own + shared))
        return found

    @contextmanager
    def guarded(self, condition: Value, *, repeat: bool, holds: bool = False) -> Iterator[None]:
        self.labels += 1
        inside, after = f"in{self.labels}", f"after{self.labels}"

        def branch() -> None:
            self.lines.append(f"br {self.typed(condition)}, label %{inside}, label %{after}")

        self.lines.append(f"br label %{inside}") if holds else branch()
        self.lines.append(f"{inside}:")
        outside = len(self.known)
        yield
        branch() if repeat else self.lines.append(f"br label %{after}")
        while len(self.known) > outside:
            self.known.popitem()
        self.lines.append(f"{after}:")

    def block(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Load():
                    self._load(statement)
                case Store(pointer, value):
                    self._store(pointer, value)
                case Let(name, value) if name.op == "name":
                    self.known[name] = self.value(value)
                case Let(variable, value) | Assign(variable, value):
                    self.lines.append(f"store {self.typed(value)}, {self.variable(variable)}")
                case Loop(counter, start, stop, body):
                    cursor = Value("variable", "index", detail=counter.detail)
                    self.value(stop.value)
                    self.block([Assign(cursor, start.value)])
                    holds = (stop - start).bounds[0] > 0
                    with self.guarded(cursor < stop.value, repeat=True, holds=holds):
                        self.block([Let(counter, cursor), *body, Assign(cursor, counter + 1)])
                case If(condition, body, repeat):
                    with self.guarded(condition, repeat=repeat):
                        self.block(body)
                case Effect():
                    self.known[statement.name] = self._effect(statement)

    def _load(self, load: Load) -> None:
        name, places = load.name, self.addresses(load.pointer)
        verb = "load volatile" if load.pinned else "load"
        aligned = f"align {BYTES[load.pointer.element]}"
        if len(places) == 1:
            self.known[name] = self.emit(f"{verb} {_type_of(name)}, ptr {places[0]}, {aligned}")
            return
        vector, scalar = "poison", _type(name.element)
        for at, place in enumerate(places):
            element = self.emit(f"load {scalar}, ptr {place}, {aligned}")
            vector = self.emit(
                f"insertelement {_type_of(name)} {vector}, {scalar} {element}, i32 {at}"
            )
        self.known[name] = vector

    def _store(self, pointer: Pointer, value: Value) -> None:
        places, whole = self.addresses(pointer), self.typed(value)
        # Lanes past a batch's end have the address of its last sample, whose own lane must win.
        for at, place in reversed(list(enumerate(places))):
            part = whole
            if len(places) > 1:
                part = f"{_type(value.element)} {self.emit(f'extractelement {whole}, i32 {at}')}"
            self.lines.append(f"store {part}, ptr {place}, align {BYTES[pointer.element]}")

    def _effect(self, effect: Effect) -> str:
        operands = [
            f"ptr {self.address(x)}" if isinstance(x, Pointer) else self.typed(x)
            for x in effect.operands
        ]
        match effect.kind, operands:
            case "acquire", [place]:
                return self.emit(f"load atomic i64, {place} acquire, align 8")
            case "release", [place, value]:
                self.lines.append(f"store atomic {value}, {place} release, align 8")
            case "atomic_add", [place, value]:
                return self.emit(f"atomicrmw add {place}, {value} acq_rel")
            case "compare_swap", [place, old, new]:
                pair = self.emit(f"cmpxchg {place}, {old}, {new} acq_rel acquire")
                return self.emit(f"extractvalue {{ i64, i1 }} {pair}, 0")
            case "call", [function, argument]:
                self.lines.append(f"call void {function.removeprefix('ptr ')}({argument})")
            case "pin", [value]:  # LLVM would move the work to where it is used, into a loop or not
                return self.emit(f'call i64 asm sideeffect "", "=r,0"({value})')
            case "ask", [function]:
                number = self.emit(f"call i32 {function.removeprefix('ptr ')}()")
                return self.emit(f"zext i32 {number} to i64")
            case "clock", []:
                return self.emit("call i64 @llvm.readcyclecounter()")
            case "prefetch", [place]:
                self.lines.append(f"call void @llvm.prefetch({place}, i32 0, i32 2, i32 1)")
            case "pause", [] if self.processor.is_x86:
                self.lines.append("call void @llvm.x86.sse2.pause()")
            case "flush_denormals", []:
                before = self._float_mode()
                bits = _X86_FLUSH_DENORMALS if self.processor.is_x86 else _ARM_FLUSH_DENORMALS
                self._set_float_mode(f"i64 {self.emit(f'or i64 {before}, {bits}')}")
                return before
            case "set_float_mode", [mode]:
                self._set_float_mode(mode)
        return "0"

    def _float_mode(self) -> str:
        if self.processor.is_x86:
            self.lines.append(f"call void @llvm.x86.sse.stmxcsr({self.slot('mode', 'i32')})")
            return self.emit(f"zext i32 {self.emit('load i32, ptr %mode')} to i64")
        return self.emit("call i64 @llvm.aarch64.get.fpcr()") if self.processor.is_arm else "0"

    def _set_float_mode(self, mode: str) -> None:
        if self.processor.is_x86:
            self.lines.append(f"store i32 {self.emit(f'trunc {mode} to i32')}, ptr %mode")
            self.lines.append("call void @llvm.x86.sse.ldmxcsr(ptr %mode)")
        elif self.processor.is_arm:
            self.lines.append(f"call void @llvm.aarch64.set.fpcr({mode})")
