"""What a program's names mean on NumPy. Nothing here uses lazyarr.

Results are compared bit for bit, so a call whose bits could depend on the order of evaluation raises `Inexact`.
"""

import math
import re
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

STEP = 2.0**-600  # its square underflows, so a complex step gives a polynomial's derivative exactly
CORNERS = [np.nan, np.inf, -np.inf, -0.0, 0.1, -2.5, 1e-30, 1e30]


class Inexact(Exception):
    pass


def data(seed, shape, dtype):
    """Small whole numbers. One seed in eight adds corner values."""
    hashed = (np.arange(math.prod(shape)).reshape(shape) + 7 * seed) * 2654435761 % 1000003
    values, dtype = hashed % 11 - 5, np.dtype(dtype)
    values = np.asarray(values + 1j * (hashed // 11 % 11 - 5) if dtype.kind == "c" else values).astype(dtype)
    if seed % 8 or dtype.kind not in "fiu":
        return values
    corners = CORNERS if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    with np.errstate(all="ignore"):
        return np.where(hashed % 5, values, np.array(corners, dtype)[hashed // 5 % len(corners)])


def _is_exact(function, arrays):
    """Whether all terms are whole, and `function` of their sizes is so small that no sum of them is rounded."""
    dtype = np.result_type(*arrays)
    if dtype.kind not in "fc":
        return True
    parts = [np.asarray(x, complex) for x in arrays]
    parts = [(x.real, np.where(abs(x.imag) < 1e-100, x.imag / STEP, x.imag)) for x in parts]
    if not all(np.all(np.isfinite(part) & (part == np.round(part))) for pair in parts for part in pair):
        return False
    largest = np.max(function(*(abs(real) + abs(imaginary) for real, imaginary in parts)), initial=0)
    return largest < min(2 ** np.finfo(dtype).nmant, 2**30)


def summing(function, operands=1):
    def exactly(*args, **options):
        result, arrays, rest = function(*args, **options), args[:operands], args[operands:]
        if not _is_exact(lambda *sizes: function(*sizes, *rest, **options), arrays):
            raise Inexact
        return result

    return exactly


def unless(function, is_inexact):
    def checked(*args, **options):
        result = function(*args, **options)
        if np.any(is_inexact(*map(np.asarray, args[:2]))):
            raise Inexact
        return result

    return checked


def _has_complex_nan(x, *_):
    """Which of several is the extreme depends on the order."""
    return x.dtype.kind == "c" and np.isnan(x)


def _has_two_zeros(x, y):
    return np.result_type(x, y).kind in "fc" and (x == 0) & (y == 0) & (np.signbit(x.real) != np.signbit(y.real))


def check_products(line, names):
    """NumPy rounds a product of complex scalars, or of reversed complex64 arrays, unlike that of other arrays.

    A function that is called may multiply its arguments.
    """
    for name in re.findall(r"\w+", line) if re.search(r" \*=? |call\(", line) else ():
        x = names.get(name)
        is_complex = isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "c"
        if is_complex and (not x.ndim or x.dtype == "complex64") and not _is_exact(np.square, [x]):
            raise Inexact


def _mean(x, **options):
    if x.dtype == "complex64":  # NumPy divides in a wider type
        raise Inexact
    summing(np.sum)(x if x.dtype.kind in "fc" else x.astype(float), **options)
    return np.mean(x, **options)


def _astype(x, dtype):
    """C leaves a float that an integer type cannot hold undefined."""
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu" and not np.all((x >= 0) & (x < 128)):
        raise Inexact
    return x.astype(dtype)


def _add_at(x, key, value):
    """NumPy's writes even to a read-only array."""
    if not x.flags.writeable:
        raise Inexact
    np.add.at(x, key, value)


def _windows(x, size, stride):
    return sliding_window_view(x, size, axis=1)[:, ::stride]


def _conv(x, w, stride, padding):
    return np.einsum("nock,kcf->nof", _windows(np.pad(x, [(0, 0), (padding,) * 2, (0, 0)]), len(w), stride), w)


class Exactly:
    """NumPy, with those checks."""

    def __getattr__(self, name):
        return getattr(np, name)

    def __init__(self):
        vars(self).update({name: summing(getattr(np, name)) for name in ("sum", "cumsum", "trace")})
        vars(self).update({name: summing(getattr(np, name), 2) for name in ("matmul", "dot", "tensordot", "vecdot")})
        for name in ("max", "min", "argmax", "argmin", "sort", "argsort"):
            setattr(self, name, unless(getattr(np, name), _has_complex_nan))
        for name in ("maximum", "minimum", "fmax", "fmin"):
            setattr(self, name, unless(getattr(np, name), _has_two_zeros))
        self.prod = unless(np.prod, lambda x: x.dtype.kind in "fc" and ~np.isin(x, [-1, 0, 1]))
        self.copysign = unless(np.copysign, lambda x, y: np.isnan(y))
        self.mean, self.astype, self.add = _mean, _astype, SimpleNamespace(at=_add_at)
        self.einsum = lambda spec, *arrays: summing(lambda *each: np.einsum(spec, *each), len(arrays))(*arrays)


def grad(f):
    def gradient(x):
        slopes = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            moved = np.array(x, complex)
            moved[index] += STEP * 1j
            slopes[index] = f(moved).imag / STEP
        return slopes

    return gradient


def apart(x):
    """NumPy's assignment mishandles some overlaps, and checks the range of a scalar but not of an array."""
    return np.array(x) if isinstance(x, np.ndarray | np.generic) else x


def call(f, *args):
    """A compiled function's results share no memory, and may have any strides."""
    return [result.copy() for result in f(*args)]


def names():
    return {
        "xp": Exactly(),
        "abs": np.abs,  # a complex scalar's own `abs` rounds in another way
        "data": data,
        "grad": grad,
        "call": call,
        "conv": summing(_conv, 2),
        "max_pool": lambda x, size, stride: np.max(_windows(x, size, stride), -1),
        "apart": apart,
        "host": np.asarray,
        "moved": lambda x, device: np.array(x),
        "saved": lambda x, share: np.array(x, order="C"),
        **dict.fromkeys(["borrowed", "streamed"], np.array),
        **dict.fromkeys(["compiled", "checkpoint"], lambda f: f),
        **dict.fromkeys(["evaluate", "limited", "export", "compare", "remember"], lambda *args, **options: None),
    }
