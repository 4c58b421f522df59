"""Functions of functions: `grad` and `compile`."""
