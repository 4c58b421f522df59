"""Compiles the user's scalar functions with Numba, so that they give Python's answers or none."""
