"""How a kernel gets its sizes and slots, and how it tells of a failure.

A call runs the tasks from `start` to `stop`. A task is a point of the flattened outer loops; in a divisible
kernel a loop over chunks stands outside those.

All else comes in words of 8 bytes: the address of the partial folds, the number of chunks, a chunk's extent;
each loop's extent; each stride of class OTHER, access by access; each access's address (or offset, for a
position or scratch); each scalar, of which a complex128 takes two.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import IntEnum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy

from lazyarr.devices.base import DATA_ERRORS, DataError, Frame
from lazyarr.scheduler.kernel import Apply, Fold, Kernel, Launch, Pass
from lazyarr.scheduler.operations import DType, NDArray

_AS_BYTES = "efFD"  # `struct` has no complex types, and its way through a double changes a NaN's bits
FAILURE_BYTES = 256
WORD_BYTES = 8


class Phase(IntEnum):
    WHOLE = 0
    PART = 1  # fold one chunk into the partials
    COMBINE = 2  # fold the partials, and finish the row


class Chunks(NamedTuple):
    """How the pass of a divisible kernel is cut. The sizes alone decide, so sums do not depend on timing."""

    number: int = 1
    extent: int = 0

    @staticmethod
    def cutting(launch: Launch, extent: int, least: int, partials_bytes: int) -> Chunks:
        """Chunks of at least `least`, and longer if their partial folds would take more than `partials_bytes`."""
        most = max(1, partials_bytes // _bytes_per_chunk(launch))
        chunk_extent = max(least, -(-extent // most))
        return Chunks(-(-extent // chunk_extent), chunk_extent)

    def partial_bytes(self, launch: Launch) -> int:
        return self.number * _bytes_per_chunk(launch) if self.number > 1 else 0

    def phases(self, launch: Launch) -> list[tuple[Phase, int, int]]:
        """Each with its number of tasks and its cost."""
        if self.number == 1:
            return [(Phase.WHOLE, launch.points, launch.cost)]
        parts = self.number * launch.points
        return [(Phase.PART, parts, launch.cost), (Phase.COMBINE, launch.points, parts)]


def _bytes_per_chunk(launch: Launch) -> int:
    return launch.points * state_words(launch.kernel, launch.kernel.passes[0]) * WORD_BYTES


def state_words(kernel: Kernel, each: Pass) -> int:
    """Of a pass's folds: one for each real number and each position."""
    folds = (value for number in each.folds if isinstance(value := kernel.values[number], Fold))
    return sum(len(fold.args) + (kernel.values[fold.args[0]].dtype.kind == "c") for fold in folds)


def pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def packer(
    launch: Launch, chunks: Chunks, further: Sequence[int], has_addresses: bool
) -> Callable[[Frame, int], bytes]:
    """A function from a frame and the place of the partial folds to the words, and some further ones.

    Unless its buffers `has_addresses`, a place counts from the start of its own.
    """
    first, last = pack([*chunks, *launch.sizes]), pack(further)
    starts = [(place.value if has_addresses else None, place.offset * place.itemsize) for place in launch.places]
    moves = [(n, place.moved_by, place.itemsize) for n, place in enumerate(launch.places) if place.moved_by is not None]
    dtypes = launch.kernel.scalar_dtypes
    formats = map(_format, dtypes)
    as_bytes = [number for number, dtype in enumerate(dtypes) if dtype.char in _AS_BYTES]
    packed, scalars = struct.Struct(f"q{len(first)}s{len(starts)}q{''.join(formats)}{len(last)}s").pack, launch.scalars

    def words(frame: Frame, partials: int) -> bytes:
        buffers = frame.buffers
        places = [at if value is None else at + buffers[value].address for value, at in starts]
        for number, view, itemsize in moves:
            places[number] += frame.offsets[view] * itemsize
        numbers: list[Any] = list(map(frame.scalars.__getitem__, scalars))
        for number in as_bytes:
            numbers[number] = numbers[number].tobytes()
        return packed(partials, first, *places, *numbers, last)

    return words


def unbound(launch: Launch, words: Callable[[Frame, int], bytes]) -> tuple[bytes, bytes]:
    """The words with every slot at zero, and the patches that bind them, as `Native` has both."""
    dtypes = launch.kernel.scalar_dtypes
    scalars = {value: dtypes[number].type(0) for number, value in enumerate(launch.scalars)}
    nowhere = Frame((), defaultdict(lambda: SimpleNamespace(address=0)), scalars, defaultdict(int))
    first, patches = 1 + len(Chunks._fields) + len(launch.sizes), []
    for word, place in enumerate(launch.places, first):
        patches += [] if place.value is None else [word, place.value, 0]
        patches += [] if place.moved_by is None else [word, place.moved_by, place.itemsize]
    word = first + len(launch.places)
    for number, value in enumerate(launch.scalars):
        patches += word, value, -dtypes[number].itemsize
        word += -(-dtypes[number].itemsize // WORD_BYTES)
    return words(nowhere, 0), pack(patches)


def _format(dtype: DType) -> str:
    """NumPy's letters for real types are those of `struct`."""
    return (f"{dtype.itemsize}s" if dtype.char in _AS_BYTES else dtype.char) + "x" * (WORD_BYTES - dtype.itemsize)


def failure(launch: Launch, number: int, reported: NDArray) -> Exception:
    """The operation's own error for the operands that a kernel reported: a word for each real number."""
    value, words = launch.kernel.values[number], (word.tobytes() for word in reported)
    assert isinstance(value, Apply)
    dtypes = [launch.kernel.values[arg].dtype for arg in value.args]
    operands = [numpy.frombuffer(next(words) + (next(words) if each.kind == "c" else b""), each, 1) for each in dtypes]
    try:
        value.operation.reference(*operands, out=numpy.empty(1, value.dtype))
    except DATA_ERRORS as error:
        return DataError(launch.sources[number], error.with_traceback(None))
    return AssertionError(f"the kernel refused {value.name}{[each.item() for each in operands]}, but NumPy does not")
