"""The command line: one module per command, each a thin wrapper on the Python API."""
