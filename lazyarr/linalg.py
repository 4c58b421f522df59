"""`numpy.linalg` for lazy arrays. What is not defined here falls back to NumPy."""

import numpy.linalg

from lazyarr.namespaces import back_with, mirror

LAZY = back_with(numpy.linalg, globals(), ())

__all__ = list(numpy.linalg.__all__)
__getattr__ = mirror(numpy.linalg, globals())
