"""LLVM text to object code.

llvmlite does one thing at a time in a process, so this file also runs as a program of its own, to
take a share. It then reads text and writes code. It imports nothing of ours, to start quickly.
"""

import sys
import zlib
from functools import cache

import llvmlite.binding as llvm


def machine_for(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    _initialise()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=True)


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def optimised(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The kernels come vectorised and unrolled, so LLVM has only to put variables in registers."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def sealed(code: bytes) -> bytes:
    """With a checksum, as an exit status says nothing to a caller that ignores SIGCHLD."""
    return code + zlib.crc32(code).to_bytes(4)


def unsealed(output: bytes) -> bytes | None:
    return output[:-4] if sealed(output[:-4]) == output else None


if __name__ == "__main__":
    _version, _triple, _cpu, _features = sys.argv[1:]
    if _version != str(llvm.llvm_version_info):
        sys.exit("this is another LLVM than the caller's")
    _machine = machine_for(_triple, _cpu, _features)
    sys.stdout.buffer.write(sealed(_machine.emit_object(optimised(sys.stdin.read(), _machine))))
