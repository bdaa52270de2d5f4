"""Native code: LLVM text, the JIT and its cache, the thread pool, and compiled graphs."""
