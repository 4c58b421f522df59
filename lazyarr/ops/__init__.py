"""NumPy's functions, and those beyond it, as recorded operations."""
