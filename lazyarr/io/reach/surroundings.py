"""What a function can reach beside its arguments: globals, closures, and the user's functions and objects in those."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy

from lazyarr.graph.array import Array
from lazyarr.io.reach.bytecode import imports_in, names_in, reads_in
from lazyarr.scheduler.origin import is_own_package, is_users, is_users_file

MAX_FOLLOWED_ITEMS = 1024  # of one list or dict, unless the search is thorough

WRAPPERS = MethodType, partial, property, cached_property, staticmethod, classmethod

_PLAIN = frozenset({int, float, complex, bool, str, bytes, type(None)})
_LOGS = frozenset({int, float, list, dict, set, deque, Counter, defaultdict})
_UNNAMED = {"__call__", "__getitem__", "__wrapped__", "py_func", "pyfunc"}  # attributes that code uses without a name
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}  # with these it can get at any


def is_users_own(thing: ModuleType | type) -> bool:
    """A namespace counts too, since it is no more than its attributes."""
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    file = getattr(thing if isinstance(thing, ModuleType) else sys.modules.get(name), "__file__", None)
    if thing in (SimpleNamespace, Namespace):
        return True
    package = name.partition(".")[0]
    return package != "lazyarr" and (is_users_file(file) if file else package not in sys.stdlib_module_names)


def is_users_function(function: FunctionType) -> bool:
    return is_users(function.__code__) and not is_own_package(function.__globals__.get("__package__"))


def _own_module(name: str, package: str | None) -> ModuleType | None:
    """One of the user's that a function imports as it runs."""
    with suppress(ImportError, ValueError, AttributeError):
        name = resolve_name(name, package)
        spec = None if name.partition(".")[0] == "lazyarr" else find_spec(name.partition(".")[0])
        place = spec and (spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None))
        if place and is_users_file(place):
            return import_module(name)
    return None


class Again(NamedTuple):
    """Stands for the thing at this place, where that is reached once more."""

    place: int


class Surroundings:
    """`things` are all that was reached, in a fixed order.

    Attributes are followed if any of the code that was reached `names` them; or all of them, if it is `thorough`.
    A counter or a container that goes by the name of one of the `logs` is left out.
    """

    def __init__(self, roots: Iterable[Any], thorough: bool = False, logs: Container[str | None] = ()) -> None:
        self._logs, self._named_by_code = logs, set[str]()
        self.things: list[Any] = []
        self.names, self._reads, self._thorough = set(_UNNAMED), set(_UNNAMED), thorough
        self._spaces: list[tuple[Mapping[str, Any], set[str], bool]] = []  # with the names taken, and if it is own
        waiting, places = list(roots)[::-1], dict[int, int]()
        while waiting:
            thing = waiting.pop()
            is_value = type(thing) in _PLAIN or type(thing) is tuple or isinstance(thing, numpy.generic)
            if is_value or places.setdefault(id(thing), len(self.things)) == len(self.things):
                self.things.append(thing)
                waiting += list(self._inside(thing))[::-1]
            else:
                self.things.append(Again(places[id(thing)]))
            if not waiting:
                waiting = list(self._named_attributes())[::-1]

    @property
    def logs(self) -> set[str]:
        """The names that the code only adds to, and on which no result can depend."""
        return self._named_by_code - self._reads if self.names.isdisjoint(("vars", "globals", "__dict__")) else set()

    def _bound(self, name: str, value: Any) -> Any:
        return None if name in self._logs and type(value) in _LOGS else value

    def _named_attributes(self) -> Iterator[Any]:
        takes_any = not self.names.isdisjoint(_ANY_ATTRIBUTE)
        for space, taken, is_own in self._spaces:
            wanted = {name for name in space if takes_any and is_own and name[:2] != "__" and name != "_abc_impl"}
            for name in sorted((wanted | self.names.intersection(space)) - taken):
                taken.add(name)
                yield from (name, self._bound(name, space.get(name)))

    def _inside(self, thing: Any) -> Iterator[Any]:
        if type(thing) in _PLAIN or isinstance(thing, Array | numpy.ndarray | numpy.generic):
            return
        if isinstance(thing, FunctionType):
            yield from self._in_function(thing)
        elif isinstance(thing, list | tuple | dict):
            yield from self._in_container(thing)
            if isinstance(thing, defaultdict):
                yield thing.default_factory
            if is_users_own(type(thing)):
                yield type(thing)
                yield from [vars(thing)] if type(thing).__dictoffset__ and vars(thing) else ()
        elif isinstance(thing, WRAPPERS):
            parts = "__func__", "__self__", "func", "args", "keywords", "fget"
            yield from (getattr(thing, part) for part in parts if hasattr(type(thing), part) or part in _own(thing))
        elif isinstance(thing, ModuleType | type):
            if is_users_own(thing) and thing not in (SimpleNamespace, Namespace):
                self._spaces.append((vars(thing), set(), True))
                yield from getattr(thing, "__bases__", ())
                if isinstance(thing, type):  # operators and the like are called without being named
                    yield from (each for name, each in vars(thing).items() if name[:2] == "__" and callable(each))
        else:
            yield from self._in_object(thing)

    def _in_object(self, thing: Any) -> Iterator[Any]:
        yield type(thing)
        attributes, is_own = _own(thing), is_users_own(type(thing))
        self._spaces.append((attributes, set(), is_own))
        if is_own:
            slots = [name for kind in type(thing).__mro__ for name in vars(kind).get("__slots__", ())]
            yield from (self._bound(name, getattr(thing, name, None)) for name in slots)
            self.names.update(attributes if self._thorough else ())

    def _in_function(self, function: FunctionType) -> Iterator[Any]:
        """A library's function is followed only to what it wraps."""
        code, scope = function.__code__, function.__globals__
        if is_users_function(function):
            names = names_in(code)
            self.names.update(names, code.co_freevars)
            self._named_by_code.update(names, code.co_freevars)
            self._reads |= reads_in(code)
            self._spaces.append((vars(function), set(), False))
            yield from (function.__defaults__, function.__kwdefaults__)
            yield from (self._bound(name, scope.get(name)) for name in sorted(names & scope.keys()))
            yield from filter(None, (_own_module(name, scope.get("__package__")) for name in sorted(imports_in(code))))
        elif function.__module__ == "lazyarr":
            return
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        yield from (self._bound(name, _contents(cell)) for name, cell in cells)

    def _in_container(self, items: Any) -> Iterator[Any]:
        if len(items) <= MAX_FOLLOWED_ITEMS or self._thorough:
            yield from (each for pair in items.items() for each in pair) if isinstance(items, dict) else items


def _own(thing: Any) -> Mapping[str, Any]:
    return getattr(thing, "__dict__", {})


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
