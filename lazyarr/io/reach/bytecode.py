"""What a function's code names, reads and imports, the functions inside it included."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"}
_ADDING = {"append", "appendleft", "extend", "add"}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes(each)


def texts_in(code: CodeType) -> set[str]:
    return {text for each in _codes(code) for text in each.co_consts if isinstance(text, str)}


def _words(code: CodeType) -> Iterator[str]:
    """Any of these may be given to `getattr`."""
    return (each for each in code.co_consts if isinstance(each, str) and each.isidentifier())


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    return frozenset(name for each in _codes(code) for name in (*each.co_names, *_words(each)))


@lru_cache(maxsize=1024)
def reads_in(code: CodeType) -> frozenset[str]:
    """Without names that are only added to, as in `n += 1`, `log.append(x)` and `seen[key] = x`.

    Such a change begins at the same place in the source as the name's expression does; a method follows the name.
    """
    names = set[str]()
    for each in _codes(code):
        steps = list(dis.get_instructions(each))
        changes = {start for step in steps if _is_change(step) and None not in (start := _start(step))}
        pairs = ((step, following) for step, following in pairwise(steps) if step.opname in _LOADS)
        reads = (step for step, following in pairs if _start(step) not in changes and not _is_adding(following))
        names.update(_words(each), (step.argval for step in reads))
    return frozenset(names)


def _start(step: dis.Instruction) -> tuple[Any, Any]:
    return getattr(step.positions, "lineno", None), getattr(step.positions, "col_offset", None)


def _is_change(step: dis.Instruction) -> bool:
    if step.opname == "BINARY_OP":
        return step.argrepr.endswith("=")
    return step.opname in ("STORE_SUBSCR", "STORE_SLICE")


def _is_adding(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _ADDING


@lru_cache(maxsize=1024)
def imports_in(code: CodeType) -> frozenset[str]:
    """With leading dots where they are relative. Each name of a `from` may be a module too."""
    names = set[str]()
    for each in _codes(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                module = "." * level.argval + step.argval
                names.update([module], (module + "." * bool(step.argval) + name for name in members.argval or ()))
    return frozenset(names)
