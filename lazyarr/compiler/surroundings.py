"""What a function can reach beside its arguments: globals, closures, and the user's functions and objects in those."""

from __future__ import annotations

import dis
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from operator import call, is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy

from lazyarr.arrays import Array
from lazyarr.scheduler.origin import is_users, is_users_file

MAX_WATCHED_ITEMS = 1024  # of one list or dict; of a longer one, only the length is watched

_MISSING = object()
_PLAIN = frozenset({int, float, complex, bool, str, bytes, type(None)})


def is_users_own(thing: ModuleType | type) -> bool:
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    if name.partition(".")[0] in ("lazyarr", *sys.stdlib_module_names):
        return False
    file = getattr(thing if isinstance(thing, ModuleType) else sys.modules.get(name), "__file__", None)
    return file is None or is_users_file(file)


def is_users_function(function: FunctionType) -> bool:
    return is_users(function.__code__) and str(function.__globals__.get("__package__")).partition(".")[0] != "lazyarr"


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


@lru_cache(maxsize=1024)
def _imports_in(code: CodeType) -> frozenset[str]:
    own = frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME" and each.argval)
    return own.union(*(_imports_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _own_module(name: str) -> ModuleType | None:
    """One of the user's that a function imports as it runs."""
    package = name.partition(".")[0]
    with suppress(ImportError, ValueError):
        spec = None if package in ("lazyarr", *sys.stdlib_module_names) else find_spec(package)
        if spec and is_users_file(spec.origin or ""):
            return import_module(name)
    return None


class Surroundings:
    """`things` are all that was reached, in a fixed order, and `getters` give what each name or item is bound to.

    Attributes are followed if any of the code that was reached names them; or all of them, if it is `thorough`.
    """

    def __init__(self, roots: Iterable[Any], thorough: bool = False) -> None:
        self.things: list[Any] = []
        self.getters: list[Callable[[], Any]] = []
        self.containers: list[Any] = []  # whose lengths may change
        self._thorough = thorough
        self._names = {"__call__", "__getitem__", "__wrapped__", "py_func", "pyfunc"}
        self._spaces: list[tuple[Mapping[str, Any], set[str]]] = []
        waiting, seen = list(roots)[::-1], set[int]()
        while waiting:
            thing = waiting.pop()
            if type(thing) in _PLAIN or id(thing) not in seen:
                seen.add(id(thing))
                self.things.append(thing)
                waiting += list(self._inside(thing))[::-1]
            if not waiting:
                waiting = list(self._named_attributes())[::-1]

    def _bound(self, get: Callable[[], Any]) -> Any:
        self.getters.append(get)
        return None if (value := get()) is _MISSING else value

    def _named_attributes(self) -> Iterator[Any]:
        for space, taken in self._spaces:
            for name in sorted(self._names.intersection(space) - taken):
                taken.add(name)
                yield from (name, self._bound(partial(space.get, name, _MISSING)))

    def _inside(self, thing: Any) -> Iterator[Any]:
        if type(thing) in _PLAIN or isinstance(thing, Array | numpy.ndarray | numpy.generic):
            return
        if isinstance(thing, FunctionType):
            yield from self._in_function(thing)
        elif isinstance(thing, list | tuple | dict):
            yield from self._in_container(thing)
        elif isinstance(thing, MethodType):
            yield from (thing.__func__, thing.__self__)
        elif isinstance(thing, partial):
            yield from (thing.func, thing.args, thing.keywords)
        elif isinstance(thing, property | staticmethod | classmethod):
            yield thing.fget if isinstance(thing, property) else thing.__func__
        elif isinstance(thing, ModuleType | type):
            if is_users_own(thing):
                self._spaces.append((vars(thing), set()))
                yield from getattr(thing, "__bases__", ())
                if isinstance(thing, type):  # operators and the like are called without being named
                    yield from (each for name, each in vars(thing).items() if name[:2] == "__" and callable(each))
        else:
            yield type(thing)
            self._spaces.append((getattr(thing, "__dict__", {}), set()))
            if is_users_own(type(thing)):
                slots = [name for kind in type(thing).__mro__ for name in vars(kind).get("__slots__", ())]
                yield from (self._bound(partial(getattr, thing, name, _MISSING)) for name in slots)
                self._names.update(self._spaces[-1][0] if self._thorough else ())

    def _in_function(self, function: FunctionType) -> Iterator[Any]:
        """A library's function is followed only to what it wraps."""
        if is_users_function(function):
            names, scope = names_in(function.__code__), function.__globals__
            self._names |= names
            self._spaces.append((vars(function), set()))
            yield from (function.__defaults__, function.__kwdefaults__)
            yield from (self._bound(partial(scope.get, name, _MISSING)) for name in sorted(names & scope.keys()))
            yield from filter(None, map(_own_module, sorted(_imports_in(function.__code__))))
        elif function.__module__ == "lazyarr":
            return
        yield from (self._bound(partial(_contents, cell)) for cell in function.__closure__ or ())

    def _in_container(self, items: Any) -> Iterator[Any]:
        is_short = len(items) <= MAX_WATCHED_ITEMS
        if not isinstance(items, tuple):
            keys = (list(items) if isinstance(items, dict) else range(len(items))) if is_short else ()
            self.containers.append(items)
            self.getters += [partial(items.__getitem__, key) for key in keys]
        if is_short or self._thorough:
            yield from (each for pair in items.items() for each in pair) if isinstance(items, dict) else items


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class Watch:
    """Tells whether a function's surroundings are as they were."""

    def __init__(self, roots: Iterable[Any]) -> None:
        found = Surroundings(roots)
        self.lazy = [each for each in found.things if isinstance(each, Array)]
        self.eager = [each for each in found.things if isinstance(each, numpy.ndarray)]
        self.generators = [
            random,
            numpy.random.mtrand.get_bit_generator(),
            *filter(None, map(_generator, found.things)),
        ]
        self._getters, self._containers = found.getters, found.containers
        self.accept()
        self._states = [(x, x._cell.node, x._window) for x in self.lazy]
        self._contents = [(x, x.shape, x.tobytes()) for x in self.eager if x.flags.writeable]

    def accept(self) -> None:
        """Take the names, and the items of containers, as they are now."""
        with suppress(LookupError):
            self._values, self._lengths = list(map(call, self._getters)), list(map(len, self._containers))

    def holds(self) -> bool:
        if self._containers and list(map(len, self._containers)) != self._lengths:
            return False
        try:
            is_bound_alike = all(map(is_, map(call, self._getters), self._values))
        except LookupError:
            return False
        return is_bound_alike and (not (self._states or self._contents) or self.arrays_hold())

    def arrays_hold(self) -> bool:
        for x, node, window in self._states:
            if x._cell.node is not node or x._window is not window:
                return False
        return all(x.shape == shape and data.startswith(_bytes_of(x)) for x, shape, data in self._contents)


def _bytes_of(x: Any) -> Any:
    """With no copy, where that can be."""
    return x.data if x.flags.c_contiguous and x.dtype.kind in "biufc" else x.tobytes()


def _generator(thing: Any) -> Any:
    """What holds the state, if this draws random numbers."""
    if isinstance(thing, numpy.random.Generator | numpy.random.RandomState):
        return getattr(thing, "bit_generator", None) or getattr(thing, "_bit_generator", None)
    is_seeded = isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom)
    return thing if is_seeded or isinstance(thing, numpy.random.BitGenerator) else None
