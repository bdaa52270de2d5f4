"""Kernels to callable addresses, through a cache of object files on disk."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import llvmlite.binding as llvm

from convloom.kernels.language import Kernel
from convloom.native import codegen
from convloom.native.codegen import optimised
from convloom.native.disk_cache import KERNELS
from convloom.native.host import Processor, host
from convloom.native.llvm_text import function_body, module_text
from convloom.support.forking import COMPILING, hold_during_forks

# Any thread takes llvmlite's own lock when it frees code. A compiling thread takes it second.
hold_during_forks(COMPILING, llvm.ffi.lib._lock)

_OBJECT_FORMATS = b"\x7fELF", b"\xcf\xfa\xed\xfe"  # the starts of ELF and Mach-O
_LEAST_SHARE = 500_000  # characters of text, about a third of a second's work
_MOST_SHARES = 4


def target_machine(processor: Processor) -> llvm.TargetMachine:
    return codegen.machine_for(processor.triple, processor.cpu, processor.features)


def _functions(kernels: Sequence[Kernel], processor: Processor) -> tuple[dict[str, str], list[str]]:
    """Each symbol's body, and each kernel's symbol. Kernels that are alike share one."""
    symbols: dict[str, str] = {}
    distinct = {id(kernel): kernel for kernel in kernels}
    bodies = {key: function_body(kernel, processor) for key, kernel in distinct.items()}
    names = [symbols.setdefault(bodies[id(kernel)], f"kernel{len(symbols)}") for kernel in kernels]
    return {name: body for body, name in symbols.items()}, names


def print_module(kernels: Sequence[Kernel], processor: Processor) -> tuple[str, list[str]]:
    """The text, and each kernel's symbol."""
    bodies, symbols = _functions(kernels, processor)
    return module_text(bodies), symbols


def object_code(kernels: Sequence[Kernel], cores: int = 1) -> tuple[list[bytes], list[str]]:
    """For this processor, with each kernel's symbol. Further `cores` each make an object too."""
    bodies, symbols = _functions(kernels, host())
    worthwhile = sum(map(len, bodies.values())) // _LEAST_SHARE
    can_run_python = sys.executable and not getattr(sys, "frozen", False)
    count = max(1, min(cores, worthwhile, _MOST_SHARES)) if can_run_python else 1
    shares: list[dict[str, str]] = [{} for _ in range(count)]
    for name in sorted(bodies, key=lambda name: -len(bodies[name])) if count > 1 else bodies:
        min(shares, key=lambda share: sum(map(len, share.values())))[name] = bodies[name]
    own, *others = map(module_text, shares)
    if not others:
        return [_cached(own, _generated)], symbols
    with ThreadPoolExecutor(len(others)) as pool:
        elsewhere = [pool.submit(_cached, text, _generated_elsewhere) for text in others]
        return [_cached(own, _generated), *(job.result() for job in elsewhere)], symbols


def _cached(text: str, generate: Callable[[str], bytes]) -> bytes:
    key = f"{llvm.llvm_version_info} {host()} {text}"
    if (stored := KERNELS.read(key)) is not None:
        return stored.tobytes()
    code = generate(text)
    KERNELS.write(key, code)
    return code


def _generated(text: str) -> bytes:
    with COMPILING:
        machine = target_machine(host())
        return bytes(machine.emit_object(optimised(text, machine)))


def _generated_elsewhere(text: str) -> bytes:
    """In another process, or here after all if that fails."""
    settings = str(llvm.llvm_version_info), host().triple, host().cpu, host().features
    command = [sys.executable, "-P", codegen.__file__, *settings]
    with suppress(OSError):
        done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
        if done.returncode == 0 and done.stdout.startswith(_OBJECT_FORMATS):
            return done.stdout
    return _generated(text)


class Library:
    """Loaded code. Its `addresses`, one per symbol, hold for as long as it lives."""

    def __init__(self, objects: Sequence[bytes], symbols: Sequence[str]) -> None:
        with COMPILING:
            empty = llvm.parse_assembly("")
            self.engine = llvm.create_mcjit_compiler(empty, target_machine(host()))
            for code in objects:
                self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self.engine.finalize_object()
            self.addresses: list[int] = [self.engine.get_function_address(s) for s in symbols]
