"""What is known so far of each parameter of a model, and which lines told it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy

from lazyarr.core.callers import caller
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import site

DEFAULT_DTYPE = numpy.dtype("float32")


class InferenceError(ValueError):
    """Its text ends with a line for each of the parameters concerned."""

    def __init__(self, problem: str, parameters: Iterable[Parameter]) -> None:
        super().__init__("\n  ".join([f"init: {problem}", *map(str, dict.fromkeys(parameters))]))

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


def here() -> str:
    """The model's current line."""
    return site(caller("init")).location


class Variable:
    """The size that some axes of parameters share."""

    def __init__(self, member: Size) -> None:
        self.members = [member]
        self.value: int | None = None
        self.fixed_at = ""

    @property
    def is_one_output(self) -> bool:
        """Whether it has met only axes of 1, and is no hidden size, which a later product would sum over."""
        sums = (each for member in self.members for each in member.parameter.summed or () if isinstance(each, Size))
        return any(member.has_met_one for member in self.members) and all(each.variable is not self for each in sums)

    def missing(self, need: str = "", hint: str = "") -> InferenceError:
        first, advice = self.members[0], f"{hint} name it in the shape".lstrip()
        problem = f"nothing fixes the size of axis {first.axis} of {first.parameter.name!r}{need}; {advice}"
        return InferenceError(problem, (each.parameter for each in self.members))

    def needed(self) -> InferenceError:
        return self.missing(f" before {here()} needs it")


def _on_value(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    return lambda size, *others: function(*others, int(size)) if is_reflected else function(int(size), *others)


class Size:
    """Of one axis of a parameter. A model may pass it on from a `shape`, but computing with it needs its value."""

    def __init__(self, parameter: Parameter, axis: int) -> None:
        self.parameter, self.axis = parameter, axis
        self.variable, self.has_met_one = Variable(self), False

    def __index__(self) -> int:
        if self.variable.value is None:
            raise self.variable.needed()
        return self.variable.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(int(self), dtype)

    def __repr__(self) -> str:
        return repr(self.variable.value)

    __add__, __radd__ = _on_value(operator.add), _on_value(operator.add, True)
    __sub__, __rsub__ = _on_value(operator.sub), _on_value(operator.sub, True)
    __mul__, __rmul__ = _on_value(operator.mul), _on_value(operator.mul, True)
    __truediv__, __rtruediv__ = _on_value(operator.truediv), _on_value(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _on_value(operator.floordiv), _on_value(operator.floordiv, True)
    __mod__, __pow__, __bool__ = _on_value(operator.mod), _on_value(operator.pow), _on_value(bool)
    __eq__, __lt__, __le__ = map(_on_value, (operator.eq, operator.lt, operator.le))
    __gt__, __ge__ = map(_on_value, (operator.gt, operator.ge))


Extent = int | Size


def known(extent: Extent) -> int | None:
    return extent.variable.value if isinstance(extent, Size) else extent


def equate(*extents: Extent) -> None:
    """From now on they are one size."""
    values = list(dict.fromkeys(value for value in map(known, extents) if value is not None))
    if len(values) > 1:
        raise ValueError(f"sizes {values[0]} and {values[1]} would have to be equal")
    unknown = dict.fromkeys(each.variable for each in extents if isinstance(each, Size) and known(each) is None)
    if not unknown:
        return
    shared, *others = unknown
    for member in (member for other in others for member in other.members):
        member.variable = shared
        shared.members.append(member)
    if values:
        shared.value, shared.fixed_at = values[0], here()


class Parameter:
    """Its `sizes` are None until its number of axes is known, and its `dtype` until it has met data."""

    def __init__(self, name: str, initial: Any) -> None:
        self.name, self.initial, self.declared_at = name, initial, here()
        self.sizes: tuple[Size, ...] | None = None
        self.dtype: DType | None = None
        self.dtype_inferred_at: str | None = None
        self.summed: list[Extent] | None = None  # the axes that its first product sums over
        self.uses: dict[str, None] = {}

    def set_rank(self, rank: int) -> tuple[Size, ...]:
        """Unless it has one."""
        if self.sizes is None:
            self.sizes = tuple([Size(self, axis) for axis in range(rank)])
        return self.sizes

    def without_rank(self, need: str = "") -> InferenceError:
        advice = "give it a shape, with None for each size that is to be inferred"
        return InferenceError(f"nothing fixes how many axes {self.name!r} has{need}; {advice}", [self])

    def final_shape(self) -> tuple[int, ...]:
        if self.sizes is None:
            raise self.without_rank()
        for size in self.sizes:
            if size.variable.value is None:
                if not size.variable.is_one_output:
                    raise size.variable.missing()
                size.variable.value = 1
        return tuple(map(int, self.sizes))

    def __str__(self) -> str:
        facts = [f"{self.name!r} is declared at {self.declared_at}"]
        if self.sizes is not None:
            facts.append(f"its shape is {self.sizes}")
        for size in self.sizes or ():
            if size.variable.fixed_at not in ("", self.declared_at):
                facts.append(f"axis {size.axis} was fixed at {size.variable.fixed_at}")
        facts.append(f"it is used at {', '.join(self.uses)}" if self.uses else "it has not been used")
        return "; ".join(facts)
