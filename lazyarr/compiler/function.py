"""`compile`: a function that is recorded once for each signature, and then replayed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from functools import update_wrapper
from itertools import combinations
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy

from lazyarr import trees
from lazyarr.arrays import evaluation, run_time, tape
from lazyarr.arrays.arguments import DTYPES, is_held
from lazyarr.arrays.array import Array
from lazyarr.arrays.conversion import asarray
from lazyarr.arrays.small import MAX_STORED_BYTES, SmallArray
from lazyarr.arrays.strictness import USUAL, error_state, is_strict
from lazyarr.bridge.shadows import may_share_memory
from lazyarr.compiler import edits
from lazyarr.compiler.edits import Edited
from lazyarr.devices import registry
from lazyarr.devices.buffers import HostBuffer
from lazyarr.running import capture
from lazyarr.running.runner import evaluate
from lazyarr.running.sources import is_streamed
from lazyarr.scheduler.primitives import INPUT
from lazyarr.scheduler.program import HOST

if TYPE_CHECKING:
    from lazyarr.compiler.recording import Trial
    from lazyarr.compiler.replay import Replay

MAX_SIGNATURES = 256
MAX_VARIANTS = 32  # of one signature, which differ in the numbers that they pin
PATIENCE = 3  # recordings in a row that may change what they read, as one that fills a cache does

_ndarray, _NUMBERS = numpy.ndarray, run_time.KINDS  # looked up once
_ELSEWHERE = "elsewhere"  # in a signature, for an array that is not on the host


class _Plainly(Exception):
    """This call cannot use a recording."""


class compile:
    """`f`, recorded once for each signature, and from then on replayed. It runs at once.

    It takes NumPy's or lazy arrays, in lists, tuples and dicts too, and gives NumPy's if it took only those. Python's
    side effects happen only while it is recorded. If `f` needs a value, as for a branch, it warns and runs uncompiled.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise TypeError(f"compile: takes a function, not {type(f).__name__}")
        update_wrapper(self, f, updated=())
        self.__variants: dict[Hashable, list[Replay] | None] = {}  # None where recording is of no use
        self.__restless = 0

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self.__wrapped__,)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if tape.in_use.get() or capture.current.get() or (error_state() is not USUAL and is_strict()):
            return _plainly(self.__wrapped__, (args, options))  # it becomes a part of what is being recorded
        parts: list[Any] = [registry.current()]
        leaves: list[Any] = []
        try:
            _flatten(args, parts, leaves)
            if options:
                _flatten((options,), parts, leaves)
            signature = tuple(parts)
            variants = self.__variants.get(signature, ())
            if variants is None:
                raise _Plainly
            for replay in variants:
                scalars = _scalars(replay, leaves)
                if scalars is not None and replay.recording.watch.holds():
                    if replay.recording.writes and _overlap(leaves, replay):
                        raise _Plainly
                    break
            else:
                replay = None
        except _Plainly:
            variants = None
        if variants is None:
            return _plainly(self.__wrapped__, (args, options))
        result = self.__record((args, options), signature, leaves) if replay is None else replay(leaves, scalars)
        return edits.applied(result, (args, options)) if type(result) is Edited else result

    def __record(self, arguments: Any, signature: tuple[Any, ...], leaves: list[Any]) -> Any:
        from lazyarr.compiler.replay import Replay, lent

        given = [lent(leaf) if _is_numpys(leaf) else leaf for leaf in leaves]
        trial = self.__tried(arguments, given)
        recording = trial.recording()
        if recording is None:
            _stop_borrowing(leaves, given)
            self.__give_up(signature, trial.capture.spoiled)
            if trial.writes and _any_overlap(leaves):
                return _plainly(self.__wrapped__, arguments)
            return _finished(trial.result, leaves, trial.writes)
        replay = Replay(recording, signature[0], _ELSEWHERE not in signature, _gives_numpy(leaves))
        if trial.has_leaked():
            _stop_borrowing(leaves, given)
            self.__give_up(signature, "keeps a value of its arguments or draws outside its result")
        elif trial.is_repeatable:
            self.__restless = 0
            self.__remember(signature, [replay, *(self.__variants.get(signature) or ())][:MAX_VARIANTS])
        elif (restless := self.__restless + 1) < PATIENCE:
            self.__restless = restless
        else:
            self.__give_up(signature, "keeps changing a global, a closure or an attribute that it reads")
        if _overlap(leaves, replay):
            return _plainly(self.__wrapped__, arguments)
        return replay(leaves, replay.scalars(leaves) or {})

    def __tried(self, arguments: Any, given: list[Any]) -> Trial:
        from lazyarr.compiler.recording import Trial

        for variants in filter(None, self.__variants.values()):
            variants[:] = [each for each in variants if each.recording.watch.holds()]
        try:
            return Trial(self.__wrapped__, arguments, given, run_time_numbers=True)
        except Exception:  # it may be code that takes only true numbers
            if _NUMBERS.isdisjoint(map(type, given)):
                raise
        return Trial(self.__wrapped__, arguments, given, run_time_numbers=False)

    def __give_up(self, signature: Hashable, why: str | None) -> None:
        self.__remember(signature, None)
        name = getattr(self.__wrapped__, "__name__", "the function")
        warnings.warn(f"compile: {name} runs uncompiled, since it {why}", RuntimeWarning, stacklevel=4)

    def __remember(self, signature: Hashable, variants: list[Replay] | None) -> None:
        self.__variants = dict([*list(self.__variants.items())[1 - MAX_SIGNATURES :], (signature, variants)])


def _flatten(branches: Any, parts: list[Any], leaves: list[Any], depth: int = 0) -> None:
    """Add the leaves, as `trees.leaves` finds them, and the parts of the signature."""
    for x in branches:
        kind = type(x)
        if kind is _ndarray:
            flags = x.flags
            parts += x.shape, x.dtype, x.strides, flags.aligned, flags.writeable
            if x.dtype not in DTYPES and not _is_numpys(x):
                raise _Plainly
        elif kind is Array or kind is SmallArray:
            node = x._cell.node
            if not node.stored:
                if node.nbytes > MAX_STORED_BYTES and is_streamed(node):
                    raise _Plainly
                evaluate([node])
            parts += Array, x._window[:2] if x._window else node.shape, node.dtype, x._access
            if node.op is INPUT and (node.device or HOST not in node.buffers):
                parts += _ELSEWHERE, node.device
        elif kind in _NUMBERS:
            parts.append(kind)
        elif isinstance(x, list | tuple | dict):
            parts += kind, tuple(x) if isinstance(x, dict) else len(x)
            _flatten(x.values() if isinstance(x, dict) else x, parts, leaves, trees.deeper(depth))
            continue
        elif x is None:
            parts.append(None)
            continue
        elif hasattr(x, "__array__") and not isinstance(x, type | numpy.generic):
            raise _Plainly  # a masked array or a series, whose contents no signature could hold
        else:
            parts += kind, _Constant(x)
        leaves.append(x)


class _Constant:
    """An argument that is the same only if it is the same object, or an equal one that cannot change."""

    def __init__(self, value: Any) -> None:
        self.value = value
        is_frozen = isinstance(value, bool | str | bytes | complex | slice | range | numpy.generic | numpy.dtype)
        self._key = repr(value) if is_frozen else value if isinstance(value, MethodType) else id(value)
        if isinstance(value, set | bytearray):
            raise _Plainly

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key


def _scalars(replay: Replay, leaves: list[Any]) -> Any:
    try:
        return replay.scalars(leaves)
    except Exception:  # such as an index out of range, which the function's own line should raise
        raise _Plainly from None


def _is_numpys(leaf: Any) -> bool:
    return type(leaf) is _ndarray and is_held(leaf.dtype)


def _gives_numpy(leaves: list[Any]) -> bool:
    return any(map(_is_numpys, leaves)) and not any(isinstance(leaf, Array) for leaf in leaves)


def _share(a: Any, b: Any) -> bool:
    if type(a) is type(b) is _ndarray:
        return numpy.may_share_memory(a, b)
    return isinstance(a, Array) and isinstance(b, Array) and bool(may_share_memory(a, b))


def _overlap(leaves: list[Any], replay: Replay) -> bool:
    """Whether an argument that is written to can be seen under another name."""
    watch = replay.recording.watch
    others = [*leaves, *watch.lazy, *watch.eager]
    for place, _ in replay.recording.writes:
        for other in others[:place] + others[place + 1 :]:
            if _share(leaves[place], other):
                return True
    return False


def _any_overlap(leaves: list[Any]) -> bool:
    return any(_share(a, b) for a, b in combinations(leaves, 2))


def _stop_borrowing(leaves: list[Any], given: list[Any]) -> None:
    """Pending values may outlive the call."""
    for node in (x._cell.node for leaf, x in zip(leaves, given, strict=True) if x is not leaf):
        if node.op is INPUT:
            node.buffers = {HOST: HostBuffer(node.buffers[HOST].block.copy())}


def _plainly(f: Callable[..., Any], arguments: Any) -> Any:
    """Call it on lazy arrays; but on NumPy's own if those overlap, which copies of them would not."""
    leaves = trees.leaves(arguments)
    eager = {place: leaf for place, leaf in enumerate(leaves) if _is_numpys(leaf)}
    lazy = {} if _any_overlap(list(eager.values())) else {place: asarray(leaf) for place, leaf in eager.items()}
    before = {place: x._cell.node for place, x in lazy.items()}
    if lazy:
        result = edits.called(f, trees.rebuilt(arguments, [lazy.get(place, leaf) for place, leaf in enumerate(leaves)]))
    else:
        result = f(*arguments[0], **arguments[1])
    result = _finished(result, leaves, {place: x for place, x in lazy.items() if x._cell.node is not before[place]})
    return edits.applied(result, arguments) if type(result) is Edited else result


def _finished(result: Any, leaves: list[Any], writes: dict[int, Array]) -> Any:
    from lazyarr.compiler.replay import in_kind

    found = [run_time.value_of(leaf) if not capture.current.get() else leaf for leaf in trees.leaves(result)]
    arrays = [leaf for leaf in found if isinstance(leaf, Array)]
    is_inner = bool(tape.in_use.get() or capture.current.get())
    if not is_inner:
        evaluation.eval([x for x in arrays if not is_streamed(x._cell.node)], list(writes.values()))
    for place, value in writes.items():
        leaves[place][...] = value
    gives_numpy = _gives_numpy(leaves) and not is_inner
    return trees.rebuilt(result, [in_kind(x, gives_numpy) if isinstance(x, Array) else x for x in found])
