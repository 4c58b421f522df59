"""`numpy.fft` for lazy arrays. What is not defined here falls back to NumPy."""

import numpy.fft

from lazyarr.namespaces import mirror

__all__ = list(numpy.fft.__all__)
__getattr__ = mirror(numpy.fft, globals())
