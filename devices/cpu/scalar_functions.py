"""The user's scalar function, compiled by Numba into a module that a kernel links and inlines.

    i32 symbol(ptr result_part..., ptr operand_part...)

A part is a real number. It returns 1 if the function raised, and otherwise 0.
"""

from __future__ import annotations

import hashlib
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy
from numba.np.numpy_support import as_dtype

from lazyarr.devices.codegen.abi import FAILURE_BYTES, WORD_BYTES
from lazyarr.devices.codegen.values import U8
from lazyarr.devices.cpu import jit
from lazyarr.scheduler.operations import BOOL, DType, NDArray, UsersOperation, part_dtype

# What calls these has effects, so it must run once and in order.
_IMPURE = re.compile(r"^_?Py|random|rnd|gil")
_INSTRUCTIONS_PER_ADDITION = 2


class NotCompilable(Exception):
    pass


def operations(function: Any, dtypes: Sequence[DType], inner: Iterable[Any]) -> list[tuple[UsersOperation, DType]]:
    """An operation for each result, with its dtype. Numba must know the function, as it does `math.erf` or its own.

    `inner` are the dispatchers that it calls which stand for plain Python.
    """
    if sum(max(dtype.itemsize, WORD_BYTES) for dtype in dtypes) > FAILURE_BYTES:
        raise NotCompilable("there are too many operands")
    names = ", ".join(f"x{number}" for number in range(len(dtypes)))
    called = numba.njit(_defined(f"def made({names}): return function({names})", function=function))
    try:
        with warnings.catch_warnings(action="ignore"):
            called.compile(tuple(map(numba.from_dtype, dtypes)))
            for compiled in (each for dispatcher in (called, *inner) for each in dispatcher.overloads.values()):
                _check_calls(compiled.type_annotation.calltypes)
            returned = called.nopython_signatures[0].return_type
            results = dict(enumerate(returned)) if isinstance(returned, numba.types.BaseTuple) else {None: returned}
            return [_operation(called, dtypes, place, as_dtype(result)) for place, result in results.items()]
    except Exception as error:  # Numba's errors have no common class
        raise NotCompilable(str(error)) from None


def _check_calls(signatures: dict[Any, Any]) -> None:
    """Refuse what Numba answers otherwise than Python: there, an integer's negative power is 0."""
    for call, signature in signatures.items():
        if not isinstance(call, numba.core.ir.Expr):
            continue
        function = call.fn if call.op in ("binop", "inplace_binop") else None
        is_power = function in (operator.pow, operator.ipow) and isinstance(signature.return_type, numba.types.Integer)
        if is_power and getattr(signature.args[1], "literal_value", -1) < 0:
            raise NotCompilable("an integer's power may be a fraction")


def _defined(source: str, **names: Any) -> Any:
    exec(source, names)
    return names["made"]


def _operation(called: Any, dtypes: Sequence[DType], place: int | None, result: DType) -> tuple[UsersOperation, DType]:
    if result.kind not in "biufc":
        raise NotCompilable(f"the result is {result}")
    numbers = count()
    results, *operands = ([f"p{next(numbers)}" for _ in range(1 + (each.kind == "c"))] for each in (result, *dtypes))
    reads = {"c": "complex({}[0], {}[0])", "b": "{}[0] != 0"}
    values = ", ".join(reads.get(each.kind, "{}[0]").format(*p) for each, p in zip(dtypes, operands, strict=True))
    source = f"""def made({", ".join(f"p{number}" for number in range(next(numbers)))}):
        try:
            value = called({values}){"" if place is None else [place]}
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
    reference = partial(_each, called, place)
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


def _each(called: Callable[..., Any], place: int | None, *operands: NDArray, out: NDArray) -> None:
    """The compiled function, which has the values of its globals frozen in, from Python."""
    results = map(called, *(numpy.broadcast_to(x, out.shape).flat for x in operands))
    chosen = results if place is None else (each[place] for each in results)
    out[...] = numpy.fromiter(chosen, out.dtype, out.size).reshape(out.shape)
