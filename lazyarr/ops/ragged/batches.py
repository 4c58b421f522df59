"""`Ragged`: each of its operations is made of those on the one array that holds its values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy

from lazyarr import trees
from lazyarr.graph import arguments
from lazyarr.graph.arguments import Axes
from lazyarr.graph.array import Array, ArrayLike
from lazyarr.graph.conversion import array, asarray
from lazyarr.graph.ducks import Duck, Invocation
from lazyarr.graph.views import expand_dims
from lazyarr.ops import reductions
from lazyarr.ops.creation import arange
from lazyarr.ops.indexing import take
from lazyarr.ops.joining import concatenate
from lazyarr.ops.ragged.partitions import Partition, indices, offsets_of
from lazyarr.scheduler.operations import DType, NDArray

SHOWN_ROWS = 6


class Ragged(Duck):
    """A batch of arrays that differ in their first axis. Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Its `shape` is `(rows, None, *values.shape[1:])`, and it has `values`, `offsets` and `lengths`. As an array does, it
    has `dtype`, `ndim`, `device`, `astype`, `copy`, `eval`, `to_device` and `tolist`.

    Operators and elementwise functions take it, with numbers, batches of the same lengths, and arrays that broadcast
    to its shape. So do `@` with a matrix, `eval`, `plan` and `grad`. An index selects rows, then a position or a slice
    of each row, and then from the other axes.
    """

    __array_priority__ = 2  # over a parameter's stand-in, which then meets the values

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        self._values, bounds = asarray(values), numpy.array(offsets)
        if not self._values.ndim:
            raise ValueError("Ragged: the values must have an axis")
        if bounds.ndim != 1 or (bounds.size and bounds.dtype.kind not in "iu"):
            raise TypeError(f"Ragged: offsets are a list of integers, not {bounds.dtype} of shape {bounds.shape}")
        if not bounds.size or bounds[0] != 0 or bounds[-1] != len(self._values) or (bounds[1:] < bounds[:-1]).any():
            raise ValueError(f"Ragged: offsets must rise from 0 to the {len(self._values)} values, but are {bounds}")
        self._rows = Partition(bounds.astype(numpy.int64))

    @classmethod
    def from_rows(cls, rows: Iterable[ArrayLike], dtype: Any = None) -> Ragged:
        """A batch of copies of these arrays, whose other axes must agree. An empty list fits any."""
        given = [row if isinstance(row, Array) else numpy.asarray(row, dtype) for row in rows]
        if any(not row.ndim for row in given):
            raise ValueError("from_rows: each row must have an axis")
        filled = [row for row in given if len(row)] or given[:1] or [numpy.empty(0)]
        if len(others := {row.shape[1:] for row in filled}) > 1:
            raise ValueError(f"from_rows: rows may differ only in their first axis, but go on with {sorted(others)}")
        joined = concatenate(filled) if Array in map(type, filled) else numpy.concatenate(filled)
        return cls(asarray(joined, dtype), offsets_of(numpy.array([len(row) for row in given], int)))

    def with_values(self, values: ArrayLike) -> Ragged:
        """A batch of the same lengths. So any function of the values that keeps their first axis can be applied."""
        new = asarray(values)
        if new.shape[:1] != self._values.shape[:1]:
            raise ValueError(f"with_values: the batch has {len(self._values)} values, but these have shape {new.shape}")
        return _batch(new, self._rows)

    @property
    def values(self) -> Array:
        """All the rows, end to end."""
        return self._values

    @property
    def offsets(self) -> NDArray:
        """Where each row begins, and the last ends."""
        return self._rows.offsets

    @property
    def lengths(self) -> NDArray:
        """Of the rows."""
        return self._rows.lengths

    @property
    def shape(self) -> tuple[int | None, ...]:
        """With None for the ragged axis."""
        return len(self), None, *self._values.shape[1:]

    @property
    def ndim(self) -> int:
        """One more than a row has."""
        return self._values.ndim + 1

    @property
    def dtype(self) -> DType:
        """Of the values."""
        return self._values.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a ragged batch is ambiguous; use its values' any() or all()")

    def __repr__(self) -> str:
        rows = [f"{row}".replace("\n", "\n" + " " * 8) for row in self[:SHOWN_ROWS]]
        text = ",\n        ".join(rows + [f"... {len(self) - SHOWN_ROWS} more"] * (len(self) > SHOWN_ROWS))
        return f"Ragged([{text}], dtype={self.dtype})"

    def tolist(self) -> list[Any]:
        """The rows, as lists."""
        values, bounds = self._values.tolist(), self.offsets.tolist()
        return list(map(values.__getitem__, map(slice, bounds, bounds[1:])))

    def astype(self, dtype: Any) -> Ragged:
        """A copy in this dtype."""
        return self.with_values(self._values.astype(dtype))

    def copy(self) -> Ragged:
        """One that later writes to this do not reach."""
        return self.with_values(self._values.copy())

    def eval(self, device: str | None = None, memory_limit: Any = None) -> Ragged:
        """Compute the values, and return this batch."""
        self._values.eval(device, memory_limit)
        return self

    @property
    def device(self) -> str:
        """Of the values."""
        return self._values.device

    def to_device(self, device: str) -> Ragged:
        """A copy whose values are placed there."""
        return self.with_values(self._values.to_device(device))

    def sum(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        """As NumPy's, and as accurate. Over the ragged axis it gives an `Array`, with 0 for an empty row."""
        axes = self._reduced("sum", axis)
        others = tuple([each - 1 for each in axes if each > 1])
        if 1 not in axes:
            return self.with_values(reductions.sum(self._values, others, dtype, keepdims=keepdims))
        if 0 in axes:
            total = reductions.sum(self._values, (0, *others), dtype)
        else:
            wanted = numpy.empty(0, self.dtype).sum(dtype=dtype).dtype
            working = numpy.dtype("float32") if wanted == "float16" else wanted
            terms = reductions.sum(self._values, others, working) if others else self._values
            total = self._rows.sums(terms, working).astype(wanted, copy=False)
        return expand_dims(total, axes) if keepdims else total

    def mean(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        """As `sum`, with NaN for an empty row."""
        axes = self._reduced("mean", axis)
        wanted = numpy.ones(1, self.dtype).mean(dtype=dtype).dtype
        total = self.sum(axes, numpy.result_type(wanted, "float32"), keepdims=keepdims)
        count: Any = prod(self._values.shape[each - 1] for each in axes if each > 1)
        if 0 in axes:
            count *= len(self._values)
        elif 1 in axes:
            count = array(self.lengths * count, total.dtype)[(..., *[None] * (total.ndim - 1))]
        return (total / count).astype(wanted)

    def _reduced(self, name: str, axis: Axes) -> tuple[int, ...]:
        axes = arguments.axes(name, axis, self.ndim)
        if 0 in axes and 1 not in axes:
            raise ValueError(f"{name}: rows of unequal lengths cannot be added to each other; reduce axis 1 too")
        return axes

    # Selection.

    def __getitem__(self, key: Any) -> Any:
        rows, within, *others = self._spelled_out(key)
        if _is_integer(rows):
            if not -len(self) <= (number := int(rows)) < len(self):
                raise IndexError(f"getitem: index {number} is out of bounds for a batch of {len(self)} rows")
            start, stop = self.offsets[number % len(self) :][:2]
            return self._values[start:stop][within, *others]
        values = self._values[:, *others]
        if isinstance(rows, slice) and rows == within == slice(None):
            return _batch(values, self._rows)
        chosen = rows if isinstance(rows, slice) else numpy.asarray(rows, None if numpy.size(rows) else int)
        starts, lengths = self.offsets[:-1][chosen], self.lengths[chosen]
        if starts.ndim != 1:
            raise IndexError("getitem: rows are chosen by an integer, a slice, or one list of integers or booleans")
        if isinstance(within, slice):
            return _sliced(values, starts, lengths, within)
        if (place := int(within)) >= (shortest := lengths.min(initial=arguments.MAX_SIZE)) or place < -shortest:
            raise IndexError(f"getitem: index {place} is out of bounds for a row of length {shortest}")
        return take(values, indices(starts + place % lengths), 0)

    def _spelled_out(self, key: Any) -> list[Any]:
        """With an item for each axis."""
        items = list(key) if isinstance(key, tuple) else [key]
        gaps = [place for place, item in enumerate(items) if item is ...] or [len(items)]
        del items[gaps[0] : gaps[0] + 1]
        if (count := sum(item is not None for item in items)) > self.ndim or len(gaps) > 1:
            raise IndexError(f"getitem: too many indices for a batch of shape {self.shape}")
        items[gaps[0] : gaps[0]] = [slice(None)] * (self.ndim - count)
        are_plain = all(item is None or isinstance(item, slice) or _is_integer(item) for item in items[1:])
        if not are_plain or items[0] is None or items[1] is None or isinstance(items[0], Ragged):
            raise IndexError("getitem: a ragged batch takes an index of rows, and after it only integers and slices")
        return items

    # As an operand.

    def _as_array(self) -> Array:
        raise TypeError(
            "a ragged batch has only elementwise operations, @, indexing, sum and mean; for others, use its values "
            "or its rows"
        )

    def _inner(self) -> Array:
        return self._values

    def _around(self, inner: Array) -> Ragged:
        return self.with_values(inner)

    def _take_over(self, call: Invocation) -> Any:
        if call.name in ("sum", "mean") and call.args and call.args[0] is self:
            return getattr(self, call.name)(*call.args[1:], **call.options)
        if call.name == "matmul" and call.args[0] is self and not call.options:
            return self._times(call.args[1])
        if not call.is_elementwise:
            raise TypeError(f"{call.name}: takes no ragged batch; use its values or its rows")
        outs = call.options.get("out"), call.args[getattr(call.function, "nin", len(call.args)) :]
        if not all(isinstance(each, Ragged) for each in trees.leaves(outs)):
            raise TypeError(f"{call.name}: out must be a ragged batch, as the result is")
        args = [self._aligned(call.name, x) for x in call.args]
        result = call.function(*args, **{key: self._aligned(call.name, x) for key, x in call.options.items()})
        return tuple(map(self.with_values, result)) if isinstance(result, tuple) else self.with_values(result)

    def _times(self, matrix: Any) -> Ragged:
        if self.ndim < 3 or isinstance(matrix, Ragged) or (not isinstance(matrix, Duck) and numpy.ndim(matrix) > 2):
            raise ValueError("matmul: a ragged batch needs a last axis of one size, and a matrix or a vector after it")
        return self.with_values(self._values @ matrix)

    def _aligned(self, name: str, x: Any) -> Any:
        """An operand as one that broadcasts against the values."""
        if isinstance(x, Ragged):
            if x._rows != self._rows:
                raise ValueError(f"{name}: the batches' lengths differ: {self.lengths} and {x.lengths}")
            if x.ndim != self.ndim:
                raise ValueError(f"{name}: batches of shapes {self.shape} and {x.shape} differ in their axes")
            return x._values
        if isinstance(x, tuple) and any(isinstance(each, Ragged) for each in x):
            return tuple([self._aligned(name, each) for each in x])
        if not isinstance(x, Array | numpy.ndarray | list | tuple) or numpy.ndim(x) < self._values.ndim:
            return x
        dense = asarray(x)
        rows, within = (1, *dense.shape)[-self.ndim :][:2]
        if dense.ndim > self.ndim or within != 1 or rows not in (1, len(self)):
            wanted = f"one value for each row has shape {(len(self), *[1] * (self.ndim - 1))}"
            raise ValueError(f"{name}: shape {dense.shape} does not broadcast to a batch's {self.shape}; {wanted}")
        flat = dense.reshape(rows, *dense.shape[dense.ndim + 2 - self.ndim :])
        return flat if rows == 1 else take(flat, self._rows.owners, 0)


def _batch(values: Array, rows: Partition) -> Ragged:
    batch = Ragged.__new__(Ragged)
    batch._values, batch._rows = values, rows
    return batch


def _is_integer(x: Any) -> bool:
    return type(x) is int or (getattr(x, "shape", None) == () and x.dtype.kind in "iu")


def _sliced(values: Array, starts: NDArray, lengths: NDArray, within: slice) -> Ragged:
    """A slice of each of some rows. It is a view if those are whole, and follow each other."""
    distinct, kinds = numpy.unique(lengths, return_inverse=True)
    step = within.indices(0)[2]
    spans = [range(length)[within] for length in distinct]
    firsts = starts + numpy.array([span.start for span in spans], int)[kinds]
    rows = Partition(offsets_of(numpy.array(list(map(len, spans)), int)[kinds]))
    shifts, total = (firsts - step * rows.offsets[:-1]), int(rows.offsets[-1])
    if within == slice(None) and len(distinct := numpy.unique(shifts)) == 1:
        return _batch(values[distinct[0] : distinct[0] + total], rows)
    positions = take(array(shifts), rows.owners) + arange(total) * step
    return _batch(take(values, positions, 0, mode="clip"), rows)
