"""Kernels to callable addresses, through a cache of object files on disk."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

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
    # In a frozen program, or one that embeds Python, the executable is that program itself.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    can_run_python = is_python and not getattr(sys, "frozen", False)
    count = max(1, min(cores, worthwhile, _MOST_SHARES)) if can_run_python else 1
    shares: list[dict[str, str]] = [{} for _ in range(count)]
    for name in sorted(bodies, key=lambda name: -len(bodies[name])) if count > 1 else bodies:
        min(shares, key=lambda share: sum(map(len, share.values())))[name] = bodies[name]
    own, *others = map(module_text, shares)
    with ExitStack() as cleanup:
        helped = {text: _started(text, cleanup) for text in others if not KERNELS.touch(_key(text))}
        return [_cached(text, helped.get(text, _generated)) for text in (own, *others)], symbols


def _key(text: str) -> str:
    return f"{llvm.llvm_version_info} {host()} {text}"


def _cached(text: str, generate: Callable[[str], bytes]) -> bytes:
    if (stored := KERNELS.read(_key(text))) is not None:
        return stored.tobytes()
    code = generate(text)
    KERNELS.write(_key(text), code)
    return code


def _generated(text: str) -> bytes:
    with COMPILING:
        machine = target_machine(host())
        return bytes(machine.emit_object(optimised(text, machine)))


def _started(text: str, cleanup: ExitStack) -> Callable[[str], bytes]:
    """Start another process on `text`, and give what waits for its code, or makes it if it fails.

    They talk through files. A pipe could raise SIGPIPE here, or be held open by a fork.
    """
    settings = str(llvm.llvm_version_info), host().triple, host().cpu, host().features
    command = [sys.executable, "-P", codegen.__file__, *settings]
    try:
        output = cleanup.enter_context(TemporaryFile())  # noqa: SIM115
        with TemporaryFile() as source:
            source.write(text.encode())
            source.seek(0)
            helper = cleanup.enter_context(
                subprocess.Popen(command, stdin=source, stdout=output, stderr=subprocess.DEVNULL)
            )
            cleanup.callback(helper.kill)
    except OSError:
        return _generated

    def collected(text: str) -> bytes:
        helper.wait()
        output.seek(0)
        return codegen.unsealed(output.read()) or _generated(text)

    return collected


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
