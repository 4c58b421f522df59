"""Loads and stores of several lanes, by how their elements lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lazyarr.devices.codegen.values import Pointer, Value, Variable, on_stack


class Lanes(NamedTuple):
    """The points of a loop that run together. At the loop's end only the first `left` exist: those in `mask`.

    Code that `may_be_full` serves the rest of the loop too.
    """

    loop: int
    width: int
    left: Value | None = None
    mask: Value | None = None
    may_be_full: bool = False


Spacing = Callable[[Value | int], Value]  # from a lane's number to its element's distance from the pointer


def load(pointer: Pointer, lanes: Lanes, spacing: Spacing | None) -> Value:
    """Without a spacing, the elements are neighbours."""
    function = pointer.function
    if lanes.may_be_full:
        loaded = Variable(function.constant(0, pointer.dtype, lanes.width))
        for case in _cases(lanes):
            loaded.set(load(pointer, case, spacing))
        return loaded.get()
    if spacing is None and _is_one_instruction(pointer, lanes):
        return pointer.load(lanes.width, lanes.mask)
    raw = pointer.of(pointer.stored_as)
    if spacing and lanes.left is None:
        return function.vector([(raw + spacing(lane)).load() for lane in range(lanes.width)]).to(pointer.dtype)
    staged = on_stack(function.constant(0, raw.dtype, lanes.width))
    with function.loop(0, _count(lanes)) as number:
        (staged + number).store((raw + (spacing(number) if spacing else number)).load())
    return staged.load(lanes.width).to(pointer.dtype)


def store(pointer: Pointer, value: Value, lanes: Lanes, spacing: Spacing | None) -> None:
    """Lanes are stored in order, so the last of several writes to one element stays."""
    if lanes.may_be_full:
        for case in _cases(lanes):
            store(pointer, value, case, spacing)
        return
    function, raw = pointer.function, pointer.of(pointer.stored_as)
    value = value.to(raw.dtype).spread(lanes.width)
    if spacing is None and _is_one_instruction(pointer, lanes):
        raw.store(value, lanes.mask)
    elif spacing and lanes.left is None:
        for lane in range(lanes.width):
            (raw + spacing(lane)).store(value.lane(lane))
    else:
        staged = on_stack(value)
        with function.loop(0, _count(lanes)) as number:
            (raw + (spacing(number) if spacing else number)).store((staged + number).load())


def _cases(lanes: Lanes) -> Iterator[Lanes]:
    """Branch, and yield each kind of lanes while its branch is being written."""
    assert lanes.left is not None
    for partly in lanes.left.function.branches(lanes.left < lanes.width):
        yield lanes._replace(may_be_full=False) if partly else Lanes(lanes.loop, lanes.width)


def _is_one_instruction(pointer: Pointer, lanes: Lanes) -> bool:
    return lanes.mask is None or pointer.function.can_mask(pointer.dtype)


def _count(lanes: Lanes) -> Value | int:
    return lanes.width if lanes.left is None else lanes.left
