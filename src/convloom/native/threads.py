"""The process's one pool of worker threads. They are Python threads that live in native code."""

import ctypes
import os
import sys
import threading
from functools import cache

from convloom.native import runtime
from convloom.native.jit import Library, object_code
from convloom.native.memory import address, zeroed

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
Parallel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)


@cache
def _entries() -> list[int]:
    library = Library(*object_code([runtime.caller(), runtime.worker(), runtime.member()]))
    library.engine.detach()  # never unloaded: workers may be inside it when Python exits
    return library.addresses


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Workers:
    def __init__(self) -> None:
        self.call, self._serve, _ = map(Entry, _entries())
        self._words = zeroed(8 * runtime.POOL_WORDS).view("int64")
        self.address = address(self._words)
        self._forget_threads()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._words[:] = 0
        self._words[runtime.PoolWord.YIELD] = _yield_address()
        self._gates: list[threading.Event] = []
        self._starting = threading.Lock()

    def wake(self, threads: int) -> None:
        """Have enough workers in native code for a call on `threads` threads."""
        if len(self._gates) < threads - 1:
            with self._starting:
                while (number := len(self._gates) + 1) < threads:
                    gate = threading.Event()
                    threading.Thread(target=self._work, args=(number, gate), daemon=True).start()
                    self._gates.append(gate)
        for gate in self._gates[: threads - 1]:
            if not gate.is_set():
                gate.set()

    def _work(self, number: int, gate: threading.Event) -> None:
        arguments = (ctypes.c_int64 * 2)(self.address, number)
        while gate.wait():
            gate.clear()
            self._serve(arguments)


class Team:
    """Another library's OpenMP threads, borrowed for one call at a time.

    They spin for a while after that library's own work, so threads of ours would have to share
    their cores with them. It takes the addresses of `GOMP_parallel` and `omp_get_thread_num`.
    """

    def __init__(self, parallel: int, thread_number: int) -> None:
        self._parallel, self._thread_number = Parallel(parallel), thread_number
        self._caller, _, self._member = _entries()
        self._pool = zeroed(8 * runtime.POOL_WORDS).view("int64")
        self._pool[runtime.PoolWord.YIELD] = _yield_address()
        self.address = address(self._pool)
        self._words = (ctypes.c_int64 * len(runtime.TeamWord))()
        self._arguments = (ctypes.c_int64 * 1)(ctypes.addressof(self._words))

    def run(self, frame: int, threads: int) -> None:
        self._words[:] = [frame, self._caller, self._thread_number, 0]
        self._parallel(self._member, self._arguments, threads, 0)


workers = cache(Workers)
