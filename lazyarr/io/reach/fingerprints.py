"""Text that changes with what a graph, or a Python function, computes; and that is the same in any process."""

from __future__ import annotations

import gc
import hashlib
import io
import os
import pickle
import sys
import uuid
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy

from lazyarr.core import Node, Scalar
from lazyarr.graph.array import Array
from lazyarr.io.reach.bytecode import texts_in
from lazyarr.io.reach.surroundings import WRAPPERS, Again, Surroundings, is_users_function, is_users_own
from lazyarr.io.reach.watch import generator_in
from lazyarr.runtime.blocks import Grid
from lazyarr.runtime.elements import export
from lazyarr.runtime.frozen import FrozenGraph, freeze
from lazyarr.runtime.sources import Part, is_streamed
from lazyarr.scheduler.program import Instruction
from lazyarr.scheduler.window import whole

# The objects of these modules hold nothing that a result is computed from.
_INERT = {"_thread", "threading", "queue", "_queue", "logging", "tqdm", "weakref"}
_ENVIRONMENT = {"environ", "getenv", "expandvars"}
_CACHE: type[Any] = type(lru_cache(print))
_PLAIN_BASES = {"abc", "argparse", "collections.abc", "typing"}  # whose classes add no state


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def of_graph(frozen: FrozenGraph, known: dict[Any, object]) -> str:
    """`known` has what the last graph's arrays came to, and gets this one's.

    A node that it holds cannot be written to.
    """
    found = {node: known.get(node) or _of_leaf(node) for node in frozen.leaves.values()}
    known.clear()
    known |= found
    return digest(_of_structure(tuple(frozen.instructions)), [found[each] for each in frozen.leaves.values()])


class Fingerprint:
    """Of the user's functions, with all that they can reach; a library's count by their names and its version.

    `whole` equals no other if something could not be compared. `state` leaves that out, and random generators too.
    `within` has the ids of the sets that the roots are members of, to which they may lead back.
    """

    def __init__(self, roots: Iterable[Any], within: tuple[int, ...] = ()) -> None:
        roots = list(roots)
        while True:
            found = Surroundings(roots, thorough=True)
            found = Surroundings(roots, thorough=True, logs=found.logs) if found.logs else found
            self.things, named = found.things, list[Any]()
            parts = [_of_thing(thing, within, named) for thing in self.things]
            reached = set(map(id, self.things)) if named else ()
            if not (more := [each for each in named if id(each) not in reached]):
                break
            roots += more
        settings = [] if found.names.isdisjoint(_ENVIRONMENT) else [_of_environment(self.things)]
        self.whole = digest(*parts, *settings)
        pairs = zip(self.things, parts, strict=True)
        self.state = digest(*(part for thing, part in pairs if type(part) is not _Unknown and not generator_in(thing)))


def of_code(roots: Iterable[Any]) -> str:
    return Fingerprint(roots).whole


def caches_in(things: Iterable[Any]) -> list[Any]:
    """Those that `functools` keeps for the user's functions, and whose contents are no part of a fingerprint."""
    caches = [each for each in things if type(each) is _CACHE and isinstance(each.__wrapped__, FunctionType)]
    return [each for each in caches if is_users_function(each.__wrapped__)]


def of_cached(things: Iterable[Any]) -> str | None:
    """Of what is in those caches, if anything is. Only the garbage collector is shown that."""
    held = gc.get_referents(*(each for each in caches_in(things) if each.cache_info().currsize))
    kept = [each for each in held if type(each) is not dict or not any(map(_is_link, each.values()))]
    return digest(sorted(of_code([each]) for each in kept)) if held else None


def _is_link(thing: Any) -> bool:
    """Of a cache with a size limit, which shows its keys and results beside these."""
    return type(thing).__name__ == "_lru_list_elem"


def _of_environment(things: list[Any]) -> object:
    """The variables whose names hold any text that the code has, since it may put a name together."""
    functions = [each for each in things if isinstance(each, FunctionType) and is_users_function(each)]
    texts = {each for each in things if type(each) is str}.union(*(texts_in(each.__code__) for each in functions))
    words = [text for text in texts if text.strip("_").isidentifier()]
    return sorted(pair for pair in os.environ.items() if any(word in pair[0] for word in words))


@lru_cache(maxsize=16)
def _of_structure(instructions: tuple[Instruction, ...]) -> str:
    ops = [each.op for each in instructions]
    return digest(ops, [(each.shape, each.dtype.str, each.args) for each in instructions])


def _of_leaf(node: Node) -> object:
    if not isinstance(node, Scalar):
        return _of_data(export(node, whole(node.shape)))
    value: Any = node.value
    if isinstance(value, Part):
        return value.source.stamp() or _unknown(), value.boxes
    return _unknown() if isinstance(value, Grid) else value.tobytes()


def _of_data(data: Any) -> object:
    contents = numpy.ascontiguousarray(data).reshape(-1).view(numpy.uint8).data
    return data.shape, data.dtype.descr, hashlib.sha256(contents).digest()


class _Pickler(pickle.Pickler):
    """A pickle has only the names of functions and classes. `named` has those that are the user's."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.named: list[Any] = []

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, FunctionType) and is_users_function(thing):
            self.named.append(thing)
        elif isinstance(thing, type):  # a library may call any of its methods
            members = (each for kind in thing.__mro__ if is_users_own(kind) for each in (kind, *vars(kind).values()))
            self.named += [each for each in members if isinstance(each, (type, FunctionType, *WRAPPERS))]
        return NotImplemented


def _of_thing(thing: Any, within: tuple[int, ...], named: list[Any]) -> object:
    """Without what is inside it, where `Surroundings` goes on to that, or where that is added to `named`."""
    kind = type(thing)
    if isinstance(thing, Array):
        node = thing._cell.node
        return (of_graph(freeze([node])[0], {}), thing._layout) if is_streamed(node) else _of_data(thing.numpy())
    if kind in (numpy.ndarray, numpy.memmap) and not thing.dtype.hasobject:
        return _of_data(thing)
    if isinstance(thing, int | float | complex | str | bytes | Again | None):
        return repr(thing)
    if isinstance(thing, list | tuple | dict):
        return kind.__name__, len(thing)
    if isinstance(thing, set | frozenset):
        if id(thing) in within:
            return within.index(id(thing))
        return sorted(Fingerprint([each], (*within, id(thing))).whole for each in thing)
    if isinstance(thing, FunctionType) and is_users_function(thing):
        return _of_bytecode(thing.__code__)
    if isinstance(thing, FunctionType | ModuleType | type):
        return _name_and_version(thing)
    is_wrapper = isinstance(thing, WRAPPERS)
    is_inert = kind.__module__.partition(".")[0] in _INERT or any(
        thing is each for each in (sys.stdout, sys.stderr, os.environ)
    )
    if is_wrapper or is_inert or "__wrapped__" in getattr(thing, "__dict__", ()):
        return None
    if is_users_own(kind) and all(base.__module__ in _PLAIN_BASES or is_users_own(base) for base in kind.__mro__[1:-1]):
        return None
    try:
        (pickler := _Pickler(file := io.BytesIO())).dump(thing)
    except Exception:
        return _unknown()
    named += pickler.named  # only now: one that pickle cannot find by its name may be a new one each time
    return hashlib.sha256(file.getbuffer()).digest()


def _name_and_version(thing: Any) -> object:
    is_users = not isinstance(thing, FunctionType) and is_users_own(thing)
    module = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    version = getattr(sys.modules.get(module.partition(".")[0]), "__dict__", {}).get("__version__")
    return None if is_users else (module, getattr(thing, "__qualname__", None), str(version))


def _of_bytecode(code: Any) -> object:
    """Without its lines, so that a comment changes nothing."""
    if isinstance(code, frozenset):
        return sorted(map(repr, code))
    if not isinstance(code, CodeType):
        return code
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_varnames
    return code.co_code, code.co_exceptiontable, code.co_names, arguments, list(map(_of_bytecode, code.co_consts))


class _Unknown(str):
    pass


def _unknown() -> str:
    """It equals nothing, so the work is done again."""
    return _Unknown(uuid.uuid4().hex)
