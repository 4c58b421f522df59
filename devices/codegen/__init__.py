"""Writes kernels in any target language, so that NumPy's corner cases and each loop shape are spelled out once.

A language is a subclass of `values.Function`: LLVM IR for the CPU, and OpenCL C.
"""
