"""Where NumPy's answer varies with the platform or the release, and so must ours. Each is read from NumPy itself."""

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

# Whether `nextafter` of two float16 zeros is the second, as for the other floats. Before NumPy 2.5 it is the first.
HALF_ZERO_TURNS = bool(numpy.signbit(numpy.nextafter(numpy.float16(0.0), numpy.float16(-0.0))))

# Whether `where` wraps a Python integer that does not fit, as before NumPy 2.5. Since then it converts as a ufunc does.
try:
    WHERE_WRAPS = bool(numpy.where(True, -1, numpy.uint8(0)))
except OverflowError:
    WHERE_WRAPS = False
