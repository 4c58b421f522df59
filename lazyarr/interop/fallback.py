"""The one way to NumPy for whatever is not lazy: evaluate the arguments, call it, and take the results back in."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.core import Access, Cell, Node, fall_back, hooks
from lazyarr.core.callers import caller
from lazyarr.devices import settings, timing
from lazyarr.devices.counters import count
from lazyarr.graph import evaluation, sharing, tape
from lazyarr.graph.arguments import DTYPES, NUMBERS
from lazyarr.graph.array import Array, as_scalar
from lazyarr.graph.conversion import asarray
from lazyarr.graph.strictness import located
from lazyarr.interop import oversize, resident
from lazyarr.runtime import capture
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.primitives import INPUT
from lazyarr.scheduler.window import Window

Function = Callable[..., Any]

# Other writers refuse a read-only array, and are asked again with all arguments shared.
_WRITING_FIRST = frozenset({"at", "put", "place"})
WRITING = _WRITING_FIRST | {"shuffle"}  # which must not be tried on arrays that are only lent
_REFUSED_TO_WRITE = re.compile(r"read-only|writ(e)?able|output array is not acceptable", re.IGNORECASE)
_GOT_NO_ARRAY = "__array__ method not producing an array"
_NUMBERS = frozenset({int, float, complex, bool})


def call(
    function: Function,
    args: tuple[Any, ...],
    options: dict[str, Any],
    lazy_results: bool = True,
    is_counted: bool = True,
) -> Any:
    """A call that neither takes a lazy array nor gives an array, such as `set_printoptions`, is no host step."""
    if (noted := capture.active()) and noted.is_template:
        noted.spoil()
    if lazy_results and function.__name__ not in WRITING:
        return fall_back(function, args, options, is_counted)
    return _call(function, args, options, lazy_results, is_counted)


def _call(
    function: Function,
    args: tuple[Any, ...],
    options: dict[str, Any],
    lazy_results: bool,
    is_counted: bool,
    outcome: list[Any] | None = None,
) -> Any:
    """Whatever the core declines. It may have made the first attempt, and then gives its `outcome`."""
    name, given = _name_of(function), (*args, *options.values())
    # A list that is shuffled, or handed to the user's function, must stay the user's own.
    runs_once = function.__name__ == "shuffle" or any(callable(x) and not isinstance(x, type) for x in given)
    lazy = list({id(x): x for x in (given if runs_once else _leaves(given)) if isinstance(x, Array)}.values())
    if lazy and outcome is None and (found := oversize.in_pieces(function, args, options, lazy)):
        return found[0]
    if lazy and outcome is None and lazy_results and (found := resident.on_device(function, args, options, lazy)):
        return found[0]
    if lazy and is_counted:
        _note_host_step(name)
    if lazy:
        evaluation.compute(lazy)
    targets = _leaves((options.get("out"), args[:1] if function.__name__ in _WRITING_FIRST else ()))
    if not runs_once and any(isinstance(x, Array | numpy.ndarray) and not x.flags.writeable for x in targets):
        raise ValueError(f"{name}: the destination is read-only")
    states = [x._cell.node for x in lazy] if tape.tapes_of([x._cell.node for x in lazy]) else []
    outside = _outside_memory(given) if states else []
    if states:
        owner = getattr(function, "__self__", None)  # such as a `vectorize`
        tape.note_handed(states, tuple(x for x in (owner, *given) if callable(x) and not isinstance(x, type)), name)
    attempt = partial(_attempt, function, args, options, lazy, deep=not runs_once)
    written = targets
    try:
        result, pairs = _replayed(*outcome) if outcome else attempt(lazy if runs_once else targets)
        if not runs_once and any(_needs_sharing(x, pairs, lazy_results) for x in _leaves(result)):
            result, pairs = attempt(lazy)
    except (ValueError, TypeError) as error:
        if not runs_once and _GOT_NO_ARRAY in str(error) and (new := _mapped(sharing.exporting, args)) is not args:
            return call(function, new, options, lazy_results, is_counted)
        if runs_once or not lazy or not _REFUSED_TO_WRITE.search(str(error)):
            raise
        result, pairs = attempt(lazy)
        written = [*targets, *given[:1]]
    if is_counted and not lazy and any(isinstance(x, numpy.ndarray) for x in _leaves(result)):
        _note_host_step(name)
    if states:
        filled = [passed for x, passed in pairs if any(x is each for each in written)]
        if not all(_is_followed(x, pairs, outside) for x in (filled or [None] if result is None else _leaves(result))):
            tape.note_read(states, name)
    pairs += [(x, x) for x in _leaves(given) if isinstance(x, numpy.ndarray)]
    result = _mapped(partial(_taken_in, given=pairs, lazily=lazy_results or bool(states)), result)
    _with_origins(result, lazy, name)
    return _off_the_tape(result, lazy, states, written, name) if states else result


def _replayed(result: Any, pairs: list[tuple[Any, Any]] | None) -> tuple[Any, list[tuple[Any, Any]]]:
    """As from `_attempt`. With no pairs, the result is an error."""
    if pairs is None:
        raise located(result, caller("")) if isinstance(result, FloatingPointError) else result
    return result, pairs


def _outside_memory(given: tuple[Any, ...]) -> list[NDArray]:
    """The arguments that a program can read with no mark on them."""
    shared = [sharing.current(x) for x in _leaves(given) if isinstance(x, Array) and sharing.is_shared(x._cell)]
    return shared + [x for x in _leaves(given) if isinstance(x, numpy.ndarray)]


def _is_followed(value: Any, pairs: list[tuple[Any, Any]], outside: list[NDArray]) -> bool:
    """Whether a derivative can follow a call into this result: floats that it can mark, or steps such as counts."""
    if isinstance(value, list | tuple):
        return all(isinstance(each, int) for each in value)
    if not isinstance(value, numpy.ndarray):
        return type(value) in NUMBERS or isinstance(value, str | numpy.dtype | Array)
    if type(value) is not numpy.ndarray or value.dtype not in DTYPES or sharing.is_misfit(value):
        return False
    reinterpreted = [passed for x, passed in pairs if x.dtype != value.dtype]
    return not any(numpy.may_share_memory(value, each) for each in (*outside, *reinterpreted))


def _off_the_tape(result: Any, lazy: list[Array], states: list[Node], written: list[Any], name: str) -> Any:
    """Mark what the call gave or wrote to as having no derivative. `states` are its arguments' nodes from before."""
    for x, state in zip(lazy, states, strict=True):
        if x._cell.node is not state or any(x is each for each in written):  # even if with the values that it had
            x._cell.node = tape.without_derivative(x._cell.node, states, name)

    def marked(value: Any) -> Any:
        is_number = type(value) in NUMBERS and isinstance(value, float | complex | numpy.inexact)
        x = as_scalar(asarray(value)) if is_number else value
        if not isinstance(x, Array) or any(x._cell is each._cell for each in lazy):
            return x
        return Array(Cell(tape.without_derivative(x._cell.node, states, name)), x._window, x._access)

    return _mapped(marked, result)


def instead(function: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`call`, for a function that is usually lazy, and so gives a 0-d array where NumPy has a scalar."""
    result = call(function, args, options)
    is_scalar = type(result) in NUMBERS and isinstance(result, numpy.generic)
    return as_scalar(asarray(result)) if is_scalar and any(isinstance(x, Array) for x in args) else result


def taken_in(value: Any) -> Any:
    """Something that NumPy made, as a lazy array on the same memory if it can be one."""
    return _taken_in(value, [], lazily=True)


def _with_origins(result: Any, lazy: list[Array], name: str) -> Any:
    for node in {x._cell.node for x in _leaves(result) if isinstance(x, Array)} - {x._cell.node for x in lazy}:
        if node.op is INPUT and node.origin is None:
            code, instruction, _, number = caller(name)
            node.origin = code, instruction, f"{name} (fallback)", number
    return result


def _name_of(function: Function) -> str:
    return getattr(function, "__qualname__", None) or function.__name__


def _note_host_step(name: str) -> None:
    if settings.refuse_fallbacks():
        raise RuntimeError(f"{name}: this call would fall back to NumPy, and LAZYARR_FALLBACK is 'error'")
    count("host_steps")


def _attempt(
    function: Function, args: Any, options: dict[str, Any], lazy: list[Array], shared: list[Any], deep: bool
) -> tuple[Any, list[tuple[Any, Any]]]:
    """The result, and each lazy argument with what NumPy got for it. Only those to be `shared` can be written to."""
    passed = {id(x): _shared(x) for x in shared if isinstance(x, Array)}
    passed |= {id(x): _lent(x) for x in lazy if id(x) not in passed}

    def on_host(x: Any) -> Any:
        return passed[id(x)] if isinstance(x, Array) else x

    convert = partial(_mapped, on_host) if deep else on_host
    try:
        with timing.span("fallback", function.__name__):
            result = function(*map(convert, args), **{key: convert(x) for key, x in options.items()})
    except FloatingPointError as error:
        raise located(error, caller("")) from None
    for x in filter(_is_traced, shared):
        if passed[id(x)].tobytes() != evaluation.to_show(x).tobytes():
            x[...] = passed[id(x)]
    return result, [(x, passed[id(x)]) for x in lazy]


def _lent(x: Array) -> Any:
    """Sharing would copy an array that a pending value still reads."""
    if x._access is Access.SCALAR:
        return evaluation.to_show(x)[()]
    return sharing.exported(x) if sharing.is_shared(x._cell) else evaluation.to_show(x)


def _shared(x: Array) -> Any:
    """One that a derivative follows cannot be, so NumPy gets a copy."""
    if x._access is Access.SCALAR:
        return _lent(x)
    if not tape.tapes_of([x._cell.node]):
        return sharing.exported(x)
    return _lent(x).copy("K") if x._access is Access.WRITABLE else _lent(x)


def _is_traced(x: object) -> bool:
    return isinstance(x, Array) and x._access is Access.WRITABLE and bool(tape.tapes_of([x._cell.node]))


def _needs_sharing(value: Any, given: list[tuple[Any, Any]], lazily: bool) -> bool:
    """Whether it looks at an argument that was only lent, and will not be a lazy view of that.

    A copy is lent its original's memory, so only sharing tells their views apart.
    """
    if not isinstance(value, numpy.ndarray) or any(value is passed for _, passed in given):
        return False
    seen = [(x, passed) for x, passed in given if numpy.may_share_memory(value, passed)]
    may_view = lazily and type(value) is numpy.ndarray and len({x._cell for x, _ in seen}) == 1
    return any(
        not sharing.is_shared(x._cell) and not (may_view and _as_view(value, x, passed) is not None)
        for x, passed in seen
    )


def _taken_in(value: Any, given: list[tuple[Any, Any]], lazily: bool) -> Any:
    """An argument or a view of one stays that. Any other plain array of a dtype that lazyarr holds becomes lazy."""
    if not isinstance(value, numpy.ndarray):
        return value
    for x, passed in given:
        if value is passed:
            return x
    if value.dtype == object and value.flags.owndata and value.flags.writeable:
        _put_back(value, given)
    if type(value) is not numpy.ndarray or value.dtype not in DTYPES or not lazily or sharing.is_misfit(value):
        return value
    for x, passed in given:
        if value.base is not None and numpy.may_share_memory(value, passed):
            if x is passed:
                return value
            if (view := _as_view(value, x, passed)) is not None:
                return view
    return asarray(value.copy() if given and not value.size else value)  # which may be read-only from being lent


def _put_back(objects: NDArray, given: list[tuple[Any, Any]]) -> None:
    """An array of objects holds the lazy arrays that it was made of, and not what NumPy was lent."""
    lazy = {id(passed): x for x, passed in given if x is not passed and isinstance(passed, numpy.ndarray)}
    for place, item in numpy.ndenumerate(objects) if lazy else ():
        if id(item) in lazy:
            objects[place] = lazy[id(item)]


def _as_view(value: NDArray, x: Array, passed: NDArray) -> Array | None:
    moves = (value.ctypes.data - passed.ctypes.data, *value.strides)
    if value.dtype != x.dtype or passed.strides != x.strides or any(move % x.itemsize for move in moves):
        return None
    offset, *strides = (move // x.itemsize for move in moves)
    return x._view(Window(value.shape, tuple(strides), x._layout.offset + offset))


def _are_numbers(items: Collection[Any]) -> bool:
    return _NUMBERS.issuperset(map(type, items))


# A long list of numbers is one leaf. A container in which nothing changes is kept, since the call may write to it.
_leaves = partial(trees.leaves, is_leaf=_are_numbers)
_mapped = partial(trees.mapped, is_leaf=_are_numbers, copies=False)

hooks.fall_back = _call
