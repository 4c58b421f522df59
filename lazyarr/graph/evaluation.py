"""`eval` and `plan`, and the other ways in which a value leaves the graph."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy

from lazyarr import trees
from lazyarr.core import Access, Cell, Node, Scalar, ancestry, graph_lock, launch_arrays
from lazyarr.core.callers import caller
from lazyarr.devices import registry
from lazyarr.graph import tape
from lazyarr.graph.array import Array
from lazyarr.graph.ducks import Duck
from lazyarr.graph.recording import native_node, node_of, placed_node, result
from lazyarr.runtime import chunking, limits
from lazyarr.runtime.cell import view_node
from lazyarr.runtime.elements import element, export
from lazyarr.runtime.sources import is_streamed, reads_too_much_to_hold
from lazyarr.runtime.ways import evaluate, plan_nodes
from lazyarr.scheduler.operations import NDArray
from lazyarr.scheduler.primitives import INPUT
from lazyarr.scheduler.program import HOST
from lazyarr.scheduler.window import Shape, Window, whole

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan
    from lazyarr.viz.profiles import Profile

WHOLE_BYTES = 64 << 20


def eval(*arrays: Array | Iterable[Array], device: str | None = None, memory_limit: int | str | None = None) -> None:
    """Compute and store the arrays, and wait. Several at once share their work. It gives None.

    - `arrays`: lazy arrays, or lists, tuples and dicts of them.
    - `device`: the name of a device that is to run all of the work.
    - `memory_limit`: bytes, or text such as "256MiB". Work that needs more is cut into pieces, or else refused with a
      `MemoryError` before it runs. The results count towards the limit.
    """
    if device is None and memory_limit is None and launch_arrays(arrays):
        return
    name, limit = _options("eval", device, memory_limit)
    given = [x for x in _arrays("eval", arrays) if not x._cell.node.is_shared]  # that stays where others see it
    evaluate(_roots(given), name, limit, deliver=True, is_asked=True)
    if name is not None and registry.get(name).memory != HOST:
        with graph_lock:
            for cell in (x._cell for x in given):  # so that what is computed from them does not bring them back
                if type(cell) is Cell and cell.node.device is None and cell.node.op is INPUT:
                    cell.node = placed_node(cell.node, name, caller("eval"))


def plan(*arrays: Array | Iterable[Array], device: str | None = None, memory_limit: int | str | None = None) -> Plan:
    """The `Plan` that `eval` would follow with these arguments; or the error with which it would refuse.

    It runs and compiles nothing. Print it for a table.
    """
    return plan_nodes(_roots(_arrays("plan", arrays)), *_options("plan", device, memory_limit))


def profile() -> Profile:
    """A `Profile`: `with profile() as p:` times every evaluation and fallback in the block, by source line."""
    from lazyarr.viz.profiles import Profile

    return Profile()


def outputs(name: str, arrays: Iterable[Any]) -> list[tuple[Node, Shape]]:
    """For pictures: the node that `eval` would store for each array, and the array's shape."""
    return [(_source(x)[0], x.shape) for x in _arrays(name, arrays)]


def _options(name: str, device: str | None, limit: int | str | None) -> tuple[str | None, int | None]:
    nbytes = None if limit is None else limits.byte_count(f"{name}: memory_limit", limit)
    return None if device is None else registry.checked(device, name), nbytes


def compute(arrays: list[Array]) -> None:
    """Evaluate together arrays that NumPy is about to read.

    A strided view keeps its strides, and so its views can be told, if all that it looks at is evaluated.
    """
    most = limits.kept(WHOLE_BYTES)
    bases = dict.fromkeys(x._cell.node for x in arrays if not x._layout.is_contiguous and x._cell.node.nbytes <= most)
    evaluate([*bases, *_roots([x for x in arrays if x.size and x._cell.node not in bases])])


def raise_errors_now(*arrays: Array) -> None:
    """Evaluate what its data can make fail, so that the error comes at this line, if it may not come later."""
    if not any(reads_too_much_to_hold(x._cell.node) for x in arrays):
        compute(list(arrays))


def chunks(x: Array) -> tuple[Shape, ...]:
    """xarray takes whatever has the attribute for a chunked array, so one in memory has none."""
    node = x._cell.node
    if not x.size or not (is_streamed(node) or any(map(chunking.is_rechunk, ancestry([node])))):
        raise AttributeError("an array has chunks only while it is to be computed from a file, or from `rechunk`")
    axes = zip(x.shape, chunking.of_window(node, x._layout).sizes, strict=True)
    return tuple([(size,) * (extent // size) + (extent % size,) * (extent % size > 0) for extent, size in axes])


def is_stored(x: Array) -> bool:
    return not x.size or _source(x)[0].stored


def to_numpy(x: Array, is_asked: bool = False) -> NDArray:
    node, window = _stored(x, is_asked=is_asked)
    if not node.is_shared or not window.size:
        return export(node, window)
    data = export(node, window.unbroadcast).copy("K")
    data.flags.writeable = False
    return numpy.broadcast_to(data, window.shape) if window.repeats else data


def to_own(x: Array) -> Any:
    """What NumPy would have given: a scalar, or an array that may be written to."""
    return x._number("eval") if x._access is Access.SCALAR else to_numpy(x).copy("K")


def to_show(x: Array) -> NDArray:
    """For text and for checks. Unlike the other ways out, it leaves a derivative in no doubt."""
    return export(*_stored(x, is_read=False))


def to_text(x: Array, show: Callable[[NDArray], str]) -> str:
    """Of a large array from a file, only the edges that NumPy would show are read."""
    options = numpy.get_printoptions()
    if x.nbytes <= limits.kept(WHOLE_BYTES) or x.size <= options["threshold"] or not is_streamed(x._cell.node):
        return show(to_show(x))
    edges, count = x, options["edgeitems"]
    for axis, extent in enumerate(x.shape):
        if extent > 2 * count + 1:
            before = (slice(None),) * axis
            edges = x._np.concatenate(
                [edges[(*before, slice(count + 1))], edges[(*before, slice(extent - count, None))]], axis
            )
    with numpy.printoptions(threshold=0):
        return show(to_show(edges)).replace(f"shape={edges.shape}", f"shape={x.shape}")


def to_scalar(x: Array) -> numpy.generic:
    node, window = _stored(x, is_read=False)
    return element(node, window.offset)


def to_lazy_scalar(x: Array) -> Array:
    node, origin = x._cell.node, caller("getitem")
    if node.is_plain_data:
        return result(Scalar(element(node, x._layout.offset)))
    return result(native_node(node_of(x, origin), origin))


def to_item(x: Array, index: tuple[Any, ...]) -> Any:
    numpy.broadcast_to(0, x.shape).item(*index)  # which raises NumPy's errors
    place = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    if len(place) == 1:
        place = numpy.unravel_index(operator.index(place[0]) % x.size, x.shape)
    node, (shape, strides, offset) = _stored(x)
    steps = (operator.index(at) % extent * stride for at, extent, stride in zip(place, shape, strides, strict=False))
    return element(node, offset + sum(steps)).item()


def _roots(arrays: list[Array]) -> list[Node]:
    return [_source(x)[0] for x in arrays]


def _arrays(name: str, arguments: Iterable[Any]) -> list[Array]:
    """Those that are lazy and have elements."""
    found = []
    for x in arguments:
        if isinstance(x, Array):
            found += [] if 0 in x.shape else [x]
        elif isinstance(x, list | tuple | dict):
            found += _arrays(name, trees.leaves(x))
        elif isinstance(x, Duck):
            found += _arrays(name, [x._inner()])
        elif not isinstance(x, numpy.ndarray | numpy.generic | int | float | complex):
            raise TypeError(f"{name}: takes arrays, or lists, tuples and dicts of them, not {type(x).__name__}")
    return found


def _stored(x: Array, is_read: bool = True, is_asked: bool = False) -> tuple[Node, Window]:
    if is_read and x._cell.node.marks:
        tape.note_read([x._cell.node])
    node, window = _source(x)
    if not node.stored:
        evaluate([node], is_asked=is_asked)
    return node, window


def _source(x: Array) -> tuple[Node, Window]:
    """The node that holds the array's value once evaluated, and the array's window onto it."""
    base, window = x._cell.node, x._window
    if window is None:
        return base, whole(base.shape)
    if base.stored or window.size >= base.size or window.repeats:
        return base, window
    if 2 * window.size > base.size and not is_streamed(base):
        return base, window
    part = x._part
    if part is None or part[0]() is not base:
        x._part = part = weakref.ref(base), view_node(base, window, base.origin)
    return part[1], whole(window.shape)
