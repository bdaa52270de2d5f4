"""A processor as LLVM names it, and the target record that its features allow."""

import os
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from convloom.kernels import target
from convloom.kernels.target import Target
from convloom.native.runtime import MOST_THREADS
from convloom.support.forking import cached_property
from convloom.support.options import check_counts


@dataclass(frozen=True)
class Processor:
    triple: str
    cpu: str = ""
    features: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, *features: str) -> bool:
        return all(f"+{feature}," in f"{self.features}," for feature in features)

    @cached_property
    def target(self) -> Target:
        if self.has("avx512f", "avx512bw", "avx512vl", "avx512dq"):
            return replace(
                target.AVX512_VNNI if self.has("avx512vnni") else target.AVX512,
                bfloat16_dot=target.BFLOAT16_PAIRS if self.has("avx512bf16") else None,
                permutes_bytes=self.has("avx512vbmi"),
                product_cycles=1 if self.cpu == "znver4" else 0.5,
            )
        if self.has("avx2", "fma"):
            return target.AVX_VNNI if self.has("avxvnni") else target.AVX2
        if self.is_arm:
            return target.NEON_DOT if self.has("dotprod") else target.NEON
        return target.SSE


@cache
def host() -> Processor:
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def thread_count(asked: int | None = None) -> int:
    """At most the cores that this process may use: more could only wait for each other."""
    check_counts(threads=asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(asked or MOST_THREADS, cores or 1, MOST_THREADS)
