"""A product's right factor, packed in scratch in the order in which a processor's tiles read it."""

from __future__ import annotations

from typing import NamedTuple

from lazyarr.devices.codegen.complexes import parts
from lazyarr.devices.codegen.folds import State
from lazyarr.devices.codegen.products import Product
from lazyarr.devices.codegen.scope import Scope
from lazyarr.devices.codegen.tables import Table
from lazyarr.devices.codegen.values import Pointer, Value, Variable, integer, intrinsic
from lazyarr.devices.codegen.vectors import Vectors
from lazyarr.scheduler.kernel import Stride

TERMS_AHEAD = 16  # that are prefetched


class Panels(NamedTuple):
    """The columns from `low` to `high`, so many `columns` to a panel, with room for `pitch` terms in each."""

    body: Vectors
    home: Pointer
    columns: int
    pitch: Value
    low: Value
    high: Value

    def at(self, term: Value, column: Value) -> Pointer:
        place, columns = column - self.low, self.columns
        inside = place & columns - 1 if columns.bit_count() == 1 else place % columns
        return (
            self.home + ((place - inside) * self.pitch + term * columns + inside) * Product.of(self.body.kernel).parts
        )

    def pack(self, scope: Scope, terms: Table, depth: Value) -> Value:
        """Gives whether all that was packed is finite, so that zero times it is zero."""
        body, function, width, product = self.body, self.body.function, self.body.width, Product.of(self.body.kernel)
        right, last_term = product.right, body.kernel.passes[0].loops[-1]
        bits, strides = integer("i", self.home.dtype), body.strides[right.access]
        nans = Variable(function.constant(0, bits, width))

        def keep(term: Value, column: Value, factor: State) -> None:
            put(self.at(term, column), factor)
            for part in factor if product.left.guards else ():
                nans.set(nans.get() | (part - part).bits_as(bits))

        def copy(first: Value, end: Value) -> None:
            with function.loop(first, end) as term:

                def vector(inner: Scope, column: Value) -> None:
                    function.prefetch(inner.pointer(right.access) + strides[last_term] * TERMS_AHEAD)
                    keep(term, column, parts(body.load(inner, right).spread(width)))

                body.loop(terms.enter(scope, term), product.column, self.low, self.high, True, vector)

        def transpose(first: Value) -> None:
            start = terms.enter(scope, first).pointer(right.access)
            with function.loop(self.low, self.high, width) as column:
                numbers = (intrinsic("smin", column + lane, self.high - 1) for lane in range(width))
                lines = [start + number * strides[product.column] for number in numbers]
                for line in lines:
                    function.prefetch(line + width + TERMS_AHEAD)
                for number, vector in enumerate(_transposed([line.load(width) for line in lines])):
                    keep(first + number, column, (vector,))

        self._clear_spare_columns(depth, product.parts)
        kinds = body.kernel.accesses[right.access]
        if product.parts > 1 or (kinds[product.column], kinds[last_term]) != (Stride.OTHER, Stride.ONE):
            copy(function.index(0), depth)
        else:
            with function.loop(0, depth, width) as first:
                drift = terms.at(right.access, first, width) - function.lane_numbers(width)
                for has_gaps in function.branches(drift.ne(drift.lane(0)).any()):
                    if has_gaps:
                        copy(first, intrinsic("smin", first + width, depth))
                    else:
                        transpose(first)
        return ~nans.get().ne(0).any()

    def _clear_spare_columns(self, depth: Value, count: int) -> None:
        """What was left in them might be subnormal, and slow to multiply."""
        function, width, rest = self.body.function, self.body.width, (self.high - self.low) % self.columns
        zero = (function.constant(0, self.home.dtype, width),) * count
        with function.when(rest.ne(0), rarely=True), function.loop(0, depth) as term:
            for column in range(width, self.columns, width):
                put(self.at(term, self.high - rest + column), zero)


def get(place: Pointer, lanes: int, count: int) -> State:
    """In scratch, the `count` parts of a vector follow each other."""
    return tuple((place + part * lanes).load(lanes) for part in range(count))


def put(place: Pointer, state: State) -> None:
    for part, value in enumerate(state):
        (place + part * value.lanes).store(value)


def _transposed(vectors: list[Value]) -> list[Value]:
    """Of a square: each round interleaves the vectors of the first half with those of the second."""
    function, lanes, half = vectors[0].function, len(vectors), len(vectors) // 2
    picks = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [function.shuffle(a, b, each) for a, b in pairs for each in picks]
    return vectors
