"""`einsum`, in NumPy's notation and in OCANNL's."""
