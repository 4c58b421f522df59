"""`numpy.linalg` for lazy arrays. What is not defined here falls back to NumPy."""

import numpy.linalg

from lazyarr.namespaces import back_with, mirror
from lazyarr.norms import norm as norm

LAZY = back_with(numpy.linalg, globals(), ["norm"])

__all__ = list(numpy.linalg.__all__)
__getattr__ = mirror(numpy.linalg, globals())
