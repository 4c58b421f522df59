"""Has Numba compile a plain function with Python's arithmetic, and refuses whatever it might answer otherwise."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy
from numba import typeof, types
from numba.core import analysis, compiler, compiler_machinery, ir, untyped_passes

from lazyarr.devices.cpu.scalar import arithmetic
from lazyarr.devices.cpu.scalar.arithmetic import CHOOSING, CONVERTING, FUNCTIONS, kind_of

_COMPARING = {operator.eq, operator.ne, operator.is_, operator.is_not}
_MOVING = {"cast", "build_tuple", "getiter", "iternext", "pair_first", "pair_second", "exhaust_iter"}
_WIDENINGS = {"ii", "if", "ic", "ff", "fc", "cc"}
_STATEMENTS = ir.Assign, ir.Branch, ir.Jump, ir.Return, ir.Del, ir.StaticRaise


class NotCompilable(Exception):
    pass


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _PythonsOperators(compiler_machinery.FunctionPass):  # type: ignore[misc]
    _name = "pythons_operators"

    def __init__(self) -> None:  # which Numba's registry asks for
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        uses = analysis.compute_use_defs(blocks)
        live = analysis.compute_live_map(analysis.compute_cfg_from_blocks(blocks), blocks, uses.usemap, uses.defmap)
        if live[min(blocks)]:
            raise NotCompilable("a variable may be read before it is assigned")
        for block in blocks.values():
            block.body = [each for statement in block.body for each in _with_calls(statement, block.scope)]
        return True


def _with_calls(statement: Any, scope: Any) -> Iterator[Any]:
    value = getattr(statement, "value", None)
    if isinstance(value, ir.Const) and is_too_large(value.value):
        raise NotCompilable(f"{value.value} is too large")
    if isinstance(value, ir.Global) and value.name == "range":
        value.name = "pythons_range"  # Numba refuses any other than the built-in by that name
    elif isinstance(value, ir.Expr) and value.op in ("binop", "inplace_binop", "unary"):
        function = value.immutable_fn if value.op == "inplace_binop" else value.fn
        if function in FUNCTIONS:
            callee = scope.make_temp(value.loc)
            yield ir.Assign(ir.Global(function.__name__, FUNCTIONS[function], value.loc), callee, value.loc)
            operands = [value.value] if value.op == "unary" else [value.lhs, value.rhs]
            statement.value = ir.Expr.call(callee, operands, (), value.loc)
    yield statement


def is_too_large(constant: Any) -> bool:
    if isinstance(constant, tuple):
        return any(map(is_too_large, constant))
    return isinstance(constant, int) and abs(constant) > arithmetic.MAX_INTEGER


class Compiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_PythonsOperators, untyped_passes.FixupArgs)
        passes.finalize()
        return [passes]


def is_proved(dispatcher: Any) -> bool:
    """Not one of the user's own, whose arithmetic is Numba's under NumPy too."""
    return dispatcher._compiler.pipeline_class is Compiler


def check(compiled: Any, allows_complex: bool) -> bool:
    """Of a function that `Compiler` has compiled. Says whether its result is loose.

    Numba gives a variable the widest type of all that is assigned to it. Such a *loose* one may be an integer to Python
    where it is a float here, so it may only go where that makes no difference.
    """
    annotation = compiled.type_annotation
    typed = annotation.typemap
    if not allows_complex and any(kind_of(each) == "c" for each in typed.values()):
        raise NotCompilable("NumPy's scalars round complex numbers otherwise than Python's")
    statements = [statement for block in annotation.blocks.values() for statement in block.body]
    if strange := [each for each in statements if not isinstance(each, _STATEMENTS)]:
        raise NotCompilable(f"{strange[0]} has effects")
    loose: set[str] = set()
    while more := {
        each.target.name
        for each in statements
        if isinstance(each, ir.Assign) and each.target.name not in loose
        if _is_loose(each, annotation, loose, allows_complex)
    }:
        loose |= more
    returned = [each.value.name for each in statements if isinstance(each, ir.Return)]
    return any(name in loose or not _is_same(typed[name], compiled.signature.return_type) for name in returned)


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, types.BaseTuple) and isinstance(b, types.BaseTuple):
        return all(map(_is_same, a, b))
    return bool(types.unliteral(a) == types.unliteral(b))


def _is_loose(statement: Any, annotation: Any, loose: set[str], allows_complex: bool) -> bool:
    value, typed = statement.value, annotation.typemap
    target = typed[statement.target.name]
    if isinstance(target, types.Optional):
        raise NotCompilable("a variable may be None")
    if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
        return _widens(value.value, target)
    if isinstance(value, ir.Arg):
        given = typed[f"arg.{value.name}"]
        return _widens(given.value, target) if isinstance(given, types.Omitted) else not _is_same(given, target)
    sources = [value] if isinstance(value, ir.Var) else value.list_vars()
    is_tainted = any(each.name in loose for each in sources)
    if isinstance(value, ir.Var) or value.op == "cast":
        return is_tainted or not _is_same(typed[sources[0].name], target)
    if value.op == "call":
        made = annotation.calltypes[value].return_type
        return _gives_loose(value, annotation, loose, allows_complex) or not _is_same(made, target)
    if value.op in ("binop", "inplace_binop") and value.fn in _COMPARING:
        _check_comparison(value.fn, [typed[each.name] for each in sources])
        return kind_of(target) != "b"
    if value.op in ("getitem", "static_getitem", "getattr"):
        _check_lookup(value, typed, loose)
    elif value.op not in _MOVING:
        raise NotCompilable(f"{value} is not known to be Python's")
    return is_tainted


def _widens(value: Any, target: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_widens, value, target))
    return isinstance(value, int | float | numpy.number | numpy.bool) and kind_of(typeof(value)) != kind_of(target)


def _check_comparison(function: Any, operands: list[Any]) -> None:
    if function in (operator.is_, operator.is_not):
        is_known = types.none in operands or all(type(each) is types.EnumMember for each in operands)
    else:
        is_known = all(kind_of(each) != "?" for each in operands) or all(
            type(types.unliteral(each)) in (types.EnumMember, types.UnicodeType) for each in operands
        )
    if not is_known:
        raise NotCompilable(f"it compares {operands}")


def _check_lookup(value: Any, typed: Any, loose: set[str]) -> None:
    owner = typed[value.value.name]
    if value.op == "getattr":
        is_part = kind_of(owner) == "c" and value.attr in ("real", "imag") and value.value.name not in loose
        is_known = is_part or isinstance(owner, types.Module | types.EnumClass)
        is_known |= value.attr in getattr(owner, "fields", ())
    else:
        index = value.index if value.op == "getitem" else value.index_var
        key = typed[index.name] if index else types.int64  # none is named when a tuple is unpacked
        kinds = set(map(kind_of, key if isinstance(key, types.BaseTuple) else [key]))
        is_known = isinstance(owner, types.Array | types.BaseTuple) and kinds == {"i"}
        is_known &= not (index and index.name in loose)
    if not is_known:
        raise NotCompilable(f"{value} is not known to be Python's")


def _gives_loose(call: Any, annotation: Any, loose: set[str], allows_complex: bool) -> bool:
    typed, signature = annotation.typemap, annotation.calltypes[call]
    callee, operands = typed[call.func.name], [each for each in call.list_vars() if each is not call.func]
    doubted = [kind_of(typed[each.name]) for each in operands if each.name in loose]
    sure = {kind_of(typed[each.name]) for each in operands if each.name not in loose}
    if isinstance(callee, types.Dispatcher) and not doubted:
        if is_proved(callee.dispatcher):
            return check(callee.dispatcher.overloads[signature.args], allows_complex)
        if kind_of(signature.return_type) in "bfc":
            return False
    elif isinstance(callee, types.Function):
        function = callee.typing_key
        if function in CHOOSING.values() and "c" not in doubted:
            return bool(doubted) or len(sure) > 1
        # Beside a number that is sure to be as wide, Python widens a loose one too.
        is_widened = all(any(kind + other in _WIDENINGS for other in sure) for kind in doubted)
        is_converted = (function is bool or function in CONVERTING.values()) and "c" not in doubted
        if (is_widened or is_converted) and (function in (bool, len) or function.__module__ == arithmetic.__name__):
            return False
    elif isinstance(callee, types.ExceptionClass):
        return False
    raise NotCompilable(f"{call} is not known to be Python's")
