"""A small loop-and-vector language, and the Python functions that write kernels in it."""
