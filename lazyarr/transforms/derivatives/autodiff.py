"""`grad` and its kin: reverse-mode derivatives of functions over lists, tuples and dicts of arrays."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import partial, update_wrapper
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.core import Cell, Mark, Scalar, Tape
from lazyarr.core import tapes as in_use
from lazyarr.core.callers import caller
from lazyarr.devices.interrupts import setting
from lazyarr.devices.quiet import quiet
from lazyarr.graph import arguments
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import asarray
from lazyarr.graph.ducks import Duck, overridable, unwrapped, wrapped_like
from lazyarr.graph.layout import Order, common_order
from lazyarr.graph.recording import as_array, node_of, placed_node, result_in_order
from lazyarr.graph.tape import detached, tapes_of, twin
from lazyarr.graph.views import transpose
from lazyarr.ops.creation import zeros, zeros_like
from lazyarr.scheduler.operations import native
from lazyarr.scheduler.origin import Origin, site
from lazyarr.transforms.derivatives.backward import Sums, needs
from lazyarr.transforms.derivatives.stretches import propagate

Function = Callable[..., Any]


class _Port:
    """Where an array enters or leaves a tape. Marks are on nodes, which have their axes in memory order."""

    def __init__(self, x: Array, tape: Tape, origin: Origin) -> None:
        self.shape, self.dtype, self._order = x.shape, native(x.dtype), _order_of(x)
        self.mark = tape.mark_of(node_of(x, origin, order=self._order))

    def add(self, g: ArrayLike, sums: Sums, name: str) -> None:
        if g is None:
            return
        if (cotangent := asarray(unwrapped(g))).shape != self.shape:
            raise ValueError(f"{name}: a cotangent of shape {cotangent.shape} is for a value of shape {self.shape}")
        sums.add(self.mark, cotangent if self._order is None else transpose(cotangent, self._order))

    def outward(self, g: Array | None, origin: Origin) -> Array:
        """A node's cotangent as the array's."""
        if g is None:
            g = zeros(self.shape if self._order is None else [self.shape[axis] for axis in self._order], self.dtype)
        return result_in_order(node_of(g, origin), self.shape, self._order)


def _order_of(x: Array) -> Order | None:
    """Of its axes in memory; None for all of a cell, as it is."""
    return x._window and common_order([x._window])


def _twin(x: Array, origin: Origin, off: Collection[Tape] = ()) -> Array:
    """A copy with a node of its own, which the tapes in `off` do not see."""
    order = _order_of(x)
    return result_in_order(twin(node_of(x, origin, order=order), origin, off), x.shape, order)


def _entering(x: Array, tape: Tape, op: Any, origin: Origin) -> tuple[Array, _Port]:
    """A copy whose mark on the tape is a new one, for this `op`."""
    new = _twin(x, origin, [tape])
    tape.add(new._cell.node, op)
    return new, _Port(new, tape, origin)


def grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that takes `f`'s arguments and gives the gradient of its result, which is one real number.

    The gradient is for the argument at position `argnums`, and is nested and shaped like it: an array or a number, or
    lists, tuples and dicts of those. A tuple of `argnums` gives a tuple. With `has_aux`, `f` gives a pair
    `(value, aux)`, and the function gives `(gradient, aux)`.
    """
    both = value_and_grad(f, argnums, has_aux)

    def grad(*args: Any, **options: Any) -> Any:
        value, gradient = both(*args, **options)
        return (gradient, value[1]) if has_aux else gradient

    return update_wrapper(grad, f, updated=())


def value_and_grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """As `grad`, but the function gives `(value, gradient)`; with `has_aux`, `((value, aux), gradient)`.

    Evaluate the two together to share their work.
    """
    if not callable(f):
        raise TypeError(f"grad: takes a function, not {type(f).__name__}")
    numbers = arguments.integers("grad", "an argument's number", argnums, per_axis=False)
    are_several = numpy.ndim(argnums) > 0

    def value_and_grad(*args: Any, **options: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"grad: argnums is {argnums}, but {len(args)} arguments were given by position")
        places = [number % len(args) for number in numbers]

        def of_chosen(chosen: dict[int, Any]) -> Any:
            return f(*(chosen.get(place, arg) for place, arg in enumerate(args)), **options)

        recording = _Recording(of_chosen, ({place: args[place] for place in places},), has_aux)
        try:
            (gradients,) = recording.pull_back(_one(recording.result, recording.tape.origin), is_last=True)
        finally:
            recording.tape.clear()
        value = (recording.result, recording.aux) if has_aux else recording.result
        return value, tuple([gradients[place] for place in places]) if are_several else gradients[places[0]]

    return update_wrapper(value_and_grad, f, updated=())


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """The pair of `f(*primals)` and its backward function.

    That takes a cotangent shaped like the result, and gives a tuple with a cotangent for each of `primals`. It may be
    called again.
    """
    recording = _Recording(f, primals, has_aux=False)

    def vjp(cotangent: Any) -> Any:
        return recording.pull_back(cotangent, is_last=False)

    weakref.finalize(vjp, recording.tape.clear)
    return recording.result, vjp


def stop_gradient(x: Any) -> Any:
    """A copy of `x` that derivatives take to be constant. `x` may be a list, tuple or dict of arrays."""
    return trees.mapped(_constant, x)


@overridable(is_elementwise=True)
def _constant(leaf: ArrayLike) -> Array:
    x, origin = asarray(leaf), caller("grad")
    order = _order_of(x)
    return result_in_order(detached(node_of(x, origin, order=order), origin), x.shape, order)


def _one(result: Any, origin: Origin) -> Array:
    """The cotangent of a loss."""
    if not isinstance(result, Array) or result.size != 1 or result.dtype.kind != "f":
        found = f"{result.dtype} of shape {result.shape}" if isinstance(result, Array) else type(result).__name__
        raise TypeError(f"grad: the function must give one real number, not {found}; see has_aux, or vjp")
    one = Array(Cell(placed_node(Scalar(result.dtype.type(1)), result._cell.node.device, origin)))
    return one.reshape(result.shape) if result.ndim else one


def _inexact(leaf: Any) -> Array:
    dtype = leaf.dtype if isinstance(leaf, Array) else numpy.asarray(leaf).dtype
    if dtype.kind not in "fc":
        found = f"{type(leaf).__name__} of {dtype} and shape {numpy.shape(leaf)}"
        raise TypeError(f"grad: takes floats and complex numbers, in arrays, lists, tuples and dicts, not {found}")
    return asarray(leaf)


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.dtype.kind in "fc"


def _check_reads(tape: Tape, outputs: list[Array]) -> None:
    """Only a result that was complete before the first read cannot have been made from what was read."""
    marks = [tape.mark_of(x._cell.node) for x in outputs if _is_inexact(x)]
    if tape.read_at and not all(mark and not mark.follows_a_read for mark in marks):
        by = f" by {tape.read_at[2]}" if tape.read_at[2] else ""
        raise TypeError(
            f"grad: a value was read as a plain number or NumPy array{by} at {site(tape.read_at).location}, and has no "
            "derivative from there on, but the result was computed later. Compute with lazyarr's functions or a "
            "custom_vjp; or, for a constant, read stop_gradient(x)"
        )


def _using(tape: Tape) -> AbstractContextManager[None]:
    return setting({in_use: (*in_use.get(), tape)})


def _rebuilt(tree: Any, arrays: list[Array]) -> Any:
    return trees.rebuilt(tree, map(wrapped_like, trees.leaves(tree), arrays))


class _Recording:
    """One call of a function, on copies of its arguments."""

    def __init__(self, f: Function, primals: tuple[Any, ...], has_aux: bool) -> None:
        origin, given = caller("grad"), trees.leaves(primals)
        self.tape = tape = Tape(needs, origin)
        self._primals = trees.rebuilt(primals, [leaf if isinstance(leaf, Duck) else 0 for leaf in given])
        entered = [_entering(_inexact(unwrapped(leaf)), tape, None, origin) for leaf in given]
        self._inputs = [port for _, port in entered]
        try:
            tape.is_recording = True
            with _using(tape):
                pairs = zip(entered, given, strict=True)
                copies = [x if not x.ndim and numpy.isscalar(leaf) else as_array(x) for (x, _), leaf in pairs]
                answer = f(*_rebuilt(primals, copies))
                if has_aux and (not isinstance(answer, tuple | list) or len(answer) != 2):
                    raise TypeError(f"grad: with has_aux the function must give a pair, not {type(answer).__name__}")
                result, aux = answer if has_aux else (answer, None)
                outputs = [asarray(unwrapped(leaf)) for leaf in trees.leaves(result)]
                _check_reads(tape, outputs)
                self._outputs = [_Port(x, tape, origin) for x in outputs]
        except BaseException:
            tape.clear()
            raise
        finally:
            tape.is_recording = False
        self.result = _rebuilt(result, [_twin(x, origin) for x in outputs])
        self.aux = trees.mapped(
            lambda x: wrapped_like(x, _twin(unwrapped(x), origin)) if isinstance(x, Array | Duck) else x, aux
        )

    def pull_back(self, cotangent: Any, is_last: bool) -> Any:
        sums = Sums()
        for port, g in zip(self._outputs, trees.matched(self.result, cotangent, "vjp"), strict=True):
            port.add(g, sums, "vjp")
        with _using(self.tape), quiet():
            propagate(self.tape.marks, sums, forgets=is_last)
        origin = caller("grad")
        return _rebuilt(self._primals, [port.outward(sums.pop(port.mark), origin) for port in self._inputs])


def _joined(tape: Tape, results: list[Any], pull: Callable[[list[Array | None], Sums], None]) -> list[Any]:
    """Copies of a function's results. Once they all have their cotangents, `pull` is called with those."""
    found: dict[int, Array] = {}
    ports: dict[int, _Port] = {}
    copies, count = list(results), len(results)

    def finish(g: Array, sums: Sums) -> None:
        pull([found.pop(place, None) for place in range(count)], sums)

    def collect(place: int, g: Array, sums: Sums) -> None:
        found[place] = ports[place].outward(g, caller("grad"))
        sums.add(hub, asarray(0.0))  # so that its turn comes

    hub = Mark(tape, finish, (), numpy.dtype(float), None)
    tape.marks.append(hub)
    for place, x in enumerate(results):
        if _is_inexact(x):
            copies[place], ports[place] = _entering(x, tape, partial(collect, place), caller("grad"))
    return copies


def _copies(tree: Any) -> Any:
    return trees.rebuilt(tree, [x.copy("K") if isinstance(x, Array | numpy.ndarray) else x for x in trees.leaves(tree)])


class custom_vjp:
    """`f`, with a derivative of your own, which `defvjp` gives it. Its arguments go by position."""

    def __init__(self, f: Function) -> None:
        self._f = f
        self._rules: tuple[Function, Function] | None = None
        update_wrapper(self, f, updated=())

    def defvjp(self, forward: Function, backward: Function) -> None:
        """Set the derivative.

        `forward(*args)` gives the pair of the result and any residuals. `backward(residuals, cotangent)` gives a tuple
        with a cotangent, or None, for each argument.
        """
        self._rules = forward, backward

    def __call__(self, *args: Any) -> Any:
        given, name = trees.leaves(args), getattr(self._f, "__name__", "custom_vjp")
        if in_use.get() and any(isinstance(x, Duck) for x in given):
            raise TypeError(f"grad: {name} has a derivative of its own, which is for arrays; give it a batch's values")
        tapes = tapes_of([x._cell.node for x in given if isinstance(x, Array)])
        if not tapes:
            return self._f(*args)
        if self._rules is None:
            raise TypeError(f"grad: {name} has no derivative yet; call its defvjp")
        tape, (forward, back) = max(tapes, key=lambda each: each.number), self._rules
        origin = caller("grad")
        ports = [_Port(x, tape, origin) if _is_inexact(x) else None for x in given]
        plain = [_twin(x, origin, [tape]) if _is_inexact(x) else x for x in given]
        before = [(x, x._cell.node) for x in plain if _is_inexact(x)]
        answer = forward(*trees.rebuilt(args, plain))
        if not isinstance(answer, tuple) or len(answer) != 2 or any(x._cell.node is not node for x, node in before):
            raise TypeError(f"grad: the forward rule of {name} must give a pair, and write to no argument")
        result, residuals = answer
        leaves = [asarray(leaf) for leaf in trees.leaves(result)]
        if any(tape.mark_of(x._cell.node) for x in leaves):
            raise TypeError(f"grad: {name} closes over a value that is being differentiated; make that an argument")
        residuals, structure = _copies(residuals), trees.rebuilt(args, [0] * len(given))
        blank = trees.rebuilt(result, map(zeros_like, leaves))

        def pull(cotangents: list[Any], sums: Sums) -> None:
            filled = [zero if g is None else g for zero, g in zip(trees.leaves(blank), cotangents, strict=True)]
            answer = back(_copies(residuals), trees.rebuilt(blank, filled))
            answer = (answer,) if len(structure) == 1 and not isinstance(answer, tuple) else answer
            for port, g in zip(ports, trees.matched(structure, answer, name), strict=True):
                if port:
                    port.add(g, sums, name)

        return trees.rebuilt(result, _joined(tape, leaves, pull))
