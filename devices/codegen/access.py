"""Loads and stores of several lanes, by how their elements lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lazyarr.devices.codegen.complexes import Complex, ComplexVariable
from lazyarr.devices.codegen.values import Function, Pointer, Value, Variable, on_stack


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


@dataclass(frozen=True)
class Interleaved:
    """A spacing that is short and known, as that of one colour of an image."""

    function: Function
    stride: int

    def __call__(self, lane: Value | int) -> Value:
        return self.function.index(lane) * self.stride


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
    if isinstance(spacing, Interleaved) and lanes.left is None and lanes.width >= spacing.stride:
        return _picked(raw, lanes.width, spacing.stride).to(pointer.dtype)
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


def load_complex(pointer: Pointer, lanes: Lanes, spacing: Spacing | None) -> Complex:
    """The pointer is to a real part, and the spacing counts complex numbers."""
    function, width = pointer.function, lanes.width
    if lanes.may_be_full:
        zero = function.constant(0, pointer.dtype, width)
        loaded = ComplexVariable(Complex(zero, zero))
        for case in _cases(lanes):
            loaded.set(load_complex(pointer, case, spacing))
        return loaded.get()
    if spacing or lanes.left is not None:
        return Complex(*(load(pointer + part, lanes, _doubled(pointer, spacing)) for part in range(2)))
    mixed = [half.lane(lane) for half in (pointer.load(width), (pointer + width).load(width)) for lane in range(width)]
    return Complex(function.vector(mixed[0::2]), function.vector(mixed[1::2]))


def store_complex(pointer: Pointer, z: Complex, lanes: Lanes, spacing: Spacing | None) -> None:
    function, width = pointer.function, lanes.width
    if lanes.may_be_full:
        for case in _cases(lanes):
            store_complex(pointer, z, case, spacing)
    elif spacing or lanes.left is not None:
        for part, value in enumerate((z.re, z.im)):
            store(pointer + part, value, lanes, _doubled(pointer, spacing))
    else:
        mixed = [value.lane(lane) for lane in range(width) for value in (z.re, z.im)]
        pointer.store(function.vector(mixed[:width]))
        (pointer + width).store(function.vector(mixed[width:]))


def _picked(pointer: Pointer, width: int, stride: int) -> Value:
    """From whole vectors, of which the last ends at the last lane's element."""
    picked = pointer.function.constant(0, pointer.dtype, width)
    for start in (*range(0, (stride - 1) * width, width), (stride - 1) * (width - 1)):
        places = [lane * stride - start for lane in range(width)]
        picks = [width + place if 0 <= place < width else lane for lane, place in enumerate(places)]
        picked = pointer.function.shuffle(picked, (pointer + start).load(width), picks)
    return picked


def _doubled(pointer: Pointer, spacing: Spacing | None) -> Spacing:
    return lambda lane: (spacing or pointer.function.index)(lane) * 2


def _cases(lanes: Lanes) -> Iterator[Lanes]:
    """Branch, and yield each kind of lanes while its branch is being written."""
    assert lanes.left is not None
    for partly in lanes.left.function.branches(lanes.left < lanes.width):
        yield lanes._replace(may_be_full=False) if partly else Lanes(lanes.loop, lanes.width)


def _is_one_instruction(pointer: Pointer, lanes: Lanes) -> bool:
    return lanes.mask is None or pointer.function.can_mask(pointer.dtype)


def _count(lanes: Lanes) -> Value | int:
    return lanes.width if lanes.left is None else lanes.left
