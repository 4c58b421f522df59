"""Infers the shapes and dtypes of a model's parameters from their use, for `nn.init`."""
