"""Solves a spec for the size of each label, and the axes of each run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

from lazyarr.graph import arguments
from lazyarr.ops.einsums.specs import Join, Part, Position, Run, Spec, is_written, plain
from lazyarr.scheduler.window import Shape

Axes = tuple[Position | Join, ...]
Given = Mapping[str, Any] | None


class Solution(NamedTuple):
    """A spec with its runs written out. `runs` has the labels of each."""

    operands: list[Axes]
    result: Axes
    sizes: dict[str, int]
    runs: dict[str, list[str]]


def labels_of(axis: Position | Join) -> list[str]:
    if isinstance(axis, Join):
        return [each for each in axis.segments if isinstance(each, str)]
    return [label for _, label in axis.terms]


def span(window: Position, sizes: Mapping[str, int]) -> int:
    """From the first element of a window to its last."""
    dilation, kernel = window.terms[1]
    return (sizes[kernel] - 1) * dilation + 1


def extent(axis: Position | Join, sizes: Mapping[str, int]) -> int:
    if isinstance(axis, Join):
        return sum(sizes[each] if isinstance(each, str) else each for each in axis.segments)
    if not axis.terms:
        return axis.offset + 1
    stride, label = axis.terms[0]
    if len(axis.terms) == 1 or axis.is_padded:
        return stride * (sizes[label] + axis.offset // stride)
    return stride * (sizes[label] - 1) + span(axis, sizes) + axis.offset


def deciding(axis: Position | Join) -> list[str]:
    """The labels on whose sizes its extent depends."""
    return labels_of(axis)[:1] if isinstance(axis, Position) and axis.is_padded else labels_of(axis)


def is_exact(axis: Position | Join) -> bool:
    """A mere index fits any extent above it."""
    return isinstance(axis, Join) or bool(axis.terms)


def solved(name: str, spec: Spec, shapes: Sequence[Shape], given: Given) -> Solution:
    operands, result, sizes, runs = partly_solved(name, spec, shapes, given)
    labels = _all_labels([*operands, result])
    if unknown := [label for label in labels if label not in sizes]:
        raise ValueError(f"{name}: the operands do not tell the size of {_shown(unknown[0])}; give it in sizes=")
    return Solution(operands, result, {label: sizes[label] for label in labels}, runs)


def ranks(name: str, spec: Spec, shapes: Sequence[Sized | None], given: Given) -> list[int]:
    """Of operands, some of which have no shape yet. A run that only those have is empty."""
    stated = _stated(name, spec, len(shapes), given)
    lengths = _run_lengths(name, spec._replace(result=()), shapes, stated)
    return [sum(lengths.get(axis.name, 0) if isinstance(axis, Run) else 1 for axis in part) for part in spec.operands]


def _all_labels(parts: Sequence[Axes]) -> dict[str, None]:
    return dict.fromkeys(label for part in parts for axis in part for label in labels_of(axis))


def _stated(name: str, spec: Spec, count: int, given: Given) -> dict[str, Shape]:
    if len(spec.operands) != count:
        counts = f"{len(spec.operands)} operands, but {count} were given"
        raise ValueError(f"{name}: the spec has {counts}; a ';' stands between two")
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{name}: sizes must be a dict of labels, not {type(given).__name__}")
    return {label: arguments.shape(name, size) for label, size in (given or {}).items()}


def partly_solved(name: str, spec: Spec, shapes: Sequence[Sequence[int | None]], given: Given) -> Solution:
    """With the sizes that follow from the extents that are not None."""
    stated = _stated(name, spec, len(shapes), given)
    lengths = _run_lengths(name, spec, shapes, stated)
    runs = {run: [f"{run.strip()} {place}" for place in range(length)] for run, length in lengths.items()}
    *operands, result = (_written_out(part, runs) for part in (*spec.operands, spec.result))
    labels = _all_labels([*operands, result])
    sizes: dict[str, int] = {}
    for label, size in stated.items():
        if label not in runs and (label not in labels or len(size) != 1):
            raise ValueError(f"{name}: sizes gives {given and given[label]!r} for {label!r}, which is no such label")
        sizes |= zip(runs.get(label, [label]), size, strict=True)
    facts = [
        (axis, n, number)
        for number, pair in enumerate(zip(operands, shapes, strict=True), 1)
        for axis, n in zip(*pair, strict=True)
        if n is not None
    ]
    _Solver(name, sizes).solve(facts)
    return Solution(operands, result, sizes, runs)


def _written_out(part: Part, runs: dict[str, list[str]]) -> Axes:
    return tuple([each for axis in part for each in (map(plain, runs[axis.name]) if isinstance(axis, Run) else [axis])])


def _run_lengths(name: str, spec: Spec, shapes: Sequence[Sized | None], stated: dict[str, Shape]) -> dict[str, int]:
    """An operand with one unknown run tells its length, which may tell another operand's."""
    run_names = {axis.name for part in (*spec.operands, spec.result) for axis in part if isinstance(axis, Run)}
    lengths = {run: len(stated[run]) for run in run_names.intersection(stated)}
    numbered = enumerate(zip(spec.operands, shapes, strict=True), 1)
    left = [(number, (part, shape)) for number, (part, shape) in numbered if shape is not None]
    while left:
        waiting = []
        for number, (part, shape) in left:
            unknown = [axis.name for axis in part if isinstance(axis, Run) and axis.name not in lengths]
            spare = len(shape) - sum(lengths.get(axis.name, 0) if isinstance(axis, Run) else 1 for axis in part)
            if spare < 0 or (spare and not unknown) or (len(set(unknown)) == 1 and spare % len(unknown)):
                wanted = f"{len(shape) - spare}{' or more' if unknown else ''}"
                raise ValueError(f"{name}: the spec gives operand {number} {wanted} axes, but its shape is {shape}")
            if spare and len(set(unknown)) > 1:
                waiting.append((number, (part, shape)))
            else:
                lengths |= {run: spare // len(unknown) for run in unknown}
        if len(waiting) == len(left):
            number, (_, shape) = left[0]
            raise ValueError(f"{name}: the runs of axes in operand {number}, of shape {shape}, cannot be told apart")
        left = waiting
    for axis in spec.result:
        if isinstance(axis, Run) and axis.name not in lengths:
            if is_written(axis.name):
                raise ValueError(f"{name}: no operand has the run ..{axis.name}..; give its shape in sizes=")
            lengths[axis.name] = 0
    return lengths


def _shown(label: str) -> str:
    run, _, place = label.partition(" ")
    return repr(label) if is_written(label) else "'_'" if run == "_" else f"axis {place} of ..{run}.."


class _Solver:
    def __init__(self, name: str, sizes: dict[str, int]) -> None:
        self.name, self.sizes = name, sizes
        self.sources = dict.fromkeys(sizes, "sizes=")

    def solve(self, facts: list[tuple[Position | Join, int, int]]) -> None:
        """Each fact is an axis, its extent and its operand's number. Plain labels go first, for plain errors."""
        facts = sorted(facts, key=lambda fact: len(labels_of(fact[0])) != 1 or fact[0] != plain(labels_of(fact[0])[0]))
        while (waiting := [fact for fact in facts if not self._apply(*fact)]) != facts:
            facts = waiting

    def _apply(self, axis: Position | Join, size: int, number: int) -> bool:
        """Whether the fact is used up."""
        name, sizes, labels = self.name, self.sizes, labels_of(axis)
        if isinstance(axis, Position) and not labels:
            if axis.offset >= size:
                raise ValueError(f"{name}: index {axis.offset} is outside an axis of {size} in operand {number}")
            return True
        unknown = [label for label in deciding(axis) if label not in sizes]
        if len(unknown) > 1:
            return False
        if not labels:
            if extent(axis, sizes) != size:
                raise ValueError(
                    f"{name}: segments of {extent(axis, sizes)} make an axis of {size} in operand {number}"
                )
            return True
        label = (unknown or labels)[0]
        base, unit = (extent(axis, {**sizes, label: trial}) for trial in (0, 1))  # it is linear in each
        found, rest = divmod(size - base, unit - base)
        if rest or found < 0:
            others = "".join(
                f", with {_shown(each)} of {sizes[each]}" for each in labels if each != label and each in sizes
            )
            raise ValueError(f"{name}: no size of {_shown(label)} fits an axis of {size} in operand {number}{others}")
        if sizes.setdefault(label, found) != found:
            clash = f"{sizes[label]} in {self.sources[label]}, but {found} in operand {number}"
            raise ValueError(f"{name}: {_shown(label)} has size {clash}")
        self.sources.setdefault(label, f"operand {number}")
        return True
