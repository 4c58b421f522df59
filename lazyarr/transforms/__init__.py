"""Functions of functions: `grad`, `compile`, and the inference of a model's parameters."""
