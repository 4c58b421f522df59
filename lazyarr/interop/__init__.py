"""The way to NumPy for whatever is not lazy."""
