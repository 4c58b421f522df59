"""Duck arrays of lazyarr's own: objects that are no `Array`, and take over the operations that they are given to.

The core's gates decline an operand that they do not know, so only recipes have to look for these.
"""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from lazyarr import trees
from lazyarr.core.callers import known_as
from lazyarr.graph.array import Array

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

# NumPy's functions that are no ufuncs, but broadcast their operands and treat each element alone.
_ELEMENTWISE = frozenset({"angle", "astype", "clip", "copy", "imag", "isclose", "nan_to_num", "real", "round", "where"})


class Invocation(NamedTuple):
    """A call that has a duck array among its arguments. The function takes lazy arrays."""

    function: Function
    args: tuple[Any, ...]
    options: dict[str, Any]
    is_elementwise: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def leaves(self) -> list[Any]:
        return trees.leaves((self.args, self.options))

    def handed_over(self) -> Any:
        """What the duck array of the highest priority makes of it."""
        ducks = [x for x in self.leaves if isinstance(x, Duck)]
        if not ducks:  # NumPy found one in another kind of sequence
            raise TypeError(f"{self.name}: takes these arrays only in lists and tuples")
        is_listed = self.name in _ELEMENTWISE and (self.name, len(self.args)) != ("where", 1)  # which is `nonzero`
        call = self._replace(is_elementwise=self.is_elementwise or is_listed)
        return max(ducks, key=lambda x: x.__array_priority__)._take_over(call)

    def run(self, change: Callable[[Any], Any]) -> Any:
        """The function's result, with `change` applied to each argument, in lists and tuples too."""
        args, options = trees.mapped(change, (self.args, self.options))
        return self.function(*args, **options)


def has_duck(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return any(isinstance(x, Duck) for x in trees.leaves((args, options)))


def unwrapped(x: Any) -> Any:
    return x._inner() if type(x) is not Array and isinstance(x, Duck) else x


def wrapped_like(model: Any, x: Array) -> Any:
    return model._around(x) if type(model) is not Array and isinstance(model, Duck) else x


def overridable(is_elementwise: bool = False) -> Callable[[F], F]:
    """For a recipe that NumPy lacks, so that a duck array may take it over."""

    def decorate(recipe: F) -> F:
        def function(*args: Any, **options: Any) -> Any:
            for x in (*args, *options.values()):
                if type(x) is not Array and isinstance(x, Duck):
                    return Invocation(function, args, options, is_elementwise).handed_over()
            return recipe(*args, **options)

        return cast(F, wraps(recipe)(known_as(recipe.__name__, function)))

    return decorate


def _operator(function: Function, is_reflected: bool = False) -> Function:
    def _operate(*operands: Any) -> Any:
        ordered = operands[::-1] if is_reflected else operands
        return Invocation(function, ordered, {}, function is not operator.matmul).handed_over()

    return _operate


def _operators(name: str) -> tuple[Function, Function, Function]:
    """The plain one, the reflected one and the one in place."""
    plain = getattr(operator, f"__{name}__")
    return _operator(plain), _operator(plain, is_reflected=True), _operator(getattr(operator, f"__i{name}__"))


class Duck:
    __array_priority__: ClassVar[int] = 1  # so that an array's operators leave it to the reflected ones

    @abstractmethod
    def _take_over(self, call: Invocation) -> Any: ...

    @abstractmethod
    def _as_array(self) -> Array:
        """For `asarray`, and so for every operation that it is not offered."""

    def _inner(self) -> Array:
        """The array that `eval` and `grad` act on."""
        return self._as_array()

    def _around(self, inner: Array) -> Any:
        """One like this, with another such array."""
        return inner

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._as_array().__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__":
            return Invocation(getattr(ufunc, method), args, options).handed_over()
        return Invocation(ufunc, args, options, ufunc.signature is None).handed_over()

    def __array_function__(self, function: Function, types: Any, args: Any, options: Any) -> Any:
        return Invocation(function, args, options).handed_over()

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __divmod__, __rdivmod__ = _operator(divmod), _operator(divmod, is_reflected=True)
    __matmul__, __rmatmul__ = _operators("matmul")[:2]
    __lt__, __le__, __gt__, __ge__ = map(_operator, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(operator.abs), _operator(operator.invert)
