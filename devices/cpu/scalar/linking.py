"""The user's scalar function, compiled by Numba into a module that a kernel links and inlines.

    i32 symbol(ptr result_part..., ptr operand_part...)

A part is a real number. It returns 1 if the function raised, and otherwise 0.
"""

from __future__ import annotations

import hashlib
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy
from numba.extending import is_jitted
from numba.np.numpy_support import as_dtype

from lazyarr.devices.base import DATA_ERRORS
from lazyarr.devices.codegen.abi import FAILURE_BYTES, WORD_BYTES
from lazyarr.devices.codegen.values import U8
from lazyarr.devices.cpu import jit
from lazyarr.devices.cpu.scalar import arithmetic, proving
from lazyarr.devices.cpu.scalar.arithmetic import MAX_INTEGER
from lazyarr.devices.cpu.scalar.proving import NotCompilable
from lazyarr.scheduler.operations import BOOL, DType, NDArray, UsersOperation, part_dtype

# What calls these has effects, so it must run once and in order.
_IMPURE = re.compile(r"^_?Py|random|rnd|gil")
_INSTRUCTIONS_PER_ADDITION = 2
_CONVERSIONS = {"b": "not value == 0", "i": "int(value)", "u": "int(value)", "f": "value * 1.0", "c": "complex(value)"}

# The dtypes of Python's numbers, by kind.
WIDEST = {kind: numpy.dtype(char) for kind, char in zip("biufc", "?qqdD", strict=True)}


def operations(
    function: Any, dtypes: Sequence[DType], wanted: Sequence[DType], allows_complex: bool
) -> list[tuple[UsersOperation, DType]]:
    """An operation for each result, and its dtype: the widest of the `wanted` one's kind, to which a cast is safe.

    The function is one of `arithmetic`'s, or a dispatcher. There are none if it cannot be compiled.
    """
    if sum(max(dtype.itemsize, WORD_BYTES) for dtype in dtypes) > FAILURE_BYTES:
        return []
    is_pythons = not is_jitted(function) or proving.is_proved(function)
    names = [f"x{number}" for number in range(len(dtypes))]
    given = [f"bounded({x})" if is_pythons and each.kind == "i" else x for x, each in zip(names, dtypes, strict=True)]
    source = f"def made({', '.join(names)}): return function({', '.join(given)})"
    called = numba.njit(_defined(source, function=function, bounded=arithmetic.bounded))
    try:
        with warnings.catch_warnings(action="ignore"):
            called.compile(signature := tuple(map(numba.from_dtype, dtypes)))
            if is_pythons and is_jitted(function):
                calls = called.overloads[signature].type_annotation.calltypes.values()
                proving.check(function.overloads[[*calls][-1].args], allows_complex)
            returned = called.nopython_signatures[0].return_type
            results = dict(enumerate(returned)) if isinstance(returned, numba.types.BaseTuple) else {None: returned}
            return [
                _operation(_converted(called, len(dtypes), place, as_dtype(result), final), dtypes, WIDEST[final.kind])
                for (place, result), final in zip(results.items(), wanted, strict=True)
            ]
    except Exception:  # Numba's errors have no common class
        return []


def _defined(source: str, **names: Any) -> Any:
    exec(source, names)
    return names["made"]


def _converted(called: Any, count: int, place: int | None, result: DType, final: DType) -> Any:
    """One result, as NumPy converts a Python number: which it refuses if integers cannot hold it."""
    if result.kind not in ("ifc" if final.kind == "c" else "biuf") or result == numpy.uint64:
        raise NotCompilable(f"the result is {result}")
    names = ", ".join(f"x{number}" for number in range(count))
    value, convert = f"called({names}){'' if place is None else [place]}", _CONVERSIONS[final.kind]
    fits = "True"
    if final.kind in "iu" and not numpy.can_cast(result, final):
        limits = numpy.iinfo(final)
        fits = f"{max(limits.min, -MAX_INTEGER) - 1} < value < {min(limits.max, MAX_INTEGER) + 1}"
    source = f"""def made({names}):
        value = {value}
        if not ({fits}):
            raise OverflowError("a result does not fit in {final}")
        return {convert}"""
    return numba.njit(_defined(source, called=called))


def _operation(called: Any, dtypes: Sequence[DType], result: DType) -> tuple[UsersOperation, DType]:
    numbers = count()
    results, *operands = ([f"p{next(numbers)}" for _ in range(1 + (each.kind == "c"))] for each in (result, *dtypes))
    reads = {"c": "complex({}[0], {}[0])", "b": "{}[0] != 0"}
    values = ", ".join(reads.get(each.kind, "{}[0]").format(*p) for each, p in zip(dtypes, operands, strict=True))
    source = f"""def made({", ".join(f"p{number}" for number in range(next(numbers)))}):
        try:
            value = called({values})
        except Exception:
            return 1
        {", ".join(f"{p}[0]" for p in results)} = {"value.real, value.imag" if len(results) > 1 else "value"}
        return 0"""
    parts = [part_dtype(each) for each in (result, *dtypes) for _ in range(1 + (each.kind == "c"))]
    signature = numba.int32(*(numba.types.CPointer(numba.from_dtype(U8 if part == BOOL else part)) for part in parts))
    entry = numba.cfunc(signature)(_defined(source, called=called))
    ir = _alone(entry.inspect_llvm(), entry.native_name)
    symbol = "users_" + hashlib.sha256(ir.encode()).hexdigest()[:32]
    ir = ir.replace("@entry(", f"@{symbol}(")
    body = ir[ir.index(f"@{symbol}(") :].partition("\n}")[0]
    can_fail = set(re.findall(r"ret i32 (\S+)", body)) != {"0"}
    cost = ir.count("\n  ") // _INSTRUCTIONS_PER_ADDITION + 20 * ir.count(" call ")
    reference = partial(_each, called)
    return UsersOperation(reference, cost, partial(_constant, can_fail), symbol=symbol, ir=ir), result


def _alone(ir: str, name: str) -> str:
    """The function of this name as `entry`, with all else inlined or dropped."""
    if "numba.dynamic.globals" in ir:
        raise NotCompilable("it reads memory that may change")
    with llvm.create_context() as context, llvm.parse_assembly(ir.replace("noinline", "inlinehint"), context) as module:
        for each in (*module.functions, *module.global_variables):
            if each.name == name:
                each.name = "entry"
            elif not each.is_declaration:
                each.linkage = "internal"
        jit.optimise_fully(module)
        for each in (*module.functions, *module.global_variables):
            is_outside = each.is_declaration and not each.name.startswith("llvm.")
            if is_outside and (_IMPURE.search(each.name) or not llvm.address_of_symbol(each.name)):
                raise NotCompilable(f"it uses {each.name}")
        return str(module)


def _constant(answer: bool, dtype: DType) -> bool:
    return answer


def _each(called: Callable[..., Any], *operands: NDArray, out: NDArray) -> None:
    """The compiled function, which has the values of its globals frozen in, from Python."""
    try:
        results = map(called, *(numpy.broadcast_to(x, out.shape).flat for x in operands))
        out[...] = numpy.fromiter(results, out.dtype, out.size).reshape(out.shape)
    except Exception as error:
        raise error if isinstance(error, DATA_ERRORS) else ValueError(repr(error)) from None
