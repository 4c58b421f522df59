"""Where NumPy's answer is the platform's, and so must a kernel's be. Each is read from NumPy itself."""

import numpy

# Whether a float that an integer cannot hold becomes the nearest, and NaN 0, as on Arm. On x86 both become the least.
with numpy.errstate(invalid="ignore"):
    SATURATES = bool(numpy.array(numpy.inf).astype(numpy.int64) > 0)
    # Whether on x86 a float past every uint64 becomes 0, as in GCC's code. In Microsoft's and Clang's it becomes 2**63.
    WRAPS_TO_ZERO = not numpy.array(numpy.inf).astype(numpy.uint64)

# What `frexp` gives for an infinity or NaN: -1 in Microsoft's C library, and 0 in the others.
EXPONENT_OF_INFINITY = int(numpy.frexp(numpy.inf)[1])

# Whether `maximum` and `minimum` of float32 and float64 rank -0 below 0, as on Arm. On x86 they take the second.
ORDERS_ZEROS = not numpy.signbit(numpy.maximum([0.0, -0.0], [-0.0, 0.0])).any()
