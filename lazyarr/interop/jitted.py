"""Lets `@njit` functions take lazy arrays, on the same memory, and call lazyarr's names, which to Numba are NumPy's."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

import numpy
from numba import types
from numba.core.imputils import lower_cast
from numba.core.typeconv import Conversion
from numba.extending import models, register_model, typeof_impl, unbox

from lazyarr.core import Access
from lazyarr.graph.array import Array


class LazyArray(types.Array):  # type: ignore[misc]
    """Only an argument has this type. Whatever is made from it has `plain` or another of Numba's own."""

    def __init__(self, plain: Any) -> None:
        super().__init__(plain.dtype, plain.ndim, plain.layout, not plain.mutable, name=f"lazy {plain}")
        self.plain = plain

    def copy(self, *args: Any, **options: Any) -> Any:
        return self.plain.copy(*args, **options)

    def unify(self, context: Any, other: Any) -> Any:
        return context.unify_pairs(self.plain, getattr(other, "plain", other))

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == self.plain else self.plain.can_convert_to(context, other)


def _type_of_array(x: Array, context: Any) -> Any:
    if x._access is Access.SCALAR:
        return typeof_impl(x.dtype.type(), context)
    return LazyArray(typeof_impl(numpy.asarray(x), context))


def _unboxed(kind: LazyArray, x: Any, context: Any) -> Any:
    data = context.pyapi.call_method(x, "to_numpy")
    native = context.unbox(kind.plain, data)
    context.pyapi.decref(data)
    return native


def _type_of_module(module: ModuleType, context: Any) -> Any:
    is_ours = module.__name__.partition(".")[0] == "lazyarr"
    return types.Module(sys.modules.get(module.__name__.replace("lazyarr", "numpy", 1), module) if is_ours else module)


register_model(LazyArray)(models.ArrayModel)
unbox(LazyArray)(_unboxed)
lower_cast(LazyArray, types.Array)(lambda context, builder, source, target, value: value)
typeof_impl.register(Array, _type_of_array)
typeof_impl.register(ModuleType, _type_of_module)
