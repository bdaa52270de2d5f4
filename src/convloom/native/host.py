"""A processor as LLVM names it, and the target record that its features allow."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from convloom.errors import ConvloomError
from convloom.kernels.target import AVX2, AVX512, NEON, SSE, Target
from convloom.native.runtime import MOST_THREADS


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
        return {f"+{feature}" for feature in features} <= set(self.features.split(","))

    @property
    def target(self) -> Target:
        if self.has("avx512f", "avx512bw", "avx512vl", "avx512dq"):
            return AVX512
        if self.has("avx2", "fma"):
            return AVX2
        return NEON if self.is_arm else SSE


@cache
def host() -> Processor:
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def thread_count(asked: int | None = None) -> int:
    """At most the cores that this process may use: more could only wait for each other."""
    if asked is not None and asked < 1:
        raise ConvloomError(f"threads must be at least 1, not {asked}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(asked or MOST_THREADS, cores or 1, MOST_THREADS)
