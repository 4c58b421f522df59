"""The nodes that the core has no loop for, one at a time; and the loops and routines that it has."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, cast

import numpy

from lazyarr.core import Loop, Node, Scalar, graph_lock, hooks
from lazyarr.devices import buffers, registry
from lazyarr.devices.base import DATA_ERRORS
from lazyarr.scheduler import sums
from lazyarr.scheduler.operations import OPERATIONS, DType, NDArray
from lazyarr.scheduler.origin import Origin, site
from lazyarr.scheduler.primitives import Choice, Library, Map, Reduce, Update, View
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import whole

_MAY_BE_INEXACT = {each.reference: each for each in OPERATIONS.values()}


def loop(ufunc: numpy.ufunc, dtypes: tuple[DType, ...]) -> Loop | None:
    """That for exactly these dtypes of the operands and the result, if NumPy lists it."""
    letters = "".join(dtype.char for dtype in dtypes)
    operation = _MAY_BE_INEXACT.get(ufunc)
    with suppress(ValueError):
        index = ufunc.types.index(f"{letters[:-1]}->{letters[-1]}")
        return Loop(ufunc, index, operation is not None and operation.is_inexact(dtypes[0]))
    return None


def _loop_of(op: Map | Library, operands: list[DType], result: DType) -> Loop | None:
    """An integer may have two letters, as int32 has on Windows, and NumPy lists no loop that mixes them."""
    ufunc = numpy.matmul if isinstance(op, Library) else op.operation.reference
    dtypes = tuple(numpy.dtype(each.str) for each in (*operands, result))
    return loop(ufunc, dtypes) if isinstance(ufunc, numpy.ufunc) else None


def compute(node: Node) -> None:
    """Its parents are stored, or are views of what is."""
    with graph_lock:
        op, operands = node.op, list(map(_array_of, node.parents))
        base = node.parents and node.parents[0]
        if node.stored:
            return
    buffer = buffers.allocate(node.nbytes)
    out = buffer.view(node.dtype, whole(node.shape))
    if isinstance(op, View | Choice):
        out[...] = _array_of(node) if isinstance(op, View) and base else operands[0]
    else:
        if isinstance(op, Update):
            out[...] = operands.pop(0)
        elif isinstance(op, Reduce) or (isinstance(op, Map) and op.operation.is_inexact(operands[0].dtype)):
            operands = [numpy.asarray(x, order="C") for x in operands]  # or the strides would have a say in the bits
        try:
            cast(Any, registry.get("numpy")).compute(op, operands, out)
        except DATA_ERRORS as error:
            raise blamed(node.origin, node.label, error) from None
    with graph_lock:
        node.store({HOST: buffer})


def _array_of(node: Node) -> NDArray:
    op, base = node.op, node.parents[0] if node.parents else node
    window = op.window if isinstance(op, View) and base is not node else whole(node.shape)
    if isinstance(base, Scalar):
        return numpy.broadcast_to(base.value, window.shape)
    array: NDArray = base.buffers[HOST].view(base.dtype, window)
    return array


def blamed(origin: Origin | None, label: str | None, error: Exception) -> Exception:
    if origin is None:
        return error.with_traceback(None)
    call, location = origin[2], site(origin).location
    recorded = f"recorded{'' if label is None else f' for {label!r}'} at {location}"
    if error.args != (str(error),):  # its class may not take a message
        error.add_note(f"in {call}, {recorded}")
        return error
    error.args = (f"{call}: {error} ({recorded})",)
    return error.with_traceback(None)


def _routine_of(name: str) -> Any:
    return registry.get("cpu")._routine(name)


hooks.compute, hooks.loop_of, hooks.routine_of, hooks.sum_order = compute, _loop_of, _routine_of, sums.order
