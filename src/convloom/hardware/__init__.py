"""Verilog for FPGAs: two architectures, and the modules and tools that they share."""
