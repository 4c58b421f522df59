"""Where NumPy's answer is the processor's, and so must a kernel's be. Each is read from NumPy itself."""

import numpy

# Whether a float that an integer cannot hold becomes the nearest, and NaN 0, as on Arm. On x86 both become the least.
with numpy.errstate(invalid="ignore"):
    SATURATES = bool(numpy.array(numpy.inf).astype(numpy.int64) > 0)

# Whether `maximum` and `minimum` of float32 and float64 rank -0 below 0, as on Arm. On x86 they take the second.
ORDERS_ZEROS = not numpy.signbit(numpy.maximum([0.0, -0.0], [-0.0, 0.0])).any()
