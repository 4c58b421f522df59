"""A kernel as Python loops, for people to read. Vectors, tiles and chunks, which a device adds, are left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import cast

from lazyarr.scheduler.kernel import Apply, Argument, Fold, Launch, Load, Pass, Position, operands
from lazyarr.scheduler.operations import BOOL, POSITIONAL, REDUCTIONS
from lazyarr.scheduler.window import Shape, Window, coordinates, guards, located, whole
from lazyarr.viz import words
from lazyarr.viz.outline import Outline

LETTERS = "ijklmnpqrs"
MAX_INLINED = 60  # characters
COMMENT_COLUMN = 48

# Symbols, and how tightly each binds.
INFIX = {
    **{"less": ("<", 1), "less_equal": ("<=", 1), "greater": (">", 1), "greater_equal": (">=", 1)},
    **{"equal": ("==", 1), "not_equal": ("!=", 1), "bitwise_or": ("|", 2), "bitwise_and": ("&", 3)},
    **{"add": ("+", 4), "subtract": ("-", 4), "multiply": ("*", 5), "divide": ("/", 5)},
}
ATOM = 6

Term = tuple[str, int]  # text, and how tightly it binds


def as_python(outline: Outline, launch: Launch) -> str:
    return "\n".join(_Writer(outline, launch).lines())


class _Writer:
    def __init__(self, outline: Outline, launch: Launch) -> None:
        self._outline, self._launch, self._kernel = outline, launch, launch.kernel
        self._counters = [LETTERS[n] if n < len(LETTERS) else f"i{n}" for n in range(launch.kernel.loops)]
        self._files = {outline.site(value).file for value in launch.sources} - {""}
        self._numbers = count(1)
        self._terms: dict[int, Term] = {}

    def lines(self) -> Iterator[str]:
        outer = self._kernel.outer
        yield from self._nest(range(outer), 0, "range" if self._kernel.ordered else "parallel")
        for each in self._kernel.passes:
            for fold in each.folds:
                self._terms[fold] = (name := f"v{next(self._numbers)}"), ATOM
                yield self._line(outer, self._start(fold, name))
            yield from self._nest(each.loops, outer, "range")
            for text, value in self._body(each):
                yield self._line(outer + len(each.loops), text, value)

    def _nest(self, loops: Sequence[int], depth: int, kind: str) -> Iterator[str]:
        for place, loop in enumerate(loops):
            yield self._line(depth + place, f"for {self._counters[loop]} in {kind}({self._launch.extents[loop]}):")

    def _line(self, depth: int, text: str, value: int | None = None) -> str:
        place = "" if value is None else self._comment(self._source_line(value))
        return (
            f"{'    ' * depth + text:{COMMENT_COLUMN}}  # {words.printable(place)}" if place else "    " * depth + text
        )

    def _comment(self, line: words.Line) -> str:
        return f"line {line[1]}" if len(self._files) == 1 and line[0] else words.places([line])

    def _source_line(self, value: int) -> words.Line:
        return words.line_of(self._outline.site(self._launch.sources[value]))

    def _body(self, each: Pass) -> Iterator[tuple[str, int]]:
        """A value gets a name if it is used twice, is long, or ends one of the user's lines."""
        values = self._kernel.values
        readers = [
            (arg, number) for number in each.values if number not in each.recalls for arg in operands(values[number])
        ]
        readers += [(arg, fold) for fold in each.folds for arg in cast(Fold, values[fold]).args]
        readers += [(used, used) for store in each.stores for used in (store.value, store.moved_by) if used is not None]
        uses = Counter(arg for arg, _ in readers)
        ends = {arg for arg, reader in readers if self._source_line(arg) != self._source_line(reader)}
        for number in each.values:
            value = values[number]
            if number in each.recalls:
                self._terms[number] = self._element(each.recalls[number]), ATOM
            elif not isinstance(value, Fold):
                self._terms[number] = text, _ = self._term(value)
                if len(text) > MAX_INLINED or (isinstance(value, Apply) and (uses[number] > 1 or number in ends)):
                    self._terms[number] = (name := f"v{next(self._numbers)}"), ATOM
                    yield f"{name} = {text}", number
        for fold in each.folds:
            yield self._step(fold), fold
        for value_number, access, moved_by in each.stores:
            sign = "+=" if self._kernel.accumulates else "="
            yield f"{self._element(access, moved_by)} {sign} {self._terms[value_number][0]}", value_number

    def _start(self, fold: int, name: str) -> str:
        value = cast(Fold, self._kernel.values[fold])
        if value.name in POSITIONAL:
            return f"{name}, {name}_best = 0, {'-inf' if value.name == 'argmax' else 'inf'}"
        return f"{name} = " + {"sum": "0", "prod": "1", "max": "-inf", "min": "inf"}[value.name]

    def _step(self, fold: int) -> str:
        value, name = cast(Fold, self._kernel.values[fold]), self._terms[fold][0]
        term, *position = (self._terms[arg][0] for arg in value.args)
        if value.name in POSITIONAL:
            sign = ">" if value.name == "argmax" else "<"
            return f"if ({term}) {sign} {name}_best: {name}, {name}_best = {position[0]}, {term}"
        if value.name in ("sum", "prod") and value.dtype != BOOL:
            return f"{name} {INFIX[REDUCTIONS[value.name]][0]}= {term}"
        return f"{name} = {REDUCTIONS[value.name]}({name}, {term})"

    def _term(self, value: Load | Position | Argument | Apply) -> Term:
        if isinstance(value, Argument):
            text = self._outline.plan.scalars[self._launch.scalars[value.scalar]]
            return text, ATOM
        if isinstance(value, Position):
            text = self._affine(self._window(value.access))
            return text, 0 if " " in text or "*" in text else ATOM
        if isinstance(value, Load):
            if value.guards and (indices := self._padded_indices(value)):
                name = self._outline.names[cast(int, self._launch.places[value.access].value)]
                return f"padded({name}, {value.padding})[{', '.join(map(self._affine, indices))}]", ATOM
            text = self._element(value.access, value.moved_by)
            bounds = " and ".join(f"{self._affine(self._window(guard))} >= 0" for guard in value.guards)
            return (f"{text} if {bounds} else {value.padding}", 0) if bounds else (text, ATOM)
        terms = [self._terms[arg] for arg in value.args]
        if value.name in INFIX:
            symbol, binding = INFIX[value.name]
            left, right = _bound(terms[0], binding + (binding == 1)), _bound(terms[1], binding + 1)
            return f"{left} {symbol} {right}", binding
        name = value.dtype.name if value.name == "cast" else value.name
        return f"{name}({', '.join(text for text, _ in terms)})", ATOM

    def _window(self, access: int) -> Window:
        place = self._launch.places[access]
        moved = 0 if place.moved_by is None else self._outline.plan.offsets[place.moved_by]
        return Window(self._launch.extents, place.strides, place.offset + moved)

    def _element(self, access: int, moved_by: int | None = None) -> str:
        """By its indices where they are affine, and otherwise by its position."""
        value, window = self._launch.places[access].value, self._window(access)
        if value is None:
            return f"row{self._launch.places[access].offset or ''}[{self._affine(window._replace(offset=0))}]"
        name, shape = ("staged", ()) if value < 0 else (self._outline.names[value], self._shape(value))
        along = coordinates(window, shape) if shape and moved_by is None and window.span.start >= 0 else None
        if along and located(whole(shape), along) == window:
            return f"{name}[{', '.join(map(self._affine, along))}]"
        moves = [] if moved_by is None else [_bound(self._terms[moved_by], 5)]
        return f"{name}.flat[{' + '.join([*moves, self._affine(window)]).removesuffix(' + 0')}]"

    def _padded_indices(self, load: Load) -> list[Window] | None:
        """Along each axis, if the guards say just where those leave the array."""
        window, shape = self._window(load.access), self._shape(cast(int, self._launch.places[load.access].value))

        def digits(number: int) -> list[int]:
            found, rest = [], abs(number)
            for radix in whole(shape).strides:
                digit, rest = divmod(rest, radix)
                found.append(digit if number >= 0 else -digit)
            return found

        columns = zip(*map(digits, window.strides), digits(window.offset), strict=True)
        indices = [Window(window.shape, each[:-1], each[-1]) for each in columns]
        return indices if set(guards(shape, indices)) == set(map(self._window, load.guards)) else None

    def _shape(self, value: int) -> Shape:
        return self._outline.plan.program.instructions[value].shape

    def _affine(self, window: Window) -> str:
        moving = [(stride, counter) for stride, counter in zip(window.strides, self._counters, strict=True) if stride]
        terms = [{1: "", -1: "-"}.get(stride, f"{stride}*") + counter for stride, counter in moving]
        return " + ".join(terms + [str(window.offset)] * bool(window.offset or not terms)).replace("+ -", "- ")


def _bound(term: Term, binding: int) -> str:
    return term[0] if term[1] >= binding else f"({term[0]})"
