"""NumPy's order of each dtype, as macros on an element's bits. So no float is computed with, or changed, in a sort."""

from __future__ import annotations

import numpy

from lazyarr.devices.codegen.values import integer
from lazyarr.devices.opencl.source import c_type
from lazyarr.scheduler.operations import DType, part_dtype


def key_bytes(dtype: DType) -> int:
    return dtype.itemsize + (dtype.kind == "c")


def macros(dtype: DType) -> dict[str, str]:
    """`ELEMENT`, and `KEY(x)` of that type; and for keys `BEFORE(a, b)` and `DIGIT(key, n)`, the lowest byte first.

    The two zeros are equal, and NaNs are equal and last. Complex numbers go by their real and then their imaginary
    part, and those with a NaN follow all the others.
    """
    part = part_dtype(dtype)
    bits, size = integer("u", part), part.itemsize
    word, sign = c_type(bits), f"(({c_type(bits)}){1 << 8 * size - 1:#x}UL)"
    names = {
        "ELEMENT": word,
        "KEY(x)": f"(({word})((x) ^ {sign}))" if dtype.kind == "i" else "(x)",
        "BEFORE(a, b)": "((a) < (b))",
        "DIGIT(key, n)": "BYTE(key, n)",
        "BYTE(x, n)": "((uint)((x) >> 8 * (n)) & 255)",
    }
    if dtype.kind in "fc":
        names |= {
            "KEY(x)": "FLOAT_KEY(x)",
            "FLOAT_KEY(x)": f"(({word})(({sign} + SIGNED(x)) | -({word})IS_NAN(x)))",
            "SIGNED(x)": "((MAGNITUDE(x) ^ IS_NEGATIVE(x)) - IS_NEGATIVE(x))",
            "MAGNITUDE(x)": f"(({word})((x) & ~{sign}))",
            "IS_NEGATIVE(x)": f"(({word})-((x) >> {8 * size - 1}))",  # all ones or none: a branch would be mispredicted
            "IS_NAN(x)": f"(MAGNITUDE(x) > ({word}){int(numpy.array(numpy.inf, part).view(bits)):#x}UL)",
        }
    if dtype.kind == "c":
        by_parts = "(a).s0 != (b).s0 ? (a).s0 < (b).s0 : (a).s1 < (b).s1"
        names |= {
            "ELEMENT": c_type(bits, 2),
            "KEY(x)": "((ELEMENT)(FLOAT_KEY((x).s0), FLOAT_KEY((x).s1)))",
            "BEFORE(a, b)": f"(HAS_NAN(a) != HAS_NAN(b) ? HAS_NAN(b) : {by_parts})",
            "DIGIT(key, n)": f"(n == {2 * size} ? HAS_NAN(key) : BYTE(n < {size} ? (key).s1 : (key).s0, n % {size}))",
            "HAS_NAN(key)": "(!~(key).s0 | !~(key).s1)",
        }
    return names
