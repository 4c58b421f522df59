"""Write NumPy, get fused kernels: operations record a graph, and `eval` fuses and runs it.

Every name of NumPy's is here, so a program starts with `import lazyarr as np`. lazyarr adds:

- `eval`, `plan`, `stats`, `profile` and `viz`, to run work and to see what ran;
- `grad` and `compile`, which transform functions;
- `load`, `save`, `map_blocks`, `use_memory_limit` and `Pipeline`, for more data than fits in memory;
- `use_device` and `devices`; `Ragged` batches; and the operations in `nn`, `signal` and `sparse`.
"""

# fmt: off
# isort: off
from numpy import (
    bool, bool_, broadcast_shapes, byte, cdouble, complex64, complex128, complexfloating, csingle, double, dtype, e,
    euler_gamma, finfo, float16, float32, float64,
    floating, generic, half, iinfo, inexact, inf, int16, int32, int64, int8, int_, intc, integer, intp,
    isdtype, issubdtype, long, longlong, nan, newaxis, number, pi, promote_types, short, signedinteger,
    single, ubyte, uint, uint16, uint32, uint64, uint8, uintc, uintp, ulong, ulonglong, unsignedinteger,
    ushort,
)

import sys as _sys
import numpy as _numpy
from typing import TYPE_CHECKING as _TYPE_CHECKING

from lazyarr import devices
from lazyarr.ops import operators as _operators, streaming as _streaming  # noqa: F401
from lazyarr.interop import protocols as _protocols, standard as _standard
from lazyarr.interop import libraries as _libraries, namespaces as _namespaces  # noqa: F401
from lazyarr.ops import ufunc_methods as _ufunc_methods  # noqa: F401
from lazyarr.graph import evaluation as _evaluation, sharing as _sharing
from lazyarr.graph.array import API_VERSIONS as _API_VERSIONS, Array
from lazyarr.interop.classes import ndarray, ufunc
from lazyarr.transforms.derivatives.autodiff import custom_vjp, grad, stop_gradient, value_and_grad, vjp
from lazyarr.transforms.derivatives.checkpoints import checkpoint
from lazyarr.graph.conversion import array, asarray, ascontiguousarray, astype, borrow, copy, require
from lazyarr.devices import use_device
from lazyarr.devices.counters import stats
from lazyarr.graph.evaluation import eval, plan, profile
from lazyarr.interop.shadows import broadcast_arrays, may_share_memory, shares_memory
from lazyarr.interop.standard import from_dlpack
from lazyarr.graph.views import (
    broadcast_to, expand_dims, flip, matrix_transpose, moveaxis, ndim, ravel, reshape, shape, size, squeeze,
    swapaxes, transpose,
)

# The operations.
from lazyarr.ops.creation import (
    arange, empty, empty_like, eye, full, full_like, linspace, offsets, ones, ones_like, zeros, zeros_like,
)
from lazyarr.ops.einsums.einstein import einsum
from lazyarr.ops.einsums.ocannl import concat_sum, einmax, einsum_sizes, outer_sum, tropical
from lazyarr.ops.elementwise import clip, result_type, where
from lazyarr.ops.grids import (
    diag, fill_diagonal, fromfunction, identity, indices, meshgrid, mgrid, ogrid, trace, tri, tril, triu,
)
from lazyarr.ops.indexing import take
from lazyarr.ops.joining import append, column_stack, concatenate, dstack, hstack, stack, vstack
from lazyarr.ops.linear_algebra import cross, dot, inner, kron, matmul, outer, tensordot, vdot, vecdot
from lazyarr.ops.logic import allclose, isclose, isin, nan_to_num, select
from lazyarr.ops.manipulation import (
    as_strided_scatter, deinterleave, diagonal_scatter, interleave, pad, repeat, roll, select_scatter,
    slice_scatter, split_sizes, take_along_axis, tile,
)
from lazyarr.ops.mathematical import angle, diff, gradient, imag, iscomplex, isreal, real, round
from lazyarr.ops.reductions import all, any, argmax, argmin, max, mean, min, prod, std, sum, var
from lazyarr.ops.routines import argsort, cumprod, cumsum, cumulative_prod, cumulative_sum, searchsorted, sort
from lazyarr.ops.special import (
    atan2pi, atanpi, cospi, erf, erfc, exp10, fma, logb, round_away, rsqrt, sinc, sinpi, tanpi,
)
from lazyarr.ops.statistics import (
    average, count_nonzero, cov, histogram, histogram2d, histogramdd, median, nanargmax, nanargmin, nancumprod,
    nancumsum, nanmax, nanmean, nanmedian, nanmin, nanpercentile, nanprod, nanquantile, nanstd, nansum, nanvar,
    percentile, ptp, quantile,
)
from lazyarr.ops.ufuncs import (
    abs, absolute, acos, acosh, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, asin, asinh, atan,
    atan2, atanh, bitwise_and, bitwise_count, bitwise_invert, bitwise_left_shift, bitwise_not, bitwise_or,
    bitwise_right_shift, bitwise_xor, cbrt, ceil, conj, conjugate, copysign, cos, cosh, deg2rad, degrees, divide,
    divmod, equal, exp, exp2, expm1, fabs, float_power, floor, floor_divide, fmax, fmin, fmod, frexp, gcd, greater,
    greater_equal, heaviside, hypot, invert, isfinite, isinf, isnan, lcm, ldexp, left_shift, less, less_equal, log,
    log10, log1p, log2, logaddexp, logaddexp2, logical_and, logical_not, logical_or, logical_xor, maximum, minimum,
    mod, modf, multiply, negative, nextafter, not_equal, positive, pow, power, rad2deg, radians, reciprocal,
    remainder, right_shift, rint, sign, signbit, sin, sinh, spacing, sqrt, square, subtract, tan, tanh, true_divide,
    trunc,
)
from lazyarr.ops.applied import apply
from lazyarr.ops.blockwise import map_blocks
from lazyarr.ops.chunks import rechunk
from lazyarr.ops.ragged.batches import Ragged
from lazyarr.ops.vectorized import vectorize

# Files, and whole functions.
from lazyarr.io.batch.pipeline import Pipeline
from lazyarr.transforms.compiling import compile
from lazyarr.io.files.loading import from_array, load
from lazyarr.io.files.saving import save
from lazyarr.io.scopes import use_cluster, use_memory_limit

Array._np, Array._engine, Array._sharing, Array._interop = _sys.modules[__name__], _evaluation, _sharing, _protocols
__array_api_version__, __array_namespace_info__ = _API_VERSIONS[-1], _standard.Info
amax, amin, around, concat, permute_dims = max, min, round, concatenate, transpose

__all__ = [  # noqa: RUF022
    "Array", "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin", "angle", "any", "append",
    "apply", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin",
    "argsort", "around", "array", "as_strided_scatter", "asarray", "ascontiguousarray", "asin", "asinh", "astype",
    "atan", "atan2", "atan2pi", "atanh", "atanpi", "average", "bitwise_and", "bitwise_count", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool", "bool_",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "byte", "cbrt", "cdouble", "ceil", "checkpoint", "clip",
    "column_stack", "complex128", "complex64", "complexfloating", "concat", "concat_sum", "concatenate", "conj",
    "conjugate", "copy", "copysign", "cos", "cosh", "cospi", "count_nonzero", "cov", "cross", "csingle", "cumprod",
    "cumsum", "cumulative_prod", "cumulative_sum", "custom_vjp", "deg2rad", "degrees", "deinterleave", "devices",
    "diag", "diagonal_scatter", "diff", "divide", "divmod", "dot", "double", "dstack", "dtype", "e", "einmax",
    "einsum", "einsum_sizes", "empty", "empty_like", "equal", "erf", "erfc", "euler_gamma", "eval", "exp", "exp10",
    "exp2", "expand_dims", "expm1", "eye", "fabs", "fill_diagonal",
    "finfo", "flip", "float16", "float32", "float64", "float_power",
    "floating", "floor", "floor_divide", "fma", "fmax", "fmin", "fmod", "frexp", "from_dlpack", "fromfunction",
    "full", "full_like", "gcd", "generic", "grad", "gradient", "greater", "greater_equal", "half", "heaviside",
    "histogram", "histogram2d", "histogramdd", "hstack", "hypot", "identity", "iinfo", "imag", "indices", "inexact",
    "inf", "inner", "int16", "int32", "int64", "int8", "int_", "intc", "integer", "interleave", "intp", "invert",
    "isclose", "iscomplex", "isdtype", "isfinite", "isin", "isinf", "isnan", "isreal", "issubdtype", "kron", "lcm",
    "ldexp", "left_shift", "less", "less_equal", "linspace", "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2",
    "logb", "logical_and", "logical_not", "logical_or", "logical_xor", "long", "longlong", "matmul",
    "matrix_transpose", "max", "maximum", "may_share_memory", "mean", "meshgrid", "mgrid", "min", "minimum", "mod",
    "modf", "moveaxis", "multiply", "nan", "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum",
    "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "ndarray", "ndim", "negative", "newaxis",
    "nextafter", "not_equal", "number", "offsets", "ogrid", "ones", "ones_like", "outer", "outer_sum", "pad",
    "permute_dims", "pi", "plan", "positive", "pow", "power", "prod", "promote_types", "ptp", "rad2deg", "radians",
    "ravel", "real", "reciprocal", "remainder", "repeat", "require", "reshape", "result_type", "right_shift", "rint",
    "roll", "round", "round_away", "rsqrt", "searchsorted", "select", "select_scatter", "shape", "shares_memory",
    "short", "sign", "signbit", "signedinteger", "sin", "sinc", "single", "sinh", "sinpi", "size", "slice_scatter",
    "sort", "spacing", "split_sizes", "sqrt", "square", "squeeze", "stack", "stats", "std", "stop_gradient",
    "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tanpi", "tensordot", "tile", "trace",
    "transpose", "tri", "tril", "triu", "tropical", "true_divide", "trunc", "ubyte", "uint", "uint16", "uint32",
    "uint64", "uint8", "uintc", "uintp", "ulong", "ulonglong", "unsignedinteger", "use_device", "ushort",
    "value_and_grad", "var", "vdot", "vecdot", "vectorize", "vjp", "vstack", "where", "zeros", "zeros_like",
    "median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile", "ufunc",
]
# fmt: on

LAZY = _namespaces.back_with(_numpy, globals(), __all__) | {"load", "save"}  # which fall back by themselves
__all__ += ["Pipeline", "borrow", "compile", "from_array", "load", "profile", "save"]
__all__ += ["Ragged", "map_blocks", "rechunk", "use_cluster", "use_memory_limit"]
if not _TYPE_CHECKING:  # it would let any misspelt name through
    __all__ += [name for name in _numpy.__all__ if name not in __all__ and name != "test"]
    __getattr__ = _namespaces.mirror(_numpy, globals())


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext lazyarr`, which fuses the work on large arrays in cells that were written for NumPy."""
    from lazyarr.interop.boundary import notebooks

    notebooks.load(shell)


def unload_ipython_extension(shell: object) -> None:
    from lazyarr.interop.boundary import notebooks

    notebooks.unload(shell)
